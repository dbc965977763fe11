"""Simulated linear systems, written without the package."""

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import mcesid

A = np.array([[[0.6, 0.2], [-0.1, 0.5]], [[-0.2, 0.0], [0.1, 0.2]]])
B = np.array([[[1.0], [0.3]], [[0.0], [-0.5]]])
OFFSET = np.array([0.5, -1.0])
RIG_DELAYS = (2, 0, 1)
RIG_EFFECTS = np.array([[1.0, 0.2], [0.3, -0.8], [0.5, 0.5]])


def run(rng, steps=400, a=A, b=B, offset=OFFSET, delay=0, noise=0.3, gain=0.0, dither=1.0):
    """Observations [steps + 1, n] and actions [steps, m]."""
    n, m = b.shape[1:]
    lead = max(len(a), delay + len(b))
    o = np.zeros((lead + steps + 1, n))
    u = np.zeros((lead + steps, m))
    o[lead] = rng.normal(size=n)
    for t in range(lead, lead + steps):
        u[t] = np.broadcast_to(gain, (m, n)) @ o[t] + dither * rng.normal(size=m)
        o[t + 1] = offset + noise * rng.normal(size=n)
        o[t + 1] += sum(matrix @ o[t - j] for j, matrix in enumerate(a))
        o[t + 1] += sum(matrix @ u[t - delay - j] for j, matrix in enumerate(b))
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


def rig(rng, rows=300, feedthrough=False):
    """Outputs x and y, inputs u and v after delays of 2 and 0, and a disturbance d after 1."""
    drivers = rng.normal(size=(rows, 3))
    pushes = sum(
        lfilter([0] * (delay + 1) + [1, 0.4], 1, column)[:, None] * effect
        for column, delay, effect in zip(drivers.T, RIG_DELAYS, RIG_EFFECTS, strict=True)
    )
    pushes += OFFSET + 0.1 * rng.normal(size=(rows, 2)) + feedthrough * drivers @ RIG_EFFECTS / 3
    o = np.zeros((rows + 2, 2))
    for t in range(rows):
        o[t + 2] = A[0] @ o[t + 1] + A[1] @ o[t] + pushes[t]
    return pd.DataFrame(np.column_stack([o[2:], drivers]), columns=list("xyuvd"))


def rig_logs(frame):
    return mcesid.Logs.from_frame(frame, observation=["x", "y"], action=["u", "v"], covariates="d")


def single(y, u):
    return mcesid.Logs.from_frame({"y": y, "u": u}, observation="y", action="u")
