"""What a factor may read, and where the logs hold it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from mcesid.factored.variables import Codes, Variable

NEXT = -1


class Input(NamedTuple):
    """A variable `lag` steps ago, or its change on reaching that step."""

    variable: int
    lag: int = 0
    is_change: bool = False

    @property
    def reach(self) -> int:
        """How many earlier steps it needs."""
        return max(self.lag + self.is_change, 0)

    @property
    def held(self) -> tuple["Input", ...]:
        """The values that it is made from."""
        return tuple(Input(self.variable, self.lag + own) for own in range(1 + self.is_change))

    def name(self, variables: Sequence[Variable]) -> str:
        name = variables[self.variable].name
        if self.lag:
            name = f"next_{name}" if self.lag == NEXT else f"{name}[-{self.lag}]"
        return f"change to {name}" if self.is_change else name


# Gives some rows' codes for an input.
Reader = Callable[[Input], Codes]


def with_changes(read: Callable[[int, int], Codes], variables: Sequence[Variable]) -> Reader:
    """From a function of a variable and a lag."""

    def reader(own: Input) -> Codes:
        after = read(own.variable, own.lag)
        if not own.is_change:
            return after
        before, levels = read(own.variable, own.lag + 1), variables[own.variable].levels
        change = after + np.uint16(levels - 1) - before
        change[(after == levels) | (before == levels)] = 2 * levels - 1
        return change

    return reader
