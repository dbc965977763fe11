"""The rows that a value's variance is summed over, with their possible results.

A small system gives every row that matters and every result. A large one gives a weighted sample
of both, so that the work does not grow with S * A * S.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from mcesid.base.arrays import Floats, Ints, segment_ids, spans, totals
from mcesid.tabular.evaluation.counts import TransitionCounts
from mcesid.tabular.evaluation.posterior import PosteriorMean

_ENTRIES = 1 << 18
_FEWEST_ROWS = 2048
_GOLDEN = (math.sqrt(5) - 1) / 2


@dataclass(frozen=True)
class Entries:
    """Results of the sampled rows, grouped by row. Each row's probabilities sum to 1."""

    place: Ints  # among the sampled rows
    result: Ints
    probability: Floats

    @classmethod
    def joined(cls, parts: Sequence[tuple[Ints, Ints, Floats]]) -> "Entries":
        place, result, probability = map(np.concatenate, zip(*parts, strict=True))
        order = np.flatnonzero(probability > 0)
        order = order[np.argsort(place[order], kind="stable")]
        return cls(
            place[order].astype(np.int64), result[order].astype(np.int64), probability[order]
        )


@dataclass(frozen=True)
class RowSample:
    rows: Ints
    weights: Floats  # how many rows each stands for
    posterior: Entries  # under the posterior mean
    pooled: Entries  # as logged from the row's state under any action

    @classmethod
    def of(cls, law: PosteriorMean, counts: TransitionCounts, importance: Floats) -> "RowSample":
        lengths = law.data.dynamics.layout.support.lengths
        active = np.flatnonzero(importance > 0)
        most = max(_FEWEST_ROWS, int(_ENTRIES / lengths[active].mean())) if len(active) else 1
        chosen, weights = _proportional(importance[active], most)
        rows = active[chosen]
        width = max(_ENTRIES // max(len(rows), 1), _ENTRIES // _FEWEST_ROWS)
        return cls(
            rows, weights, posterior_entries(law, rows, width), pooled_entries(counts, rows, width)
        )

    def row_sums(self, entries: Entries, values: Floats) -> Floats:
        return totals(entries.place, values, len(self.rows))


def _proportional(sizes: Floats, most: int) -> tuple[Ints, Floats]:
    """About `most` items by systematic sampling in proportion to size, and their weights."""
    if len(sizes) <= most:
        return np.arange(len(sizes)), np.ones(len(sizes))
    largest = -np.sort(-np.partition(sizes, len(sizes) - most)[-most:])
    rest = sizes.sum() - np.append(0.0, largest.cumsum()[:-1])
    # Items of at least this size are all taken, and the others share the places that are left.
    cut = max((rest / (most - np.arange(most))).min(), largest[-1] * 1e-9)
    inclusion = np.minimum(sizes / cut, 1.0)
    order = np.random.default_rng(0).permutation(len(sizes))  # a grid's rows repeat in cycles
    is_taken = np.diff(np.floor(inclusion[order].cumsum() + 0.5), prepend=0) > 0
    chosen = np.sort(order[is_taken])
    return chosen, 1 / inclusion[chosen]


def _quantiles(rows: int, width: int) -> Floats:
    """Evenly spread numbers from 0 to 1, shifted for each row."""
    shifts = np.arange(1, rows + 1) * _GOLDEN % 1
    return ((np.arange(width) + shifts[:, None]) / width).ravel()


def posterior_entries(law: PosteriorMean, rows: Ints, width: int) -> Entries:
    """A row of the model that is longer than `width` gives that many quantiles."""
    dynamics, size = law.data.dynamics, len(law.data.states)
    is_short = dynamics.layout.support.lengths[rows] <= width
    short = np.flatnonzero(is_short)
    long = np.repeat(np.flatnonzero(~is_short), width)
    starts, listed_states, listed_probabilities = dynamics.rows(0, rows[short], law.team)
    drawn_states = dynamics.quantiles(
        0, rows[long], _quantiles(len(long) // width, width), law.team
    )

    place = np.append(short[segment_ids(np.diff(starts))], long)
    reached = np.append(listed_states, drawn_states)
    probabilities = np.append(listed_probabilities, np.full(len(long), 1 / width))
    probabilities *= law.model_weights[rows[place]]
    survival = law.data.endings.survival_after(rows[place], reached)
    logged = law.logged_moves[rows].tocoo()
    endings = sparse.coo_array(law.ending_probabilities[rows])
    return Entries.joined(
        [
            (place, reached, probabilities * survival),
            (place, reached + size, probabilities * (1 - survival)),
            (logged.row, logged.col, logged.data),
            (endings.row, endings.col + 2 * size, endings.data),
        ]
    )


def pooled_entries(counts: TransitionCounts, rows: Ints, width: int) -> Entries:
    """A state that was never logged takes the results of all states."""
    pooled = counts.pooled
    states = rows // len(counts.data.actions)
    sources = np.where(np.diff(pooled.indptr)[states] > 0, states, pooled.shape[0] - 1)
    firsts, ends = pooled.indptr[sources], pooled.indptr[sources + 1]
    cumulative = np.append(0.0, pooled.data.cumsum())
    sums = cumulative[ends] - cumulative[firsts]
    lengths = ends - firsts

    short = np.flatnonzero(lengths <= width)
    listed = spans(firsts[short], lengths[short])
    listed_places = np.repeat(short, lengths[short])
    long = np.repeat(np.flatnonzero(lengths > width), width)
    marks = cumulative[firsts[long]] + _quantiles(len(long) // width, width) * sums[long]
    drawn = (np.searchsorted(cumulative, marks, "right") - 1).clip(firsts[long], ends[long] - 1)
    return Entries.joined(
        [
            (listed_places, pooled.indices[listed], pooled.data[listed] / sums[listed_places]),
            (long, pooled.indices[drawn], np.full(len(long), 1 / width)),
        ]
    )
