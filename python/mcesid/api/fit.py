"""`mcesid.fit`: the stationary model, by penalised likelihood."""

import math
import time
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from mcesid.api.discrete import DiscreteModel, base_data
from mcesid.api.logs import Logs, record_to_fit
from mcesid.base.arrays import Floats
from mcesid.base.checks import (
    LONGEST_HORIZON,
    as_floats,
    is_auto,
    number_in,
    require_memory,
    whole_number,
)
from mcesid.base.errors import InputError, listing, warn
from mcesid.base.kernels import core, make_team
from mcesid.base.progress import Tick, working
from mcesid.optimise.report import Report, Solution
from mcesid.optimise.ridge import minimise
from mcesid.optimise.tuning import CHEAP_FEATURES, FOLD_ITERATIONS, FOLD_TOLERANCE, LEAST_GAIN
from mcesid.specs.policies import as_policy, markov
from mcesid.tabular.dynamics.markov import MarkovDynamics
from mcesid.tabular.endings import log_chances, outcome_shares, survival
from mcesid.tabular.features.automatic import automatic_terms
from mcesid.tabular.features.feature_map import compile_terms, make_feature_map
from mcesid.tabular.features.terms import Term
from mcesid.tabular.fit.ending_chances import fit_endings
from mcesid.tabular.fit.likelihood import Likelihood, as_loss
from mcesid.tabular.fit.pilot import plan
from mcesid.tabular.fit.selection import Choice, choose, is_large
from mcesid.tabular.importance import reweight
from mcesid.tabular.model_data import FitSettings, ModelData
from mcesid.tabular.preparation import feature_context, training_logs

# In standard errors. Users read their own features' θ, but only predictions of the automatic ones.
_TOLERANCE, _AUTOMATIC_TOLERANCE = 1e-6, 2e-3
_ROUNDING = 3e-10  # of the scaled gradient, for each transition


