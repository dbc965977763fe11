"""A million simulated samples of 10 outputs and 3 inputs at 4 lags, beside statsmodels' VAR."""

import tracemalloc
from functools import partial

import numpy as np
from scipy.signal import lfilter
from statsmodels.tsa.api import VAR

import mcesid
from tables import print_header, print_row
from timing import by_turns, give_blas_its_best

SAMPLES = 1_000_000
OUTPUTS = 10
INPUTS = 3
AGREEMENT = 1e-9


def simulate() -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    actions = rng.normal(size=(SAMPLES, INPUTS))
    drive = actions @ rng.normal(size=(INPUTS, OUTPUTS)) + rng.normal(size=(SAMPLES, OUTPUTS))
    modes = [lfilter([1], np.poly(rng.uniform(-0.8, 0.9, 4)), column) for column in drive.T]
    outputs = np.transpose(modes) @ rng.normal(size=(OUTPUTS, OUTPUTS))
    return np.vstack([np.zeros(OUTPUTS), outputs]), actions


def fit_with_mcesid(observations, actions, lags):
    return mcesid.gaussian.fit(mcesid.Logs.from_arrays([observations], [actions]), lags=lags).A


def fit_with_statsmodels(observations, actions, lags):
    earlier = np.hstack([np.roll(actions, lag, axis=0) for lag in range(lags)])
    return VAR(observations, exog=np.vstack([earlier[:1], earlier])).fit(lags).coefs


def main() -> None:
    give_blas_its_best()
    arrays = simulate()
    print_header("Fit, from arrays", "Lags", "Seconds", "Peak allocation, MB")
    for lags in (4, 8):
        tasks = [partial(fit, *arrays, lags) for fit in (fit_with_mcesid, fit_with_statsmodels)]
        times = by_turns(*tasks, patience=10)
        np.testing.assert_allclose(times[0].result, times[1].result, atol=AGREEMENT)
        for name, task, timed in zip(("mcesid", "statsmodels"), tasks, times, strict=True):
            tracemalloc.start()
            task()
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            print_row(name, lags, f"{timed.seconds:.1f}", f"{peak / 1e6:,.0f}")


if __name__ == "__main__":
    main()
