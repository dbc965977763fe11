"""A million simulated samples of 10 outputs and 3 inputs at 4 lags, beside statsmodels' VAR."""

import tracemalloc
from functools import partial

import numpy as np
from scipy.signal import lfilter
from statsmodels.tsa.api import VAR

import mcesid
from timing import by_turns, give_blas_its_best

SAMPLES, OUTPUTS, INPUTS = 1_000_000, 10, 3
AGREEMENT = 1e-9


def simulate() -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    actions = rng.normal(size=(SAMPLES, INPUTS))
    drive = actions @ rng.normal(size=(INPUTS, OUTPUTS)) + rng.normal(size=(SAMPLES, OUTPUTS))
    modes = [lfilter([1], np.poly(rng.uniform(-0.8, 0.9, 4)), column) for column in drive.T]
    return np.vstack(
        [np.zeros(OUTPUTS), np.transpose(modes) @ rng.normal(size=(OUTPUTS, OUTPUTS))]
    ), actions


def ours(observations, actions, lags):
    return mcesid.gaussian.fit(mcesid.Logs.from_arrays([observations], [actions]), lags=lags).A


def theirs(observations, actions, lags):
    earlier = np.hstack([np.roll(actions, lag, axis=0) for lag in range(lags)])
    return VAR(observations, exog=np.vstack([earlier[:1], earlier])).fit(lags).coefs


def main() -> None:
    give_blas_its_best()
    arrays = simulate()
    print("| Fit, from arrays | Lags | Seconds | Peak allocation, MB |")
    print("| --- " * 4 + "|")
    for lags in (4, 8):
        tasks = [partial(fit, *arrays, lags) for fit in (ours, theirs)]
        times = by_turns(*tasks, patience=10)
        np.testing.assert_allclose(*(own.result for own in times), atol=AGREEMENT)
        for name, task, timed in zip(("mcesid", "statsmodels"), tasks, times, strict=True):
            tracemalloc.start()
            task()
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            print(f"| {name} | {lags} | {timed.seconds:.1f} | {peak / 1e6:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
