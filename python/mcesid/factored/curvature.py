"""Cheap uses of a factor's curvature, whose features overlap a great deal."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property, partial

import numpy as np

from mcesid.base.arrays import Floats, ratio
from mcesid.optimise.newton import NewtonCG, Secant
from mcesid.optimise.quadratic_model import Objective, QuadraticModel

_ROUGH_ACCURACY = 0.3  # of a linear solve; more would only trade between redundant parameters
_PROBES = 2
_MAX_FREEDOM = 1 - 1e-9  # so that log(1 - freedom) is finite


class RoughNewtonCG(NewtonCG):
    """With loose linear solves, which secants could not improve."""

    def newton_step(
        self, penalties: Floats, secants: Sequence[Secant] = ()
    ) -> tuple[Floats, float]:
        downhill = -self._gradient(penalties)
        step = self.model.solve(downhill, penalties, _ROUGH_ACCURACY)
        return step, math.sqrt(abs(downhill @ step))


def degrees_of_freedom(model: QuadraticModel, penalties: Floats) -> Floats:
    """Each parameter's effective degrees of freedom, allowing for those that overlap with it.

    With C the curvature over the root of its penalised diagonal on each side, and c its diagonal,
    that is c² / (Σ C² + c (1 - c)), which is exact for copies of a single feature. Hutchinson's
    random signs estimate the sum along each row.
    """
    scale = (model.diagonal() + penalties) ** -0.5
    c = model.diagonal() * scale**2
    probes = np.random.default_rng(0).choice([-1.0, 1.0], (_PROBES, len(scale)))
    row_squares = np.mean([(scale * model.times(scale * signs)) ** 2 for signs in probes], axis=0)
    return ratio(c**2, np.maximum(row_squares, c**2) + c * (1 - c)).clip(max=_MAX_FREEDOM)


class _SubsampledModel(QuadraticModel):
    def __init__(
        self,
        full_model: QuadraticModel,
        make_sample_model: Callable[[], QuadraticModel],
        missing_diagonal: Floats,
    ) -> None:
        self.value = full_model.value
        self.gradient = full_model.gradient
        self._make_sample_model = make_sample_model
        self._missing_diagonal = missing_diagonal

    @cached_property
    def _sample_model(self) -> QuadraticModel:
        return self._make_sample_model()

    def times(self, direction: Floats) -> Floats:
        return self._sample_model.times(direction) + self._missing_diagonal * direction

    def diagonal(self) -> Floats:
        return self._sample_model.diagonal() + self._missing_diagonal


def with_curvature_of(full: Objective, sample: Objective) -> Objective:
    """For subsampled Newton: the loss of all the rows, with the curvature of a weighted sample.

    Where the sample has under half of a feature's curvature, the diagonal makes up the shortfall.
    """
    missing_diagonal: Floats | None = None

    def objective(theta: Floats) -> QuadraticModel:
        nonlocal missing_diagonal
        full_model = full(theta)
        if missing_diagonal is None:
            missing_diagonal = (full_model.diagonal() - 2 * sample(theta).diagonal()).clip(min=0)
        return _SubsampledModel(full_model, partial(sample, theta), missing_diagonal)

    return objective
