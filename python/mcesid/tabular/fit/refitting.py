"""Fitting a model again to resampled logs, with its features, penalties and lookahead held."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from mcesid.base.errors import InputError
from mcesid.base.kernels import core
from mcesid.logs.folds import resampled, resampling_units
from mcesid.optimise.ridge import minimise
from mcesid.optimise.tuning import CHEAP_FEATURES, LEAST_GAIN
from mcesid.tabular.dynamics.markov import MarkovDynamics
from mcesid.tabular.endings import survival
from mcesid.tabular.fit.ending_chances import EndingsFit
from mcesid.tabular.fit.likelihood import Likelihood, as_loss
from mcesid.tabular.importance import reweight
from mcesid.tabular.learnt_reward import learn_reward
from mcesid.tabular.loggers import estimate_policy, logging_policies
from mcesid.tabular.model_data import FitSettings, LogSummary, ModelData
from mcesid.tabular.record import Record

_TOLERANCE, _ITERATIONS = 0.01, 500


def settings_of(data: ModelData) -> tuple[FitSettings, LogSummary]:
    if data.settings is None or data.logged is None:
        raise InputError(
            "An interval needs a model from mcesid.fit, which can be fitted again. Omit bootstrap."
        )
    return data.settings, data.logged


def replicates(
    data: ModelData,
    record: Record,
    seeds: list[tuple[int, int]],
    learns_reward: bool,
    team: "core.Team",
) -> Iterator[tuple[ModelData, bool]]:
    """For each seed, the model of one resample, and whether its fit converged."""
    (settings, logged), spaces = settings_of(data), data
    record, units = resampling_units(record)
    factors = np.ones(len(record.source))
    if settings.target is not None:
        given = (logged.policies or logged.policy) if settings.is_logger_given else None
        factors = reweight(
            record, logging_policies(record, given, spaces), settings.target, spaces
        ).weights
    likelihood = Likelihood(
        settings.features,
        record.moves(),
        logged.policy if settings.target is None else settings.target.mean(axis=0),
        team,
    )
    penalties = settings.penalties[settings.features.block_of_feature]
    least_gain = (
        LEAST_GAIN * record.count.sum() if settings.features.size > CHEAP_FEATURES else -math.inf
    )
    endings_fit = None if data.endings is None else EndingsFit(record, team)
    is_move = record.is_move
    for seed in seeds:
        sample = resampled(record, units, np.random.default_rng(seed))
        weights, endings = sample.count * factors, data.endings
        if endings_fit is not None and endings is not None:
            endings, _ = endings_fit.solved(weights, endings.penalties)
        loss = as_loss(likelihood, likelihood.counts(weights[is_move]), settings.lookahead)
        solution = minimise(
            loss, penalties, data.theta, _TOLERANCE, _ITERATIONS, lambda: None, least_gain
        )
        potentials, w, _ = likelihood.look_ahead(solution.x, settings.lookahead)
        sample = sample.take(sample.weight > 0)
        policy = (
            logged.policy
            if settings.is_logger_given
            else estimate_policy(sample.visits(), spaces)[0]
        )
        # A few long episodes are resampled in blocks, which say nothing of where episodes begin.
        has_many_starts = len(sample.openers) > len(sample.lengths) / 2
        yield (
            replace(
                data,
                dynamics=MarkovDynamics(settings.features.layout, potentials, w[None].copy()),
                initial=sample.initial() if has_many_starts else data.initial,
                survival=survival(sample, data.terminal, by_action=True),
                endings=endings,
                logged=replace(
                    logged, policy=policy, reward=learn_reward(sample) if learns_reward else None
                ),
            ),
            solution.converged,
        )
