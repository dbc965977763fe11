"""Do the 95% intervals cover the simulated queue's true value, and is a large shift warned of?"""

import argparse
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np

import mcesid
from systems import QUEUE_SHIFTS, QUEUE_STATES, QUEUES, Queue

EPISODES, HORIZON = 300, 20
QUESTION = {"horizon": HORIZON, "reward": np.arange(QUEUE_STATES), "threads": 1}


def trial(queue: Queue, replicates: int, seed: int) -> list[float]:
    warnings.simplefilter("ignore", mcesid.McesidWarning)
    found = []
    for shift, bootstrap in (("small", replicates), ("large", 0)):
        logging, target = (queue.policy(*own) for own in QUEUE_SHIFTS[shift])
        logs = queue.truth.simulate(logging, horizon=HORIZON, episodes=EPISODES, seed=seed)
        ours = mcesid.fit(logs, threads=1).what_if(
            target, baseline="logged", logs=logs, bootstrap=bootstrap, **QUESTION
        )
        if bootstrap:
            true = queue.truth.what_if(target, baseline=logging, **QUESTION)
            pairs = (true.value, ours.interval), (true.difference, ours.difference_interval)
            found += [low <= value <= high for value, (low, high) in pairs]
        found.append(bool(ours.warnings))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("--queues", nargs="+", choices=QUEUES, default=list(QUEUES))
    parser.add_argument("--replicates", type=int, default=100)
    arguments = parser.parse_args()
    print(
        "| Queue | Value covered | Difference covered | Small shift warned | Large shift warned |"
    )
    print("| --- " * 5 + "|")
    with ProcessPoolExecutor() as pool:
        for name in arguments.queues:
            queue = QUEUES[name]
            found = np.sum(
                list(pool.map(partial(trial, queue, arguments.replicates), range(arguments.seeds))),
                axis=0,
            )
            print(
                f"| {name} |",
                " | ".join(f"{count} of {arguments.seeds}" for count in found),
                "|",
                flush=True,
            )


if __name__ == "__main__":
    main()
