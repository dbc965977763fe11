"""How time and memory grow at ten times the entries, the horizon or the logged rows."""

import multiprocessing
import resource
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial

import mcesid
from systems import tandem_queue
from timing import best_seconds
from workloads import banded


def gradient(states: int, steps: int):
    workload = replace(banded(states), steps=steps)
    return partial(workload.ours(), workload.theta)


def reading_and_fitting(episodes: int):
    return lambda: mcesid.fit(
        tandem_queue(100, episodes, 100), mcesid.features.displacement(1), lookahead=3, penalty=1.0
    )


CASES = {
    "Entries: 3.2 to 32 million": (gradient, (50_000, 16), (500_000, 16)),
    "Horizon: 64 to 640": (gradient, (50_000, 64), (50_000, 640)),
    "Rows: 1 to 10 million": (reading_and_fitting, (10_000,), (100_000,)),
}


def measure(make, arguments) -> tuple[float, float]:
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    seconds = best_seconds(make(*arguments))
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before


def main() -> None:
    print("| Ten times the | Time | Memory |\n| --- | --- | --- |")
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        for title, (make, *sizes) in CASES.items():
            small, large = pool.map(partial(measure, make), sizes)
            print(
                f"| {title} | {large[0] / small[0]:.1f}x | {large[1] / small[1]:.1f}x |", flush=True
            )


if __name__ == "__main__":
    main()
