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
    height, width = workload.shape
    potentials = theta.reshape(policy.shape[1], -1).T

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


def _reweighted(workload, theta, policy, features, _, logging_policies):
    theta_by_row = jnp.einsum("ioa,ik->oak", logging_policies / policy, theta)
    potentials = jnp.einsum("oank,oak->oan", features, theta_by_row)
    first_w, later_w = backward(lambda w: logsumexp(potentials + w, axis=2), policy, workload.steps)

    def step(carried, w):
        occupancy, counts = carried
        matrix = jax.nn.softmax(potentials + w, axis=2)
        mass = occupancy[:, :, None] * logging_policies
        arrived = jnp.einsum("ioa,oan->in", mass, matrix)
        return (arrived, counts + mass[..., None] * matrix), None

    initial = jnp.full(logging_policies.shape[:2], 1 / len(policy))
    no_counts = jnp.zeros((len(logging_policies), *potentials.shape))
    (_, counts), _ = jax.lax.scan(step, (initial, no_counts), later_w, reverse=True)
    return first_w.mean(), jnp.tensordot(counts, features, 3)


def evaluator(workload):
    if workload.kind == "reweighted":
        function = partial(_reweighted, workload)
    else:
        value = _lattice if workload.kind == "lattice" else _by_entry
        function = jax.value_and_grad(partial(value, workload))
    compiled = jax.jit(function)
    arrays = jax.device_put(
        (workload.policy, workload.features, workload.successors, workload.logging_policies)
    )
    return lambda theta: jax.device_get(compiled(theta, *arrays))
