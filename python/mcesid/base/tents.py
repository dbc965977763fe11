"""Tent functions of a coded input, from which the kernels' regressions make their bases."""

from typing import NamedTuple, Self

import numpy as np

from mcesid.base.arrays import AnyArray, Floats


class Tents(NamedTuple):
    """At a code, function `lower` is 1 - `share` and the next is `share`. -1 is left out."""

    input: int
    size: int
    lower: AnyArray
    share: Floats

    @classmethod
    def at(cls, input_: int, positions: AnyArray) -> Self:
        """Each code has a position among the knots, so whole numbers give indicators."""
        lower = np.floor(positions).astype(np.int32)
        size = int(np.ceil(positions.max())) + 1
        return cls(input_, size, lower, positions - lower.astype(np.float64))

    def without_first(self) -> Self:
        """The tents sum to 1, so beside a constant one of them is redundant."""
        return self._replace(size=self.size - 1, lower=self.lower - 1)
