"""What `fit` does with no options. --data has bus/bus.csv and icu_sepsis/dynamics.npz."""

import argparse
import math
from pathlib import Path

import numpy as np

import mcesid
from accuracy import bus_logs, system_named
from systems import QUEUE_SHIFTS, QUEUES, expected_loss

SEEDS = range(3)


def sepsis(data: Path) -> None:
    system = system_named("ICU-Sepsis", data)
    truth, policy, steps = system.truth, system.logging, 500
    print(
        "ICU-Sepsis, expert survival: "
        f"{truth.what_if(policy, horizon=steps, reward=system.reward).value:.4f}"
    )
    for episodes in (1000, 10_000):
        models = [
            mcesid.fit(truth.simulate(policy, horizon=steps, episodes=episodes, seed=seed))
            for seed in SEEDS
        ]
        nats = np.mean(
            [expected_loss(truth, model.transition_matrix(), policy, steps) for model in models]
        )
        print(
            f"ICU-Sepsis, {episodes:,} episodes: {nats / math.log(2):.3f} bits, at most "
            f"{max(model.report.seconds for model in models):.1f} s"
        )


def lookahead() -> None:
    queue, (logging, target) = (
        QUEUES["varying"],
        (QUEUES["varying"].policy(*own) for own in QUEUE_SHIFTS["large"]),
    )
    least = expected_loss(queue.truth, queue.truth.transition_matrix(), target, 20)
    for steps in ("auto", 0):
        models = [
            mcesid.fit(
                queue.truth.simulate(logging, horizon=20, episodes=300, seed=seed),
                queue.features,
                support=queue.support,
                lookahead=steps,
            )
            for seed in SEEDS
        ]
        excess = (
            np.mean(
                [
                    expected_loss(queue.truth, model.transition_matrix(), target, 20)
                    for model in models
                ]
            )
            - least
        )
        print(
            f"Varying queue, lookahead {[model.report.lookahead for model in models]}: excess "
            f"{excess:.3f} nats"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    data = parser.parse_args().data
    train, test = bus_logs(data)
    model = mcesid.fit(train)
    print(f"Bus: {model.log_loss(test):.3f} bits, {model.report.seconds:.1f} s")
    sepsis(data)
    lookahead()


if __name__ == "__main__":
    main()
