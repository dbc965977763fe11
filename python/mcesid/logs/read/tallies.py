"""Counting a batch's kinds of row, and setting aside the rows that other batches may join.

A kind of row is all that the episode rules can see of it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np
import pandas as pd

from mcesid.base.arrays import AnyArray, Bools, Floats, Ints, totals
from mcesid.base.errors import InputError, listing
from mcesid.logs.read.assembly import read_counts, read_flagged
from mcesid.logs.read.cadence import elapsed_after, may_split
from mcesid.logs.read.cells import Cells, read_labels, read_names, read_numbers
from mcesid.logs.read.keywords import Keywords, as_list
from mcesid.logs.read.rules import Mark, SortedRows, has, with_final_reward
from mcesid.logs.read.steps import Steps, read_steps
from mcesid.logs.read.table import Column, Table
from mcesid.spaces.bins import bins_of, midpoints
from mcesid.spaces.labels import Label
from mcesid.spaces.space import Axis

# A row's kind depends on the row before it and the two after. Those of a shared episode that lack
# such neighbours wait, with the neighbours that they have.
_WAITING_FIRST, _WAITING_LAST, _KEPT_AT_EACH_END = 1, 2, 3
# Columns that add up. The rewards are totalled alone and with the next row's, since only the
# whole log shows which is wanted.
REWARD_TOTALS = ("rewarded", "paid", "squares")
_TOTALS = ["count", *(f"{name} {way}" for name in REWARD_TOTALS for way in ("alone", "with final"))]
_EXAMPLES = "episode", "step"  # of the first row of each kind, for messages


def joined(frames: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """End to end. Ordered categories keep their order, even if each frame has only some."""
    frames = [frame for frame in frames if len(frame)] or frames[:1]
    for name, dtype in frames[0].dtypes.items():
        if isinstance(dtype, pd.CategoricalDtype) and dtype.ordered:
            sorter: TopologicalSorter[Label] = TopologicalSorter()
            for levels in (list(frame[name].cat.categories) for frame in frames):
                for index, level in enumerate(levels):
                    sorter.add(level, *levels[index - 1 : index])
            try:
                common = pd.CategoricalDtype(list(sorter.static_order()), ordered=True)
            except CycleError as error:
                raise InputError(
                    f"The parts order the categories {listing(error.args[1][1:])} differently. "
                    "Give them one order."
                ) from None
            frames = [frame.astype({name: common}) for frame in frames]
    return pd.concat(frames, ignore_index=True)


def _kinds(codes: Sequence[Ints]) -> tuple[Ints, Ints]:
    """The first row of each combination of codes, and each row's place among those."""
    keys, size = np.zeros(len(codes[0]), dtype=np.int64), 1
    for own in codes:
        levels = int(own.max(initial=0)) + 2
        if size * levels >= 2**62:
            keys, size = pd.factorize(keys)[0], len(keys)
        keys, size = keys * levels + own, size * levels
    places, found = pd.factorize(keys)
    firsts = np.empty(len(found), dtype=np.int64)
    firsts[places[::-1]] = np.arange(len(places))[::-1]
    return firsts, places


def added(tallies: Sequence[pd.DataFrame]) -> pd.DataFrame:
    table = joined(tallies)
    keys = [own for own in table.columns if own not in _TOTALS and not own.startswith(_EXAMPLES)]
    firsts, places = _kinds([pd.factorize(table[name])[0] for name in keys])
    sums = {name: totals(places, table[name].to_numpy(), 0) for name in _TOTALS if name in table}
    return table.take(firsts).assign(**sums).reset_index(drop=True)


@dataclass(frozen=True)
class Tally:
    rows: pd.DataFrame  # a row a kind
    gaps: pd.DataFrame  # a row for each gap between steps
    step_kinds: frozenset[str]


