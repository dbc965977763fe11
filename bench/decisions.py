"""The errors of forecast values, the coverage of their intervals, and the worth of plans."""

import argparse
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import mcesid
from decision_systems import SIZES, task_named
from peers import decision_methods as peers

ESTIMATORS = ["Checked", "Model", "Counts", "Importance sampling", "Doubly robust"]
PLANNERS = ["mcesid", "Plain, on the model", "Plain, on counts", "SPIBB"]
LONGEST_ICU_PLAN = 40


def simulate(task, episodes, seed):
    """As logs, and as arrays for the peers. States with no order get names."""
    size, actions = task.paid.shape
    truth = mcesid.DiscreteModel.from_matrix(
        task.matrix, initial=task.initial / task.initial.sum(), terminal=task.terminal
    )
    rows = truth.simulate(
        task.logger, horizon=task.horizon, episodes=episodes, seed=seed, threads=1
    ).to_frame()
    moves = rows.assign(reached=rows.observation.shift(-1)).dropna(subset="action")
    arrays = np.full((3, episodes, task.horizon), -1)
    arrays[:, moves.episode, moves.step] = (
        moves[["observation", "action", "reached"]].to_numpy(int).T
    )
    spaces = {"state_space": size, "action_space": actions}
    if not task.is_ordered and rows.observation.nunique() == size:
        spaces = {"categorical": "observation", "action_space": actions}
    roles = {role: role for role in ("observation", "action", "episode")}
    return mcesid.Logs.from_frame(rows, **roles, **spaces), arrays


def reward_of(task, paid):
    return paid[..., None] + task.on_arrival if task.on_arrival.any() else paid


def trial(data, case):
    name, episodes, seed = case
    warnings.simplefilter("ignore", mcesid.McesidWarning)
    task = task_named(name, seed, data)
    logs, arrays = simulate(task, episodes, seed)
    model = mcesid.fit(logs, terminal=task.terminal, threads=1)
    counts, matrix = peers.counts_of(task, arrays), model.transition_matrix()
    counted, matrix[task.terminal] = peers.counted_matrix(task, counts), 0
    key, values, logged = (
        {"system": name, "episodes": episodes},
        [],
        task.value(task.logger, task.paid),
    )
    question = {"horizon": task.horizon, "reward": reward_of(task, task.paid), "threads": 1}
    for label, policy in task.targets().items():
        ours, true = (
            model.what_if(policy, baseline="logged", logs=logs, **question),
            task.value(policy, task.paid),
        )
        found = [
            ours.value,
            ours.model_value,
            task.value(policy, task.paid, counted),
            peers.importance_sampling(task, arrays, policy),
            peers.doubly_robust(task, arrays, policy, matrix),
        ]
        (low, high), (least, most) = ours.interval, ours.difference_interval
        values.append(
            key
            | dict(zip(ESTIMATORS, np.array(found) - true, strict=True))
            | {
                "policy": label,
                "width": high - low,
                "covered": low <= true <= high,
                "warned": bool(ours.warnings),
            }
            | {
                "difference covered": least <= true - logged <= most,
                "difference width": most - least,
            }
            | {"difference error": ours.difference - true + logged}
        )

    horizon = LONGEST_ICU_PLAN if name == "ICU-Sepsis" else task.horizon
    ask = partial(model.plan, reward=reward_of(task, task.paid_to_plan), horizon=horizon, threads=1)
    plan = ask(logs)
    policies = (
        plan.policy,
        ask(caution=0).policy,
        peers.spibb(task, counts, horizon, 0),
        peers.spibb(task, counts, horizon),
    )
    logged = task.value(task.logger, task.paid_to_plan, horizon=horizon)
    gains = np.array([task.value(np.asarray(own), task.paid_to_plan) for own in policies]) - logged
    scores = gains / (task.initial @ task.optimum(horizon).max(axis=1) - logged)
    plans = (
        key
        | dict(zip(PLANNERS, scores, strict=True))
        | {"bound holds": plan.lower_bound <= gains[0]}
    )
    return values, plans | {"established": plan.lower_bound > 0}


def report(values, plans):
    combination = ["system", "episodes", "policy"]
    errors = (values.set_index(combination)[[*ESTIMATORS, "difference error"]] ** 2).groupby(
        combination
    ).mean() ** 0.5
    ratios = errors[ESTIMATORS].div(errors[ESTIMATORS[:4]].min(axis=1), axis=0)
    print(f"RMSE over {len(errors)} combinations, as a ratio to the best of the first four")
    print(
        pd.DataFrame(
            {"geometric mean": np.exp(np.log(ratios).mean()), "worst": ratios.max()}
        ).round(2)
    )
    means = values.groupby(combination).mean()
    for covered, width, error in (
        ("covered", "width", "Checked"),
        ("difference covered", "difference width", "difference error"),
    ):
        excess = (means[width] / (2 * 1.96 * errors[error])).median()
        print(f"{covered}: {means[covered].mean():.1%}, at {excess:.2f} times the ideal width")
    print(
        f"covered or warned: {(values.covered | values.warned).mean():.1%}; warned: "
        f"{values.warned.mean():.1%}"
    )
    print(errors[ESTIMATORS].join(means[["covered", "warned"]]).round(3).to_string())
    by_case = plans.groupby(["system", "episodes"])
    scores = {
        "mean": by_case[PLANNERS].mean().mean(),
        "worst tenth": by_case[PLANNERS].quantile(0.1).mean(),
        "worse than the logger": by_case[PLANNERS].agg(lambda own: (own < 0).mean()).mean(),
    }
    print(pd.DataFrame(scores).round(3), by_case.mean().round(2).to_string(), sep="\n")
    print(f"The lower bound holds in {plans['bound holds'].sum()} of {len(plans)} logs.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder with icu_sepsis/dynamics.npz")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--icu-seeds", type=int, default=5)
    parser.add_argument("--workers", type=int)
    given = parser.parse_args()
    seeds = dict.fromkeys(SIZES, given.seeds) | {"ICU-Sepsis": given.icu_seeds * bool(given.data)}
    cases = [
        (name, size, seed) for name in SIZES for size in SIZES[name] for seed in range(seeds[name])
    ]
    with ProcessPoolExecutor(given.workers) as pool:
        values, plans = zip(*pool.map(partial(trial, given.data), cases), strict=True)
    report(pd.DataFrame([row for own in values for row in own]), pd.DataFrame(plans))


if __name__ == "__main__":
    main()
