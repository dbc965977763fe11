"""A discrete policy within a budget: the least prices, and then what they leave unspent."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from mcesid.base.arrays import AnyArray, Floats, Ints
from mcesid.evaluation.pricing import FULL_USE, Priced, PriceSearch, is_within
from mcesid.tabular.evaluation.counts import CHECK_PRIOR, TransitionCounts
from mcesid.tabular.model_data import DiscreteData
from mcesid.tabular.planning.evaluator import PolicyEvaluator
from mcesid.tabular.planning.planner import PlanProblem


class BudgetKeeper:
    """On one model and its counts. A policy is an action [steps or 1, S]."""

    def __init__(
        self, problem: PlanProblem, data: DiscreteData, counts: TransitionCounts | None
    ) -> None:
        self._problem = problem
        self._data = data
        self._counts = counts
        self._budget = problem.budget

    @cached_property
    def _evaluator(self) -> PolicyEvaluator:
        return PolicyEvaluator(self._problem, self._data, self._counts, CHECK_PRIOR)

    def _action_counts(self, policy: AnyArray) -> Floats:
        return self._evaluator.action_counts(policy)

    def uses(self, policy: AnyArray) -> Floats:
        return self._budget.usage @ self._action_counts(policy)

    def search(
        self, solve: Callable[[Floats], AnyArray], scale: float, warm_start: Floats | None = None
    ) -> PriceSearch[AnyArray]:
        return PriceSearch(self._budget, solve, self._action_counts, scale, warm_start)

    def spend_remainder(
        self, search: PriceSearch[AnyArray], backward: bool = False
    ) -> Priced[AnyArray]:
        """Use jumps at a price where choices tie, so some of those are made the dearer way.

        They are taken from the first step and state, or else from the last.
        """
        within, over = search.best, search.over_budget
        if over is None or not is_within(self._budget.limits, within.uses):
            return within
        ties = np.flatnonzero(over != within.solution)
        return self._most_mixed(within, over, ties[::-1] if backward else ties)

    def _most_mixed(self, within: Priced[AnyArray], over: AnyArray, ties: Ints) -> Priced[AnyArray]:
        """By bisection, with as many of the dearer choices as the limits allow."""
        limits, best = self._budget.limits, within
        low, high = 0, len(ties)
        while high - low > 1 and not (best.uses >= FULL_USE * limits).any():
            middle = (low + high) // 2
            mixed = within.solution.copy()
            mixed.flat[ties[:middle]] = over.flat[ties[:middle]]
            uses = self.uses(mixed)
            if is_within(limits, uses):
                low, best = middle, replace(within, solution=mixed, uses=uses)
            else:
                high = middle
        return best
