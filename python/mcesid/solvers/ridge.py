"""Minimising a smooth loss plus ½ Σ λ θ²."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mcesid.arrays import Bools, Floats, ratio
from mcesid.solvers.lbfgs import Curvature, Objective, descend
from mcesid.solvers.report import Solution

# The diagonal changes as θ leaves its start, so it is estimated again, ever less often.
_FIRST_RESCALING = 10
_RESCALING_GROWTH = 4


@dataclass(frozen=True)
class Loss:
    evaluate: Objective
    diagonal: Callable[[Floats], Floats]  # of the Hessian, roughly
    is_free: Bools  # the other variables stay at 0

    def scale(self, theta: Floats, penalties: Floats) -> Floats:
        diagonal = self.diagonal(theta) + penalties
        return ratio(self.is_free, np.sqrt(diagonal))


def minimise(
    loss: Loss,
    penalties: Floats,
    theta: Floats,
    tolerance: float,
    max_iterations: int,
    tick: Callable[[], None],
) -> Solution:
    """Stops when every |gradient| / sqrt(curvature) <= tolerance: θ's error in standard errors."""

    def penalised(x: Floats) -> tuple[float, Floats]:
        value, gradient = loss.evaluate(x)
        pull = penalties * x
        gradient += pull
        return value + float(pull @ x) / 2, gradient

    trace: list[tuple[float, float]] = []
    theta = theta * loss.is_free
    rescale_at = _FIRST_RESCALING * (_RESCALING_GROWTH**2 if theta.any() else 1)
    while True:
        curvature = Curvature(loss.scale(theta, penalties))
        del trace[-1:]  # the restart yields that point again
        for point in descend(penalised, theta, curvature):
            theta = point.x
            trace.append((point.value, float(np.abs(curvature.scale * point.gradient).max())))
            tick()
            if trace[-1][1] <= tolerance or len(trace) > min(max_iterations, rescale_at):
                break
        if trace[-1][1] <= tolerance or len(trace) <= rescale_at or len(trace) > max_iterations:
            return Solution.judged(theta, trace, "the scaled gradient", tolerance, max_iterations)
        rescale_at *= _RESCALING_GROWTH
