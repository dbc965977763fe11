"""Minimising a smooth loss plus ½ Σ λ θ², by truncated Newton steps."""

import math
from collections.abc import Callable

import numpy as np

from mcesid.base.arrays import Floats
from mcesid.optimise.objective import Expansion, Objective, finite_part
from mcesid.optimise.report import Solution

STEP_ACCURACY = 0.1  # of each linear solve
_SUFFICIENT_DECREASE = 1e-4
_VALUE_ROUNDING = 1e-11
_HALVINGS = 40


class Descent:
    """θ and the loss there. The penalties may change from one step to the next."""

    def __init__(self, objective: Objective, theta: Floats) -> None:
        self._objective, self.theta = objective, theta
        self.here: Expansion = objective(theta)

    def value(self, penalties: Floats) -> float:
        return self.here.value + float(self.theta @ (finite_part(penalties) * self.theta)) / 2

    def newton_step(self, penalties: Floats) -> tuple[Floats, float]:
        """The step, and its length in standard errors: the Newton decrement."""
        downhill = -self.here.gradient - finite_part(penalties) * self.theta
        step = self.here.solve(downhill, penalties, STEP_ACCURACY)
        return step, math.sqrt(abs(downhill @ step))

    def take(self, step: Floats, decrement: float, penalties: Floats) -> bool:
        """Moves as far along a Newton step as pays. False if no part of it does."""
        start, value = self.theta, self.value(penalties)
        allowed = value + _VALUE_ROUNDING * (1 + abs(value))
        for halvings in range(_HALVINGS):
            length = 0.5**halvings
            self.theta = start + length * step
            self.here = self._objective(self.theta)
            if self.value(penalties) <= allowed - _SUFFICIENT_DECREASE * length * decrement**2:
                return True
        self.theta, self.here = start, self._objective(start)
        return False


def minimise(
    objective: Objective,
    penalties: Floats,
    theta: Floats,
    tolerance: float,
    max_iterations: int,
    tick: Callable[[], None] = lambda: None,
) -> Solution:
    """Stops when the Newton decrement, sqrt(g' H⁻¹ g), is at most `tolerance`.

    That bounds how far any linear function of θ is from its optimum, in its own standard errors.
    There is a penalty for each variable, and an infinite one holds its variable at 0.
    """
    descent = Descent(objective, np.where(penalties < np.inf, theta, 0.0))
    trace: list[tuple[float, float]] = []
    while True:
        tick()
        step, decrement = descent.newton_step(penalties)
        trace.append((descent.value(penalties), decrement))
        is_done = decrement <= tolerance or len(trace) > max_iterations
        if is_done or not descent.take(step, decrement, penalties):
            return Solution.judged(
                descent.theta, trace, "the Newton decrement", tolerance, max_iterations
            )
