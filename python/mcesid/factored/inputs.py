"""What a factor may read: a variable at some lag, or its change."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from mcesid.factored.variables import Codes, Variable

NEXT = -1  # the lag of the value that a step reaches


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


# Gives some rows' codes for an input.
Reader = Callable[[Input], Codes]


def with_changes(read_lagged: Callable[[int, int], Codes], variables: Sequence[Variable]) -> Reader:
    """A reader of every input, from a function of a variable and a lag.

    The codes of a change start from 0 for the greatest fall, and end with one for no value.
    """

    def read(input_: Input) -> Codes:
        after = read_lagged(input_.variable, input_.lag)
        if not input_.is_change:
            return after
        before = read_lagged(input_.variable, input_.lag + 1)
        levels = variables[input_.variable].levels
        change = after + np.uint16(levels - 1) - before
        change[(after == levels) | (before == levels)] = 2 * levels - 1
        return change

    return read
