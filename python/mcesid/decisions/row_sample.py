"""The rows that a value's variance is summed over, with their possible results.

A small system gives every row that matters and every result. A large one gives a weighted sample
of both, so that the work does not grow with S * A * S.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from mcesid.base.arrays import Floats, Ints, owners_of, spans
from mcesid.decisions.blend import Blend
from mcesid.decisions.experience import Experience

_ENTRIES = 1 << 18
_FEWEST_ROWS = 2048
_GOLDEN = (math.sqrt(5) - 1) / 2


@dataclass(frozen=True)
class Entries:
    """Results of the sampled rows, grouped by row. Each row's chances sum to 1."""

    place: Ints  # among the sampled rows
    result: Ints
    chance: Floats

    @classmethod
    def joined(cls, parts: Sequence[tuple[Ints, Ints, Floats]]) -> "Entries":
        place, result, chance = map(np.concatenate, zip(*parts, strict=True))
        order = np.flatnonzero(chance > 0)
        order = order[np.argsort(place[order], kind="stable")]
        return cls(place[order].astype(np.int64), result[order].astype(np.int64), chance[order])


@dataclass(frozen=True)
class RowSample:
    rows: Ints
    stands_for: Floats  # how many rows each represents
    own: Entries  # under the blend
    pooled: Entries  # as logged from the row's state under any action

    @classmethod
    def of(cls, blend: Blend, experience: Experience, importance: Floats) -> "RowSample":
        lengths = blend.data.dynamics.layout.support.lengths
        active = np.flatnonzero(importance > 0)
        most = max(_FEWEST_ROWS, int(_ENTRIES / lengths[active].mean())) if len(active) else 1
        chosen, stands_for = _proportional(importance[active], most)
        rows, width = active[chosen], _ENTRIES // max(len(chosen), 1)
        width = max(width, _ENTRIES // _FEWEST_ROWS)
        return cls(rows, stands_for, _own(blend, rows, width), _pooled(experience, rows, width))


def _proportional(sizes: Floats, most: int) -> tuple[Ints, Floats]:
    """About `most` items, by systematic sampling in proportion to size, with inverse chances."""
    if len(sizes) <= most:
        return np.arange(len(sizes)), np.ones(len(sizes))
    largest = -np.sort(-np.partition(sizes, len(sizes) - most)[-most:])
    rest = sizes.sum() - np.append(0.0, largest.cumsum()[:-1])
    # Items of at least this size are all taken, and the others share the places that are left.
    cut = max((rest / (most - np.arange(most))).min(), largest[-1] * 1e-9)
    chances = np.minimum(sizes / cut, 1.0)
    order = np.random.default_rng(0).permutation(len(sizes))  # a grid's rows repeat in cycles
    taken = np.diff(np.floor(chances[order].cumsum() + 0.5), prepend=0) > 0
    chosen = np.sort(order[taken])
    return chosen, 1 / chances[chosen]


def _quantiles(rows: int, width: int) -> Floats:
    """Evenly spread numbers from 0 to 1, shifted for each row."""
    return ((np.arange(width) + (np.arange(1, rows + 1) * _GOLDEN % 1)[:, None]) / width).ravel()


def _own(blend: Blend, rows: Ints, width: int) -> Entries:
    data, size = blend.data, len(blend.data.states)
    is_short = data.dynamics.layout.support.lengths[rows] <= width
    short, long = np.flatnonzero(is_short), np.repeat(np.flatnonzero(~is_short), width)
    starts, reached, chances = data.dynamics.rows(0, rows[short], blend.team)
    drawn = data.dynamics.quantiles(
        0, rows[long], _quantiles(len(long) // width, width), blend.team
    )
    place, reached = np.append(short[owners_of(np.diff(starts))], long), np.append(reached, drawn)
    chances = np.append(chances, np.full(len(long), 1 / width)) * blend.model_weights[rows[place]]
    goes_on = data.survival[rows[place] % len(data.actions) % len(data.survival), reached]
    listed, endings = blend.listed[rows].tocoo(), sparse.coo_array(blend.ending_chances[rows])
    return Entries.joined(
        [
            (place, reached, chances * goes_on),
            (place, reached + size, chances * (1 - goes_on)),
            (listed.row, listed.col, listed.data),
            (endings.row, endings.col + 2 * size, endings.data),
        ]
    )


def _pooled(experience: Experience, rows: Ints, width: int) -> Entries:
    counts, states = experience.pooled, rows // len(experience.data.actions)
    sources = np.where(np.diff(counts.indptr)[states] > 0, states, counts.shape[0] - 1)
    firsts, ends = counts.indptr[sources], counts.indptr[sources + 1]
    before = np.append(0.0, counts.data.cumsum())
    sums, lengths = before[ends] - before[firsts], ends - firsts
    short, long = (
        np.flatnonzero(lengths <= width),
        np.repeat(np.flatnonzero(lengths > width), width),
    )
    whole, place = spans(firsts[short], lengths[short]), np.repeat(short, lengths[short])
    marks = before[firsts[long]] + _quantiles(len(long) // width, width) * sums[long]
    drawn = (np.searchsorted(before, marks, "right") - 1).clip(firsts[long], ends[long] - 1)
    return Entries.joined(
        [
            (place, counts.indices[whole], counts.data[whole] / sums[place]),
            (long, counts.indices[drawn], np.full(len(long), 1 / width)),
        ]
    )
