"""Does the exact certificate hold, and say something, on the simulated queue?

Figures are nats a step. The exact model's true loss is a mean over simulated episodes.
"""

import argparse
import math

import numpy as np

import mcesid
from systems import QUEUES, Queue, expected_loss
from tables import print_header, print_row

EPISODES = 300
TEST_EPISODES = 4000
HORIZON = 20
NEAR_ZERO = 1e-6
NATS_A_STEP = math.log(2) / HORIZON  # for each bit an episode


def trial(queue: Queue, seed: int) -> tuple[float, float, float, float]:
    """The certificate, the true loss, the loss of guessing, and the Markov model's excess."""
    logging_policy, target = queue.logging_and_target("small")
    truth = queue.truth
    logs = truth.simulate(logging_policy, horizon=HORIZON, episodes=EPISODES, seed=seed)
    common = {"logging_policy": logging_policy, "target": target, "support": queue.support}

    problem = mcesid.MaxEntProblem.from_logs(logs, queue.features, recursion="exact", **common)
    exact = problem.solve()
    guessing = problem.dual(np.zeros_like(exact.theta))[0] / HORIZON
    fresh = truth.simulate(target, horizon=HORIZON, episodes=TEST_EPISODES, seed=10**6 + seed)

    markov = mcesid.MaxEntProblem.from_logs(
        logs, queue.features, epsilon=NEAR_ZERO, **common
    ).solve()
    matrices = [markov.transition_matrix(step=step) for step in range(HORIZON)]
    markov_loss = expected_loss(truth, matrices, target, HORIZON)
    least_loss = expected_loss(truth, truth.transition_matrix(), target, HORIZON)
    exact_loss = exact.log_loss(fresh) * math.log(2)
    return exact.certificate * NATS_A_STEP, exact_loss, guessing, markov_loss - least_loss


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("--queues", nargs="+", choices=QUEUES, default=list(QUEUES))
    arguments = parser.parse_args()
    seeds = arguments.seeds
    print_header(
        "Queue", "Holds", "Certificate", "True loss", "Guessing", "Markov excess, mean (worst)"
    )
    for name in arguments.queues:
        queue = QUEUES[name]
        bound, loss, guessing, excess = np.transpose([trial(queue, seed) for seed in range(seeds)])
        print_row(
            name,
            f"{(loss <= bound).sum()} of {seeds}",
            f"{bound.mean():.3f}",
            f"{loss.mean():.3f}",
            f"{guessing.mean():.3f}",
            f"{excess.mean():.3f} ({excess.max():.3f})",
        )


if __name__ == "__main__":
    main()
