"""Logs as typed columns, with a row an observation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from mcesid.base.arrays import Bools, Floats, Ints, spans, starts_of, totals
from mcesid.base.errors import InputError, listing
from mcesid.logs.columns import ColumnGroup, TypedColumn, all_present, combinations
from mcesid.logs.segments import Segments
from mcesid.spaces.labels import Label


@dataclass(frozen=True, eq=False, kw_only=True)
class Episodes(Segments):
    """Segments end to end. Each step leaves a row, and a segment that is not open has one more.

    That last row keeps its action and its reward, if the log gave them. Any cell may be empty:
    `known_steps` leaves out the steps that have one, and `imputation.completed` fills them in.
    """

    observations: ColumnGroup
    actions: ColumnGroup
    covariates: tuple[TypedColumn, ...] = ()
    reward: Floats | None = None
    elapsed: Floats | None = None  # the periods to the next row, if the rows are uneven visits
    # If counted episodes were copied out: for each copy, its episode's name in the table.
    original_names: Sequence[Label] | None = None

    @cached_property
    def rows(self) -> Ints:
        """How many each segment has."""
        return self.lengths + ~self.is_open

    @cached_property
    def row_starts(self) -> Ints:
        return starts_of(self.rows)

    @cached_property
    def departures(self) -> Ints:
        """The row that each step leaves."""
        return spans(self.row_starts[:-1], self.lengths)

    @property
    def arrivals(self) -> Ints:
        """The row that each step reaches, or -1."""
        arrivals = self.departures + 1
        arrivals[self.starts[1:][self.is_open] - 1] = -1
        return arrivals

    @property
    def last_rows(self) -> Ints:
        return self.row_starts[1:] - 1

    @cached_property
    def has_state(self) -> Bools:
        """For each row, whether its observation has no empty cell."""
        return all_present(self.observations.columns, self.row_starts[-1])

    @property
    def has_action(self) -> Bools:
        return all_present(self.actions.columns, self.row_starts[-1])

    @cached_property
    def is_complete(self) -> bool:
        """Whether every observation and every step's action is known."""
        return bool(self.has_state.all() and self.has_action[self.departures].all())

    @property
    def horizon(self) -> int | None:
        """The steps of the longest episode, with a last row that acts. None if that is unknown."""
        if (
            not self.is_start_known
            or self.is_aggregated
            or self.has_counts
            or self.elapsed is not None
        ):
            return self.longest_episode if self.is_start_known else None
        acts = self.has_action[self.last_rows] & bool(self.actions.columns)
        if self.reward is not None:
            acts |= ~np.isnan(self.reward[self.last_rows]) & (not self.actions.columns)
        acts &= ~self.is_open & ~self.terminated
        return int((self.first_step + self.lengths + acts).max())

    def cut(self, is_cut: Bools, is_unknown: Bools) -> Self:
        """Without the moves of some steps, and without some steps altogether.

        Where actions end episodes, a step with no move stays, to show that it ended nothing.
        """
        is_step = np.zeros(self.row_starts[-1], dtype=bool)
        is_step[self.departures] = ~is_unknown & (~is_cut | self.is_open.any())
        is_last = np.zeros_like(is_step)
        is_last[self.last_rows] = True
        is_last[self.departures[is_cut | is_unknown]] = True
        last_rows = np.flatnonzero(is_last)
        row_counts = np.diff(last_rows, prepend=-1)
        segments = np.searchsorted(self.last_rows, last_rows)
        offsets = last_rows + 1 - row_counts - self.row_starts[segments]
        is_open = is_step[last_rows]
        piece_fields, _ = self._cut(segments, offsets, row_counts - 1 + is_open)
        keeps_end = (last_rows == self.last_rows[segments]) & (is_open == self.is_open[segments])
        piece_fields["is_open"] = is_open
        for name in ("terminated", "may_have_ended"):
            piece_fields[name] = getattr(self, name)[segments] & keeps_end
        return replace(self, **piece_fields)

    def known_steps(self) -> Self:
        """The complete cases: the steps and the observations that have no empty cell."""
        if self.is_complete:
            return self
        is_unknown = ~(self.has_state & self.has_action)[self.departures]
        pieces = self.cut(~np.append(self.has_state, True)[self.arrivals], is_unknown)
        return pieces.take(self.has_state[pieces.last_rows])

    def without_last_rewards(self) -> Self:
        """With a reward only where a step leaves."""
        reward = np.full(self.row_starts[-1], np.nan)
        reward[self.departures] = np.asarray(self.reward)[self.departures]
        return replace(self, reward=reward)

    def with_paid_last_rows(self) -> Self:
        """With a step for each cut-off last row that shows what its action paid."""
        if self.reward is None:
            return self
        is_paid = (~np.isnan(self.reward) & self.has_action)[self.last_rows]
        is_paid &= ~self.is_open & ~self.terminated & ~self.may_have_ended
        if not is_paid.any():
            return self
        return replace(
            self,
            lengths=self.lengths + is_paid,
            is_open=self.is_open | is_paid,
            may_have_ended=self.may_have_ended | is_paid,
        )

    def content(self) -> tuple[Ints, Ints]:
        _, state_of_row = self._numbered(self.observations)
        action_count, action_of_row = self._numbered(self.actions)
        state_actions = (
            state_of_row[self.departures] * action_count + action_of_row[self.departures]
        )
        return state_actions, np.append(state_of_row, -1)[self.arrivals]

    def _numbered(self, group: ColumnGroup) -> tuple[int, Ints]:
        """How many states or actions there are, and each row's, even if they are too many to list.

        Real values are taken to differ in every row.
        """
        if group.is_real:
            row_count = int(self.row_starts[-1])
            return row_count, np.arange(row_count)
        try:
            space, positions = group.enumerated
        except InputError:
            examples, positions = combinations([column.values for column in group.columns])
            return len(examples), positions
        return len(space), positions

    def pieces(self, segments: Ints, offsets: Ints, lengths: Ints) -> Self:
        piece_fields, reaches_end = self._cut(segments, offsets, lengths)
        row_counts = lengths + ~piece_fields["is_open"]
        rows = spans(self.row_starts[segments] + offsets, row_counts)
        reward = None
        if self.reward is not None:
            reward = self.reward[rows]
            # Where a segment is cut, the last row's reward belongs to the step that follows.
            cut_rows = row_counts.cumsum()[~reaches_end] - 1
            reward[cut_rows] = np.nan
        return replace(
            self,
            **piece_fields,
            observations=self.observations.take(rows),
            actions=self.actions.take(rows),
            covariates=tuple(column.take(rows) for column in self.covariates),
            reward=reward,
            elapsed=None if self.elapsed is None else self.elapsed[rows],
        )

    def with_elapsed(self, elapsed: Floats) -> Self:
        if not self.is_complete:
            raise InputError(
                "Between uneven visits the action stays in force, so each visit but the last needs "
                "one, and an ending needs its state. Fill in the empty cells."
            )
        longest = totals(self.episode[self.segment], elapsed[self.departures], 1).max()
        return replace(self, elapsed=elapsed, longest_episode=max(round(longest), 1))

    def require_even_steps(self) -> None:
        if self.elapsed is not None:
            raise InputError(
                "These logs are visits at uneven times, which only a discrete model's fit, "
                "forecasts and log_loss take. Such a model has no covariates or readings. Read the "
                'logs with gaps="held" (--gaps) if each row holds until the next.'
            )

    def require_no_covariates(self) -> None:
        if self.covariates:
            names = listing(column.name for column in self.covariates)
            raise InputError(
                f"The logs have the covariates {names}, and this model takes none. Use "
                "mcesid.factored.fit (--factored), list them in observation= to make them part of "
                "the state, or read the logs without them."
            )
