"""The steps of `gaussian.fit`, from logs and options to a stationary model."""

import time
from dataclasses import replace
from numbers import Integral

import numpy as np

from mcesid.base.checks import is_auto
from mcesid.base.errors import listing, warn
from mcesid.base.kernels import core, make_team
from mcesid.base.progress import ProgressCallback, working
from mcesid.gaussian.choice import ModelChoice, Structure
from mcesid.gaussian.design import Lags
from mcesid.gaussian.diagnostics import DECISIVE_P, Diagnostics, diagnose
from mcesid.gaussian.estimators import by_prediction_error, by_regression
from mcesid.gaussian.feedthrough import require_no_same_row_effect
from mcesid.gaussian.history import History
from mcesid.gaussian.logged_controller import LoggedController
from mcesid.gaussian.logging_policies import (
    given_policies,
    importance_weights,
    regress_policy,
)
from mcesid.gaussian.low_order import LowOrderModel
from mcesid.gaussian.model_data import GaussianData
from mcesid.gaussian.options import GaussianOptions, as_delays, as_orders
from mcesid.gaussian.policy import LinearPolicy, checked_policy
from mcesid.gaussian.regression import ArxRegression
from mcesid.gaussian.signals import Signals
from mcesid.gaussian.spikes import spike_warnings, without_spikes
from mcesid.gaussian.system import System, is_unstable
from mcesid.gaussian.uncertainty import UncertainSystem
from mcesid.logs.episodes import Episodes
from mcesid.optimise.report import Report

_DIAGNOSED_ROWS = 50_000
_WHITENESS_LEVEL = 0.05  # for all the outputs together


def fit_gaussian(
    episodes: Episodes, options: GaussianOptions, threads: int | None, progress: bool | None
) -> GaussianData:
    began = time.perf_counter()
    spikes = None
    if options.keep_spikes:
        logged = Signals.of(episodes)
    else:
        episodes, logged, spikes = without_spikes(episodes, bool(options.feedthrough))
    logging_policies = given_policies(episodes, options.logging_policy, logged.channels)
    given_policy = next(iter(logging_policies.values())) if len(logging_policies) == 1 else None

    target = None
    reweighting = None
    weighted = logged
    if options.target is not None:
        target = checked_policy(options.target, logged.channels, "target")
        known = episodes.known_steps().moves()
        reweighting = importance_weights(known, logged, logging_policies, target)
        weighted = logged.reweighted(reweighting.weights)

    with working("fit", progress, threads or 1) as on_progress:
        choice = _model_choice(weighted, options, make_team(threads), on_progress)
        if options.feedthrough is None and target is None and options.logging_policy is None:
            require_no_same_row_effect(choice)
        structure, advice = _structure(choice, options)
        if isinstance(structure, LowOrderModel):
            fitted = by_prediction_error(structure, logged)
        else:
            regression = ArxRegression.of(
                weighted,
                logged.weight,
                structure,
                options.intercept,
                options.structure,
                options.method,
            )
            fitted = by_regression(regression, target or given_policy, options, on_progress)
        system = fitted.estimate.system
        diagnostics = _diagnose_first_rows(system, logged)
        controlled = []
        if is_auto(options.lags):
            controlled = choice.controlled_inputs
            if choice.is_unexcited:
                fitted.standard_errors[:] = np.inf
        rival = None
        if np.isfinite(fitted.standard_errors).all():
            rival = _rival(choice, structure, system, diagnostics, is_auto(options.lags))
        # A controller sees the last reading of an output that is seldom measured.
        seen = logged if logged.is_mostly_complete else logged.held()
        logged_controller = None
        if logged.channels.inputs and given_policy is None:
            logged_controller = LoggedController.fit(seen, system.lags.feedthrough)

    warnings = fitted.warnings or _feedback_warnings(controlled)
    if spikes is not None:
        warnings += spike_warnings(spikes)
    warnings += _instability_warnings(system, options)
    _give_warnings(warnings, fitted.report, structure)
    report = replace(
        fitted.report,
        seconds=time.perf_counter() - began,
        notes=(*warnings, *fitted.report.notes, *advice),
    )
    if reweighting is not None:
        report = replace(
            report,
            weight_power=reweighting.power,
            effective_sample_size=reweighting.effective_sample_size,
        )
    return GaussianData(
        channels=logged.channels,
        system=system,
        start=History.of_starts(
            seen if system.noise_filter is None else _filled(logged), system.lags.memory
        ),
        report=report,
        policy=given_policy or _estimated_logging_policy(seen, system),
        standard_errors=fitted.standard_errors,
        diagnostics=diagnostics,
        reading=episodes.reading,
        uncertainty=fitted.estimate.uncertainty,
        rival=rival,
        is_rival_white=rival is not None and _is_white(rival.system, logged),
        logged_controller=logged_controller,
        period=episodes.period,
        spikes=spikes,
        levels=logged.levels(),
    )


