"""The rows of a whole table that take part, and what their cells say happened."""

from dataclasses import dataclass

import numpy as np

from mcesid.base.arrays import Bools, Floats, Ints
from mcesid.logs.columns import TypedColumn
from mcesid.logs.read.endings import EndingCells
from mcesid.logs.read.step_column import StepColumn
from mcesid.spaces.labels import Label


@dataclass(frozen=True)
class RowOrder:
    """The rows that take part, sorted by episode and step."""

    positions: Ints  # in the table
    episode: Ints  # into episode_names
    episode_names: list[Label]
    steps: StepColumn | None
    is_absent: Bools  # the row only holds the place of one that was not logged

    @property
    def is_first(self) -> Bools:
        """Whether each row is its episode's first."""
        return np.diff(self.episode, prepend=-1) != 0

    def take(self, rows: Ints) -> "RowOrder":
        steps = None if self.steps is None else self.steps.take(rows)
        return RowOrder(
            self.positions[rows],
            self.episode[rows],
            self.episode_names,
            steps,
            self.is_absent[rows],
        )


@dataclass(frozen=True)
class StepCells:
    """The columns that say what happened, in the table's order."""

    states: list[TypedColumn]  # followed by any next states
    actions: list[TypedColumn]
    rewards: Floats | None
    endings: EndingCells

    def is_blank(self) -> Bools:
        """Whether each row shows nothing at all."""
        row_count = len(self.endings.terminated)
        is_blank = ~self.endings.terminated
        if self.endings.is_unknown.any():  # so a filled cell says that the episode went on
            is_blank &= self.endings.is_unknown
        for column in (*self.states, *self.actions):
            is_blank &= ~column.is_present.reshape(-1, row_count).any(axis=0)
        return is_blank if self.rewards is None else is_blank & np.isnan(self.rewards)
