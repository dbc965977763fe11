"""Fitting a model again to other weights on its logs, with its settings held."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from mcesid.base.errors import InputError
from mcesid.base.kernels import core
from mcesid.logs.folds import resampled, resampling_units
from mcesid.logs.transitions import Transitions
from mcesid.tabular.dynamics.markov import MarkovDynamics
from mcesid.tabular.endings import survival
from mcesid.tabular.fitting.ending_chances import EndingsFit
from mcesid.tabular.fitting.likelihood import Likelihood
from mcesid.tabular.fitting.similarity import learn_affinity, moves_between
from mcesid.tabular.fitting.solving import PREDICTION_TOLERANCE, solve
from mcesid.tabular.importance import reweight
from mcesid.tabular.learnt_reward import learn_reward
from mcesid.tabular.logging_policies import estimate_policy, logging_policies
from mcesid.tabular.model_data import FitSettings, LogSummary, ModelData

# The last step is taken, and leaves about a tenth of its length. That hardly moves a quantile.
_REPLICATE_TOLERANCE = 1.0


def settings_of(data: ModelData) -> tuple[FitSettings, LogSummary]:
    if data.settings is None or data.logged is None:
        raise InputError(
            "An interval needs a model from mcesid.fit, which can be fitted again. Omit bootstrap."
        )
    return data.settings, data.logged


class _Refitter:
    def __init__(self, data: ModelData, record: Transitions, team: "core.Team") -> None:
        self._data, (settings, logged) = data, settings_of(data)
        self._factors, policy = np.ones(len(record.source)), logged.policy
        if settings.target is not None:
            given = (logged.policies or logged.policy) if settings.is_logging_policy_given else None
            policies = logging_policies(record, given, data)
            self._factors = reweight(record, policies, settings.target, data).weights
            policy = settings.target.mean(axis=0)
        self._moves = record.moves()
        self._likelihood = Likelihood(settings.features, self._moves, policy, team)
        self._endings = None if data.endings is None else EndingsFit(record, team)

    def fitted_to(
        self,
        sample: Transitions,
        learns_reward: bool,
        tolerance: float,
        on_progress: Callable[[], None],
    ) -> tuple[ModelData, bool]:
        """`sample` is the record with any weights. Also whether the fit converged."""
        data, likelihood, (settings, logged) = self._data, self._likelihood, settings_of(self._data)
        weights, endings, converged = sample.count * self._factors, data.endings, True
        if self._endings is not None and endings is not None:
            endings, solution = self._endings.solved(weights, endings.penalties)
            converged = solution.converged
        weights = weights[sample.is_move]
        if settings.similarity is not None:
            affinity = learn_affinity(
                settings.similarity, moves_between(self._moves, weights), on_progress
            )
            likelihood = likelihood.with_affinity(affinity, likelihood.team)
        solution = solve(
            likelihood,
            weights,
            settings.penalties,
            settings.lookahead,
            data.theta,
            tolerance,
            on_progress=on_progress,
        )
        potentials, w, _ = likelihood.look_ahead(solution.x, settings.lookahead)
        sample = sample.take(sample.weight > 0)
        policy = (
            logged.policy
            if settings.is_logging_policy_given
            else estimate_policy(sample.visits(), data)[0]
        )
        # A few long episodes are resampled in blocks, which say nothing of where episodes begin.
        has_many_starts = len(sample.first_segments) > len(sample.lengths) / 2
        model = replace(
            data,
            dynamics=MarkovDynamics(likelihood.features.layout, potentials, w[None].copy()),
            initial=sample.initial() if has_many_starts else data.initial,
            survival=survival(sample, data.terminal, by_action=True),
            endings=endings,
            logged=replace(
                logged, policy=policy, reward=learn_reward(sample) if learns_reward else None
            ),
        )
        return model, converged and solution.converged


def refitted(
    data: ModelData,
    record: Transitions,
    team: "core.Team",
    on_progress: Callable[[], None] = lambda: None,
) -> ModelData:
    """The model of a part of the logs."""
    return _Refitter(data, record, team).fitted_to(record, True, PREDICTION_TOLERANCE, on_progress)[
        0
    ]


def replicates(
    data: ModelData,
    record: Transitions,
    seeds: list[tuple[int, int]],
    learns_reward: bool,
    team: "core.Team",
    on_progress: Callable[[], None] = lambda: None,
) -> Iterator[tuple[ModelData, bool]]:
    """For each seed, the model of one resample, and whether its fit converged."""
    record, units = resampling_units(record)
    refitter = _Refitter(data, record, team)
    for seed in seeds:
        sample = resampled(record, units, np.random.default_rng(seed))
        yield refitter.fitted_to(sample, learns_reward, _REPLICATE_TOLERANCE, on_progress)
