"""Bound the loss under a new policy, from simulated logs of a queue under an old one."""

import numpy as np

import mcesid

STATES = 12
HORIZON = 10


def serving_policy(probability: float) -> np.ndarray:
    """Waits or serves, whatever the queue's length."""
    return np.tile([1 - probability, probability], (STATES, 1))


def main(seed: int = 0) -> tuple[float, float]:
    support = mcesid.Lattice(STATES, [-1, 0, 1])
    move = np.arange(STATES) - np.arange(STATES)[:, None, None]
    weights = np.exp(move * np.array([[1.0], [-1.5]])) * (np.abs(move) <= 1)
    truth = mcesid.DiscreteModel.from_matrix(
        weights / weights.sum(axis=2, keepdims=True), initial=6
    )
    old_policy = serving_policy(0.5)
    new_policy = serving_policy(0.55)

    logs = truth.simulate(old_policy, horizon=HORIZON, episodes=2000, seed=2 * seed)
    problem = mcesid.MaxEntProblem.from_logs(
        logs,
        mcesid.features.displacement(),
        support=support,
        logging_policy=old_policy,
        target=new_policy,
        recursion="exact",
    )
    model = problem.solve()
    new_logs = truth.simulate(new_policy, horizon=HORIZON, episodes=2000, seed=2 * seed + 1)
    loss = HORIZON * model.log_loss(new_logs)
    print(f"Certified: at most {model.certificate:.2f} bits an episode. Measured: {loss:.2f}.")
    return loss, model.certificate


if __name__ == "__main__":
    main()
