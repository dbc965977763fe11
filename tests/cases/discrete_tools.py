"""What the generators of discrete cases share."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp
from scipy.optimize import minimize

ACTIONS, FEATURES = 2, 3


def random_rows(rng, *shape, weight=4.0):
    """Probabilities along the last axis, none of them tiny."""
    rows = np.maximum(rng.dirichlet(np.full(shape[-1], weight), shape[:-1]).round(3), 0.02)
    return rows / rows.sum(-1, keepdims=True)


def at_step(policy, step):
    return policy[step] if policy.ndim == 3 else policy


def minimiser(function, start):
    both = jax.jit(jax.value_and_grad(function))
    return minimize(
        lambda x: tuple(map(np.asarray, both(x))),
        start,
        jac=True,
        method="BFGS",
        options={"gtol": 1e-9},
    ).x


def markov_matrices(potentials, policy, steps, support, live):
    """The transition matrix of each step, by Eq. 11."""
    future = jnp.zeros(len(live))
    matrices = []
    for step in reversed(range(steps)):
        values = logsumexp(potentials + future, -1, where=support)
        matrices.insert(0, jnp.where(support, jnp.exp(potentials + future - values[..., None]), 0))
        future = (values * at_step(policy, step)).sum(-1) * live
    return matrices
