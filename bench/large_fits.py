"""Whole fits to large simulated logs. Memory is the peak of the process, logs included."""

import argparse
import sys

import mcesid
from apart import measure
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


def fitting(case: str):
    _, make_logs, options = CASES[case]
    logs = make_logs()
    return (
        lambda: mcesid.fit(logs, **options).report,
        lambda report: f"{report.converged} | {report.lookahead} | {report.log_loss:.4f}",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--beside", nargs="*", default=[], help="interpreters with another mcesid")
    arguments = parser.parse_args()
    pythons = [sys.executable, *arguments.beside]
    print("| Fit | Python | Seconds | GB | Converged | Lookahead | Training bits |")
    print("| --- " * 7 + "|")
    for case in arguments.cases:
        for python, own in zip(pythons, measure(fitting, (case,), pythons=pythons), strict=True):
            figures = f"{own.seconds:.1f} | {own.gigabytes:.2f} | {own.verdict}"
            print(f"| {CASES[case][0]} | {python} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
