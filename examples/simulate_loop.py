"""Writes loop.csv: two simulated hours of a heat exchanger under a sluggish PI controller.

The set point is stepped now and then, and the sensor is noisy and drifts.
"""

import numpy as np
import pandas as pd

PERIOD = 5  # seconds
GAIN = 0.8  # degrees for each percent of the valve
TIME_CONSTANT = 60  # seconds
DEAD_TIME = 20  # seconds
KP, KI = 0.5, 0.03  # of the present controller, for one sample


def run(rng: np.random.Generator, samples: int) -> pd.DataFrame:
    set_point = rng.uniform(50, 70, samples // 60).repeat(60)
    pole = np.exp(-PERIOD / TIME_CONSTANT)
    valve = [50.0] * (DEAD_TIME // PERIOD)
    temperature, drift, total_error = 60.0, 0.0, 0.0
    readings = []
    for wanted in set_point:
        drift = 0.98 * drift + rng.normal(0, 0.05)
        readings.append(temperature + drift + rng.normal(0, 0.15))
        error = wanted - readings[-1]
        total_error += error
        valve.append(50 + KP * error + KI * total_error)
        settled = 60 + GAIN * (valve[-1 - DEAD_TIME // PERIOD] - 50)
        temperature = pole * temperature + (1 - pole) * settled
    columns = {"set_point": set_point, "temperature": readings, "valve": valve[-samples:]}
    times = pd.date_range("2026-03-02 08:00", periods=samples, freq=f"{PERIOD}s")
    return pd.DataFrame(columns, times.rename("time")).round(2).reset_index()


if __name__ == "__main__":
    run(np.random.default_rng(0), 1440).to_csv("loop.csv", index=False)
