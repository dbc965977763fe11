"""The folds of a Gaussian model's cross-validation."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from mcesid.base.arrays import Floats
from mcesid.base.checks import LONGEST_HORIZON, whole_number
from mcesid.base.errors import holding_warnings
from mcesid.base.executor import Executor
from mcesid.base.progress import blas_held_to
from mcesid.gaussian.design import Lags
from mcesid.gaussian.diagnostics import percent_fit
from mcesid.gaussian.fitting import fit
from mcesid.gaussian.least_squares import floored
from mcesid.gaussian.normal import log_densities, standard_deviations
from mcesid.gaussian.regression import plain_least_squares
from mcesid.gaussian.signals import Signals
from mcesid.gaussian.system import System
from mcesid.logs.episodes import Episodes
from mcesid.logs.logs import Logs, episodes_of


def prepare_folds(logs: Logs, options: dict[str, Any]) -> tuple[Episodes, dict[str, Any]]:
    return episodes_of(logs).moves(), options


def held_out_losses(options: dict[str, Any], train: Episodes, test: Episodes) -> dict[str, Floats]:
    """Each method's loss in nats on each held-out transition; NaN where it has no prediction."""
    training = Signals.of(train)
    held_out = Signals.of(test)
    losses = {
        method: _held_out_losses(system, held_out)
        for method, system in _fit_systems(train, options).items()
    }
    losses["no change"] = _random_walk_losses(training, held_out)
    return losses


def k_step_fits(
    episodes: Episodes, shares: Sequence[Floats], options: dict[str, Any], steps: int, client: Any
) -> list[float]:
    """For each method of `held_out_losses`, in percent and averaged over the outputs."""
    steps = whole_number(steps, "steps", 1, LONGEST_HORIZON)
    task = partial(_k_step_errors, episodes, options, steps)
    folds = list(Executor(client=client).stream(task, shares))
    errors_by_method = np.concatenate([errors for errors, _ in folds], axis=1)
    observed = np.concatenate([observations for _, observations in folds])
    return [float(percent_fit(errors, observed).mean()) for errors in errors_by_method]


def _fit_systems(train: Episodes, options: dict[str, Any]) -> dict[str, System]:
    system = fit(Logs(train), **options)._data.system
    return {"mcesid": system, "least squares": _one_lag_baseline(Signals.of(train))}


def _one_lag_baseline(signals: Signals) -> System:
    channels = signals.channels
    lags = Lags(len(channels.outputs), len(channels.exogenous), na=1, nb=1, delay=0)
    with blas_held_to(1):
        return plain_least_squares(signals, lags, intercept=True).system


def _held_out_losses(system: System, held_out: Signals) -> Floats:
    departures = held_out.departures()
    if len(system.lags.rows(held_out)) == 0:
        return np.full(len(departures), np.nan)
    return system.losses(held_out)[departures]


def _random_walk_losses(training: Signals, held_out: Signals) -> Floats:
    """Of predicting no change, with the noise that the training changes have."""
    scale = standard_deviations(np.atleast_2d(np.cov(training.observations.T)))
    scaled_changes = _changes(training) / scale
    scaled_covariance = floored(scaled_changes.T @ scaled_changes / len(scaled_changes))
    return -log_densities(_changes(held_out), scaled_covariance * scale * scale[:, None])


def _changes(signals: Signals) -> Floats:
    """In the observation, over each transition."""
    return np.diff(signals.observations, axis=0)[signals.departures()]


def _k_step_errors(
    episodes: Episodes, options: dict[str, Any], steps: int, held_out_share: Floats
) -> tuple[Floats, Floats]:
    """A fold's errors [methods, rows, outputs] and observations, where every method predicts."""
    held_out = Signals.of(episodes.weighted_subset(held_out_share))
    with holding_warnings():  # the same fits have already warned
        systems = _fit_systems(episodes.weighted_subset(1 - held_out_share), options)
    model_errors = np.array([system.k_step_errors(held_out, steps) for system in systems.values()])
    rows = np.flatnonzero(~np.isnan(model_errors).any(axis=(0, 2)))
    observed = held_out.observations[rows]
    no_change_errors = observed - held_out.observations[rows - steps]
    return np.array([*model_errors[:, rows], no_change_errors]), observed
