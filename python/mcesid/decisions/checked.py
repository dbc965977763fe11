"""A policy's value checked against the logs, and its interval. docs/what-if.md has the method."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mcesid.base.arrays import AnyArray, Bools, Floats, Ints, ratio, starts_of, totals
from mcesid.base.checks import require_memory
from mcesid.base.counting import distinct
from mcesid.base.kernels import core
from mcesid.decisions.blend import Blend
from mcesid.decisions.experience import CHECK_PRIOR, Experience, Payoff
from mcesid.decisions.row_sample import RowSample
from mcesid.specs.reward_tables import SeparableReward, paid_on_ending
from mcesid.tabular.model_data import ModelData

NORMAL_95 = 1.96
_TILT = 0.1  # standard errors of the value, by which the law is moved to find its skew


@dataclass(frozen=True)
class Course:
    """A policy to follow: probabilities [1 or steps, S, A], or an action [steps, S]."""

    policy: AnyArray
    is_logged: Bools | None = None  # [S]: where it is current practice

    def under(self, experience: Experience) -> AnyArray:
        if self.is_logged is None:
            return self.policy
        return np.where(self.is_logged[:, None], experience.policy, self.policy)


@dataclass(frozen=True)
class Terms:
    """What a question holds fixed, whichever policy it is asked of."""

    payoff: Payoff
    steps: int
    discount: float
    initial: Floats | None  # None for the starts that the logs show


@dataclass(frozen=True)
class Estimate:
    value: float
    interval: tuple[float, float]
    variance: float
    row_variances: Floats  # of the sampled rows, each for all that it stands for


@dataclass(frozen=True)
class _Sweep:
    """One policy, or the difference of two, under one transition law."""

    value: float
    visits: Floats  # [rows], discounted
    first_values: Floats  # [S]
    logger_slopes: Floats | float  # [rows]
    own: Floats  # G, on the sample's own entries
    pooled: Floats

    def __sub__(self, other: "_Sweep") -> "_Sweep":
        return _Sweep(*map(operator.sub, vars(self).values(), vars(other).values()))


class Checker:
    def __init__(
        self, experience: Experience, terms: Terms, courses: Sequence[Course], team: "core.Team"
    ) -> None:
        """`courses` are the policy and any baseline."""
        self._experience, self._terms, self._courses = experience, terms, courses
        self._policies = [course.under(experience) for course in courses]
        data, steps = experience.data, terms.steps
        require_memory(
            8 * (len(courses) + 1) * (steps + 1) * len(data.states),
            f"Checking {steps:,} steps of {len(data.states):,} states",
            "Shorten the horizon, or omit logs.",
        )
        self._initial = experience.record.initial() if terms.initial is None else terms.initial
        self._blend = Blend(data, experience, CHECK_PRIOR, team)
        self._masses = [self._follow(policy) for policy in self._policies]
        self.visits = [visits for _, visits in self._masses]
        self._paid = self._blend.paid(terms.payoff, np.any(self.visits, axis=0))

    def _follow(self, policy: AnyArray) -> tuple[Floats, Floats]:
        return self._blend.chain.masses(
            policy, self._terms.steps, self._terms.discount, self._initial
        )

    def values(self) -> list[float]:
        """Of each course, without the work of an interval."""
        return [float(visits @ self._paid) for visits in self.visits]

    @cached_property
    def sample(self) -> RowSample:
        importance = np.sum(self.visits, axis=0) / np.sqrt(self._experience.visits + 1)
        return RowSample.of(self._blend, self._experience, importance)

    @cached_property
    def _rewards(self) -> list[Floats]:
        sample, payoff = self.sample, self._terms.payoff
        return [
            payoff.of_results(self._blend.data, sample.rows[own.place], own.result)
            for own in (sample.own, sample.pooled)
        ]

    @cached_property
    def _patterns(self) -> tuple[Ints, list[tuple[Ints, Ints, Bools]]]:
        """The states that entries go on from, and for each set the pattern of those that do."""
        sets, size = (self.sample.own, self.sample.pooled), len(self._initial)
        going = [own.result < size for own in sets]
        states, places = distinct(
            np.concatenate([own.result[go] for own, go in zip(sets, going, strict=True)])
        )
        columns = np.split(places, [np.count_nonzero(going[0])])
        return states, [
            (
                starts_of(np.bincount(own.place[go], minlength=len(self.sample.rows))),
                own_columns,
                go,
            )
            for own, go, own_columns in zip(sets, going, columns, strict=True)
        ]

    def _sweep(self, index: int, paid: Floats, masses: Floats, visits: Floats) -> _Sweep:
        terms, sample, policy = self._terms, self.sample, self._policies[index]
        is_logged = (
            None if self._experience.is_logging_policy_given else self._courses[index].is_logged
        )
        values, slopes = self._blend.chain.values(
            policy, terms.steps, terms.discount, paid, None if is_logged is None else masses
        )
        actions = len(self._blend.data.actions)
        state, action = np.divmod(sample.rows, actions)
        chosen = (
            policy[:, state] == action if policy.ndim == 2 else policy[: terms.steps, state, action]
        )
        (states, patterns), gains = self._patterns, []
        left = np.ascontiguousarray((terms.discount * masses[:, state] * chosen).T)
        right = np.ascontiguousarray(values[1:, states].T)
        for entries, rewards, (starts, columns, going) in zip(
            (sample.own, sample.pooled), self._rewards, patterns, strict=True
        ):
            gains.append(visits[sample.rows][entries.place] * rewards)
            gains[-1][going] += core.sampled_products(
                left, right, starts, columns, self._blend.team
            )
        of_logger = 0.0 if is_logged is None else slopes * np.repeat(is_logged, actions)
        return _Sweep(float(self._initial @ values[0]), visits, values[0].copy(), of_logger, *gains)

    @cached_property
    def sweeps(self) -> list[_Sweep]:
        found = [self._sweep(i, self._paid, *own) for i, own in enumerate(self._masses)]
        self._masses = []
        return found

    def _spread(self, chances: Floats, gains: Floats) -> tuple[Floats, Floats]:
        """For each sampled row, the mean of G and the variance that its counts leave."""
        sample, size = self.sample, len(self.sample.rows)
        place, is_move = sample.own.place, sample.own.result < 2 * len(self._initial)
        means = totals(place, chances * gains, size)
        squares = totals(place, chances * (gains - means[place]) ** 2, size)
        if (doubt := self._blend.move_doubt[sample.rows] - 1).any():
            moving = chances * is_move
            move_means = ratio(totals(place, moving * gains, size), totals(place, moving, size))
            squares += doubt * totals(place, moving * (gains - move_means[place]) ** 2, size)
        return means, squares * sample.stands_for / (self._experience.visits[sample.rows] + 1)

    def _other_variance(self, sweep: _Sweep) -> float:
        """From the starts, a learnt reward and an estimated logging policy."""
        experience, payoff = self._experience, self._terms.payoff
        variance: Any = 0.0
        if self._terms.initial is None:
            variance += (
                self._initial
                @ (sweep.first_values - sweep.value) ** 2
                / max(experience.record.episodes, 1)
            )
        if payoff.noise:
            variance += payoff.noise * np.sum(sweep.visits**2 / (payoff.seen + 1))
        if np.ndim(sweep.logger_slopes):
            policy = experience.policy
            slopes = np.reshape(sweep.logger_slopes, policy.shape)
            squares = (policy * (slopes - (policy * slopes).sum(axis=1, keepdims=True)) ** 2).sum(
                axis=1
            )
            variance += squares @ (1 / (experience.visits.reshape(policy.shape).sum(axis=1) + 1))
        return float(variance)

    def _skew(self, sweep: _Sweep, is_difference: bool, means: Floats, variance: float) -> float:
        """Half of 1.96² times the rate at which the variance grows with the value."""
        sample, blend, size = self.sample, self._blend, len(self._initial)
        own, rows = sample.own, sample.rows[sample.own.place]
        steps = _TILT * (sweep.own - means[own.place]) / (self._experience.visits[rows] + 1)
        tilted = own.chance * np.exp(np.clip(steps / math.sqrt(variance), -1, 1))
        tilted /= totals(own.place, tilted, 0)[own.place]
        change, going = (tilted - own.chance) * sample.stands_for[own.place], own.result < size
        starts = starts_of(np.bincount(rows[going], minlength=len(self._paid)))
        paid = self._paid + totals(rows, change * self._rewards[0], len(self._paid))
        with blend.changed_by(starts, own.result[going], change[going]):
            moved = self._sweep(0, paid, *self._follow(self._policies[0]))
            if is_difference:
                moved -= self._sweep(1, paid, *self._follow(self._policies[1]))
        rise = moved.value - sweep.value
        growth = self._spread(tilted, moved.own)[1].sum() - variance
        return float(NORMAL_95**2 / 2 * growth / rise) if rise > 0 else 0.0

    def estimate(self, is_difference: bool = False) -> Estimate:
        """Of the policy's value, or of that minus the baseline's."""
        sweep, sample = (
            self.sweeps[0] - self.sweeps[1] if is_difference else self.sweeps[0],
            self.sample,
        )
        means, variances = self._spread(sample.own.chance, sweep.own)
        logged, pooled = self._experience.visits[sample.rows], sample.pooled
        # Where the logs are silent, what other actions did from the state widens the interval.
        silent = totals(
            pooled.place, pooled.chance * (sweep.pooled - means[pooled.place]) ** 2, len(means)
        )
        by_row = variances + silent * sample.stands_for / ((logged + 1) * (logged + 2))
        variance = float(by_row.sum()) + self._other_variance(sweep)
        is_certain = variances.sum() <= (1e-13 * np.abs(sweep.own).max(initial=0)) ** 2
        skew = (
            0.0 if is_certain else self._skew(sweep, is_difference, means, float(variances.sum()))
        )
        near = NORMAL_95 * math.sqrt(variance)
        far = abs(skew) + math.hypot(near, skew)
        below, above = (near, far) if skew > 0 else (far, near)
        low, high = possible_totals(
            self._blend.data, self._terms.payoff, self._terms.steps, self._terms.discount
        )
        low, high = (low - high, high - low) if is_difference else (low, high)
        value = sweep.value
        return Estimate(
            value,
            (min(max(value - below, low), value), max(min(value + above, high), value)),
            variance,
            by_row,
        )


def possible_totals(
    data: ModelData, payoff: Payoff, steps: int, discount: float
) -> tuple[float, float]:
    """Bounds on what one episode can pay, which are infinite where they are not known."""
    reward, live = payoff.reward, ~data.terminal
    if payoff.noise or not steps or not isinstance(reward, SeparableReward) or not live.any():
        return -math.inf, math.inf
    may_go_on, may_end = (data.survival > 0).any(axis=0), (data.survival < 1).any(axis=0)
    rows, weights = np.flatnonzero(np.repeat(live, len(data.actions))), discount ** np.arange(steps)
    on_ending = (
        np.zeros(0) if data.endings is None else paid_on_ending(reward, rows, len(data.actions))
    )

    def most(sign: int) -> float:
        by_row, arrival = (sign * reward.for_row[live]).max(), sign * reward.on_arrival
        going = by_row + arrival[may_go_on].max(initial=arrival.min())
        last = max(
            by_row + arrival[may_end].max(initial=-math.inf),
            (sign * on_ending).max(initial=-math.inf),
        )
        ended = (
            -math.inf
            if math.isinf(last)
            else (going * (weights.cumsum() - weights) + last * weights).max()
        )
        return float(max(going * weights.sum(), ended, 0.0 if data.terminal.any() else -math.inf))

    return -most(-1), most(1)
