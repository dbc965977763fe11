"""A Box-Jenkins model of one output, fitted by prediction error at a given structure.

cpp/linear/box_jenkins.hpp has the equations. Everything here is in working units.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mcesid.base.arrays import AnyArray, Bools, Floats, Ints, spans, starts_of
from mcesid.base.kernels import core
from mcesid.gaussian.least_squares import VARIANCE_FLOOR
from mcesid.gaussian.system import is_unstable, poles_of

NOISE_ORDER = 2
DIFFERENCE_STEP = 1e-9  # near a double unit root, a coefficient matters at 1 / rows²
_MOST_GROWTH = 3.0  # the logarithm of a free response's, over a segment
_MOST_ITERATIONS = 50
# In units of the deviance, where a standard error counts 1.
_CONVERGED = 0.01
# A fit is given up when it would need this many steps like its last to match a rival.
_PATIENCE = 10
_DAMPINGS = np.append(0.0, 10.0 ** np.arange(-10.0, 3.0, 2.0))


@dataclass(frozen=True)
class PlantStructure:
    order: int
    taps: int  # of each input
    delays: tuple[int, ...]  # with -1 for feedthrough
    noise_orders: tuple[int, int]  # autoregressive and moving-average
    integrates: bool = False  # with a pole fixed at 1
    starts_at_rest: bool = False
    has_trend: bool = False  # a straight line in the noise

    @property
    def noise_mask(self) -> Bools:
        """[2, NOISE_ORDER]: the noise's coefficients that its orders include."""
        return np.arange(NOISE_ORDER) < np.array(self.noise_orders)[:, None]


@dataclass(frozen=True)
class Polynomials:
    """A model's parameters. The arrays may have leading axes."""

    plant: Floats  # [order]: the coefficients of the plant's past outputs
    numerators: Floats  # [inputs, taps]
    offset: Floats  # []
    noise: Floats  # [2, NOISE_ORDER]: autoregressive and moving-average

    @classmethod
    def unpacked(cls, parameters: Floats, structure: PlantStructure) -> "Polynomials":
        leading = parameters.shape[:-1]
        noise_start = parameters.shape[-1] - 2 * NOISE_ORDER
        numerators = parameters[..., structure.order : noise_start - 1]
        return cls(
            parameters[..., : structure.order],
            numerators.reshape(*leading, len(structure.delays), structure.taps),
            parameters[..., noise_start - 1],
            parameters[..., noise_start:].reshape(*leading, 2, NOISE_ORDER),
        )

    def packed(self) -> Floats:
        return np.concatenate([self.plant, self.numerators, self.offset, self.noise], axis=None)


@dataclass(frozen=True)
class LikelihoodSettings:
    intercept: bool
    # Whether to allow for the offset's fit by REML. That takes the inputs as fixed, so it does not
    # hold under feedback.
    is_restricted: bool
    team: core.Team


