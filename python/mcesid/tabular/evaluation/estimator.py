"""Off-policy evaluation on the posterior mean, with an interval by the delta method.

docs/what-if.md has the method. G is the derivative of a value in each transition's probability.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from mcesid.base.arrays import AnyArray, Bools, Floats, Ints, ratio, starts_of, totals
from mcesid.base.checks import require_memory
from mcesid.base.counting import distinct
from mcesid.base.kernels import core
from mcesid.evaluation.estimates import NORMAL_95, Interval
from mcesid.tabular.evaluation.anchor import Anchor
from mcesid.tabular.evaluation.counts import TransitionCounts
from mcesid.tabular.evaluation.episode_variance import Influences, episode_variance
from mcesid.tabular.evaluation.objective import Objective
from mcesid.tabular.evaluation.posterior import PosteriorMean
from mcesid.tabular.evaluation.rare_steps import extreme_entries
from mcesid.tabular.evaluation.reward_anchor import (
    RewardCorrection,
    noise_variance,
    reward_correction,
)
from mcesid.tabular.evaluation.row_sample import Entries, RowSample
from mcesid.tabular.evaluation.value_passes import ValuePasses
from mcesid.tabular.learnt_reward import PaidSteps
from mcesid.tabular.policy_tables import TargetPolicy

_TILT = 0.1  # standard errors of the value, by which the law is moved to find its skew
# Corrections fall short, so the interval allows for as much again. The law's is of first order, and
# on sparse simulated logs it removes only about a third of the bias.
_BIAS_LEFT_IN_LAW = 2.0


@dataclass(frozen=True)
class Contrast:
    """A weighted sum of the policies' values."""

    value: float
    interval: Interval
    variance: float
    row_variances: Floats  # of the sampled rows, each for all that it stands for
    one_more_step: Interval  # the greatest fall and rise that it could bring, if that was tried


@dataclass(frozen=True)
class _Occupancy:
    """Discounted, under one policy."""

    by_step: Floats  # [steps, S]
    visits: Floats  # [rows]


@dataclass(frozen=True)
class _Gradient:
    """A value and its derivatives. All are linear, so those of a contrast are weighted sums."""

    value: float
    in_start: Floats  # [S]
    in_practice: Floats | float  # [rows]
    in_posterior: Floats  # G, on the sample's entries
    in_pooled: Floats
    in_extremes: Floats

    @classmethod
    def weighted_sum(cls, gradients: Sequence["_Gradient"], weights: Floats) -> "_Gradient":
        pairs = list(zip(weights, gradients, strict=True))
        sums: dict[str, Any] = {
            field.name: sum(weight * getattr(gradient, field.name) for weight, gradient in pairs)
            for field in fields(cls)
        }
        return cls(**sums)


@dataclass(frozen=True)
class _Continuations:
    """The entries after which an episode goes on, as a CSR pattern over the sampled rows."""

    is_going_on: Bools
    starts: Ints
    columns: Ints


