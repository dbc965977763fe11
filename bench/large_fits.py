"""Whole fits to large simulated logs. Memory is the peak of the process, logs included."""

import argparse
import sys
from functools import partial

import mcesid
from apart import measure
from systems import tandem_queue, unordered
from tables import print_header, print_row

DISPLACEMENTS = {"features": mcesid.features.displacement(1), "lookahead": 16}
HELD_OUT_SHARE = 0.05
QUEUE = partial(tandem_queue, 1000, horizon=100)
# The title, a function that simulates some episodes, their number, and the fit's options.
CASES = {
    "queue": ("1000 x 1000 queue, defaults", QUEUE, 100_000, {}),
    "corner": (
        "The same, starting near empty",
        partial(tandem_queue, 1000, horizon=1000, spread=10),
        10_000,
        {},
    ),
    "displacements": (
        "1000 x 1000 queue, displacements, lookahead 16",
        QUEUE,
        100_000,
        DISPLACEMENTS,
    ),
    "unordered": (
        "100,000 unordered states, defaults",
        partial(unordered, 100_000, horizon=100),
        100_000,
        {},
    ),
}


def fitting(case: str):
    _, simulate, episodes, options = CASES[case]
    logs = simulate(episodes)

    def summarise(model):
        held_out = simulate(round(HELD_OUT_SHARE * episodes), seed=1)
        return model.report.converged, f"{model.log_loss(held_out):.4f}"

    return partial(mcesid.fit, logs, **options), summarise


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--beside", nargs="*", default=[], help="interpreters with another mcesid")
    arguments = parser.parse_args()
    pythons = [sys.executable, *arguments.beside]
    print_header("Fit", "Python", "Seconds", "GB", "Converged", "Held-out bits")
    for case in arguments.cases:
        title, *_ = CASES[case]
        fits = measure(fitting, (case,), pythons=pythons)
        for python, fit in zip(pythons, fits, strict=True):
            print_row(title, python, f"{fit.seconds:.1f}", f"{fit.gigabytes:.2f}", *fit.summary)


if __name__ == "__main__":
    main()
