"""Residual analysis: how well a linear model follows logs, output by output."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.linalg import toeplitz
from scipy.special import chdtrc

from mcesid.base.arrays import Bools, Floats, Ints, ratio
from mcesid.base.errors import InputError
from mcesid.base.pickling import Fields
from mcesid.gaussian.design import Lags
from mcesid.gaussian.signals import Signals
from mcesid.gaussian.system import System

SIGNIFICANT_P = 0.01  # seldom seen by chance
DECISIVE_P = 1e-6  # never seen by chance
_PERFECT_FIT = 100 - 1e-8  # whose residuals are only rounding
_MAX_TESTED_LAGS = 20
_MIN_RESIDUALS_PER_LAG = 4
_TABLE_COLUMNS = [
    "one_step_fit",
    "free_run_fit",
    "no_change_fit",
    "whiteness_p",
    "input_correlation_p",
]


@dataclass(frozen=True, eq=False)
class Diagnostics(Fields):
    transitions: int
    fits: Floats  # [3, outputs]: one step, free run and no change, in percent
    autocorrelation: Floats  # [lags, outputs], from lag 1
    input_correlation: Floats  # [lags, outputs, inputs], from the latest action
    p_values: Floats  # [2, outputs]: of whiteness, and of independence from the inputs
    same_row_correlation: Floats | None = None  # [outputs, inputs]; older files lack it

    def rejects_whiteness(self, level: float) -> bool:
        """Whether any output's residuals are autocorrelated, at this level of significance."""
        has_noise = self.fits[0] < _PERFECT_FIT
        return bool((has_noise & (self.p_values[0] < level)).any())

    def table(self, outputs: tuple[str, ...]) -> pd.DataFrame:
        values = np.vstack([self.fits, self.p_values]).T
        return pd.DataFrame(values, pd.Index(outputs, name="output"), _TABLE_COLUMNS)


def percent_fit(errors: Floats, observed: Floats) -> Floats:
    """Each output's 100 (1 - |error| / |observed - mean|), over the rows whose error is not NaN.

    It is NaN for a constant output.
    """
    is_predicted = ~np.isnan(errors)
    if not is_predicted.any():
        raise InputError("No segment is longer than the lags and the steps. Give fewer steps.")
    with np.errstate(over="ignore"):
        error_norms = np.linalg.norm(np.where(is_predicted, errors, 0.0), axis=0)
    spread = np.linalg.norm(_centred(observed, is_predicted), axis=0)
    return 100 * (1 - ratio(error_norms, spread, np.nan))


def diagnose(system: System, signals: Signals) -> Diagnostics:
    lags = system.lags
    residuals = system.residuals(signals)
    is_predicted = ~np.isnan(residuals)
    count = int(is_predicted.any(axis=1).sum())
    fits = _fits(system, signals, residuals)

    longest_lag = int(signals.lengths.max()) - lags.memory - 1
    tested_lags = max(min(_MAX_TESTED_LAGS, count // _MIN_RESIDUALS_PER_LAG, longest_lag), 1)
    unit_residuals = _unit_columns(residuals, is_predicted)
    autocorrelation = _autocorrelations(unit_residuals, signals, tested_lags)
    pairs = _autocorrelations(is_predicted.astype(np.float64), signals, tested_lags)
    whiteness_p = _ljung_box_p(autocorrelation, pairs, is_predicted.sum(axis=0), lags)

    is_logged = np.broadcast_to(~signals.is_imputed[:, None], signals.exogenous.shape)
    unit_inputs = _unit_columns(signals.exogenous, is_logged)
    with_inputs = _correlations(unit_residuals, unit_inputs, signals, range(tested_lags + 1))
    among_inputs = _correlations(unit_inputs, unit_inputs, signals, range(tested_lags + 1))
    input_rows = int((~signals.is_imputed).sum())
    independence_p = _input_independence_p(with_inputs, among_inputs, input_rows, lags)
    return Diagnostics(
        transitions=count,
        fits=fits,
        autocorrelation=autocorrelation,
        input_correlation=with_inputs[1:],
        p_values=np.array([whiteness_p, independence_p]),
        same_row_correlation=with_inputs[0],
    )


def _fits(system: System, signals: Signals, residuals: Floats) -> Floats:
    """[3, outputs]: of one-step prediction, of a free run, and of predicting no change."""
    observed = signals.observations
    free_run_errors = observed - system.free_run(signals)
    free_run_errors[np.isnan(free_run_errors)] = np.inf  # where an unstable model's overflows
    changes = np.diff(signals.held().observations, axis=0, prepend=0)
    return np.array(
        [
            percent_fit(np.where(np.isnan(residuals), np.nan, errors), observed)
            for errors in (residuals, free_run_errors, changes)
        ]
    )


def _centred(values: Floats, is_known: Bools) -> Floats:
    """With zero where they are not known."""
    mean = ratio(np.where(is_known, values, 0.0).sum(axis=0), is_known.sum(axis=0))
    return np.where(is_known, values - mean, 0.0)


def _unit_columns(values: Floats, is_known: Bools) -> Floats:
    centred = _centred(values, is_known)
    return ratio(centred, np.linalg.norm(centred, axis=0))


def _autocorrelations(columns: Floats, signals: Signals, lags: int) -> Floats:
    """[lags, columns], from lag 1."""
    products = _correlations(columns, columns, signals, range(1, lags + 1))
    return products.diagonal(axis1=1, axis2=2).copy()


def _correlations(later: Floats, earlier: Floats, signals: Signals, lags: range) -> Floats:
    """[lags, later's columns, earlier's columns], over pairs of rows in the same segment."""
    correlations = []
    for lag in lags:
        is_paired = signals.position[lag:, None] >= lag
        correlations.append((later[lag:] * is_paired).T @ earlier[: len(later) - lag])
    return np.stack(correlations)


def _ljung_box_p(autocorrelation: Floats, pairs: Floats, counts: Ints, lags: Lags) -> Floats:
    """The Ljung-Box test of each output's residuals, from so many pairs of them at each lag."""
    statistic = counts * (counts + 2) * ratio(autocorrelation**2, pairs).sum(axis=0)
    return chdtrc((np.count_nonzero(pairs, axis=0) - lags.na).clip(min=1), statistic)


def _input_independence_p(
    with_inputs: Floats, among_inputs: Floats, count: int, lags: Lags
) -> Floats:
    """The score test of regressing each output's residuals on lagged inputs, coloured or white.

    Both arrays are `_correlations` from lag 0.
    """
    tested_lags, outputs, inputs = with_inputs.shape
    if inputs == 0:
        return np.full(outputs, np.nan)
    size = tested_lags * inputs

    # The lagged inputs' correlation is block Toeplitz. A negative lag indexes from the end.
    at_negative_lags = among_inputs[:0:-1].swapaxes(1, 2)
    lag_differences = toeplitz(-np.arange(tested_lags), np.arange(tested_lags))
    blocks = np.concatenate([among_inputs, at_negative_lags])[lag_differences]
    correlation = blocks.swapaxes(1, 2).reshape(size, size)

    scores = with_inputs.swapaxes(0, 1).reshape(outputs, size)
    inverse = np.linalg.pinv(correlation, rtol=1e-8, hermitian=True)
    statistic = count * np.einsum("ik,kl,il->i", scores, inverse, scores)
    degrees_of_freedom = max(size - lags.input_matrices * inputs, 1)
    return chdtrc(degrees_of_freedom, statistic)
