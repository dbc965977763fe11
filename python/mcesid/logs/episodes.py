"""Logs as typed columns, with a row an observation."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from mcesid.base.arrays import Floats, Ints, spans, starts_of
from mcesid.base.errors import InputError, listing
from mcesid.logs.columns import ColumnGroup, TypedColumn, combinations
from mcesid.logs.segments import Segments


@dataclass(frozen=True, eq=False, kw_only=True)
class Episodes(Segments):
    """Segments end to end. Each step leaves a row, and a segment that is not open has one more.

    That last row keeps its action and its reward, if the log gave them.
    """

    observations: ColumnGroup
    actions: ColumnGroup
    covariates: tuple[TypedColumn, ...] = ()
    reward: Floats | None = None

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
        )

    def require_no_covariates(self) -> None:
        if self.covariates:
            names = listing(column.name for column in self.covariates)
            raise InputError(
                f"The logs have the covariates {names}, and this model takes none. Use "
                "mcesid.factored.fit (--factored), list them in observation= to make them part of "
                "the state, or read the logs without them."
            )
