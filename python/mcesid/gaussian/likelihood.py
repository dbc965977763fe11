"""The stationary likelihood under a mask or a penalty, where the lookahead matters.

As in passes.py, z = [regressors, o', 1], and u is z without o'.
"""

import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from mcesid.base.arrays import Bools, Floats, Ints, triangle_of
from mcesid.gaussian.design import Lags, Units, normalised
from mcesid.gaussian.least_squares import RANK_TOLERANCE, ArxEstimate, design_and_targets
from mcesid.gaussian.normal import mean_loss, square_root
from mcesid.gaussian.passes import LagDynamics, Stage
from mcesid.gaussian.policy import LinearPolicy
from mcesid.gaussian.structure import Basis
from mcesid.gaussian.uncertainty import Uncertainty
from mcesid.optimise.direct import DirectNewton, SquareRootModel, inverse_root
from mcesid.optimise.quadratic_model import penalised_loss
from mcesid.optimise.report import Solution

# The likelihood of noise-free logs has no maximum, so this variance is added, in working units.
ADDED_VARIANCE = 1e-12
_TOLERANCE = 1e-3  # standard errors
_TRIED_LOOKAHEAD = 3
_FOLD_ITERATIONS = 50
# How far to go from white noise toward a guess at θ, which may itself lie outside the domain.
_START_SHARES = 0.5 ** np.arange(40)


def _newest_actions(lags: Lags) -> Ints:
    """The places in u of the actions that the step before did not hold."""
    terms = set(lags.terms)
    is_newest_action = [
        channel >= lags.outputs and (channel, age - 1) not in terms for channel, age in lags.terms
    ]
    return np.flatnonzero(is_newest_action)


def _lag_dynamics(lags: Lags, gain: Floats, action_covariance: Floats) -> LagDynamics:
    """`gain` gives the newest action from u, and is zero at that action itself."""
    size = lags.regressors + 1
    place_in_z = {
        term: place for place, term in enumerate(zip(lags.channel, lags.age, strict=True))
    }
    advance = np.zeros((size, size + lags.outputs))
    advance[-1, -1] = 1.0
    for row in range(lags.regressors):
        term_a_step_earlier = lags.channel[row], lags.age[row] - 1
        if term_a_step_earlier in place_in_z:
            advance[row, place_in_z[term_a_step_earlier]] = 1.0
    covariance = np.zeros((size, size))
    newest = _newest_actions(lags)
    if len(newest):
        advance[newest] = gain @ advance
        covariance[np.ix_(newest, newest)] = action_covariance
    return LagDynamics(lags.outputs, advance, covariance)


def dynamics_under_policy(lags: Lags, policy: LinearPolicy, units: Units) -> LagDynamics:
    """For a model with no delay."""
    output_centre, input_centre = np.split(units.centre, [lags.outputs])
    output_scale, input_scale = np.split(units.scale, [lags.outputs])
    gain = np.zeros((lags.inputs, lags.regressors + 1))
    gain[:, : lags.outputs] = policy.gain * output_scale
    gain[:, -1] = policy.gain @ output_centre + policy.offset - input_centre
    gain /= input_scale[:, None]
    covariance = policy.covariance / input_scale / input_scale[:, None]
    return _lag_dynamics(lags, gain, covariance)


def dynamics_of_logs(lags: Lags, root: Floats, intercept: bool) -> LagDynamics:
    """Under the regression of the newest action on the rest of u."""
    predictors, _ = design_and_targets(root, lags, intercept)
    newest = _newest_actions(lags)
    actions = predictors[:, newest]
    predictors[:, newest] = 0.0
    coefficients = np.linalg.lstsq(predictors, actions, rcond=RANK_TOLERANCE)[0]
    errors = actions - predictors @ coefficients
    return _lag_dynamics(lags, np.asarray(coefficients.T, dtype=np.float64), errors.T @ errors)


