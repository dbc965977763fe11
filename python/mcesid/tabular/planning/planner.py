"""Robust dynamic programming: backward induction that leans toward each row's worst case.

docs/planning.md has the method.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mcesid.base.arrays import AnyArray, Bools, Floats, ratio
from mcesid.base.errors import InputError
from mcesid.base.kernels import make_team
from mcesid.base.progress import ProgressCallback
from mcesid.evaluation.plan import require_moderate
from mcesid.evaluation.pricing import step_prices
from mcesid.specs.budget import Budget
from mcesid.specs.reward_tables import RewardTable, SeparableReward
from mcesid.specs.rewards import NO_REWARD
from mcesid.tabular.evaluation.counts import RewardEstimate, TransitionCounts
from mcesid.tabular.evaluation.posterior import PosteriorMean
from mcesid.tabular.model_data import DiscreteData
from mcesid.tabular.policy_tables import at_step

PLAN_PRIOR = 20.0  # the pseudo-count of steps from each row that follow the model
# The standard errors that a caution of 1 gives up, of a row's worth and of a learnt reward.
_WORTH_CHARGE = 0.75
_REWARD_CHARGE = 2.0
_ODDS_AGAINST_WORST = 3.0  # at a caution of 1
_LIKELY = 0.1  # under current practice, for a pair that was never logged to be open
_TIE = 1e-9


def logged_visits(data: DiscreteData, counts: TransitionCounts | None) -> Floats:
    """[S, A]: in these logs, or else in any that the model was fitted to."""
    if counts is not None:
        return counts.visit_table
    if data.logged is not None:
        return data.logged.visits
    return np.zeros((len(data.states), len(data.actions)))


@dataclass(frozen=True)
class _Payments:
    """What one step's backup maximises."""

    for_row: Floats
    on_arrival: Floats
    on_ending: Floats  # beyond the row's

    @property
    def scale(self) -> float:
        parts = self.for_row, self.on_arrival, self.on_ending
        return float(np.max([np.abs(part).max(initial=0) for part in parts])) or 1.0


@dataclass(frozen=True)
class PlanProblem:
    """What is to be planned, whichever logs the plan is made from."""

    rewards: Sequence[RewardTable] | None  # None for the logs' own
    steps: int
    discount: float
    sign: int  # -1 to minimise
    allowed: Bools  # [S, A]
    budget: Budget
    caution: float
    initial: Floats | None  # None for the starts that the logs show
    threads: int | None

    def start(self, data: DiscreteData, counts: TransitionCounts | None) -> Floats:
        if self.initial is not None:
            return self.initial
        if counts is not None and counts.transitions.is_start_known:
            return counts.live_start
        return data.start(None)

    def reward(self, data: DiscreteData, counts: TransitionCounts | None) -> RewardEstimate:
        if self.rewards is not None:
            return RewardEstimate(self.rewards)
        if counts is not None:
            return counts.learnt_reward(self.steps, make_team(self.threads))
        if data.learnt_reward is None:
            raise InputError(NO_REWARD)
        return RewardEstimate(data.learnt_rewards(data.learnt_reward, self.steps))


def _cautious_rewards(
    problem: PlanProblem, data: DiscreteData, counts: TransitionCounts | None
) -> Sequence[RewardTable]:
    if problem.rewards is not None or counts is None or not problem.caution:
        return problem.reward(data, counts).tables
    posterior = counts.reward_posterior(make_team(problem.threads))
    charged = posterior.shifted(-problem.sign * problem.caution * _REWARD_CHARGE)
    return data.learnt_rewards(charged, problem.steps)


def open_pairs(problem: PlanProblem, data: DiscreteData, visits: Floats) -> Bools:
    """[S, A]: those that are allowed and supported. The unsupported are a last resort."""
    is_open = problem.allowed & ~data.terminal[:, None]
    conditions = [visits.any(axis=0)]
    if problem.caution and data.practice is not None:
        is_new_state = ~visits.any(axis=1, keepdims=True)
        conditions.append((visits > 0) | is_new_state | (data.practice >= _LIKELY))
    for condition in conditions:
        is_supported = is_open & condition
        is_open = np.where(is_supported.any(axis=1, keepdims=True), is_supported, is_open)
    return is_open


