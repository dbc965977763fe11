"""Counting row patterns: first within each batch, and then where batches meet."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from mcesid.base.arrays import AnyArray, Bools, Floats, Ints, totals
from mcesid.base.errors import InputError
from mcesid.logs.columns import all_coded
from mcesid.logs.read.cells import Cells, has_ordered_categories, read_labels
from mcesid.logs.read.endings import EndingCells, read_endings, require_outcomes_of_endings
from mcesid.logs.read.keywords import Keywords, as_list
from mcesid.logs.read.partition_counts import (
    EXAMPLE_ROLES,
    FINAL_REWARD_MOMENTS,
    GROUP,
    REWARD_MOMENTS,
    WEIGHT_MOMENTS,
    PartitionCounts,
    concatenate,
    group_rows,
)
from mcesid.logs.read.roles import code_uses
from mcesid.logs.read.row_flags import RowFlag, SortedRows, has, previous
from mcesid.logs.read.rules import with_final_reward
from mcesid.logs.read.sampling_interval import Intervals
from mcesid.logs.read.sorted_batch import (
    SortedBatch,
    find_boundaries,
    may_be_shared,
    read_episode_keys,
    sort_batch,
)
from mcesid.logs.read.table import Table
from mcesid.logs.read.typed_columns import (
    read_counts,
    read_measurements,
    read_rewards,
    read_truncated,
)
from mcesid.logs.read.weights import of_episodes
from mcesid.spaces.bins import bins_of, midpoints

_LABELLED_ROLES = "observation", "action", "next_observation", "logged_by"


@dataclass(frozen=True)
class _CodedColumn:
    codes: AnyArray  # tell the rows apart within a batch
    values: Any  # are written alike in every batch

    @classmethod
    def of_labels(cls, cells: Cells) -> "_CodedColumn":
        return cls(cells.codes, np.fromiter([*cells.labels, None], dtype=object)[cells.codes])


# A column to group by, and the rows to take it from: those being counted, or their successors.
_GroupKey = tuple[_CodedColumn, Ints]


@dataclass(frozen=True)
class PartitionCounter:
    """`keywords` name the columns of a batch by position, and `titles` are their names."""

    keywords: Keywords
    titles: list[str]

    def count_batch(
        self, frame: pd.DataFrame, episode_bounds: AnyArray | None
    ) -> tuple[PartitionCounts, pd.DataFrame]:
        """The counts, and the boundary rows.

        The two columns of `episode_bounds` are the lowest and the highest names of episodes in
        every batch, each sorted. It is None if episodes have no names.
        """
        table = self._table(frame)
        episode_keys = read_episode_keys(table, self.keywords)
        is_shared = np.ones(len(frame), dtype=bool)
        if episode_bounds is not None:
            is_shared = may_be_shared(episode_keys[0], episode_bounds)
        batch = sort_batch(table, self.keywords, episode_keys, {"is_shared": is_shared})
        is_deferred, boundary_rows = find_boundaries(batch)
        counts, in_terminated_episode = self._count(batch, ~is_deferred)
        boundary = batch.table.frame.take(boundary_rows).set_axis(range(len(self.titles)), axis=1)
        return counts, boundary.assign(
            is_deferred=is_deferred[boundary_rows],
            # Each episode's first row stands for all that it has in this batch.
            rows=(np.bincount(batch.episode)[batch.episode] * batch.is_first)[boundary_rows],
            in_terminated_episode=in_terminated_episode[boundary_rows],
        )

    def count_deferred(self, boundaries: list[pd.DataFrame]) -> PartitionCounts:
        """From the boundary rows of every batch, in the batches' order."""
        frame = concatenate([rows.assign(origin=index) for index, rows in enumerate(boundaries)])
        carried_names = "is_deferred", "in_terminated_episode", "rows", "origin"
        carried = {name: frame.pop(name).to_numpy() for name in carried_names}
        table = self._table(frame)
        batch = sort_batch(table, self.keywords, read_episode_keys(table, self.keywords), carried)
        is_deferred = batch.carried["is_deferred"]
        precedes_other_batch = np.diff(batch.carried["origin"]) != 0
        if (precedes_other_batch & ~is_deferred[:-1]).any():
            raise InputError(
                "An episode's steps are shuffled across partitions. Sort the data by step, or by "
                "episode and step."
            )
        counts, _ = self._count(batch, is_deferred)
        return counts

    def _table(self, frame: pd.DataFrame) -> Table:
        table = Table(frame.set_axis(self.titles, axis=1).reset_index(drop=True))
        return replace(table, missing=self.keywords.missing_by_position(table))

    def _read_role(self, table: Table, role: str) -> list[_CodedColumn]:
        columns = as_list(getattr(self.keywords, role))
        is_state = role in ("observation", "next_observation")
        # A next observation is read as its observation is.
        read_like = as_list(self.keywords.observation) if is_state else columns
        return [
            self._read_column(table, column, like, is_state)
            for column, like in zip(columns, read_like, strict=False)
        ]

    def _read_column(self, table: Table, column: int, like: int, is_state: bool) -> _CodedColumn:
        """With the bins, or as the categories, that the keywords give the column `like`."""
        keywords = self.keywords
        edges = (keywords.bins or {}).get(like)
        if edges is not None:
            codes = bins_of(read_measurements(table, keywords, column), edges)
            return _CodedColumn(codes, np.append(midpoints(edges), np.nan)[codes])
        series = table.column(column)
        is_categorical = keywords.state_space is not None or like in as_list(keywords.categorical)
        if is_state and not is_categorical and series.dtype.kind == "f" and (series % 1 > 0).any():
            raise InputError(
                f"Column {series.name!r} is real-valued, so its rows do not reduce to counts. Give "
                "its edges in bins=."
            )
        cells = read_labels(table, column, as_typed=like in as_list(keywords.categorical))
        holds_marks = np.count_nonzero(cells.codes < 0) > series.isna().sum()
        if series.dtype == object or (holds_marks and not has_ordered_categories(series.dtype)):
            return _CodedColumn.of_labels(cells)
        return _CodedColumn(cells.codes, series.mask(cells.codes < 0).array)

    def _count(self, batch: SortedBatch, is_counted: Bools) -> tuple[PartitionCounts, Bools]:
        """The counts of these rows, and whether each row's episode is known to terminate."""
        table = batch.table
        columns = {role: self._read_role(table, role) for role in _LABELLED_ROLES}
        endings = read_endings(table, self.keywords)
        require_outcomes_of_endings(table, self.keywords, endings, batch.is_first)
        if endings.outcomes is not None:
            columns["outcome"] = [_CodedColumn.of_labels(endings.outcomes)]
        sorted_rows = self._sorted_rows(batch, columns, endings)
        flags = sorted_rows.flags(self.keywords.names_episodes)
        rows = np.flatnonzero(is_counted)
        successors = np.where(has(flags[rows], RowFlag.LAST), rows, rows + 1)
        keys = _pattern_keys(columns, flags, rows, successors)
        weights = np.ones(len(rows))
        if sorted_rows.counts is not None:
            weights = sorted_rows.counts[rows]
        sums = {"count": weights}

        intervals = pd.DataFrame({"elapsed": [], "count": []})
        step_kinds = set()
        if batch.steps is not None:
            after = Intervals.after(batch.steps, flags, self.keywords)
            intervals = self._group(table, _interval_keys(after, rows), sums, rows)
            step_kinds.add(batch.steps.kind)
            if self.keywords.gaps != "join":
                keys |= _interval_keys(after, rows, only_weekends=True)
        rewards = read_rewards(table, self.keywords)
        if rewards is not None:
            final_rewards = with_final_reward(rewards[rows], rewards[successors])
            sums |= _moments(REWARD_MOMENTS, rewards[rows], weights)
            sums |= _moments(FINAL_REWARD_MOMENTS, final_rewards, weights)
        if self.keywords.weights is not None:
            of_firsts = weights * batch.is_first[rows]
            sums |= dict(zip(WEIGHT_MOMENTS, (of_firsts, of_firsts**2), strict=True))
        keys[GROUP] = _CodedColumn(batch.group, batch.group), rows
        patterns = self._group(table, keys, sums, rows)
        counts = PartitionCounts(
            patterns,
            intervals,
            frozenset(step_kinds),
            frozenset(code_uses(table, self.keywords)),
            self._longest_episode(batch, sorted_rows, rewards),
        )
        return counts, sorted_rows.in_terminated_episode

    def _sorted_rows(
        self, batch: SortedBatch, columns: dict[str, list[_CodedColumn]], endings: EndingCells
    ) -> SortedRows:
        terminated = endings.terminated
        truncated = read_truncated(batch.table, self.keywords)
        counts = read_counts(batch.table, self.keywords)
        if counts is not None and self.keywords.counts_episodes:
            # Only for its checks, since every row holds its episode's count already.
            of_episodes(counts, batch.episode, self.keywords.weight_noun, lambda _: "the data")
        shows_ending = terminated | batch.carried.get("in_terminated_episode", False)
        states = [column.codes for column in columns["observation"]]
        has_state = all_coded(states, len(terminated))
        next_states = []
        for index, next_column in enumerate(columns["next_observation"]):
            states[index], next_codes = _coded_together(columns["observation"][index], next_column)
            next_states.append(next_codes)
        return SortedRows(
            is_first=batch.is_first,
            terminated=terminated,
            is_ending_unknown=endings.is_unknown,
            in_terminated_episode=np.isin(batch.episode, batch.episode[shows_ending], kind="table"),
            truncated=truncated,
            states=states,
            next_states=next_states,
            has_state=has_state,
            has_action=all_coded([column.codes for column in columns["action"]], len(terminated)),
            counts=counts,
        )

    def _longest_episode(self, batch: SortedBatch, rows: SortedRows, rewards: Floats | None) -> int:
        """In steps, as far as this batch shows."""
        keywords = self.keywords
        is_first = rows.is_first
        sizes = batch.carried.get("rows", np.ones(len(batch.episode)))
        if not keywords.names_episodes and keywords.marks_stops:
            is_first = is_first | previous(rows.terminated | rows.truncated)
            sizes = np.ones(len(is_first))
        acts = rows.has_action & bool(as_list(keywords.action))
        if not as_list(keywords.action) and rewards is not None:
            acts = ~np.isnan(rewards)
        is_idle = np.append(is_first[1:], True) & ~(acts | keywords.has_whole_transitions)
        return int(np.bincount(is_first.cumsum(), sizes - is_idle).max())

    def _group(
        self, table: Table, keys: dict[str, _GroupKey], sums: dict[str, Floats], rows: Ints
    ) -> pd.DataFrame:
        """A row for each combination of the keys, with an example's place and the sums."""
        first_rows, group = group_rows([column.codes[source] for column, source in keys.values()])
        grouped = {}
        for name, (column, source) in keys.items():
            grouped[name] = column.values.take(source[first_rows])
        for role in EXAMPLE_ROLES:
            for index, position in enumerate(as_list(getattr(self.keywords, role))):
                grouped[f"{role} {index}"] = table.column(position).array.take(rows[first_rows])
        for name, values in sums.items():
            grouped[name] = totals(group, values, 0)
        return pd.DataFrame(grouped)


