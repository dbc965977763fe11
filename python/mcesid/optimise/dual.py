"""Minimising D(θ) = J(θ) - θ·c + ε‖θ‖, whose norm has a kink where solutions often lie.

The norm is the largest θ·z over the ball. Tying z to its last value smooths it, and at a fixed
point of z the smoothing leaves no bias: this is the method of multipliers.
"""

from collections.abc import Callable

import numpy as np

from mcesid.base.arrays import Floats
from mcesid.optimise.balls import Metric
from mcesid.optimise.lbfgs import Curvature, descend
from mcesid.optimise.report import Solution

Expectations = Callable[[Floats], tuple[float, Floats]]  # θ to J and its gradient

# A stiffer smoothing needs fewer updates of z, and more steps between them.
_STIFFENING = 30.0
# It stiffens by this factor, this many times at most, when an update of z does not halve the error.
_STIFFER, _MOST_STIFFER = 4.0, 10
_INNER_SHARE = 0.2
_PROOF_ROUNDING = 1e-9


class UnboundedError(Exception):
    """D fell below the least entropy that any system has."""

    def __init__(self, closest: Floats) -> None:
        self.closest = closest  # the expectations that came nearest to the constraints


class DualSolver:
    """It keeps θ, z and the curvature, so that a nearby problem starts warm."""

    def __init__(
        self, metric: Metric, least_entropy: float, on_progress: Callable[[], None]
    ) -> None:
        self._metric, self._balls, self._least, self._on_progress = (
            metric,
            metric.balls,
            least_entropy,
            on_progress,
        )
        self._theta, self._anchor = np.zeros_like(metric.scale), np.zeros_like(metric.scale)
        self._stiffness, self._stiffened = _STIFFENING * metric.stiffness, 0
        self._curvature = Curvature(metric.scale.ravel())
        self._closest, self._least_miss = np.zeros_like(metric.scale), np.inf
        self._trace: list[tuple[float, float]] = []

    def _slack(self, theta: Floats) -> Floats:
        return self._balls.project(self._anchor + self._stiffness * theta)

    def _smoothed(self, expectations: Expectations, x: Floats) -> tuple[float, Floats]:
        theta, balls = x.reshape(self._theta.shape), self._balls
        value, expected = expectations(theta)
        gaps = balls.gaps(expected)
        miss = float(np.linalg.norm(self._metric.scale * (gaps - balls.project(gaps))))
        if miss < self._least_miss:
            self._closest, self._least_miss = expected, miss
        rounding = _PROOF_ROUNDING * (
            1 + np.vdot(np.abs(theta), np.abs(balls.centres) + np.abs(expected))
        )
        if balls.dual(theta, value, expected)[0] < self._least - rounding:
            raise UnboundedError(self._closest)
        slack = self._slack(theta)
        tie = np.sum((slack - self._anchor) ** 2 / self._stiffness) / 2
        return value + float(np.vdot(theta, slack - balls.centres) - tie), (slack - gaps).ravel()

    def solve(self, expectations: Expectations, tolerance: float, max_iterations: int) -> Solution:
        """Stops when every entry of the metric's residual is at most `tolerance`."""
        metric, trace = self._metric, self._trace
        is_moving, last_error = True, np.inf
        while is_moving:
            is_moving = False
            for point in descend(
                lambda x: self._smoothed(expectations, x), self._theta.ravel(), self._curvature
            ):
                self._theta = theta = point.x.reshape(self._theta.shape)
                slack, gradient = self._slack(theta), point.gradient.reshape(theta.shape)
                error = float(np.abs(metric.residual(theta, slack - gradient)).max())
                trace.append((point.value, error))
                self._on_progress()
                if error <= tolerance or len(trace) > max_iterations:
                    break
                if np.abs(metric.scale * gradient).max() <= _INNER_SHARE * error:
                    is_moving, self._anchor = True, slack
                    if error > last_error / 2 and self._stiffened < _MOST_STIFFER:
                        self._stiffness *= _STIFFER
                        self._stiffened += 1
                    last_error = error
                    break
        return Solution.judged(self._theta, trace, "the scaled residual", tolerance, max_iterations)
