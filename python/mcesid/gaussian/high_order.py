"""A model with more lags, which widens the bands of one whose residuals are not white.

The covariance of the coefficients assumes white residuals, and knows nothing of the bias from too
few lags. More lags whiten the residuals and shed the bias, so their band can be trusted.
"""

from dataclasses import dataclass, replace

import numpy as np

from mcesid.base.arrays import Floats
from mcesid.gaussian import least_squares
from mcesid.gaussian.design import Lags, Units, factor
from mcesid.gaussian.diagnostics import CERTAIN, Diagnostics, diagnose
from mcesid.gaussian.excitation import RANK_TOLERANCE, ROUNDING
from mcesid.gaussian.signals import Signals
from mcesid.gaussian.system import System, grows, state_layout
from mcesid.gaussian.uncertainty import Uncertainty

_LEVEL = 0.05
_HISTORY_ROWS = 5000
_MORE_LAGS, _MOST_REGRESSORS, _ROWS_A_COLUMN = 10, 300, 4


@dataclass(frozen=True, eq=False)
class HighOrderArx:
    system: System
    uncertainty: Uncertainty
    history: Floats  # its expected state is this times [the shorter model's state, 1]
    is_white: bool  # as far as its own residuals show


def _longest(signals: Signals, lags: Lags) -> Lags | None:
    """That the logs afford."""
    fewest = len(lags.rows(signals)) / 2
    for more in range(_MORE_LAGS, 0, -1):
        own = replace(lags, na=lags.na + more, nb=lags.nb + more)
        needed = max(fewest, _ROWS_A_COLUMN * len(own.channel))
        if own.regressors <= _MOST_REGRESSORS and len(own.rows(signals)) >= needed:
            return own
    return None


def state_places(own: Lags, longer: Lags) -> list[int]:
    """Where each entry of a state lies in a longer one."""
    entries = list(zip(*state_layout(longer), strict=True))
    return [entries.index(entry) for entry in zip(*state_layout(own), strict=True)]


def _history(signals: Signals, system: System, lags: Lags, units: Units) -> Floats:
    """The regression of the longer state on the shorter, since a forecast is given only that."""
    rows, places = lags.rows(signals)[:_HISTORY_ROWS], state_places(system.lags, lags)
    states = system.states(signals, rows, lags)
    mean, scale = states.mean(axis=0), units.scale[state_layout(lags)[0][places]]
    states -= mean
    weights = np.linalg.lstsq(states[:, places] / scale, states, rcond=ROUNDING)[0].T / scale
    weights[places] = np.eye(len(places))
    return np.column_stack([weights, mean - weights @ mean[places]])


def high_order_arx(
    signals: Signals, system: System, intercept: bool, diagnostics: Diagnostics
) -> HighOrderArx | None:
    """None if the residuals pass, or no longer model can be fitted that is as stable."""
    whiteness = diagnostics.p_values[0]
    if not (whiteness < _LEVEL / len(whiteness)).any():
        return None
    if (lags := _longest(signals, system.lags)) is None:
        return None
    units, rows = Units.of(signals, intercept), lags.rows(signals)
    root = factor(signals, lags, units, rows)
    root /= np.linalg.norm(root[:, -1])
    estimate = least_squares.solve(root, lags, intercept, len(rows), RANK_TOLERANCE)
    fitted = estimate.system(lags, units)
    if grows(fitted.poles) and not grows(system.poles):
        return None
    is_white = not (diagnose(fitted, signals).p_values[0] < CERTAIN).any()
    return HighOrderArx(
        fitted,
        estimate.uncertainty.restored(lags, units),
        _history(signals, system, lags, units),
        is_white,
    )


def padded(system: System, lags: Lags) -> Floats:
    """A system's coefficients, laid out for longer lags."""
    coefficients = np.zeros((1, lags.outputs, lags.regressors + 1))
    coefficients[..., [*map(lags.terms.index, system.lags.terms), -1]] = system.coefficients[:1]
    return coefficients
