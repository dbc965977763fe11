"""Bound the loss under a new policy, from simulated logs of a queue under an old one."""

import numpy as np

import mcesid

STATES, HORIZON = 12, 10


def main(seed: int = 0) -> tuple[float, float]:
    support = mcesid.Lattice(STATES, [-1, 0, 1])
    step = np.arange(STATES) - np.arange(STATES)[:, None, None]
    weights = np.exp(step * np.array([[1.0], [-1.5]])) * (np.abs(step) <= 1)
    truth = mcesid.DiscreteModel.from_matrix(
        weights / weights.sum(axis=2, keepdims=True), initial=6
    )
    old, new = (np.tile([1 - serve, serve], (STATES, 1)) for serve in (0.5, 0.55))

    logs = truth.simulate(old, horizon=HORIZON, episodes=2000, seed=2 * seed)
    problem = mcesid.MaxEntProblem.from_logs(
        logs,
        mcesid.features.displacement(),
        support=support,
        logging_policy=old,
        target=new,
        recursion="exact",
    )
    model = problem.solve()
    later = truth.simulate(new, horizon=HORIZON, episodes=2000, seed=2 * seed + 1)
    loss = HORIZON * model.log_loss(later)
    print(f"Certified: at most {model.certificate:.2f} bits an episode. Measured: {loss:.2f}.")
    return loss, model.certificate


if __name__ == "__main__":
    main()
