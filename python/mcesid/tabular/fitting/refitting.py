"""Fitting a model again to other weights on its logs, with its settings held."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from mcesid.base.errors import InputError
from mcesid.base.kernels import core
from mcesid.logs.transitions import Transitions
from mcesid.tabular.fitting.ending_fit import EndingRegression, fit_survival
from mcesid.tabular.fitting.solving import (
    PREDICTION_TOLERANCE,
    Hyperparameters,
    StationaryProblem,
    Stopping,
)
from mcesid.tabular.importance import reweight
from mcesid.tabular.logging_policies import estimate_policy, logging_policies
from mcesid.tabular.model_data import DiscreteData, FitSettings, LogSummary


def settings_of(data: DiscreteData) -> tuple[FitSettings, LogSummary]:
    if data.settings is None or data.logged is None:
        raise InputError(
            "A bootstrap needs a model from mcesid.fit, which can be fitted again. Omit bootstrap."
        )
    return data.settings, data.logged


def has_many_starts(transitions: Transitions) -> bool:
    """A few long episodes are resampled in blocks, which say nothing of where episodes begin."""
    return len(transitions.first_segments) > len(transitions.lengths) / 2


class Refitter:
    def __init__(self, data: DiscreteData, transitions: Transitions, team: "core.Team") -> None:
        self._data = data
        settings, logged = settings_of(data)
        self._settings = settings
        self._logged = logged
        self._importance_weights = np.ones(len(transitions.source))
        policy = logged.policy
        if settings.target is not None:
            given = (logged.policies or logged.policy) if settings.is_logging_policy_given else None
            policies = logging_policies(transitions, given, data)
            reweighting = reweight(transitions, policies, settings.target, data)
            self._importance_weights = reweighting.weights
            policy = settings.target.mean(axis=0)
        self._problem = StationaryProblem(settings.features, transitions.moves(), policy, team)
        self._ending_regression = None
        if data.endings.action_outcomes:
            self._ending_regression = EndingRegression(transitions, team)

    def fit(
        self,
        sample: Transitions,
        tolerance: float,
        on_progress: Callable[[], None],
    ) -> tuple[DiscreteData, bool]:
        """`sample` is the same transitions with any weights. Also whether the fit converged.

        The model has no reward, since its counts learn their own.
        """
        data, settings = self._data, self._settings
        weights = sample.count * self._importance_weights
        by_action = data.endings.by_action
        converged = True
        if self._ending_regression is not None:
            by_action, solution = self._ending_regression.solve(weights, data.endings.penalties)
            converged = solution.converged

        hyperparameters = Hyperparameters(
            settings.penalties, settings.lookahead, settings.similarity, settings.class_penalties
        )
        fitted = self._problem.solve(
            weights[sample.is_move],
            hyperparameters,
            data.theta[: settings.features.size],
            Stopping(tolerance, on_progress=on_progress),
        )

        sample = sample.take(sample.weight > 0)
        logged = replace(self._logged, reward=None)
        if not settings.is_logging_policy_given:
            logged = replace(logged, policy=estimate_policy(sample.visits(), data)[0])
        survival = fit_survival(sample, data.terminal)
        refitted = replace(
            data,
            dynamics=fitted.dynamics,
            initial=sample.initial() if has_many_starts(sample) else data.initial,
            endings=replace(data.endings, by_action=by_action, survival=survival),
            logged=logged,
        )
        return refitted, converged and fitted.solution.converged


def refitted(
    data: DiscreteData,
    transitions: Transitions,
    team: "core.Team",
    on_progress: Callable[[], None] = lambda: None,
) -> DiscreteData:
    """The model of a part of the logs."""
    refitter = Refitter(data, transitions, team)
    return refitter.fit(transitions, PREDICTION_TOLERANCE, on_progress)[0]
