"""Backward induction on the worst case near each row. docs/planning.md has the method."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from mcesid.base.arrays import AnyArray, Bools, Floats, ratio
from mcesid.base.errors import InputError
from mcesid.base.kernels import make_team
from mcesid.base.progress import ProgressCallback
from mcesid.decisions.blend import Blend
from mcesid.decisions.checked import Checker, Course, Terms
from mcesid.decisions.experience import Experience, Payoff
from mcesid.logs.folds import split
from mcesid.specs.reward_tables import Reward, SeparableReward
from mcesid.tabular.fitting.refitting import refitted
from mcesid.tabular.model_data import ModelData

PLAN_PRIOR = 10.0  # imagined steps from each row that follow the model
_DOUBT = 0.75  # standard errors of a row's worth that a caution of 1 gives up
_REWARD_DOUBT = 2.0  # the same for a learnt reward
_TIE = 1e-9


def logged_visits(data: ModelData, experience: Experience | None) -> Floats:
    """[S, A]: in these logs, or else in any that the model was fitted to."""
    shape = len(data.states), len(data.actions)
    if experience is not None:
        return experience.visits.reshape(shape)
    return np.zeros(shape) if data.logged is None else data.logged.visits


@dataclass(frozen=True)
class Planner:
    reward: Reward | None  # None for the logs' own
    steps: int
    discount: float
    sign: int  # -1 to minimise
    allowed: Bools  # [S, A]
    caution: float
    threads: int | None

    def payoff(self, data: ModelData, experience: Experience | None) -> Payoff:
        if self.reward is None and experience is not None:
            return experience.learnt
        if (reward := self.reward or data.reward(None)) is None:
            raise InputError(
                "There is no reward. Pass reward=, or fit to logs that have a reward column."
            )
        return Payoff(reward)

    def _preferences(self, data: ModelData, experience: Experience | None) -> Floats:
        """[rows]: ties go to the most logged action. One logged nowhere is a last resort."""
        is_open, visits = self.allowed & ~data.terminal[:, None], logged_visits(data, experience)
        is_known = is_open & visits.any(axis=0)
        is_open = np.where(is_known.any(axis=1, keepdims=True), is_known, is_open)
        shares = (visits + ratio(visits.sum(axis=0), 2 * visits.sum())) / (
            visits.sum(axis=1, keepdims=True) + 1
        )
        return np.where(is_open, _TIE * shares, -np.inf).ravel()

    def choices(
        self, data: ModelData, experience: Experience | None, on_progress: ProgressCallback
    ) -> AnyArray:
        """[steps, S]: the action to take, or -1 in a terminal state."""
        team, preferences = make_team(self.threads), self._preferences(data, experience)
        counted = experience if self.caution > 0 else None
        payoff = self.payoff(data, counted if data.reward(None) else experience)
        values, stages = np.zeros(len(data.states)), []
        is_stationary = data.dynamics.horizon is None
        for step in [0] if is_stationary else reversed(range(self.steps)):
            on_progress("planning")
            blend = Blend(data, counted, PLAN_PRIOR, team, step)
            paid, on_arrival, on_ending = self._signed(
                blend, payoff, counted, np.isfinite(preferences)
            )
            radii = (
                None if counted is None else (_DOUBT * self.caution) ** 2 / 2 / (counted.visits + 1)
            )
            scale = max(
                np.abs(paid).max(), np.abs(on_arrival).max(), np.abs(on_ending).max(initial=0)
            )
            chosen, values = blend.chain.plan(
                self.steps if is_stationary else 1,
                self.discount,
                paid,
                on_arrival,
                blend.ending_chances,
                on_ending,
                radii,
                preferences * (scale or 1.0),
                values,
            )
            stages.append(chosen)
        return stages[0] if is_stationary else np.concatenate(stages[::-1])

    def _signed(
        self, blend: Blend, payoff: Payoff, experience: Experience | None, is_open: Bools
    ) -> tuple[Floats, Floats, Floats]:
        """What is to be maximised: for each row, on arrival, and beyond the row's on ending."""
        reward, on_ending = payoff.reward, blend.ending_values(payoff.reward)
        doubt = _REWARD_DOUBT * np.sqrt(payoff.noise / (np.zeros(len(is_open)) + payoff.seen + 1))
        if isinstance(reward, SeparableReward):
            for_row, on_arrival = reward.for_row.ravel(), reward.on_arrival
        else:
            # The backup cannot tilt such a reward, so it gives up the same to first order.
            moving, on_arrival = (
                1 - blend.ending_chances.sum(axis=1),
                np.zeros(len(blend.data.states)),
            )
            for_row = ratio(blend.of_moves(reward, is_open), moving)
            if experience is not None:
                spread = (blend.of_moves(reward, is_open, 2) - moving * for_row**2).clip(min=0)
                doubt = doubt + _DOUBT * np.sqrt(spread / (experience.visits + 1))
        paid = for_row if payoff.offsets is None else for_row + payoff.offsets
        return (
            self.sign * paid - self.caution * doubt,
            self.sign * on_arrival,
            self.sign * (on_ending - for_row[:, None]),
        )


@dataclass(frozen=True)
class Verdict:
    """A plan's worth. The gain is the difference, signed so that more is better."""

    value: float
    difference: float | None = None
    least_gain: float | None = None


def held_out_verdict(
    planner: Planner, experience: Experience, seed: int, on_progress: ProgressCallback
) -> Verdict:
    """Each half of the episodes makes a plan, which the other half judges."""
    data, record, team = experience.data, experience.record, make_team(planner.threads)
    fitting = partial(on_progress, "fitting to half of the logs")
    halves = [
        Experience(data if data.settings is None else refitted(data, half, team, fitting), half)
        for half in split(record, 0.5, seed)
    ]
    # Half of a single record begins in the middle of it.
    initial = record.initial() if record.episodes < 2 else None
    answers = []
    for maker, judge in (halves, halves[::-1]):
        courses = [
            Course(planner.choices(maker.data, maker, on_progress)),
            Course(judge.policy[None], ~data.terminal),
        ]
        on_progress("judging on the other half")
        terms = Terms(planner.payoff(judge.data, judge), planner.steps, planner.discount, initial)
        checker = Checker(judge, terms, courses, team)
        value, estimate = checker.values()[0], checker.estimate(is_difference=True)
        worst = estimate.interval[planner.sign < 0]
        answers.append((value, estimate.value, abs(estimate.value - worst)))
    value, difference, margin = np.mean(answers, axis=0).tolist()
    return Verdict(value, difference, planner.sign * difference - margin / math.sqrt(2))
