"""Limited-memory BFGS (L-BFGS).

SciPy's spends longer on a step than the kernels spend on an evaluation, forgets its curvature
between related problems, and stalls once changes of value are lost in rounding.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import scipy

from mcesid.base.arrays import Floats
from mcesid.optimise.line_search import line_search

Objective = Callable[[Floats], tuple[float, Floats]]

_HISTORY_ENTRIES = 400_000  # pairs times variables
_MIN_PAIRS = 5
_MAX_PAIRS = 60


@dataclass(frozen=True)
class Point:
    x: Floats
    value: float
    gradient: Floats


class InverseHessian:
    """The L-BFGS approximation H, in the compact form of Byrd, Nocedal and Schnabel (1994).

    It is built from the latest pairs of a step s and its change of gradient y. It works in the
    variables x / scale, where `scale` is 1 / sqrt of a guess at the Hessian's diagonal. A 0 there
    holds its variable fixed.
    """

    def __init__(self, scale: Floats) -> None:
        self.scale = scale
        self._capacity = int(np.clip(_HISTORY_ENTRIES // len(scale), _MIN_PAIRS, _MAX_PAIRS))
        self._pairs = np.zeros((self._capacity, 2, len(scale)))  # a ring buffer of s and y
        self._slots = np.zeros(0, dtype=np.int64)  # those in use, oldest first
        self._products = np.zeros((2, self._capacity, self._capacity))  # s·y and y·y, oldest first

    @property
    def is_empty(self) -> bool:
        return len(self._slots) == 0

    def reset(self) -> None:
        self._slots = self._slots[:0]

    def _stored_vectors(self) -> Floats:
        """[2 * pairs, variables]: s and y in turn, in the order of the buffer."""
        return self._pairs[: len(self._slots)].reshape(-1, len(self.scale))

    def _products_with(self, vector: Floats) -> Floats:
        """[2, pairs]: s·vector and y·vector, oldest first."""
        return (self._stored_vectors() @ vector).reshape(-1, 2)[self._slots].T

    def update(self, step: Floats, gradient_change: Floats) -> None:
        """A pair that would make H indefinite is skipped."""
        if not step @ gradient_change > 0:
            return
        slot = len(self._slots)
        if slot == self._capacity:
            slot = self._slots[0]
            self._slots = self._slots[1:]
            self._products[:, :-1, :-1] = self._products[:, 1:, 1:]
        self._slots = np.append(self._slots, slot)
        self._pairs[slot, 0] = step
        self._pairs[slot, 1] = gradient_change
        newest = len(self._slots) - 1
        products = self._products_with(gradient_change)
        self._products[:, : newest + 1, newest] = products
        self._products[1, newest, : newest + 1] = products[1]

    def direction(self, gradient: Floats) -> Floats:
        """-H g = gamma (Y p - g) - S q, where H starts from gamma I.

        With R the upper triangle of S'Y and D its diagonal, p = R⁻¹ S'g and
        q = R⁻ᵀ (D p + gamma (Y'Y p - Y'g)).
        """
        if self.is_empty:
            return -gradient
        pairs = len(self._slots)
        r, y_y = self._products[:, :pairs, :pairs]
        s_g, y_g = self._products_with(gradient)
        gamma = r[-1, -1] / y_y[-1, -1]
        p = scipy.linalg.blas.dtrsv(r, s_g)
        q = scipy.linalg.blas.dtrsv(r, r.diagonal() * p + gamma * (y_y @ p - y_g), trans=1)
        weights = np.empty((pairs, 2))
        weights[self._slots, 0] = -q
        weights[self._slots, 1] = gamma * p
        direction: Floats = weights.ravel() @ self._stored_vectors()
        direction -= gamma * gradient
        return direction


def _search_along(
    objective: Objective, start: Point, direction: Floats
) -> tuple[Point, float] | None:
    """The next iterate and its step length, or None if no step makes progress."""
    latest = start

    def move_to(length: float) -> float:
        nonlocal latest
        x = start.x + length * direction
        latest = Point(x, *objective(x))
        return latest.value

    def slope() -> float:
        return float(latest.gradient @ direction)

    length = line_search(move_to, slope, start.value, slope(), wolfe=True)
    return (latest, length) if length > 0 else None


def lbfgs_iterates(
    objective: Objective, x: Floats, inverse_hessian: InverseHessian
) -> Iterator[Point]:
    """The starting point and then each iterate. It ends only when no step makes progress."""
    scale = inverse_hessian.scale
    point = Point(x, *objective(x))
    scaled_gradient = scale * point.gradient
    yield point
    while True:
        scaled_direction = inverse_hessian.direction(scaled_gradient)
        accepted = _search_along(objective, point, scale * scaled_direction)
        if accepted is None:
            if inverse_hessian.is_empty:
                return
            inverse_hessian.reset()
            continue
        point, length = accepted
        previous_gradient = scaled_gradient
        scaled_gradient = scale * point.gradient
        inverse_hessian.update(length * scaled_direction, scaled_gradient - previous_gradient)
        yield point
