"""Simulated linear systems, written without the package."""

import numpy as np

import mcesid

A = np.array([[[0.6, 0.2], [-0.1, 0.5]], [[-0.2, 0.0], [0.1, 0.2]]])
B = np.array([[[1.0], [0.3]], [[0.0], [-0.5]]])
OFFSET = np.array([0.5, -1.0])


def run(rng, steps=400, a=A, b=B, offset=OFFSET, delay=0, noise=0.3, gain=0.0, dither=1.0):
    """Observations [steps + 1, n] and actions [steps, m]."""
    n, m = b.shape[1:]
    lead = max(len(a), delay + len(b))
    o, u = np.zeros((lead + steps + 1, n)), np.zeros((lead + steps, m))
    o[lead] = rng.normal(size=n)
    for t in range(lead, lead + steps):
        u[t] = np.broadcast_to(gain, (m, n)) @ o[t] + dither * rng.normal(size=m)
        o[t + 1] = offset + noise * rng.normal(size=n)
        o[t + 1] += sum(own @ o[t - j] for j, own in enumerate(a))
        o[t + 1] += sum(own @ u[t - delay - j] for j, own in enumerate(b))
    return o[lead:], u[lead:]


def logs_of(*runs, **options):
    return mcesid.Logs.from_arrays([o for o, _ in runs], [u for _, u in runs], **options)


def regression(runs, na, nb, delay=0):
    """Rows [o lags, a lags, 1], and the observations that follow them."""
    first = max(na, delay + nb) - 1
    pairs = [
        (
            np.concatenate(
                [*(o[t - j] for j in range(na)), *(u[t - delay - j] for j in range(nb)), [1]]
            ),
            o[t + 1],
        )
        for o, u in runs
        for t in range(first, len(u))
    ]
    return [np.array(part) for part in zip(*pairs, strict=True)]


def packed(model):
    return np.column_stack([*model.A, *model.B, model.offset])
