"""Penalised likelihood fits to small simulated logs, by automatic differentiation."""

import jax.numpy as jnp
import numpy as np
from discrete_tools import ACTIONS, FEATURES, markov_matrices, minimiser, random_rows

STATES = 5
EPISODES = 25


def _case(rng, lookahead, terminal):
    features = rng.normal(size=(STATES, ACTIONS, STATES, FEATURES)).round(2)
    matrix = random_rows(rng, STATES, ACTIONS, STATES, weight=0.6)
    policy = random_rows(rng, STATES, ACTIONS)
    live = 1.0 - np.isin(range(STATES), terminal)
    counts = np.zeros(matrix.shape)
    observations = []
    actions = []
    for _ in range(EPISODES):
        seen = [int(rng.integers(STATES - 1))]
        taken = []
        for _ in range(rng.integers(1, 12)):
            if live[seen[-1]]:
                taken.append(int(rng.choice(ACTIONS, p=policy[seen[-1]])))
                seen.append(int(rng.choice(STATES, p=matrix[seen[-1], taken[-1]])))
                counts[seen[-2], taken[-1], seen[-1]] += 1
        observations.append(seen)
        actions.append(taken)

    def model(theta):
        return markov_matrices(features @ theta, policy, lookahead + 1, matrix > 0, live)[0]

    def loss(theta):
        return -(counts * jnp.log(model(theta))).sum()

    theta = minimiser(lambda theta: loss(theta) + theta @ theta / 2, np.zeros(FEATURES))
    return {
        "name": f"lookahead {lookahead}, terminal {terminal}",
        "features": features,
        "policy": policy,
        "observations": observations,
        "actions": actions,
        "terminated": [not live[seen[-1]] for seen in observations],
        "lookahead": lookahead,
        "penalty": 1.0,
        "theta": theta,
        "transition_matrix": model(theta),
        "log_loss_bits": loss(theta) / counts.sum() / np.log(2),
    }


def likelihood_cases(rng):
    return [_case(rng, 0, []), _case(rng, 3, []), _case(rng, 6, [STATES - 1])]
