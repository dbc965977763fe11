"""How often 95% bands and intervals hold the truth, on simulated systems.

Usage: python bench/linear_bands.py [LOGS]
"""

import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.polynomial.polynomial import polyadd
from scipy.signal import lfilter

import mcesid
from tables import print_header, print_row

# Polynomials in the delay operator.
SECOND_ORDER = [1, -1.5, 0.7]
SLOW_POLE = [1, -0.98]
NUMERATOR = [0, 0, 1, 0.5]

NOISE = 0.5
STEPS = 30
STEP_SIZE = 0.5
HISTORY = 50  # rows at rest before the step


class System(NamedTuple):
    denominator: list[float]
    noise_numerator: list[float]
    noise_denominator: list[float]
    rows: int = 500
    feedback_gain: float = 0.0

    def response(self, inputs: np.ndarray) -> np.ndarray:
        return lfilter(NUMERATOR, self.denominator, inputs)

    def disturbance(self, innovations: np.ndarray) -> np.ndarray:
        return lfilter(self.noise_numerator, self.noise_denominator, innovations)


SYSTEMS = {
    "Second order": System(SECOND_ORDER, [1], SECOND_ORDER),
    "Second order, from 100 rows": System(SECOND_ORDER, [1], SECOND_ORDER, rows=100),
    "A slow pole, at 0.98": System(SLOW_POLE, [1], SLOW_POLE),
    "Logged under feedback": System(SECOND_ORDER, [1], SECOND_ORDER, feedback_gain=0.05),
    "Moving-average noise": System(SECOND_ORDER, [1, 0.8], SECOND_ORDER),
    "Noise on the sensor only": System(SECOND_ORDER, [1], [1]),
    "A slow drift on the sensor": System(SECOND_ORDER, [0.5], [1, -0.97]),
}


def simulate(system: System, rng: np.random.Generator) -> mcesid.Logs:
    signal = rng.choice([-1.0, 1.0], system.rows // 5).repeat(5)
    open_loop = system.response(signal) + system.disturbance(rng.normal(0, NOISE, system.rows))
    closed_denominator = polyadd(system.denominator, system.feedback_gain * np.array(NUMERATOR))
    outputs = lfilter(system.denominator, closed_denominator, open_loop)
    inputs = signal - system.feedback_gain * outputs
    return mcesid.Logs.from_frame({"y": outputs, "u": inputs}, observation="y", action="u")


def true_cost(system: System) -> float:
    """The expected sum of squares of the output, after a step from rest at 0."""
    mean = system.response(np.full(STEPS + 1, STEP_SIZE))
    impulse = NOISE * np.eye(STEPS)[0]
    variances = np.cumsum(system.disturbance(impulse) ** 2)
    return float(mean @ mean + variances.sum())


def trial(name: str, seed: int) -> list[bool]:
    """Whether the truth lies in each of the table's four intervals."""
    warnings.simplefilter("ignore", mcesid.McesidWarning)
    system = SYSTEMS[name]
    logs = simulate(system, np.random.default_rng([seed, list(SYSTEMS).index(name)]))
    fit = partial(mcesid.gaussian.fit, logs, feedthrough=False, threads=1)
    models = fit(), fit(lags=(len(system.denominator) - 1, 2), delay=1)
    true_gain = sum(NUMERATOR) / sum(system.denominator)
    hits = []
    for model in models:
        band = model.dc_gain
        at_rest = np.zeros((2, HISTORY))
        low, high = model.what_if(np.full(STEPS, STEP_SIZE), initial=tuple(at_rest)).interval
        hits += (
            band.lower.item() <= true_gain <= band.upper.item(),
            low <= true_cost(system) <= high,
        )
    return hits


def main(trials: int = 200) -> None:
    print_header("Of 100 logs", "Gain", "Cost", "Gain, at the system's lags", "Cost, at its lags")
    with ProcessPoolExecutor() as pool:
        for name in SYSTEMS:
            coverage = np.mean(list(pool.map(partial(trial, name), range(trials))), axis=0)
            print_row(name, *(f"{100 * share:.0f}" for share in coverage))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
