"""Gaussian programs over z = [o, a, o', 1], solved in the primal and in the dual."""

from dataclasses import dataclass

import cvxpy as cp
import jax
import jax.numpy as jnp
import numpy as np
from scipy.linalg import block_diag

OUTPUTS = 3
INPUTS = 1
HORIZON = 5
WIDTH = 2 * OUTPUTS + INPUTS + 1
DUALITY_GAP_NATS = 1e-4
NEW = np.arange(OUTPUTS + INPUTS, WIDTH - 1)
# These pick [o, a, 1], o' and [o', 1] out of z.
PAST, NEXT, CARRIED = (
    np.eye(WIDTH)[indices] for indices in (np.r_[: OUTPUTS + INPUTS, -1], NEW, np.r_[NEW, -1])
)


@dataclass
class Run:
    """How episodes begin and act, in terms of second moments."""

    first: np.ndarray  # of [o, 1]
    acting: np.ndarray  # from [o, 1] to the mean of [o, a, 1]
    jitter: np.ndarray  # the covariance that the policy adds

    def acted(self, moments):
        return self.acting @ moments @ self.acting.T + self.jitter


def _primal_nats(run, totals, mask):
    present = run.first
    total = 0
    entropy = 0
    rules = []
    for _ in range(HORIZON):
        moments = cp.Variable((WIDTH, WIDTH), symmetric=True)
        noise = cp.Variable((OUTPUTS, OUTPUTS), symmetric=True)
        rules += [
            PAST @ moments @ PAST.T == run.acted(present),
            moments - NEXT.T @ noise @ NEXT >> 0,
        ]
        entropy += (cp.log_det(noise) + OUTPUTS * np.log(2 * np.pi * np.e)) / 2
        total = total + moments
        present = CARRIED @ moments @ CARRIED.T
    rules.append(cp.multiply(np.triu(mask), total - totals) == 0)
    return cp.Problem(cp.Maximize(entropy), rules).solve(solver="CLARABEL")


def _dual_nats(run, totals, mask):
    rows, columns = np.nonzero(np.triu(mask))

    def dual(flat):
        theta = jnp.zeros((WIDTH, WIDTH)).at[rows, columns].set(flat)
        theta = (theta + theta.T - NEXT.T @ NEXT) / 2
        future = jnp.zeros_like(run.first)
        for _ in range(HORIZON):
            gains = theta + CARRIED.T @ future @ CARRIED
            precision = -2 * NEXT @ gains @ NEXT.T
            cross = 2 * NEXT @ gains @ PAST.T
            value = PAST @ gains @ PAST.T + cross.T @ jnp.linalg.solve(precision, cross) / 2
            half_log_det = jnp.log(jnp.diag(jnp.linalg.cholesky(precision))).sum()
            constant = OUTPUTS / 2 * np.log(2 * np.pi) - half_log_det + (value * run.jitter).sum()
            future = (run.acting.T @ value @ run.acting).at[-1, -1].add(constant)
        return (future * run.first).sum() - (theta * totals).sum()

    value, gradient, hessian = map(jax.jit, (dual, jax.grad(dual), jax.hessian(dual)))
    flat = np.zeros(len(rows))
    for _ in range(60):
        step = np.linalg.lstsq(hessian(flat), gradient(flat), rcond=1e-11)[0]
        while not value(flat - step) <= value(flat) + 1e-12:  # NaN outside the domain
            step /= 2
        flat = flat - step
    return float(value(flat))


def _banded_mask():
    mask = np.zeros((WIDTH, WIDTH), bool)
    mask[NEW, :OUTPUTS] = abs(np.subtract.outer(range(OUTPUTS), range(OUTPUTS))) <= 1
    mask[NEW, NEW] = mask[NEW, -1] = mask[NEW[0], OUTPUTS] = True
    return mask | mask.T


def _case(rng, name, mask, drift=0.0):
    def normal(scale, *shape):
        return (scale * rng.normal(size=shape)).round(2)

    state_matrix = normal(0.4, OUTPUTS, OUTPUTS)
    input_matrix = normal(1, OUTPUTS, INPUTS)
    shift = normal(0.3, OUTPUTS)
    gain = normal(0.2, INPUTS, OUTPUTS)
    offset = normal(1, INPUTS)
    mean = normal(1, OUTPUTS)
    action_covariance = 0.5 * np.eye(INPUTS)
    covariance = np.eye(OUTPUTS)
    run = Run(
        block_diag(covariance, 0) + np.outer(np.r_[mean, 1], np.r_[mean, 1]),
        np.insert(np.eye(OUTPUTS + 1), [OUTPUTS] * INPUTS, np.c_[gain, offset], axis=0),
        block_diag(np.zeros_like(covariance), action_covariance, 0),
    )
    present = run.first
    totals = 0
    noise = np.diag(rng.uniform(0.2, 0.7, OUTPUTS).round(2))
    for step in range(HORIZON):
        lift = PAST.T + NEXT.T @ np.c_[state_matrix * (1 - drift * step), input_matrix, shift]
        moments = lift @ run.acted(present) @ lift.T + NEXT.T @ noise @ NEXT
        totals = totals + moments
        present = CARRIED @ moments @ CARRIED.T
    nats = _dual_nats(run, totals, mask)
    assert abs(nats - _primal_nats(run, totals, mask)) < DUALITY_GAP_NATS, name
    return {
        "name": name,
        "horizon": HORIZON,
        "gain": gain,
        "offset": offset,
        "action_covariance": action_covariance,
        "initial_mean": mean,
        "initial_covariance": covariance,
        "moments": totals,
        "structure": mask,
        "entropy_bits": nats / np.log(2),
    }


def gaussian_cases(rng):
    whole = np.ones((WIDTH, WIDTH), bool)
    return [
        _case(rng, "all moments", whole),
        _case(rng, "all moments, drifting system", whole, 0.3),
        _case(rng, "banded moments", _banded_mask()),
    ]
