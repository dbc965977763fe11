"""Learn slippery FrozenLake from random play, plan on the model, and value the plan for real."""

import gymnasium
import numpy as np
import pandas as pd

import mcesid

EPISODES = 5000
HORIZON = 100


def play_at_random(env: gymnasium.Env, seed: int) -> mcesid.Logs:
    """Episodes begin all over the ice, since random play from the corner seldom nears the goal."""
    rng = np.random.default_rng(seed)
    lake = env.unwrapped
    ice = np.isin(lake.desc.ravel(), [b"S", b"F"])
    lake.initial_state_distrib = ice / ice.sum()
    env.reset(seed=int(rng.integers(2**31)))
    rows = []
    for episode in range(EPISODES):
        state, _ = env.reset()
        terminated = truncated = False
        while not (terminated or truncated):
            action = rng.integers(4)
            reached, reward, terminated, truncated, _ = env.step(action)
            rows.append((episode, state, action, reached, reward, terminated))
            state = reached
    roles = "episode", "observation", "action", "next_observation", "reward", "terminated"
    table = pd.DataFrame(rows, columns=roles)
    return mcesid.Logs.from_frame(table, **{role: role for role in roles}, state_space=len(ice))


def true_system(env: gymnasium.Env) -> tuple[mcesid.DiscreteModel, np.ndarray]:
    lake = env.unwrapped
    states = env.observation_space.n
    matrix = np.zeros((states, 4, states))
    rewards = np.zeros_like(matrix)
    for state, action in np.ndindex(states, 4):
        for probability, reached, reward, _ in lake.P[state][action]:
            matrix[state, action, reached] += probability  # a next state may be listed twice
            rewards[state, action, reached] = reward
    terminal = np.flatnonzero(np.isin(lake.desc.ravel(), [b"H", b"G"]))
    return mcesid.DiscreteModel.from_matrix(matrix, terminal=terminal), rewards


def main(seed: int = 0) -> float:
    env = gymnasium.make("FrozenLake8x8-v1", is_slippery=True)
    logs = play_at_random(env, seed)
    plan = mcesid.fit(logs).plan(horizon=HORIZON)
    truth, rewards = true_system(env)
    value = truth.what_if(plan.policy, reward=rewards, horizon=HORIZON).value
    best = truth.plan(reward=rewards, horizon=HORIZON).value
    print(f"By the held-out logs, the plan reaches the goal with probability {plan.value:.3f}.")
    print(f"In the real lake it does so with {value:.3f}, and the best policy with {best:.3f}.")
    return value / best


if __name__ == "__main__":
    main()
