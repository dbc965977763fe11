"""The steps of `gaussian.fit`, from logs and options to a stationary ARX model."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mcesid.base.arrays import Floats, shape_of
from mcesid.base.checks import LONGEST_HORIZON, is_auto, whole_number
from mcesid.base.errors import InputError, listing, warn
from mcesid.base.progress import ProgressCallback, working
from mcesid.gaussian.design import Lags
from mcesid.gaussian.diagnostics import diagnose
from mcesid.gaussian.high_order import high_order_arx
from mcesid.gaussian.hints import hints
from mcesid.gaussian.least_squares import VARIANCE_FLOOR, ArxEstimate, floored
from mcesid.gaussian.likelihood import ADDED_VARIANCE
from mcesid.gaussian.logging_policies import (
    LoggingPolicy,
    given_policies,
    importance_weights,
    regress_policy,
)
from mcesid.gaussian.model_data import GaussianData
from mcesid.gaussian.policy import LinearPolicy, checked_policy
from mcesid.gaussian.regression import ArxRegression
from mcesid.gaussian.selection import choose_lags
from mcesid.gaussian.signals import Signals
from mcesid.gaussian.system import System, is_unstable
from mcesid.logs.episodes import Episodes
from mcesid.optimise.report import Report

METHODS = {"likelihood": "least squares", "moments": "Yule-Walker"}
Delay = int | Sequence[int] | Mapping[str, int]

# A penalty that multiplies the noise's standard deviation by this much has swamped the logs.
_SWAMPING_INFLATION = 10
_DIAGNOSED_ROWS = 50_000
_FLOOR_NOTE = (
    f"Some noise is too small to measure. The covariance has a floor: {VARIANCE_FLOOR:g} of each "
    "channel's variance, and no perfect correlation."
)


@dataclass(frozen=True)
class ArxOptions:
    """The keywords of `gaussian.fit`, which explains them."""

    lags: int | tuple[int, int] | str
    delay: Delay
    select: str
    method: str
    feedthrough: bool
    intercept: bool
    structure: ArrayLike | None
    lookahead: int | None  # None for "auto"
    penalty: float
    max_iterations: int
    logging_policy: LoggingPolicy
    target: LinearPolicy | None


def fit_arx(
    episodes: Episodes, options: ArxOptions, threads: int | None, progress: bool | None
) -> GaussianData:
    began = time.perf_counter()
    logged = Signals.of(episodes)
    logging_policies = given_policies(episodes, options.logging_policy, logged.channels)
    given_policy = next(iter(logging_policies.values())) if len(logging_policies) == 1 else None

    target = None
    reweighting = None
    weighted = logged
    if options.target is not None:
        target = checked_policy(options.target, logged.channels, "target")
        reweighting = importance_weights(episodes, logged, logging_policies, target)
        weighted = logged.reweighted(reweighting.weights)

    with working("fit", progress, threads or 1) as on_progress:
        lags, advice = _resolve_lags(weighted, options)
        regression = ArxRegression.of(
            weighted, logged.weight, lags, options.intercept, options.structure, options.method
        )
        unrestricted, is_unidentified, warnings = regression.solve_least_squares()
        estimate, report = _restricted_estimate(
            regression, unrestricted, target or given_policy, options, on_progress
        )
        system = estimate.system(lags, regression.units)
        uncertainty = estimate.uncertainty.restored(lags, regression.units)
        standard_errors = uncertainty.standard_errors()
        standard_errors[:, is_unidentified] = np.inf

        diagnosed_rows = _diagnosed_rows(regression)
        diagnostics = diagnose(system, logged.head(diagnosed_rows))
        high_order = None
        if not is_unidentified.any():
            high_order = high_order_arx(
                weighted.head(diagnosed_rows), system, regression.intercept, diagnostics
            )
            advice += hints(logged, lags, options.intercept, diagnostics, is_auto(options.lags))

    if options.penalty and report.converged:
        warnings += _swamping_warnings(estimate, unrestricted)
    warnings += _instability_warnings(system, options)
    _give_warnings(warnings, report)

    is_floored = floored(estimate.covariance) is not estimate.covariance
    floor_notes = [_FLOOR_NOTE] if is_floored else []
    report = replace(
        report,
        seconds=time.perf_counter() - began,
        notes=(*warnings, *floor_notes, *report.notes, *advice),
        log_loss=regression.log_loss(estimate),
    )
    if reweighting is not None:
        report = replace(
            report,
            weight_power=reweighting.power,
            effective_sample_size=reweighting.effective_sample_size,
        )

    initial_mean, initial_covariance = _initial_distribution(logged, system)
    return GaussianData(
        channels=logged.channels,
        system=system,
        initial_mean=initial_mean,
        initial_covariance=initial_covariance,
        report=report,
        policy=given_policy or _estimated_logging_policy(logged, system),
        standard_errors=standard_errors,
        diagnostics=diagnostics,
        reading=episodes.reading,
        uncertainty=uncertainty,
        high_order=high_order,
        levels=logged.levels(),
    )


def _resolve_lags(signals: Signals, options: ArxOptions) -> tuple[Lags, list[str]]:
    """The lags as given or as chosen, and any advice about the choice."""
    names = signals.channels.exogenous
    smallest = Lags(
        outputs=len(signals.channels.outputs),
        inputs=len(names),
        na=1,
        nb=1,
        delay=0,
        feedthrough=options.feedthrough and bool(names),
    ).with_delays(_as_delays(options.delay, names))
    if is_auto(options.lags):
        are_delays_given = not isinstance(options.delay, Integral) or any(smallest.delays)
        return choose_lags(signals, smallest, options.intercept, options.select, are_delays_given)
    na, nb = _as_orders(options.lags)
    return replace(smallest, na=na, nb=nb), []


def _as_orders(lags: Any) -> list[int]:
    """[na, nb]."""
    orders = tuple(lags) if isinstance(lags, tuple | list | np.ndarray) else (lags, lags)
    if len(orders) != 2:
        raise InputError(f"lags must be a number, a pair (na, nb) or 'auto', not {lags!r}.")
    return [whole_number(order, "Each of lags, unless 'auto',", 0) for order in orders]


def _as_delays(delay: Any, names: tuple[str, ...]) -> list[int]:
    """The delay of each exogenous input."""
    if isinstance(delay, Mapping | pd.Series):
        if set(delay.keys()) != set(names):
            raise InputError(f"delay names {listing(delay.keys())}. Name each of {listing(names)}.")
        delay = [delay[name] for name in names]
    if shape_of(delay) == ():
        return [whole_number(delay, "delay", 0, LONGEST_HORIZON)] * len(names)
    if len(delay) != len(names):
        raise InputError(
            f"delay has {len(delay)} numbers. Give one, or one for each of {listing(names)}."
        )
    return [whole_number(steps, "Each delay", 0, LONGEST_HORIZON) for steps in delay]


def _restricted_estimate(
    regression: ArxRegression,
    unrestricted: ArxEstimate,
    policy: LinearPolicy | None,
    options: ArxOptions,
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


def _diagnosed_rows(regression: ArxRegression) -> int:
    """How many of the first rows to diagnose. They hold a usable transition for each output."""
    last_needed_departure = int(regression.rows[regression.lags.outputs - 1])
    return max(_DIAGNOSED_ROWS, last_needed_departure + 3)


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


def _instability_warnings(system: System, options: ArxOptions) -> list[str]:
    if not is_unstable(system.poles):
        return []
    if is_auto(options.lags) and options.select == "simulation":
        remedy = "give more logs"
    else:
        remedy = 'try lags="auto" with select="simulation"'
    return [
        f"The fitted model is unstable, with a pole of size {abs(system.poles[0]):.8g}, so its "
        f"free runs grow without bound. Unless the system is unstable or integrates, {remedy}."
    ]


def _give_warnings(warnings: list[str], report: Report) -> None:
    for warning in warnings:
        warn(warning)
    if not report.converged:
        warn(
            f"The fit did not converge: {report.reason}. Raise max_iterations or the penalty, or "
            "use lookahead=0."
        )


def _estimated_logging_policy(signals: Signals, system: System) -> LinearPolicy:
    """A policy sees each observation as it is before that row's feedthrough."""
    rows = signals.departures()
    observations = signals.observations[rows] - signals.exogenous[rows] @ system.plant().direct.T
    return regress_policy(observations, signals.actions[rows])


def _initial_distribution(signals: Signals, system: System) -> tuple[Floats, Floats]:
    """The mean and covariance of the first whole state of each segment."""
    lags = system.lags
    rows = signals.departures(lags.memory)
    first_rows = rows[signals.position[rows] == lags.memory - 1]
    states = system.states(signals, first_rows, lags)
    mean = states.mean(axis=0)
    centred = states - mean
    return mean, centred.T @ centred / len(states)
