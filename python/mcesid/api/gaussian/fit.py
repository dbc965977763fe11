"""`gaussian.fit`: the stationary linear model."""

import math
import time
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from mcesid.api.gaussian.model import GaussianModel
from mcesid.api.logs import Logs, moves_to_fit
from mcesid.base.arrays import Bools, Floats, Ints
from mcesid.base.checks import LONGEST_HORIZON, is_auto, number_in, one_of, whole_number
from mcesid.base.errors import InputError, warn
from mcesid.base.progress import Tick, working
from mcesid.gaussian import least_squares
from mcesid.gaussian.design import Lags, Units, factor, usable_rows, yule_walker_factor
from mcesid.gaussian.diagnostics import diagnose
from mcesid.gaussian.excitation import RANK_TOLERANCE, ROUNDING, examine
from mcesid.gaussian.least_squares import Estimate
from mcesid.gaussian.likelihood import Likelihood, chain_of_logs, chain_of_policy, choose_lookahead
from mcesid.gaussian.model_data import GaussianData
from mcesid.gaussian.policy import (
    LinearPolicy,
    checked_policy,
    given_policies,
    mean_loss,
    regress_policy,
    reweight,
)
from mcesid.gaussian.signals import Signals
from mcesid.gaussian.structure import as_mask
from mcesid.gaussian.system import System, state_layout
from mcesid.optimise.report import Report

_METHODS = {"likelihood": "least squares", "moments": "Yule-Walker"}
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


def fit(
    logs: Logs,
    *,
    lags: int | tuple[int, int] | str = (1, 1),
    delay: int = 0,
    intercept: bool = True,
    method: str = "likelihood",
    structure: Any = None,
    lookahead: int | str = "auto",
    penalty: float = 0.0,
    logging_policy: Any = None,
    target: LinearPolicy | None = None,
    max_iterations: int = 200,
    threads: int | None = None,
    progress: bool | None = None,
) -> GaussianModel:
    """A stationary linear model. docs/gaussian.md describes every keyword.

    With no `structure` and no `penalty` it is least squares, or Yule-Walker by `method="moments"`.
    """
    began, record = time.perf_counter(), moves_to_fit(logs)
    one_of(method, "method", _METHODS)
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
        weights = reweight(
            record, signals, loggers, checked_policy(target, signals.channels, "target")
        )
        signals = signals.reweighted(weights.weights)
        report = replace(
            report, weight_power=weights.power, effective_sample_size=weights.effective_sample_size
        )

    with working("fit", progress, threads or 1) as tick:
        chosen = _lags(lags, whole_number(delay, "delay", 0), bool(intercept), signals)
        usable_rows(signals, chosen, bool(intercept))
        mask = _mask(structure, chosen, bool(intercept))
        regression = _regress(signals, logged, chosen, mask, method)
        is_hidden, notes = examine(
            regression.root,
            signals,
            chosen,
            np.delete(mask[chosen.regressors : -1].any(axis=0), np.s_[chosen.regressors : -1]),
        )
        if (
            penalty == 0
            and mask[-1 - chosen.outputs : -1, : None if regression.intercept else -1].all()
        ):
            tolerance = ROUNDING if is_hidden.any() else RANK_TOLERANCE
            estimate = least_squares.solve(
                regression.root, chosen, regression.intercept, regression.samples, tolerance
            )
        else:
            estimate, report = _fit_masked(
                regression, mask, target or given, steps, limit, report, tick
            )
        units, covariance = regression.units, least_squares.floored(estimate.covariance)
        system = System(
            chosen,
            units.restore(chosen, estimate.coefficients)[None],
            units.restore_covariance(covariance)[None],
        )
        errors = np.linalg.norm(units.restore(chosen, estimate.changes, is_change=True), axis=0)
        errors[:, is_hidden] = np.inf
        diagnostics = diagnose(
            system, logged.head(max(_DIAGNOSED_ROWS, regression.rows[len(covariance)] + 2))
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
        notes=tuple(notes),
        log_loss=_training_bits(regression, estimate.coefficients, covariance),
    )
    rows = logged.departures()
    policy = given or regress_policy(logged.observations[rows], logged.actions[rows])
    mean, spread = _first_states(logged, chosen)
    return GaussianModel(
        GaussianData(
            signals.channels,
            system,
            mean,
            spread,
            report,
            policy,
            errors,
            diagnostics,
            reading=record.reading,
        )
    )


