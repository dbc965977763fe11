"""The controller that ran, with its own memory: a regression of each action on the recent rows."""

import math
from dataclasses import dataclass

import numpy as np

from mcesid.base.arrays import Floats, triangle_of
from mcesid.gaussian.design import MIN_ROWS_PER_COLUMN, Lags, Units, moment_root, normalised
from mcesid.gaussian.least_squares import FILE_PRECISION, floored
from mcesid.gaussian.signals import Signals

_MOST_MEMORY = 8  # rows
_FITTED_ROWS = 20_000  # the first of the logs, which bounds the time


@dataclass(frozen=True, eq=False)
class LoggedController:
    """a[t] = Σ weights[k] @ row[t-k] + offset + noise. A row holds every channel."""

    weights: Floats  # [memory + 1, inputs, channels], with zero on the present actions
    offset: Floats
    covariance: Floats

    @classmethod
    def fit(cls, signals: Signals, feedthrough: bool) -> "LoggedController":
        """By least squares, with the memory that has the least BIC."""
        signals = signals.head(_FITTED_ROWS)
        outputs, width = len(signals.channels.outputs), len(signals.channels.names)
        actions = range(outputs, outputs + len(signals.channels.inputs))
        lags = _longest_affordable(signals)
        rows = lags.rows(signals)
        units = Units.of(signals, is_centred=True)
        root = normalised(moment_root(signals, lags, units, rows))
        targets = root[:, [lags.terms.index((action, 0)) for action in actions]]
        # With feedthrough a row's outputs answer its actions, and not the other way round.
        present = range(actions.stop if feedthrough else 0, width)
        terms = [(channel, 0) for channel in present if channel not in actions]

        fits = []
        for memory in range(lags.na):
            terms = terms + [(channel, memory) for channel in range(width) if memory]
            design = root[:, [*map(lags.terms.index, terms), -1]]
            coefficients = np.linalg.lstsq(design, targets, rcond=FILE_PRECISION**2)[0]
            residuals = triangle_of(targets - design @ coefficients)
            covariance = residuals.T @ residuals
            # Noise that is only rounding earns no longer memory.
            spread = floored(covariance + FILE_PRECISION**2 * np.eye(len(actions)))
            bic = len(rows) * np.linalg.slogdet(spread).logabsdet
            bic += coefficients.size * math.log(len(rows))
            fits.append((bic, memory, terms, coefficients, covariance))
        _, memory, terms, coefficients, covariance = min(fits, key=lambda fit: fit[0])

        channels, ages = np.array(terms, dtype=np.int64).reshape(-1, 2).T
        scale = units.scale[actions, None]
        restored = scale * coefficients.T @ units.to_working(channels)
        weights = np.zeros((memory + 1, len(actions), width))
        weights[ages, :, channels] = restored[:, :-1].T
        return cls(weights, restored[:, -1] + units.centre[actions], scale * covariance * scale.T)


def _longest_affordable(signals: Signals) -> Lags:
    """Lags over the present row and the longest memory that leaves enough rows."""
    channels = signals.channels
    half_of_rows = len(signals.departures()) / 2
    for rows in range(_MOST_MEMORY + 1, 0, -1):
        lags = Lags(len(channels.outputs), len(channels.exogenous), na=rows, nb=rows, delay=0)
        if len(lags.rows(signals)) >= max(half_of_rows, MIN_ROWS_PER_COLUMN * len(lags.channel)):
            break
    return lags
