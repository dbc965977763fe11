"""Cheap uses of a factor's curvature, whose features overlap a great deal."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from mcesid.base.arrays import Floats, ratio
from mcesid.optimise.penalised import NewtonCG
from mcesid.optimise.quadratic_model import Objective, QuadraticModel

_ROUGH_ACCURACY = 0.3  # of a linear solve; more would only trade between redundant parameters
_PROBES = 2


class RoughNewtonCG(NewtonCG):
    """With loose linear solves, which secants could not improve."""

    def newton_step(
        self, penalties: Floats, secants: Sequence[tuple[Floats, Floats]] = ()
    ) -> tuple[Floats, float]:
        downhill = self._downhill(penalties)
        step = self.here.solve(downhill, penalties, _ROUGH_ACCURACY)
        return step, math.sqrt(abs(downhill @ step))


def freedom_of(here: QuadraticModel, penalties: Floats) -> Floats:
    """Each parameter's share of the effective number, allowing for those that overlap with it.

    With C the curvature over the root of its penalised diagonal on each side, and c its diagonal,
    that is c² / (Σ C² + c (1 - c)), which is exact for copies of one feature. Random signs give
    the sum along each row.
    """
    scale, rng = (here.diagonal() + penalties) ** -0.5, np.random.default_rng(0)
    own, probes = here.diagonal() * scale**2, rng.choice([-1.0, 1.0], (_PROBES, len(scale)))
    overlap = np.mean([(scale * here.times(scale * signs)) ** 2 for signs in probes], axis=0)
    return ratio(own**2, np.maximum(overlap, own**2) + own * (1 - own)).clip(max=1 - 1e-9)


class _Borrowed(QuadraticModel):
    def __init__(
        self, whole: QuadraticModel, sample: Callable[[], QuadraticModel], lack: Floats
    ) -> None:
        self.value, self.gradient = whole.value, whole.gradient
        self._expand_sample, self._lack = sample, lack

    @cached_property
    def _sample(self) -> QuadraticModel:
        return self._expand_sample()

    def times(self, direction: Floats) -> Floats:
        return self._sample.times(direction) + self._lack * direction

    def diagonal(self) -> Floats:
        return self._sample.diagonal() + self._lack


def with_curvature_of(whole: Objective, sample: Objective) -> Objective:
    """The value and the gradient of all the rows, with the curvature of a weighted sample of them.

    A feature that the sample all but missed has the rest added to its diagonal.
    """
    lack: Floats | None = None

    def expand(theta: Floats) -> QuadraticModel:
        nonlocal lack
        here = whole(theta)
        if lack is None:
            lack = (here.diagonal() - 2 * sample(theta).diagonal()).clip(min=0)
        return _Borrowed(here, lambda: sample(theta), lack)

    return expand
