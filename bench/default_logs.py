"""Logs on which `fit` is timed with no options, each with a way to score a model in bits."""

import math
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd

import mcesid
from systems import expected_loss, sepsis_truth

Case = tuple[mcesid.Logs, Callable[[mcesid.DiscreteModel], float]]
SEPSIS_STEPS = 500


def _every_fourth_held_out(rows: pd.DataFrame, episode: str, **columns) -> Case:
    is_test = rows[episode] % 4 == 0
    train = mcesid.Logs.from_frame(rows[~is_test], episode=episode, **columns)
    test = mcesid.Logs.from_frame(rows[is_test], episode=episode, **columns)
    return train, lambda model: model.log_loss(test)


def bus(data: Path, seed: int) -> Case:
    rows = pd.read_csv(data / "bus/bus.csv")
    return _every_fourth_held_out(
        rows, "bus", observation="state", action="replace", state_space=78
    )


def credit(data: Path, seed: int) -> Case:
    rows = pd.read_csv(data / "credit/credit.csv")
    return _every_fourth_held_out(
        rows, "customer", step="month", observation=["status", "use"], action="payment"
    )


def _simulated(truth: mcesid.DiscreteModel, policy, episodes: int, horizon: int, seed: int) -> Case:
    def bits(model: mcesid.DiscreteModel) -> float:
        return expected_loss(truth, model.transition_matrix(), policy, horizon) / math.log(2)

    return truth.simulate(policy, horizon=horizon, episodes=episodes, seed=seed), bits


def _played_at_random(name: str, episodes: int, horizon: int, seed: int, **options) -> Case:
    game = gymnasium.make(name, **options).unwrapped
    states, actions = game.observation_space.n, game.action_space.n
    matrix = np.zeros((states, actions, states))
    terminal = set()
    for state, action in np.ndindex(states, actions):
        for probability, reached, _, is_over in game.P[state][action]:
            matrix[state, action, reached] += probability
            if is_over:
                terminal.add(reached)
    truth = mcesid.DiscreteModel.from_matrix(
        matrix, initial=game.initial_state_distrib, terminal=sorted(terminal)
    )
    return _simulated(truth, np.full((states, actions), 1 / actions), episodes, horizon, seed)


def taxi(data: Path, seed: int) -> Case:
    return _played_at_random("Taxi-v4", 100, 200, seed, is_rainy=True)


def frozen_lake(data: Path, seed: int) -> Case:
    return _played_at_random("FrozenLake8x8-v1", 3000, 100, seed)


def sepsis(episodes: int, data: Path, seed: int) -> Case:
    dynamics = np.load(data / "icu_sepsis/dynamics.npz")
    truth = sepsis_truth(dynamics)
    return _simulated(truth, dynamics["expert_policy"], episodes, SEPSIS_STEPS, seed)


def fleet(data: Path, seed: int) -> Case:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "fleet.csv")
        command = [sys.executable, "-m", "mcesid", "demo", "--seed", str(seed), "-o", path]
        subprocess.run(command, check=True, capture_output=True)
        rows = pd.read_csv(path)
    return _every_fourth_held_out(rows, "vehicle", observation="wear", action="work")


def random_states(data: Path, seed: int) -> Case:
    matrix = np.random.default_rng(seed).dirichlet(np.full(20, 0.3), (20, 3))
    truth = mcesid.DiscreteModel.from_matrix(matrix)
    return _simulated(truth, np.full((20, 3), 1 / 3), 100, 20, seed)


def eight_columns(data: Path, seed: int) -> Case:
    """Each column of three levels drifts toward its neighbour, and the action pushes some down."""
    rng = np.random.default_rng(seed)
    episodes, steps, columns, levels = 1533, 20, 8, 3
    actions = rng.integers(4, size=(episodes, steps))
    grid = np.empty((episodes, steps + 1, columns), dtype=int)
    grid[:, 0] = rng.integers(levels, size=(episodes, columns))
    for step in range(steps):
        now = grid[:, step]
        is_treated = np.arange(columns) % 4 == actions[:, step, None]
        rises, falls = rng.random((2, episodes, columns))
        move = 1 * (rises < 0.06 + 0.06 * np.roll(now, 1, axis=1)) - (
            falls < 0.06 + 0.3 * is_treated
        )
        grid[:, step + 1] = (now + move).clip(0, levels - 1)
    train, test = (
        mcesid.Logs.from_arrays(grid[part], actions[part], state_space=(levels,) * columns)
        for part in (slice(1150), slice(1150, None))
    )
    return train, lambda model: model.log_loss(test)


def split_by_number(logs: mcesid.Logs, divisor: int) -> tuple[mcesid.Logs, mcesid.Logs]:
    """For training and for testing. Episodes whose number is a multiple are held out."""
    train = logs.select(episodes=[number for number in logs.episodes if number % divisor != 0])
    test = logs.select(episodes=[number for number in logs.episodes if number % divisor == 0])
    return train, test


def games_logs(data: Path) -> tuple[mcesid.Logs, mcesid.Logs]:
    """For training and for testing. The items' numbers are names, and have no order."""
    rows = pd.read_csv(data / "games/reviews.csv")
    rows["item"] = "item " + rows["item"].astype(str)
    logs = mcesid.Logs.from_frame(rows, episode="user", observation="item")
    return split_by_number(logs, divisor=5)


def games(data: Path, seed: int) -> Case:
    train, test = games_logs(data)
    return train, lambda model: model.log_loss(test)


CASES = {
    "Bus": bus,
    "Taxi": taxi,
    "FrozenLake": frozen_lake,
    "ICU-Sepsis, 1,000 episodes": lambda data, seed: sepsis(1000, data, seed),
    "ICU-Sepsis, 10,000 episodes": lambda data, seed: sepsis(10_000, data, seed),
    "Credit": credit,
    "The demo's fleet": fleet,
    "20 random states": random_states,
    "Eight columns": eight_columns,
    "Games": games,
}
