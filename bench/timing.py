"""Timing, with each contender given the machine to itself."""

import os
import statistics
import sys
import time

from threadpoolctl import threadpool_info

_SETTLE_SECONDS = 0.3  # for another library's idle threads to stop spinning
_SLOWING_VARIABLES = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")


def give_blas_its_best() -> None:
    """Restarts the program without settings that hold OpenBLAS to an older processor's kernels."""
    if any(name in os.environ for name in _SLOWING_VARIABLES):
        kept = {name: value for name, value in os.environ.items() if name not in _SLOWING_VARIABLES}
        os.execve(sys.executable, sys.orig_argv, kept)
    pools = {
        (pool["architecture"], pool["num_threads"])
        for pool in threadpool_info()
        if "architecture" in pool
    }
    print("OpenBLAS kernels and threads:", *sorted(pools), end="\n\n")


def best_seconds(task, budget: float = 2.0, fewest: int = 3) -> float:
    """The fastest of several runs, or the time of one if that is long."""
    time.sleep(_SETTLE_SECONDS)
    times = []
    while sum(times) < budget or (len(times) < fewest and sum(times) < 5 * budget):
        began = time.perf_counter()
        task()
        times.append(time.perf_counter() - began)
    return min(times)


def seconds_by_turns(tasks, rounds: int = 9, patience: float = 60.0) -> list[float]:
    """Each task's median over rounds, so that a busy spell of the machine falls on all of them.

    A task sits out once its times add up to `patience` seconds.
    """
    times = [[] for _ in tasks]
    for _ in range(rounds):
        for task, own in zip(tasks, times, strict=True):
            if sum(own) < patience:
                own.append(best_seconds(task, budget=1.0, fewest=1))
    return [statistics.median(own) for own in times]
