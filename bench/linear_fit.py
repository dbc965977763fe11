"""A million simulated samples of 10 outputs and 3 inputs at 4 lags, beside statsmodels' VAR."""

import tracemalloc

import numpy as np
from scipy.signal import lfilter
from statsmodels.tsa.api import VAR

import mcesid
from timing import best_seconds, give_blas_its_best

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
        answers = []
        for name, fit in (("mcesid", ours), ("statsmodels", theirs)):
            tracemalloc.start()
            answers.append(fit(*arrays, lags))
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            np.testing.assert_allclose(answers[-1], answers[0], atol=AGREEMENT)
            seconds = best_seconds(lambda fit=fit, lags=lags: fit(*arrays, lags), fewest=2)
            print(f"| {name} | {lags} | {seconds:.1f} | {peak / 1e6:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
