"""Checked values and cautious plans by plain dense algebra, to test the product's against."""

import numpy as np
from scipy.special import logsumexp


def totals_of(matrix, policy, reward, steps, discount):
    """V at the first step. Rows of terminal states are zero, and `reward` is [S, A, S]."""
    values = np.zeros(len(matrix))
    for step in reversed(range(steps)):
        action_probabilities = policy[step % len(policy)]
        values = np.einsum(
            "sa,san,san->s", action_probabilities, matrix, reward + discount * values
        )
    return values


def slopes(function, point):
    """By the complex step, which is a finite difference without cancellation."""
    found = np.zeros(point.shape)
    for index in np.ndindex(point.shape):
        moved = point.astype(complex)
        moved[index] += 1e-20j
        found[index] = function(moved).imag * 1e20
    return found


def anchor(law, counts, steps, starts, policy, reward, horizon, discount):
    """For each logged step (s, a, s'), its part of the correction and its influence."""
    visits = counts.sum(axis=2)
    filled = 2 / (visits + 2)
    digits = np.floor(np.log2(visits.sum(axis=1).clip(min=1)))
    masses = [starts]
    for step in range(horizon - 1):
        taken = masses[-1][:, None] * policy[step % len(policy)]
        masses.append(discount * np.einsum("sa,san->n", taken, law))
    uses = sum(mass[:, None] * policy[step % len(policy)] for step, mass in enumerate(masses))
    uses *= law.any(axis=2)
    state_counts = visits.sum(axis=1, keepdims=True).clip(min=1)
    density_ratios = uses / uses.sum(axis=0) / (state_counts / state_counts.sum())
    octaves = np.log2(density_ratios.clip(1 / 4, 4)).round()
    values = np.zeros(len(law))
    corrections, influences = np.zeros((2, len(steps)))
    for step in reversed(range(horizon)):
        taken = masses[step][:, None] * policy[step % len(policy)] * law.any(axis=2)
        worth = (law * (reward + discount * values)).sum(axis=2)
        for index, (state, action, reached) in enumerate(steps):
            error = (
                reward[state, action, reached] + discount * values[reached] - worth[state, action]
            )
            is_alike = (digits == digits[state]) & (octaves[:, action] == octaves[state, action])
            kin = is_alike, action
            weight = taken[kin] @ filled[kin] / (10 + visits[kin] @ filled[kin])
            corrections[index] += weight * error
            influences[index] += filled[state, action] * (taken[state, action] / 2 + weight) * error
        values = (policy[step % len(policy)] * worth).sum(axis=1)
    return np.array([corrections, influences])


def interval(value_of, model, counts, other_variance, anchored):
    """The anchored value of (N + 2 M) / (n + 2), and the ends of its interval.

    `anchored` gives a law's correction, and its variance between episodes.
    """
    visits = counts.sum(axis=2, keepdims=True)
    law = (counts + 2 * model) / (visits + 2)

    def centred(matrix):
        gains = slopes(value_of, matrix)
        gains -= (matrix * gains).sum(axis=2, keepdims=True)
        gains *= matrix.any(axis=2, keepdims=True)
        return gains, (matrix * gains**2 / (visits + 1)).sum()

    gains, variance = centred(law)
    pooled = counts.sum(axis=1, keepdims=True)
    pooled = np.where(pooled.any(axis=2, keepdims=True), pooled, counts.sum(axis=(0, 1)))
    silent = (
        pooled / pooled.sum(axis=2, keepdims=True) * gains**2 / (visits + 1) / (visits + 2)
    ).sum()
    tilted = law * np.exp(np.clip(0.1 * gains / (visits + 1) / variance**0.5, -1, 1))
    tilted /= tilted.sum(axis=2, keepdims=True).clip(min=1e-300)
    value = value_of(law)
    skew = 1.96**2 / 2 * (centred(tilted)[1] - variance) / (value_of(tilted) - value)
    correction, between_episodes = anchored(law)
    value += correction
    near = 1.96 * max(variance + silent + other_variance(law), between_episodes) ** 0.5
    far = abs(skew) + np.hypot(near, skew)
    below, above = (near, far) if skew > 0 else (far, near)
    return value, value - below + 2 * min(correction, 0), value + above + 2 * max(correction, 0)


def cautious_choices(model, counts, paid, on_arrival, steps, discount):
    visits = counts.sum(axis=2)
    law = (counts + 20 * model) / (visits + 20)[..., None]
    values = np.zeros(len(model))
    choices = []
    is_live = model.any(axis=(1, 2))
    for _ in range(steps):
        future = on_arrival + discount * values
        bounds = [
            -tau
            * (logsumexp(-future / tau, b=law[is_live], axis=2) + 3**2 / 2 / (visits[is_live] + 1))
            for tau in np.ptp(future) * 2.0 ** np.arange(-7, 5)
        ]
        worst = np.max(bounds, axis=0).clip(min=future.min())
        worth = paid[is_live] + worst / 4 + 3 / 4 * law[is_live] @ future
        choices.append(worth.argmax(axis=1))
        values[is_live] = worth.max(axis=1)
    return np.array(choices[::-1])