@dataclass(frozen=True)
class OutputRecord:
    """One output beside the inputs."""

    readings: Floats  # NaN where it is not known, or not to be scored
    inputs: Floats  # [inputs, rows]
    lengths: Ints
    settings: LikelihoodSettings

    @cached_property
    def _starts(self) -> Ints:
        return starts_of(self.lengths)

    @cached_property
    def scored_rows(self) -> Ints:
        return np.flatnonzero(~np.isnan(self.readings))

    @cached_property
    def scored_segments(self) -> int:
        return int(np.count_nonzero(np.diff(np.searchsorted(self.scored_rows, self._starts))))

    @cached_property
    def is_step_test(self) -> bool:
        """Whether each input changes at most once a segment, having been steady before it."""
        has_changed = np.diff(self.inputs, axis=1, prepend=0) != 0
        has_changed[:, self._starts[:-1]] = False
        return bool(np.add.reduceat(has_changed, self._starts[:-1], axis=1).max() <= 1)

    def after_burn_in(self, rows: int) -> "OutputRecord":
        """A segment's first rows answer inputs from before it, which are not known."""
        if self.is_step_test:
            return self
        readings = self.readings.copy()
        readings[spans(self._starts[:-1], self.lengths.clip(max=rows))] = np.nan
        return replace(self, readings=readings)

    def errors(
        self, structure: PlantStructure, parameters: Floats, delays: Ints | None = None
    ) -> tuple[Floats, Floats]:
        """[models, scored rows], scaled so that least squares is the likelihood; and the scales."""
        if delays is None:
            delays = np.tile(structure.delays, (len(parameters), 1))
        return core.box_jenkins_errors(
            self.readings,
            self.inputs,
            self._starts,
            structure.order,
            structure.taps,
            parameters,
            delays,
            structure.starts_at_rest,
            structure.has_trend,
            self.settings.is_restricted,
            self.settings.team,
        )

    def deviances(self, structure: PlantStructure, parameters: Floats) -> Floats:
        """Of each model: -2 log likelihood, less a constant. It is infinite if that overflows."""
        errors, _ = self.errors(structure, parameters)
        variances = np.einsum("ij,ij->i", errors, errors) / errors.shape[1] + VARIANCE_FLOOR
        # The errors of a plant that grows by much are only what rounding leaves.
        companions = np.tile(np.eye(structure.order, k=-1), (len(parameters), 1, 1))
        companions[:, 0] = np.nan_to_num(parameters[:, : structure.order], posinf=0, neginf=0)
        radii = np.abs(np.linalg.eigvals(companions)).max(axis=1)
        variances[radii > 1 + _MOST_GROWTH / self.lengths.max()] = np.inf
        return errors.shape[1] * np.log(np.where(np.isnan(variances), np.inf, variances))

    def free_directions(self, structure: PlantStructure) -> Floats:
        """[free parameters, parameters]: the ways in which a fit may move."""
        plant_size = structure.order + len(structure.delays) * structure.taps
        is_free = np.concatenate(
            [np.ones(plant_size, bool), self.settings.intercept, structure.noise_mask], axis=None
        )
        directions = np.eye(len(is_free))
        if structure.integrates:  # the plant's coefficients must go on adding up to 1
            directions[: structure.order, 0] -= 1
            is_free[0] = False
        return directions[is_free]

    def linearised(
        self, structure: PlantStructure, parameters: Floats, directions: Floats
    ) -> tuple[Floats, Floats]:
        """The errors, and their Jacobian [directions, scored rows] by finite differences."""
        nudged = np.vstack([parameters, parameters + DIFFERENCE_STEP * directions])
        errors, _ = self.errors(structure, nudged)
        return errors[0], (errors[1:] - errors[0]) / DIFFERENCE_STEP


@dataclass(frozen=True)
class OutputFit:
    structure: PlantStructure
    parameters: Floats
    deviance: float
    iterations: int = 0
    remaining_step: float = math.inf  # to the optimum, in standard errors

    @property
    def polynomials(self) -> Polynomials:
        return Polynomials.unpacked(self.parameters, self.structure)

    @cached_property
    def poles(self) -> AnyArray:
        """Of the plant, slowest first."""
        return poles_of(self.polynomials.plant)

    @property
    def is_stable(self) -> bool:
        return not is_unstable(self.poles)


def fit_output(
    record: OutputRecord,
    structure: PlantStructure,
    starts: Floats,
    to_beat: float = math.inf,
    holds_noise_poles: bool = False,
) -> OutputFit:
    """By Levenberg and Marquardt's method, from the best of [starts, parameters].

    The kernel takes eight models at the cost of one, so each step tries every damping. The
    remaining step is the root of the deviance that the last one gained or, once the iterations
    have run out, the Newton decrement.
    """
    moving = replace(structure, noise_orders=(0, structure.noise_orders[1]))
    directions = record.free_directions(moving if holds_noise_poles else structure)
    candidates = starts
    fit = OutputFit(structure, starts[0], math.inf)
    with np.errstate(all="ignore"):
        for iteration in range(_MOST_ITERATIONS):
            deviances = record.deviances(structure, candidates)
            best = int(deviances.argmin())
            gain = fit.deviance - deviances[best]
            if gain > 0:
                fit = OutputFit(structure, candidates[best], float(deviances[best]), iteration)
            if math.isinf(fit.deviance):
                return fit
            if gain <= max(_CONVERGED, (fit.deviance - to_beat) / _PATIENCE):
                return replace(fit, remaining_step=math.sqrt(max(gain, 0.0)))
            errors, jacobian = record.linearised(structure, fit.parameters, directions)
            curvature = jacobian @ jacobian.T
            if not np.isfinite(curvature).all():
                return fit
            gradient = jacobian @ errors
            steps = _damped_steps(curvature, gradient)
            candidates = fit.parameters - steps @ directions
    variance = np.mean(errors**2) + VARIANCE_FLOOR
    return replace(fit, remaining_step=math.sqrt(abs(gradient @ steps[0]) / variance))


def _damped_steps(curvature: Floats, gradient: Floats) -> Floats:
    """[dampings, parameters]. The first is the undamped step of Gauss and Newton."""
    scale = np.sqrt(curvature.diagonal()) + np.finfo(float).tiny
    eigenvalues, eigenvectors = np.linalg.eigh(curvature / scale / scale[:, None])
    damped = eigenvalues.clip(min=np.finfo(float).eps) + _DAMPINGS[:, None]
    return np.asarray((gradient / scale @ eigenvectors / damped) @ eigenvectors.T / scale)
