"""What people use to value a policy or to find one from logs, in dense NumPy.

Logs are arrays [episodes, steps] of states, actions and next states, with -1 after the end.
"""

import numpy as np


def counts_of(task, episodes):
    counts = np.zeros_like(task.matrix)
    np.add.at(counts, tuple(own[episodes[1] >= 0] for own in episodes), 1)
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
        ratios = np.where(actions >= 0, policy[states, actions] / task.logger[states, actions], 1.0)
    weights = ratios.cumprod(axis=1)
    return weights / weights.sum(axis=0).clip(min=1e-300)


def _rewards(task, episodes):
    states, actions, reached = episodes
    return (task.paid[states, actions] + task.on_arrival[reached]) * (actions >= 0)


def importance_sampling(task, episodes, policy):
    """Weighted, a step at a time."""
    return (_weights(task, episodes, policy) * _rewards(task, episodes)).sum()


def doubly_robust(task, episodes, policy, matrix):
    """The weighted form, with a model's values as the control variate."""
    states, actions, reached = episodes
    weights, rewards = _weights(task, episodes, policy), _rewards(task, episodes)
    values, correction = np.zeros(len(matrix)), 0.0
    for step in reversed(range(task.horizon)):
        worth = task.worth(matrix, task.paid, values)
        surprise = (
            rewards[:, step] + values[reached[:, step]] - worth[states[:, step], actions[:, step]]
        )
        correction += weights[:, step] @ (surprise * (actions[:, step] >= 0))
        values = (policy * worth).sum(axis=1)
    return values[states[:, 0]].mean() + correction


def spibb(task, counts, horizon, trusted=10):
    """Planning on counts, which keeps the logger's chance of every pair logged fewer times."""
    visits, matrix = counts.sum(axis=2), counted_matrix(task, counts)
    logged = (visits + 1e-9) / (visits + 1e-9).sum(axis=1, keepdims=True)
    kept, values, steps = logged * (visits < trusted), np.zeros(len(counts)), []
    for _ in range(horizon):
        worth = task.worth(matrix, task.paid_to_plan, values)
        best = np.where(visits >= trusted, worth, -np.inf).argmax(axis=1)
        steps.append(kept + np.eye(kept.shape[1])[best] * (1 - kept.sum(axis=1, keepdims=True)))
        values = (steps[-1] * worth).sum(axis=1)
    return np.array(steps[::-1])
