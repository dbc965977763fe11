"""The expected cost of controllers on a linear model, with intervals from drawn coefficients."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mcesid.base.arrays import Floats, Ints
from mcesid.base.checks import require_memory
from mcesid.base.errors import InputError
from mcesid.base.progress import blas_held_to
from mcesid.evaluation.estimates import Estimates, Interval
from mcesid.gaussian.high_order import padded_coefficients, shared_state_indices
from mcesid.gaussian.loop import OVERFLOW, ClosedLoop, exact_moments, sampled_rows
from mcesid.gaussian.loop_setup import LoopSetup
from mcesid.gaussian.model_data import GaussianData
from mcesid.gaussian.normal import as_square, square_root
from mcesid.gaussian.statements import loop_setups
from mcesid.gaussian.system import System, is_unstable
from mcesid.gaussian.uncertainty import Uncertainty, band_union, percentile_band
from mcesid.specs.channels import in_channel_order
from mcesid.specs.question import Question

_EPISODES = 4000  # under limits
_DRAWS = 400
_LEAST_PAIRS = 4  # of episodes, for each draw
_STEPS_A_DRAW = 1000
_RANGE_MARGIN = 0.25  # of the logged range, beyond either end


@dataclass(frozen=True)
class QuadraticCost:
    of_observation: Floats
    of_action: Floats
    discount: float

    @classmethod
    def of(cls, data: GaussianData, question: Question) -> "QuadraticCost":
        def weights(stated: Any, default: float, names: tuple[str, ...], keyword: str) -> Floats:
            ordered = in_channel_order(default if stated is None else stated, names, keyword)
            return as_square(ordered, len(names), keyword)

        return cls(
            weights(question.observation_cost, 1.0, data.channels.outputs, "observation_cost"),
            weights(question.action_cost, 0.0, data.channels.inputs, "action_cost"),
            question.discount,
        )

    def of_rows(self, setup: LoopSetup, steps: Ints, mean: Floats, covariance: Floats) -> Floats:
        """From the moments of the observation and the action, whose leading axis is `steps`'."""
        outputs = len(self.of_observation)
        error = mean.copy()
        error[:, :outputs] -= setup.reference[steps]
        squares = covariance + error[:, :, None] * error[:, None, :]
        of_observations = np.tensordot(squares[:, :outputs, :outputs], self.of_observation)
        of_actions = np.tensordot(squares[:, outputs:, outputs:], self.of_action)
        # The first observation is not the policy's doing, and the last action has no effect.
        observation_weights = np.where(steps > 0, self.discount ** (steps - 1).clip(min=0), 0.0)
        action_weights = np.where(steps < setup.steps, self.discount**steps, 0.0)
        return observation_weights * of_observations + action_weights * of_actions


@dataclass(frozen=True)
class LoopMoments:
    """Each row's observation and then its action, under one controller."""

    data: GaussianData
    setup: LoopSetup
    mean: Floats
    covariance: Floats
    levels: Floats | None  # [3, channels]: the least, mean and greatest logged reading

    def channel_means(self) -> Floats:
        """[rows, channels]: what the system is given and does, with any loads and its past."""
        lags, setup = self.data.system.lags, self.setup
        outputs, width = lags.outputs, self.mean.shape[1]
        means = np.hstack([self.mean[:, :outputs], setup.disturbances])
        means[:, outputs:width] += self.mean[:, outputs:]
        if lags.past_actions > 1 or lags.feedthrough:
            means = np.vstack([means, np.append(self.mean[0, :outputs], setup.start.exogenous)])
        return means

    def warnings(self) -> Iterator[str]:
        system = self.data.system
        if system.horizon is None:
            poles = ClosedLoop(system.plant(), self.setup.controller).poles()
            if is_unstable(poles):
                yield (
                    f"The loop is unstable, with a pole of size {np.abs(poles).max():.8g}. Change "
                    "the controller, or check the model's own poles."
                )
        if self.setup.start.is_drifting:
            yield (
                "No constant input holds the outputs at initial, so the system is not at rest "
                "there. Give a steady state, or (past_observations, past_actions)."
            )
        if self.levels is None:
            return
        channels = zip(self.data.channels.names, self.channel_means().T, self.levels.T, strict=True)
        for name, means, (low, _, high) in channels:
            excess = np.maximum(low - means, means - high)
            if excess.max() > _RANGE_MARGIN * (high - low):
                yield (
                    f"The forecast takes {name!r} to {means[excess.argmax()]:.4g}, outside the "
                    f"logged range of {low:.4g} to {high:.4g}. A linear model may not hold there: "
                    "stay within the range, or log more widely."
                )


def _sample_moments(rows: Iterable[Floats]) -> Iterator[tuple[Floats, Floats]]:
    for row in rows:
        mean = row.mean(axis=-1)
        centred = row - mean[..., None]
        yield mean, centred @ centred.swapaxes(-1, -2) / row.shape[-1]


