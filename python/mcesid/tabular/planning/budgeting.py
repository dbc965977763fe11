"""A discrete policy within a budget: the least prices, and then what they leave unspent."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from mcesid.base.arrays import AnyArray, Floats, Ints
from mcesid.evaluation.pricing import FULL_USE, Priced, PriceSearch, is_within
from mcesid.tabular.evaluation.counts import CHECK_PRIOR, TransitionCounts
from mcesid.tabular.model_data import DiscreteData
from mcesid.tabular.planning.outlook import Outlook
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
    def _outlook(self) -> Outlook:
        return Outlook(self._problem, self._data, self._counts, CHECK_PRIOR)

    def _action_counts(self, policy: AnyArray) -> Floats:
        return self._outlook.action_counts(policy)

    def uses(self, policy: AnyArray) -> Floats:
        return self._budget.usage @ self._action_counts(policy)

    def search(
        self, solve: Callable[[Floats], AnyArray], scale: float, like: Floats | None = None
    ) -> PriceSearch[AnyArray]:
        return PriceSearch(self._budget, solve, self._action_counts, scale, like)

    def spent(self, search: PriceSearch[AnyArray], backward: bool = False) -> Priced[AnyArray]:
        """Use jumps at a price where choices tie, so some of those are made the dearer way.

        They are taken from the first step and state, or else from the last.
        """
        thrifty, lavish = search.best, search.too_cheap
        if lavish is None or not is_within(self._budget.limits, thrifty.uses):
            return thrifty
        ties = np.flatnonzero(lavish != thrifty.policy)
        return self._most_mixed(thrifty, lavish, ties[::-1] if backward else ties)

    def _most_mixed(
        self, thrifty: Priced[AnyArray], lavish: AnyArray, ties: Ints
    ) -> Priced[AnyArray]:
        limits, best = self._budget.limits, thrifty
        low, high = 0, len(ties)
        while high - low > 1 and not (best.uses >= FULL_USE * limits).any():
            middle = (low + high) // 2
            mixed = thrifty.policy.copy()
            mixed.flat[ties[:middle]] = lavish.flat[ties[:middle]]
            uses = self.uses(mixed)
            if is_within(limits, uses):
                low, best = middle, replace(thrifty, policy=mixed, uses=uses)
            else:
                high = middle
        return best
