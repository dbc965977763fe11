"""Values of policies on Gymnasium's CartPole and MountainCar, from 300 episodes and no bins."""

import argparse
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import gymnasium
import numpy as np
import pandas as pd

import mcesid
from tables import print_header, print_row

HORIZON = 200
LOGGED_EPISODES = 300

Policy = Callable[[Any], np.ndarray]


def noisy(rule: Callable[[Any], Any], actions: int, noise: float, row: Any) -> np.ndarray:
    """Probabilities: the rule's action, or with probability `noise` any."""
    return np.eye(actions)[np.asarray(rule(row)).astype(int)] * (1 - noise) + noise / actions


def balancing(row: Any) -> Any:
    return row["angle"] + 0.3 * row["spin"] > 0


def pumping(row: Any) -> Any:
    return 2 * (row["speed"] > 0)


@dataclass(frozen=True)
class Task:
    name: str
    columns: list[str]
    practice: Policy
    others: dict[str, Policy]

    def table(self, policy: Policy, episodes: int, rng: np.random.Generator) -> pd.DataFrame:
        environment, rows = gymnasium.make(self.name).unwrapped, []
        for episode in range(episodes):
            observation, _ = environment.reset(seed=int(rng.integers(2**31)))
            for _ in range(HORIZON):
                probabilities = policy(dict(zip(self.columns, observation, strict=True)))
                action = int(np.searchsorted(probabilities.cumsum()[:-1], rng.random(), "right"))
                reached, reward, has_ended, *_ = environment.step(action)
                rows.append((episode, *observation, action, reward, False))
                observation = reached
                if has_ended:
                    break
            rows.append((episode, *observation, None, None, has_ended))
        return pd.DataFrame(rows, columns=["episode", *self.columns, "action", "reward", "ended"])


TASKS = [
    Task(
        "CartPole-v1",
        ["place", "speed", "angle", "spin"],
        partial(noisy, balancing, 2, 0.7),
        {
            "by the angle alone": partial(noisy, lambda row: row["angle"] > 0, 2, 0),
            "with less noise": partial(noisy, balancing, 2, 0.5),
        },
    ),
    Task(
        "MountainCar-v0",
        ["place", "speed"],
        partial(noisy, pumping, 3, 0.3),
        {"with no noise": partial(noisy, pumping, 3, 0)},
    ),
]


def measure(task: Task, logs: int, true_episodes: int) -> None:
    rng = np.random.default_rng(0)
    roles = {"observation": task.columns, "action": "action", "reward": "reward"}
    tables = [task.table(task.practice, LOGGED_EPISODES, rng) for _ in range(logs)]
    models = [
        mcesid.fit(mcesid.Logs.from_frame(table, terminated="ended", **roles)) for table in tables
    ]
    for name, policy in {"logged": task.practice, **task.others}.items():
        truth = task.table(policy, true_episodes, rng).reward.sum() / true_episodes
        asked = name if name == "logged" else policy
        start = time.perf_counter()
        forecasts = [model.what_if(asked, horizon=HORIZON) for model in models]
        seconds = (time.perf_counter() - start) / logs
        errors = np.array([100 * abs(forecast.value / truth - 1) for forecast in forecasts])
        covered = sum(
            forecast.interval[0] <= truth <= forecast.interval[1] for forecast in forecasts
        )
        figures = (
            f"{truth:.1f}",
            f"{errors.mean():.1f}",
            f"{errors.max():.1f}",
            f"{covered} of {logs}",
        )
        print_row(task.name, name, *figures, f"{seconds:.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logs", type=int, default=5)
    parser.add_argument("--true-episodes", type=int, default=10_000)
    options = parser.parse_args()
    warnings.simplefilter("ignore", mcesid.McesidWarning)
    print_header("System", "Policy", "Truth", "Mean error, %", "Worst, %", "Covered", "Seconds")
    for task in TASKS:
        measure(task, options.logs, options.true_episodes)


if __name__ == "__main__":
    main()
