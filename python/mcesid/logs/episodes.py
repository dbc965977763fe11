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
    """Runs end to end. Each step leaves a row, and a run that is not open has one row more.

    That last row keeps its action and its reward, if the log gave them.
    """

    observations: ColumnGroup
    actions: ColumnGroup
    covariates: tuple[TypedColumn, ...] = ()
    reward: Floats | None = None

    @cached_property
    def rows(self) -> Ints:
        """How many each run has."""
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
        (_, states), (actions, taken) = (
            (self.row_starts[-1], np.arange(self.row_starts[-1]))
            if group.is_real
            else _numbered(group)
            for group in (self.observations, self.actions)
        )
        rows = states[self.departures] * actions + taken[self.departures]
        return rows, np.append(states, -1)[self.arrivals]

    def pieces(self, runs: Ints, offsets: Ints, lengths: Ints) -> Self:
        cut, is_last = self._cut(runs, offsets, lengths)
        sizes = lengths + ~cut["is_open"]
        rows, reward = spans(self.row_starts[runs] + offsets, sizes), None
        if self.reward is not None:
            reward = self.reward[rows]
            reward[sizes.cumsum()[~is_last] - 1] = np.nan  # it belongs to the step that follows
        return replace(
            self,
            **cut,
            observations=self.observations.take(rows),
            actions=self.actions.take(rows),
            covariates=tuple(column.take(rows) for column in self.covariates),
            reward=reward,
        )

    def require_no_covariates(self) -> None:
        if self.covariates:
            raise InputError(
                f"The logs have the covariates {listing(own.name for own in self.covariates)}, and "
                "this model takes none. Use mcesid.factored.fit (--factored), list them in "
                "observation= to make them part of the state, or read the logs without them."
            )


def _numbered(group: ColumnGroup) -> tuple[int, Ints]:
    """How many states or actions there are, and each row's, even if they are too many to list."""
    try:
        space, positions = group.enumerated
    except InputError:
        examples, positions = combinations([column.values for column in group.columns])
        return len(examples), positions
    return len(space), positions
