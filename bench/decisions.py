"""The errors of forecast values, the coverage of their intervals, and the worth of plans."""

import argparse
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import mcesid
from decision_systems import SIZES, task_named
from peers import decision_methods as peers
from systems import without_logs

ESTIMATORS = ["Checked", "Model", "Counts", "Importance sampling", "Doubly robust"]
OURS = ["Stated", "Learnt"]  # rewards
PLANNERS = [*OURS, "Plain, on the model", "Plain, on counts", "SPIBB"]
LONGEST_ICU_PLAN = 40
REWARD_NOISE = 0.5  # as a share of the standard deviation of the rewards
IDEAL_WIDTH = 2 * 1.96  # of a 95% interval, in standard errors


def simulate(task, episodes, seed):
    """As logs, and as arrays for the peers. States with no order get names.

    The logs' reward is the one that is planned for. At odd seeds it has noise.
    """
    size, actions = task.rewards.shape
    truth = mcesid.DiscreteModel.from_matrix(
        task.matrix, initial=task.initial / task.initial.sum(), terminal=task.terminal
    )
    rows = truth.simulate(
        task.logging_policy, horizon=task.horizon, episodes=episodes, seed=seed, threads=1
    ).to_frame()
    moves = rows.assign(reached=rows.observation.shift(-1)).dropna(subset="action")
    arrays = np.full((3, episodes, task.horizon), -1)
    arrays[:, moves.episode, moves.step] = (
        moves[["observation", "action", "reached"]].to_numpy(int).T
    )
    states, taken, reached = arrays[:, moves.episode, moves.step]
    paid = task.planning_rewards[states, taken] + task.on_arrival[reached]
    noise = np.random.default_rng([seed, 2]).normal(0, REWARD_NOISE * paid.std(), len(paid))
    rows["reward"] = pd.Series(paid + noise * (seed % 2), index=moves.index)
    spaces = {"state_space": size, "action_space": actions}
    if not task.is_ordered and rows.observation.nunique() == size:
        spaces = {"categorical": "observation", "action_space": actions}
    roles = {role: role for role in ("observation", "action", "episode", "reward")}
    rows["terminated"] = rows.observation.isin(task.terminal)
    roles["terminated"] = "terminated"
    return mcesid.Logs.from_frame(rows, **roles, **spaces), arrays


def reward_of(task, rewards):
    return rewards[..., None] + task.on_arrival if task.on_arrival.any() else rewards


def score_forecasts(task, model, arrays):
    """A row for each target policy, with each estimator's error and how the intervals did."""
    counted_matrix = peers.counted_matrix(task, peers.counts_of(task, arrays))
    model_matrix = model.transition_matrix()
    model_matrix[task.terminal] = 0
    logged_value = task.value(task.logging_policy, task.rewards)
    question = {"horizon": task.horizon, "reward": reward_of(task, task.rewards), "threads": 1}
    rows = []
    for label, policy in task.targets().items():
        forecast = model.what_if(policy, baseline="logged", **question)
        true_value = task.value(policy, task.rewards)
        true_difference = true_value - logged_value
        estimates = {
            "Checked": forecast.value,
            "Model": forecast.model_value,
            "Counts": task.value(policy, task.rewards, counted_matrix),
            "Importance sampling": peers.importance_sampling(task, arrays, policy),
            "Doubly robust": peers.doubly_robust(task, arrays, policy, model_matrix),
        }
        errors = {name: estimate - true_value for name, estimate in estimates.items()}
        low, high = forecast.interval
        difference_low, difference_high = forecast.difference_interval
        rows.append(
            {
                **errors,
                "policy": label,
                "width": high - low,
                "covered": low <= true_value <= high,
                "warned": bool(forecast.warnings),
                "difference covered": difference_low <= true_difference <= difference_high,
                "difference width": difference_high - difference_low,
                "difference error": forecast.difference - true_difference,
            }
        )
    return rows


