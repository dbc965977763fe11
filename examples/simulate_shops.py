"""Writes shops.csv: half a year of simulated weekly orders in each of 400 shops.

An order arrives at once, and each delivery has a fee. Demand that finds no stock is lost.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd

WEEKS = 26
SHELF = 30
ORDERS = np.array([0, 8, 16])
MEAN_DEMAND = 5
PRICE, UNIT_COST, DELIVERY_FEE, STORAGE_COST = 10, 6, 8, 0.3

Rule = Callable[[np.ndarray, int], np.ndarray]  # of the stock and the week


def trade(rng: np.random.Generator, shops: int, rule: Rule | None = None) -> pd.DataFrame:
    """With no rule, managers order more often when stock is low, but not reliably."""
    stock = rng.integers(5, 15, shops)
    weeks = []
    for week in range(WEEKS):
        if rule is None:
            is_ordering = rng.random(shops) < np.where(stock < 6, 0.6, 0.3)
            order = is_ordering * rng.choice(ORDERS[1:], shops, p=[0.7, 0.3])
        else:
            order = np.asarray(rule(stock, week), int)
        on_shelf = np.minimum(stock + order, SHELF)
        sold = np.minimum(on_shelf, rng.poisson(MEAN_DEMAND, shops))
        costs = UNIT_COST * order + DELIVERY_FEE * (order > 0) + STORAGE_COST * on_shelf
        profit = (PRICE * sold - costs).round(2)
        columns = {"week": week, "stock": stock, "order": order, "profit": profit}
        weeks.append(pd.DataFrame({"shop": range(shops), **columns}))
        stock = on_shelf - sold
    return pd.concat(weeks).sort_values(["shop", "week"])


def true_totals(rule: Rule | None, shops: int = 20_000) -> tuple[float, float]:
    """A shop's mean profit, and its mean number of deliveries."""
    rows = trade(np.random.default_rng(1), shops, rule)
    return rows.profit.sum() / shops, (rows.order > 0).sum() / shops


if __name__ == "__main__":
    trade(np.random.default_rng(0), 400).to_csv("shops.csv", index=False)
