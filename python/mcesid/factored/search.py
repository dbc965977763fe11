"""Choosing one factor's terms, by stepwise selection on the marginal likelihood.

Each round refits and prunes the active set, scores the candidates, and adds the best of them.
"""

import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import entr

from mcesid.base.arrays import Ints
from mcesid.base.executor import Executor
from mcesid.base.kernels import core, make_team
from mcesid.base.progress import ProgressCallback
from mcesid.factored.active_set import ActiveSet
from mcesid.factored.admission import admissions
from mcesid.factored.bases import (
    BLOCKS,
    final_expansion,
    monotone_expansion,
    outcome_basis,
    residual_basis,
)
from mcesid.factored.candidate_scores import CandidateScores, SignificantTerm
from mcesid.factored.catalogue import TermCatalogue
from mcesid.factored.confounders import (
    WEAK_PENALTY,
    confounders_among,
    main_effects_of,
    policy_terms_in,
)
from mcesid.factored.factor import Factor, FactorTerm
from mcesid.factored.factor_specs import FactorSpec
from mcesid.factored.inputs import NEXT, RESIDUAL, Input
from mcesid.factored.panel import Panel, PanelSteps
from mcesid.factored.reading_fit import fit_reading_law
from mcesid.factored.schema import Schema
from mcesid.optimise.report import Solution

_RAMP_PENALTY = 1.0  # a standard deviation of 1
_INTERCEPT_PENALTY = 0.1  # next to none

_SEARCHED_ROWS = 2**14
_USUAL_NATS = 0.5  # of an outcome's entropy, below which more rows are searched
_MOST_DOUBLINGS = 3
_RUNNERS_UP = 96  # of the sample's last round, which then see every row
_MAX_ROUNDS = 10
_MIN_GAIN = 1e-3  # nats a row, for a round to be followed by another
_SHORTLIST = 24  # candidates that are tested for dependence at once
# An interaction with a new input is rejected if its evidence is under this share of its price.
_REJECTION_SHARE = 1 / 3

_FINEST_ADJUSTMENT = 1  # the depth of a main effect that a fit keeps against confounding
_MAX_PAIRED_INPUTS = 20  # of which every pair is tried


