"""Minimising a smooth loss plus ½ Σ λ θ², by truncated Newton steps."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from mcesid.base.arrays import Floats
from mcesid.optimise.quadratic_model import Objective, QuadraticModel, finite_part
from mcesid.optimise.report import Solution

STEP_ACCURACY = 0.1  # of each linear solve
_SUFFICIENT_DECREASE = 1e-4
_VALUE_ROUNDING = 1e-11
_HALVINGS = 40
_MOST_SECANTS = 5
# As a share of its slope, a Newton step gains 1/2 on a parabola and 1 - 1/e on an exponential tail.
_TAIL_GAIN = 0.6
_MOST_REPEATS = 4
_QUICK_SHRINKING = 0.7

Secant = tuple[Floats, Floats]  # an earlier move, and its change of gradient


class NewtonCG:
    """θ and the loss there. The penalties may change from one step to the next."""

    def __init__(self, objective: Objective, theta: Floats) -> None:
        self._objective, self.theta = objective, theta
        self.here: QuadraticModel = objective(theta)

    def value(self, penalties: Floats) -> float:
        return self.here.value + float(self.theta @ (finite_part(penalties) * self.theta)) / 2

    def _downhill(self, penalties: Floats) -> Floats:
        return -self.here.gradient - finite_part(penalties) * self.theta

    def _step(
        self, inverse: Callable[[Floats], Floats], penalties: Floats, secants: Sequence[Secant]
    ) -> tuple[Floats, float]:
        """The secants correct an inexact curvature, as in L-BFGS."""
        right = downhill = self._downhill(penalties)
        shares = []
        for move, change in reversed(secants):
            shares.append(move @ right / (move @ change))
            right = right - shares[-1] * change
        step = inverse(right)
        for (move, change), share in zip(secants, reversed(shares), strict=True):
            step += (share - change @ step / (move @ change)) * move
        return step, math.sqrt(abs(downhill @ step))

    def newton_step(
        self, penalties: Floats, secants: Sequence[Secant] = ()
    ) -> tuple[Floats, float]:
        """The step, and its length in standard errors: the Newton decrement."""
        solve = partial(self.here.solve, penalties=penalties, accuracy=STEP_ACCURACY)
        return self._step(solve, penalties, secants)

    def _move_to(self, theta: Floats, penalties: Floats) -> float:
        del self.here  # its arrays may be large
        self.theta, self.here = theta, self._objective(theta)
        return self.value(penalties)

    def take(self, step: Floats, decrement: float, penalties: Floats) -> bool:
        """Moves as far along a Newton step as pays. False if no part of it does."""
        start, value, slope = self.theta, self.value(penalties), decrement**2
        if (shorter := self.here.shortened(step)) is not None:
            downhill = self._downhill(penalties)
            if downhill @ shorter <= 0:
                shorter = step * (np.abs(shorter).max() / np.abs(step).max())
            step, slope = shorter, float(downhill @ shorter)
        for halvings in range(_HALVINGS):
            length = 0.5**halvings
            gain = value - self._move_to(start + length * step, penalties)
            if abs(gain) <= _VALUE_ROUNDING * (1 + abs(value)):  # the slopes can still tell
                gain = length * (slope + float(self._downhill(penalties) @ step)) / 2
            elif halvings == 0 and gain > _TAIL_GAIN * slope:
                self._go_on(step, penalties)
            if gain >= _SUFFICIENT_DECREASE * length * slope:
                return True
        self._move_to(start, penalties)
        return False

    def _go_on(self, step: Floats, penalties: Floats) -> None:
        """Repeats a step while that pays. Newton lowers a vanishing chance by only a nat a step."""
        for _ in range(_MOST_REPEATS):
            theta, value = self.theta, self.value(penalties)
            if not self._move_to(theta + step, penalties) < value:
                self._move_to(theta, penalties)
                return

    def _with_secant(
        self, secants: list[Secant], theta: Floats, downhill: Floats, penalties: Floats
    ) -> list[Secant]:
        """Adds that of the move to here, if the loss curved upward along it."""
        move, change = self.theta - theta, downhill - self._downhill(penalties)
        return [*secants[1 - _MOST_SECANTS :], (move, change)] if move @ change > 0 else secants

    def _approach(
        self, penalties: Floats, tolerance: float, on_progress: Callable[[], None]
    ) -> Iterator[tuple[float, float]]:
        """Steps that need no products, for as long as they shrink quickly."""
        inverse, longest = self.here.preconditioner(penalties), math.inf
        secants: list[Secant] = []
        while True:
            on_progress()
            step, length = self._step(inverse, penalties, secants)
            if not tolerance < length < longest:
                return
            yield self.value(penalties), length
            before, longest = (self.theta, self._downhill(penalties)), _QUICK_SHRINKING * length
            if not self.take(step, length, penalties):
                return
            secants = self._with_secant(secants, *before, penalties)

    def solve(
        self,
        penalties: Floats,
        tolerance: float,
        max_iterations: int,
        on_progress: Callable[[], None],
    ) -> Solution:
        """Takes Newton steps until it has taken one no longer than `tolerance`."""
        trace: list[tuple[float, float]] = []
        if self.here.has_costly_products:
            steps = self._approach(penalties, tolerance, on_progress)
            trace += (own for _, own in zip(range(max_iterations), steps, strict=False))
        secants: list[Secant] = []
        while True:
            on_progress()
            step, decrement = self.newton_step(penalties, secants)
            # Within a standard error the loss is quadratic, so that secants stay true.
            learns = not self.here.is_exact and decrement < 1
            before = (self.theta, self._downhill(penalties)) if learns else None
            trace.append((self.value(penalties), decrement))
            is_last = len(trace) > max_iterations
            if is_last or not self.take(step, decrement, penalties) or decrement <= tolerance:
                return Solution.judged(
                    self.theta, trace, "the Newton decrement", tolerance, max_iterations
                )
            secants = [] if before is None else self._with_secant(secants, *before, penalties)


def minimise(
    objective: Objective,
    penalties: Floats,
    theta: Floats,
    tolerance: float,
    max_iterations: int,
    on_progress: Callable[[], None] = lambda: None,
) -> Solution:
    """Stops once it has taken a step whose Newton decrement, sqrt(g' H⁻¹ g), is within tolerance.

    The decrement bounds how far the step moves any linear function of θ, in its standard errors.
    There is a penalty for each variable, and an infinite one holds its variable at 0.
    """
    if theta[is_held := np.isinf(penalties)].any():
        theta = np.where(is_held, 0.0, theta)
    return NewtonCG(objective, theta).solve(penalties, tolerance, max_iterations, on_progress)
