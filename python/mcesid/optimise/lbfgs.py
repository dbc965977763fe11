"""Limited-memory BFGS.

SciPy's spends longer on a step than the kernels spend on an evaluation, forgets its curvature
between related problems, and stalls once changes of value are lost in rounding.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy.linalg.blas import dtrsv

from mcesid.base.arrays import Floats

Objective = Callable[[Floats], tuple[float, Floats]]

_HISTORY_ENTRIES = 400_000
_FEWEST_PAIRS, _MOST_PAIRS = 5, 60
_SUFFICIENT_DECREASE = 1e-4
_SUFFICIENT_FLATTENING = 0.9
_VALUE_ROUNDING = 1e-11
_LINE_SEARCH_TRIALS = 40


@dataclass(frozen=True)
class Point:
    x: Floats
    value: float
    gradient: Floats


class Curvature:
    """The inverse Hessian, in the compact form of Byrd, Nocedal and Schnabel (1994).

    `scale` is 1 / sqrt of a guess at the Hessian's diagonal. A 0 there holds its variable fixed.
    """

    def __init__(self, scale: Floats) -> None:
        self.scale = scale
        self._capacity = int(np.clip(_HISTORY_ENTRIES // len(scale), _FEWEST_PAIRS, _MOST_PAIRS))
        self._pairs = np.zeros((self._capacity, 2, len(scale)))  # steps and changes of gradient
        self._products = np.zeros((2, self._capacity, self._capacity))  # s·y and y·y, oldest first
        self._order = np.zeros(0, dtype=np.int64)

    def __bool__(self) -> bool:
        return len(self._order) > 0

    def forget(self) -> None:
        self._order = self._order[:0]

    def _history(self) -> Floats:
        return self._pairs[: len(self._order)].reshape(-1, len(self.scale))

    def learn(self, step: Floats, change: Floats) -> None:
        """Both are in scaled variables."""
        if not step @ change > 0:
            return
        slot = len(self._order)
        if slot == self._capacity:
            slot, self._order = self._order[0], self._order[1:]
            self._products[:, :-1, :-1] = self._products[:, 1:, 1:]
        self._order = np.append(self._order, slot)
        self._pairs[slot, 0], self._pairs[slot, 1] = step, change
        last = len(self._order) - 1
        products = (self._history() @ change).reshape(-1, 2)[self._order].T
        self._products[:, : last + 1, last] = products
        self._products[1, last, : last + 1] = products[1]

    def direction(self, gradient: Floats) -> Floats:
        """-H g, in scaled variables."""
        size = len(self._order)
        if size == 0:
            return -gradient
        mixed, changes = self._products[:, :size, :size]
        gain = mixed[-1, -1] / changes[-1, -1]
        along_steps, along_changes = (self._history() @ gradient).reshape(-1, 2)[self._order].T
        first = dtrsv(mixed, along_steps)
        second = dtrsv(
            mixed, mixed.diagonal() * first + gain * (changes @ first - along_changes), trans=1
        )
        weights = np.empty((size, 2))
        weights[self._order, 0], weights[self._order, 1] = -second, gain * first
        direction: Floats = weights.ravel() @ self._history()
        direction -= gain * gradient
        return direction


def _search_line(
    objective: Objective, start: Point, move: Floats, longest: float
) -> tuple[Point, float] | None:
    """A step that meets the weak Wolfe conditions, judged by slope where the value is rounding."""
    initial_slope = float(start.gradient @ move)
    if not initial_slope < 0:
        return None
    rounding = _VALUE_ROUNDING * (1 + abs(start.value))
    short, short_slope, long, long_slope = 0.0, initial_slope, np.inf, np.inf
    best, length = None, min(1.0, longest)

    for _ in range(_LINE_SEARCH_TRIALS):
        x = start.x + length * move
        point = Point(x, *objective(x))
        slope, change = float(point.gradient @ move), point.value - start.value
        if abs(change) <= rounding:
            change = length * (initial_slope + slope) / 2
        if not change <= _SUFFICIENT_DECREASE * length * initial_slope:
            long, long_slope = length, slope
        elif slope < _SUFFICIENT_FLATTENING * initial_slope and length < longest:
            short, short_slope, best = length, slope, (point, length)
        else:
            return point, length
        if long == np.inf:
            length = min(4 * length, longest)
        else:
            share = short_slope / (short_slope - long_slope) if long_slope > 0 else 0.5
            length = short + (long - short) * min(max(share, 0.1), 0.5 if short == 0 else 0.9)
    return best


def descend(
    objective: Objective, x: Floats, curvature: Curvature, longest_move: float = np.inf
) -> Iterator[Point]:
    """The starting point and then each iterate. It ends only when no step makes progress."""
    point = Point(x, *objective(x))
    gradient = curvature.scale * point.gradient
    yield point
    while True:
        direction = curvature.direction(gradient)
        move = curvature.scale * direction
        longest = (
            longest_move / max(move.max(), -move.min(), 1e-100) if longest_move < np.inf else np.inf
        )
        found = _search_line(objective, point, move, longest)
        if found is None:
            if not curvature:
                return
            curvature.forget()
            continue
        point, length = found
        previous, gradient = gradient, curvature.scale * point.gradient
        curvature.learn(length * direction, gradient - previous)
        yield point
