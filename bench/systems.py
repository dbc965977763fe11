"""Simulated systems for the benchmarks."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import softmax

import mcesid

QUEUE_STATES = 24
QUEUE_REACH = 6
# The centre and gain of the logging policy, and then of the target policy.
QUEUE_SHIFTS = {"small": ((9, 0.4), (11, 0.4)), "large": ((7, 0.6), (17, 0.6))}
SEPSIS_STATES = 716
SEPSIS_TERMINAL = [713, 714, 715]
SEPSIS_SURVIVAL = 714


@dataclass(frozen=True)
class Queue:
    """A 24-state queue. If misspecified, drift and spread vary in ways the features miss."""

    is_misspecified: bool

    support = mcesid.Lattice(QUEUE_STATES, range(-QUEUE_REACH, QUEUE_REACH + 1))

    @property
    def truth(self) -> mcesid.DiscreteModel:
        state = np.arange(QUEUE_STATES)[:, None, None]
        step = np.arange(QUEUE_STATES) - state
        mean = np.array([1.2, 0, -1.5])[:, None]
        spread = np.array([1.2, 0.8, 1.5])[:, None]
        if self.is_misspecified:
            mean = mean + 0.9 * np.sin(state / 3)
            spread = spread * (0.6 + 0.9 * state / 24)
        weights = np.exp(-0.5 * ((step - mean) / spread) ** 2) * (np.abs(step) <= QUEUE_REACH)
        initial = np.isin(np.arange(QUEUE_STATES), range(6, 11)) / 5
        return mcesid.DiscreteModel.from_matrix(
            weights / weights.sum(2, keepdims=True), initial=initial
        )

    @property
    def features(self) -> np.ndarray:
        """The move and its square under each action, and the quarter that is reached."""
        state, action, next_state = np.indices((QUEUE_STATES, 3, QUEUE_STATES))
        move = next_state - state
        features = []
        for taken in range(3):
            features.append((action == taken) * (move / 2))
            features.append((action == taken) * (move**2 / 8))
        features += [next_state // 6 == quarter for quarter in range(4)]
        return np.stack(features, axis=-1)

    @staticmethod
    def policy(centre: float, gain: float) -> np.ndarray:
        push = gain * (np.arange(QUEUE_STATES) - centre)
        return 0.8 * softmax(np.outer(push, [-1, 0, 1]), axis=1) + 0.2 / 3

    @classmethod
    def logging_and_target(cls, shift: str) -> tuple[np.ndarray, np.ndarray]:
        logging_shape, target_shape = QUEUE_SHIFTS[shift]
        return cls.policy(*logging_shape), cls.policy(*target_shape)


QUEUES = {"plain": Queue(is_misspecified=False), "varying": Queue(is_misspecified=True)}


def random_sparse(states: int, actions: int, successors: int, rng: np.random.Generator):
    """A CSR pattern [S * A, S] with successors scattered over all states."""
    rows = states * actions
    gaps = rng.integers(1, max(states // successors, 1) + 1, (rows, successors))
    reached = np.sort((rng.integers(states, size=(rows, 1)) + gaps.cumsum(1)) % states, axis=1)
    starts = np.arange(rows + 1) * successors
    return sparse.csr_array((np.ones(reached.size), reached.ravel(), starts), (rows, states))


def expected_loss(truth: mcesid.DiscreteModel, matrices, policy, horizon: int) -> float:
    """Nats a transition on the true system, for one matrix [S, A, S] or one for each step."""
    true_matrix = truth.transition_matrix()
    occupancy = truth.what_if(policy, horizon=horizon).occupancy[:-1]
    occupancy = occupancy * ~np.isin(truth.states, truth.terminal)
    if np.ndim(matrices) == 3:
        occupancy = occupancy.sum(axis=0, keepdims=True)
        matrices = [matrices]
    total = 0.0
    for state_masses, matrix in zip(occupancy, matrices, strict=True):
        losses = -(true_matrix * np.log(np.maximum(matrix, 1e-300))).sum(axis=2)
        total += state_masses @ (policy * losses).sum(axis=1)
    return total / occupancy.sum()


def without_logs(model: mcesid.DiscreteModel) -> mcesid.DiscreteModel:
    """The fitted model alone, whose forecasts and plans use neither its logs nor their counts."""
    return mcesid.DiscreteModel(model._data)


def sepsis_truth(dynamics) -> mcesid.DiscreteModel:
    """ICU-Sepsis, from the arrays of its dynamics.npz."""
    return mcesid.DiscreteModel.from_matrix(
        dynamics["tx_mat"], initial=dynamics["d_0"], terminal=SEPSIS_TERMINAL
    )


def tandem_queue(
    side: int, episodes: int, horizon: int, spread: int | None = None, seed: int = 0
) -> mcesid.Logs:
    """Two queues in series; the action says which of the two servers work fast.

    Both queues start anywhere below `spread`, by default their capacity.
    """
    rng = np.random.default_rng(seed)
    lengths = np.empty((episodes, horizon + 1, 2), dtype=np.int32)
    lengths[:, 0] = rng.integers(spread or side, size=(episodes, 2))
    actions = rng.integers(4, size=(episodes, horizon), dtype=np.int8)
    for step in range(horizon):
        first, second = lengths[:, step].T
        arrives, passes, leaves = rng.random((3, episodes))
        passed = (passes < 0.25 + 0.4 * (actions[:, step] % 2)) & (first > 0) & (second < side - 1)
        left = (leaves < 0.25 + 0.4 * (actions[:, step] // 2)) & (second > 0)
        lengths[:, step + 1, 0] = np.minimum(first + (arrives < 0.4) - passed, side - 1)
        lengths[:, step + 1, 1] = second + passed - left
    return mcesid.Logs.from_arrays(lengths, actions, state_space=(side, side))


def unordered(states: int, episodes: int, horizon: int, seed: int = 0) -> mcesid.Logs:
    """Each of 4 actions leads to 8 states scattered over all of them."""
    rng = np.random.default_rng(0)
    matrix = random_sparse(states, 4, 8, rng)
    matrix.data = rng.dirichlet(np.ones(8), states * 4).ravel()
    names = [f"s{state}" for state in rng.permutation(states)]
    truth = mcesid.DiscreteModel.from_matrix(matrix)
    policy = np.full((states, 4), 0.25)
    rows = truth.simulate(policy, horizon=horizon, episodes=episodes, seed=seed).to_frame()
    rows["observation"] = pd.Categorical.from_codes(rows["observation"], names)
    return mcesid.Logs.from_frame(
        rows, observation="observation", action="action", episode="episode"
    )
