"""Simulated linear systems, written without the package."""

import numpy as np
import pandas as pd
from numpy.polynomial.polynomial import polyadd
from scipy.signal import lfilter

import mcesid
from helpers import STANDARD_ERRORS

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


# A plant with a gain of 2, a time constant of 20 samples and a dead time of 3.
POLE = np.exp(-1 / 20)
NUMERATOR = np.array([0, 0, 0, 0, 2 * (1 - POLE)])
DENOMINATOR = np.array([1, -POLE])


def stepped(rng, rows=1200):
    """A valve that is switched at random, and the level without noise."""
    valve = rng.choice([-5.0, 5.0], rows // 30).repeat(30)
    return valve, lfilter(NUMERATOR, DENOMINATOR, valve)


def under_pi(rng, dither, rows=1500):
    """The valve and the level under PI control, with a slow disturbance and a noisy sensor."""
    noise = lfilter([1], [1, -0.98], rng.normal(0, 0.1, rows)) + rng.normal(0, 0.3, rows)
    controller = [1.05, -1]
    closed = polyadd(np.convolve(DENOMINATOR, [1, -1]), np.convolve(NUMERATOR, controller))
    drive = lfilter([1, -1], 1, rng.normal(0, dither, rows)) - lfilter(controller, 1, noise)
    valve = lfilter(DENOMINATOR, closed, drive)
    return valve, lfilter(NUMERATOR, DENOMINATOR, valve) + noise


def timed(y, u, period="10s"):
    table = {"at": pd.date_range("2024-03-01", periods=len(y), freq=period), "y": y, "u": u}
    return mcesid.Logs.from_frame(table, step="at", observation="y", action="u")


def assert_near_truth(band, truth, widest):
    """Within chance by its own standard error, which must be small enough to be of use."""
    standard_errors = (band.upper - band.lower) / 3.92
    assert (np.abs(band.value - truth) <= STANDARD_ERRORS * standard_errors).all()
    assert (standard_errors < widest).all()