def _coded_together(first: _CodedColumn, second: _CodedColumn) -> list[Ints]:
    """The two columns in codes that can be compared, which those of each alone cannot."""
    codes, _ = pd.factorize(pd.concat([pd.Series(first.values), pd.Series(second.values)]))
    return np.split(codes, 2)


def _pattern_keys(
    columns: dict[str, list[_CodedColumn]], flags: AnyArray, rows: Ints, successors: Ints
) -> dict[str, _GroupKey]:
    keys = {}
    for role, role_columns in columns.items():
        for index, column in enumerate(role_columns):
            keys[f"{role} {index}"] = column, rows
    if not columns["next_observation"]:
        for index, column in enumerate(columns["observation"]):
            keys[f"next_observation {index}"] = column, successors
        if "outcome" in columns:
            keys["next outcome"] = columns["outcome"][0], successors
    flag_column = _CodedColumn(flags, flags)
    keys["flags"] = flag_column, rows
    keys["next flags"] = flag_column, successors
    return keys


def _interval_keys(
    intervals: Intervals, rows: Ints, only_weekends: bool = False
) -> dict[str, _GroupKey]:
    """With `only_weekends`, the weekday is kept only where closed days could lie in an interval."""
    elapsed = intervals.elapsed
    weekdays = intervals.weekdays
    keys = {"elapsed": (_CodedColumn(pd.factorize(elapsed)[0], elapsed), rows)}
    if weekdays is not None:
        if only_weekends:
            weekdays = weekdays * ((elapsed > 1) & (elapsed < 7))
        keys["weekday"] = _CodedColumn(weekdays, weekdays), rows
    return keys


def _moments(names: tuple[str, ...], rewards: Floats, weights: Floats) -> dict[str, Floats]:
    """Each row's weighted reward to the powers 0, 1 and so on, or 0 where it has none."""
    is_missing = np.isnan(rewards)
    return {
        name: np.where(is_missing, 0.0, weights * rewards**power)
        for power, name in enumerate(names)
    }
