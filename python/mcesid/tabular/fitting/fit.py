"""The fit of a discrete model: a stationary one, by penalised likelihood."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mcesid.base.arrays import Floats
from mcesid.base.checks import (
    checked_lookahead,
    is_auto,
    number_in,
    require_memory,
    whole_number,
)
from mcesid.base.errors import InputError, warn
from mcesid.base.files import PathLike
from mcesid.base.kernels import core, make_team
from mcesid.base.progress import working
from mcesid.logs.imputation import imputation_notes
from mcesid.logs.logs import Logs, transitions_to_fit
from mcesid.logs.transitions import Transitions
from mcesid.optimise.newton import rough_tolerance
from mcesid.optimise.report import Report
from mcesid.spaces.labels import Label
from mcesid.specs.policies import PolicyLike
from mcesid.specs.tables import as_table_file, by_state, table_encoding
from mcesid.specs.terminal import TerminalLike
from mcesid.tabular.argument_types import FeaturesLike, SupportLike
from mcesid.tabular.endings import EndingModel
from mcesid.tabular.evaluation.counts import TransitionCounts
from mcesid.tabular.features.affinity import BYTES_A_PAIR, Similarity
from mcesid.tabular.features.terms import FeatureContext
from mcesid.tabular.fitting.candidates import ModelSelector
from mcesid.tabular.fitting.ending_fit import fit_endings
from mcesid.tabular.fitting.selection import Choice
from mcesid.tabular.fitting.solving import (
    MAX_ITERATIONS,
    PREDICTION_TOLERANCE,
    StationaryFit,
    Stopping,
)
from mcesid.tabular.importance import Reweighting, reweight
from mcesid.tabular.model import DiscreteModel, base_data
from mcesid.tabular.model_data import DiscreteData, FitSettings
from mcesid.tabular.policy_tables import markov, policy_table
from mcesid.tabular.preparation import (
    TrainingLogs,
    feature_context,
    training_logs,
    warn_of_a_thin_grid,
)

# In standard errors. Users read the θ of features that they wrote, so it must be exact.
_COEFFICIENT_TOLERANCE = 1e-6
_ROUNDING_PER_TRANSITION = 3e-10  # of a Newton step
_SHARE_OF_SAMPLING_ERROR = 0.05
# Without attributes, positions are tried for so many states. Fewer have no use for them, and more
# would need too large a table of all pairs.
_POSITIONED_STATES = range(40, 2001)
_AFFINITY_TABLES_AT_ONCE = 5
_BYTES_PER_ATTRIBUTE_PAIR = 200


def fit(
    logs: Logs,
    features: FeaturesLike = "auto",
    *,
    support: SupportLike = "auto",
    logging_policy: PolicyLike | Mapping[Label, PolicyLike] | None = None,
    target: PolicyLike | None = None,
    lookahead: int | Literal["auto"] = "auto",
    penalty: float | Sequence[float] | Mapping[str, float] | Literal["auto"] = "auto",
    attributes: ArrayLike | Mapping[Label, ArrayLike] | pd.DataFrame | PathLike | None = None,
    base: DiscreteModel | None = None,
    terminal: TerminalLike | None = None,
    max_iterations: int = MAX_ITERATIONS,
    tolerance: float | None = None,
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
) -> DiscreteModel:
    """A stationary discrete model. `mcesid.fit` calls this for the family "discrete".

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
            multinomial logistic regression. "auto" means 0 with automatic features, and with
            others chooses 0, 3 or 10 on held-out episodes.
        penalty: λ, as one number, or as one for each block of features, in order or by name.
            "auto" chooses each block's on held-out episodes.
        attributes: Numbers that describe each state, as an array `[S, d]` or as a mapping, table
            or file with a row for each state. States with similar attributes then share evidence.
            They are left out, with a note in the report, if they do not help on held-out episodes.
        base: A stationary model whose log probabilities are added to every potential, so that the
            fit corrects it.
        terminal: The states that end an episode. By default they are read from the logs.
        max_iterations: The most Newton steps in the final fit.
        tolerance: The fit ends once it has taken a Newton step no longer than this, measured in
            standard errors. With automatic features the default is 0.1 or more, and grows with
            the logs and the features. With others it is 1e-6, or more on logs so large that
            rounding would hide that.
        seed: For dealing the episodes into folds.
        threads: How many to use; by default, one for each processor.
        progress: Whether to show a progress line; by default, on a terminal.
    """
    began = time.perf_counter()
    team = make_team(threads)
    max_iterations = whole_number(max_iterations, "max_iterations")
    seed = whole_number(seed, "seed", 0)
    given_lookahead = checked_lookahead(lookahead)
    base_model = base_data(base)
    training = training_logs(
        transitions_to_fit(logs, base is None, takes_visits=target is None),
        logging_policy,
        terminal,
        base_model,
        team,
        support,
        progress,
    )
    transitions = training.transitions
    _require_room_for_lookahead(given_lookahead, transitions)
    context, base_terms = feature_context(training.spaces, support, base_model, transitions)
    if tolerance is not None:
        tolerance = number_in(tolerance, "tolerance", 0)

    is_automatic = is_auto(features) and base is None
    if is_automatic and context.support.is_full:
        warn_of_a_thin_grid(transitions)
    attributes, target = (
        as_table_file(stated, table_encoding(transitions.reading))
        for stated in (attributes, target)
    )
    similarity = _similarity(attributes, context, is_automatic, has_base=base is not None)
    weighting = _weighting(training, target)

    with working("fit", progress) as on_progress:
        endings = fit_endings(
            transitions, training.spaces.terminal, weighting.weights, seed, team, on_progress
        )
        moves = transitions.moves()
        weights = weighting.weights[transitions.is_move]
        selector = ModelSelector(
            context, moves, weights, weighting.policy, given_lookahead, seed, team, on_progress
        )
        if is_automatic and is_auto(penalty) and attributes is None:
            problem, choice = selector.automatic(similarity)
        else:
            problem, choice = selector.stated(features, base_terms, penalty, similarity)
        if tolerance is None:
            is_for_prediction = is_automatic or problem.features.has_logged_only
            tolerance = _default_tolerance(is_for_prediction, problem.features.size, weights.sum())
        stopping = Stopping(tolerance, max_iterations, partial(on_progress, "final fit"))
        stationary = problem.solve(weights, choice.settings, choice.theta, stopping)
        fitted = _FittedModel(training, weighting, endings, choice, stationary)
        log_loss = fitted.log_loss(moves)

    solution = stationary.solution
    if not solution.converged:
        warn(f"The fit did not converge: {solution.reason}. Raise max_iterations or the penalty.")
    is_penalty_shared = not (is_auto(penalty) or isinstance(penalty, Mapping) or np.ndim(penalty))
    report = fitted.report(log_loss, time.perf_counter() - began, team, is_penalty_shared)
    data = fitted.data(report, is_logging_policy_given=logging_policy is not None)
    model = DiscreteModel(data, logs)
    if training.unseen is not None:
        model._remember_counts(logs, TransitionCounts(data, transitions, unseen=training.unseen))
    return model


def _require_room_for_lookahead(lookahead: int | None, transitions: Transitions) -> None:
    """The recursion keeps a value for each state at each step."""
    size = 8 * (lookahead or 0) * len(transitions.states)
    require_memory(size, f"A lookahead of {lookahead}", "Use a shorter one.")


def _default_tolerance(is_for_prediction: bool, features: int, transitions: float) -> float:
    """Nobody reads the θ of automatic features, so they need only predict well."""
    if is_for_prediction:
        # Sampling error alone moves θ by about the root of the number of features.
        tolerance = min(
            rough_tolerance(transitions), _SHARE_OF_SAMPLING_ERROR * math.sqrt(features)
        )
        return max(tolerance, PREDICTION_TOLERANCE)
    rounding = _ROUNDING_PER_TRANSITION * transitions
    return float(np.clip(rounding, _COEFFICIENT_TOLERANCE, PREDICTION_TOLERANCE))


def _similarity(
    attributes: Any, context: FeatureContext, is_automatic: bool, has_base: bool
) -> Similarity | None:
    """What to learn similar states from, if they are to be tried."""
    states = len(context.states)
    if attributes is None:
        if is_automatic and context.support.is_full and states in _POSITIONED_STATES:
            return Similarity(np.zeros((states, 0)))
        return None
    if has_base:
        raise InputError("attributes cannot be used with a base model. Give one or the other.")
    require_memory(
        _AFFINITY_TABLES_AT_ONCE * BYTES_A_PAIR * states**2,
        f"Comparing the attributes of {states:,} states",
        "Omit attributes, or use fewer states.",
    )
    similarity = Similarity.of(by_state(attributes, context.states, "attributes"))
    width = similarity.attributes.shape[1]
    if width == 0:
        raise InputError("attributes are the same for every state. Give some that differ.")
    require_memory(
        _BYTES_PER_ATTRIBUTE_PAIR * width**2,
        f"A weight for each pair of {width:,} attributes",
        "Give fewer.",
    )
    return similarity


@dataclass(frozen=True)
class _Weighting:
    """The logs as evidence about a policy: the target if there is any, or the logging policy."""

    weights: Floats  # for each transition
    policy: Floats  # that of the recursion, [S, A]
    target: Floats | None = None
    reweighting: Reweighting | None = None


def _weighting(training: TrainingLogs, target: PolicyLike | None) -> _Weighting:
    transitions = training.transitions
    if target is None:
        return _Weighting(transitions.count, training.summary.policy)
    table = markov(policy_table(training.spaces, target, "target"))
    reweighting = reweight(transitions, training.policies, table, training.spaces)
    weights = transitions.count * reweighting.weights
    return _Weighting(weights, table.mean(axis=0), table, reweighting)


@dataclass(frozen=True)
class _FittedModel:
    """What the fit found, from which its report and the model's data are made."""

    training: TrainingLogs
    weighting: _Weighting
    endings: EndingModel
    choice: Choice
    stationary: StationaryFit

    def log_loss(self, moves: Transitions) -> float:
        """In bits a transition, on the logs as they are and with their endings."""
        transitions = self.training.transitions
        ending_nats = -(transitions.count @ self.endings.log_probabilities(transitions))
        move_nats = -(moves.entry_counts @ self.stationary.log_probabilities)
        mean_nats = (move_nats + ending_nats) / transitions.transitions
        # Rounding can take a loss of 0 just below it.
        return abs(float(mean_nats)) / math.log(2)

    def report(
        self, log_loss: float, seconds: float, team: "core.Team", is_penalty_shared: bool
    ) -> Report:
        features, solution, _, _, class_terms = self.stationary
        settings = self.choice.settings
        penalties = tuple(settings.penalties.tolist())
        if settings.class_penalties is not None:
            penalties += tuple(settings.class_penalties.tolist())
        reweighting = self.weighting.reweighting
        return Report(
            method="stationary, by penalised likelihood",
            converged=solution.converged,
            reason=solution.reason,
            iterations=len(solution.trace) - 1,
            seconds=seconds,
            trace=solution.trace,
            operator=features.layout.name,
            kernels=core.level,
            threads=team.threads,
            blocks=tuple((term.name, term.size) for term in [*features.terms, *class_terms]),
            lookahead=settings.lookahead,
            penalty=penalties[0] if is_penalty_shared or len(penalties) == 1 else penalties,
            log_loss=log_loss,
            validation=self.choice.validation,
            notes=(*imputation_notes(self.training.transitions), *self.choice.notes),
            weight_power=reweighting.power if reweighting else None,
            effective_sample_size=reweighting.effective_sample_size if reweighting else None,
        )

    def data(self, report: Report, is_logging_policy_given: bool) -> DiscreteData:
        transitions = self.training.transitions
        settings = FitSettings(
            features=replace(self.stationary.features),  # a copy, without the cached maps
            is_logging_policy_given=is_logging_policy_given,
            target=self.weighting.target,
            **vars(self.choice.settings),
        )
        return DiscreteData(
            states=transitions.states,
            actions=transitions.actions,
            dynamics=self.stationary.dynamics,
            initial=transitions.initial(),
            terminal=self.training.spaces.terminal,
            outcomes=transitions.outcomes,
            endings=self.endings,
            theta=self.stationary.solution.x,
            report=report,
            logged=self.training.summary,
            settings=settings,
        )
