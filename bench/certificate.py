"""Does the exact certificate hold, and say something, on the simulated queue?

Figures are nats a step. The exact model's true loss is a mean over simulated episodes.
"""

import argparse
import math

import numpy as np

import mcesid
from systems import QUEUE_SHIFTS, QUEUES, Queue, expected_loss

EPISODES, HORIZON, TEST_EPISODES = 300, 20, 4000
NEAR_ZERO = 1e-6
NATS_A_STEP = math.log(2) / HORIZON


def trial(queue: Queue, seed: int) -> tuple[float, float, float, float]:
    logging, target = (queue.policy(*own) for own in QUEUE_SHIFTS["small"])
    truth = queue.truth
    logs = truth.simulate(logging, horizon=HORIZON, episodes=EPISODES, seed=seed)
    common = {"logging_policy": logging, "target": target, "support": queue.support}

    problem = mcesid.MaxEntProblem.from_logs(logs, queue.features, recursion="exact", **common)
    exact = problem.solve()
    guessing = problem.dual(np.zeros_like(exact.theta))[0] / HORIZON
    fresh = truth.simulate(target, horizon=HORIZON, episodes=TEST_EPISODES, seed=10**6 + seed)

    markov = mcesid.MaxEntProblem.from_logs(
        logs, queue.features, epsilon=NEAR_ZERO, **common
    ).solve()
    matrices = [markov.transition_matrix(step=step) for step in range(HORIZON)]
    excess = expected_loss(truth, matrices, target, HORIZON) - expected_loss(
        truth, truth.transition_matrix(), target, HORIZON
    )
    return exact.certificate * NATS_A_STEP, exact.log_loss(fresh) * math.log(2), guessing, excess


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("--queues", nargs="+", choices=QUEUES, default=list(QUEUES))
    arguments = parser.parse_args()
    seeds = arguments.seeds
    print("| Queue | Holds | Certificate | True loss | Guessing | Markov excess, mean (worst) |")
    print("| --- " * 6 + "|")
    for name in arguments.queues:
        queue = QUEUES[name]
        bound, loss, guessing, excess = np.transpose([trial(queue, seed) for seed in range(seeds)])
        print(
            f"| {name} | {(loss <= bound).sum()} of {seeds} | {bound.mean():.3f} | "
            f"{loss.mean():.3f} "
            f"| {guessing.mean():.3f} | {excess.mean():.3f} ({excess.max():.3f}) |"
        )


if __name__ == "__main__":
    main()