@dataclass(frozen=True)
class GaussianLikelihood:
    """Nats a transition, for moments E[zz'] = root'root in working units."""

    dynamics: LagDynamics
    mask: Bools
    root: Floats
    samples: float
    penalty: float

    @cached_property
    def basis(self) -> Basis:
        return Basis.of(self.mask)

    @cached_property
    def _penalties(self) -> Floats:
        """The means go free, so that the origin does not matter."""
        is_mean = self.basis.columns == self.basis.size - 1
        return np.where(is_mean, 0.0, self.penalty)

    def _stages(self, theta: Floats, lookahead: int) -> list[Stage] | None:
        """None outside the domain, where some precision is not positive definite."""
        return self.dynamics.backward(self.basis.matrix(theta), lookahead + 1)

    def _valid_stages(self, theta: Floats, lookahead: int) -> list[Stage]:
        stages = self._stages(theta, lookahead)
        assert stages is not None
        return stages

    def _error_moments(self, stage: Stage, root: Floats) -> tuple[Floats, Floats]:
        """E[ee'] and E[ue'], for the errors e. Working from the root avoids cancellation."""
        known = root[:, self.dynamics.regressors]
        errors = root[:, self.dynamics.targets] - known @ stage.coefficients.T
        return errors.T @ errors + ADDED_VARIANCE * np.eye(self.dynamics.outputs), known.T @ errors

    def held_out_loss(self, theta: Floats, lookahead: int, root: Floats) -> float:
        """The mean loss on other moments."""
        stage = self._valid_stages(theta, lookahead)[0]
        error_squares, _ = self._error_moments(stage, root)
        return mean_loss(square_root(error_squares).T, stage.covariance)

    def loss(self, theta: Floats, lookahead: int) -> tuple[float, Floats]:
        """The mean loss and its gradient. Outside the domain it is infinite, and has none."""
        stages = self._stages(theta, lookahead)
        if stages is None:
            return math.inf, np.full_like(theta, np.nan)
        first, *later = stages
        error_squares, cross_moments = self._error_moments(first, self.root)
        value = mean_loss(square_root(error_squares).T, first.covariance)

        # The gradient is the model's E[zz'] less the logs', summed over the steps.
        new = self.dynamics.targets
        gap = np.zeros(self.mask.shape)
        gap[:, new] = -first.lift @ cross_moments
        gap += gap.T
        gap[new, new] += first.covariance - error_squares
        gap += sum(self.dynamics.forward(later, self.dynamics.next_moments(gap)))
        return value, self.basis.coordinates(gap)

    def _linearised(self, theta: Floats, lookahead: int) -> tuple[Stage, Floats, Floats]:
        """The first stage, its tangents, and the root of the Fisher information."""
        stages = self._valid_stages(theta, lookahead)
        # They come from the last stage to the first, and are too large to keep.
        tangents = deque(self.dynamics.tangents(stages, self.basis.directions()), maxlen=1).pop()
        known_root = self.root[:, self.dynamics.regressors].T
        return stages[0], tangents, self.dynamics.information_root(stages[0], tangents, known_root)

    def _quadratic_model(self, lookahead: int, theta: Floats) -> SquareRootModel:
        """Of the total loss, so that the Newton decrement is in standard errors."""

        def information_root() -> Floats:
            return math.sqrt(self.samples) * self._linearised(theta, lookahead)[2]

        value, gradient = self.loss(theta, lookahead)
        return SquareRootModel(self.samples * value, self.samples * gradient, information_root)

    def _start(
        self, lookahead: int, max_iterations: int, on_progress: Callable[[], None]
    ) -> Floats:
        white_noise = self.basis.white_noise(self.dynamics.outputs)
        if lookahead == 0:
            return white_noise
        # Only lookahead 0 is convex. Where the mask allows, cancel the value that it leaves.
        myopic = self.solve(0, max_iterations, on_progress).x
        regressors = self.dynamics.regressors
        value = np.zeros(self.mask.shape)
        value[np.ix_(regressors, regressors)] = self._valid_stages(myopic, 0)[0].value
        levelled = myopic - self.basis.coordinates(value)
        candidates = [white_noise]
        for guess in (levelled, myopic):
            candidates += [white_noise + share * (guess - white_noise) for share in _START_SHARES]
        objective = partial(self._quadratic_model, lookahead)
        return min(candidates, key=partial(penalised_loss, objective, self._penalties))

    def solve(
        self, lookahead: int, max_iterations: int, on_progress: Callable[[], None]
    ) -> Solution:
        """By Fisher scoring, which is damped where the loss is not convex."""
        start = self._start(lookahead, max_iterations, on_progress)
        objective = partial(self._quadratic_model, lookahead)
        solver = DirectNewton(objective, start, is_convex=lookahead == 0)
        return solver.solve(self._penalties, _TOLERANCE, max_iterations, on_progress)

    def estimate(self, theta: Floats, lookahead: int) -> ArxEstimate:
        """With the sandwich covariance of the penalised θ, carried over by the delta method."""
        stage, tangents, information_root = self._linearised(theta, lookahead)
        inverse = inverse_root(information_root, self._penalties / self.samples)
        theta_errors = information_root @ inverse @ inverse.T / math.sqrt(self.samples)
        jacobian = self.dynamics.coefficient_changes(stage, tangents)
        uncertainty = Uncertainty(np.tensordot(theta_errors, jacobian, 1), None, self.samples)
        return ArxEstimate(stage.coefficients, stage.covariance, uncertainty)


def choose_lookahead(
    likelihood: GaussianLikelihood, folds: Sequence[Floats], on_progress: Callable[[], None]
) -> tuple[int, dict[int, float]]:
    """0, unless a lookahead beats it on held-out folds by more than a standard error.

    Each fold is an R with R'R = Σ zz'. Also gives the held-out nats, in working units.
    """
    losses: dict[int, list[float]] = {0: [], _TRIED_LOOKAHEAD: []}
    for index, held_out in enumerate(folds):
        training = replace(
            likelihood,
            root=normalised(triangle_of(*folds[:index], *folds[index + 1 :])),
            samples=likelihood.samples * (len(folds) - 1) / len(folds),
        )
        for lookahead, fold_losses in losses.items():
            theta = training.solve(lookahead, _FOLD_ITERATIONS, on_progress).x
            fold_losses.append(training.held_out_loss(theta, lookahead, normalised(held_out)))
    gains = np.subtract(losses[0], losses[_TRIED_LOOKAHEAD])
    standard_error = gains.std(ddof=1) / math.sqrt(len(folds))
    # A gain of under a nat over the whole logs is none, however steady it is.
    is_better = gains.mean() > max(standard_error, 1 / likelihood.samples)
    mean_losses = {lookahead: float(np.mean(by_fold)) for lookahead, by_fold in losses.items()}
    return _TRIED_LOOKAHEAD if is_better else 0, mean_losses
