"""Simulated systems for the benchmark of decisions, with their logging and target policies."""

from dataclasses import dataclass, field
from functools import partial

import gymnasium
import numpy as np
from scipy.special import expit, softmax

from systems import QUEUES, SEPSIS_STATES, SEPSIS_SURVIVAL, SEPSIS_TERMINAL, Queue

RANDOM_STATES = 30
RANDOM_ACTIONS = 4
RANDOM_SUCCESSORS = 4


@dataclass
class Task:
    """A Markov decision process and its logging policy. The rows of terminal states are zero."""

    matrix: np.ndarray
    initial: np.ndarray
    horizon: int
    rewards: np.ndarray  # [S, A]
    on_arrival: np.ndarray | float = 0.0
    logging_policy: np.ndarray | None = None
    policies: dict = field(default_factory=dict)  # in place of the usual targets
    planning_rewards: np.ndarray | None = None  # by default, the same rewards
    is_ordered: bool = True

    def __post_init__(self):
        self.terminal = np.flatnonzero(self.matrix.sum(axis=(1, 2)) == 0)
        self.on_arrival = np.full(len(self.matrix), self.on_arrival)
        if self.planning_rewards is None:
            self.planning_rewards = self.rewards

    def action_values(self, matrix, rewards, next_values):
        return rewards + matrix @ (self.on_arrival + next_values)

    def optimal_action_values(self, horizon=None):
        """Q at the first step, by backward induction."""
        values = np.zeros(len(self.matrix))
        for _ in range(horizon or self.horizon):
            action_values = self.action_values(self.matrix, self.planning_rewards, values)
            values = action_values.max(axis=1)
        return action_values

    def optimal_rule(self):
        return one_hot(self.optimal_action_values().argmax(axis=1), self.rewards.shape[1])

    def value(self, policy, rewards, matrix=None, horizon=None):
        if matrix is None:
            matrix = self.matrix
        values = np.zeros(len(self.matrix))
        if policy.ndim == 2:  # one product serves every step
            chain = np.einsum("sa,san->sn", policy, matrix)
            state_rewards = (policy * rewards).sum(axis=1)
            for _ in range(horizon or self.horizon):
                values = state_rewards + chain @ (self.on_arrival + values)
            return self.initial @ values
        for probabilities in policy[::-1]:
            values = (probabilities * self.action_values(matrix, rewards, values)).sum(axis=1)
        return self.initial @ values

    def targets(self):
        best = self.optimal_rule()
        toward_best = best - self.logging_policy
        usual = {
            "logged": self.logging_policy,
            "small": self.logging_policy + 0.15 * toward_best,
            "half": self.logging_policy + 0.5 * toward_best,
            "rule": best,
        }
        return usual | self.policies


def one_hot(choices, actions):
    return np.eye(actions)[np.asarray(choices, dtype=int)]


def queue():
    truth = QUEUES["varying"].truth
    length = np.arange(24)
    rule = one_hot(np.digitize(length, [9, 12]), 3)
    return Task(
        truth.transition_matrix(),
        truth.initial,
        horizon=20,
        rewards=np.outer(length / 20, np.ones(3)),
        logging_policy=Queue.policy(7, 0.6),
        policies={"small": Queue.policy(9, 0.6), "half": Queue.policy(17, 0.6), "rule": rule},
        planning_rewards=-abs(length[:, None] - 10) / 10 - [0.15, 0, 0.15],
    )


def lake(skill):
    """The logging policy takes the best action with probability `skill`, or else any."""
    game = gymnasium.make("FrozenLake8x8-v1").unwrapped
    matrix = np.zeros((64, 4, 64))
    for state in np.flatnonzero(np.isin(game.desc.ravel(), [b"S", b"F"])):
        for action, moves in game.P[state].items():
            for probability, next_state, *_ in moves:
                matrix[state, action, next_state] += probability
    start, goal = np.eye(64)[[0, 63]]
    task = Task(matrix, start, horizon=100, rewards=np.zeros((64, 4)), on_arrival=goal)
    task.logging_policy = (1 - skill) / 4 + skill * task.optimal_rule()
    return task


