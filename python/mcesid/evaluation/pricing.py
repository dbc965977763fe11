"""Keeping a plan within a budget, by the least price on each limit (Lagrangian relaxation)."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Generic, TypeVar

import numpy as np

from mcesid.base.arrays import Floats
from mcesid.base.errors import InputError
from mcesid.base.wording import number
from mcesid.specs.budget import Budget

FULL_USE = 0.99  # of a limit, at which a search stops
_NEGLIGIBLE_USE = 1e-4
_PRICE_ACCURACY = 0.005
_GROWTH = 4.0
_MOST_RAISES = 12
_MOST_NARROWINGS = 24
_MOST_ROUNDS = 4  # over several limits, whose prices move one another
_ROUNDS_SLACK = 3  # times what one search leaves unspent
_MOST_MARKUP = 1e6  # on a late step's price

Solution = TypeVar("Solution")


def step_prices(budget: Budget, prices: Floats, steps: int, discount: float) -> Floats:
    """[steps, A]. Uses are not discounted, so beside its reward a later one costs more."""
    weights = np.maximum(discount ** np.arange(steps, dtype=np.float64), 1 / _MOST_MARKUP)
    return np.asarray(np.outer(1 / weights, prices @ budget.usage))


def is_within(limits: Floats, uses: Floats) -> bool:
    return bool((uses <= limits + _NEGLIGIBLE_USE).all())


@dataclass(frozen=True)
class Priced(Generic[Solution]):
    solution: Solution
    prices: Floats
    uses: Floats  # of each limit, in an episode


class PriceSearch(Generic[Solution]):
    """Regula falsi on one price at a time, and then on all together.

    Attributes:
        best: The solution at the least prices that meet the limits, or else at the highest tried.
        over_budget: The last solution that exceeded a limit, if any did.
    """

    def __init__(
        self,
        budget: Budget,
        solve: Callable[[Floats], Solution],
        action_counts: Callable[[Solution], Floats],
        scale: float,
        warm_start: Floats | None = None,
    ) -> None:
        """The first prices to try above 0 are those of the `warm_start`, or else the `scale`."""
        self._budget = budget
        self._solve = solve
        self._action_counts = action_counts
        count = len(budget.limits)
        if warm_start is None:
            warm_start = np.zeros(count)
        self._first_prices = np.where(warm_start, warm_start, scale)
        self._units = np.where(budget.limits > 0, budget.limits, 1.0)
        self.over_budget: Solution | None = None
        self.best = self._at(np.zeros(count))
        for _ in range(_MOST_ROUNDS if count > 1 else 1):
            if self._is_settled():
                return
            for limit in range(count):
                self._move_one(limit)
            if np.count_nonzero(self.best.prices) > 1:
                # Actions that stand in for one another need their prices to rise together.
                weights = self.best.prices * self._units
                self._scale_all(partial(np.average, weights=weights))
        if count > 1 and not is_within(budget.limits, self.best.uses):
            is_unpriced = (self.best.prices == 0) & (self._excess(self.best) > 0)
            self.best = self._at(np.where(is_unpriced, self._first_prices, self.best.prices))
            self._scale_all(np.max)

    def _excess(self, trial: Priced[Solution]) -> Floats:
        """Over each limit, as a share of it."""
        return (trial.uses - self._budget.limits - _NEGLIGIBLE_USE) / self._units

    def _is_settled(self) -> bool:
        excess = self._excess(self.best)
        is_spent = (self.best.prices == 0) | (excess >= _ROUNDS_SLACK * (FULL_USE - 1))
        return bool(((excess <= 0) & is_spent).all())

    def _at(self, prices: Floats) -> Priced[Solution]:
        solution = self._solve(prices)
        usage = self._budget.usage
        uses = usage @ self._action_counts(solution) if len(usage) else np.zeros(0)
        if not is_within(self._budget.limits, uses):
            self.over_budget = solution
        return Priced(solution, prices, uses)

    def _move_one(self, limit: int) -> None:
        prices = self.best.prices
        is_moved = np.arange(len(prices)) == limit
        first = prices[limit] or self._first_prices[limit]
        self._search_line(prices * ~is_moved, first * is_moved, lambda excess: excess[limit])

    def _scale_all(self, measure: Callable[[Floats], float]) -> None:
        self._search_line(np.zeros_like(self.best.prices), self.best.prices, measure)

    def _search_line(
        self, origin: Floats, direction: Floats, measure: Callable[[Floats], float]
    ) -> None:
        """Goes the least way from the origin at which that measure of the excess is not above 0."""
        held = self.best

        def at(length: float) -> tuple[Priced[Solution], float]:
            prices = origin + length * direction
            trial = held if np.array_equal(prices, held.prices) else self._at(prices)
            return trial, measure(self._excess(trial))

        low = high = 0.0
        self.best, high_excess = at(0.0)
        low_excess = high_excess
        for _ in range(_MOST_RAISES):
            if high_excess <= 0:
                break
            low, low_excess, high = high, high_excess, high * _GROWTH or 1.0
            self.best, high_excess = at(high)
        for iteration in range(_MOST_NARROWINGS):
            if high_excess >= FULL_USE - 1 or high - low <= _PRICE_ACCURACY * high:
                return
            share = (low_excess - (FULL_USE - 1) / 2) / (low_excess - high_excess)
            # Every third step bisects, since use may jump.
            length = low + (high - low) * (0.5 if iteration % 3 == 2 else share)
            trial, excess = at(length)
            if excess > 0:
                low, low_excess = length, excess
            else:
                self.best, high, high_excess = trial, length, excess

    def require_within(self) -> None:
        is_over = self._excess(self.best) > 0
        if is_over.any():
            limit = int(is_over.argmax())
            raise InputError(
                f"The budget of {number(self._budget.limits[limit])} for "
                f"{self._budget.names[limit]!r} cannot be met with the actions that are allowed "
                f"and that the logs support. The least use found is {number(self.best.uses[limit])}"
                " an episode. Raise the budget."
            )
