"""The passes as a JAX user would write them: a jitted, checkpointed scan over logsumexp."""

from functools import partial

import jax
import jax.numpy as jnp
from jax.scipy.special import logsumexp

jax.config.update("jax_enable_x64", True)


def backward(values_of, policy, steps):
    """W_0, and the W after each step from the last to the first."""

    @jax.checkpoint
    def step(w, _):
        return (policy * values_of(w)).sum(axis=1), w

    return jax.lax.scan(step, jnp.zeros(len(policy)), length=steps)


def _by_entry(workload, theta, policy, features, successors, _):
    potentials = features @ theta

    def values_of(w):
        return logsumexp(potentials + (w if successors is None else w[successors]), axis=2)

    return backward(values_of, policy, workload.steps)[0].mean()


def _lattice(workload, theta, policy, *_):
    (height, width), potentials = workload.shape, theta.reshape(policy.shape[1], -1).T

    def values_of(w):
        padded = jnp.pad(w.reshape(height, width), 1, constant_values=-jnp.inf)
        ahead = jnp.stack(
            [
                padded[1 + y : 1 + y + height, 1 + x : 1 + x + width].ravel()
                for y, x in workload.offsets
            ]
        )
        return logsumexp(potentials[:, :, None] + ahead[:, None], axis=0).T

    return backward(values_of, policy, workload.steps)[0].mean()


def _reweighted(workload, theta, policy, features, _, loggers):
    potentials = jnp.einsum(
        "oank,oak->oan", features, jnp.einsum("ioa,ik->oak", loggers / policy, theta)
    )
    first, later = backward(lambda w: logsumexp(potentials + w, axis=2), policy, workload.steps)

    def step(carried, w):
        present, counts = carried
        matrix, mass = jax.nn.softmax(potentials + w, axis=2), present[:, :, None] * loggers
        return (jnp.einsum("ioa,oan->in", mass, matrix), counts + mass[..., None] * matrix), None

    start = (
        jnp.full(loggers.shape[:2], 1 / len(policy)),
        jnp.zeros((len(loggers), *potentials.shape)),
    )
    (_, counts), _ = jax.lax.scan(step, start, later, reverse=True)
    return first.mean(), jnp.tensordot(counts, features, 3)


def evaluator(workload):
    if workload.kind == "reweighted":
        function = partial(_reweighted, workload)
    else:
        function = jax.value_and_grad(
            partial(_lattice if workload.kind == "lattice" else _by_entry, workload)
        )
    compiled = jax.jit(function)
    arrays = jax.device_put(
        (workload.policy, workload.features, workload.successors, workload.loggers)
    )
    return lambda theta: jax.device_get(compiled(theta, *arrays))
