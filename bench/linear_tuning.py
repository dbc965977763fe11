"""Whether a PI controller that is tuned on the default model is stable on the true plant.

The simulated plant has a gain of 2, a time constant of 20 samples and a dead time of 3.

Usage: python bench/linear_tuning.py [LOGS]
"""

import sys
import warnings
from itertools import product

import numpy as np
from numpy.polynomial.polynomial import polyadd
from scipy.signal import lfilter

import mcesid
from mcesid import gaussian
from tables import print_header, print_row

ROWS = 1500
POLE = np.exp(-1 / 20)
# Polynomials in the delay operator.
NUMERATOR = np.array([0, 0, 0, 0, 2 * (1 - POLE)])
DENOMINATOR = np.array([1, -POLE])
SUM = np.array([1, -1])

# The hottest of these are far past the true plant's limit, a kp of 5.
GAINS = list(product(np.geomspace(0.25, 16, 13), np.geomspace(0.01, 1, 7)))
STEPS = 150
KINDS = "Noise on the sensor", "Spikes", "A drifting sensor", "Logged under PI control"


def characteristic(kp: float, ki: float) -> np.ndarray:
    return polyadd(np.convolve(DENOMINATOR, SUM), np.convolve(NUMERATOR, [kp + ki, -kp]))


def simulate(kind: str, rng: np.random.Generator) -> mcesid.Logs:
    valve = rng.choice([-5.0, 5.0], ROWS // 30).repeat(30)
    noise = rng.normal(0, 0.7 if kind == "Noise on the sensor" else 0.1, ROWS)
    if kind == "Spikes":
        noise[rng.choice(ROWS, 10)] += rng.normal(0, 50, 10)
    if kind == "A drifting sensor":
        noise += np.linspace(0, 15, ROWS)
    if kind == "Logged under PI control":
        kp, ki = 1.0, 0.05
        noise = lfilter([1], [1, -0.98], noise) + rng.normal(0, 0.3, ROWS)
        drive = lfilter(SUM, 1, rng.normal(size=ROWS)) - lfilter([kp + ki, -kp], 1, noise)
        valve = lfilter(DENOMINATOR, characteristic(kp, ki), drive)
    table = {"valve": valve + 40, "level": lfilter(NUMERATOR, DENOMINATOR, valve) + noise + 60}
    return mcesid.Logs.from_frame(table, observation="level", action="valve")


def is_stable_when_tuned(logs: mcesid.Logs, **options) -> bool:
    model = gaussian.fit(logs, feedthrough=False, **options)

    def cost(gains: tuple[float, float]) -> float:
        try:
            return model.what_if(
                gaussian.PID(*gains), initial=60, reference=65, horizon=STEPS
            ).value
        except mcesid.InputError:  # the run overflows
            return np.inf

    return np.abs(np.roots(characteristic(*min(GAINS, key=cost)))).max() < 1


def main(trials: int = 24) -> None:
    warnings.simplefilter("ignore", mcesid.McesidWarning)
    print_header(f"Stable, of {trials} logs", "By default", "With lags=1")
    for kind in KINDS:
        logs = [simulate(kind, np.random.default_rng(seed)) for seed in range(trials)]
        counts = (sum(is_stable_when_tuned(log, lags=lags) for log in logs) for lags in ("auto", 1))
        print_row(kind, *counts)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
