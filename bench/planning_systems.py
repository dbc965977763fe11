"""Simulated systems of many columns, on which the true value of any plan can be found.

A state is a frame with a row for each episode. A policy takes one, with a column "step", and gives
the actions' labels.
"""

from abc import ABC, abstractmethod

import gymnasium
import numpy as np
import pandas as pd
from scipy.special import expit, softmax

from calibration_systems import drawn_columns
from classic_control import HORIZON, TASKS


class PlannedSystem(ABC):
    observations: list[str]
    covariates: tuple[str, ...] = ()
    actions: tuple
    horizon: int
    logged_episodes: int

    @abstractmethod
    def first_states(self, episodes, rng): ...

    @abstractmethod
    def practice(self, states):
        """The logging policy's probabilities."""

    @abstractmethod
    def next_states(self, taken, rng): ...

    @abstractmethod
    def reward(self, row): ...

    def has_ended(self, states):
        return np.zeros(len(states), dtype=bool)

    def transitions(self, policy, episodes, rng):
        """A row for each step, with `next_` columns. A policy of None is current practice."""
        states = self.first_states(episodes, rng).assign(episode=np.arange(episodes))
        steps = []
        for step in range(self.horizon):
            states = states.assign(step=step)
            if policy is None:
                actions = np.array(self.actions)[drawn_columns(self.practice(states), rng)]
            else:
                actions = np.asarray(policy(states))
            taken = states.assign(action=actions)
            states = states.assign(**self.next_states(taken, rng))
            reached = states[self.observations].add_prefix("next_")
            has_ended = self.has_ended(states)
            steps.append(taken.assign(reward=self.reward(taken), ended=has_ended, **reached))
            states = states[~has_ended]
            if states.empty:
                break
        return pd.concat(steps).sort_values(["episode", "step"], ignore_index=True)

    def value(self, policy, episodes):
        rng = np.random.default_rng(2**20)
        return self.transitions(policy, episodes, rng).reward.sum() / episodes


class Clinic(PlannedSystem):
    """Five signs from 0 to 5. The drug helps only where a marker is high, and harms old kidneys.

    Current practice ignores the marker, and treats the old and the ill.
    """

    observations = ["pressure", "glucose", "weight", "kidney", "symptoms"]  # noqa: RUF012
    covariates = "age", "marker", "smoker"
    actions = "usual", "drug"
    horizon = 18
    logged_episodes = 500

    def first_states(self, episodes, rng):
        signs = rng.binomial(5, [0.5, 0.4, 0.5, 0.2, 0.3], (episodes, 5))
        return pd.DataFrame(signs, columns=self.observations).assign(
            age=rng.uniform(40, 85, episodes).round(1),
            marker=rng.random(episodes).round(3),
            smoker=rng.binomial(1, 0.3, episodes),
        )

    def practice(self, states):
        logits = states.eval("0.6 * symptoms + 0.4 * pressure + 0.05 * age + 0.5 * smoker - 6.5")
        return expit(np.outer(logits, [-1, 1]))

    def next_states(self, taken, rng):
        # How each sign's excess over its centre (a column) drives each sign (a row).
        centres = np.array([3, 2.5, 2.5, 1, 2])
        coupling = np.array(
            [
                [-0.3, 0, 0.3, 0, 0],
                [0, -0.3, 0.35, 0, 0],
                [0, 0, -0.3, 0, 0.15],
                [0, 0.3, 0, -0.3, 0],
                [0.4, 0, 0, 0.3, -0.4],
            ]
        )
        signs = taken[self.observations].to_numpy()
        age = (taken.age.to_numpy() - 62) / 13
        is_treated = (taken.action == "drug").to_numpy()
        drives = (signs - centres) @ coupling.T - [0, 0, 0, 0, 0.15]
        drives += np.outer(age, [0.3, 0.15, 0, 0, 0]) + np.outer(taken.smoker, [0.5, 0, 0, 0, 0])
        drives -= np.outer(is_treated * expit(12 * (taken.marker - 0.55)), [2, 1, 0, 0, 0])
        drives[:, 3] += is_treated * expit(3 * age - 1)
        moves = softmax(drives.reshape(-1, 1) * [-1, 0, 1] + [0, 1.3, 0], axis=1)
        reached = (signs + drawn_columns(moves, rng).reshape(signs.shape) - 1).clip(0, 5)
        return dict(zip(self.observations, reached.T, strict=True))

    def reward(self, row):
        is_in_crisis = (row["pressure"] >= 4) & (row["glucose"] >= 3)
        illness = row["symptoms"] / 2 + 2.0 * is_in_crisis + 1.5 * (row["kidney"] >= 4)
        return -illness - 0.6 * (row["action"] == "drug")


class Fleet(PlannedSystem):
    """Eight parts wear from 0 to 4, and a vehicle stands still while any is at 4.

    Current practice looks mostly at the first three.
    """

    observations = [f"part{part}" for part in range(8)]  # noqa: RUF012
    actions = "none", "service", "replace"
    horizon = 30
    logged_episodes = 300

    def first_states(self, episodes, rng):
        return pd.DataFrame(rng.binomial(3, 0.3, (episodes, 8)), columns=self.observations)

    def practice(self, states):
        wear = states[self.observations].to_numpy()
        logits = np.outer(wear[:, :3].sum(axis=1), [0, 0.4, 0.3]) - [0, 2.7, 4.2]
        logits[:, 2] += 3 * (wear == 4).any(axis=1)
        return softmax(logits, axis=1)

    def next_states(self, taken, rng):
        wear = taken[self.observations].to_numpy()
        action = taken.action.to_numpy(str)[:, None]
        neighbours = np.pad(wear[:, :-1], [(0, 0), (1, 0)])
        rates = np.array([16, 6, 12, 8, 18, 5, 14, 10]) / 100 * (1 + wear / 4 + 0.3 * neighbours)
        is_serviced, works = action == "service", wear < 4
        draws = rng.random(wear.shape)
        wears = works & (draws < rates / (1 + is_serviced))
        is_mended = works & is_serviced & (wear > 0) & (draws > 0.4)
        reached = np.where(action == "replace", 0, wear + wears - is_mended)
        return dict(zip(self.observations, reached.T, strict=True))

    def reward(self, row):
        wear = np.column_stack([row[part] for part in self.observations])
        price = np.select([row["action"] == "service", row["action"] == "replace"], [4, 25])
        return -wear.sum(axis=1) / 10 - 8 * (wear == 4).any(axis=1) - price


class CartPole(PlannedSystem):
    """Gymnasium's, logged under the noisy policy of classic_control.py."""

    observations = TASKS[0].columns
    actions = 0, 1
    horizon = HORIZON
    logged_episodes = 300

    def first_states(self, episodes, rng):
        return pd.DataFrame(rng.uniform(-0.05, 0.05, (episodes, 4)), columns=self.observations)

    def practice(self, states):
        return TASKS[0].practice(states)

    def next_states(self, taken, rng):
        poles = gymnasium.make_vec(TASKS[0].name, len(taken)).unwrapped
        poles.reset()
        poles.state = taken[self.observations].to_numpy(np.float64).T
        reached = poles.step(taken.action.to_numpy(int))[0]
        return dict(zip(self.observations, reached.T.astype(np.float64), strict=True))

    def has_ended(self, states):
        return ((states.place.abs() > 2.4) | (states.angle.abs() > np.radians(12))).to_numpy()

    def reward(self, row):
        return np.ones(len(row["angle"]))


SYSTEMS = {"clinic": Clinic(), "fleet": Fleet(), "CartPole": CartPole()}
