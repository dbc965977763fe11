"""Simulated systems for the benchmark of decisions, with their loggers and other policies."""

from dataclasses import dataclass, field
from functools import partial

import gymnasium
import numpy as np
from scipy.special import expit, softmax

from systems import QUEUES, Queue


@dataclass
class Task:
    """The rows of terminal states are zero."""

    matrix: np.ndarray
    initial: np.ndarray
    horizon: int
    paid: np.ndarray  # [S, A]
    on_arrival: np.ndarray | float = 0.0
    logger: np.ndarray | None = None
    policies: dict = field(default_factory=dict)  # in place of the usual ones
    paid_to_plan: np.ndarray | None = None
    is_ordered: bool = True

    def __post_init__(self):
        self.terminal = np.flatnonzero(self.matrix.sum(axis=(1, 2)) == 0)
        self.on_arrival = self.on_arrival + np.zeros(len(self.matrix))
        self.paid_to_plan = self.paid if self.paid_to_plan is None else self.paid_to_plan

    def worth(self, matrix, paid, values):
        return paid + matrix @ (self.on_arrival + values)

    def optimum(self, horizon=None):
        """Q at the first step."""
        values = np.zeros(len(self.matrix))
        for _ in range(horizon or self.horizon):
            worth = self.worth(self.matrix, self.paid_to_plan, values)
            values = worth.max(axis=1)
        return worth

    def value(self, policy, paid, matrix=None, horizon=None):
        matrix, values = self.matrix if matrix is None else matrix, np.zeros(len(self.matrix))
        if policy.ndim == 2:  # one product serves every step
            chain, pay = np.einsum("sa,san->sn", policy, matrix), (policy * paid).sum(axis=1)
            for _ in range(horizon or self.horizon):
                values = pay + chain @ (self.on_arrival + values)
            return self.initial @ values
        for chances in policy[::-1]:
            values = (chances * self.worth(matrix, paid, values)).sum(axis=1)
        return self.initial @ values

    def targets(self):
        best = one_hot(self.optimum().argmax(axis=1), self.paid.shape[1])
        small, half = (self.logger + share * (best - self.logger) for share in (0.15, 0.5))
        return {"logged": self.logger, "small": small, "half": half, "rule": best} | self.policies


def one_hot(choices, actions):
    return np.eye(actions)[np.asarray(choices, dtype=int)]


def queue():
    truth, length = QUEUES["varying"].truth, np.arange(24)
    task = Task(truth.transition_matrix(), truth.initial, 20, np.outer(length / 20, np.ones(3)))
    task.logger, task.paid_to_plan = (
        Queue.policy(7, 0.6),
        -abs(length[:, None] - 10) / 10 - [0.15, 0, 0.15],
    )
    rule = one_hot(np.digitize(length, [9, 12]), 3)
    task.policies = {"small": Queue.policy(9, 0.6), "half": Queue.policy(17, 0.6), "rule": rule}
    return task


def lake(skill):
    frozen, matrix = gymnasium.make("FrozenLake8x8-v1").unwrapped, np.zeros((64, 4, 64))
    for state in np.flatnonzero(np.isin(frozen.desc.ravel(), [b"S", b"F"])):
        for action, moves in frozen.P[state].items():
            np.add.at(matrix[state, action], [own[1] for own in moves], [own[0] for own in moves])
    task = Task(matrix, np.eye(64)[0], 100, np.zeros((64, 4)), np.eye(64)[63])
    task.logger = (1 - skill) / 4 + skill * one_hot(task.optimum().argmax(axis=1), 4)
    return task


