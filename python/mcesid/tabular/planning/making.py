"""Making a discrete model's plan: its choices, its stationary rule, and its held-out value."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from mcesid.base.arrays import AnyArray, Bools, Floats
from mcesid.base.checks import require_memory
from mcesid.base.errors import InputError
from mcesid.base.kernels import make_team
from mcesid.base.progress import ProgressCallback, working
from mcesid.evaluation.plan import NEEDS_LOGS, NOT_HELD_OUT, NOTHING_PAID
from mcesid.evaluation.plan_record import BudgetUse, PlanBrief, PlanEstimate
from mcesid.evaluation.pricing import FULL_USE, PriceSearch, is_within
from mcesid.spaces.space import Spaces
from mcesid.specs.allowed import as_allowed
from mcesid.specs.budget import as_budget
from mcesid.specs.question import PlanQuestion, Scenario
from mcesid.specs.reward_tables import calls_user
from mcesid.tabular.evaluation.counts import CHECK_PRIOR, TransitionCounts
from mcesid.tabular.evaluation.diagnosis import CountedLogs
from mcesid.tabular.evaluation.doubts import Doubts
from mcesid.tabular.evaluation.estimates import ForwardPass
from mcesid.tabular.evaluation.estimator import OffPolicyEstimator
from mcesid.tabular.evaluation.objective import Objective
from mcesid.tabular.evaluation.posterior import PosteriorMean
from mcesid.tabular.fitting.refitting import refitted
from mcesid.tabular.model_data import DiscreteData
from mcesid.tabular.planning.plan import (
    DiscretePlan,
    PlannedChoices,
    StationaryRule,
    one_hot_choices,
)
from mcesid.tabular.planning.planner import PLAN_PRIOR, Planner, PlanProblem, logged_visits
from mcesid.tabular.policy_tables import TargetPolicy
from mcesid.tabular.rewards import tabulate_reward

# Steps times pairs. Judging a larger plan takes minutes, so it waits until its value is asked for.
_JUDGED_AT_ONCE = 50_000_000


def _allowed_actions(data: DiscreteData, allowed: object) -> Bools:
    mask = as_allowed(allowed, data)
    is_stuck = ~(mask & data.is_logged_action).any(axis=1) & ~data.terminal
    if is_stuck.any():
        raise InputError(
            f"allowed leaves state {data.states.text(int(is_stuck.argmax()))} no action that "
            "was ever logged. Allow one there."
        )
    return mask


class _Outlook:
    """What policies do on one model, with any logs' counts. It flatters one that was made on it.

    A policy is an action [steps or 1, S], or else probabilities [1, S, A].
    """

    def __init__(
        self,
        problem: PlanProblem,
        data: DiscreteData,
        counts: TransitionCounts | None,
        prior: float,
    ) -> None:
        self._problem = problem
        self._data = data
        self._counts = counts
        self._team = make_team(problem.threads)
        self._initial = data.start(None) if problem.initial is None else problem.initial
        self._law = PosteriorMean(data, counts, prior, self._team)

    def _for_each_step(self, policy: AnyArray) -> AnyArray:
        shape = self._problem.steps, len(self._data.states)
        return np.broadcast_to(policy, shape) if policy.ndim == 2 else policy

    def _forward_pass(self, policy: AnyArray) -> ForwardPass:
        """For a model that varies with time."""
        data, problem = self._data, self._problem
        if policy.ndim == 2:
            policy = one_hot_choices(policy, len(data.actions))
        rollout = data.rollout(policy * ~data.terminal[:, None], self._initial, problem.steps)
        tables = problem.reward(data, self._counts).tables
        return ForwardPass(data, rollout, tables, problem.discount, self._team)

    def visits(self, policy: AnyArray, discount: float) -> Floats:
        """[S, A]."""
        policy, steps = self._for_each_step(policy), self._problem.steps
        visits = self._law.chain.masses(policy, steps, discount, self._initial)[1]
        return visits.reshape(len(self._data.states), -1)

    def action_counts(self, policy: AnyArray) -> Floats:
        is_stationary = self._data.dynamics.horizon is None
        visits = self.visits(policy, 1.0) if is_stationary else self._forward_pass(policy).visits
        return np.asarray(visits.sum(axis=0))

    def value(self, policy: AnyArray) -> float:
        problem = self._problem
        if self._data.dynamics.horizon is not None:
            return self._forward_pass(policy).value
        visits = self.visits(policy, problem.discount).ravel()
        rewards = self._law.expected_rewards(problem.reward(self._data, self._counts), visits > 0)
        if len(rewards) == 1:
            return float(visits @ rewards[0])
        policy = self._for_each_step(policy)
        values, _ = self._law.chain.values(policy, problem.steps, problem.discount, rewards, None)
        return float(self._initial @ values[0])


class _BudgetedChoices:
    """The policy that `solve` gives at the least prices, with what is left of the budget spent."""

    def __init__(
        self,
        problem: PlanProblem,
        data: DiscreteData,
        counts: TransitionCounts | None,
        solve: Callable[[Floats], AnyArray],
        first_prices: Floats | float,
    ) -> None:
        self._budget = budget = problem.budget
        if len(budget.limits):
            self.action_counts = _Outlook(problem, data, counts, CHECK_PRIOR).action_counts
        self.search = PriceSearch(
            budget, solve, lambda policy: self.action_counts(policy), first_prices
        )
        self.choices, self.uses = self.search.best.policy, self.search.best.uses
        if self.search.too_cheap is not None and is_within(budget, self.uses):
            self._spend_the_rest(self.search.too_cheap)

    def _spend_the_rest(self, lavish: AnyArray) -> None:
        """Use jumps at a price where choices tie, so some of those are made the dearer way."""
        budget, thrifty = self._budget, self.choices
        ties = np.flatnonzero(lavish != thrifty)
        low, high = 0, len(ties)
        while high - low > 1 and not (self.uses >= FULL_USE * budget.limits).any():
            middle = (low + high) // 2
            mixed = thrifty.copy()
            mixed.flat[ties[:middle]] = lavish.flat[ties[:middle]]
            uses = budget.usage @ self.action_counts(mixed)
            if is_within(budget, uses):
                low, self.choices, self.uses = middle, mixed, uses
            else:
                high = middle


class _PlanMaker:
    def __init__(
        self,
        data: DiscreteData,
        question: PlanQuestion,
        logs: CountedLogs | None,
        on_progress: ProgressCallback,
    ) -> None:
        steps = data.steps(Scenario(question.horizon))
        if logs is None and question.caution > 0 and data.settings is not None:
            raise InputError(NEEDS_LOGS)
        require_memory(
            8 * steps * len(data.states), f"A plan of {steps:,} steps", "Shorten the horizon."
        )
        self._data = data
        self._logs = logs
        self._seed = question.seed
        self._counts = counts = None if logs is None else logs.counts
        allowed = _allowed_actions(data, question.allowed)
        rewards = None if question.reward is None else tabulate_reward(data, question.reward, steps)
        initial = data.start(question.initial)
        self.problem = problem = PlanProblem(
            rewards=rewards,
            steps=steps,
            discount=question.discount,
            sign=-1 if question.minimise else 1,
            allowed=allowed,
            budget=as_budget(question.budget, data.actions),
            caution=question.caution,
            initial=None if question.initial is None else initial,
            threads=question.threads,
        )
        if rewards is None and counts is not None:
            posterior = counts.reward_posterior(make_team(problem.threads))
            if posterior.is_nothing:
                raise InputError(NOTHING_PAID)
        planner = Planner(problem, data, counts, on_progress)
        planned = _BudgetedChoices(problem, data, counts, planner.choices, planner.reward_scale)
        planned.search.require_within()
        self.choices, self._uses = planned.choices, planned.uses
        self._prices = planned.search.best.prices
        self._first_prices = np.where(self._prices > 0, self._prices, planner.reward_scale)

    def rule(self) -> StationaryRule:
        """The better of the first step's choices and each state's commonest."""
        problem, data, counts = self.problem, self._data, self._counts
        outlook = _Outlook(problem, data, counts, PLAN_PRIOR)

        def rule_of(choices: AnyArray) -> AnyArray:
            visits = outlook.visits(choices, problem.discount)
            commonest = np.where(visits.max(axis=1) > 0, visits.argmax(axis=1), choices[0])
            rules = [choices[:1], commonest[None].astype(choices.dtype)]
            return max(rules, key=lambda rule: problem.sign * outlook.value(rule))

        with working("plan", progress=None) as on_progress:
            if len(problem.budget.limits):
                planner = Planner(problem, data, counts, on_progress)

                def solve(prices: Floats) -> AnyArray:
                    return rule_of(planner.choices(prices))

                budgeted = _BudgetedChoices(problem, data, counts, solve, self._first_prices)
                rule, uses = budgeted.choices, budgeted.uses
            else:
                rule, uses = rule_of(self.choices), np.zeros(0)
            loss = problem.sign * (outlook.value(self.choices) - outlook.value(rule))
        return StationaryRule(rule[0], loss, uses)

    def estimate(self) -> PlanEstimate:
        data, budget = self._data, self.problem.budget
        with working("plan", progress=None) as on_progress:
            if self._logs is None:
                estimate = self._on_the_model()
            else:
                estimate = self._cross_fitted(self._logs.counts, on_progress)
                estimate = replace(estimate, warnings=self._warnings(self._logs, on_progress))
            logged_uses = None
            if len(budget.limits) and data.practice is not None:
                outlook = _Outlook(self.problem, data, self._counts, CHECK_PRIOR)
                logged_uses = budget.usage @ outlook.action_counts(data.practice[None])
        return replace(estimate, uses=BudgetUse.of(budget, self._uses, logged_uses))

    def _on_the_model(self) -> PlanEstimate:
        data, outlook = self._data, _Outlook(self.problem, self._data, None, PLAN_PRIOR)
        value = outlook.value(self.choices)
        if data.practice is None:
            return PlanEstimate(value)
        difference = value - outlook.value(data.practice[None])
        warnings = () if data.settings is None else (NOT_HELD_OUT,)
        return PlanEstimate(value, difference, None, warnings)

    def _objective(self, counts: TransitionCounts, initial: Floats | None) -> Objective:
        problem = self.problem
        reward = problem.reward(counts.data, counts)
        return Objective(reward, problem.steps, problem.discount, initial)

    def _warnings(self, logs: CountedLogs, on_progress: ProgressCallback) -> tuple[str, ...]:
        """Those that a forecast of the plan would give."""
        on_progress("checking the evidence")
        team = make_team(self.problem.threads)
        objective = self._objective(logs.counts, self.problem.initial)
        estimator = OffPolicyEstimator(logs.counts, objective, [TargetPolicy(self.choices)], team)
        doubts = Doubts(logs.counts, objective.reward, estimator, ["The plan"])
        of_interval = doubts.of_intervals(estimator, [[1.0]], [estimator.contrast(np.ones(1))])
        return (*doubts.of_values, *of_interval, *logs.memory_warnings(team))

    def _cross_fitted(
        self, counts: TransitionCounts, on_progress: ProgressCallback
    ) -> PlanEstimate:
        """Each half of the episodes makes a plan, which the other half judges."""
        data, team = counts.data, make_team(self.problem.threads)
        on_iteration = partial(on_progress, "fitting to half of the logs")
        halves = []
        for half in counts.halves(self._seed):
            fitted = data if data.settings is None else refitted(data, half, team, on_iteration)
            halves.append(TransitionCounts(fitted, half))
        initial = self.problem.initial
        if initial is None and counts.transitions.episodes < 2:
            initial = counts.transitions.initial()  # half of one record begins in the middle of it
        answers = [
            self._judged(maker, judge, initial, on_progress)
            for maker, judge in (halves, halves[::-1])
        ]
        return PlanEstimate.cross_fitted(answers, self.problem.sign)

    def _judged(
        self,
        maker: TransitionCounts,
        judge: TransitionCounts,
        initial: Floats | None,
        on_progress: ProgressCallback,
    ) -> tuple[float, float, float]:
        """The value of the maker's plan, its gain on current practice, and the gain's margin."""
        problem = replace(self.problem, initial=initial)
        solve = Planner(problem, maker.data, maker, on_progress).choices
        planned = _BudgetedChoices(problem, maker.data, maker, solve, self._first_prices).choices
        del solve
        practice = TargetPolicy(np.zeros((1, *problem.allowed.shape)), ~judge.data.terminal[None])
        on_progress("judging on the other half")
        estimator = OffPolicyEstimator(
            judge,
            self._objective(judge, initial),
            [TargetPolicy(planned), practice],
            make_team(problem.threads),
            tries_rare_steps=True,
        )
        contrast = estimator.contrast(np.array([1.0, -1.0]))
        side = 0 if problem.sign > 0 else 1
        margin = max(
            abs(contrast.value - contrast.interval[side]), abs(contrast.one_more_step[side])
        )
        return estimator.values[0], contrast.value, margin


def make_plan(
    data: DiscreteData,
    question: PlanQuestion,
    logs: CountedLogs | None,
    on_progress: ProgressCallback,
) -> DiscretePlan:
    maker = _PlanMaker(data, question, logs, on_progress)
    problem, counts = maker.problem, None if logs is None else logs.counts
    choices = PlannedChoices(
        Spaces(data.states, data.actions, data.terminal),
        maker.choices,
        logged_visits(data, counts),
        None if counts is None else counts.fingerprint,
    )
    brief = PlanBrief.of(question, problem.steps, data.reading)
    plan = DiscretePlan(brief, maker.estimate, choices, maker.rule)
    cannot_wait = calls_user(problem.rewards or [])
    if cannot_wait:
        _ = plan.table_loss
    if cannot_wait or problem.steps * problem.allowed.size <= _JUDGED_AT_ONCE:
        _ = plan.value
    return plan
