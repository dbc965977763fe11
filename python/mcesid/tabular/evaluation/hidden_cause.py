"""The worst and the best difference under a hidden cause (the marginal sensitivity model).

docs/questions.md has the method. The passes run on listed entries, which for a long row are a
sample. So they give only the change from gamma = 1, which is added to the checked difference.
"""

import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from mcesid.base.arrays import Floats, Ints, ranks_by_count, ratio, starts_of, totals
from mcesid.base.checks import require_memory
from mcesid.base.kernels import core
from mcesid.evaluation.estimates import NORMAL_95, Interval
from mcesid.evaluation.sensitivity import DifferenceBounds
from mcesid.tabular.evaluation.counts import TransitionCounts
from mcesid.tabular.evaluation.objective import Objective
from mcesid.tabular.evaluation.posterior import PosteriorMean
from mcesid.tabular.evaluation.row_sample import pooled_entries, posterior_entries
from mcesid.tabular.policy_tables import TargetPolicy

_ENTRIES = 1 << 18  # past which the model's part of a long row is sampled
_FEWEST_DRAWS = 16
_BYTES_AN_ENTRY = 160
_GROUPS = 4  # of a column's levels, in its yardstick
_PRIOR_STEPS = 10.0  # with the overall shares of the actions, in each group
_LEAST_SHARE = 0.02  # of the steps, for an action to count there


class _Bound(NamedTuple):
    """On a value, with its derivatives."""

    value: float
    in_probabilities: Floats  # [entries]
    in_practice: Floats  # [S, A]
    in_start: Floats  # [S]

    def minus(self, other: "_Bound") -> "_Bound":
        return _Bound(*map(operator.sub, self, other))


def _reward_deviations(counts: TransitionCounts, team: "core.Team") -> Floats:
    """[rows]: of a logged reward about its mean, with one more step of the pooled variance."""
    residuals, rows = counts.reward_posterior(team).residuals, len(counts.visits)
    squares = totals(residuals.row, residuals.count * residuals.reward**2 + residuals.scatter, rows)
    steps = totals(residuals.row, residuals.count, rows)
    return np.sqrt((squares + squares.sum() / steps.sum()) / (steps + 1))


