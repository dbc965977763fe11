"""Identify a simulated heater from a test run, and choose a proportional gain on the model."""

import numpy as np

import mcesid
from mcesid import gaussian

ROOM, SETPOINT = 20.0, 45.0


def heat_the_rig(steps: int = 2000) -> mcesid.Logs:
    """Power acts after a delay of two samples."""
    rng = np.random.default_rng(0)
    power = rng.choice([10.0, 60.0], steps // 10).repeat(10)
    temperature = np.full(steps + 1, ROOM)
    for t in range(2, steps):
        heating = 0.08 * power[t - 2] - 0.1 * (temperature[t] - ROOM)
        temperature[t + 1] = temperature[t] + heating + rng.normal(0, 0.1)
    return mcesid.Logs.from_arrays(temperature, power)


def main() -> gaussian.GaussianModel:
    model = gaussian.fit(heat_the_rig(), lags="auto")
    print(model.summary(), end="\n\n")
    holding = (SETPOINT * (1 - model.A.sum()) - model.offset.item()) / model.B.sum()
    for gain in (0.0, 1.0, 2.0, 4.0, 8.0):
        policy = gaussian.LinearPolicy(-gain, holding + gain * SETPOINT)
        forecast = model.what_if(policy, horizon=100, initial=44.0, reference=SETPOINT)
        print(f"Gain {gain:g}: expected squared error {forecast.value:.1f}")
    return model


if __name__ == "__main__":
    main()
