"""One value and gradient over 64 steps in float64, beside JAX and tuned NumPy."""

import argparse
from functools import partial

import numpy as np

from peers import with_jax, with_numpy
from timing import best_seconds, give_blas_its_best
from workloads import WORKLOADS, Workload

AGREEMENT = 1e-8  # relative to the largest entry
CONTENDERS = Workload.ours, with_jax.evaluator, with_numpy.evaluator


def measure(workload: Workload) -> list[float]:
    answers, seconds = [], []
    for make in CONTENDERS:
        evaluate = partial(make(workload), workload.theta)
        answers.append(np.append(*evaluate()))
        np.testing.assert_allclose(
            answers[-1], answers[0], rtol=0, atol=AGREEMENT * np.abs(answers[0]).max()
        )
        seconds.append(best_seconds(evaluate))
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), help=", ".join(WORKLOADS))
    names = parser.parse_args().workloads
    give_blas_its_best()
    print("| Workload | mcesid, ms | JAX, ms | NumPy, ms | Against JAX | Against NumPy |")
    print("| --- " * 6 + "|")
    for name in names:
        ours, jax, numpy = (1000 * seconds for seconds in measure(WORKLOADS[name]()))
        times = " | ".join(f"{ms:,.{0 if ms > 50 else 2}f}" for ms in (ours, jax, numpy))
        print(f"| {name} | {times} | {jax / ours:.1f}x | {numpy / ours:.1f}x |", flush=True)


if __name__ == "__main__":
    main()
