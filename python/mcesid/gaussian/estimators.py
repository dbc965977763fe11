"""The fit at a given structure, with its report: by regression, or by prediction error."""

import math
from dataclasses import dataclass, replace

import numpy as np

from mcesid.base.arrays import Floats
from mcesid.base.progress import ProgressCallback
from mcesid.gaussian.least_squares import VARIANCE_FLOOR, ArxEstimate, floored
from mcesid.gaussian.likelihood import ADDED_VARIANCE
from mcesid.gaussian.low_order import LowOrderModel
from mcesid.gaussian.options import METHODS, GaussianOptions
from mcesid.gaussian.policy import LinearPolicy
from mcesid.gaussian.regression import ArxRegression
from mcesid.gaussian.signals import Signals
from mcesid.gaussian.uncertainty import UncertainSystem
from mcesid.optimise.report import Report

_STEP_TOLERANCE = 1.0  # standard errors, by which a low-order plant may stop short
# A penalty that multiplies the noise's standard deviation by this much has swamped the logs.
_SWAMPING_INFLATION = 10
_FLOOR_NOTE = (
    f"Some noise is too small to measure. The covariance has a floor: {VARIANCE_FLOOR:g} of each "
    "channel's variance, and no perfect correlation."
)


@dataclass(frozen=True)
class FittedSystem:
    estimate: UncertainSystem
    standard_errors: Floats
    report: Report
    warnings: list[str]


def by_prediction_error(model: LowOrderModel, signals: Signals) -> FittedSystem:
    estimate = model.estimate
    remaining_step = max(fit.remaining_step for fit in model.fits)
    converged = remaining_step <= _STEP_TOLERANCE
    reason = "a low-order plant with its own noise (Box-Jenkins)"
    if not converged:
        reason += f" stopped {remaining_step:.2g} standard errors short of its best fit"
    report = Report(
        method="stationary, by prediction error",
        converged=converged,
        reason=reason,
        iterations=max(fit.iterations for fit in model.fits),
        penalty=0.0,
        log_loss=float(np.nanmean(estimate.system.losses(signals))) / math.log(2),
    )
    return FittedSystem(estimate, estimate.uncertainty.standard_errors(), report, [])


def by_regression(
    regression: ArxRegression,
    policy: LinearPolicy | None,
    options: GaussianOptions,
    on_progress: ProgressCallback,
) -> FittedSystem:
    unrestricted, is_unidentified, warnings = regression.solve_least_squares()
    estimate, report = _restricted_estimate(regression, unrestricted, policy, options, on_progress)
    if options.penalty and report.converged:
        warnings += _swamping_warnings(estimate, unrestricted)
    if floored(estimate.covariance) is not estimate.covariance:
        report = replace(report, notes=(_FLOOR_NOTE, *report.notes))
    restored = estimate.restored(regression.lags, regression.units)
    standard_errors = restored.uncertainty.standard_errors()
    standard_errors[:, is_unidentified] = np.inf
    report = replace(report, log_loss=regression.log_loss(estimate))
    return FittedSystem(restored, standard_errors, report, warnings)


def _restricted_estimate(
    regression: ArxRegression,
    unrestricted: ArxEstimate,
    policy: LinearPolicy | None,
    options: GaussianOptions,
    on_progress: ProgressCallback,
) -> tuple[ArxEstimate, Report]:
    """Under the mask and the penalty. With neither, the least-squares estimate stands."""
    if options.penalty or regression.is_masked:
        return regression.maximise_likelihood(
            policy, options.penalty, options.lookahead, options.max_iterations, on_progress
        )
    return unrestricted, Report(
        method=f"stationary, by {METHODS[options.method]}",
        converged=True,
        reason="solved directly, by QR",
        lookahead=options.lookahead or 0,
        penalty=options.penalty,
    )


def _swamping_warnings(penalised: ArxEstimate, unpenalised: ArxEstimate) -> list[str]:
    """The penalty falls on the precision too, which is huge for nearly noise-free logs."""
    unpenalised_variance = unpenalised.covariance.diagonal().clip(min=ADDED_VARIANCE)
    inflation = math.sqrt((penalised.covariance.diagonal() / unpenalised_variance).max())
    if inflation < _SWAMPING_INFLATION:
        return []
    return [
        f"The penalty overwhelms these logs: the model's noise is {inflation:.3g} times that of "
        "least squares. Use a far smaller penalty, or none."
    ]
