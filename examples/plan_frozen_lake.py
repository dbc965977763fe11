"""Learn slippery FrozenLake from random play, plan with QuantEcon, and value the plan for real."""

import gymnasium
import numpy as np

import mcesid

TRANSITIONS, DISCOUNT = 100_000, 0.99


def play_at_random(env: gymnasium.Env, seed: int) -> mcesid.Logs:
    env.reset(seed=seed)
    env.action_space.seed(seed)
    rows, episode, (state, _) = [], 0, env.reset()
    for _ in range(TRANSITIONS):
        action = env.action_space.sample()
        reached, reward, terminated, truncated, _ = env.step(action)
        rows.append((episode, state, action, reached, reward, terminated))
        state = reached
        if terminated or truncated:
            episode, (state, _) = episode + 1, env.reset()
    roles = "episode", "observation", "action", "next_observation", "reward", "terminated"
    table = dict(zip(roles, zip(*rows, strict=True), strict=True))
    return mcesid.Logs.from_frame(
        table, **{role: role for role in roles}, state_space=int(env.observation_space.n)
    )


def true_system(env: gymnasium.Env) -> tuple[mcesid.DiscreteModel, np.ndarray]:
    lake, size = env.unwrapped, env.observation_space.n
    matrix, rewards = np.zeros((2, size, 4, size))
    for state, action in np.ndindex(size, 4):
        for chance, reached, reward, _ in lake.P[state][action]:
            matrix[state, action, reached] += chance  # a next state may be listed twice
            rewards[state, action, reached] = reward
    ends = np.flatnonzero(np.isin(lake.desc.ravel(), [b"H", b"G"]))
    return mcesid.DiscreteModel.from_matrix(matrix, initial=0, terminal=ends), rewards


def main(seed: int = 0) -> float:
    env = gymnasium.make("FrozenLake8x8-v1", is_slippery=True)
    plan = mcesid.fit(play_at_random(env, seed)).to_quantecon(discount=DISCOUNT).solve().sigma
    truth, rewards = true_system(env)
    exact = truth.to_quantecon(reward=rewards, discount=DISCOUNT)
    value, best = exact.evaluate_policy(plan)[0], exact.solve().v[0]
    print(f"The plan is worth {value:.4f} in the real lake, and the best is {best:.4f}.")
    return value / best


if __name__ == "__main__":
    main()
