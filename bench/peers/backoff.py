"""Hierarchical back-off: each level of counts is smoothed toward a coarser one."""

import numpy as np
from scipy.optimize import minimize

from mcesid.logs.folds import held_out_shares

_FOLDS = 5
_LEVELS = 4


def _counts(transitions, weights):
    states = len(transitions.states)
    shape = states, len(transitions.actions), states
    entries = transitions.row * states + transitions.next
    return np.bincount(entries, weights, np.prod(shape)).reshape(shape)


def _levels(counts, entries):
    """Each level's count of the `entries`, and of their context; the coarsest first."""
    levels = []
    for pooled in (
        counts.sum(axis=(0, 1), keepdims=True),
        counts.sum(axis=0, keepdims=True),
        counts.sum(axis=1, keepdims=True),
        counts,
    ):
        seen = np.broadcast_to(pooled, counts.shape)[entries]
        total = np.broadcast_to(pooled.sum(axis=2, keepdims=True), counts.shape)[entries]
        levels.append((seen, total))
    return levels


def _probabilities(levels, log_strengths, states):
    probabilities = 1 / states
    for (seen, total), strength in zip(levels, np.exp(log_strengths), strict=True):
        probabilities = (seen + strength * probabilities) / (total + strength)
    return probabilities


def backoff_matrix(transitions):
    """From (o, a) to o, to a, to all, with the four strengths chosen by cross-validation."""
    states = len(transitions.states)
    folds = []
    for is_held_out in held_out_shares(transitions, _FOLDS, 0):
        held_out = (
            transitions.source[is_held_out],
            transitions.action[is_held_out],
            transitions.next[is_held_out],
        )
        folds.append(_levels(_counts(transitions, 1.0 - is_held_out), held_out))

    def loss(log_strengths):
        fold_scores = (np.log(_probabilities(fold, log_strengths, states)).sum() for fold in folds)
        return -sum(fold_scores) / len(transitions.source)

    solutions = [
        minimize(loss, np.full(_LEVELS, start), bounds=[(-12, 16)] * _LEVELS)
        for start in (0.0, 4.0)
    ]
    best = min(solutions, key=lambda solution: solution.fun)
    levels = _levels(_counts(transitions, transitions.count), entries=...)
    return _probabilities(levels, best.x, states)


def smoothed_matrix(transitions, pseudo_count):
    counts = _counts(transitions, transitions.count) + pseudo_count
    return counts / counts.sum(axis=2, keepdims=True)
