"""Constraints of the form ‖expected - centre‖ ≤ radius, one for each row of θ."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mcesid.base.arrays import Bools, Floats, ratio


@dataclass(frozen=True)
class Ball:
    """Its methods take and give only the entries that it constrains."""

    mean: Floats  # NaN leaves an entry free
    epsilon: Floats  # one number, or for a box one a feature
    norm: float  # 1, 2 or infinity

    @cached_property
    def is_constrained(self) -> Bools:
        return ~np.isnan(self.mean) & np.isfinite(self.epsilon)

    @cached_property
    def radius(self) -> Floats:
        return self.epsilon[self.is_constrained] if self.epsilon.ndim else self.epsilon

    def project(self, gap: Floats) -> Floats:
        if self.norm == np.inf or not self.radius.any():
            return gap.clip(-self.radius, self.radius)
        length = np.linalg.norm(gap, self.norm)
        if length <= self.radius:
            return gap
        if self.norm == 2:
            return gap * (self.radius / length)
        largest = np.sort(np.abs(gap))[::-1]
        threshold = ((largest.cumsum() - self.radius) / np.arange(1, len(gap) + 1)).max()
        return gap - gap.clip(-threshold, threshold)

    def farthest(self, theta: Floats) -> Floats:
        """The gap that maximises θ·gap, which is then the radius times θ's dual norm."""
        if self.norm == np.inf:
            return self.radius * np.sign(theta)
        if self.norm == 2:
            return self.radius * ratio(theta, np.linalg.norm(theta))
        is_largest = np.abs(theta) == np.abs(theta).max(initial=0)
        return self.radius * ratio(np.sign(theta) * is_largest, is_largest.sum())

    def excess(self, gap: Floats) -> float:
        """How far the gap lies outside, in the ball's own norm."""
        return float(np.linalg.norm(np.append(gap - self.project(gap), 0), self.norm))


class Balls:
    """Arrays are [constraints, K], with 0 for the free entries."""

    def __init__(self, balls: list[Ball]) -> None:
        self._balls = balls
        self.is_constrained = np.stack([ball.is_constrained for ball in balls])
        self.centres = np.where(self.is_constrained, [ball.mean for ball in balls], 0.0)

    def _each(self, method: str, rows: Floats) -> Floats:
        result = np.zeros_like(rows)
        for ball, row, out in zip(self._balls, rows, result, strict=True):
            out[ball.is_constrained] = getattr(ball, method)(row[ball.is_constrained])
        return result

    def only(self, index: int) -> "Balls":
        return Balls([self._balls[index]])

    def project(self, gaps: Floats) -> Floats:
        return self._each("project", gaps)

    def gaps(self, expected: Floats) -> Floats:
        return (self.centres - expected) * self.is_constrained

    def excesses(self, expected: Floats) -> tuple[float, ...]:
        pairs = zip(self._balls, self.gaps(expected), strict=True)
        return tuple(ball.excess(gap[ball.is_constrained]) for ball, gap in pairs)

    def dual(self, theta: Floats, value: float, expected: Floats) -> tuple[float, Floats]:
        """D and a subgradient, from J and its gradient."""
        farthest = self._each("farthest", theta)
        return value + float(np.vdot(theta, farthest - self.centres)), farthest - self.gaps(
            expected
        )

    def metric(self, squares: Floats) -> "Metric":
        """From E[Σ g²] under each constraint's policy."""
        diagonal, stiffness = np.ones_like(squares), np.ones_like(squares)
        for index, ball in enumerate(self._balls):
            own = squares[index, ball.is_constrained]
            typical = np.median(own[own > 0]) if (own > 0).any() else 1.0
            own = np.where(own > 0, own, typical)
            # Only a box can be projected on with a different unit for each feature.
            is_separable = ball.norm == np.inf or not ball.radius.any()
            stiffness[index, ball.is_constrained] = own if is_separable else typical
            floor = 0.0 if is_separable else min(float(ball.radius), typical)
            diagonal[index, ball.is_constrained] = own + floor
        return Metric(self, self.is_constrained / np.sqrt(diagonal), stiffness)


@dataclass(frozen=True)
class Metric:
    """Units in which features of any size count alike."""

    balls: Balls
    scale: Floats  # 1 / a feature's size, or 0 if it is free
    stiffness: Floats  # roughly how far E[f] moves for a unit of θ

    def residual(self, theta: Floats, gaps: Floats) -> Floats:
        """Zero when each gap is inside its ball, and θ pushes only against the ball's edge."""
        return self.scale * (gaps - self.balls.project(gaps + self.stiffness * theta))
