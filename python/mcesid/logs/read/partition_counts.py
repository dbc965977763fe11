"""Counts of row patterns, which add up across partitions.

A row's pattern is all that the episode rules can see of it: its labels, its flags, and those of the
row after it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

import numpy as np
import pandas as pd

from mcesid.base.arrays import Ints, ratio, totals
from mcesid.base.errors import InputError, listing
from mcesid.logs.columns import MOST_KEYS
from mcesid.logs.read.cells import has_ordered_categories
from mcesid.logs.read.roles import CodeUse
from mcesid.logs.read.step_column import StepKind
from mcesid.spaces.labels import Label

# The columns for the sums of the powers 0, 1 and 2 of the rewards. These are summed alone and with
# the next row's, since only the whole log shows whether that row is a last observation.
REWARD_MOMENTS = "reward count", "reward sum", "reward squares"
FINAL_REWARD_MOMENTS = "final reward count", "final reward sum", "final reward squares"
WEIGHT_MOMENTS = "weight sum", "weight squares"  # over the first rows of episodes
_COUNTED_COLUMNS = "count", *REWARD_MOMENTS, *FINAL_REWARD_MOMENTS
_SUMMED_COLUMNS = *_COUNTED_COLUMNS, *WEIGHT_MOMENTS
# The cells of these roles are kept from the first row of each pattern, for messages.
EXAMPLE_ROLES = "episode", "step"
GROUP = "group"  # the column for the group of episodes


@dataclass(frozen=True)
class PartitionCounts:
    """A role's columns are named by their number within it: "action 0", "action 1" and so on."""

    patterns: pd.DataFrame  # a row for each pattern in each group of episodes
    intervals: pd.DataFrame  # a row for each distinct interval between steps
    step_kinds: frozenset[StepKind]
    code_uses: frozenset[CodeUse]
    longest_episode: int


def add_counts(parts: Sequence[PartitionCounts]) -> PartitionCounts:
    return PartitionCounts(
        patterns=_sum_equal_rows([part.patterns for part in parts]),
        intervals=_sum_equal_rows([part.intervals for part in parts]),
        step_kinds=frozenset().union(*(part.step_kinds for part in parts)),
        code_uses=frozenset().union(*(part.code_uses for part in parts)),
        longest_episode=max(part.longest_episode for part in parts),
    )


def compacted(parts: list[PartitionCounts]) -> list[PartitionCounts]:
    """Added up if the newer ones outweigh the first, so that the work in all stays linear."""
    sizes = [len(part.patterns) for part in parts]
    if parts and sum(sizes[1:]) > sizes[0]:
        return [add_counts(parts)]
    return parts


def with_effective_counts(patterns: pd.DataFrame) -> pd.DataFrame:
    """As `effective_weights`, from the sums that the partitions kept in place of the weights."""
    total, squares = patterns[list(WEIGHT_MOMENTS)].sum()
    counted = [name for name in _COUNTED_COLUMNS if name in patterns]
    return patterns.assign(**{name: patterns[name] * ratio(total, squares) for name in counted})


def _sum_equal_rows(frames: Sequence[pd.DataFrame]) -> pd.DataFrame:
    return with_equal_rows_summed(concatenate(frames))[0]


def with_equal_rows_summed(frame: pd.DataFrame) -> tuple[pd.DataFrame, Ints]:
    """Also gives the row that each was added to."""
    summed = [name for name in frame.columns if name in _SUMMED_COLUMNS]
    keys = [name for name in frame.columns.drop(summed) if not name.startswith(EXAMPLE_ROLES)]
    first_rows, group = group_rows([pd.factorize(frame[name])[0] for name in keys])
    sums = {name: totals(group, frame[name].to_numpy(), 0) for name in summed}
    return frame.take(first_rows).assign(**sums).reset_index(drop=True), group


def group_rows(code_columns: Sequence[Ints]) -> tuple[Ints, Ints]:
    """The first row of each combination of codes, in order of appearance, and each row's group.

    Unlike in `combinations`, -1 is a code like any other.
    """
    keys = np.zeros(len(code_columns[0]), dtype=np.int64)
    key_count = 1
    for codes in code_columns:
        radix = int(codes.max(initial=0)) + 2
        if key_count * radix >= MOST_KEYS:
            keys = pd.factorize(keys)[0]
            key_count = len(keys)
        keys *= radix
        keys += codes
        key_count *= radix
    group, distinct_keys = pd.factorize(keys)
    first_rows = np.empty(len(distinct_keys), dtype=np.int64)
    # Backwards, so that each group's first row is written last.
    first_rows[group[::-1]] = np.arange(len(group))[::-1]
    return first_rows, group


def concatenate(frames: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """End to end. Ordered categories keep their order, even if each frame has only some."""
    frames = [frame for frame in frames if len(frame)] or frames[:1]
    for name, dtype in frames[0].dtypes.items():
        if has_ordered_categories(dtype):
            common = _merge_orders([list(frame[name].cat.categories) for frame in frames])
            frames = [frame.astype({name: common}) for frame in frames]
    return pd.concat(frames, ignore_index=True)


def _merge_orders(orders: list[list[Label]]) -> pd.CategoricalDtype:
    """Categories in an order that agrees with each of these, by a topological sort."""
    sorter: TopologicalSorter[Label] = TopologicalSorter()
    for levels in orders:
        for index, level in enumerate(levels):
            predecessors = [levels[index - 1]] if index else []
            sorter.add(level, *predecessors)
    try:
        return pd.CategoricalDtype(list(sorter.static_order()), ordered=True)
    except CycleError as error:
        cycle = error.args[1][1:]
        raise InputError(
            f"The parts order the categories {listing(cycle)} differently. Give them one order."
        ) from None
