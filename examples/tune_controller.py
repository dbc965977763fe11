"""Identify a simulated heater from a test run, and choose a PI controller on the model."""

from itertools import product

import numpy as np

import mcesid
from mcesid import gaussian

ROOM = 20.0
START = 35.0
SETPOINT = 45.0
POWER_LIMITS = 0.0, 60.0


def heat_the_rig(seed: int, steps: int = 2000) -> mcesid.Logs:
    """Power acts after a delay of two samples."""
    rng = np.random.default_rng(seed)
    power = rng.choice([10.0, 60.0], steps // 10).repeat(10)
    temperature = np.full(steps + 1, ROOM)
    for step in range(2, steps):
        heating = 0.08 * power[step - 2] - 0.1 * (temperature[step] - ROOM)
        temperature[step + 1] = temperature[step] + heating + rng.normal(0, 0.1)
    return mcesid.Logs.from_arrays(temperature, power)


def main(seed: int = 0) -> gaussian.GaussianModel:
    model = mcesid.fit(heat_the_rig(seed))
    print(model.summary(), end="\n\n")

    question = {"horizon": 60, "initial": START, "reference": SETPOINT, "limits": POWER_LIMITS}
    candidates = [gaussian.PID(kp, ki) for kp, ki in product([1, 2, 3, 4], [0.1, 0.2, 0.4])]
    best = min(candidates, key=lambda pid: model.what_if(pid, **question).value)
    print(f"The least squared error is with kp = {best.kp:g} and ki = {best.ki:g}.")
    print(model.what_if(best, baseline=candidates[0], **question).summary())
    return model


if __name__ == "__main__":
    main()