def _lags(lags: Any, delay: int, intercept: bool, signals: Signals) -> Lags:
    if is_auto(lags):
        return least_squares.choose_lags(
            signals, delay or None, intercept, Units.of(signals, intercept)
        )
    pair = tuple(lags) if isinstance(lags, tuple | list | np.ndarray) else (lags, lags)
    if len(pair) != 2:
        raise InputError(f"lags must be a number, a pair (na, nb) or 'auto', not {lags!r}.")
    na, nb = (whole_number(count, "Each of lags, unless 'auto',", 0) for count in pair)
    return Lags(len(signals.channels.outputs), len(signals.channels.inputs), na, nb, delay)


def _mask(structure: Any, lags: Lags, intercept: bool) -> Bools:
    channels = lags.outputs + lags.inputs
    places = np.append(lags.channel + channels * (lags.age < 0), channels + lags.outputs)
    mask = as_mask(structure, lags.outputs, places, channels + lags.outputs + 1)
    # With every offset free all means are matched, so that the origin does not matter.
    if not intercept or mask[-1, lags.regressors : -1].all():
        mask[-1] = mask[:, -1] = intercept
    return mask


def _regress(
    signals: Signals, logged: Signals, lags: Lags, mask: Bools, method: str
) -> _Regression:
    is_centred, rows = bool(mask[-1].all()), signals.departures(lags.memory)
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
    tick: Tick,
) -> tuple[Estimate, Report]:
    lags, units, validation = regression.lags, regression.units, {}
    if policy is not None and lags.delay == 0 and lags.na > 0:
        offset = policy.offset * regression.intercept
        chain = chain_of_policy(lags, replace(policy, offset=offset), units)
    else:
        chain = chain_of_logs(lags, regression.root, regression.intercept)
    likelihood = Likelihood(
        chain, mask, regression.root, regression.samples, float(np.sum(report.penalty or 0))
    )
    if lookahead is None and len(regression.rows) >= _FOLDS * len(mask):
        folds = [
            factor(regression.signals, lags, units, rows)
            for rows in np.array_split(regression.rows, _FOLDS)
        ]
        lookahead, nats = choose_lookahead(
            likelihood, folds, partial(tick, "choosing the lookahead")
        )
        validation = {steps: _bits(loss, regression) for steps, loss in nats.items()}
    solution = likelihood.solve(lookahead or 0, max_iterations, partial(tick, "final fit"))
    return likelihood.estimate(solution.x, lookahead or 0), replace(
        report,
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


def _bits(working_nats: float, regression: _Regression) -> float:
    return float(
        working_nats + np.log(regression.units.scale[: regression.lags.outputs]).sum()
    ) / math.log(2)


def _training_bits(regression: _Regression, coefficients: Floats, covariance: Floats) -> float:
    known, new = least_squares.split(regression.root, regression.lags, True)
    return _bits(mean_loss(new - known @ coefficients.T, covariance), regression)


def _first_states(signals: Signals, lags: Lags) -> tuple[Floats, Floats]:
    """The mean and covariance of the first whole state of each run."""
    rows = signals.departures(lags.memory)
    rows = rows[signals.position[rows] == lags.memory - 1]
    channel, age = state_layout(lags)
    states = signals.values[rows[:, None] - age, channel]
    centred = states - states.mean(axis=0)
    return states.mean(axis=0), centred.T @ centred / len(states)