def fit(
    logs: Logs,
    features: Any = "auto",
    *,
    support: Any = "auto",
    logging_policy: Any = None,
    target: Any = None,
    lookahead: int | str = "auto",
    penalty: Any = "auto",
    base: DiscreteModel | None = None,
    terminal: Any = None,
    max_iterations: int = 3000,
    tolerance: float | None = None,
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
) -> DiscreteModel:
    """A stationary model of the system that produced the logs.

    It minimises the negative log likelihood plus ½ Σ λ θ², where T is the first step of a maximum
    causal entropy process `lookahead` + 1 steps long. docs/fitting.md describes every keyword.
    """
    began, team = time.perf_counter(), make_team(threads)
    max_iterations, seed = (
        whole_number(max_iterations, "max_iterations"),
        whole_number(seed, "seed", 0),
    )
    steps = (
        None
        if is_auto(lookahead)
        else whole_number(lookahead, "lookahead, unless 'auto',", 0, LONGEST_HORIZON)
    )
    known = base_data(base)
    training = training_logs(record_to_fit(logs, base is None), logging_policy, terminal, known)
    record, spaces = training.record, training.spaces
    require_memory(
        8 * (steps or 0) * len(record.states), f"A lookahead of {steps}", "Use a shorter one."
    )
    context, base_terms = feature_context(spaces, support, known, record)
    if tolerance is not None:
        tolerance = number_in(tolerance, "tolerance", 0)

    policy, weights, reweighting, wanted = training.summary.policy, record.count, None, None
    if target is not None:
        wanted = markov(as_policy(spaces, target, "target"))
        reweighting = reweight(record, training.policies, wanted, spaces)
        policy, weights = wanted.mean(axis=0), weights * reweighting.weights

    with working("fit", progress) as tick:
        endings = fit_endings(record, weights, seed, team, tick)
        moves, weights = record.moves(), weights[record.is_move]
        choice, least_gain = None, -math.inf

        if is_auto(features) and is_auto(penalty) and base is None and is_large(moves):
            pilot = plan(context, moves, weights, policy, steps, seed, team, tick)
            terms = automatic_terms(context, moves, pilot.omitted, with_edges=True)
            penalties = np.array([pilot.penalties.get(term.name, 1.0) for term in terms])
            choice = replace(pilot.choice, penalties=penalties)
        else:
            terms = compile_terms(features, context)
        feature_map = make_feature_map(terms, base_terms, context)
        likelihood = Likelihood(feature_map, moves, policy, team)
        if tolerance is None:
            tolerance = _default_tolerance(terms, weights)
            if choice is not None or (is_auto(features) and feature_map.size > CHEAP_FEATURES):
                least_gain = LEAST_GAIN * weights.sum()
        if choice is None:
            choice = choose(
                likelihood, moves, weights, _penalties(penalty, terms), steps, seed, tick
            )
        solution = _solve(likelihood, weights, choice, tolerance, max_iterations, least_gain, tick)
        potentials, w, _ = likelihood.look_ahead(solution.x, choice.lookahead)
        nats = moves.count @ likelihood.transition_losses(solution.x, choice.lookahead)
        nats = (nats - record.count @ log_chances(endings, record)) / record.transitions

    if not solution.converged:
        warn(f"The fit did not converge: {solution.reason}. Raise max_iterations or the penalty.")
    is_one_number = len(terms) == 1 or (not is_auto(penalty) and np.ndim(penalty) == 0)
    report = Report(
        method="stationary, by penalised likelihood",
        converged=solution.converged,
        reason=solution.reason,
        iterations=len(solution.trace) - 1,
        seconds=time.perf_counter() - began,
        trace=solution.trace,
        operator=feature_map.layout.name,
        kernels=core.level,
        threads=team.threads,
        blocks=tuple((term.name, term.size) for term in terms),
        lookahead=choice.lookahead,
        penalty=float(choice.penalties[0]) if is_one_number else tuple(choice.penalties.tolist()),
        log_loss=abs(float(nats)) / math.log(2),
        validation=choice.validation,
        weight_power=None if reweighting is None else reweighting.power,
        effective_sample_size=None if reweighting is None else reweighting.effective_sample_size,
    )
    return DiscreteModel(
        ModelData(
            states=record.states,
            actions=record.actions,
            dynamics=MarkovDynamics(feature_map.layout, potentials, w[None].copy()),
            initial=record.initial(),
            terminal=spaces.terminal,
            survival=survival(record, spaces.terminal, by_action=True),
            outcomes=record.outcomes,
            endings=endings,
            outcome_shares=outcome_shares(record),
            theta=solution.x,
            report=report,
            logged=training.summary,
            settings=FitSettings(
                replace(feature_map),
                choice.penalties,
                choice.lookahead,
                logging_policy is not None,
                wanted,
            ),
        )
    )


def _default_tolerance(terms: list[Term], weights: Floats) -> float:
    if any(term.logged_only for term in terms):
        return _AUTOMATIC_TOLERANCE
    return float(np.clip(_ROUNDING * weights.sum(), _TOLERANCE, _AUTOMATIC_TOLERANCE))


def _solve(
    likelihood: Likelihood,
    weights: Floats,
    choice: Choice,
    tolerance: float,
    max_iterations: int,
    least_gain: float,
    tick: Tick,
) -> Solution:
    counts, features = likelihood.counts(weights), likelihood.features
    penalties = choice.penalties[features.block_of_feature]

    def solve(lookahead: int, start: Floats, within: float, limit: int) -> Solution:
        loss = as_loss(likelihood, counts, lookahead)
        return minimise(
            loss, penalties, start, within, limit, partial(tick, "final fit"), least_gain
        )

    theta = np.zeros(features.size) if choice.theta is None else choice.theta
    if choice.theta is None and choice.lookahead > 0:
        # Only lookahead 0 is convex, so its solution is the safe start.
        theta = solve(0, theta, FOLD_TOLERANCE, min(max_iterations, FOLD_ITERATIONS)).x
    return solve(choice.lookahead, theta, tolerance, max_iterations)


def _penalties(penalty: Any, terms: list[Term]) -> Floats | None:
    if is_auto(penalty):
        return None
    values = as_floats(penalty, "penalty, unless 'auto',")
    if values.shape not in ((), (len(terms),)) or not (np.isfinite(values) & (values >= 0)).all():
        raise InputError(
            f"penalty must be 'auto', a finite number of at least 0, or one for each of the "
            f"{len(terms)} blocks ({listing(term.name for term in terms)}), not {penalty!r}."
        )
    return np.broadcast_to(values, len(terms)).copy()
