"""Residual analysis: how well a linear model follows logs, output by output."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.linalg import toeplitz
from scipy.special import chdtrc

from mcesid.base.arrays import Bools, Floats, ratio
from mcesid.base.errors import InputError
from mcesid.base.pickling import Fields
from mcesid.gaussian.design import Lags
from mcesid.gaussian.signals import Signals
from mcesid.gaussian.system import System

SIGNIFICANT_P = 0.01  # seldom seen by chance
DECISIVE_P = 1e-6  # never seen by chance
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
        return bool((self.p_values[0] < level).any())

    def table(self, outputs: tuple[str, ...]) -> pd.DataFrame:
        values = np.vstack([self.fits, self.p_values]).T
        return pd.DataFrame(values, pd.Index(outputs, name="output"), _TABLE_COLUMNS)


def percent_fit(errors: Floats, observed: Floats) -> Floats:
    """Each output's NRMSE fit in percent, over the rows whose errors are not NaN."""
    is_predicted = ~np.isnan(errors[:, 0])
    if not is_predicted.any():
        raise InputError("No segment is longer than the lags and the steps. Give fewer steps.")
    with np.errstate(over="ignore"):
        error_norms = np.linalg.norm(errors[is_predicted], axis=0)
        return _percent_fit(error_norms, observed[is_predicted])


def _percent_fit(error_norms: Floats, observed: Floats) -> Floats:
    """100 (1 - |error| / |observed - mean|), or NaN for a constant output."""
    spread = np.linalg.norm(observed - observed.mean(axis=0), axis=0)
    return 100 * (1 - ratio(error_norms, spread, np.nan))


def diagnose(system: System, signals: Signals) -> Diagnostics:
    lags = system.lags
    residuals = system.residuals(signals)
    is_predicted = ~np.isnan(residuals[:, 0])
    count = int(is_predicted.sum())
    fits = _fits(system, signals, residuals, is_predicted)

    longest_lag = int(signals.lengths.max()) - lags.memory - 1
    tested_lags = max(min(_MAX_TESTED_LAGS, count // _MIN_RESIDUALS_PER_LAG, longest_lag), 1)
    unit_residuals = _unit_columns(residuals, is_predicted)
    among_residuals = _correlations(
        unit_residuals, unit_residuals, signals, range(1, tested_lags + 1)
    )
    autocorrelation = among_residuals.diagonal(axis1=1, axis2=2).copy()
    whiteness_p = _ljung_box_p(autocorrelation, signals, is_predicted, lags)

    is_logged = ~np.isin(np.arange(len(residuals)), signals.imputed_rows)
    unit_inputs = _unit_columns(signals.exogenous, is_logged)
    with_inputs = _correlations(unit_residuals, unit_inputs, signals, range(tested_lags + 1))
    among_inputs = _correlations(unit_inputs, unit_inputs, signals, range(tested_lags + 1))
    independence_p = _input_independence_p(with_inputs, among_inputs, count, lags)
    return Diagnostics(
        transitions=count,
        fits=fits,
        autocorrelation=autocorrelation,
        input_correlation=with_inputs[1:],
        p_values=np.array([whiteness_p, independence_p]),
        same_row_correlation=with_inputs[0],
    )


def _fits(system: System, signals: Signals, residuals: Floats, is_predicted: Bools) -> Floats:
    """[3, outputs]: of one-step prediction, of a free run, and of predicting no change."""
    observed = signals.observations
    with np.errstate(over="ignore", invalid="ignore"):  # an unstable model's free run
        free_run_errors = observed - system.free_run(signals)
        changes = np.diff(observed, axis=0, prepend=0)
        error_norms = np.array(
            [
                np.linalg.norm(errors[is_predicted], axis=0)
                for errors in (residuals, free_run_errors, changes)
            ]
        )
        error_norms[np.isnan(error_norms)] = np.inf
        return _percent_fit(error_norms, observed[is_predicted])


def _unit_columns(values: Floats, is_known: Bools) -> Floats:
    """Centred, of length 1, and zero where not known."""
    centred = np.where(is_known[:, None], values - values[is_known].mean(axis=0), 0.0)
    return ratio(centred, np.linalg.norm(centred, axis=0))


def _correlations(later: Floats, earlier: Floats, signals: Signals, lags: range) -> Floats:
    """[lags, later's columns, earlier's columns], over pairs of rows in the same segment."""
    correlations = []
    for lag in lags:
        is_paired = signals.position[lag:, None] >= lag
        correlations.append((later[lag:] * is_paired).T @ earlier[: len(later) - lag])
    return np.stack(correlations)


def _ljung_box_p(
    autocorrelation: Floats, signals: Signals, is_predicted: Bools, lags: Lags
) -> Floats:
    """The Ljung-Box test of each output's residuals, counting only pairs within a segment."""
    earlier_residuals = signals.position[is_predicted] - lags.memory
    count = len(earlier_residuals)
    tested_lags = len(autocorrelation)
    pairs = np.array([(earlier_residuals >= lag).sum() for lag in range(1, tested_lags + 1)])
    statistic = count * (count + 2) * ratio(autocorrelation**2, pairs[:, None]).sum(axis=0)
    return chdtrc(max(tested_lags - lags.na, 1), statistic)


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
