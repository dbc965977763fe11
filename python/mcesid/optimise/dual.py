"""Minimising D(θ) = J(θ) - θ·c + ε‖θ‖, whose norm has a kink where solutions often lie.

The norm is the largest θ·z over the ball, where z is the slack. A proximal term that ties z to its
last value smooths it, and at a fixed point of z the smoothing leaves no bias. This is the method of
multipliers (the augmented Lagrangian method), with L-BFGS for the smooth subproblems.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from mcesid.base.arrays import Floats
from mcesid.optimise.balls import Metric
from mcesid.optimise.lbfgs import InverseHessian, lbfgs_iterates
from mcesid.optimise.report import Solution

Expectations = Callable[[Floats], tuple[float, Floats]]  # θ to J and its gradient

# A stiffer smoothing needs fewer updates of the multipliers, and more steps between them.
_INITIAL_STIFFNESS = 30.0
_STIFFNESS_GROWTH = 4.0  # when an update of the multipliers does not halve the residual
_MAX_STIFFENINGS = 10
# A subproblem is solved once its gradient is within this share of the residual.
_SUBPROBLEM_ACCURACY = 0.2
_DUAL_ROUNDING = 1e-9  # relative to the terms of D


class UnboundedError(Exception):
    """D fell below the least entropy that any system has."""

    def __init__(self, closest: Floats) -> None:
        self.closest = closest  # the expectations that came nearest to the constraints


class DualSolver:
    """It keeps θ, the multipliers and the curvature, so that a nearby problem starts warm."""

    def __init__(
        self, metric: Metric, least_entropy: float, on_progress: Callable[[], None]
    ) -> None:
        self._metric = metric
        self._balls = metric.balls
        self._least_entropy = least_entropy
        self._on_progress = on_progress
        self._theta = np.zeros_like(metric.scale)
        self._multipliers = np.zeros_like(metric.scale)
        self._stiffness = _INITIAL_STIFFNESS * metric.stiffness
        self._stiffenings = 0
        self._inverse_hessian = InverseHessian(metric.scale.ravel())
        self._closest = np.zeros_like(metric.scale)
        self._least_violation = np.inf
        self._trace: list[tuple[float, float]] = []

    def solve(self, expectations: Expectations, tolerance: float, max_iterations: int) -> Solution:
        """Stops when every entry of the metric's residual is at most `tolerance`."""
        previous_residual = np.inf
        while self._solve_subproblem(expectations, tolerance, max_iterations):
            self._multipliers = self._slack(self._theta)
            _, residual = self._trace[-1]
            if residual > previous_residual / 2 and self._stiffenings < _MAX_STIFFENINGS:
                self._stiffness *= _STIFFNESS_GROWTH
                self._stiffenings += 1
            previous_residual = residual
        return Solution.judged(
            self._theta, self._trace, "the scaled residual", tolerance, max_iterations
        )

    def _solve_subproblem(
        self, expectations: Expectations, tolerance: float, max_iterations: int
    ) -> bool:
        """Descends at fixed multipliers. True to go on with new ones, and False to stop."""
        objective = partial(self._smoothed_dual, expectations)
        shape = self._theta.shape
        for point in lbfgs_iterates(objective, self._theta.ravel(), self._inverse_hessian):
            self._theta = point.x.reshape(shape)
            gradient = point.gradient.reshape(shape)
            gaps = self._slack(self._theta) - gradient
            residual = float(np.abs(self._metric.residual(self._theta, gaps)).max())
            self._trace.append((point.value, residual))
            self._on_progress()
            if residual <= tolerance or len(self._trace) > max_iterations:
                return False
            if np.abs(self._metric.scale * gradient).max() <= _SUBPROBLEM_ACCURACY * residual:
                return True
        return False

    def _slack(self, theta: Floats) -> Floats:
        return self._balls.project(self._multipliers + self._stiffness * theta)

    def _smoothed_dual(
        self, expectations: Expectations, flat_theta: Floats
    ) -> tuple[float, Floats]:
        theta = flat_theta.reshape(self._theta.shape)
        value, expected = expectations(theta)
        gaps = self._balls.gaps(expected)
        self._keep_if_closest(expected, gaps)
        self._require_bounded(theta, value, expected)
        slack = self._slack(theta)
        proximal_term = np.sum((slack - self._multipliers) ** 2 / self._stiffness) / 2
        smoothed = value + float(np.vdot(theta, slack - self._balls.centres) - proximal_term)
        return smoothed, (slack - gaps).ravel()

    def _keep_if_closest(self, expected: Floats, gaps: Floats) -> None:
        violation = float(np.linalg.norm(self._metric.scale * (gaps - self._balls.project(gaps))))
        if violation < self._least_violation:
            self._closest = expected
            self._least_violation = violation

    def _require_bounded(self, theta: Floats, value: float, expected: Floats) -> None:
        """By weak duality, D is at least the entropy of any system that meets the constraints."""
        dual, _ = self._balls.dual(theta, value, expected)
        magnitude = np.vdot(np.abs(theta), np.abs(self._balls.centres) + np.abs(expected))
        if dual < self._least_entropy - _DUAL_ROUNDING * (1 + magnitude):
            raise UnboundedError(self._closest)
