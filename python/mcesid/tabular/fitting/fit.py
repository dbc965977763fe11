"""`mcesid.fit`: the stationary model, by penalised likelihood."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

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
from mcesid.base.files import PathLike
from mcesid.base.kernels import core, make_team
from mcesid.base.progress import working
from mcesid.logs.logs import Logs, transitions_to_fit
from mcesid.optimise.report import Report
from mcesid.spaces.labels import Label
from mcesid.specs.policies import PolicyLike
from mcesid.specs.tables import by_state
from mcesid.tabular.argument_types import FeaturesLike, SupportLike, TerminalLike
from mcesid.tabular.dynamics.markov import MarkovDynamics
from mcesid.tabular.features.affinity import BYTES_A_PAIR, Similarity
from mcesid.tabular.features.automatic import automatic_terms
from mcesid.tabular.features.feature_map import compile_terms, make_feature_map
from mcesid.tabular.features.terms import FeatureContext, Term
from mcesid.tabular.fitting.ending_fit import fit_endings
from mcesid.tabular.fitting.likelihood import Likelihood
from mcesid.tabular.fitting.pilot import is_large, plan
from mcesid.tabular.fitting.selection import choose
from mcesid.tabular.fitting.similarity import learn_affinity, moves_between
from mcesid.tabular.fitting.solving import MOST_ITERATIONS, PREDICTION_TOLERANCE, solve
from mcesid.tabular.importance import reweight
from mcesid.tabular.model import DiscreteModel, base_data
from mcesid.tabular.model_data import DiscreteData, FitSettings
from mcesid.tabular.policy_tables import markov, policy_table
from mcesid.tabular.preparation import feature_context, training_logs, warn_of_a_thin_grid

# In standard errors. Users read their own features' θ, but only predictions of the automatic ones.
_TOLERANCE = 1e-6
_ROUNDING = 3e-10  # of a Newton step, for each transition
# Similar states cost a table of all pairs, so past this many they are learnt only from attributes.
_MOST_SIMILAR = 2000
_TABLES_AT_ONCE, _BYTES_A_PRODUCT = 5, 200


def fit(
    logs: Logs,
    features: FeaturesLike = "auto",
    *,
    support: SupportLike = "auto",
    logging_policy: PolicyLike | Mapping[Label, PolicyLike] | None = None,
    target: PolicyLike | None = None,
    lookahead: int | Literal["auto"] = "auto",
    penalty: float | Sequence[float] | Literal["auto"] = "auto",
    attributes: ArrayLike | Mapping[Label, ArrayLike] | pd.DataFrame | PathLike | None = None,
    base: DiscreteModel | None = None,
    terminal: TerminalLike | None = None,
    max_iterations: int = MOST_ITERATIONS,
    tolerance: float | None = None,
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
) -> DiscreteModel:
    """A stationary model of the system that produced the logs.

    It minimises the negative log likelihood plus ½ Σ λ θ², where the transition law is the first
    step of a maximum causal entropy process `lookahead` + 1 steps long.

    Args:
        logs: Episodes with discrete observations and actions.
        features: "auto"; a block from `mcesid.features`; an array `[S, A, S, K]`, or `[entries, K]`
            in the order of the support; a function of the state, the action and the next state;
            or a list of those.
        support: The possible transitions. "auto" and "full" allow all of them. Otherwise it is a
            boolean array `[S, A, S]`, a sparse pattern `[S * A, S]` or a `Lattice`.
        logging_policy: The policy that chose the logged actions, or `{name: policy}` for logs read
            with `logged_by`. By default it is estimated.
        target: A policy to reweight the logs toward. It needs several episodes.
        lookahead: The number of steps that the recursion looks ahead. At 0 the model is a
            multinomial logistic regression. "auto" chooses 0, 3 or 10 on held-out episodes.
        penalty: λ, as one number or as one for each block of features. "auto" chooses each
            block's on held-out episodes.
        attributes: Numbers that describe each state, as an array `[S, d]` or as a mapping, table
            or file with a row for each state. States with similar attributes then share evidence.
            They are left out, with a note in the report, if they do not help on held-out episodes.
        base: A stationary model whose log probabilities are added to every potential, so that the
            fit corrects it.
        terminal: The states that end an episode. By default they are read from the logs.
        max_iterations: The most Newton steps in the final fit.
        tolerance: The fit ends once it has taken a Newton step no longer than this, measured in
            standard errors. By default it is 0.1 with automatic features. With others it is 1e-6,
            or more on logs so large that rounding would hide that.
        seed: For dealing the episodes into folds.
        threads: How many to use; by default, one for each processor.
        progress: Whether to show a progress line; by default, on a terminal.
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
    training = training_logs(
        transitions_to_fit(logs, base is None), logging_policy, terminal, known
    )
    record, spaces = training.transitions, training.spaces
    require_memory(
        8 * (steps or 0) * len(record.states), f"A lookahead of {steps}", "Use a shorter one."
    )
    context, base_terms = feature_context(spaces, support, known, record)
    if tolerance is not None:
        tolerance = number_in(tolerance, "tolerance", 0)

    if is_auto(features) and base is None and context.support.is_full:
        warn_of_a_thin_grid(record)
    similarity = _similarity(attributes, context, is_auto(features), base is not None)

    policy, weights, reweighting, wanted = training.summary.policy, record.count, None, None
    if target is not None:
        wanted = markov(policy_table(spaces, target, "target"))
        reweighting = reweight(record, training.policies, wanted, spaces)
        policy, weights = wanted.mean(axis=0), weights * reweighting.weights

    with working("fit", progress) as on_progress:
        endings = fit_endings(record, spaces.terminal, weights, seed, team, on_progress)
        moves, weights = record.moves(), weights[record.is_move]
        choice = None

        if (
            is_auto(features)
            and is_auto(penalty)
            and base is None
            and attributes is None
            and is_large(moves)
        ):
            pilot = plan(context, moves, weights, policy, steps, seed, team, on_progress)
            terms = automatic_terms(context, moves, pilot.omitted, with_edges=True)
            choice = pilot.choice_for(terms)
        else:
            terms = compile_terms(features, context)
        # Only a structured operator with every transition can hold an affinity.
        by_entry = attributes is not None and not context.support.is_full
        feature_map = make_feature_map(terms, base_terms, context, by_entry)
        likelihood = Likelihood(feature_map, moves, policy, team)
        if tolerance is None:
            tolerance = _default_tolerance(
                choice is not None or feature_map.has_logged_only, weights
            )
        if choice is None:
            choice = choose(
                likelihood,
                moves,
                weights,
                _penalties(penalty, terms),
                steps,
                seed,
                on_progress,
                (),
                similarity,
            )
        if choice.similarity is not None:
            affinity = learn_affinity(
                choice.similarity, moves_between(moves, weights), partial(on_progress, "final fit")
            )
            likelihood = likelihood.with_affinity(affinity, team)
            feature_map = likelihood.features
        solution = solve(
            likelihood,
            weights,
            choice.penalties,
            choice.lookahead,
            choice.theta,
            tolerance,
            max_iterations,
            partial(on_progress, "final fit"),
        )
        potentials, w, _ = likelihood.look_ahead(solution.x, choice.lookahead)
        nats = moves.count @ likelihood.transition_losses(solution.x, choice.lookahead)
        nats = (nats - record.count @ endings.log_probabilities(record)) / record.transitions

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
        notes=choice.notes,
        weight_power=None if reweighting is None else reweighting.power,
        effective_sample_size=None if reweighting is None else reweighting.effective_sample_size,
    )
    return DiscreteModel(
        DiscreteData(
            states=record.states,
            actions=record.actions,
            dynamics=MarkovDynamics(feature_map.layout, potentials, w[None].copy()),
            initial=record.initial(),
            terminal=spaces.terminal,
            outcomes=record.outcomes,
            endings=endings,
            theta=solution.x,
            report=report,
            logged=training.summary,
            settings=FitSettings(
                replace(feature_map),
                choice.penalties,
                choice.lookahead,
                logging_policy is not None,
                wanted,
                choice.similarity,
            ),
        ),
        logs,
    )


