"""Log loss beside tuned counts, back-off and logistic regression.

Simulated logs are scored exactly against their true system. --data is a folder with bus/bus.csv
and icu_sepsis/dynamics.npz.
"""

import argparse
import math
import runpy
import warnings
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import gymnasium
import numpy as np

import mcesid
from mcesid.api.baselines import SmoothedCounts, logistic_regression
from mcesid.api.logs import transitions_of
from peers.backoff import backoff_matrix, smoothed_matrix
from systems import QUEUE_SHIFTS, Queue, expected_loss

SIZES = 1_000, 10_000, 100_000
METHODS = "mcesid", "Reweighted", "Counts", "Back-off", "Logistic"


@dataclass
class System:
    truth: mcesid.DiscreteModel
    logging: np.ndarray
    target: np.ndarray
    horizon: int


def toward_the_best(truth, reward, policy) -> np.ndarray:
    """Half the time, the optimal action."""
    best = truth.to_quantecon(reward=reward, discount=0.99).solve().sigma
    return (policy + np.eye(policy.shape[1])[best]) / 2


@cache
def system_named(name: str, data: Path | None) -> System:
    if name == "Queue":
        policies = (Queue.policy(*own) for own in QUEUE_SHIFTS["large"])
        return System(Queue(wrong=True).truth, *policies, 20)
    if name == "FrozenLake":
        example = runpy.run_path(str(Path(__file__).parents[1] / "examples/plan_frozen_lake.py"))
        truth, reward = example["true_system"](gymnasium.make("FrozenLake8x8-v1"))
        policy = np.full((64, 4), 0.25)
    else:
        icu = np.load(data / "icu_sepsis/dynamics.npz")
        truth = mcesid.DiscreteModel.from_matrix(
            icu["tx_mat"], initial=icu["d_0"], terminal=[713, 714, 715]
        )
        reward, policy = np.eye(716)[714], icu["expert_policy"]
    return System(truth, policy, toward_the_best(truth, reward, policy), 100)


def matrices(logs: mcesid.Logs, target, **options) -> dict[str, np.ndarray]:
    record, options = transitions_of(logs), options | {"threads": 1}
    found = {
        "mcesid": mcesid.fit(logs, **options).transition_matrix(),
        "Counts": smoothed_matrix(record, SmoothedCounts(record).pseudo_count),
        "Back-off": backoff_matrix(record),
        "Logistic": logistic_regression(logs, most_weights=10**8, **options).transition_matrix(),
    }
    if target is not None:
        found["Reweighted"] = mcesid.fit(logs, target=target, **options).transition_matrix()
    return found


def trial(name: str, data: Path | None, size: int, seed: int) -> np.ndarray:
    """[measure, method]: bits on and off policy."""
    warnings.simplefilter("ignore", mcesid.McesidWarning)
    system = system_named(name, data)
    truth, run = system.truth, {"horizon": system.horizon, "threads": 1}
    length = truth.what_if(system.logging, reward=np.ones(system.logging.shape), **run).value
    logs = truth.simulate(system.logging, episodes=round(size / length), seed=seed, **run)
    found = matrices(logs, system.target, terminal=truth.terminal)
    nats = [
        [expected_loss(truth, found[method], policy, system.horizon) for method in METHODS]
        for policy in (system.logging, system.target)
    ]
    return np.array(nats) / math.log(2)


def bus_logs(data: Path) -> list[mcesid.Logs]:
    """For training and for testing."""
    logs = mcesid.read_logs(
        data / "bus/bus.csv", observation="state", action="replace", episode="bus"
    )
    return [
        logs.select(episodes=[bus for bus in logs.episodes if (bus % 4 == 0) == held])
        for held in (False, True)
    ]


def bus_losses(data: Path) -> list[float]:
    train, test = bus_logs(data)
    found, held_out = matrices(train, None), transitions_of(test)
    at = held_out.source, held_out.action, held_out.next
    return [-np.log2(found[method][at]).mean() if method in found else np.nan for method in METHODS]


def cells(values) -> str:
    texts = ["" if np.isnan(value) else f"{value:.3f}" for value in values]
    return " | ".join(
        f"**{text}**" if text == f"{np.nanmin(values):.3f}" else text for text in texts
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="without it, those two systems are left out")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    names = ["Queue", "FrozenLake"] + ["ICU-Sepsis"] * bool(arguments.data)
    with ProcessPoolExecutor() as pool:
        runs = {
            (name, size): pool.map(
                partial(trial, name, arguments.data, size), range(arguments.seeds)
            )
            for name in names
            for size in SIZES
        }
        results = {key: np.mean(list(own), axis=0) for key, own in runs.items()}
    titles = "Log loss on policy", "Log loss off policy"
    for measure, title in enumerate(titles):
        print(
            f"\n### {title}\n\n| System | Transitions |",
            " | ".join(METHODS),
            "|\n" + "| --- " * 7 + "|",
        )
        if measure == 0 and arguments.data:
            print(f"| Bus, held out | real | {cells(bus_losses(arguments.data))} |")
        for (name, size), scores in results.items():
            print(f"| {name} | {size:,} | {cells(scores[measure])} |")


if __name__ == "__main__":
    main()