def _filled(signals: Signals) -> Signals:
    """As if nothing were missing."""
    return Signals.whole(signals.channels, signals.held().values, signals.lengths)


def _model_choice(
    signals: Signals, options: GaussianOptions, team: core.Team, on_progress: ProgressCallback
) -> ModelChoice:
    names = signals.channels.exogenous
    smallest = Lags(
        outputs=len(signals.channels.outputs),
        inputs=len(names),
        na=1,
        nb=1,
        delay=0,
        feedthrough=bool(options.feedthrough and names),
    ).with_delays(as_delays(options.delay, names))
    is_plain = options.structure is None and not options.penalty and options.method == "likelihood"
    return ModelChoice(
        signals=signals,
        smallest=smallest,
        are_delays_given=not isinstance(options.delay, Integral) or any(smallest.delays),
        intercept=options.intercept,
        select=options.select,
        allows_low_order=is_plain,
        team=team,
        on_progress=on_progress,
    )


def _structure(choice: ModelChoice, options: GaussianOptions) -> tuple[Structure, list[str]]:
    """As given or as chosen, with any advice about the choice."""
    if is_auto(options.lags):
        return choice.chosen()
    na, nb = as_orders(options.lags)
    return replace(choice.smallest, na=na, nb=nb), []


def _rival(
    choice: ModelChoice,
    structure: Structure,
    system: System,
    diagnostics: Diagnostics,
    is_chosen: bool,
) -> UncertainSystem | None:
    """A covariance of coefficients assumes that the model is right, and knows nothing of its bias.

    So the bands also hold those of a model that predicts better, or nearly as well.
    """
    if not is_chosen:
        if not diagnostics.rejects_whiteness(_WHITENESS_LEVEL / system.lags.outputs):
            return None
        choice = choice.for_given_lags()
    rival = choice.rival_of(structure)
    if rival is None or choice.controlled_inputs or is_unstable(system.poles):
        return rival
    return None if is_unstable(rival.system.poles) else rival


def _is_white(system: System, signals: Signals) -> bool:
    return not _diagnose_first_rows(system, signals).rejects_whiteness(DECISIVE_P)


def _diagnose_first_rows(system: System, signals: Signals) -> Diagnostics:
    """They are enough to hold a usable transition for each output."""
    needed_rows = int(system.origins(signals)[: system.lags.outputs].max()) + 3
    return diagnose(system, signals.head(max(_DIAGNOSED_ROWS, needed_rows)))


def _feedback_warnings(controlled_inputs: list[str]) -> list[str]:
    if not controlled_inputs:
        return []
    return [
        f"The input {listing(controlled_inputs)} moved mostly in answer to the outputs, so the "
        "logs may say little about the plant. Go by the bands and intervals, and narrow them by "
        "logging with a test signal on the input or more steps in the set point."
    ]


def _instability_warnings(system: System, options: GaussianOptions) -> list[str]:
    if not is_unstable(system.poles):
        return []
    if is_auto(options.lags) and options.select == "simulation":
        remedy = "give more logs"
    else:
        remedy = "try the default lags and select"
    return [
        f"The fitted model is unstable, with a pole of size {abs(system.poles[0]):.8g}, so its "
        f"free runs grow without bound. Unless the system is unstable or integrates, {remedy}."
    ]


def _give_warnings(warnings: list[str], report: Report, structure: Structure) -> None:
    for warning in warnings:
        warn(warning)
    if report.converged:
        return
    if isinstance(structure, LowOrderModel):
        remedy = "Check the model on other logs, or give lags (--lags) for an ARX model."
    else:
        remedy = "Raise max_iterations or the penalty, or use lookahead=0."
    warn(f"The fit did not converge: {report.reason}. {remedy}")


def _estimated_logging_policy(signals: Signals, system: System) -> LinearPolicy:
    """A policy sees each observation as it is before that row's feedthrough."""
    rows = signals.departures()
    observations = (
        signals.observations[rows] - signals.exogenous[rows] @ system.realisation.direct[0].T
    )
    return regress_policy(observations, signals.actions[rows])