def _similarity(
    attributes: Any, context: FeatureContext, is_automatic: bool, has_base: bool
) -> Similarity | None:
    """What to learn similar states from, if they are to be tried."""
    states = len(context.states)
    if attributes is None:
        applies = is_automatic and not has_base and context.support.is_full
        return Similarity(np.zeros((states, 0))) if applies and states <= _MOST_SIMILAR else None
    if has_base:
        raise InputError("attributes cannot be used with a base model. Give one or the other.")
    require_memory(
        _TABLES_AT_ONCE * BYTES_A_PAIR * states**2,
        f"Comparing the attributes of {states:,} states",
        "Omit attributes, or use fewer states.",
    )
    similarity = Similarity.of(by_state(attributes, context.states, "attributes"))
    width = similarity.attributes.shape[1]
    if width == 0:
        raise InputError("attributes are the same for every state. Give some that differ.")
    require_memory(
        _BYTES_A_PRODUCT * width**2,
        f"A weight for each pair of {width:,} attributes",
        "Give fewer.",
    )
    return similarity


def _default_tolerance(is_automatic: bool, weights: Floats) -> float:
    if is_automatic:
        return PREDICTION_TOLERANCE
    return float(np.clip(_ROUNDING * weights.sum(), _TOLERANCE, PREDICTION_TOLERANCE))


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
