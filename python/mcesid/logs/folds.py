"""Dividing logs for validation, and resampling them for the bootstrap."""

import math
from dataclasses import replace

import numpy as np

from mcesid.base.arrays import AnyArray, Floats, Ints, ratio, totals
from mcesid.base.counting import distinct
from mcesid.base.errors import InputError
from mcesid.base.kernels import core
from mcesid.logs.segments import Segments, SegmentsT

# Blocks of a long episode that each fold receives, so that every fold sees every period.
_BLOCKS_A_FOLD = 4
_MIN_RESAMPLED_EPISODES = 20  # fewer give too rough a variance


def _shuffled_by_content(logs: Segments, group_of_step: Ints, seed: int) -> Ints:
    """The groups of transitions, in an order that does not depend on how they were listed."""
    columns = [*logs.content(), logs.step]
    groups = int(group_of_step.max()) + 1
    group_hashes = core.hash_groups(columns, seed % 2**64, group_of_step, groups)
    order = np.argsort(group_hashes, kind="stable")
    # Left side by side, equal episodes would all fall on one side of a split, or be dealt out so
    # evenly that memorising would score well.
    has_repeats = (np.diff(group_hashes[order]) == 0).any()
    return np.random.default_rng(seed).permutation(order) if has_repeats else order


def _thin(counts: Floats, shares: Floats, order: Ints, seed: int) -> Floats:
    """[shares, items]: multinomial thinning, which deals out counts one occurrence at a time."""
    occurrences = np.ceil(counts[order])
    dealt = np.random.default_rng(seed).multinomial(occurrences.astype(np.int64), shares)
    thinned = np.empty((len(shares), len(counts)))
    thinned[:, order] = dealt.T * ratio(counts[order], occurrences)
    return thinned


def _undivided_groups(logs: Segments, folds: int) -> Ints:
    """For each step, a number for its episode, or for its block of a long one."""
    keys = np.repeat(logs.episode, logs.lengths)
    is_long_episode = np.bincount(keys) > len(keys) / folds
    if is_long_episode.any():
        block_length = max(len(keys) // (folds * _BLOCKS_A_FOLD), 1)
        blocks = np.where(is_long_episode[keys], logs.step // block_length, 0)
        keys = keys * (blocks.max() + 1) + blocks
    _, groups = distinct(keys)
    return groups


def _sorted_by_content(logs: Segments, counts: Floats) -> Ints:
    state_actions, next_states = logs.content()
    return np.lexsort((counts, next_states, state_actions))


def held_out_shares(logs: Segments, folds: int, seed: int) -> list[AnyArray]:
    """For each fold, the share of each transition's count that it holds out.

    Folds take whole episodes. One too long to fit in a fold is divided into blocks of time. A fold
    that would hold out nothing, or everything, is left out.
    """
    if logs.has_counts and (logs.weight[logs.lengths > 0] != 1).any():
        counts = logs.count
        order = _sorted_by_content(logs, counts)
        shares = list(_thin(counts, np.full(folds, 1 / folds), order, seed) / counts)
    else:
        group_of_step = _undivided_groups(logs, folds)
        order = _shuffled_by_content(logs, group_of_step, seed)
        fold_of_group = (np.argsort(order) % folds).astype(np.min_scalar_type(folds))
        fold_of_step = fold_of_group[group_of_step]
        shares = [fold_of_step == fold for fold in range(folds)]
    return [share for share in shares if share.any() and (share < 1).any()]


def _test_size(total: int, test_share: float) -> int:
    """At least one goes to each side."""
    return int(np.clip(round(total * test_share), 1, total - 1))


def _split_counts(logs: SegmentsT, test_share: float, seed: int) -> tuple[SegmentsT, SegmentsT]:
    shares = np.array([1 - test_share, test_share])
    train_weight, test_weight = _thin(logs.weight, shares, np.arange(len(logs.weight)), seed)
    train = replace(logs, weight=train_weight).take(train_weight > 0)
    test = replace(logs, weight=test_weight).take(test_weight > 0)
    return train, test


def _split_in_time(logs: SegmentsT, test_share: float) -> tuple[SegmentsT, SegmentsT]:
    """The last steps are the test set."""
    steps = len(logs.segment)
    first_test_step = steps - _test_size(steps, test_share)
    train_lengths = np.clip(first_test_step - logs.starts[:-1], 0, logs.lengths)
    test_lengths = logs.lengths - train_lengths
    early = np.flatnonzero(logs.starts[:-1] < first_test_step)
    late = np.flatnonzero(logs.starts[1:] > first_test_step)
    train = logs.pieces(early, np.zeros_like(early), train_lengths[early])
    test = logs.pieces(late, train_lengths[late], test_lengths[late])
    return train, test


def split(logs: SegmentsT, test_share: float, seed: int) -> tuple[SegmentsT, SegmentsT]:
    """A training set and a test set, of whole episodes if there are several and no counts."""
    if (len(logs.count) if logs.is_weighted else logs.count.sum()) < 2:
        raise InputError("Splitting needs at least two transitions. Give more logs.")
    if logs.has_counts:
        return _split_counts(logs, test_share, seed)
    episode_lengths = totals(logs.episode, logs.lengths, len(logs.episode_names))
    episodes = np.flatnonzero(episode_lengths)  # those with any steps
    if len(episodes) == 1:
        return _split_in_time(logs, test_share)
    test_size = _test_size(len(episodes), test_share)
    order = _shuffled_by_content(logs, np.searchsorted(episodes, logs.episode[logs.segment]), seed)
    is_test = np.isin(logs.episode, episodes[order[:test_size]])
    return logs.take(~is_test), logs.take(is_test)


def resampling_units(logs: SegmentsT) -> tuple[SegmentsT, Ints | None]:
    """The logs, and the independent unit that each segment is in; None if segments have counts.

    Units are episodes, as in a cluster bootstrap. Too few of those are cut into blocks of time, as
    in a block bootstrap.
    """
    if logs.has_counts:
        return logs, None
    episodes, units = distinct(logs.episode)
    if len(episodes) >= _MIN_RESAMPLED_EPISODES:
        return logs, units
    block_length = max(math.isqrt(len(logs.segment)), 1)
    blocks = logs.windows(block_length)
    return blocks, np.arange(len(blocks.lengths))


def resampled(logs: SegmentsT, units: Ints | None, rng: np.random.Generator) -> SegmentsT:
    """The same segments, weighted by how often a bootstrap draws them."""
    if units is None:
        total = logs.weight.sum()
        draws = max(round(total), 1)
        times_drawn = rng.multinomial(draws, logs.weight / total)
        return replace(logs, weight=times_drawn * (total / draws))
    unit_count = int(units.max()) + 1
    times_drawn = np.bincount(rng.integers(unit_count, size=unit_count), minlength=unit_count)
    return replace(logs, weight=times_drawn[units] * logs.weight)
