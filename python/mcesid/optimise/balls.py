"""Constraints of the form ‖centre - expected‖ ≤ radius, one for each row of θ.

A gap is centre - expected.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mcesid.base.arrays import Bools, Floats, ratio


@dataclass(frozen=True)
class Ball:
    """A norm ball. Its methods take and give only the entries that it constrains."""

    mean: Floats  # NaN leaves an entry free
    epsilon: Floats  # a single number, or for a box one for each feature
    norm: float  # 1, 2 or infinity

    @cached_property
    def is_constrained(self) -> Bools:
        return ~np.isnan(self.mean) & np.isfinite(self.epsilon)

    @cached_property
    def radius(self) -> Floats:
        return self.epsilon[self.is_constrained] if self.epsilon.ndim else self.epsilon

    @property
    def is_box(self) -> bool:
        """Whether it bounds each entry separately, as a ball of radius 0 does in any norm."""
        return self.norm == np.inf or not self.radius.any()

    def project(self, gap: Floats) -> Floats:
        """The Euclidean projection onto the ball."""
        if self.is_box:
            return gap.clip(-self.radius, self.radius)
        length = np.linalg.norm(gap, self.norm)
        if length <= self.radius:
            return gap
        if self.norm == 2:
            return gap * (self.radius / length)
        # Soft thresholding, at the level that leaves a 1-norm equal to the radius.
        descending = np.sort(np.abs(gap))[::-1]
        threshold = ((descending.cumsum() - self.radius) / np.arange(1, len(gap) + 1)).max()
        return gap - gap.clip(-threshold, threshold)

    def support_point(self, theta: Floats) -> Floats:
        """The gap that maximises θ·gap, which is then the radius times θ's dual norm."""
        if self.norm == np.inf:
            return self.radius * np.sign(theta)
        if self.norm == 2:
            return self.radius * ratio(theta, np.linalg.norm(theta))
        is_largest = np.abs(theta) == np.abs(theta).max(initial=0)
        return self.radius * ratio(np.sign(theta) * is_largest, is_largest.sum())

    def excess(self, gap: Floats) -> float:
        """How far the gap lies outside, in the ball's norm."""
        if gap.size == 0:
            return 0.0
        return float(np.linalg.norm(gap - self.project(gap), self.norm))


class Balls:
    """A ball for each constraint. Arrays are [constraints, K], with 0 for the free entries."""

    def __init__(self, balls: list[Ball]) -> None:
        self._balls = balls
        self.is_constrained = np.stack([ball.is_constrained for ball in balls])
        self.centres = np.where(self.is_constrained, [ball.mean for ball in balls], 0.0)

    def _by_row(self, method: Callable[[Ball, Floats], Floats], rows: Floats) -> Floats:
        results = np.zeros_like(rows)
        for ball, row, result in zip(self._balls, rows, results, strict=True):
            result[ball.is_constrained] = method(ball, row[ball.is_constrained])
        return results

    def only(self, index: int) -> "Balls":
        return Balls([self._balls[index]])

    def project(self, gaps: Floats) -> Floats:
        return self._by_row(Ball.project, gaps)

    def gaps(self, expected: Floats) -> Floats:
        return (self.centres - expected) * self.is_constrained

    def excesses(self, expected: Floats) -> tuple[float, ...]:
        pairs = zip(self._balls, self.gaps(expected), strict=True)
        return tuple(ball.excess(gap[ball.is_constrained]) for ball, gap in pairs)

    def dual(self, theta: Floats, value: float, expected: Floats) -> tuple[float, Floats]:
        """The dual D and a subgradient, from the log partition function J and its gradient."""
        support_points = self._by_row(Ball.support_point, theta)
        dual = value + float(np.vdot(theta, support_points - self.centres))
        return dual, support_points - self.gaps(expected)

    def metric(self, squares: Floats) -> "Metric":
        """From E[Σ g²] under each constraint's policy."""
        diagonal = np.ones_like(squares)
        stiffness = np.ones_like(squares)
        for index, ball in enumerate(self._balls):
            entries = index, ball.is_constrained
            ball_squares = squares[entries]
            is_positive = ball_squares > 0
            typical = np.median(ball_squares[is_positive]) if is_positive.any() else 1.0
            ball_squares = np.where(is_positive, ball_squares, typical)
            # Only a box can be projected on with a different unit for each feature.
            if ball.is_box:
                stiffness[entries] = ball_squares
                diagonal[entries] = ball_squares
            else:
                stiffness[entries] = typical
                diagonal[entries] = ball_squares + min(float(ball.radius), typical)
        return Metric(self, self.is_constrained / np.sqrt(diagonal), stiffness)


@dataclass(frozen=True)
class Metric:
    """Units in which features of any size count alike."""

    balls: Balls
    scale: Floats  # 1 / a feature's size, or 0 if it is free
    stiffness: Floats  # roughly how far E[f] moves for a unit of θ

    def residual(self, theta: Floats, gaps: Floats) -> Floats:
        """Of the KKT conditions: each gap is inside its ball, and θ pushes only on the edge."""
        return self.scale * (gaps - self.balls.project(gaps + self.stiffness * theta))
