"""The two passes in log space, on dense arrays [S, A, S] with -inf outside the support."""

import numpy as np
from scipy.special import logsumexp


def at(values, step, axes):
    """The array for a step, from one that may have a leading time axis."""
    return values if values.ndim == axes else values[step if len(values) > 1 else 0]


def backward(potentials, policy, steps, final_w=0.0):
    """W [steps + 1, S], V [steps, S, A] and T [steps, S, A, S]."""
    states, actions = policy.shape[-2:]
    w = np.zeros((steps + 1, states))
    w[steps] = final_w
    v = np.zeros((steps, states, actions))
    t = np.zeros((steps, states, actions, states))
    for step in reversed(range(steps)):
        logits = at(potentials, step, 3) + w[step + 1]
        has_entry = np.isfinite(logits).any(axis=2)
        v[step][has_entry] = logsumexp(logits[has_entry], axis=1)
        t[step] = np.exp(logits - v[step][..., None])
        w[step] = (at(policy, step, 2) * v[step]).sum(axis=1)
    return w, v, t


def forward(t, first_mass, policy, inflow=0.0):
    """Arrivals [steps, S] and counts [S, A, S]."""
    arrivals = []
    counts = 0.0
    mass = first_mass
    for step, matrix in enumerate(t):
        if step > 0:
            mass = arrivals[-1][:, None] * at(policy, step, 2)
        flow = mass[..., None] * matrix
        counts = counts + flow
        arrivals.append(flow.sum(axis=(0, 1)) + (inflow if step == 0 else 0.0))
    return np.array(arrivals), counts


def stationary_matrix(potentials, policy, lookahead):
    return backward(potentials, policy, lookahead + 1)[2][0]


def slope(function, x, direction, step=1e-5):
    """A central difference."""
    return (function(x + step * direction) - function(x - step * direction)) / (2 * step)


def random_policy(rng, *shape):
    return rng.dirichlet(np.full(shape[-1], 2.0), shape[:-1])
