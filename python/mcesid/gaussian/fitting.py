"""Fitting the stationary linear model."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mcesid.base.arrays import Bools, Floats, Ints, shape_of
from mcesid.base.checks import LONGEST_HORIZON, is_auto, number_in, one_of, whole_number
from mcesid.base.errors import InputError, listing, warn
from mcesid.base.progress import ProgressCallback, working
from mcesid.gaussian import least_squares
from mcesid.gaussian.design import Lags, Units, factor, usable_rows, yule_walker_factor
from mcesid.gaussian.diagnostics import diagnose
from mcesid.gaussian.excitation import RANK_TOLERANCE, ROUNDING, examine
from mcesid.gaussian.high_order import high_order_arx
from mcesid.gaussian.hints import hints
from mcesid.gaussian.least_squares import Estimate
from mcesid.gaussian.likelihood import (
    ADDED_VARIANCE,
    Likelihood,
    chain_of_logs,
    chain_of_policy,
    choose_lookahead,
)
from mcesid.gaussian.model_data import GaussianData
from mcesid.gaussian.policy import (
    LinearPolicy,
    LoggingPolicy,
    checked_policy,
    given_policies,
    mean_loss,
    regress_policy,
    reweight,
)
from mcesid.gaussian.selection import MOST_LAGS, choose_lags
from mcesid.gaussian.signals import Signals
from mcesid.gaussian.structure import as_mask
from mcesid.gaussian.system import System, grows
from mcesid.logs.episodes import Episodes
from mcesid.optimise.report import Report

_METHODS = {"likelihood": "least squares", "moments": "Yule-Walker"}
Delay = int | Sequence[int] | Mapping[str, int]

_SWAMPED = 10
_FOLDS = 5
_DIAGNOSED_ROWS = 50_000


@dataclass(frozen=True)
class _Regression:
    signals: Signals
    lags: Lags
    units: Units
    intercept: bool
    rows: Ints
    root: Floats  # root'root is E[zz'], in working units
    samples: float


def fit_data(
    record: Episodes,
    *,
    lags: int | tuple[int, int] | str,
    delay: Delay,
    select: str,
    feedthrough: bool,
    intercept: bool,
    method: str,
    structure: ArrayLike | None,
    lookahead: int | str,
    penalty: float,
    logging_policy: LoggingPolicy,
    target: LinearPolicy | None,
    max_iterations: int,
    threads: int | None,
    progress: bool | None,
) -> GaussianData:
    """`gaussian.fit` explains the keywords."""
    began = time.perf_counter()
    one_of(select, "select", MOST_LAGS)
    one_of(method, "method", _METHODS)
    if not isinstance(feedthrough, bool | np.bool_):
        raise InputError(f"feedthrough must be True or False, not {feedthrough!r}.")
    steps = (
        None
        if is_auto(lookahead)
        else whole_number(lookahead, "lookahead, unless 'auto',", 0, LONGEST_HORIZON)
    )
    penalty, limit = (
        number_in(penalty, "penalty", 0),
        whole_number(max_iterations, "max_iterations"),
    )
    logged = signals = Signals.of(record)
    loggers = given_policies(record, logging_policy, signals.channels)
    given = next(iter(loggers.values())) if len(loggers) == 1 else None
    report = Report(
        f"stationary, by {_METHODS[method]}",
        True,
        "solved directly, by QR",
        lookahead=steps or 0,
        penalty=penalty,
    )
    if target is not None:
        target = checked_policy(target, signals.channels, "target")
        weights = reweight(record, signals, loggers, target)
        signals = signals.reweighted(weights.weights)
        report = replace(
            report, weight_power=weights.power, effective_sample_size=weights.effective_sample_size
        )

    with working("fit", progress, threads or 1) as on_progress:
        chosen, advice = _lags(lags, delay, select, bool(feedthrough), bool(intercept), signals)
        usable_rows(signals, chosen, bool(intercept))
        mask = _mask(structure, chosen, bool(intercept))
        regression = _regress(signals, logged, chosen, mask, method)
        is_hidden, notes = examine(
            regression.root,
            signals,
            chosen,
            np.delete(mask[chosen.regressors : -1].any(axis=0), np.s_[chosen.regressors : -1]),
        )
        tolerance = ROUNDING if is_hidden.any() else RANK_TOLERANCE
        estimate = free = least_squares.solve(
            regression.root, chosen, regression.intercept, regression.samples, tolerance
        )
        is_free = mask[-1 - chosen.outputs : -1, : None if regression.intercept else -1].all()
        if penalty or not is_free:
            estimate, report = _fit_masked(
                regression, mask, target or given, steps, limit, report, on_progress
            )
            if penalty and report.converged:
                notes += _swamping(estimate, free)
        units, covariance = regression.units, least_squares.floored(estimate.covariance)
        system = estimate.system(chosen, units)
        uncertainty = estimate.uncertainty.restored(chosen, units)
        errors = uncertainty.standard_errors()
        errors[:, is_hidden] = np.inf
        head = logged.head(max(_DIAGNOSED_ROWS, regression.rows[len(covariance) - 1] + 3))
        diagnostics = diagnose(system, head)
        longer = None
        if not is_hidden.any():
            weighted = signals.head(len(head.values))
            longer = high_order_arx(weighted, system, regression.intercept, diagnostics)
            advice += hints(head, chosen, bool(intercept), diagnostics, is_auto(lags))

    if grows(system.poles):
        is_simulated = is_auto(lags) and select == "simulation"
        remedy = "give more logs" if is_simulated else 'try lags="auto" with select="simulation"'
        notes.append(
            f"The fitted model is unstable, with a pole of size {abs(system.poles[0]):.8g}, so its "
            f"free runs grow without bound. Unless the system is unstable or integrates, {remedy}."
        )
    for note in notes:
        warn(note)
    if not report.converged:
        warn(
            f"The fit did not converge: {report.reason}. Raise max_iterations or the penalty, or "
            "use lookahead=0."
        )
    if covariance is not estimate.covariance:
        notes.append(
            "Some noise is too small to measure. The covariance has a floor: "
            f"{least_squares.VARIANCE_FLOOR:g} of each channel's variance, and no perfect "
            "correlation."
        )
    report = replace(
        report,
        seconds=time.perf_counter() - began,
        notes=(*notes, *report.notes, *advice),
        log_loss=_training_bits(regression, estimate.coefficients, covariance),
    )
    rows = logged.departures()
    seen = logged.observations[rows] - logged.drivers[rows] @ system.plant().direct.T
    policy = given or regress_policy(seen, logged.actions[rows])
    mean, spread = _first_states(logged, system)
    return GaussianData(
        signals.channels,
        system,
        mean,
        spread,
        report,
        policy,
        errors,
        diagnostics,
        reading=record.reading,
        uncertainty=uncertainty,
        high_order=longer,
        levels=logged.levels(),
    )


def _delays(delay: Any, names: tuple[str, ...]) -> list[int]:
    if isinstance(delay, Mapping | pd.Series):
        if set(delay.keys()) != set(names):
            raise InputError(f"delay names {listing(delay.keys())}. Name each of {listing(names)}.")
        delay = [delay[name] for name in names]
    if not shape_of(delay):
        return [whole_number(delay, "delay", 0, LONGEST_HORIZON)] * len(names)
    if len(delay) != len(names):
        raise InputError(
            f"delay has {len(delay)} numbers. Give one, or one for each of {listing(names)}."
        )
    return [whole_number(own, "Each delay", 0, LONGEST_HORIZON) for own in delay]


def _lags(
    lags: Any, delay: Delay, select: str, feedthrough: bool, intercept: bool, signals: Signals
) -> tuple[Lags, list[str]]:
    """With any notes on their choice."""
    names = signals.channels.drivers
    least = Lags(len(signals.channels.outputs), len(names), 1, 1, 0, feedthrough and bool(names))
    least = least.with_delays(_delays(delay, names))
    if is_auto(lags):
        is_given = not isinstance(delay, Integral) or any(least.delays)
        return choose_lags(signals, least, intercept, select, is_given)
    pair = tuple(lags) if isinstance(lags, tuple | list | np.ndarray) else (lags, lags)
    if len(pair) != 2:
        raise InputError(f"lags must be a number, a pair (na, nb) or 'auto', not {lags!r}.")
    na, nb = (whole_number(count, "Each of lags, unless 'auto',", 0) for count in pair)
    return replace(least, na=na, nb=nb), []


def _mask(structure: Any, lags: Lags, intercept: bool) -> Bools:
    channels = lags.outputs + lags.inputs
    places = np.append(lags.channel[: lags.regressors], channels + np.arange(lags.outputs + 1))
    mask = as_mask(structure, lags.outputs, places, channels + lags.outputs + 1)
    # With every offset free all means are matched, so that the origin does not matter.
    if not intercept or mask[-1, lags.regressors : -1].all():
        mask[-1] = mask[:, -1] = intercept
    return mask


def _regress(
    signals: Signals, logged: Signals, lags: Lags, mask: Bools, method: str
) -> _Regression:
    is_centred, rows = bool(mask[-1].all()), lags.rows(signals)
    if method == "moments":
        root, units = yule_walker_factor(signals, lags, is_centred)
    else:
        units = Units.of(signals, is_centred)
        root = factor(signals, lags, units, rows)
    weight = signals.weight[rows]
    samples = weight.sum() ** 2 / (weight**2 / logged.weight[rows]).sum()
    intercept = bool(mask[-1, lags.regressors : -1].any())
    return _Regression(
        signals, lags, units, intercept, rows, root / np.linalg.norm(root[:, -1]), float(samples)
    )


def _fit_masked(
    regression: _Regression,
    mask: Bools,
    policy: LinearPolicy | None,
    lookahead: int | None,
    max_iterations: int,
    report: Report,
    on_progress: ProgressCallback,
) -> tuple[Estimate, Report]:
    lags, units, validation = regression.lags, regression.units, {}
    is_prompt = lags.delay == 0 and not lags.feedthrough and lags.na > 0
    if policy is not None and is_prompt and len(policy.gain) == lags.inputs:
        offset = policy.offset * regression.intercept
        chain = chain_of_policy(lags, replace(policy, offset=offset), units)
    else:
        chain = chain_of_logs(lags, regression.root, regression.intercept)
    likelihood = Likelihood(
        chain, mask, regression.root, regression.samples, float(np.sum(report.penalty or 0))
    )
    is_chosen, notes = lookahead is None, []
    if is_chosen and len(regression.rows) >= _FOLDS * len(mask):
        folds = [
            factor(regression.signals, lags, units, rows)
            for rows in np.array_split(regression.rows, _FOLDS)
        ]
        lookahead, nats = choose_lookahead(
            likelihood, folds, partial(on_progress, "choosing the lookahead")
        )
        validation = {steps: _bits(loss, regression) for steps, loss in nats.items()}
    solution = likelihood.solve(lookahead or 0, max_iterations, partial(on_progress, "final fit"))
    if is_chosen and lookahead and not solution.converged:
        # Only lookahead 0 is convex. On nearly noise-free logs the others creep along a boundary.
        notes.append(f"A lookahead of {lookahead} did not converge, so the fit has none.")
        lookahead, solution = (
            0,
            likelihood.solve(0, max_iterations, partial(on_progress, "final fit")),
        )
    return likelihood.estimate(solution.x, lookahead or 0), replace(
        report,
        notes=tuple(notes),
        method="stationary, by penalised likelihood"
        if report.penalty
        else "stationary, by likelihood under a mask",
        converged=solution.converged,
        reason=solution.reason,
        iterations=len(solution.trace) - 1,
        trace=solution.trace,
        lookahead=lookahead or 0,
        validation=validation,
    )


def _swamping(penalised: Estimate, free: Estimate) -> list[str]:
    """The penalty falls on the precision too, which is huge for nearly noise-free logs."""
    least = free.covariance.diagonal().clip(min=ADDED_VARIANCE)
    inflation = math.sqrt((penalised.covariance.diagonal() / least).max())
    if inflation < _SWAMPED:
        return []
    return [
        f"The penalty overwhelms these logs: the model's noise is {inflation:.3g} times that of "
        "least squares. Use a far smaller penalty, or none."
    ]


def _bits(working_nats: float, regression: _Regression) -> float:
    return float(
        working_nats + np.log(regression.units.scale[: regression.lags.outputs]).sum()
    ) / math.log(2)


def _training_bits(regression: _Regression, coefficients: Floats, covariance: Floats) -> float:
    known, new = least_squares.split(regression.root, regression.lags, True)
    return _bits(mean_loss(new - known @ coefficients.T, covariance), regression)


def _first_states(signals: Signals, system: System) -> tuple[Floats, Floats]:
    """The mean and covariance of the first whole state of each run."""
    lags = system.lags
    rows = signals.departures(lags.memory)
    states = system.states(signals, rows[signals.position[rows] == lags.memory - 1], lags)
    centred = states - states.mean(axis=0)
    return states.mean(axis=0), centred.T @ centred / len(states)
