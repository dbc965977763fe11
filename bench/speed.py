"""One value and gradient over 64 steps in float64, beside JAX and tuned NumPy."""

import argparse
from functools import partial

import numpy as np

from peers import with_jax, with_numpy
from timing import by_turns, give_blas_its_best
from workloads import WORKLOADS, Workload

AGREEMENT = 1e-8  # relative to the largest entry
CONTENDERS = Workload.ours, with_jax.evaluator, with_numpy.evaluator


def measure(workload: Workload) -> list[float]:
    tasks = [partial(make(workload), workload.theta) for make in CONTENDERS]
    ours, *others = (np.append(*task()) for task in tasks)
    for answer in others:
        np.testing.assert_allclose(answer, ours, rtol=0, atol=AGREEMENT * np.abs(ours).max())
    return [own.seconds for own in by_turns(*tasks, rounds=9)]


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
