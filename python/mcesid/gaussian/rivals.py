"""The folds of a Gaussian model's cross-validation."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from mcesid.base.arrays import Floats
from mcesid.base.checks import LONGEST_HORIZON, whole_number
from mcesid.base.errors import holding_warnings
from mcesid.base.executor import Executor
from mcesid.gaussian.diagnostics import fit_of
from mcesid.gaussian.entry import fit
from mcesid.gaussian.least_squares import floored
from mcesid.gaussian.policy import log_densities, spreads
from mcesid.gaussian.signals import Signals
from mcesid.gaussian.system import System
from mcesid.logs.episodes import Episodes
from mcesid.logs.logs import Logs, episodes_of


def _systems(train: Episodes, options: dict[str, Any]) -> dict[str, System]:
    ours = fit(Logs(train), **options)
    with holding_warnings():  # the user did not ask for this model, and cannot mend it
        plain = fit(Logs(train), lags=1, progress=False)
    return {"mcesid": ours._data.system, "least squares": plain._data.system}


def prepare_folds(logs: Logs, options: dict[str, Any]) -> tuple[Episodes, dict[str, Any]]:
    return episodes_of(logs).moves(), {"lags": "auto"} | options


def held_out_losses(options: dict[str, Any], train: Episodes, test: Episodes) -> dict[str, Floats]:
    known, held_out = Signals.of(train), Signals.of(test)
    losses = {}
    for name, system in _systems(train, options).items():
        is_long_enough = len(system.lags.rows(held_out)) > 0
        by_row = system.losses(held_out) if is_long_enough else held_out.weight * np.nan
        losses[name] = by_row[held_out.departures()]
    steps, changes = (
        np.diff(own.observations, axis=0)[own.departures()] for own in (known, held_out)
    )
    scale = spreads(np.atleast_2d(np.cov(known.observations.T)))
    covariance = floored((steps / scale).T @ (steps / scale) / len(steps)) * scale * scale[:, None]
    return losses | {"no change": -log_densities(changes, covariance)}


def _misses_ahead(record: Episodes, options: dict[str, Any], steps: int, share: Floats) -> Floats:
    """[4, held-out rows, outputs]: the three methods' errors, and then the observations."""
    held_out = Signals.of(record.part(share))
    observed = held_out.observations
    with holding_warnings():  # the same fits have already warned
        systems = _systems(record.part(1 - share), options).values()
    misses = [own.errors_ahead(held_out, steps) for own in systems]
    rows = np.flatnonzero(~np.isnan(misses).any(axis=(0, 2)))
    changes = observed[rows] - observed[rows - steps]
    return np.array([*(own[rows] for own in misses), changes, observed[rows]])


def k_step_fits(
    record: Episodes, shares: Sequence[Floats], options: dict[str, Any], steps: int, client: Any
) -> list[float]:
    """For each method of `held_out_losses`, in percent and averaged over the outputs."""
    task = partial(_misses_ahead, record, options, whole_number(steps, "steps", 1, LONGEST_HORIZON))
    *misses, observed = np.concatenate(list(Executor(client=client).stream(task, shares)), axis=1)
    return [float(fit_of(own, observed).mean()) for own in misses]
