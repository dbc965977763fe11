"""Folds fitted on threads, and the clustering of states."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import log_softmax

STATIONARY = 1e-5  # the largest gradient at an optimum, in counts
ROUNDING = 1e-9


@pytest.mark.parametrize("is_tuned", [False, True])
@pytest.mark.parametrize("threads_take", ["folds", "sources"])
def test_each_fold_is_at_its_penalised_optimum(core, team, rng, threads_take, is_tuned):
    states = 12
    keys = np.arange(states**2)
    blocks = [
        ("column", np.arange(states), None, False, False),
        ("listed", keys, None, False, False),
    ]
    problem = core.SweepProblem([states], 1, [[0]], True, keys, blocks)
    counts = rng.poisson(rng.exponential(5, keys.size), (3, keys.size)).astype(float)
    trainings = counts.sum(axis=0) - counts
    stopping = 1e-7, 100, 0.01, 200
    folds = [(problem, *pair, None, stopping) for pair in zip(trainings, counts, strict=True)]
    bounds = (np.full(2, 0.1), np.full(2, 100.0)) if is_tuned else None
    teams = (team, core.Team(1)) if threads_take == "folds" else (core.Team(1), team)

    penalties, fits, converged = core.fit_folds_by_sweeps(
        folds, np.full(2, 10.0), bounds, *teams, lambda: None
    )
    assert converged
    assert (penalties[1] < 10) == is_tuned
    for training, (theta, log_probabilities) in zip(trainings, fits, strict=True):
        columns, listed = theta[:states], theta[states:].reshape(states, states)
        expected = log_softmax(columns + listed, axis=1)
        assert_allclose(log_probabilities, expected.ravel(), atol=ROUNDING)
        table = training.reshape(states, states)
        residuals = table - table.sum(axis=1, keepdims=True) * np.exp(expected)
        assert_allclose(residuals.sum(axis=0), penalties[0] * columns, atol=STATIONARY)
        assert_allclose(residuals, penalties[1] * listed, atol=STATIONARY)


@pytest.mark.parametrize(("window", "exchange_rounds"), [(1, 0), (3, 2)])
def test_states_that_never_meet_are_in_different_classes(core, team, rng, window, exchange_rounds):
    groups, group_size, steps = 2, 150, 20_000
    states = groups * group_size
    walks = rng.integers(group_size, size=(groups, steps + 1))
    walks += group_size * np.arange(groups)[:, None]
    actions = rng.integers(2, size=groups * steps)
    moves = walks[:, :-1].ravel(), actions, walks[:, 1:].ravel(), np.arange(groups).repeat(steps)
    weights = np.ones(groups * steps)
    for labels in core.cluster_states(
        states, 2, moves, weights, groups, window, exchange_rounds, team, lambda: None
    ):
        assert_array_equal(labels == labels[0], np.arange(states) < group_size)
