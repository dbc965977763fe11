"""Dividing a record for validation."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd

from mcesid.base.arrays import AnyArray, Floats, Ints, ratio, totals
from mcesid.base.counting import distinct
from mcesid.base.errors import InputError
from mcesid.logs.segments import Segments, SegmentsT

# Blocks of a long episode that each fold receives, so that every fold sees every period.
_BLOCKS_A_FOLD = 4
_FEWEST_EPISODES = 20
_HASHED_AT_ONCE = 2**16  # steps, so that they stay in cache


def _shuffled_by_content(record: Segments, groups: Ints, seed: int) -> Ints:
    """The groups of transitions, in an order that does not depend on how they were listed."""
    rows, reached = record.content()
    steps, sums = record.step, np.zeros(int(groups.max()) + 1, dtype=np.uint64)
    for first in range(0, len(rows), _HASHED_AT_ONCE):
        part = slice(first, first + _HASHED_AT_ONCE)
        columns = {"row": rows[part], "next": reached[part], "step": steps[part], "seed": seed}
        hashes = pd.util.hash_pandas_object(pd.DataFrame(columns), index=False)
        np.add.at(sums, groups[part], hashes.to_numpy())
    order = np.argsort(sums, kind="stable")
    # Left side by side, equal episodes would be dealt out evenly, and memorising would score well.
    repeats = np.flatnonzero(np.diff(sums[order]) == 0) + 1
    order[repeats] = np.random.default_rng(seed).permutation(order[repeats])
    return order


def _thin(counts: Floats, shares: Floats, order: Ints, seed: int) -> Floats:
    """[shares, items]: aggregated counts, dealt out one occurrence at a time."""
    whole = np.ceil(counts[order])
    dealt = np.random.default_rng(seed).multinomial(whole.astype(np.int64), shares)
    result = np.empty((len(shares), len(counts)))
    result[:, order] = dealt.T * ratio(counts[order], whole)
    return result


def _undivided_groups(record: Segments, folds: int) -> Ints:
    """For each step, a number for its episode, or for its block of a long one."""
    keys = np.repeat(record.episode, record.lengths)
    is_long = np.bincount(keys) > len(keys) / folds
    if is_long.any():
        block = max(len(keys) // (folds * _BLOCKS_A_FOLD), 1)
        blocks = np.where(is_long[keys], record.step // block, 0)
        keys = keys * (blocks.max() + 1) + blocks
    return distinct(keys)[1]


def held_out_shares(record: Segments, folds: int, seed: int) -> list[AnyArray]:
    """For each fold, the share of each transition's count that it holds out.

    Folds take whole episodes. One too long to fit in a fold is divided into blocks of time.
    """
    if (record.weight[record.lengths > 0] != 1).any():
        count = record.count
        order = np.lexsort((count, *record.content()[::-1]))
        shares = list(_thin(count, np.full(folds, 1 / folds), order, seed) / count)
    else:
        groups = _undivided_groups(record, folds)
        order = _shuffled_by_content(record, groups, seed)
        fold = (np.argsort(order) % folds).astype(np.min_scalar_type(folds))[groups]
        shares = [fold == index for index in range(folds)]
    return [share for share in shares if share.any() and (share < 1).any()]


def split(record: SegmentsT, test_share: float, seed: int) -> tuple[SegmentsT, SegmentsT]:
    if record.count.sum() < 2:
        raise InputError("Splitting needs at least two transitions. Give more logs.")
    if (record.weight != 1).any():
        shares = np.array([1 - test_share, test_share])
        weights = _thin(record.weight, shares, np.arange(len(record.weight)), seed)
        train, test = (replace(record, weight=weight).take(weight > 0) for weight in weights)
        return train, test
    moving = np.flatnonzero(totals(record.episode, record.lengths, len(record.episode_names)))
    if len(moving) == 1:
        size = len(record.segment)
        cut = size - int(np.clip(round(size * test_share), 1, size - 1))
        before = np.clip(cut - record.starts[:-1], 0, record.lengths)
        early, late = (
            np.flatnonzero(record.starts[:-1] < cut),
            np.flatnonzero(record.starts[1:] > cut),
        )
        return (
            record.pieces(early, np.zeros_like(early), before[early]),
            record.pieces(late, before[late], record.lengths[late] - before[late]),
        )
    size = int(np.clip(round(len(moving) * test_share), 1, len(moving) - 1))
    order = _shuffled_by_content(
        record, np.searchsorted(moving, record.episode[record.segment]), seed
    )
    is_test = np.isin(record.episode, moving[order[:size]])
    return record.take(~is_test), record.take(is_test)


def resampling_units(record: SegmentsT) -> tuple[SegmentsT, Ints | None]:
    """The record, and the independent unit that each run is in; None if runs have counts.

    Units are episodes. Too few of those are cut into blocks of time.
    """
    if (record.weight != 1).any():
        return record, None
    episodes, units = distinct(record.episode)
    if len(episodes) >= _FEWEST_EPISODES:
        return record, units
    blocks = record.windows(max(math.isqrt(len(record.segment)), 1))
    return blocks, np.arange(len(blocks.lengths))


def resampled(record: SegmentsT, units: Ints | None, rng: np.random.Generator) -> SegmentsT:
    """The same runs, weighted by how often a bootstrap draws them."""
    if units is None:
        total = record.weight.sum()
        draws = max(round(total), 1)
        return replace(
            record, weight=rng.multinomial(draws, record.weight / total) * (total / draws)
        )
    size = int(units.max()) + 1
    return replace(
        record,
        weight=np.bincount(rng.integers(size, size=size), minlength=size)[units].astype(float),
    )
