"""Robust dynamic programming: backward induction on the worst case near each row.

docs/planning.md has the method.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from mcesid.base.arrays import AnyArray, Bools, Floats, ratio
from mcesid.base.errors import InputError
from mcesid.base.kernels import make_team
from mcesid.base.progress import ProgressCallback
from mcesid.evaluation.plan import PlanEstimate
from mcesid.specs.reward_tables import RewardTable, SeparableReward
from mcesid.specs.rewards import NO_REWARD
from mcesid.tabular.evaluation.counts import RewardEstimate, TransitionCounts
from mcesid.tabular.evaluation.estimator import OffPolicyEstimator
from mcesid.tabular.evaluation.objective import Objective
from mcesid.tabular.evaluation.posterior import PosteriorMean
from mcesid.tabular.fitting.refitting import refitted
from mcesid.tabular.model_data import DiscreteData
from mcesid.tabular.policy_tables import TargetPolicy, at_step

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
        return max(float(np.abs(part).max(initial=0)) for part in parts) or 1.0


@dataclass(frozen=True)
class Planner:
    rewards: Sequence[RewardTable] | None  # None for the logs' own
    steps: int
    discount: float
    sign: int  # -1 to minimise
    allowed: Bools  # [S, A]
    caution: float
    initial: Floats | None  # None for the starts that the logs show
    threads: int | None

    def reward(self, data: DiscreteData, counts: TransitionCounts | None) -> RewardEstimate:
        if self.rewards is not None:
            return RewardEstimate(self.rewards)
        if counts is not None:
            return counts.learnt_reward(self.steps, make_team(self.threads))
        if data.learnt_reward is None:
            raise InputError(NO_REWARD)
        return RewardEstimate(data.learnt_rewards(data.learnt_reward, self.steps))

    def _cautious_rewards(
        self, data: DiscreteData, counts: TransitionCounts | None
    ) -> Sequence[RewardTable]:
        if self.rewards is not None or counts is None or not self.caution:
            return self.reward(data, counts).tables
        posterior = counts.reward_posterior(make_team(self.threads))
        charged = posterior.shifted(-self.sign * self.caution * _REWARD_CHARGE)
        return data.learnt_rewards(charged, self.steps)

    def _preferences(self, data: DiscreteData, counts: TransitionCounts | None) -> Floats:
        """[rows]: ties go to the most logged action, and the unsupported are a last resort."""
        visits = logged_visits(data, counts)
        is_open = self.allowed & ~data.terminal[:, None]
        conditions = [visits.any(axis=0)]
        if self.caution and data.practice is not None:
            is_new_state = ~visits.any(axis=1, keepdims=True)
            conditions.append((visits > 0) | is_new_state | (data.practice >= _LIKELY))
        for condition in conditions:
            is_supported = is_open & condition
            is_open = np.where(is_supported.any(axis=1, keepdims=True), is_supported, is_open)
        overall = ratio(visits.sum(axis=0), 2 * visits.sum())
        shares = (visits + overall) / (visits.sum(axis=1, keepdims=True) + 1)
        return np.where(is_open, _TIE * shares, -np.inf).ravel()

    def choices(
        self, data: DiscreteData, counts: TransitionCounts | None, on_progress: ProgressCallback
    ) -> AnyArray:
        """[steps, S]: the action to take, or -1 in a terminal state."""
        team = make_team(self.threads)
        preferences = self._preferences(data, counts)
        trusted = counts if self.caution > 0 else None
        rewards = self._cautious_rewards(data, counts)
        worst_share = self.caution / (self.caution + _ODDS_AGAINST_WORST)
        radii = None
        if trusted is not None:
            radii = (_WORTH_CHARGE * self.caution / worst_share) ** 2 / 2 / (trusted.visits + 1)

        is_stationary = data.dynamics.horizon is None and len(rewards) == 1
        values = np.zeros(len(data.states))
        stages = []
        law = None
        for step in [0] if is_stationary else reversed(range(self.steps)):
            on_progress("planning")
            if law is None or data.dynamics.horizon is not None:
                law = PosteriorMean(data, trusted, PLAN_PRIOR, team, step)
            payments = self._payments(
                law, at_step(rewards, step), trusted, np.isfinite(preferences)
            )
            chosen, values = law.chain.plan(
                self.steps if is_stationary else 1,
                self.discount,
                payments.for_row,
                payments.on_arrival,
                law.ending_probabilities,
                payments.on_ending,
                radii,
                worst_share,
                preferences * payments.scale,
                np.zeros((self.steps if is_stationary else 1, len(data.actions))),
                values,
            )
            stages.append(chosen)
        return stages[0] if is_stationary else np.concatenate(stages[::-1])

    def _payments(
        self,
        law: PosteriorMean,
        table: RewardTable,
        counts: TransitionCounts | None,
        is_open: Bools,
    ) -> _Payments:
        charge: Floats | float = 0.0
        if isinstance(table, SeparableReward):
            for_row, on_arrival = table.for_row.ravel(), table.on_arrival
        else:
            # The backup cannot tilt such a reward, so it gives up the same to first order.
            moving = 1 - law.ending_probabilities.sum(axis=1)
            for_row = ratio(law.reward_of_moves(table, is_open), moving)
            on_arrival = np.zeros(len(law.data.states))
            if counts is not None:
                squares = law.reward_of_moves(table, is_open, power=2)
                variance = (squares - moving * for_row**2).clip(min=0)
                charge = _WORTH_CHARGE * np.sqrt(variance / (counts.visits + 1))
        return _Payments(
            self.sign * for_row - self.caution * charge,
            self.sign * on_arrival,
            self.sign * (law.ending_values(table) - for_row[:, None]),
        )

    def cross_fitted(
        self, counts: TransitionCounts, seed: int, on_progress: ProgressCallback
    ) -> PlanEstimate:
        """Each half of the episodes makes a plan, which the other half judges."""
        data, team = counts.data, make_team(self.threads)
        on_iteration = partial(on_progress, "fitting to half of the logs")
        halves = []
        for half in counts.halves(seed):
            fitted = data if data.settings is None else refitted(data, half, team, on_iteration)
            halves.append(TransitionCounts(fitted, half))
        initial = self.initial
        if initial is None and counts.transitions.episodes < 2:
            initial = counts.transitions.initial()  # half of one record begins in the middle of it
        answers = [
            self._judged(maker, judge, initial, on_progress)
            for maker, judge in (halves, halves[::-1])
        ]
        value, difference, margin = np.mean(answers, axis=0).tolist()
        return PlanEstimate(value, difference, self.sign * difference - margin)

    def _judged(
        self,
        maker: TransitionCounts,
        judge: TransitionCounts,
        initial: Floats | None,
        on_progress: ProgressCallback,
    ) -> tuple[float, float, float]:
        """The value of the maker's plan, its gain on current practice, and the gain's margin."""
        planned = TargetPolicy(self.choices(maker.data, maker, on_progress))
        practice = TargetPolicy(np.zeros((1, *self.allowed.shape)), ~judge.data.terminal[None])
        on_progress("judging on the other half")
        objective = Objective(self.reward(judge.data, judge), self.steps, self.discount, initial)
        team = make_team(self.threads)
        estimator = OffPolicyEstimator(judge, objective, [planned, practice], team, True)
        contrast = estimator.contrast(np.array([1.0, -1.0]))
        side = 0 if self.sign > 0 else 1
        margin = max(
            abs(contrast.value - contrast.interval[side]), abs(contrast.one_more_step[side])
        )
        return estimator.values[0], contrast.value, margin
