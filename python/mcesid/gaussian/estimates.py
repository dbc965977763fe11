"""The expected cost of controllers on a linear model, with intervals from drawn coefficients."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mcesid.base.arrays import Floats
from mcesid.base.errors import InputError
from mcesid.base.kernels import make_team
from mcesid.base.progress import working
from mcesid.evaluation.estimates import Estimates, Interval
from mcesid.gaussian.history import History
from mcesid.gaussian.loop import OVERFLOW, closed_loops, loop_moments, loop_poles
from mcesid.gaussian.loop_setup import LoopSetup
from mcesid.gaussian.model_data import GaussianData
from mcesid.gaussian.normal import as_square
from mcesid.gaussian.statements import loop_setups
from mcesid.gaussian.system import System, is_unstable
from mcesid.gaussian.uncertainty import UncertainSystem, band_union, percentile_band
from mcesid.specs.channels import in_channel_order
from mcesid.specs.descriptions import Description
from mcesid.specs.question import Question

_PAIRS = 2000  # of antithetic episodes, under limits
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

    def weights(self, steps: int) -> Floats:
        """[rows, channels, channels], on the squares of the error and of the action."""
        outputs, size = len(self.of_observation), len(self.of_observation) + len(self.of_action)
        discounts = self.discount ** np.arange(steps)[:, None, None]
        weights = np.zeros((steps + 1, size, size))
        # The first observation is not the policy's doing, and the last action has no effect.
        weights[1:, :outputs, :outputs] = discounts * self.of_observation
        weights[:-1, outputs:, outputs:] = discounts * self.of_action
        return weights


def _squares(setup: LoopSetup, mean: Floats, covariance: Floats) -> Floats:
    """The expected products of each row's error and action."""
    error = mean.copy()
    error[:, : setup.reference.shape[1]] -= setup.reference
    return covariance + error[:, :, None] * error[:, None, :]


@dataclass(frozen=True)
class LoopMoments:
    """Each row's observation and then its action, under one controller."""

    data: GaussianData
    setup: LoopSetup
    mean: Floats
    covariance: Floats
    levels: Floats | None  # [3, channels]: the least, mean and greatest logged reading

    def without_history(self) -> "LoopMoments":
        """It no longer has the rows that led up to the start, so it cannot be run again."""
        start = self.setup.start
        no_rows = History.known(start.history.mean[:0].copy())
        return replace(self, setup=replace(self.setup, start=replace(start, history=no_rows)))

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
            poles = loop_poles(self.setup)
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


class GaussianEstimates(Estimates[LoopMoments]):
    values: Floats

    def __init__(self, data: GaussianData, question: Question, levels: Floats | None) -> None:
        self._data = data
        self._seed = question.seed % 2**64
        cost = QuadraticCost.of(data, question)
        self._setups = loop_setups(data, question)
        super().__init__(question, self._setups[0].steps)
        self._weights = cost.weights(self.steps)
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

    def __getstate__(self) -> dict[str, Any]:
        """Any logs that the forecast went on from stay behind."""
        state = super().__getstate__()
        scenario = replace(self.question.scenario, initial=Description("not kept"))
        return state | {
            "question": replace(state["question"], scenario=scenario),
            "outlooks": [outlook.without_history() for outlook in self.outlooks],
        }

    def _moments(self, setup: LoopSetup, levels: Floats | None) -> LoopMoments:
        pairs = 0 if setup.limits is None else _PAIRS
        return LoopMoments(self._data, setup, *loop_moments(setup, pairs, self._seed), levels)

    def _total_cost(self, moments: LoopMoments) -> float:
        total = np.vdot(self._weights, _squares(moments.setup, moments.mean, moments.covariance))
        if not math.isfinite(total):
            raise InputError(OVERFLOW)
        return float(total)

    def running_values(self) -> Floats:
        """A step pays for its action, and for the observation that follows."""
        outputs, totals = self._data.system.lags.outputs, []
        for moments in self.outlooks:
            costs = self._weights * _squares(moments.setup, moments.mean, moments.covariance)
            of_observations = costs[:, :outputs].sum(axis=(1, 2))
            of_actions = costs[:, outputs:].sum(axis=(1, 2))
            totals.append((of_observations + np.append(0.0, of_actions[:-1])).cumsum())
        return np.array(totals)

    def _totals(self, systems: System) -> Floats:
        """[policies, systems]. Under limits all run on the same noise, so a few episodes serve."""
        team = make_team(1)
        limited_pairs = max(_LEAST_PAIRS, _STEPS_A_DRAW // max(self.steps, 1) // 2)
        totals = np.zeros((len(self._setups), systems.stages))
        for policy, setup in enumerate(self._setups):
            pairs = 0 if setup.limits is None else limited_pairs
            for stage, loop in enumerate(closed_loops(systems, setup)):
                moments = loop.moments(pairs, self._seed, team)
                totals[policy, stage] = np.vdot(self._weights, _squares(setup, *moments))
        return totals

    def _cost_errors(self, centre: UncertainSystem) -> Floats:
        """[draws, contrasts]: how systems drawn around `centre` change each contrast."""
        drawn = centre.drawn(_DRAWS, np.random.default_rng(self.question.seed))
        with np.errstate(over="ignore", invalid="ignore"):
            errors = self._totals(drawn) - self._totals(self._data.system)
            # A policy with no weight must not spoil a contrast by overflowing.
            return np.column_stack(
                [
                    weights[weights != 0] @ errors[weights != 0]
                    for weights in self.question.contrasts
                ]
            )

    def _interval_offsets(self) -> Floats:
        """[2, contrasts]: what the lower and the upper end add to each."""
        if not self._data.is_identified:
            return percentile_band(np.full((1, len(self.question.contrasts)), np.nan))
        with working("interval", self.question.progress):
            errors = map(self._cost_errors, self._data.band_systems)
            return band_union(list(map(percentile_band, errors)))

    def _find_intervals(self) -> list[Interval] | None:
        if not self._data.band_systems:
            return None
        ends = self.question.contrasts @ self.values + self._interval_offsets()
        if self._data.band_warning:
            self._warn([self._data.band_warning])
        return [(lower, upper) for lower, upper in ends.T.tolist()]