class OffPolicyEstimator:
    def __init__(
        self,
        counts: TransitionCounts,
        objective: Objective,
        policies: Sequence[TargetPolicy],
        team: "core.Team",
        tries_rare_steps: bool = False,
    ) -> None:
        data, steps = counts.data, objective.steps
        require_memory(
            8 * (len(policies) + 1) * (steps + 1) * len(data.states),
            f"Checking {steps:,} steps of {len(data.states):,} states",
            "Shorten the horizon.",
        )
        self._counts = counts
        self._objective = objective
        self._policies = policies
        self._tries_rare_steps = tries_rare_steps
        self._tables = [policy.under(counts.practice) for policy in policies]
        given_start = objective.initial
        self._initial = counts.live_start if given_start is None else given_start
        self._law = PosteriorMean(data, counts, counts.prior, team)
        self._passes = ValuePasses(self._law, steps, objective.discount, objective.is_endless)
        self._occupancies = list(map(self._forward, self._tables))
        self.visits = [occupancy.visits for occupancy in self._occupancies]
        self._rewards = self._law.expected_rewards(objective.reward, data.is_live_row)
        self._anchor = Anchor(counts, self._passes, objective.reward, self._rewards)
        self._anchored = [
            self._anchor.value(table, occupancy.by_step, occupancy.visits, self._initial)
            for table, occupancy in zip(self._tables, self._occupancies, strict=True)
        ]
        self._range = objective.possible_range(data)
        plug_ins = np.array([value.plug_in for value in self._anchored])
        of_law = np.array([value.correction for value in self._anchored])
        of_reward = np.zeros_like(of_law)
        if objective.reward.is_learnt:
            of_reward[:] = [part.amount for part in self._reward_corrections]
        self._remaining_biases = _BIAS_LEFT_IN_LAW * of_law + of_reward
        corrected = plug_ins + of_law + of_reward
        least, most = self._range
        self.values = corrected.clip(np.minimum(least, plug_ins), np.maximum(most, plug_ins))

    def _forward(self, table: AnyArray) -> _Occupancy:
        return _Occupancy(*self._passes.masses(table, self._initial))

    def _backward(
        self, table: AnyArray, rewards: Floats, deferred: Floats | None = None
    ) -> tuple[Floats, Floats]:
        """V [steps + 1, S], and the value's slopes in the policy where it is `deferred`."""
        steps, discount = self._objective.steps, self._objective.discount
        final_values = self._passes.final_values(table, rewards)
        return self._law.chain.values(table, steps, discount, rewards, deferred, final_values)

    @cached_property
    def sample(self) -> RowSample:
        importance = np.sum(self.visits, axis=0) / np.sqrt(self._counts.visits + 1)
        return RowSample.of(self._law, self._counts, importance)

    def _entry_rewards(self, entries: Entries) -> Floats:
        """[1 or steps, entries]."""
        reward, rows = self._objective.reward, self.sample.rows[entries.place]
        stages = range(len(reward.tables))
        require_memory(
            8 * len(stages) * len(rows), "The interval of so many rewards", "Shorten the horizon."
        )
        data = self._counts.data
        return np.array([reward.of_results(data, stage, rows, entries.result) for stage in stages])

    @cached_property
    def _posterior_rewards(self) -> Floats:
        return self._entry_rewards(self.sample.posterior)

    @cached_property
    def _pooled_rewards(self) -> Floats:
        return self._entry_rewards(self.sample.pooled)

    @cached_property
    def _extremes(self) -> Entries:
        if not self._tries_rare_steps:
            return Entries(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0))
        values = [value.state_values for value in self._anchored]
        return extreme_entries(
            self._counts, self._objective.reward, self.sample, self.visits, values
        )

    @cached_property
    def _extreme_rewards(self) -> Floats:
        return self._entry_rewards(self._extremes)

    @cached_property
    def _continuations(self) -> tuple[Ints, list[_Continuations]]:
        """The states that entries go on from, and the pattern of each set of entries."""
        sets = self.sample.posterior, self.sample.pooled, self._extremes
        size = len(self._counts.data.states)
        states = distinct(
            np.concatenate([entries.result[entries.result < size] for entries in sets])
        )[0]
        column_of = np.zeros(size, dtype=np.int64)
        column_of[states] = np.arange(len(states))

        def pattern(entries: Entries) -> _Continuations:
            is_going_on = entries.result < size
            lengths = np.bincount(entries.place[is_going_on], minlength=len(self.sample.rows))
            columns = column_of[entries.result[is_going_on]]
            return _Continuations(is_going_on, starts_of(lengths), columns)

        return states, list(map(pattern, sets))

    def _paid_steps(self, policy: int) -> PaidSteps:
        law, final_step = self._law, self._objective.reward.final_step

        def visits_in(steps: int) -> Floats:
            if not steps:
                return np.zeros_like(self.visits[policy])
            table, discount = self._tables[policy][:steps], self._objective.discount
            return law.chain.masses(table, steps, discount, self._initial)[1]

        may_end = may_move = self.visits[policy]
        if final_step is not None:
            may_end = visits_in(final_step + 1)
            may_move = (may_end - visits_in(final_step)).clip(min=0)
        moving = 1 - law.ending_probabilities.sum(axis=1)
        endings = may_end[:, None] * law.ending_probabilities
        return PaidSteps(may_move * moving, law.chain.arrivals(may_move), endings)

    @cached_property
    def _paid_by_policy(self) -> list[PaidSteps]:
        return list(map(self._paid_steps, range(len(self._policies))))

    @cached_property
    def _reward_corrections(self) -> list[RewardCorrection]:
        posterior = self._counts.reward_posterior(self._law.team)
        return [
            reward_correction(posterior, paid, value.classes.of_row)
            for paid, value in zip(self._paid_by_policy, self._anchored, strict=True)
        ]

    def _reward_variance(self, weights: Floats) -> tuple[float, Floats | None]:
        """The posterior variance from a learnt reward, and each logged reward's influence."""
        if not self._objective.reward.is_learnt:
            return 0.0, None
        parts = zip(*self._paid_by_policy, strict=True)
        paid = PaidSteps(*(np.tensordot(weights, part, 1) for part in parts))
        posterior = self._counts.reward_posterior(self._law.team)
        variance, influences = posterior.variance(paid)
        of_corrections = weights @ [part.influences for part in self._reward_corrections]
        variance += noise_variance(of_corrections, posterior.residuals)
        return variance, influences + of_corrections

    def _values_and_slopes(
        self, policy: int, rewards: Floats, masses: Floats
    ) -> tuple[Floats, Floats | float]:
        """V [steps + 1, S], and the value's slopes in an estimated current practice."""
        target, table = self._policies[policy], self._tables[policy]
        if not target.follows_practice or self._counts.is_practice_given:
            return self._backward(table, rewards)[0], 0.0
        if target.responses is None:
            is_deferred = np.asarray(target.is_deferred)[: len(masses) or 1]
            return self._backward(table, rewards, masses * is_deferred)
        # One pass serves all the steps at which the policy responds alike.
        stages = [stage.tobytes() for stage in target.responses]
        kinds = pd.factorize(np.array(stages, dtype=object))[0]
        slopes = np.zeros(target.responses.shape[:3])
        for kind in range(kinds.max() + 1):
            is_alike = (kinds == kind)[: len(masses) or 1, None]
            values, of_kind = self._backward(table, rewards, masses * is_alike)
            slopes[is_alike.argmax()] = of_kind.reshape(slopes.shape[1:])
        return values, target.in_practice(slopes).ravel()

    def _gradient(self, policy: int, rewards: Floats, occupancy: _Occupancy) -> _Gradient:
        sample, table = self.sample, self._tables[policy]
        values, in_practice = self._values_and_slopes(policy, rewards, occupancy.by_step)

        state, action = np.divmod(sample.rows, len(self._counts.data.actions))
        if table.ndim == 2:
            is_chosen = table[:, state] == action
        else:
            is_chosen = table[: self._objective.steps, state, action]
        visits_by_step = occupancy.by_step[:, state] * is_chosen
        visits_by_stage = (
            visits_by_step if len(rewards) > 1 else occupancy.visits[None, sample.rows]
        )
        next_states, (posterior_pattern, pooled_pattern, extreme_pattern) = self._continuations
        departures = np.ascontiguousarray(self._objective.discount * visits_by_step.T)
        futures = np.ascontiguousarray(values[1:, next_states].T)

        def derivatives(entries: Entries, amounts: Floats, pattern: _Continuations) -> Floats:
            of_entries = np.einsum("te,te->e", visits_by_stage[:, entries.place], amounts)
            of_entries[pattern.is_going_on] += core.sampled_products(
                departures, futures, pattern.starts, pattern.columns, self._law.team
            )
            return of_entries

        return _Gradient(
            float(self._initial @ values[0]),
            values[0].copy(),
            in_practice,
            derivatives(sample.posterior, self._posterior_rewards, posterior_pattern),
            derivatives(sample.pooled, self._pooled_rewards, pooled_pattern),
            derivatives(self._extremes, self._extreme_rewards, extreme_pattern),
        )

    @cached_property
    def _derivatives(self) -> tuple[list[_Gradient], Floats]:
        """Each policy's gradient, and the influence of each logged result on its value."""
        gradients, influences = [], []
        for policy, occupancy in enumerate(self._occupancies):
            gradients.append(self._gradient(policy, self._rewards, occupancy))
            table, value = self._tables[policy], self._anchored[policy]
            influences.append(self._anchor.result_influences(table, occupancy.by_step, value))
        self._occupancies = []  # they are the largest arrays
        return gradients, np.array(influences)

    def _row_moments(self, probabilities: Floats, derivatives: Floats) -> tuple[Floats, Floats]:
        """For each sampled row, the mean of G and the variance that its counts leave."""
        sample, entries = self.sample, self.sample.posterior

        def moments(weights: Floats) -> tuple[Floats, Floats]:
            mass = sample.row_sums(entries, weights)
            means = ratio(sample.row_sums(entries, weights * derivatives), mass)
            deviations = derivatives - means[entries.place]
            return means, sample.row_sums(entries, weights * deviations**2)

        means, squares = moments(probabilities)
        excess = self._law.move_inflation[sample.rows] - 1
        if excess.any():
            is_move = entries.result < 2 * len(self._counts.data.states)
            squares += excess * moments(probabilities * is_move)[1]
        return means, squares * sample.weights / (self._counts.visits[sample.rows] + 1)

    def _pooled_variances(self, gradient: _Gradient, means: Floats) -> Floats:
        """On a thinly logged row, what other actions did from its state widens the interval."""
        sample, pooled = self.sample, self.sample.pooled
        deviations = gradient.in_pooled - means[pooled.place]
        squares = sample.row_sums(pooled, pooled.probability * deviations**2)
        logged = self._counts.visits[sample.rows]
        return squares * sample.weights / ((logged + 1) * (logged + 2))

    def _start_and_practice_variance(self, gradient: _Gradient) -> float:
        counts = self._counts
        variance = 0.0
        if self._objective.initial is None:
            variance += counts.start_variance(gradient.in_start)
        if np.ndim(gradient.in_practice):
            variance += counts.practice_variance(np.asarray(gradient.in_practice))
        return variance

    def _episode_variance(
        self, weights: Floats, gradient: _Gradient, of_rewards: Floats | None
    ) -> float:
        counts = self._counts
        of_actions = None
        if np.ndim(gradient.in_practice):
            deviations = counts.about_practice(np.asarray(gradient.in_practice))
            of_actions = ratio(deviations, counts.visit_table.sum(axis=1, keepdims=True)).ravel()
        influences = Influences(
            weights @ self._derivatives[1],
            of_actions,
            gradient.in_start if self._objective.initial is None else None,
            of_rewards,
        )
        residuals = None
        if self._objective.reward.is_noisy:
            residuals = counts.reward_posterior(self._law.team).residuals
        return episode_variance(counts, influences, residuals)

    def _skew(self, weights: Floats, gradient: _Gradient, means: Floats, variance: float) -> float:
        """Half of 1.96² times the rate at which the variance grows with the value."""
        sample, entries = self.sample, self.sample.posterior
        rows, row_count = sample.rows[entries.place], len(self._counts.visits)
        deviations = gradient.in_posterior - means[entries.place]
        exponents = _TILT * deviations / (self._counts.visits[rows] + 1) / math.sqrt(variance)
        tilted = entries.probability * np.exp(exponents.clip(-1, 1))
        tilted /= sample.row_sums(entries, tilted)[entries.place]

        change = (tilted - entries.probability) * sample.weights[entries.place]
        rewards = self._rewards + [
            totals(rows, change * amounts, row_count) for amounts in self._posterior_rewards
        ]
        is_going_on = entries.result < len(self._counts.data.states)
        starts = starts_of(np.bincount(rows[is_going_on], minlength=row_count))
        involved = np.flatnonzero(weights).tolist()
        with self._law.changed_by(starts, entries.result[is_going_on], change[is_going_on]):
            gradients = [
                self._gradient(policy, rewards, self._forward(self._tables[policy]))
                for policy in involved
            ]
        moved = _Gradient.weighted_sum(gradients, weights[involved])
        rise = moved.value - gradient.value
        growth = self._row_moments(tilted, moved.in_posterior)[1].sum() - variance
        return float(NORMAL_95**2 / 2 * growth / rise) if rise > 0 else 0.0

    def contrast(self, weights: Floats) -> Contrast:
        """`weights` has a number for each policy."""
        gradient = _Gradient.weighted_sum(self._derivatives[0], weights)
        means, variances = self._row_moments(
            self.sample.posterior.probability, gradient.in_posterior
        )
        by_row = variances + self._pooled_variances(gradient, means)
        inflation = self._counts.transitions.variance_inflation
        of_unseen = self._unseen_inflation(gradient, means)
        by_row *= inflation * of_unseen
        of_reward, reward_influences = self._reward_variance(weights)
        of_start_and_practice = self._start_and_practice_variance(gradient)
        variance = float(by_row.sum()) + inflation * (of_reward + of_start_and_practice)
        between_episodes = self._episode_variance(weights, gradient, reward_influences)
        variance = max(variance, inflation * between_episodes)
        rounding = 1e-13 * np.abs(gradient.in_posterior).max(initial=0)
        skew = 0.0
        if variances.sum() > rounding**2:
            skew = of_unseen * self._skew(weights, gradient, means, float(variances.sum()))

        near = NORMAL_95 * math.sqrt(variance)
        far = abs(skew) + math.hypot(near, skew)
        below, above = (near, far) if skew > 0 else (far, near)
        remaining_bias = float(weights @ self._remaining_biases)
        below += max(-remaining_bias, 0.0)
        above += max(remaining_bias, 0.0)
        least, most = self._possible_range(weights)
        value = float(weights @ self.values)
        interval = min(max(value - below, least), value), max(min(value + above, most), value)
        return Contrast(value, interval, variance, by_row, self._one_more_step(gradient, means))

    def _unseen_inflation(self, gradient: _Gradient, means: Floats) -> float:
        unseen, entries = self._counts.unseen, self.sample.posterior
        if unseen is None:
            return 1.0
        keys = self.sample.rows[entries.place] * unseen.states + entries.result % unseen.states
        changes = entries.probability * (gradient.in_posterior - means[entries.place])
        return unseen.inflation(keys, changes, self._law.team)

    def _one_more_step(self, gradient: _Gradient, means: Floats) -> Interval:
        places = self._extremes.place
        logged = self._counts.visits[self.sample.rows[places]] + self._counts.prior
        changes = (gradient.in_extremes - means[places]) / (logged + 1)
        return float(changes.min(initial=0)), float(changes.max(initial=0))

    def _possible_range(self, weights: Floats) -> Interval:
        ends = np.outer(weights[weights != 0], self._range)
        return float(ends.min(axis=1).sum()), float(ends.max(axis=1).sum())