def machine():
    """Wear runs from 0 to 14, and 15 is a failure. The actions are run, service and replace."""
    wear, matrix = np.arange(16), np.zeros((16, 3, 16))
    failure = 0.001 + 0.12 * (wear[:15] / 14) ** 4
    for action, (start, risk) in enumerate(
        [(wear[:15], failure), ((wear[:15] - 3).clip(0), failure / 2 + 0.004)]
    ):
        for rise, chance in enumerate([0.35, 0.45, 0.2]):
            np.add.at(
                matrix[:, action], (wear[:15], (start + rise).clip(max=14)), chance * (1 - risk)
            )
        matrix[:15, action, 15] = risk
    matrix[:15, 2, :2], matrix[15, :, 0] = [0.8, 0.2], 1
    paid = np.where(wear[:, None] == 15, -40.0, -0.02 * wear[:, None] - [0, 1.5, 4])

    def replacing_near(level):
        chance = expit((wear - level) / 0.9)
        return 0.01 + 0.97 * np.column_stack([np.outer(1 - chance, [0.88, 0.12]), chance])

    policies = {"small": replacing_near(7), "rule": one_hot(2 * (wear >= 11), 3)}
    return Task(matrix, (wear < 5) / 5, 40, paid, 0.0, replacing_near(6), policies)


def _random_task(rng, size, paid, risks=0.0):
    matrix = np.zeros((size, 4, size))
    successors = rng.random((30, 4, 30)).argsort(axis=2)[..., :4]
    np.put_along_axis(matrix[:30], successors, rng.dirichlet(np.ones(4), (30, 4)), axis=2)
    matrix[:30] *= 1 - np.atleast_3d(risks)
    matrix[:30, :, -1] += risks
    policies = {"rule": one_hot(np.zeros(size), 4)}
    return Task(
        matrix,
        (np.arange(size) < 3) / 3,
        25,
        np.outer(paid, np.ones(4)),
        policies=policies,
        is_ordered=False,
    )


def garnet(rng):
    """Each pair leads to four of 30 states, drawn anew for every log."""
    task = _random_task(rng, 30, rng.random(30) ** 4)
    worth = task.optimum()
    taste = 1.5 * (worth - worth.mean(axis=1, keepdims=True)) / worth.std(axis=1).mean()
    task.logger = 0.025 + 0.9 * softmax(taste + rng.normal(size=worth.shape), axis=1)
    return task


def trap(rng):
    """The same with a near-optimal logger, where many rarely taken actions end the episode."""
    is_safe = (rng.random((30, 4)) < 0.5) | (np.arange(30)[:, None] % 4 == np.arange(4))
    task = _random_task(rng, 31, np.append(rng.random(30), 0), np.where(is_safe, 0.01, 0.25))
    task.logger = 0.01 + 0.96 * softmax(task.optimum() / 0.35, axis=1)
    return task


def river():
    place, matrix, paid = np.arange(6), np.zeros((6, 2, 6)), np.zeros((6, 2))
    matrix[place, 0, (place - 1).clip(0)] = 1
    for move, chance in zip((-1, 0, 1), (0.05, 0.6, 0.35), strict=True):
        np.add.at(matrix[:, 1], (place[:5], (place[:5] + move).clip(0)), chance)
    matrix[5, 1, 4:], paid[0, 0], paid[5, 1] = [0.4, 0.6], 0.05, 1
    return Task(matrix, (place < 2) / 2, 30, paid, 0.0, np.tile([0.35, 0.65], (6, 1)))


def icu_sepsis(data):
    saved = np.load(data / "icu_sepsis/dynamics.npz")
    matrix, expert = saved["tx_mat"], saved["expert_policy"]
    matrix[713:], expert[713:] = 0, 1
    expert /= expert.sum(axis=1, keepdims=True)
    policies = {"rule": one_hot(expert.argmax(axis=1), 25)}
    return Task(matrix, saved["d_0"], 100, np.zeros((716, 25)), np.eye(716)[714], expert, policies)


# The numbers of episodes that each is logged for.
SIZES = {
    "queue": (50, 500),
    "lake": (300, 3000),
    "skilled lake": (50, 500),
    "machine": (25, 250),
    "garnet": (40, 400),
    "river": (15,),
    "trap": (50,),
    "ICU-Sepsis": (1000, 10_000),
}


def task_named(name, seed, data):
    rng = np.random.default_rng([seed, 1])
    makers = [queue, partial(lake, 0), partial(lake, 0.6), machine, partial(garnet, rng), river]
    makers += [partial(trap, rng), partial(icu_sepsis, data)]
    return dict(zip(SIZES, makers, strict=True))[name]()
