"""A high-order ARX model, which widens the bands of a model whose residuals are not white.

The covariance of the coefficients assumes white residuals, and knows nothing of the bias from too
few lags. More lags whiten the residuals and shed the bias, so their band can be trusted.
"""

from dataclasses import dataclass, replace

import numpy as np

from mcesid.base.arrays import Floats
from mcesid.gaussian import least_squares
from mcesid.gaussian.design import MIN_ROWS_PER_COLUMN, Lags, Units, moment_root, normalised
from mcesid.gaussian.diagnostics import DECISIVE_P, Diagnostics, diagnose
from mcesid.gaussian.least_squares import FILE_PRECISION, RANK_TOLERANCE
from mcesid.gaussian.signals import Signals
from mcesid.gaussian.system import System, is_unstable, state_layout, state_terms
from mcesid.gaussian.uncertainty import Uncertainty

_WHITENESS_LEVEL = 0.05  # for all the outputs together
# These bound the time that the extra fit takes.
_MAX_EXTRA_LAGS = 10
_MAX_REGRESSORS = 300
_STATE_REGRESSION_ROWS = 5000


@dataclass(frozen=True, eq=False)
class HighOrderArx:
    system: System
    uncertainty: Uncertainty
    history: Floats  # its expected state is this times [the low-order model's state, 1]
    is_white: bool  # whether its residuals are, as far as a test shows


def high_order_arx(
    signals: Signals, system: System, intercept: bool, diagnostics: Diagnostics
) -> HighOrderArx | None:
    """None if the residuals are white, or no higher order can be fitted that is as stable."""
    bonferroni_level = _WHITENESS_LEVEL / system.lags.outputs
    if not diagnostics.rejects_whiteness(bonferroni_level):
        return None
    lags = _highest_order(signals, system.lags)
    if lags is None:
        return None
    units = Units.of(signals, intercept)
    rows = lags.rows(signals)
    root = normalised(moment_root(signals, lags, units, rows))
    estimate = least_squares.solve(root, lags, intercept, len(rows), RANK_TOLERANCE)
    high_order = estimate.system(lags, units)
    if is_unstable(high_order.poles) and not is_unstable(system.poles):
        return None
    return HighOrderArx(
        system=high_order,
        uncertainty=estimate.uncertainty.restored(lags, units),
        history=_state_regression(signals, system, lags, units),
        is_white=not diagnose(high_order, signals).rejects_whiteness(DECISIVE_P),
    )


def _highest_order(signals: Signals, lags: Lags) -> Lags | None:
    """The longest lags that keep half of the rows, and enough for each column."""
    half_of_rows = len(lags.rows(signals)) / 2
    for extra in range(_MAX_EXTRA_LAGS, 0, -1):
        longer = replace(lags, na=lags.na + extra, nb=lags.nb + extra)
        needed_rows = max(half_of_rows, MIN_ROWS_PER_COLUMN * len(longer.channel))
        if longer.regressors <= _MAX_REGRESSORS and len(longer.rows(signals)) >= needed_rows:
            return longer
    return None


def _state_regression(signals: Signals, system: System, longer: Lags, units: Units) -> Floats:
    """The regression of the longer state on the system's, since a forecast is given only that."""
    rows = longer.rows(signals)[:_STATE_REGRESSION_ROWS]
    states = system.states(signals, rows, longer)
    mean = states.mean(axis=0)
    states -= mean

    shared = shared_state_indices(system.lags, longer)
    channel, _ = state_layout(longer)
    scale = units.scale[channel[shared]]
    scaled_weights = np.linalg.lstsq(states[:, shared] / scale, states, rcond=FILE_PRECISION)[0]
    weights = scaled_weights.T / scale
    weights[shared] = np.eye(len(shared))
    return np.column_stack([weights, mean - weights @ mean[shared]])


def shared_state_indices(shorter: Lags, longer: Lags) -> list[int]:
    """The index in the longer state of each entry of the shorter."""
    longer_terms = state_terms(longer)
    return [longer_terms.index(term) for term in state_terms(shorter)]


def padded_coefficients(system: System, longer: Lags) -> Floats:
    """A system's coefficients laid out for longer lags, with zeros for the extra regressors."""
    columns = [longer.terms.index(term) for term in system.lags.terms]
    coefficients = np.zeros((1, longer.outputs, longer.regressors + 1))
    coefficients[..., [*columns, -1]] = system.coefficients[:1]
    return coefficients
