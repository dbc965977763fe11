"""Time to solve large simulated programs: 4 actions, 10 successors, 10 features, 50 steps."""

import numpy as np
from scipy.special import softmax

import mcesid
from systems import random_sparse
from tables import print_header, print_row
from timing import by_turns

ACTIONS = 4
SUCCESSORS = 10
FEATURES = 10
HORIZON = 50
EPISODES = 1000
SHIFT = 0.2  # the spread of a logging policy's logits around the target's


def simulate(truth: mcesid.DiscreteModel, logging_policies: dict, states: int) -> mcesid.Logs:
    frames = [
        truth.simulate(policy, horizon=HORIZON, episodes=EPISODES, seed=name).to_frame()
        for name, policy in logging_policies.items()
    ]

    def by_episode(column: str) -> np.ndarray:
        values = np.concatenate([frame[column].to_numpy(int, na_value=0) for frame in frames])
        return values.reshape(-1, HORIZON + 1)

    return mcesid.Logs.from_arrays(
        by_episode("observation"),
        by_episode("action")[:, :-1],
        logged_by=np.repeat(list(logging_policies), EPISODES),
        state_space=states,
    )


def problem(states: int, policies: int, seed: int = 0, **options) -> mcesid.MaxEntProblem:
    rng = np.random.default_rng(seed)
    support = random_sparse(states, ACTIONS, SUCCESSORS, rng)
    features = rng.normal(size=(support.nnz, FEATURES))
    logits = (features @ rng.normal(0, 0.4, FEATURES)).reshape(-1, SUCCESSORS)
    support.data = softmax(logits, axis=1).ravel()
    truth = mcesid.DiscreteModel.from_matrix(support)
    preferences = rng.normal(size=(states, ACTIONS))
    logging_policies = {
        name: softmax(preferences + rng.normal(0, SHIFT, preferences.shape), axis=1)
        for name in range(policies)
    }
    return mcesid.MaxEntProblem.from_logs(
        simulate(truth, logging_policies, states),
        features,
        support=support,
        logging_policy=logging_policies,
        target=softmax(preferences, axis=1),
        **options,
    )


def main() -> None:
    print_header(
        "Solver", "States", "Policies", "Converged", "Iterations", "Seconds", "Largest residual"
    )
    for name, states, policies, options in (
        ("Exact, 65 rays", 1000, 1, {"recursion": "exact", "rays": 65}),
        ("Markov", 10_000, 3, {}),
    ):
        [(seconds, model)] = by_turns(problem(states, policies, **options).solve, patience=10)
        report = model.report
        print_row(
            name,
            f"{states:,}",
            policies,
            report.converged,
            report.iterations,
            f"{seconds:.1f}",
            f"{max(report.residuals):.1e}",
        )


if __name__ == "__main__":
    main()
