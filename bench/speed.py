"""One value and gradient over 64 steps in float64, beside JAX and tuned NumPy."""

import argparse
from functools import partial

import numpy as np

from peers import with_jax, with_numpy
from tables import print_header, print_row
from timing import by_turns, give_blas_its_best
from workloads import WORKLOADS, Workload

AGREEMENT = 1e-8  # relative to the largest entry
CONTENDERS = Workload.evaluator, with_jax.evaluator, with_numpy.evaluator


def measure(workload: Workload) -> list[float]:
    tasks = [partial(make(workload), workload.theta) for make in CONTENDERS]
    expected, *peer_answers = [np.append(*task()) for task in tasks]
    tolerance = AGREEMENT * np.abs(expected).max()
    for answer in peer_answers:
        np.testing.assert_allclose(answer, expected, rtol=0, atol=tolerance)
    return [timing.seconds for timing in by_turns(*tasks, rounds=9)]


def in_milliseconds(seconds: float) -> str:
    milliseconds = 1000 * seconds
    return f"{milliseconds:,.0f}" if milliseconds > 50 else f"{milliseconds:.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), help=", ".join(WORKLOADS))
    names = parser.parse_args().workloads
    give_blas_its_best()
    print_header("Workload", "mcesid, ms", "JAX, ms", "NumPy, ms", "Against JAX", "Against NumPy")
    for name in names:
        times = measure(WORKLOADS[name]())
        mcesid_time, *peer_times = times
        ratios = [f"{peer_time / mcesid_time:.1f}x" for peer_time in peer_times]
        print_row(name, *map(in_milliseconds, times), *ratios)


if __name__ == "__main__":
    main()