@dataclass(frozen=True)
class Tallier:
    """`keywords` name the columns of a batch by position, and `titles` are their names."""

    keywords: Keywords
    titles: list[str]

    def _table(self, frame: pd.DataFrame) -> Table:
        return Table(frame.set_axis(self.titles, axis=1).reset_index(drop=True))

    def _require_filled(self, column: Column, is_filled: Bools) -> None:
        if not is_filled.all():
            raise InputError(
                f"Column {self.titles[int(column)]!r} has an empty cell, so that row cannot be "
                "placed. Fill it in, or use read_logs."
            )

    def _episodes(self, table: Table) -> list[Cells]:
        keys = []
        for column in as_list(self.keywords.episode):
            keys.append(read_names(table, column, self.keywords.absent))
            self._require_filled(column, keys[-1].codes >= 0)
        return keys

    def _steps(self, table: Table) -> Steps | None:
        given, columns = self.keywords, as_list(self.keywords.step)
        if not columns:
            return None
        steps = read_steps(table, columns, given.absent, given.step_format)
        self._require_filled(columns[0], steps.is_present)
        if steps.is_guessed and steps.kind == "date":
            raise InputError(
                f"Partitions must agree on the dates in column {self.titles[columns[0]]!r}. Give "
                "their format as step_format=."
            )
        return steps

    def _cells(self, table: Table, column: int, bins_from: int, is_state: bool) -> tuple[Ints, Any]:
        """Codes that tell the column's cells apart, and values that any batch writes alike."""
        given, series = self.keywords, table.column(column)
        if (edges := (given.bins or {}).get(bins_from)) is not None:
            codes = bins_of(read_numbers(table, column, given.absent), edges)
            return codes, np.append(midpoints(edges), np.nan)[codes]
        are_names = given.state_space is not None or bins_from in as_list(given.categorical)
        if is_state and not are_names and series.dtype.kind == "f" and (series % 1 > 0).any():
            raise InputError(
                f"Column {series.name!r} is real-valued, so its rows do not reduce to counts. Give "
                "its edges in bins=."
            )
        cells = read_labels(table, column, given.absent)
        if series.dtype == object:
            return cells.codes, np.fromiter([*cells.labels, None], dtype=object)[cells.codes]
        return cells.codes, series.array

    def _role(self, table: Table, role: str) -> list[tuple[Ints, Any]]:
        columns = as_list(getattr(self.keywords, role))
        is_state = role.endswith("observation")
        sources = as_list(self.keywords.observation) if is_state else columns
        return [self._cells(table, *pair, is_state) for pair in zip(columns, sources, strict=False)]

    def batch(self, frame: pd.DataFrame, bounds: AnyArray | None) -> tuple[Tally, pd.DataFrame]:
        """The tally, and the rows that wait. `bounds` are each batch's range of episodes."""
        table = self._table(frame)
        keys, is_shared = self._episodes(table), np.ones(len(frame), dtype=bool)
        if bounds is not None:
            # An episode outside every other batch's range of names is whole.
            names = Axis(keys[0].labels).values
            ranges = bounds[:, 0].searchsorted(names, "right") - bounds[:, 1].searchsorted(names)
            is_shared = (ranges > 1)[keys[0].codes]
        rows = self._sorted(table, keys, {"shared": is_shared})
        is_shared, episode = rows.extra["shared"], rows.episode
        sizes, starts = np.bincount(episode), np.flatnonzero(rows.is_first)
        before = np.arange(len(episode)) - starts[episode]
        after = sizes[episode] - 1 - before
        waits = is_shared & ((before < _WAITING_FIRST) | (after < _WAITING_LAST))
        kept = np.flatnonzero(is_shared & (np.minimum(before, after) < _KEPT_AT_EACH_END))
        tally, in_flagged_episode = self._tally(rows, ~waits)
        ends = rows.table.frame.take(kept).set_axis(range(len(self.titles)), axis=1)
        return tally, ends.assign(waits=waits[kept], flagged=in_flagged_episode[kept])

    def ends(self, ends: list[pd.DataFrame]) -> Tally:
        """The tally of the rows that waited, which are given in the batches' order."""
        frame = joined([own.assign(batch=index) for index, own in enumerate(ends)])
        extra = {name: frame.pop(name).to_numpy() for name in ("waits", "flagged", "batch")}
        table = self._table(frame)
        rows = self._sorted(table, self._episodes(table), extra)
        if (~rows.extra["waits"][:-1] & (np.diff(rows.extra["batch"]) != 0)).any():
            raise InputError(
                "An episode's steps are shuffled across partitions. Sort the data by step, or by "
                "episode and step."
            )
        return self._tally(rows, rows.extra["waits"])[0]

    def _sorted(self, table: Table, keys: list[Cells], extra: dict[str, AnyArray]) -> "_Batch":
        episode = np.zeros(len(table.frame), dtype=np.int64)
        if keys:
            episode = keys[0].codes if len(keys) == 1 else _kinds([own.codes for own in keys])[1]
        steps, moves = self._steps(table), np.diff(episode)
        rises = True if steps is None else steps.values[1:] >= steps.values[:-1]
        if not ((moves > 0) | ((moves == 0) & rises)).all():
            order = np.lexsort([episode] if steps is None else [steps.values, episode])
            table, episode = self._table(table.frame.take(order)), episode[order]
            steps = None if steps is None else steps.take(order)
            extra = {name: own[order] for name, own in extra.items()}
        if (column := self.keywords.logged_by) is not None:
            names, frame = table.column(column), table.frame.copy(deep=False)
            frame.isetitem(int(column), names.fillna(names.groupby(episode).transform("first")))  # type: ignore[arg-type]
            table = Table(frame)
        is_first = np.diff(episode, prepend=-1) != 0
        return _Batch(table, is_first.cumsum() - 1, is_first, steps, extra)

    def _tally(self, rows: "_Batch", is_wanted: Bools) -> tuple[Tally, Bools]:
        given, table, size = self.keywords, rows.table, len(is_wanted)
        roles = "observation", "action", "next_observation", "logged_by", "outcome"
        cells = {role: self._role(table, role) for role in roles}
        (flagged, truncated), counts = read_flagged(table, given), read_counts(table, given)
        any_flag = flagged | rows.extra.get("flagged", False)
        in_flagged_episode = np.isin(rows.episode, rows.episode[any_flag], kind="table")
        has_state, has_action = (
            np.all([codes >= 0 for codes, _ in cells[role]], axis=0) | np.zeros(size, dtype=bool)
            for role in roles[:2]
        )
        # Codes are a column's own, so columns that must be compared are coded together.
        states, next_states = [codes for codes, _ in cells["observation"]], []
        for index, (_, values) in enumerate(cells["next_observation"]):
            both = pd.concat([pd.Series(cells["observation"][index][1]), pd.Series(values)])
            states[index], reached = np.split(pd.factorize(both)[0], 2)
            next_states.append(reached)
        marks = SortedRows(
            is_first=rows.is_first,
            flagged=flagged,
            in_flagged_episode=in_flagged_episode,
            truncated=truncated,
            states=states,
            next_states=next_states,
            has_state=has_state if counts is None else has_state & ~np.isnan(counts),
            has_action=has_action,
            counts=counts,
        ).marks(given.names_episodes)

        here = np.flatnonzero(is_wanted)
        there = here + ~has(marks[here], Mark.LAST)
        keys = {
            f"{role} {index}": (codes, values, here)
            for role in roles
            for index, (codes, values) in enumerate(cells[role])
        }
        for index, own in enumerate(() if next_states else cells["observation"]):
            keys[f"next_observation {index}"] = *own, there
        keys |= {"marks": (marks, marks, here), "next marks": (marks, marks, there)}
        sums = {
            "count": np.ones(len(here)) if counts is None else np.nan_to_num(counts[here], nan=1)
        }
        gaps = pd.DataFrame({"elapsed": [], "count": []})
        if rows.steps is not None:
            elapsed = elapsed_after(rows.steps, marks, given)
            if len(as_list(given.step)) > 1 and given.step_format is None:
                elapsed = np.sign(elapsed)  # ranks within one batch show only the order
            by_gap = {"elapsed": (pd.factorize(elapsed)[0], elapsed, here)}
            gaps = self._grouped(table, by_gap, sums, here)
            keys |= by_gap if may_split(rows.steps.kind, given) else {}
        if given.reward is not None:
            rewards = read_numbers(table, given.reward, given.absent)
            ways = {
                "alone": rewards[here],
                "with final": with_final_reward(rewards[here], rewards[there]),
            }
            sums = sums | {
                f"{name} {way}": np.where(np.isnan(paid), 0.0, sums["count"] * paid**power)
                for way, paid in ways.items()
                for power, name in enumerate(REWARD_TOTALS)
            }
        kinds = frozenset(() if rows.steps is None else [rows.steps.kind])
        return Tally(self._grouped(table, keys, sums, here), gaps, kinds), in_flagged_episode

    def _grouped(
        self,
        table: Table,
        keys: dict[str, tuple[AnyArray, Any, Ints]],
        sums: dict[str, Floats],
        here: Ints,
    ) -> pd.DataFrame:
        """Each key is codes, the values that they stand for, and the rows to take both from."""
        firsts, places = _kinds([codes[rows] for codes, _, rows in keys.values()])
        columns = {name: values.take(rows[firsts]) for name, (_, values, rows) in keys.items()}
        for role in _EXAMPLES:
            for index, column in enumerate(as_list(getattr(self.keywords, role))):
                columns[f"{role} {index}"] = table.column(column).array.take(here[firsts])
        return pd.DataFrame(columns | {name: totals(places, own, 0) for name, own in sums.items()})


@dataclass(frozen=True)
class _Batch:
    """Rows in order of episode and step."""

    table: Table
    episode: Ints
    is_first: Bools
    steps: Steps | None
    extra: dict[str, AnyArray]
