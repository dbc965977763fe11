"""Hierarchical back-off: each level of counts is smoothed toward a coarser one."""

import numpy as np
from scipy.optimize import minimize

from mcesid.logs.folds import held_out_shares


def _counts(record, weights):
    shape = len(record.states), len(record.actions), len(record.states)
    return np.bincount(record.row * shape[0] + record.next, weights, np.prod(shape)).reshape(shape)


def _levels(counts, at):
    """Each level's count of the transitions `at`, and of their context; the coarsest first."""
    levels = [
        counts.sum(axis=(0, 1), keepdims=True),
        counts.sum(axis=0, keepdims=True),
        counts.sum(axis=1, keepdims=True),
        counts,
    ]
    return [
        [
            np.broadcast_to(own, counts.shape)[at]
            for own in (level, level.sum(axis=2, keepdims=True))
        ]
        for level in levels
    ]


def _chances(levels, log_strengths, states):
    chances = 1 / states
    for (seen, total), strength in zip(levels, np.exp(log_strengths), strict=True):
        chances = (seen + strength * chances) / (total + strength)
    return chances


def backoff_matrix(record):
    """From (o, a) to o, to a, to all, with the four strengths chosen by cross-validation."""
    states = len(record.states)
    folds = [
        _levels(
            _counts(record, 1.0 - share),
            (record.source[share], record.action[share], record.next[share]),
        )
        for share in held_out_shares(record, 5, 0)
    ]

    def loss(log_strengths):
        return -sum(np.log(_chances(fold, log_strengths, states)).sum() for fold in folds) / len(
            record.source
        )

    best = min(
        (minimize(loss, np.full(4, start), bounds=[(-12, 16)] * 4) for start in (0.0, 4.0)),
        key=lambda found: found.fun,
    )
    return _chances(_levels(_counts(record, record.count), ...), best.x, states)


def smoothed_matrix(record, pseudo_count):
    counts = _counts(record, record.count) + pseudo_count
    return counts / counts.sum(axis=2, keepdims=True)
