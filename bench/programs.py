"""Time to solve large simulated programs: 4 actions, 10 successors, 10 features, 50 steps."""

import numpy as np
from scipy.special import softmax

import mcesid
from systems import random_sparse
from timing import by_turns

ACTIONS, SUCCESSORS, FEATURES, HORIZON, EPISODES = 4, 10, 10, 50, 1000
SHIFT = 0.2  # the spread of a logger's logits around the target's


def problem(states: int, policies: int, seed: int = 0, **options) -> mcesid.MaxEntProblem:
    rng = np.random.default_rng(seed)
    support = random_sparse(states, ACTIONS, SUCCESSORS, rng)
    features = rng.normal(size=(support.nnz, FEATURES))
    logits = (features @ rng.normal(0, 0.4, FEATURES)).reshape(-1, SUCCESSORS)
    support.data = softmax(logits, axis=1).ravel()
    truth = mcesid.DiscreteModel.from_matrix(support)
    preferences = rng.normal(size=(states, ACTIONS))
    loggers = {
        name: softmax(preferences + rng.normal(0, SHIFT, preferences.shape), axis=1)
        for name in range(policies)
    }
    runs = [
        truth.simulate(policy, horizon=HORIZON, episodes=EPISODES, seed=name).to_frame()
        for name, policy in loggers.items()
    ]
    columns = [
        np.concatenate([run[name].to_numpy(int, na_value=0) for run in runs]).reshape(
            -1, HORIZON + 1
        )
        for name in ("observation", "action")
    ]
    logs = mcesid.Logs.from_arrays(
        columns[0],
        columns[1][:, :-1],
        logged_by=np.repeat(list(loggers), EPISODES),
        state_space=states,
    )
    return mcesid.MaxEntProblem.from_logs(
        logs,
        features,
        support=support,
        logging_policy=loggers,
        target=softmax(preferences, axis=1),
        **options,
    )


def main() -> None:
    print("| Solver | States | Policies | Converged | Iterations | Seconds | Largest residual |")
    print("| --- " * 7 + "|")
    for name, states, policies, options in (
        ("Exact, 65 rays", 1000, 1, {"recursion": "exact", "rays": 65}),
        ("Markov", 10_000, 3, {}),
    ):
        [(seconds, model)] = by_turns(problem(states, policies, **options).solve, patience=10)
        report = model.report
        print(
            f"| {name} | {states:,} | {policies} | {report.converged} | {report.iterations} "
            f"| {seconds:.1f} | {max(report.residuals):.1e} |"
        )


if __name__ == "__main__":
    main()
