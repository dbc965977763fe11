"""Making a factored model's plan: its policy, its rule, and its held-out value."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from mcesid.base.arrays import Floats
from mcesid.base.errors import InputError, holding_warnings
from mcesid.base.kernels import make_team
from mcesid.base.progress import ProgressCallback
from mcesid.evaluation.estimates import NORMAL_95
from mcesid.evaluation.plan import NEEDS_LOGS, NOT_HELD_OUT, NOTHING_PAID
from mcesid.evaluation.plan_record import (
    BudgetUse,
    HeldOutEstimate,
    PlanBrief,
    PlanEstimate,
    RuleCost,
)
from mcesid.evaluation.pricing import Priced, PriceSearch
from mcesid.factored.batch import CodedBatch
from mcesid.factored.evaluation.diagnosis import CodedLogs
from mcesid.factored.evaluation.estimates import FactoredEstimates
from mcesid.factored.evaluation.simulator import Simulator, reward_of
from mcesid.factored.inputs import Input
from mcesid.factored.model_data import FactoredData
from mcesid.factored.planning.distilling import distilled
from mcesid.factored.planning.inputs import nested_input_sets, practice_given, state_inputs
from mcesid.factored.planning.permissions import permissions_of
from mcesid.factored.planning.plan import FactoredPlan, TreeRule
from mcesid.factored.planning.planner import FactoredPlanner, sample_size
from mcesid.factored.planning.policy import ValuePolicy
from mcesid.factored.planning.support import ActionSupport
from mcesid.factored.planning.tree import Tree, tree_inputs
from mcesid.factored.planning.trials import Candidate, Trial, Trials, as_policy, before_action
from mcesid.factored.population import Population
from mcesid.factored.refitting import refitted
from mcesid.logs.folds import split
from mcesid.specs.budget import as_budget
from mcesid.specs.policies import Policy
from mcesid.specs.question import PlanQuestion, Question, Scenario
from mcesid.specs.rewards import NO_REWARD, BatchReward

_MOST_ACTIONS = 100
# The shares of the gain that reading earlier steps must add, to a plan and to a rule for people.
_WORTH_OF_PAST = 0.05
_WORTH_OF_PAST_IN_RULE = 0.2
_CHECKED_STATES = 5000
# A judge simulates so many episodes for each that it holds, within limits on their steps.
_EPISODES_A_LOGGED = 8
_JUDGED_STEPS = 30_000, 100_000
_FEWEST_JUDGED = 400


def _uses_over(mapped: list[Input], trial: Trial) -> Floats:
    """[y, x, A]."""
    schema = trial.steps[0].schema
    sizes = [schema.variables[input_.variable].levels + 1 for input_ in mapped[::-1]]
    uses = np.zeros((*sizes, len(schema.actions)))
    for batch in trial.steps:
        batch.derive_across_columns(mapped)
        np.add.at(uses, (batch.read(mapped[1]), batch.read(mapped[0]), batch.action_positions()), 1)
    return uses[:-1, :-1]


@dataclass(frozen=True)
class _Planned:
    planner: FactoredPlanner
    states: CodedBatch
    search: PriceSearch[Candidate[ValuePolicy]]

    @classmethod
    def by(
        cls, planner: FactoredPlanner, trials: Trials, states: CodedBatch, warm_start: Floats | None
    ) -> Self:
        return cls(planner, states, planner.search(trials, states, warm_start))

    @property
    def candidate(self) -> Candidate[ValuePolicy]:
        return self.search.best.solution


class _FactoredPlanMaker:
    def __init__(
        self,
        data: FactoredData,
        question: PlanQuestion,
        logs: CodedLogs | None,
        on_progress: ProgressCallback,
    ) -> None:
        schema = data.schema
        actions = schema.combinations(schema.with_role("action"))
        if actions > _MOST_ACTIONS:
            raise InputError(
                f"A plan tries every action, and these columns make {actions:,}, past the limit of "
                f"{_MOST_ACTIONS}. Give them fewer levels with bins=."
            )
        if logs is None and question.caution > 0:
            raise InputError(NEEDS_LOGS)
        self._data = data
        self._question = question
        self._logs = logs
        self._on_progress = on_progress
        self._team = make_team(question.threads)
        self._rng = np.random.default_rng(question.seed)
        self._budget = as_budget(question.budget, schema.actions)
        self._sign = -1 if question.minimise else 1
        scenario = Scenario(question.horizon, initial=question.initial)
        self.population = Population.of(data, scenario, None if logs is None else logs.starts)
        self.population.check()
        self._scenario = replace(scenario, horizon=self.population.steps)
        reward = reward_of(schema, question.reward, self.population.steps)
        if reward is None:
            raise InputError(NO_REWARD)
        if question.reward is None and not np.any(
            schema.variables[schema.reward or 0].amounts[:-1]
        ):
            raise InputError(NOTHING_PAID)
        self._reward = reward
        self._trials = self._trials_on(self.population)
        self._practice = self._trials.run(None)
        # Finding it also shows which columns a reward's function reads.
        self._usual_value = self._practice.value
        self._logged_states = self._trials.sample(self._practice, sample_size(schema))
        self._on_the_present, self._planned = self._plans()
        self._planned.search.require_within()

    @property
    def policy(self) -> ValuePolicy:
        return self._planned.candidate.policy

    def _trials_on(self, population: Population) -> Trials:
        question = self._question
        return Trials(
            population,
            self._reward,
            question.reward is None,
            question.discount,
            self._sign,
            self._rng,
            self._team,
            self._on_progress,
        )

    def _refined(self, rough: _Planned) -> _Planned:
        """Planned again, half where current practice goes and half where the rough plan does."""
        trials = self._trials
        reached = trials.sample(rough.candidate.trial, sample_size(self._data.schema))
        states = before_action(self._logged_states + reached)
        return _Planned.by(rough.planner, trials, states, rough.search.best.prices)

    def _plans(self) -> tuple[_Planned, _Planned]:
        """The best that reads only the present step, and the best of all.

        One that reads earlier steps is harder to apply, so it must be clearly better.
        """
        data, caution, trials = self._data, self._question.caution, self._trials
        states = before_action(self._logged_states)
        permissions = permissions_of(self._question.allowed, states)
        inputs = state_inputs(data, self._reward, permissions)

        def planner_on(read: list[Input]) -> FactoredPlanner:
            practice = {}
            if caution and self._logs is not None:
                practice = practice_given(
                    read, data, self._logs.panel, self._team, self._on_progress
                )
            support = ActionSupport.of(practice, permissions, states, data.transitions, self._team)
            planner = FactoredPlanner(read, [], support, self._budget, caution)
            return planner.with_pairs(trials, states)

        present, *with_past = nested_input_sets(data.schema, inputs)
        simplest = best = self._refined(_Planned.by(planner_on(present), trials, states, None))
        for read in with_past:
            other = _Planned.by(planner_on(read), trials, best.states, best.search.best.prices)
            if self._is_clearly_better(other.candidate.trial, best.candidate.trial, _WORTH_OF_PAST):
                best = self._refined(other)
        return simplest, best

    def _is_clearly_better(self, first: Trial, second: Trial, share_of_gain: float) -> bool:
        differences = first.returns - second.returns
        error = differences.std() / math.sqrt(len(differences))
        needed = max(NORMAL_95 * error, share_of_gain * abs(first.value - self._usual_value))
        return bool(differences.mean() > needed)

    def _best_tree(self) -> tuple[Priced[Candidate[Tree]], ValuePolicy]:
        """And the policy that it was grown on."""
        simpler, best = self._on_the_present, self._planned
        plain = distilled(simpler.search.best, self._practice, self._budget)
        beats_plain = partial(
            self._is_clearly_better,
            second=plain.solution.trial,
            share_of_gain=_WORTH_OF_PAST_IN_RULE,
        )
        if best is not simpler and beats_plain(best.candidate.trial):
            with_past = distilled(best.search.best, self._practice, self._budget)
            if beats_plain(with_past.solution.trial):
                return with_past, best.candidate.policy
        return plain, simpler.candidate.policy

    def rule(self) -> TreeRule:
        priced, policy = self._best_tree()
        tree, trial = priced.solution.policy, priced.solution.trial
        is_barred = []
        for batch in self._trials.sample(trial, _CHECKED_STATES):
            errors = policy.support.errors(batch, self._team)
            is_barred.append(np.isinf(errors[range(len(batch)), batch.action_positions()]))
        mapped = self._mapped_inputs(tree)
        action_map = np.zeros((2, 0, 0, len(policy.schema.actions)))
        if mapped:
            action_map = np.array([_uses_over(mapped, self._practice), _uses_over(mapped, trial)])
        barred_share = float(np.concatenate(is_barred).mean())
        loss = self._planned.candidate.trial.value - trial.value
        cost = RuleCost(loss, priced.uses, self._budget.limits)
        return TreeRule(tree, cost, barred_share, mapped, action_map)

    def _mapped_inputs(self, tree: Tree) -> list[Input]:
        others = [input_.input for input_ in self.policy.basis.inputs]
        inputs = list(dict.fromkeys(tree_inputs(tree) + others))[:2]
        return inputs if len(inputs) == 2 else []

    def _question_for(
        self, policies: dict[str, Policy], contrast: list[float], logged: float
    ) -> Question:
        """`logged` is the number of episodes that will check it."""
        question = self._question
        length = sum(map(len, self._planned.candidate.trial.steps)) / self._practice.episodes
        fewest, most = np.divide(_JUDGED_STEPS, max(length, 1))
        return Question(
            policies,
            self._scenario,
            reward=None if question.reward is None else BatchReward(self._reward),
            discount=question.discount,
            contrasts=np.array([contrast]),
            episodes=int(max(np.clip(_EPISODES_A_LOGGED * logged, fewest, most), _FEWEST_JUDGED)),
            seed=int(self._rng.integers(2**32)),
            threads=question.threads,
        )

    def _as_policy(self, policy: ValuePolicy) -> Policy:
        return as_policy(policy.chooser(self._team))

    def estimate(self) -> PlanEstimate:
        logs = self._logs
        if logs is None:
            value, usual = self._planned.candidate.trial.value, self._usual_value
            difference = self._sign * (value - usual)
            estimate = PlanEstimate(self._sign * value, difference, None, (NOT_HELD_OUT,))
        else:
            estimate = self._cross_fitted(logs)
        question = self._question_for({"plan": self._as_policy(self.policy)}, [1.0], 0)
        with holding_warnings():
            forecast = FactoredEstimates(self._data, question, None, self._on_progress)
            if logs is not None:
                forecast.warn_of_logs(logs, estimate.margin(self._sign), self._on_progress)
        warnings = (*estimate.warnings, *forecast.warnings)
        logged_uses = self._budget.usage @ self._practice.action_counts
        uses = BudgetUse.of(self._budget, self._planned.search.best.uses, logged_uses)
        return replace(estimate, warnings=warnings, uses=uses)

    def _cross_fitted(self, logs: CodedLogs) -> PlanEstimate:
        """Each half of the episodes makes a plan, which the other half judges."""
        on_iteration = partial(self._on_progress, "fitting to half of the logs")
        halves = []
        for half in split(logs.panel.logs, 0.5, self._question.seed):
            data = refitted(self._data, half, self._team, on_iteration)
            with holding_warnings():
                coded = CodedLogs(data, half)
            # Half of one record begins in the middle of it.
            starts = coded.starts if logs.panel.logs.episodes > 1 else logs.starts
            halves.append((Population.of(data, self._scenario, starts), coded))
        answers = [
            self._judged(self._plan_of(maker[0]), *judge) for maker, judge in (halves, halves[::-1])
        ]
        return PlanEstimate.cross_fitted(
            answers,
            self._sign,
            episodes=logs.panel.logs.episodes,
            transitions=logs.panel.logs.transitions,
            horizon=self.population.steps,
        )

    def _plan_of(self, half: Population) -> ValuePolicy:
        """At every other one of the whole plan's states."""
        planner, states = self._planned.planner, self._planned.states
        support = replace(planner.support, like_steps=(planner.support.like_steps + 1) / 2)
        fewer = states.take(np.arange(0, len(states), 2))
        fewer = replace(fewer, episodes=np.arange(len(fewer)))
        prices = self._planned.search.best.prices
        search = replace(planner, support=support).search(self._trials_on(half), fewer, prices)
        return search.best.solution.policy

    def _judged(
        self, policy: ValuePolicy, population: Population, logs: CodedLogs
    ) -> HeldOutEstimate:
        policies = {"plan": self._as_policy(policy), "baseline": as_policy(None)}
        question = self._question_for(policies, [1.0, -1.0], logs.panel.logs.episodes)
        simulator = Simulator(population, question, self._on_progress)
        simulator.run_first(question.episodes, logs)
        simulator.run_rest(question.episodes)
        value, usual = simulator.checked_values[:2].tolist()
        margin = NORMAL_95 * math.sqrt(np.sum(simulator.variances()))
        return HeldOutEstimate(value, value - usual, margin)


def make_plan(
    data: FactoredData,
    question: PlanQuestion,
    logs: CodedLogs | None,
    on_progress: ProgressCallback,
) -> FactoredPlan:
    maker = _FactoredPlanMaker(data, question, logs, on_progress)
    brief = PlanBrief.of(question, maker.population.steps, data.reading)
    fingerprint = None if logs is None else logs.fingerprint
    plan = FactoredPlan(brief, maker.estimate, maker.policy, maker.rule(), fingerprint)
    _ = plan.value
    return plan
