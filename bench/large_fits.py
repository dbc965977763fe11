"""Whole fits to large simulated logs. Memory is the peak of the process, logs included."""

import argparse
import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor

import mcesid
from systems import tandem_queue, unordered

DISPLACEMENTS = {"features": mcesid.features.displacement(1), "lookahead": 16}
CASES = {
    "queue": ("1000 x 1000 queue, defaults", lambda: tandem_queue(1000, 100_000, 100), {}),
    "corner": ("The same, starting near empty", lambda: tandem_queue(1000, 10_000, 1000, 10), {}),
    "displacements": (
        "1000 x 1000 queue, displacements, lookahead 16",
        lambda: tandem_queue(1000, 100_000, 100),
        DISPLACEMENTS,
    ),
    "unordered": (
        "100,000 unordered states, defaults",
        lambda: unordered(100_000, 100_000, 100),
        {},
    ),
}


def measure(case: str) -> str:
    title, make_logs, options = CASES[case]
    logs = make_logs()
    began = time.perf_counter()
    report = mcesid.fit(logs, **options).report
    seconds = time.perf_counter() - began
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    return (
        f"| {title} | {logs.n_transitions:,} | {seconds:.0f} | {gigabytes:.1f} | "
        f"{report.converged} | {report.lookahead} | {report.log_loss:.4f} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    print("| Fit | Transitions | Seconds | GB | Converged | Lookahead | Training bits |")
    print("| --- " * 7 + "|")
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        for row in pool.map(measure, parser.parse_args().cases):
            print(row, flush=True)


if __name__ == "__main__":
    main()
