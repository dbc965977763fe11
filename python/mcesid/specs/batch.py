"""What a policy or a reward may read: a model's columns, and their values at one step."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Protocol, Self

import numpy as np

from mcesid.base.arrays import AnyArray, Bools, Ints
from mcesid.base.errors import InputError, listing
from mcesid.logs.segments import Clock
from mcesid.spaces.labels import Label
from mcesid.spaces.space import Space, Spaces

STEP = "step"
OUTCOME = "outcome"
NEXT_PREFIX = "next_"


class TableKeys(Protocol):
    """The states and actions that a user's table is keyed by."""

    @property
    def spaces(self) -> Spaces: ...


@dataclass(frozen=True, eq=False)
class ModelColumns(ABC):
    """The names that a user's functions and tables may refer to."""

    observations: Sequence[str]
    covariates: Sequence[str]
    action_columns: Sequence[str]
    actions: Space
    has_outcome: bool
    clock: Clock | None

    # Whether a function whose parameters name no columns is given labels, or else the row.
    passes_labels: ClassVar[bool]

    @abstractmethod
    def keys_of(self, table: object, name: str) -> TableKeys:
        """For a table, a mapping or an array."""

    @cached_property
    def whole_state(self) -> TableKeys:
        """The keys that are made of every observation."""
        return self.keys_of(None, "The state")

    def is_state(self, label: Label) -> bool:
        """Whether it is the label of a whole state."""
        return False

    @cached_property
    def next_observations(self) -> list[str]:
        return [NEXT_PREFIX + name for name in self.observations]

    @cached_property
    def step_names(self) -> list[str]:
        """The names of the step, apart from any that a modelled column has."""
        names = [STEP] if self.clock is None else dict.fromkeys([STEP, self.clock.column])
        modelled = {*self.observations, *self.covariates, *self.action_columns}
        return [name for name in names if name not in modelled]

    @cached_property
    def before_action(self) -> list[str]:
        """What is known when the action is chosen."""
        return [*self.observations, *self.covariates, *self.step_names]

    @cached_property
    def after_action(self) -> list[str]:
        """What is known only once the step is taken."""
        names = [*self.action_columns, *self.next_observations]
        if self.has_outcome and OUTCOME not in (*names, *self.before_action):
            names.append(OUTCOME)
        return names


class StepBatch(ABC):
    """One step of many episodes, with a row each."""

    columns: ModelColumns
    step: int | None  # None where the answer must hold at every step
    history_advice: ClassVar[str]

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def take(self, rows: AnyArray) -> Self: ...

    @abstractmethod
    def column(self, name: str) -> AnyArray:
        """The values of any column but the step, in the logs' units."""

    @abstractmethod
    def describe(self, row: int, names: Sequence[str]) -> str:
        """One row, by those of its columns, for a message."""

    @abstractmethod
    def states_in(self, keys: Any, is_next: bool = False) -> Ints:
        """Each row's state or next state among a table's keys."""

    @abstractmethod
    def action_positions(self) -> Ints:
        """Each row's action, as a position in `columns.actions`."""

    @abstractmethod
    def outcome_codes(self) -> AnyArray:
        """Once the step is taken: 0 where the episode goes on, and else 1 + its outcome."""

    @abstractmethod
    def terminal_arrivals(self) -> tuple[Ints, Self]:
        """The rows that reached a terminal state, and those rows a step later."""

    @property
    def is_stopped(self) -> Bools:
        """Once the step is taken: whether it reached what the question runs until."""
        return np.zeros(len(self), dtype=bool)

    def remembers(self, name: object) -> bool:
        """Whether it names a value at an earlier step, which the batch holds."""
        return False

    def values(self, name: str) -> AnyArray:
        if name in self.columns.step_names:
            return np.full(len(self), self._step_reading(name))
        return self.column(name)

    def _step_reading(self, name: str) -> float:
        if self.step is None:
            raise InputError(
                f"It reads {name!r}, but here it must not vary with time. Leave the step out, or "
                "use what_if with a finite horizon."
            )
        clock = self.columns.clock
        if name == STEP or clock is None:
            return self.step
        if clock.first is None or clock.period is None:
            raise InputError(
                f"It reads {name!r}, which is not the same number at the same step of every logged "
                f"episode. Read {STEP!r}, which counts from 0, or list {name!r} in covariates=."
            )
        reading = clock.first + self.step * clock.period
        # Three steps of 0.1 must compare equal to the 0.3 that the logs show.
        return reading if isinstance(reading, int) else float(f"{reading:.12g}")

    def require_readable(self, name: object, readable: Sequence[str], reader: str) -> None:
        if name not in readable and not self.remembers(name):
            raise InputError(
                f"{reader} reads the column {name!r}, which does not exist in its row. Choose from "
                f"{listing(readable, 80)}. {self.history_advice}"
            )
