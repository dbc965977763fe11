"""A discrete plan's rule: one action a state at every step, in few ranges."""

import math
from functools import cached_property, partial

import numpy as np

from mcesid.base.arrays import AnyArray, Bools, Floats, ratio
from mcesid.base.kernels import core, make_team
from mcesid.tabular.evaluation.counts import TransitionCounts
from mcesid.tabular.model_data import DiscreteData
from mcesid.tabular.planning.evaluator import PolicyEvaluator
from mcesid.tabular.planning.planner import PLAN_PRIOR, PlanProblem, logged_visits, open_pairs
from mcesid.tabular.planning.ranges import ordered_axes

# The share of the gain that a rule gives up to divide its number of ranges by e.
_WORTH_OF_BREVITY = 0.01
_MOST_ROUNDS = 5
_INERTIA = 1e-6  # of the price of a change: what any other action must gain
_TELLING_ABSENCE = 3.0  # expected uses, of which chance gives none once in twenty times


def _chance_gaps(visits: Floats) -> Bools:
    """Along the first axis of [..., A]: where an action is missing between two states that show it,
    in too few steps to suggest that it is unavailable there.
    """
    size, steps = len(visits), visits.sum(axis=-1, keepdims=True)
    levels = np.arange(size).reshape(-1, *[1] * (visits.ndim - 1))
    before = np.maximum.accumulate(np.where(visits > 0, levels, 0))
    after = np.minimum.accumulate(np.where(visits > 0, levels, size - 1)[::-1])[::-1]
    at = partial(np.take_along_axis, axis=0)
    shares, cumulative = ratio(visits, steps), steps.cumsum(axis=0)
    share = np.minimum(at(shares, before), at(shares, after))
    steps_between = at(cumulative - steps, after) - at(cumulative, before)
    return np.asarray((share > 0) & (share * steps_between < _TELLING_ABSENCE))


class RuleFinder:
    """A rule is an action [1, S]."""

    def __init__(
        self,
        problem: PlanProblem,
        data: DiscreteData,
        counts: TransitionCounts | None,
        planned: AnyArray,
    ) -> None:
        self._problem = problem
        self._data = data
        self._logged = logged_visits(data, counts)
        self._is_ordered = ordered_axes(data.states)
        self._evaluator = evaluator = PolicyEvaluator(problem, data, counts, PLAN_PRIOR)
        self._planned_value = evaluator.value(planned)
        # Only sampling error makes a rule ragged, so one from a trusted model is left as it is.
        self._brevity = 0.0
        is_sampled = counts is not None and problem.caution > 0
        if is_sampled and data.practice is not None and data.dynamics.horizon is None:
            gain = self._planned_value - evaluator.value(data.practice[None])
            self._brevity = _WORTH_OF_BREVITY * abs(gain)

    def loss(self, rule: AnyArray) -> float:
        return self._problem.sign * (self._planned_value - self._evaluator.value(rule))

    def rule_of(self, choices: AnyArray, prices: Floats) -> AnyArray:
        """The better of the first step's choices and each state's commonest, with runs joined."""
        action_prices = prices @ self._problem.budget.usage
        visits = self._evaluator.visits(choices, self._problem.discount)
        commonest = np.where(visits.max(axis=1) > 0, visits.argmax(axis=1), choices[0])
        rules = [choices[:1], commonest[None].astype(choices.dtype)]
        merits = [self._merit(rule, action_prices) for rule in rules]
        rule, merit = rules[int(np.argmax(merits))], max(merits)
        for _ in range(_MOST_ROUNDS if self._brevity and self._changes(rule) else 0):
            joined = self._joined(rule, action_prices)
            if np.array_equal(joined, rule):
                break
            merit_of_joined = self._merit(joined, action_prices)
            if merit_of_joined <= merit:
                break
            rule, merit = joined, merit_of_joined
        return rule

    @cached_property
    def _is_open(self) -> Bools:
        """[S, A]: what the plan may take, and what carries an action across a chance gap."""
        problem, data, logged = self._problem, self._data, self._logged
        grid = logged.reshape(*data.states.shape, -1)
        is_gap = np.zeros(grid.shape, dtype=bool)
        for axis in np.flatnonzero(self._is_ordered):
            is_gap |= _chance_gaps(grid.swapaxes(0, axis)).swapaxes(0, axis)
        is_bridged = is_gap.reshape(logged.shape) & problem.allowed & ~data.terminal[:, None]
        return open_pairs(problem, data, logged) | is_bridged

    def _changes(self, rule: AnyArray) -> int:
        """The pairs of neighbouring states whose actions differ."""
        grid = np.where(rule < 0, np.nan, rule).reshape(self._data.states.shape)
        differences = (np.diff(grid, axis=axis) for axis in np.flatnonzero(self._is_ordered))
        return sum(int((np.abs(difference) > 0).sum()) for difference in differences)

    def _merit(self, rule: AnyArray, action_prices: Floats) -> float:
        value = self._evaluator.priced_value(rule, action_prices)
        return value - self._brevity * math.log1p(self._changes(rule))

    def _joined(self, rule: AnyArray, action_prices: Floats) -> AnyArray:
        """A step of minorise-maximise on the merit, with both of its terms linearised."""
        is_open = self._is_open
        # A rule is also read in states that it would not reach by itself.
        seen = self._logged.sum(axis=1) + 1
        gradient = self._evaluator.policy_gradient(rule, action_prices, is_open, seen / seen.sum())
        states, change_price = np.arange(len(gradient)), self._brevity / (1 + self._changes(rule))
        # The planner has declined any gain that shows here, so only losses count.
        scores = (gradient - gradient[states, rule[0], None]).clip(max=-_INERTIA * change_price)
        scores[~is_open] = -np.inf
        scores[states, rule[0]] = 0
        shape, team = self._data.states.shape, make_team(self._problem.threads)
        return core.join_runs(scores, rule[0], shape, self._is_ordered, change_price, team)[None]
