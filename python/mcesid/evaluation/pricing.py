"""Keeping a plan within a budget, by the least price on each limit (Lagrangian relaxation)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from mcesid.base.arrays import Bools, Floats
from mcesid.base.errors import InputError
from mcesid.base.wording import number
from mcesid.specs.budget import Budget

FULL_USE = 0.99  # of a limit, at which a search stops
_NEGLIGIBLE_USE = 1e-4
_PRICE_ACCURACY = 0.005
_GROWTH = 4.0
_MOST_RAISES = 12
_MOST_NARROWINGS = 24
_ROUNDS = 3  # over several limits, whose prices move one another
_LAST_RAISE = 1.25
_MOST_LAST_RAISES = 40
_MOST_MARKUP = 1e6  # on a late step's price

Policy = TypeVar("Policy")


def step_prices(budget: Budget, prices: Floats, steps: int, discount: float) -> Floats:
    """[steps, A]. Uses are not discounted, so beside its reward a later one costs more."""
    weights = np.maximum(discount ** np.arange(steps, dtype=np.float64), 1 / _MOST_MARKUP)
    return np.asarray(np.outer(1 / weights, prices @ budget.usage))


def is_within(budget: Budget, uses: Floats) -> bool:
    return bool((uses <= budget.limits + _NEGLIGIBLE_USE).all())


@dataclass(frozen=True)
class Priced(Generic[Policy]):
    policy: Policy
    prices: Floats
    uses: Floats  # of each limit, in an episode


class PriceSearch(Generic[Policy]):
    """Regula falsi on one price at a time.

    Attributes:
        best: The policy at the least prices that meet the limits, or else at the highest tried.
        too_cheap: The last policy that passed a limit, if any did.
    """

    def __init__(
        self,
        budget: Budget,
        solve: Callable[[Floats], Policy],
        action_counts: Callable[[Policy], Floats],
        first_prices: Floats | float,
    ) -> None:
        """`first_prices` are the first above 0 to try."""
        self._budget = budget
        self._solve = solve
        self._action_counts = action_counts
        count = len(budget.limits)
        self._first_prices = np.broadcast_to(first_prices, count)
        self.too_cheap: Policy | None = None
        self.best = self._at(np.zeros(count))
        if is_within(budget, self.best.uses):
            return
        for _ in range(_ROUNDS if count > 1 else 1):
            for limit in range(count):
                self.best = self._least_price(limit)
        for _ in range(_MOST_LAST_RAISES if count > 1 else 0):
            is_over = self._is_over(self.best)
            if not is_over.any():
                break
            raised = np.maximum(self.best.prices * _LAST_RAISE, self._first_prices / _GROWTH)
            self.best = self._at(np.where(is_over, raised, self.best.prices))

    def _is_over(self, trial: Priced[Policy]) -> Bools:
        return np.asarray(trial.uses > self._budget.limits + _NEGLIGIBLE_USE)

    def _at(self, prices: Floats) -> Priced[Policy]:
        policy = self._solve(prices)
        usage = self._budget.usage
        uses = usage @ self._action_counts(policy) if len(usage) else np.zeros(0)
        if not is_within(self._budget, uses):
            self.too_cheap = policy
        return Priced(policy, prices, uses)

    def _least_price(self, limit: int) -> Priced[Policy]:
        """With the other prices held."""
        held = self.best

        def at(price: float) -> Priced[Policy]:
            if price == held.prices[limit]:
                return held
            return self._at(np.where(np.arange(len(held.prices)) == limit, price, held.prices))

        over = at(0.0)
        if not self._is_over(over)[limit]:
            return over
        price = held.prices[limit] or self._first_prices[limit]
        for _ in range(_MOST_RAISES):
            within = at(price)
            if not self._is_over(within)[limit]:
                break
            over, price = within, price * _GROWTH
        else:
            return within
        allowance = self._budget.limits[limit]
        for iteration in range(_MOST_NARROWINGS):
            low, high = over.prices[limit], within.prices[limit]
            if within.uses[limit] >= FULL_USE * allowance or high - low <= _PRICE_ACCURACY * high:
                break
            excess = over.uses[limit] - (1 + FULL_USE) / 2 * allowance
            share = excess / (over.uses[limit] - within.uses[limit])
            # Every third step bisects, since use may jump.
            trial = at(low + (high - low) * (0.5 if iteration % 3 == 2 else share))
            if self._is_over(trial)[limit]:
                over = trial
            else:
                within = trial
        return within

    def require_within(self) -> None:
        is_over = self._is_over(self.best)
        if is_over.any():
            limit = int(is_over.argmax())
            raise InputError(
                f"The budget of {number(self._budget.limits[limit])} for "
                f"{self._budget.names[limit]!r} cannot be met with the actions that are allowed "
                f"and that the logs support. The least use found is {number(self.best.uses[limit])}"
                " an episode. Raise the budget."
            )
