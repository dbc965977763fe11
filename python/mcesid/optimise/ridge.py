"""Minimising a smooth loss plus ½ Σ λ θ²."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from mcesid.base.arrays import Bools, Floats, ratio
from mcesid.optimise.lbfgs import Curvature, Objective, descend
from mcesid.optimise.report import Solution

# The diagonal changes as θ leaves its start, so it is estimated again, ever less often.
_FIRST_RESCALING = 10
_RESCALING_GROWTH = 4
_GAIN_WINDOW = 10


@dataclass(frozen=True)
class Loss:
    evaluate: Objective
    diagonal: Callable[[Floats], Floats]  # of the Hessian, roughly
    is_free: Bools  # the other variables stay at 0
    longest_move: float = np.inf  # of any variable, in one iteration

    def restricted(self, is_kept: Bools) -> "Loss":
        return replace(self, is_free=self.is_free & is_kept)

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
    least_gain: float = -np.inf,
) -> Solution:
    """Stops when every |gradient| / sqrt(curvature) <= tolerance: θ's error in standard errors.

    It also stops when several iterations together gain less than `least_gain`.
    """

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
        for point in descend(penalised, theta, curvature, loss.longest_move):
            theta = point.x
            trace.append((point.value, float(np.abs(curvature.scale * point.gradient).max())))
            tick()
            if (
                len(trace) > _GAIN_WINDOW
                and (gain := trace[-1 - _GAIN_WINDOW][0] - point.value) < least_gain
            ):
                reason = (
                    f"the last {_GAIN_WINDOW} iterations gained {gain:.2g} nats, under the "
                    f"threshold {least_gain:.2g}"
                )
                return Solution(theta, True, reason, np.array(trace))
            if trace[-1][1] <= tolerance or len(trace) > min(max_iterations, rescale_at):
                break
        if trace[-1][1] <= tolerance or len(trace) <= rescale_at or len(trace) > max_iterations:
            return Solution.judged(theta, trace, "the scaled gradient", tolerance, max_iterations)
        rescale_at *= _RESCALING_GROWTH
