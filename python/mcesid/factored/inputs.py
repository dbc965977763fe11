"""What a factor may read: a variable at some lag, or its change."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mcesid.base.arrays import Floats
from mcesid.factored.variables import Codes, Variable

NEXT = -1  # the lag of the value that a step reaches
RESIDUAL = -2  # in place of a lag, for what the factor of a real-valued column draws
USUAL = -3  # likewise, for the action that current practice would have taken


class Input(NamedTuple):
    """A variable `lag` steps ago, or its change on reaching that step."""

    variable: int
    lag: int = 0
    is_change: bool = False

    @property
    def reach(self) -> int:
        """How many earlier steps it needs."""
        return max(self.base_inputs[-1].lag, 0)

    @property
    def base_inputs(self) -> tuple["Input", ...]:
        """The values that it is made from, the latest first."""
        value = Input(self.variable, self.lag)
        if self.is_change:
            return value, Input(self.variable, self.lag + 1)
        return (value,)

    def name(self, variables: Sequence[Variable]) -> str:
        name = variables[self.variable].name
        if self.lag == NEXT:
            name = f"next_{name}"
        elif self.lag > 0:
            name = f"{name}[-{self.lag}]"
        return f"change to {name}" if self.is_change else name


# The key under which a batch notes the steps that reached `until`. It belongs to no variable.
STOPPED = Input(0, lag=-4)


class Rows(ABC):
    """Some steps, logged or simulated, as factors read them."""

    @property
    @abstractmethod
    def variables(self) -> Sequence[Variable]: ...

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def _codes_at(self, value: Input) -> Codes:
        """Of an input that is not a change."""

    @abstractmethod
    def _readings_at(self, value: Input) -> Floats | None:
        """The exact numbers behind those codes, if they are known."""

    def read(self, input_: Input) -> Codes:
        """The codes of a change start from 0 for the greatest fall, and end with no value."""
        if not input_.is_change:
            return self._codes_at(input_)
        after, before = map(self._codes_at, input_.base_inputs)
        levels = self.variables[input_.variable].levels
        change = after + np.uint16(levels - 1) - before
        change[(after == levels) | (before == levels)] = 2 * levels - 1
        return change

    def numbers(self, input_: Input) -> Floats:
        """Exact where they are known, and otherwise as in `Variable.amounts`."""
        if input_.is_change:
            after, before = map(self.numbers, input_.base_inputs)
            return after - before
        readings = self._readings_at(input_)
        if readings is None:
            return self.variables[input_.variable].amounts[self._codes_at(input_)]
        return readings
