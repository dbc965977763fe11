"""Making a discrete model's plan: its choices, its stationary rule, and its held-out value."""

from dataclasses import replace
from functools import partial

import numpy as np

from mcesid.base.arrays import AnyArray, Bools, Floats
from mcesid.base.checks import require_memory
from mcesid.base.errors import InputError
from mcesid.base.kernels import make_team
from mcesid.base.progress import ProgressCallback, working
from mcesid.evaluation.plan import NEEDS_LOGS, NOT_HELD_OUT, NOTHING_PAID
from mcesid.evaluation.plan_record import (
    BudgetUse,
    HeldOutEstimate,
    PlanBrief,
    PlanEstimate,
    RuleCost,
)
from mcesid.spaces.space import Spaces
from mcesid.specs.allowed import as_allowed
from mcesid.specs.budget import as_budget
from mcesid.specs.question import PlanQuestion, Scenario
from mcesid.specs.reward_tables import calls_user
from mcesid.tabular.evaluation.counts import TransitionCounts
from mcesid.tabular.evaluation.diagnosis import CountedLogs
from mcesid.tabular.evaluation.estimator import OffPolicyEstimator
from mcesid.tabular.evaluation.objective import Objective
from mcesid.tabular.evaluation.value_warnings import ValueWarnings
from mcesid.tabular.fitting.refitting import refitted
from mcesid.tabular.model_data import DiscreteData
from mcesid.tabular.planning.budgeting import BudgetKeeper
from mcesid.tabular.planning.evaluator import PolicyEvaluator
from mcesid.tabular.planning.plan import (
    DiscretePlan,
    PlannedChoices,
    StationaryRule,
)
from mcesid.tabular.planning.planner import PLAN_PRIOR, Planner, PlanProblem, logged_visits
from mcesid.tabular.planning.stationary import RuleFinder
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
        if logs is not None:
            logs.counts.require_seen_steps("A plan")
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
            if posterior.is_always_zero:
                raise InputError(NOTHING_PAID)
        planner = Planner(problem, data, counts, on_progress)
        self._reward_scale = planner.reward_scale
        self._keeper = keeper = BudgetKeeper(problem, data, counts)
        search = keeper.search(planner.choices, self._reward_scale)
        search.require_within()
        self._planned = keeper.spend_remainder(search)
        self._logged_uses = None
        if len(problem.budget.limits) and data.practice is not None:
            self._logged_uses = keeper.uses(data.practice[None])

    @property
    def choices(self) -> AnyArray:
        return self._planned.solution

    def rule(self) -> StationaryRule:
        problem, data, counts = self.problem, self._data, self._counts
        limits, prices = problem.budget.limits, self._planned.prices
        with working("plan") as on_progress:
            finder = RuleFinder(problem, data, counts, self.choices)
            if len(limits):
                planner = Planner(problem, data, counts, on_progress)

                def solve(prices: Floats) -> AnyArray:
                    return finder.rule_of(planner.choices(prices), prices)

                search = self._keeper.search(solve, self._reward_scale, prices)
                spent = [
                    self._keeper.spend_remainder(search, backward) for backward in (False, True)
                ]
                rule = min(spent, key=lambda rule: finder.loss(rule.solution))
            else:
                rule = replace(self._planned, solution=finder.rule_of(self.choices, prices))
            cost = RuleCost(finder.loss(rule.solution), rule.uses, limits)
        return StationaryRule(rule.solution[0], cost)

    def estimate(self) -> PlanEstimate:
        with working("plan") as on_progress:
            if self._logs is None:
                estimate = self._on_the_model()
            else:
                estimate = self._cross_fitted(self._logs.counts, on_progress)
                estimate = replace(estimate, warnings=self._warnings(self._logs, on_progress))
        uses = BudgetUse.of(self.problem.budget, self._planned.uses, self._logged_uses)
        return replace(estimate, uses=uses)

    def _on_the_model(self) -> PlanEstimate:
        data = self._data
        evaluator = PolicyEvaluator(self.problem, data, None, PLAN_PRIOR)
        value = evaluator.value(self.choices)
        if data.practice is None:
            return PlanEstimate(value)
        difference = value - evaluator.value(data.practice[None])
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
        warnings = ValueWarnings(logs.counts, objective.reward, estimator, ["The plan"])
        of_interval = warnings.of_intervals(estimator, [[1.0]], [estimator.contrast(np.ones(1))])
        return (*warnings.of_values, *of_interval, *logs.memory_warnings(team))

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
        return PlanEstimate.cross_fitted(
            answers,
            self.problem.sign,
            episodes=counts.transitions.episodes,
            transitions=counts.visits.sum(),
            horizon=self.problem.steps,
        )

    def _plan_of(
        self, half: TransitionCounts, problem: PlanProblem, on_progress: ProgressCallback
    ) -> AnyArray:
        solve = Planner(problem, half.data, half, on_progress).choices
        keeper = BudgetKeeper(problem, half.data, half)
        search = keeper.search(solve, self._reward_scale, self._planned.prices)
        return keeper.spend_remainder(search).solution

    def _judged(
        self,
        maker: TransitionCounts,
        judge: TransitionCounts,
        initial: Floats | None,
        on_progress: ProgressCallback,
    ) -> HeldOutEstimate:
        problem = replace(self.problem, initial=initial)
        planned = self._plan_of(maker, problem, on_progress)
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
        return HeldOutEstimate(estimator.values[0], contrast.value, margin)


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
