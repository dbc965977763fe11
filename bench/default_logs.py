"""Logs on which `fit` is timed with no options, each with a way to score a model in bits."""

import math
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


CASES = {
    "Bus": bus,
    "Taxi": taxi,
    "FrozenLake": frozen_lake,
    "ICU-Sepsis, 1,000 episodes": lambda data, seed: sepsis(1000, data, seed),
    "ICU-Sepsis, 10,000 episodes": lambda data, seed: sepsis(10_000, data, seed),
    "Credit": credit,
}
