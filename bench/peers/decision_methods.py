"""What people use to value a policy or to find one from logs, in dense NumPy.

Logs are arrays [episodes, steps] of states, actions and next states, with -1 after the end.
"""

import numpy as np


def counts_of(task, episodes):
    counts = np.zeros_like(task.matrix)
    states, actions, reached = episodes
    is_logged = actions >= 0
    np.add.at(counts, (states[is_logged], actions[is_logged], reached[is_logged]), 1)
    return counts


def counted_matrix(task, counts):
    """A pair that was never logged does what its state did under other actions, or stays put."""
    pooled = counts.sum(axis=1) + 1e-9 * np.eye(len(counts))
    matrix = np.where(counts.any(axis=2, keepdims=True), counts, pooled[:, None])
    matrix /= matrix.sum(axis=2, keepdims=True)
    matrix[task.terminal] = 0
    return matrix


def _weights(task, episodes, policy):
    """Products of the true likelihood ratios so far, with the sum 1 at each step."""
    states, actions, _ = episodes
    with np.errstate(invalid="ignore", divide="ignore"):
        ratios = policy[states, actions] / task.logging_policy[states, actions]
    weights = np.where(actions >= 0, ratios, 1.0).cumprod(axis=1)
    return weights / weights.sum(axis=0).clip(min=1e-300)


def _rewards(task, episodes):
    states, actions, reached = episodes
    return (task.rewards[states, actions] + task.on_arrival[reached]) * (actions >= 0)


def importance_sampling(task, episodes, policy):
    """Weighted per-decision importance sampling."""
    return (_weights(task, episodes, policy) * _rewards(task, episodes)).sum()


def doubly_robust(task, episodes, policy, matrix):
    """The weighted doubly robust estimator, with a model's values as the control variate."""
    states, actions, reached = episodes
    weights = _weights(task, episodes, policy)
    rewards = _rewards(task, episodes)
    values = np.zeros(len(matrix))
    correction = 0.0
    for step in reversed(range(task.horizon)):
        action_values = task.action_values(matrix, task.rewards, values)
        predicted = action_values[states[:, step], actions[:, step]]
        residuals = rewards[:, step] + values[reached[:, step]] - predicted
        correction += weights[:, step] @ (residuals * (actions[:, step] >= 0))
        values = (policy * action_values).sum(axis=1)
    return values[states[:, 0]].mean() + correction


def spibb(task, counts, horizon, least_visits=10):
    """Safe policy improvement with baseline bootstrapping, on counts.

    A pair with fewer than `least_visits` keeps its probability under the logging policy.
    """
    visits = counts.sum(axis=2)
    matrix = counted_matrix(task, counts)
    logging_policy = (visits + 1e-9) / (visits + 1e-9).sum(axis=1, keepdims=True)
    kept = logging_policy * (visits < least_visits)
    free_probability = 1 - kept.sum(axis=1, keepdims=True)
    values = np.zeros(len(counts))
    policies_from_last = []
    for _ in range(horizon):
        action_values = task.action_values(matrix, task.planning_rewards, values)
        best = np.where(visits >= least_visits, action_values, -np.inf).argmax(axis=1)
        policy = kept + np.eye(kept.shape[1])[best] * free_probability
        policies_from_last.append(policy)
        values = (policy * action_values).sum(axis=1)
    return np.array(policies_from_last[::-1])