def score_plans(task, model, arrays, horizon):
    """Each planner's gain over the logging policy, as a share of the best possible gain."""
    rewards = task.planning_rewards
    counts = peers.counts_of(task, arrays)
    question = {"horizon": horizon, "reward": reward_of(task, rewards), "threads": 1}
    plans = {"Stated": model.plan(**question)}
    # Logs that never paid anything are refused, and current practice then goes on.
    with suppress(mcesid.InputError):
        plans["Learnt"] = model.plan(horizon=horizon, threads=1)
    policies = {
        "Learnt": np.repeat(task.logging_policy[None], horizon, axis=0),
        **{name: plan.policy for name, plan in plans.items()},
        "Plain, on the model": without_logs(model).plan(caution=0, **question).policy,
        "Plain, on counts": peers.spibb(task, counts, horizon, least_visits=0),
        "SPIBB": peers.spibb(task, counts, horizon),
    }
    logged_value = task.value(task.logging_policy, rewards, horizon=horizon)
    best_gain = task.initial @ task.optimal_action_values(horizon).max(axis=1) - logged_value
    gains = {
        name: task.value(np.asarray(policy), rewards) - logged_value
        for name, policy in policies.items()
    }
    shares = {name: gain / best_gain for name, gain in gains.items()}
    for name, plan in plans.items():
        shares[f"{name}: holds"] = float(plan.lower_bound <= gains[name])
        shares[f"{name}: established"] = float(plan.lower_bound > 0)
        shares[f"{name}: yet worse"] = float(plan.lower_bound > 0 > gains[name])
    return shares


def trial(data, case):
    name, episodes, seed = case
    warnings.simplefilter("ignore", mcesid.McesidWarning)
    task = task_named(name, seed, data)
    logs, arrays = simulate(task, episodes, seed)
    model = mcesid.fit(logs, terminal=task.terminal, threads=1)
    labels = {"system": name, "episodes": episodes}
    forecast_rows = [labels | row for row in score_forecasts(task, model, arrays)]
    horizon = LONGEST_ICU_PLAN if name == "ICU-Sepsis" else task.horizon
    plan_row = labels | score_plans(task, model, arrays, horizon)
    return forecast_rows, plan_row


def report_forecasts(forecasts):
    combination = ["system", "episodes", "policy"]
    errors = forecasts.set_index(combination)[[*ESTIMATORS, "difference error"]]
    rmse = (errors**2).groupby(combination).mean() ** 0.5
    ratios = rmse[ESTIMATORS].div(rmse[ESTIMATORS[:4]].min(axis=1), axis=0)
    geometric_means = np.exp(np.log(ratios).mean())
    print(f"RMSE over {len(rmse)} combinations, as a ratio to the best of the first four")
    print(pd.DataFrame({"geometric mean": geometric_means, "worst": ratios.max()}).round(2))

    means = forecasts.groupby(combination).mean()
    for covered, width, error in (
        ("covered", "width", "Checked"),
        ("difference covered", "difference width", "difference error"),
    ):
        excess = (means[width] / (IDEAL_WIDTH * rmse[error])).median()
        print(f"{covered}: {means[covered].mean():.1%}, at {excess:.2f} times the ideal width")
    covered_or_warned = (forecasts.covered | forecasts.warned).mean()
    print(f"covered or warned: {covered_or_warned:.1%}; warned: {forecasts.warned.mean():.1%}")
    print(rmse[ESTIMATORS].join(means[["covered", "warned"]]).round(3).to_string())


def report_plans(plans):
    by_case = plans.groupby(["system", "episodes"])
    shares = by_case[PLANNERS]
    scores = {
        "mean": shares.mean().mean(),
        "worst tenth": shares.quantile(0.1).mean(),
        "worse than the logging policy": shares.agg(lambda share: (share < 0).mean()).mean(),
    }
    print(pd.DataFrame(scores).round(3))
    print(by_case.mean().round(2).to_string())
    for name in OURS:
        holds, misleads = (plans[f"{name}: {what}"].dropna() for what in ("holds", "yet worse"))
        print(
            f"{name}: the bound holds in {holds.sum():.0f} of {len(holds)} plans, and in "
            f"{holds.groupby(plans.system).mean().min():.0%} on the worst system. "
            f"{misleads.sum():.0f} plans are established yet worse."
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder with icu_sepsis/dynamics.npz")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--icu-seeds", type=int, default=5)
    parser.add_argument("--workers", type=int)
    arguments = parser.parse_args()
    seeds = dict.fromkeys(SIZES, arguments.seeds)
    seeds["ICU-Sepsis"] = arguments.icu_seeds if arguments.data else 0
    cases = [
        (name, size, seed) for name in SIZES for size in SIZES[name] for seed in range(seeds[name])
    ]
    forecasts = []
    plans = []
    with ProcessPoolExecutor(arguments.workers) as pool:
        for forecast_rows, plan_row in pool.map(partial(trial, arguments.data), cases):
            forecasts.extend(forecast_rows)
            plans.append(plan_row)
    report_forecasts(pd.DataFrame(forecasts))
    report_plans(pd.DataFrame(plans))


if __name__ == "__main__":
    main()
