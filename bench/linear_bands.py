"""How often 95% bands and intervals hold the truth, on simulated systems.

Usage: python bench/linear_bands.py [LOGS]
"""

import sys
import warnings

import numpy as np
from numpy.polynomial.polynomial import polyadd
from scipy.signal import lfilter

import mcesid

A, SLOW, B, NOISE = [1, -1.5, 0.7], [1, -0.98], [0, 0, 1, 0.5], 0.5
# The system's denominator, the numerator and denominator of the noise's filter, the rows, and the
# gain of any feedback.
SYSTEMS = {
    "Second order": (A, [1], A, 500, 0.0),
    "Second order, from 100 rows": (A, [1], A, 100, 0.0),
    "A slow pole, at 0.98": (SLOW, [1], SLOW, 500, 0.0),
    "Logged under feedback": (A, [1], A, 500, 0.05),
    "Moving-average noise": (A, [1, 0.8], A, 500, 0.0),
    "Noise on the sensor only": (A, [1], [1], 500, 0.0),
    "A slow drift on the sensor": (A, [0.5], [1, -0.97], 500, 0.0),
}
STEPS, PUSH = 30, 0.5


def simulate(name: str, rng: np.random.Generator) -> mcesid.Logs:
    a, above, below, rows, feedback = SYSTEMS[name]
    signal = rng.choice([-1.0, 1.0], rows // 5).repeat(5)
    free = lfilter(B, a, signal) + lfilter(above, below, rng.normal(0, NOISE, rows))
    y = lfilter(a, polyadd(a, feedback * np.array(B)), free)
    return mcesid.Logs.from_frame({"y": y, "u": signal - feedback * y}, observation="y", action="u")


def true_cost(name: str) -> float:
    """The expected sum of squares of the output, after a step from rest at 0."""
    a, above, below, *_ = SYSTEMS[name]
    mean = lfilter(B, a, np.full(STEPS + 1, PUSH))
    variances = np.cumsum(lfilter(above, below, NOISE * np.eye(STEPS)[0]) ** 2)
    return float(mean @ mean + variances.sum())


def main(logs: int = 200) -> None:
    warnings.simplefilter("ignore", mcesid.McesidWarning)
    print('| Of 100 logs | Gain, at the system\'s lags | Gain, "auto" | Cost, at its lags |')
    print("| --- " * 4 + "|")
    for name, (a, *_) in SYSTEMS.items():
        rng, gain, hits = np.random.default_rng(0), sum(B) / sum(a), []
        for _ in range(logs):
            record = simulate(name, rng)
            known = mcesid.gaussian.fit(record, lags=(len(a) - 1, 2), delay=1)
            bands = known.dc_gain, mcesid.gaussian.fit(record, lags="auto").dc_gain
            rest = np.zeros(3), np.zeros(3)
            low, high = known.what_if(np.full(STEPS, PUSH), initial=rest).interval
            covers = [own.lower.item() <= gain <= own.upper.item() for own in bands]
            hits.append([*covers, low <= true_cost(name) <= high])
        cells = (f"{100 * share:.0f}" for share in np.mean(hits, axis=0))
        print("| " + " | ".join([name, *cells]) + " |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
