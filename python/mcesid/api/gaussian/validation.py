"""One fold of a Gaussian model's cross-validation."""

from typing import Any

import numpy as np

from mcesid.api.gaussian.fit import fit
from mcesid.api.logs import Logs
from mcesid.base.arrays import Floats
from mcesid.gaussian.least_squares import floored
from mcesid.gaussian.policy import log_densities, spreads
from mcesid.gaussian.signals import Signals
from mcesid.logs.episodes import Episodes


def gaussian_losses(train: Episodes, test: Episodes, options: dict[str, Any]) -> dict[str, Floats]:
    known, held_out = Signals.of(train), Signals.of(test)
    models = {
        "mcesid": fit(Logs(train), **options),
        "least squares": fit(Logs(train), progress=False),
    }
    losses = {}
    for name, model in models.items():
        system = model._data.system
        is_long_enough = held_out.lengths.max() > system.lags.memory
        losses[name] = (system.losses(held_out) if is_long_enough else held_out.weight * np.nan)[
            held_out.departures()
        ]
    steps, changes = (
        np.diff(own.observations, axis=0)[own.departures()] for own in (known, held_out)
    )
    scale = spreads(np.atleast_2d(np.cov(known.observations.T)))
    covariance = floored((steps / scale).T @ (steps / scale) / len(steps)) * scale * scale[:, None]
    return losses | {"no change": -log_densities(changes, covariance)}
