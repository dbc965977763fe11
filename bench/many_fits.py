"""Many small fits: their time beside a loop, and what pooling gains on simulated shops."""

import argparse
import sys
import warnings
from functools import partial

import numpy as np
import pandas as pd
from scipy.stats import poisson

import mcesid
from apart import measure
from systems import QUEUES
from tables import print_header, print_row

SMALL_FITS = 1000
SHOPS, WEEKS, HORIZON = 200, 104, 26
SHELF, FIRST_STOCK = 20, 10
ORDERS = np.array([0, 5, 10])
STOCKS = np.arange(SHELF + 1)
PRACTICE = np.where(STOCKS[:, None] < 6, [0.1, 0.6, 0.3], [0.8, 0.15, 0.05])
POLICIES = {
    "Current practice": PRACTICE,
    "Order 5 below 8": np.eye(3)[1 * (STOCKS < 8)],
    "Order 10 below 8": np.eye(3)[2 * (STOCKS < 8)],
}


def fitting_queues(threads: int | None):
    """With no threads, in a loop."""
    queue = QUEUES["plain"]
    simulate = partial(queue.truth.simulate, queue.policy(9, 0.4), horizon=20, episodes=50)
    logs = {seed: simulate(seed=seed) for seed in range(SMALL_FITS)}

    def bits(models):
        test = simulate(seed=SMALL_FITS, episodes=500)
        return np.mean([model.log_loss(test) for model in models.values()])

    if threads is None:
        return lambda: {seed: mcesid.fit(logs[seed]) for seed in logs}, bits
    return partial(mcesid.fit_each, logs, threads=threads), bits


def times(pythons: list[str]) -> None:
    print_header(f"{SMALL_FITS:,} fits", "Seconds", "Held-out bits")
    for python, loop in zip(
        pythons, measure(fitting_queues, (None,), pythons=pythons, patience=10), strict=True
    ):
        print_row(f"A loop, under {python}", f"{loop.seconds:.1f}", f"{loop.summary:.4f}")
    for threads, each in enumerate(measure(fitting_queues, (1,), (2,)), start=1):
        print_row(f"fit_each, threads={threads}", f"{each.seconds:.1f}", f"{each.summary:.4f}")


def week(stock, action, demand):
    """The next stock and the profit. What does not fit on the shelf is paid for and lost."""
    sold = np.minimum(stock, demand)
    order = ORDERS[action]
    return np.minimum(stock - sold + order, SHELF), 3 * sold - order - 2 * (order > 0) - stock / 10


def true_value(rate: float, policy: np.ndarray) -> float:
    stock, action, demand = np.indices((SHELF + 1, len(ORDERS), 60))
    reached, profit = week(stock, action, demand)
    values = np.zeros(SHELF + 1)
    for _ in range(HORIZON):
        values = (policy * ((profit + values[reached]) @ poisson.pmf(np.arange(60), rate))).sum(1)
    return values[FIRST_STOCK]


def shop_logs(rates: np.ndarray, rng: np.random.Generator) -> mcesid.Logs:
    stock = np.full(len(rates), FIRST_STOCK)
    weeks = []
    for number in range(WEEKS + 1):
        action = (PRACTICE[stock].cumsum(axis=1) < rng.random((len(rates), 1))).sum(axis=1)
        reached, profit = week(stock, action, rng.poisson(rates))
        columns = {"stock": stock, "order": action, "reward": profit}
        weeks.append(pd.DataFrame({"shop": range(len(rates)), "week": number, **columns}))
        stock = reached
    return mcesid.Logs.from_frame(
        pd.concat(weeks),
        episode="shop",
        step="week",
        observation="stock",
        action="order",
        reward="reward",
    )


def pooling(_) -> None:
    warnings.simplefilter("ignore", mcesid.McesidWarning)
    rng = np.random.default_rng(0)
    print_header("Demand", "Policy", "Pooled", "Error", "Model alone", "Coverage", "Width")
    for least, most in (2, 6), (3.5, 4.5):
        rates = rng.uniform(least, most, SHOPS)
        logs = shop_logs(rates, rng)
        models = {pool: mcesid.fit_each(logs, "shop", pool=pool) for pool in (False, True)}
        for name, policy in POLICIES.items():
            truths = np.array([true_value(rate, policy) for rate in rates])
            for pool, by_shop in models.items():
                forecasts = [model.what_if(policy, horizon=HORIZON) for model in by_shop.values()]
                values = [[forecast.value, forecast.model_value] for forecast in forecasts]
                errors = np.sqrt(np.mean((np.transpose(values) - truths) ** 2, axis=1))
                lower, upper = np.transpose([forecast.interval for forecast in forecasts])
                coverage = np.mean((lower <= truths) & (truths <= upper))
                figures = *errors.round(1), f"{coverage:.0%}", np.median(upper - lower).round()
                print_row(f"{least} to {most}", name, pool, *figures)


def main() -> None:
    tasks = {task.__name__: task for task in (times, pooling)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(tasks), help=", ".join(tasks))
    parser.add_argument("--beside", nargs="*", default=[], help="interpreters with another mcesid")
    arguments = parser.parse_args()
    for name in arguments.tasks:
        tasks[name]([sys.executable, *arguments.beside])


if __name__ == "__main__":
    main()