class Search:
    """`policy` has the factors of the actions, whose inputs are adjusted for."""

    def __init__(
        self,
        steps: PanelSteps,
        variable: int,
        spec: FactorSpec,
        policy: Mapping[int, Factor],
        catalogue: TermCatalogue,
        team: "core.Team",
        on_progress: Callable[[], None],
    ) -> None:
        on_progress()
        self._steps = steps
        self._variable = variable
        self._spec = spec
        self._team = team
        self._on_progress = on_progress
        self._schema = steps.panel.schema
        self._catalogue = catalogue
        self._expansions = catalogue.expansions
        self._main_effect_evidence: dict[Input, float] = {}  # when each was last tried
        self._rejected: set[FactorTerm] = set()  # not tried again until their inputs are in use
        self._runners_up: list[FactorTerm] = []

        reach = max(
            (input_.reach for factor in policy.values() for input_ in factor.inputs), default=0
        )
        if spec.history is not None:
            reach = min(reach, spec.history)
        confounders = confounders_among(self._allowed_inputs(reach), policy)
        self._confounders = confounders
        self._policy_terms = policy_terms_in(confounders, policy, self._expansions)

        column = self._schema.variables[variable]
        has_trend = bool(spec.monotone)
        self._law = None
        if column.is_real:
            self._law = fit_reading_law(steps, variable, spec, confounders, team, on_progress)
            steps.panel.laws[variable] = self._law
            target = Input(variable, RESIDUAL)
            outcome = residual_basis(self._law, has_trend)
        else:
            target = self._schema.target(variable)
            outcome = outcome_basis(column, self._moves_seen(), has_trend)
        self._sample = steps.sample(self._searched_rows(target, outcome.has_moves))
        self._active = ActiveSet(target, outcome, self._sample, team, on_progress)
        self._add_fixed_terms()

    def run(self) -> tuple[Factor, Solution]:
        """Terms are sought on a sample of long logs. The best of the rest then see every row."""
        self._active.refit(self._sample)
        # The past can stand in for the present, so the present is tried first.
        present = [input_ for input_ in self._allowed_inputs(0) if not self._schema.is_past(input_)]
        self._add_best(self._sample, self._untried([frozenset([input_]) for input_ in present]))
        for _ in range(_MAX_ROUNDS):
            self._active.refit(self._sample)
            gain = self._add_best(self._sample, self._candidates())
            if gain <= _MIN_GAIN * len(self._sample):
                break
        if self._sample is not self._steps:
            self._try_runners_up()
        factor, solution = self._active.final_fit(self._steps, self._adjusting_terms())
        return replace(factor, law=self._law), solution

    def _searched_rows(self, target: Input, has_moves: bool) -> int:
        """More of them where the outcome is seldom a surprise, such as a rare event."""
        outcomes = [target, target._replace(is_change=True)] if has_moves else [target]
        nats = min(
            entr(np.bincount(self._steps.read(outcome)) / len(self._steps)).sum()
            for outcome in outcomes
        )
        doublings = math.ceil(-math.log2(max(nats / _USUAL_NATS, 2.0**-_MOST_DOUBLINGS)))
        return int(_SEARCHED_ROWS * 2 ** max(doublings, 0))

    def _try_runners_up(self) -> None:
        runners_up = self._runners_up
        for _ in range(_MAX_ROUNDS):
            self._active.refit(self._steps)
            gain = self._add_best(self._steps, list(filter(self._was_never_active, runners_up)))
            if gain <= _MIN_GAIN * len(self._steps):
                return

    def _adjusting_terms(self) -> dict[FactorTerm, float]:
        """Finer terms add more noise than they remove bias, so only `checked_factor` has those."""
        confounders = list(self._confounders)
        variables = self._schema.variables
        if any(variables[input_.variable].is_running for input_ in self._active.inputs):
            # A running input grows with the step, and may have been found in the step's place.
            confounders += filter(self._schema.is_step, self._allowed_inputs(0))
        sharper = {
            term: penalty
            for term, penalty in self._policy_terms.items()
            if term.is_main_effect and term.depth <= _FINEST_ADJUSTMENT
        }
        return main_effects_of(confounders, self._expansions) | sharper

    def _allowed_inputs(self, history: int) -> list[Input]:
        return self._spec.inputs_of(self._schema, self._variable, history)

    def _moves_seen(self) -> Ints | None:
        """The logged changes of level, or None if the factor may not read its present level."""
        variable = self._schema.variables[self._variable]
        always_has_level = variable.has_next and not self._schema.may_be_empty(self._variable)
        if not always_has_level or not self._spec.allows(self._variable):
            return None
        change = self._schema.target(self._variable)._replace(is_change=True)
        codes_seen = np.flatnonzero(np.bincount(self._steps.read(change)))
        return codes_seen - (variable.levels - 1)

    def _add_fixed_terms(self) -> None:
        """The intercept, the actions' main effects, and what the user asked for."""
        active = self._active
        weak_penalties = np.full(BLOCKS, WEAK_PENALTY)
        active.add(FactorTerm(()), np.full(BLOCKS, _INTERCEPT_PENALTY), is_optional=False)
        for action in filter(self._schema.is_present_action, self._allowed_inputs(0)):
            term = FactorTerm(self._expansions.of([action]))
            state = active.add(term, weak_penalties, is_optional=False)
            # Shrinking what the action does would bias every difference toward 0.
            state.max_penalties[active.outcome.is_smooth_block] = WEAK_PENALTY
        if self._variable == self._schema.arrival_ending:
            self._add_final_levels()
        for variable, sign in self._spec.monotone.items():
            ramps = monotone_expansion(Input(variable), self._schema.variables[variable], sign)
            for depth in range(len(ramps.bases)):
                active.add_ramp(FactorTerm((ramps,), depth), _RAMP_PENALTY)
        if not isinstance(self._spec.interactions, int):
            for inputs in self._spec.interactions:
                term = FactorTerm(self._expansions.of(inputs))
                active.add(term, weak_penalties, is_optional=False)

    def _add_final_levels(self) -> None:
        """Shrunk, they would leave a part of a certain ending for other inputs to explain."""
        for input_ in self._allowed_inputs(0):
            column = self._schema.variables[input_.variable]
            if input_.lag == NEXT and not input_.is_change and column.final:
                term = FactorTerm((final_expansion(input_, column),))
                self._active.add(term, np.full(BLOCKS, _INTERCEPT_PENALTY), is_optional=False)

    def _candidates(self) -> list[FactorTerm]:
        inputs = self._allowed_inputs(
            self._spec.history_to_try(self._active.inputs, self._steps.panel.logs)
        )
        input_sets = [frozenset([input_]) for input_ in inputs]
        if self._has_room_for_interaction():
            input_sets += self._interactions_to_try(inputs)
        # One that is already active may gain another depth.
        input_sets += map(frozenset, sorted(self._active.interactions))
        return self._untried(input_sets)

    def _untried(self, input_sets: list[frozenset[Input]]) -> list[FactorTerm]:
        used_inputs = self._active.inputs
        tried = {*self._active.terms, *self._active.pruned}
        tried_or_rejected = tried | self._rejected
        candidates: list[FactorTerm] = []
        for input_set in dict.fromkeys(input_sets):
            terms = self._catalogue.terms_in(input_set, self._active.outcome.columns)
            barred = tried if used_inputs >= input_set else tried_or_rejected
            candidates += itertools.filterfalse(barred.__contains__, terms)
        return candidates

    def _interactions_to_try(self, inputs: list[Input]) -> list[frozenset[Input]]:
        """Pairs of the promising inputs, pairs with a central input, and some triples.

        The central inputs are the present level and the actions. A triple adds a promising input
        to an active pair, or to a pair of central inputs.
        """
        used_inputs = self._active.inputs
        central = [input_ for input_ in inputs if self._schema.is_central(input_, self._variable)]

        def rank(input_: Input) -> tuple[bool, bool, float]:
            evidence = self._main_effect_evidence.get(input_, 0.0)
            return input_ not in central, input_ not in used_inputs, -evidence

        promising = sorted(inputs, key=rank)[:_MAX_PAIRED_INPUTS]
        columns = [
            input_ for input_ in inputs if not self._schema.variables[input_.variable].is_running
        ]
        pairs = [*itertools.combinations(promising, 2), *itertools.product(central, columns)]
        base_pairs = [group for group in sorted(self._active.interactions) if len(group) == 2]
        base_pairs += itertools.combinations(central, 2)
        triples = [(*pair, third) for pair in base_pairs for third in promising]
        return [frozenset(group) for group in (*pairs, *triples)]

    def _was_never_active(self, term: FactorTerm) -> bool:
        return term not in self._active.terms and term not in self._active.pruned

    def _has_room_for_interaction(self) -> bool:
        limit = self._spec.interactions
        return isinstance(limit, int) and len(self._active.interactions) < limit

    def _add_best(self, steps: PanelSteps, candidates: list[FactorTerm]) -> float:
        """Adds the best of the candidates, and gives their evidence in nats."""
        if not candidates:
            return 0.0
        factor = self._active.factor()
        scores = CandidateScores(factor, candidates, steps, self._team, self._on_progress)
        self._remember(candidates, scores)
        ranking = np.argsort(scores.price - scores.evidence, kind="stable")
        self._runners_up = [candidates[index] for index in ranking[:_RUNNERS_UP]]

        ranking = ranking[scores.evidence[ranking] > scores.price[ranking]]
        significant: list[SignificantTerm] = []
        # Terms that only tell episodes apart may fill a shortlist, so others are then drawn up.
        for first in range(0, len(ranking), _SHORTLIST):
            significant += scores.significant(ranking[first : first + _SHORTLIST])
            if len(significant) >= _SHORTLIST // 2:
                break
        return self._admit(significant)

    def _remember(self, candidates: list[FactorTerm], scores: CandidateScores) -> None:
        """Notes what narrows the candidates of later rounds."""
        is_weak = scores.has_new_input & (scores.evidence < _REJECTION_SHARE * scores.price)
        self._rejected.update(itertools.compress(candidates, is_weak & (scores.orders > 1)))
        for index in np.flatnonzero(scores.orders == 1):
            term = candidates[index]
            if term.depth == 0:
                self._main_effect_evidence[term.inputs[0]] = float(scores.evidence[index])

    def _admit(self, significant: list[SignificantTerm]) -> float:
        """Adds those that there is room for, and gives the evidence for another round."""
        joining, waiting = admissions(self._schema, significant, self._active.inputs)
        evidence = sum(candidate.evidence for candidate in waiting)
        for candidate in joining:
            term = candidate.term
            needs_room = term.is_interaction and term.inputs not in self._active.interactions
            if not needs_room or self._has_room_for_interaction():
                state = self._active.add(term, candidate.penalties)
                state.price = candidate.price
                evidence += candidate.evidence
        return evidence


