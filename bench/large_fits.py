"""Whole fits to large simulated logs. Memory is the peak of the process, logs included."""

import argparse
import sys

import mcesid
from apart import measure
from systems import tandem_queue, unordered
from tables import print_header, print_row

DISPLACEMENTS = {"features": mcesid.features.displacement(1), "lookahead": 16}
# The title, a function that makes the logs, and the fit's options.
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
        lambda report: (report.converged, report.lookahead, f"{report.log_loss:.4f}"),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--beside", nargs="*", default=[], help="interpreters with another mcesid")
    arguments = parser.parse_args()
    pythons = [sys.executable, *arguments.beside]
    print_header("Fit", "Python", "Seconds", "GB", "Converged", "Lookahead", "Training bits")
    for case in arguments.cases:
        title, _, _ = CASES[case]
        fits = measure(fitting, (case,), pythons=pythons)
        for python, fit in zip(pythons, fits, strict=True):
            print_row(title, python, f"{fit.seconds:.1f}", f"{fit.gigabytes:.2f}", *fit.summary)


if __name__ == "__main__":
    main()
