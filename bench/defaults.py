"""What `fit` does with no options: its time and its held-out loss."""

import argparse
import sys
import warnings
from functools import partial
from pathlib import Path

import numpy as np

import mcesid
from apart import measure
from default_logs import CASES
from systems import QUEUES, expected_loss
from tables import print_row

SEEDS = range(3)
REPLICATES = 200


def fitting(name: str, data: Path):
    warnings.simplefilter("ignore", mcesid.McesidWarning)
    logs, bits = CASES[name](data, 0)
    return partial(mcesid.fit, logs), bits


def bootstrapping(data: Path):
    warnings.simplefilter("ignore", mcesid.McesidWarning)
    logs = CASES["Bus"](data, 0)[0]
    question = {"horizon": 120, "reward": lambda state: state, "bootstrap": REPLICATES}
    model = mcesid.fit(logs)

    def forecast_with_interval():
        # Naming the logs lets `--beside` time a release whose models do not remember them.
        forecast = model.what_if(lambda state: int(state >= 40), logs=logs, **question)
        return forecast.value, forecast.interval, forecast.model_value

    return forecast_with_interval, tuple


def times(data: Path, pythons: list[str]) -> None:
    print("| Logs | Seconds, held-out bits and GB for:", " | ".join(pythons), "|")
    for name in CASES:
        fits = measure(fitting, (name, data), pythons=pythons, patience=3, rounds=3)
        cells = [f"{fit.seconds:.3f}, {fit.summary:.4f}, {fit.gigabytes:.2f}" for fit in fits]
        print_row(name, *cells)


def bootstrap(data: Path, pythons: list[str]) -> None:
    measurements = measure(bootstrapping, (data,), pythons=pythons, patience=10)
    seconds = [f"{measured.seconds:.2f}" for measured in measurements]
    print(f"{REPLICATES} replicates of the bus fit, s:", *seconds)


def attributes(data: Path, _) -> None:
    centres = np.load(data / "icu_sepsis/dynamics.npz")["state_cluster_centers"]
    for name, make_case in CASES.items():
        if "Sepsis" not in name:
            continue
        cases = [make_case(data, seed) for seed in SEEDS]
        for title, options in (("defaults", {}), ("attributes", {"attributes": centres})):
            losses = [bits(mcesid.fit(logs, **options)) for logs, bits in cases]
            print(f"{name}, {title}: {np.mean(losses):.3f} bits", flush=True)


def lookahead(data: Path, _) -> None:
    for name in "Bus", "Taxi", "FrozenLake", "ICU-Sepsis, 1,000 episodes", "Credit":
        logs, bits = CASES[name](data, 0)
        models = [mcesid.fit(logs, lookahead=steps) for steps in (0, 3)]
        cells = [f"{bits(model):.4f} ({model.report.converged})" for model in models]
        print(name, *cells, flush=True)

    queue = QUEUES["varying"]
    logging_policy, target = queue.logging_and_target("large")
    loss = partial(expected_loss, queue.truth, policy=target, horizon=20)
    samples = [
        queue.truth.simulate(logging_policy, horizon=20, episodes=300, seed=seed) for seed in SEEDS
    ]
    for steps in ("auto", 0):
        models = [
            mcesid.fit(logs, queue.features, support=queue.support, lookahead=steps)
            for logs in samples
        ]
        mean_loss = np.mean([loss(model.transition_matrix()) for model in models])
        excess = mean_loss - loss(queue.truth.transition_matrix())
        chosen = [model.report.lookahead for model in models]
        print(f"Varying queue, lookahead {chosen}: excess {excess / np.log(2):.3f} bits")


def main() -> None:
    tasks = {task.__name__: task for task in (times, bootstrap, attributes, lookahead)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(tasks), help=", ".join(tasks))
    parser.add_argument("--data", type=Path, required=True, help="the folder of public data")
    parser.add_argument("--beside", nargs="*", default=[], help="interpreters with another mcesid")
    arguments = parser.parse_args()
    for name in arguments.tasks:
        tasks[name](arguments.data, [sys.executable, *arguments.beside])


if __name__ == "__main__":
    main()