class HiddenCause:
    """For a policy and its baseline, whose checked difference has that interval."""

    def __init__(
        self,
        counts: TransitionCounts,
        objective: Objective,
        policies: Sequence[TargetPolicy],
        difference: float,
        interval: Interval,
        team: "core.Team",
    ) -> None:
        self._counts = counts
        self._objective = objective
        self._policies = policies
        self._difference = difference
        self._interval = interval
        self._team = team
        self._initial = counts.live_start if objective.initial is None else objective.initial
        self._tables = [policy.under(counts.practice) for policy in policies]
        is_taken = np.any([table.any(axis=0) for table in self._tables], axis=0)
        self._rows = np.flatnonzero(is_taken)
        self._list_entries(PosteriorMean(counts.data, counts, counts.prior, team))
        self._noise = np.zeros(len(self._rows))
        if objective.reward.is_noisy:
            self._noise = _reward_deviations(counts, team)[self._rows]
        self._unconfounded = [self._bound(policy, 1, 1.0) for policy in range(len(policies))]
        self._found: dict[float, DifferenceBounds] = {}

    def _list_entries(self, law: PosteriorMean) -> None:
        """The results of other actions in a state are listed too, with no probability."""
        counts, rows, reward = self._counts, self._rows, self._objective.reward
        data, stages = counts.data, len(reward.tables)
        width = max(_ENTRIES // max(len(rows), 1), _FEWEST_DRAWS)
        entries = data.dynamics.layout.support.lengths[rows].clip(max=width).sum()
        require_memory(
            (_BYTES_AN_ENTRY + 8 * stages) * entries + 16 * self._objective.steps * len(rows),
            "The bounds of so many states",
            "Shorten the horizon, or use fewer states.",
        )
        posterior, pooled = posterior_entries(law, rows, width), pooled_entries(counts, rows, width)
        places = np.append(posterior.place, pooled.place)
        order = np.argsort(places, kind="stable")
        self._places, results = places[order], np.append(posterior.result, pooled.result)[order]
        is_posterior = order < len(posterior.place)
        probabilities = np.append(posterior.probability, pooled.probability)[order]
        self._probabilities = probabilities * is_posterior
        self._pooled_probabilities = probabilities * ~is_posterior
        amounts = [
            reward.of_results(data, stage, rows[self._places], results) for stage in range(stages)
        ]
        self._listed_law = (
            starts_of(np.bincount(rows // len(data.actions), minlength=len(data.states))),
            starts_of(np.bincount(self._places, minlength=len(rows))),
            np.where(results < len(data.states), results, -1).astype(np.int32),
            self._probabilities,
            np.array(amounts),
        )

    def _shares(self, policy: int) -> tuple[Floats, Floats]:
        """[stages, listed rows]: the probability of an action that is kept, and that overrides."""
        table = self._tables[policy]
        kept = self._policies[policy].keeping_probabilities * self._counts.practice
        steps = max(self._objective.steps, 1)
        taken, kept = (part.reshape(len(part), -1)[:steps, self._rows] for part in (table, kept))
        return kept, np.where(np.isclose(taken, kept, 1e-12, 0), 0.0, taken - kept)

    def _bound(self, policy: int, sign: int, gamma: float) -> _Bound:
        """The least value, or for a sign of -1 the greatest."""
        objective, target = self._objective, self._policies[policy]
        kept, overriding = self._shares(policy)
        if gamma > 1 and not overriding.any():
            return self._unconfounded[policy]
        # The most that a mean can move, by Cauchy and Schwarz.
        charges = self._noise * (gamma - 1) / math.sqrt(gamma)
        values, in_probabilities, *of_rows = core.worst_case(
            self._listed_law,
            kept,
            overriding,
            charges,
            self._initial,
            objective.steps,
            objective.discount,
            sign,
            gamma,
            self._team,
        )
        slopes = np.zeros((2, len(kept), self._counts.practice.size))
        slopes[..., self._rows] = of_rows
        in_kept, in_overriding = slopes.reshape(2, len(kept), *self._counts.practice.shape)
        target = target.first(len(kept))
        in_practice = (target.keeping_probabilities * (in_kept - in_overriding)).sum(axis=0)
        in_practice += target.in_practice(in_overriding)
        parts = in_probabilities, in_practice, values
        return _Bound(sign * float(self._initial @ values), *(sign * part for part in parts))

    def _variance(self, bound: _Bound) -> float:
        """By the delta method, with the terms of a checked value's own."""
        counts, places = self._counts, self._places
        logged = counts.visits[self._rows]
        means = totals(places, self._probabilities * bound.in_probabilities, len(logged))
        squares = (bound.in_probabilities - means[places]) ** 2 / (logged[places] + 1)
        weights = self._probabilities + self._pooled_probabilities / (logged[places] + 2)
        variance = float(weights @ squares)
        if not counts.is_practice_given:
            variance += counts.practice_variance(bound.in_practice)
        if self._objective.initial is None:
            variance += counts.start_variance(bound.in_start)
        return variance * counts.transitions.variance_inflation

    def _side(self, sign: int, gamma: float) -> tuple[float, float]:
        """The lower bound, or for a sign of -1 the upper, and then with its sampling error."""
        unconfounded = self._unconfounded[0].minus(self._unconfounded[1])
        bound = self._bound(0, sign, gamma).minus(self._bound(1, -sign, gamma))
        end = self._interval[sign < 0]
        squared_margin = (self._difference - end) ** 2
        variance, unconfounded_variance = self._variance(bound), self._variance(unconfounded)
        if variance >= unconfounded_variance:
            squared_margin += NORMAL_95**2 * (variance - unconfounded_variance)
        else:
            squared_margin *= variance / unconfounded_variance
        value = self._difference + bound.value - unconfounded.value
        # On thin rows the error can shrink as gamma grows, so the interval at 1 is kept inside.
        return value, sign * min(sign * value - math.sqrt(squared_margin), sign * end)

    def __call__(self, gamma: float) -> DifferenceBounds:
        if gamma == 1:
            lower, upper = self._interval
            return DifferenceBounds(lower, self._difference, self._difference, upper)
        if gamma not in self._found:
            (least, lower), (most, upper) = (self._side(sign, gamma) for sign in (1, -1))
            self._found[gamma] = DifferenceBounds(lower, least, most, upper)
        return self._found[gamma]


def _groups(steps: Floats, is_ordered: bool) -> Ints:
    """Of a column's levels: each alone if they are few, else quartiles or the commonest labels."""
    if is_ordered and len(steps) > _GROUPS:
        return np.asarray((steps.cumsum() - steps / 2) * _GROUPS // steps.sum()).astype(np.int64)
    return ranks_by_count(steps).clip(max=_GROUPS - 1)


def yardstick(counts: TransitionCounts) -> "pd.Series[float]":
    """For each column, the most that knowing it changes the odds between two actions."""
    states, visits = counts.data.states, counts.visit_table
    overall = visits.sum(axis=0) / visits.sum()
    is_common = overall >= min(_LEAST_SHARE, np.sort(overall)[-2:].min())
    gammas = {}
    for place, name in enumerate(states.column_names):
        axis, levels = states.levels(place)
        groups = _groups(totals(levels, visits.sum(axis=1), len(axis)), axis.is_ordered)[levels]
        uses = np.array([totals(groups, of_action, 0) for of_action in visits.T]).T
        lifts = ratio(uses + _PRIOR_STEPS * overall, overall, np.nan)[:, is_common]
        gammas[name] = float((np.nanmax(lifts, axis=1) / np.nanmin(lifts, axis=1)).max())
    return pd.Series(gammas, name="gamma").rename_axis("column").sort_values(ascending=False)
