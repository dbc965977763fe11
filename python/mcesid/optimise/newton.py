"""Minimising a smooth loss plus ½ Σ λ θ², by Newton's method with a line search.

Each iteration is an inner solve for the step, a line search along it, and a test of the Newton
decrement. The loss's `QuadraticModel` does the inner solve, by default with truncated conjugate
gradients. See Nocedal and Wright, Numerical Optimization, section 7.1, and for the decrement Boyd
and Vandenberghe, Convex Optimization, section 9.5.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from mcesid.base.arrays import Floats
from mcesid.optimise.line_search import line_search
from mcesid.optimise.quadratic_model import (
    LinearOperator,
    Objective,
    QuadraticModel,
    finite_part,
    penalty_at,
)
from mcesid.optimise.report import Solution

STEP_ACCURACY = 0.1  # of each linear solve
_NEGLIGIBLE_GAIN = 2e-4  # nats an observation
_MAX_SECANTS = 5
# Quasi-Newton steps go on while each decrement is under this share of the last.
_QUICK_SHRINKAGE = 0.7

Secant = tuple[Floats, Floats]  # an earlier change of θ, and its change of gradient


def rough_tolerance(observations: float) -> float:
    """For a fit that is only compared or built on. A Newton step of length d gains d² / 2."""
    return math.sqrt(2 * _NEGLIGIBLE_GAIN * observations)


class NewtonCG:
    """θ and the quadratic model there. The penalties may change from step to step."""

    # A truncated solve only estimates the decrement, so the step that meets the tolerance is taken.
    takes_last_step = True

    def __init__(self, objective: Objective, theta: Floats) -> None:
        self._objective = objective
        self.theta = theta
        self.model: QuadraticModel = objective(theta)
        self._step_length = 1.0  # as the last line search found it

    def value(self, penalties: Floats) -> float:
        return self.model.value + penalty_at(self.theta, penalties)

    def _gradient(self, penalties: Floats) -> Floats:
        return self.model.gradient + finite_part(penalties) * self.theta

    def solve(
        self,
        penalties: Floats,
        tolerance: float,
        max_iterations: int,
        on_progress: Callable[[], None],
    ) -> Solution:
        """Iterates until the Newton decrement is within `tolerance`.

        Where products with the curvature are costly, quasi-Newton steps from the preconditioner
        come first, for as long as they shrink quickly. Only a Newton step can end the solve.
        """
        trace: list[tuple[float, float]] = []
        secants: list[Secant] = []
        preconditioner = None
        if self.model.has_costly_products:
            preconditioner = self.model.preconditioner(penalties)
        while True:
            on_progress()
            if preconditioner is None:
                step, decrement = self.newton_step(penalties, secants)
            else:
                step, decrement = self._corrected_step(preconditioner, penalties, secants)
                limit = _QUICK_SHRINKAGE * trace[-1][1] if trace else math.inf
                if not tolerance < decrement < limit or len(trace) >= max_iterations:
                    preconditioner = None
                    secants = []
                    continue

            trace.append((self.value(penalties), decrement))
            is_converged = decrement <= tolerance
            if len(trace) > max_iterations or (is_converged and not self.takes_last_step):
                break

            # Within a standard error the loss is quadratic, so that secants stay true.
            keeps_secants = preconditioner is not None or (
                not self.model.is_exact and decrement < 1
            )
            origin = (self.theta, self._gradient(penalties)) if keeps_secants else None
            has_moved = self.search_along(step, decrement, penalties)
            if preconditioner is None and (is_converged or not has_moved):
                break
            if has_moved and origin is not None:
                secants = self._with_secant(secants, *origin, penalties)
            else:
                preconditioner = None
                secants = []
        return Solution.judged(self.theta, trace, "the Newton decrement", tolerance, max_iterations)

    def newton_step(
        self, penalties: Floats, secants: Sequence[Secant] = ()
    ) -> tuple[Floats, float]:
        """The inner solve: the step, and its length in standard errors, which is the decrement."""
        inverse = partial(self.model.solve, penalties=penalties, accuracy=STEP_ACCURACY)
        return self._corrected_step(inverse, penalties, secants)

    def _corrected_step(
        self, inverse: LinearOperator, penalties: Floats, secants: Sequence[Secant]
    ) -> tuple[Floats, float]:
        """The secants correct an inexact inverse, by the two-loop recursion of L-BFGS."""
        downhill = -self._gradient(penalties)
        right_side = downhill
        weights = []
        for move, gradient_change in reversed(secants):
            weight = move @ right_side / (move @ gradient_change)
            right_side = right_side - weight * gradient_change
            weights.append(weight)
        step = inverse(right_side)
        for (move, gradient_change), weight in zip(secants, reversed(weights), strict=True):
            step += (weight - gradient_change @ step / (move @ gradient_change)) * move
        return step, math.sqrt(abs(downhill @ step))

    def _with_secant(
        self, secants: list[Secant], old_theta: Floats, old_gradient: Floats, penalties: Floats
    ) -> list[Secant]:
        """Adds that of the last move, if the loss curved upward along it."""
        move = self.theta - old_theta
        gradient_change = self._gradient(penalties) - old_gradient
        if not move @ gradient_change > 0:
            return secants
        return [*secants, (move, gradient_change)][-_MAX_SECANTS:]

    def search_along(self, step: Floats, decrement: float, penalties: Floats) -> bool:
        """The line search: moves as far along the step as pays. False if no part of it does."""
        if decrement == 0:  # at the minimum already
            return True
        start = self.theta
        step = self._safeguarded(step, penalties)

        def move_to(length: float) -> float:
            del self.model  # its arrays may be large
            self.theta = start + length * step
            self.model = self._objective(self.theta)
            return self.value(penalties)

        def slope() -> float:
            return float(self._gradient(penalties) @ step)

        self._step_length = line_search(
            move_to, slope, self.value(penalties), slope(), extend=self.model.has_exponential_tails
        )
        return self._step_length > 0

    def _safeguarded(self, step: Floats, penalties: Floats) -> Floats:
        """The model's shorter step if it has any. If that leads uphill, only its size is used."""
        shorter = self.model.shortened(step)
        if shorter is None:
            return step
        if self._gradient(penalties) @ shorter < 0:
            return shorter
        return step * (np.abs(shorter).max() / np.abs(step).max())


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
    There is a penalty for each variable. A variable whose penalty is infinite is held at 0.
    """
    is_held = np.isinf(penalties)
    # An objective may know the array that it last saw, so θ is copied only if it must change.
    if theta[is_held].any():
        theta = np.where(is_held, 0.0, theta)
    return NewtonCG(objective, theta).solve(penalties, tolerance, max_iterations, on_progress)
