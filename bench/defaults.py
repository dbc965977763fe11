"""What `fit` does with no options: its time and its held-out loss."""

import argparse
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

import mcesid
from apart import measure
from default_logs import CASES
from systems import QUEUE_SHIFTS, QUEUES, expected_loss
from timing import by_turns

SEEDS = range(3)
REPLICATES, SMALL_FITS = 200, 1000


def fitting(name: str, data: Path):
    warnings.filterwarnings("ignore", ".* stop in a state that none leaves")
    logs, bits = CASES[name](data, 0)
    return partial(mcesid.fit, logs), bits


def bootstrapping(data: Path):
    warnings.simplefilter("ignore", mcesid.McesidWarning)
    logs = CASES["Bus"](data, 0)[0]
    question = {"horizon": 120, "reward": lambda state: state, "bootstrap": REPLICATES}
    forecast = partial(mcesid.fit(logs).what_if, lambda state: int(state >= 40), **question)
    return partial(forecast, logs=logs), lambda found: found.value


def times(data: Path, pythons: list[str]) -> None:
    print("| Logs | Seconds and held-out bits for:", " | ".join(pythons), "|")
    for name in CASES:
        found = measure(fitting, (name, data), pythons=pythons, patience=10)
        cells = (f"{own.seconds:.2f}, {own.verdict:.4f}" for own in found)
        print(f"| {name} |", " | ".join(cells), "|", flush=True)


def bootstrap(data: Path, pythons: list[str]) -> None:
    found = measure(bootstrapping, (data,), pythons=pythons, patience=10)
    print(f"{REPLICATES} replicates of the bus fit, s:", *(f"{own.seconds:.2f}" for own in found))


def small_fits(*_) -> None:
    queue = QUEUES["plain"]
    simulate = partial(queue.truth.simulate, queue.policy(9, 0.4), horizon=20, episodes=50)
    logs = [simulate(seed=seed) for seed in range(SMALL_FITS)]

    def on(threads: int) -> None:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(partial(mcesid.fit, threads=1), logs))

    one, two = (own.seconds for own in by_turns(partial(on, 1), partial(on, 2)))
    print(f"{SMALL_FITS:,} fits: {one:.1f} s on one Python thread and {two:.1f} s on two")


def attributes(data: Path, _) -> None:
    given = np.load(data / "icu_sepsis/dynamics.npz")["state_cluster_centers"]
    for name in (own for own in CASES if "Sepsis" in own):
        cases = [CASES[name](data, seed) for seed in SEEDS]
        for title, options in (("defaults", {}), ("attributes", {"attributes": given})):
            losses = [bits(mcesid.fit(logs, **options)) for logs, bits in cases]
            print(f"{name}, {title}: {np.mean(losses):.3f} bits", flush=True)


def lookahead(data: Path, _) -> None:
    for name, make in CASES.items():
        logs, bits = make(data, 0)
        models = [mcesid.fit(logs, lookahead=steps) for steps in (0, 3)]
        print(name, *(f"{bits(own):.4f} ({own.report.converged})" for own in models), flush=True)

    queue = QUEUES["varying"]
    logging, target = (queue.policy(*own) for own in QUEUE_SHIFTS["large"])
    loss = partial(expected_loss, queue.truth, policy=target, horizon=20)
    samples = [queue.truth.simulate(logging, horizon=20, episodes=300, seed=own) for own in SEEDS]
    for steps in ("auto", 0):
        models = [
            mcesid.fit(logs, queue.features, support=queue.support, lookahead=steps)
            for logs in samples
        ]
        excess = np.mean([loss(own.transition_matrix()) for own in models])
        excess -= loss(queue.truth.transition_matrix())
        chosen = [own.report.lookahead for own in models]
        print(f"Varying queue, lookahead {chosen}: excess {excess:.3f} nats")


def main() -> None:
    tasks = {own.__name__: own for own in (times, bootstrap, small_fits, attributes, lookahead)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(tasks), help=", ".join(tasks))
    parser.add_argument("--data", type=Path, required=True, help="the folder of public data")
    parser.add_argument("--beside", nargs="*", default=[], help="interpreters with another mcesid")
    arguments = parser.parse_args()
    for name in arguments.tasks:
        tasks[name](arguments.data, [sys.executable, *arguments.beside])


if __name__ == "__main__":
    main()
