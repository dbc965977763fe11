"""The one way in which the benchmarks time anything: by turns."""

import os
import statistics
import sys
import time
from typing import Any, NamedTuple

from threadpoolctl import threadpool_info

_SETTLE_SECONDS = 0.3  # for another library's idle threads to stop spinning
_TURN_SECONDS = 1.0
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


class Timed(NamedTuple):
    seconds: float
    result: Any  # of the last run


def _turn(task) -> Timed:
    """The fastest of the runs that fill a turn."""
    time.sleep(_SETTLE_SECONDS)
    times = []
    while sum(times) < _TURN_SECONDS:
        began = time.perf_counter()
        result = task()
        times.append(time.perf_counter() - began)
    return Timed(min(times), result)


def by_turns(*tasks, rounds: int = 5, patience: float = 30.0) -> list[Timed]:
    """Each task's median over rounds, so that a busy spell of the machine falls on all of them.

    A task sits out once its times add up to `patience` seconds.
    """
    times = [[] for _ in tasks]
    results = [None] * len(tasks)
    for _ in range(rounds):
        for index, task in enumerate(tasks):
            if sum(times[index]) < patience:
                seconds, results[index] = _turn(task)
                times[index].append(seconds)
    return [
        Timed(statistics.median(task_times), result)
        for task_times, result in zip(times, results, strict=True)
    ]