def _search_side_by_side(
    panel: Panel,
    specs: Mapping[int, FactorSpec],
    policy: Mapping[int, Factor],
    catalogue: TermCatalogue,
    team: "core.Team",
    on_progress: ProgressCallback,
) -> dict[int, tuple[Factor, Solution]]:
    """With a factor for every thread, each has one. Otherwise each has them all in turn."""
    variables = panel.schema.variables
    is_parallel = 1 < team.threads <= len(specs)
    search_team = make_team(1) if is_parallel else team
    with Executor(team.threads if is_parallel else 1) as executor:
        shared_progress = executor.thread_safe(on_progress)

        def search(variable: int) -> tuple[Factor, Solution]:
            steps = panel.steps_of(variable)
            progress = partial(shared_progress, variables[variable].name)
            return Search(
                steps, variable, specs[variable], policy, catalogue, search_team, progress
            ).run()

        slowest_first = sorted(specs, key=lambda index: -variables[index].levels)
        return dict(zip(slowest_first, executor.map(search, slowest_first), strict=True))


def _of_actions(schema: Schema, specs: Mapping[int, FactorSpec]) -> dict[int, FactorSpec]:
    actions = schema.with_role("action")
    return {variable: spec for variable, spec in specs.items() if variable in actions}


def search_practice(
    panel: Panel, specs: Mapping[int, FactorSpec], team: "core.Team", on_progress: ProgressCallback
) -> dict[int, Factor]:
    """The factors of the actions alone."""
    of_actions = _of_actions(panel.schema, specs)
    catalogue = TermCatalogue(panel.schema.variables)
    results = _search_side_by_side(panel, of_actions, {}, catalogue, team, on_progress)
    return {variable: results[variable][0] for variable in of_actions}


def search_each(
    panel: Panel, specs: Mapping[int, FactorSpec], team: "core.Team", on_progress: ProgressCallback
) -> tuple[dict[int, Factor], dict[int, Solution]]:
    """The logging policy comes first, since the rest adjust for what it reads."""
    of_actions = _of_actions(panel.schema, specs)
    of_the_rest = {variable: spec for variable, spec in specs.items() if variable not in of_actions}
    catalogue = TermCatalogue(panel.schema.variables)
    results = _search_side_by_side(panel, of_actions, {}, catalogue, team, on_progress)
    policy = {variable: results[variable][0] for variable in of_actions}
    results |= _search_side_by_side(panel, of_the_rest, policy, catalogue, team, on_progress)
    factors = {}
    solutions = {}
    for variable in panel.schema.order:
        factors[variable], solutions[variable] = results[variable]
    return factors, solutions
