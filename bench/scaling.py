"""How time and memory grow at ten times the entries, the horizon or the logged rows."""

from dataclasses import replace
from functools import partial

import mcesid
from apart import measure
from systems import tandem_queue
from tables import print_header, print_row
from workloads import banded


def gradient(states: int, steps: int):
    workload = replace(banded(states), steps=steps)
    return partial(workload.evaluator(), workload.theta), type


def reading_and_fitting(episodes: int):
    def task():
        logs = tandem_queue(100, episodes, 100)
        return mcesid.fit(logs, mcesid.features.displacement(1), lookahead=3, penalty=1.0)

    return task, type


CASES = {
    "Entries: 3.2 to 32 million": (gradient, (50_000, 16), (500_000, 16)),
    "Horizon: 64 to 640": (gradient, (50_000, 64), (50_000, 640)),
    "Rows: 1 to 10 million": (reading_and_fitting, (10_000,), (100_000,)),
}


def main() -> None:
    print_header("Ten times the", "Time", "Memory")
    for title, (prepare, *sizes) in CASES.items():
        small, large = measure(prepare, *sizes, patience=10)
        time_ratio = large.seconds / small.seconds
        memory_ratio = large.added_gigabytes / small.added_gigabytes
        print_row(title, f"{time_ratio:.1f}x", f"{memory_ratio:.1f}x")


if __name__ == "__main__":
    main()