class GaussianEstimates(Estimates[LoopMoments]):
    values: Floats

    def __init__(self, data: GaussianData, question: Question, levels: Floats | None) -> None:
        self._data = data
        self._cost = QuadraticCost.of(data, question)
        self._setups = loop_setups(data, question)
        super().__init__(question, self._setups[0].steps)
        with np.errstate(over="ignore", invalid="ignore"):
            self.outlooks = [self._moments(setup, levels) for setup in self._setups]
            self.values = self.model_values = np.array(list(map(self._total_cost, self.outlooks)))

        if not data.is_identified:
            cause = "".join(data.report.notes[:1])
            self._warn(
                [f"The forecast may rest on coefficients that the logs do not identify. {cause}"]
            )
        self._warn(self.outlooks[0].warnings())
        for name, outlook in list(zip(question.policies, self.outlooks, strict=True))[1:]:
            messages = [message for message in outlook.warnings() if message not in self.warnings]
            self._warn(f"Under the {name}: {message}" for message in messages)

    def _moments(self, setup: LoopSetup, levels: Floats | None) -> LoopMoments:
        system, seed = self._data.system, self.question.seed
        if setup.limits is None:
            rows = exact_moments(system, setup)
        else:
            rows = _sample_moments(sampled_rows(system, setup, _EPISODES, seed, is_paired=True))
        means, covariances = zip(*rows, strict=True)
        return LoopMoments(self._data, setup, np.array(means), np.array(covariances), levels)

    def _total_cost(self, moments: LoopMoments) -> float:
        steps = np.arange(len(moments.mean))
        total = self._cost.of_rows(moments.setup, steps, moments.mean, moments.covariance).sum()
        if not math.isfinite(total):
            raise InputError(OVERFLOW)
        return float(total)

    def running_values(self) -> Floats:
        """A step pays for its action, and for the observation that follows."""
        cost, totals = self._cost, []
        parts = (
            replace(cost, of_action=0 * cost.of_action),
            replace(cost, of_observation=0 * cost.of_observation),
        )
        for moments in self.outlooks:
            rows = moments.setup, np.arange(len(moments.mean)), moments.mean, moments.covariance
            of_observations, of_actions = (part.of_rows(*rows) for part in parts)
            totals.append((of_observations + np.append(0.0, of_actions[:-1])).cumsum())
        return np.array(totals)

    def _cost_errors(
        self, centre: System, uncertainty: Uncertainty, setups: list[LoopSetup]
    ) -> Floats:
        """[draws, contrasts]: how systems drawn around `centre` change each contrast.

        All run on the same noise as the model does, so a few episodes measure the change.
        """
        system, seed = self._data.system, self.question.seed
        episodes = 2 * max(_LEAST_PAIRS, _STEPS_A_DRAW // max(self.steps, 1) // 2)
        size = len(setups[0].start.mean) + max(len(setup.controller.A) for setup in setups)
        require_memory(48 * _DRAWS * episodes * size, "An interval", "Use fewer lags.")
        rng = np.random.default_rng(seed)
        coefficients = centre.coefficients + uncertainty.coefficient_errors(_DRAWS, rng)
        noise_factors = uncertainty.noise_factors(centre.lags.outputs, _DRAWS, rng)
        noise_roots = square_root(centre.covariances[0]) @ noise_factors
        # The model itself leads the draws.
        drawn = (
            np.concatenate([padded_coefficients(system, centre.lags), coefficients]),
            np.concatenate([square_root(system.covariances[0])[None], noise_roots]),
        )
        totals = np.zeros((len(setups), _DRAWS + 1))
        with np.errstate(over="ignore", invalid="ignore"):
            for total, setup in zip(totals, setups, strict=True):
                rows = sampled_rows(centre, setup, episodes, seed, True, drawn)
                for step, moments in enumerate(_sample_moments(rows)):
                    total += self._cost.of_rows(setup, np.array([step]), *moments)
            # A policy with no weight must not spoil a contrast by overflowing.
            contrasts = np.column_stack(
                [
                    weights[weights != 0] @ totals[weights != 0]
                    for weights in self.question.contrasts
                ]
            )
            return contrasts[1:] - contrasts[0]

    def _margins(self) -> Floats:
        """[2, contrasts]: what the lower and the upper end add to each."""
        data, high_order = self._data, self._data.high_order
        if not data.is_identified:
            return percentile_band(np.full((1, len(self.question.contrasts)), np.nan))
        with blas_held_to(1):
            errors = [self._cost_errors(*data.band_systems[0], self._setups)]
            if high_order is not None:
                places = shared_state_indices(data.system.lags, high_order.system.lags)
                setups = [
                    setup.for_high_order(high_order.history, places) for setup in self._setups
                ]
                errors.append(self._cost_errors(*data.band_systems[1], setups))
        return band_union(list(map(percentile_band, errors)))

    def _find_intervals(self) -> list[Interval] | None:
        if not self._data.band_systems:
            return None
        ends = self.question.contrasts @ self.values + self._margins()
        if self._data.band_warning:
            self._warn([self._data.band_warning])
        return [(lower, upper) for lower, upper in ends.T.tolist()]