def _preferences(problem: PlanProblem, data: DiscreteData, visits: Floats) -> Floats:
    """[rows]: ties go to the most logged action."""
    overall = ratio(visits.sum(axis=0), 2 * visits.sum())
    shares = (visits + overall) / (visits.sum(axis=1, keepdims=True) + 1)
    return np.where(open_pairs(problem, data, visits), _TIE * shares, -np.inf).ravel()


class Planner:
    """On one model and its counts, at any prices."""

    def __init__(
        self,
        problem: PlanProblem,
        data: DiscreteData,
        counts: TransitionCounts | None,
        on_progress: ProgressCallback,
    ) -> None:
        self._problem = problem
        self._data = data
        self._on_progress = on_progress
        self._team = make_team(problem.threads)
        # With no caution, the model is trusted and the counts are left out.
        self._counts = counts if problem.caution > 0 else None
        self._preferences = _preferences(problem, data, logged_visits(data, counts))
        self._rewards = _cautious_rewards(problem, data, counts)
        self._law = PosteriorMean(data, self._counts, PLAN_PRIOR, self._team)
        self._first_payments = self._payments(self._law, self._rewards[0])
        self._worst_share = problem.caution / (problem.caution + _ODDS_AGAINST_WORST)
        self._radii = None
        if self._counts is not None:
            standard_errors = _WORTH_CHARGE * problem.caution / self._worst_share
            self._radii = standard_errors**2 / 2 / (self._counts.visits + 1)

    @property
    def reward_scale(self) -> float:
        return self._first_payments.scale

    def choices(self, prices: Floats) -> AnyArray:
        """[steps, S]: the action to take, or -1 in a terminal state."""
        problem, data = self._problem, self._data
        by_step = step_prices(problem.budget, prices, problem.steps, problem.discount)
        values = np.zeros(len(data.states))
        if data.dynamics.horizon is None and len(self._rewards) == 1:
            return self._backup(self._law, self._first_payments, by_step, values)[0]
        stages = []
        for step in reversed(range(problem.steps)):
            law = self._law
            if data.dynamics.horizon is not None:
                law = PosteriorMean(data, self._counts, PLAN_PRIOR, self._team, step)
            payments = self._payments(law, at_step(self._rewards, step))
            chosen, values = self._backup(law, payments, by_step[step : step + 1], values)
            stages.append(chosen)
        return np.concatenate(stages[::-1])

    def _backup(
        self, law: PosteriorMean, payments: _Payments, prices: Floats, final_values: Floats
    ) -> tuple[AnyArray, Floats]:
        """Over as many steps as there are prices."""
        self._on_progress("planning")
        return law.chain.plan(
            len(prices),
            self._problem.discount,
            payments.for_row,
            payments.on_arrival,
            law.ending_probabilities,
            payments.on_ending,
            self._radii,
            self._worst_share,
            self._preferences,
            prices,
            final_values,
        )

    def _payments(self, law: PosteriorMean, table: RewardTable) -> _Payments:
        sign, is_open = self._problem.sign, np.isfinite(self._preferences)
        charge: Floats | float = 0.0
        if isinstance(table, SeparableReward):
            for_row, on_arrival = table.for_row.ravel(), table.on_arrival
        else:
            # The backup cannot tilt such a reward, so it gives up the same to first order.
            moving = 1 - law.ending_probabilities.sum(axis=1)
            for_row = ratio(law.reward_of_moves(table, is_open), moving)
            on_arrival = np.zeros(len(law.data.states))
            if self._counts is not None:
                squares = law.reward_of_moves(table, is_open, power=2)
                variance = (squares - moving * for_row**2).clip(min=0)
                charge = _WORTH_CHARGE * np.sqrt(variance / (self._counts.visits + 1))
        payments = _Payments(
            sign * for_row - self._problem.caution * charge,
            sign * on_arrival,
            sign * (law.ending_values(table) - for_row[:, None]),
        )
        require_moderate(payments.scale)
        return payments