def machine():
    """Wear runs from 0 to 14, and 15 is a failure. The actions are run, service and replace."""
    run, service, replace = range(3)
    failed = 15
    wear = np.arange(failed + 1)
    working = wear[:failed]
    matrix = np.zeros((len(wear), 3, len(wear)))
    failure_risk = 0.001 + 0.12 * (working / 14) ** 4
    for action, wear_left, risk in [
        (run, working, failure_risk),
        (service, (working - 3).clip(0), failure_risk / 2 + 0.004),
    ]:
        for rise, probability in enumerate([0.35, 0.45, 0.2]):
            next_wear = (wear_left + rise).clip(max=14)
            matrix[working, action, next_wear] += probability * (1 - risk)
        matrix[working, action, failed] = risk
    matrix[working, replace, :2] = [0.8, 0.2]
    matrix[failed, :, 0] = 1
    rewards = -0.02 * wear[:, None] - [0, 1.5, 4]
    rewards[failed] = -40.0

    def replacing_near(level):
        replaces = expit((wear - level) / 0.9)
        return 0.01 + 0.97 * np.column_stack([np.outer(1 - replaces, [0.88, 0.12]), replaces])

    rule = one_hot(np.where(wear >= 11, replace, run), 3)
    return Task(
        matrix,
        initial=(wear < 5) / 5,
        horizon=40,
        rewards=rewards,
        logging_policy=replacing_near(6),
        policies={"small": replacing_near(7), "rule": rule},
    )


def _random_task(rng, state_rewards, risks=0.0):
    """With probability `risks`, a state and action lead to the last state instead."""
    states = len(state_rewards)
    pairs = RANDOM_STATES, RANDOM_ACTIONS
    matrix = np.zeros((states, RANDOM_ACTIONS, states))
    successors = rng.random((*pairs, RANDOM_STATES)).argsort(axis=2)[..., :RANDOM_SUCCESSORS]
    probabilities = rng.dirichlet(np.ones(RANDOM_SUCCESSORS), pairs)
    live_rows = matrix[:RANDOM_STATES]
    np.put_along_axis(live_rows, successors, probabilities, axis=2)
    live_rows *= 1 - np.atleast_3d(risks)
    live_rows[..., -1] += risks
    return Task(
        matrix,
        initial=(np.arange(states) < 3) / 3,
        horizon=25,
        rewards=np.outer(state_rewards, np.ones(RANDOM_ACTIONS)),
        policies={"rule": one_hot(np.zeros(states), RANDOM_ACTIONS)},
        is_ordered=False,
    )


def garnet(rng):
    """Each pair leads to four of 30 states, drawn anew for every log."""
    task = _random_task(rng, rng.random(RANDOM_STATES) ** 4)
    action_values = task.optimal_action_values()
    advantages = action_values - action_values.mean(axis=1, keepdims=True)
    logits = 1.5 * advantages / action_values.std(axis=1).mean()
    task.logging_policy = 0.025 + 0.9 * softmax(logits + rng.normal(size=logits.shape), axis=1)
    return task


def trap(rng):
    """The same under near-optimal logging, where many rarely taken actions end the episode."""
    is_safe = rng.random((RANDOM_STATES, RANDOM_ACTIONS)) < 0.5
    states = np.arange(RANDOM_STATES)
    is_safe[states, states % RANDOM_ACTIONS] = True  # so that every state has a safe action
    state_rewards = np.append(rng.random(RANDOM_STATES), 0)
    task = _random_task(rng, state_rewards, risks=np.where(is_safe, 0.01, 0.25))
    task.logging_policy = 0.01 + 0.96 * softmax(task.optimal_action_values() / 0.35, axis=1)
    return task


def river():
    """RiverSwim: drifting left is sure and pays little, and swimming right pays at the far end."""
    left, right = range(2)
    places = np.arange(6)
    matrix = np.zeros((6, 2, 6))
    matrix[places, left, (places - 1).clip(0)] = 1
    for move, probability in [(-1, 0.05), (0, 0.6), (1, 0.35)]:
        matrix[places[:5], right, (places[:5] + move).clip(0)] += probability
    matrix[5, right, 4:] = [0.4, 0.6]
    rewards = np.zeros((6, 2))
    rewards[0, left] = 0.05
    rewards[5, right] = 1
    return Task(
        matrix,
        initial=(places < 2) / 2,
        horizon=30,
        rewards=rewards,
        logging_policy=np.tile([0.35, 0.65], (6, 1)),
    )


def icu_sepsis(data):
    dynamics = np.load(data / "icu_sepsis/dynamics.npz")
    matrix = dynamics["tx_mat"]
    matrix[SEPSIS_TERMINAL] = 0
    expert = dynamics["expert_policy"]
    expert[SEPSIS_TERMINAL] = 1
    expert /= expert.sum(axis=1, keepdims=True)
    return Task(
        matrix,
        initial=dynamics["d_0"],
        horizon=100,
        rewards=np.zeros(expert.shape),
        on_arrival=np.eye(SEPSIS_STATES)[SEPSIS_SURVIVAL],
        logging_policy=expert,
        policies={"rule": one_hot(expert.argmax(axis=1), expert.shape[1])},
    )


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
    makers = {
        "queue": queue,
        "lake": partial(lake, skill=0),
        "skilled lake": partial(lake, skill=0.6),
        "machine": machine,
        "garnet": partial(garnet, rng),
        "river": river,
        "trap": partial(trap, rng),
        "ICU-Sepsis": partial(icu_sepsis, data),
    }
    return makers[name]()
