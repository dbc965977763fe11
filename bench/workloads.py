"""The simulated problems on which a value and gradient are timed. All of them mix slowly."""

import itertools
from dataclasses import dataclass

import numpy as np
from scipy import sparse

import mcesid
from mcesid.base.kernels import make_team

STEPS = 64
FEATURES = 8


@dataclass
class Workload:
    kind: str  # dense, sparse, reweighted or lattice
    policy: np.ndarray  # [S, A]
    theta: np.ndarray
    features: np.ndarray | None = None  # [S, A, successors, K]
    successors: np.ndarray | None = None  # [S, A, successors]
    logging_policies: np.ndarray | None = None  # [3, S, A]
    shape: tuple[int, int] | None = None
    offsets: np.ndarray | None = None
    steps: int = STEPS

    @property
    def initial(self) -> np.ndarray:
        return np.full(len(self.policy), 1 / len(self.policy))

    def problem(self) -> mcesid.MaxEntProblem:
        features = self.features
        support = "full"
        if self.kind == "lattice":
            features = mcesid.features.displacement()
            support = mcesid.Lattice(self.shape, self.offsets)
        elif self.kind == "sparse":
            states, actions, width = self.successors.shape
            starts = np.arange(states * actions + 1) * width
            support = sparse.csr_array(
                (np.ones(starts[-1]), self.successors.ravel(), starts), (states * actions, states)
            )
            features = features.reshape(-1, FEATURES)
        policies = [self.policy] if self.logging_policies is None else self.logging_policies
        constraints = [
            mcesid.Constraint(policy, np.zeros(self.theta.shape[-1])) for policy in policies
        ]
        return mcesid.MaxEntProblem(
            features, constraints, horizon=self.steps, target=self.policy, support=support
        )

    def evaluator(self):
        """A function from θ to p_0·W_0 and E[f], which is the gradient unless reweighted."""
        if self.kind == "reweighted":
            # What each step of `solve` evaluates. It is no dual, so it has no public name.
            return self.problem()._recursion.objective(make_team()).evaluate
        return self.problem().dual


def _policy(rng, *shape):
    return rng.dirichlet(np.full(shape[-1], 8.0), shape[:-1])


def dense(states: int, actions: int) -> Workload:
    rng = np.random.default_rng(0)
    features = rng.standard_normal((states, actions, states, FEATURES))
    # A cost on distance keeps each step local.
    features[..., 0] = np.abs(np.arange(states) - np.arange(states)[:, None, None]) / 4
    theta = np.append(-1.0, rng.normal(0, 0.2, FEATURES - 1))
    return Workload("dense", _policy(rng, states, actions), theta, features)


def reweighted(states: int, actions: int) -> Workload:
    rng = np.random.default_rng(1)
    workload = dense(states, actions)
    workload.kind = "reweighted"
    workload.logging_policies = 0.9 * workload.policy + 0.1 * _policy(rng, 3, states, actions)
    workload.theta = workload.theta / 3 + rng.normal(0, 0.01, (3, FEATURES))
    return workload


def banded(states: int, actions: int = 4, width: int = 16, reach: int = 500) -> Workload:
    rng = np.random.default_rng(0)
    stride = 2 * reach // width
    moves = np.arange(width) * stride + rng.integers(stride, size=(states, actions, width))
    lowest = (np.arange(states) - reach).clip(0, states - 2 * reach)
    successors = (lowest[:, None, None] + moves).astype(np.int32)
    features = rng.standard_normal((states, actions, width, FEATURES))
    return Workload(
        "sparse", _policy(rng, states, actions), rng.normal(0, 0.3, FEATURES), features, successors
    )


def lattice(side: int, actions: int = 4) -> Workload:
    rng = np.random.default_rng(0)
    offsets = np.array(list(itertools.product((-1, 0, 1), repeat=2)))
    theta = rng.normal(0, 0.5, actions * len(offsets))
    return Workload(
        "lattice", _policy(rng, side * side, actions), theta, shape=(side, side), offsets=offsets
    )


WORKLOADS = {
    "small": lambda: dense(64, 4),
    "dense": lambda: dense(1024, 8),
    "sparse": lambda: banded(200_000),
    "reweighted": lambda: reweighted(1024, 8),
    "lattice": lambda: lattice(1000),
}
