"""The regressions on tents and the policy tree, against dense algebra and brute force."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import block_diag
from scipy.stats import multivariate_normal

from mcesid.base.tents import Tents

EXACT = 1e-9
SINGLE_PRECISION = 1e-3
LEVELS = 5, 3
STATES, ACTIONS, CLASSES = 15, 3, 2
FIRST = Tents.at(0, np.linspace(0, 2, LEVELS[0]))
SECOND = Tents.at(1, np.arange(LEVELS[1]))


def dense(tents, codes):
    positions = (tents.lower + tents.share)[codes[tents.input]]
    return (1 - np.abs(positions[:, None] - np.arange(tents.size))).clip(min=0)


def design(first, second, codes):
    left, right = dense(first, codes), dense(second, codes)
    pairs = (left[:, :, None] * right[:, None]).reshape(len(left), -1)
    return np.hstack([np.ones((len(left), 1)), left, right, pairs])


def basis_of(core, first, second):
    return core.TentBasis([[], [first], [second], [first, second]])


def random_codes(rng, rows):
    return rng.integers(np.array(LEVELS)[:, None], size=(2, rows))


def test_predictions_with_a_function_left_out(core, team, rng):
    tents, codes = (FIRST.without_first(), SECOND.without_first()), random_codes(rng, 40)
    basis = basis_of(core, *tents)
    weights = rng.normal(size=(basis.size, 3))
    expected = design(*tents, codes) @ weights
    assert_allclose(basis.predict(codes, weights, team), expected, atol=EXACT)


def test_the_rewards_posterior_is_that_of_one_large_regression(core, team, rng):
    codes, width, noise, slots = np.indices(LEVELS).reshape(2, -1), 4, 0.3, [1, -1, 0]
    keys = np.sort(rng.choice(STATES * ACTIONS * (CLASSES + 1), 50, replace=False))
    rows, arrivals = np.divmod(keys, CLASSES + 1)
    counts, means = rng.integers(1, 6, len(keys)), rng.normal(size=len(keys))
    shared = design(FIRST, SECOND, codes)
    root = rng.normal(size=(shared.shape[1],) * 2)
    precision = root @ root.T + np.eye(len(root))
    variances = [2.0, 0.5, 0.01]
    fit = core.RewardRegression(
        basis=basis_of(core, FIRST, SECOND),
        codes=codes,
        action_slots=slots,
        functions_a_slot=width,
        arrival_classes=CLASSES,
        cells=(rows, arrivals - 1, counts, means),
        basis_precision=precision,
        arrival_precision=0.2,
        noise=noise,
        state_variances=variances,
        pair_variances=variances,
        team=team,
    )

    by_slot = np.kron(np.equal.outer(slots, [0, 1]), shared[:, None, :width]).reshape(-1, 2 * width)
    of_states = np.repeat(np.hstack([shared, np.eye(STATES)]), ACTIONS, axis=0)
    of_rows = np.hstack(
        [of_states, by_slot, np.eye(len(by_slot)), np.zeros((len(by_slot), CLASSES))]
    )
    of_cells = of_rows[rows]
    of_cells[:, -CLASSES:] = np.eye(CLASSES + 1)[arrivals, 1:]

    def prior(of_state, of_pair):
        of_slots = [np.linalg.inv(precision[:width, :width])] * 2
        return block_diag(
            np.linalg.inv(precision),
            of_state * np.eye(STATES),
            *of_slots,
            of_pair * np.eye(len(of_rows)),
            np.eye(CLASSES) / 0.2,
        )

    def evidence(pair):
        covariance = of_cells @ prior(*pair) @ of_cells.T + np.diag(noise / counts)
        return multivariate_normal.logpdf(means, cov=covariance)

    of_pair = max(variances, key=lambda variance: evidence((variances[0], variance)))
    of_state = max(variances, key=lambda variance: evidence((variance, of_pair)))
    assert (fit.state_variance, fit.pair_variance) == (of_state, of_pair)

    weighted = of_cells.T * counts / noise
    covariance = np.linalg.inv(np.linalg.inv(prior(of_state, of_pair)) + weighted @ of_cells)
    theta = covariance @ weighted @ means
    row_means, class_means = fit.means(team)
    assert_allclose(row_means.ravel(), of_rows @ theta, atol=EXACT)
    assert_allclose(class_means, theta[-CLASSES:], atol=EXACT)

    as_logged = of_rows.copy()
    for row in np.unique(rows):
        as_logged[row] = np.average(of_cells[rows == row], axis=0, weights=counts[rows == row])
    deviations = np.sqrt(np.diag(as_logged @ covariance @ as_logged.T))
    assert_allclose(fit.deviations(team).ravel(), deviations, atol=EXACT)

    visits, arrived = rng.normal(size=len(of_rows)), rng.normal(size=CLASSES)
    gradient = visits @ of_rows
    gradient[-CLASSES:] = arrived
    variance, influences = fit.variance(visits, arrived, team)
    assert variance == pytest.approx(gradient @ covariance @ gradient, abs=EXACT)
    assert_allclose(influences, of_cells @ covariance @ gradient / noise, atol=EXACT)


@pytest.mark.parametrize("actions", [2, 5])
def test_fitted_q_iteration(core, team, rng, actions):
    states, steps, discount, caution = 300, 4, 0.9, 1.5
    tents = FIRST.without_first(), SECOND.without_first()
    here, there = random_codes(rng, states), random_codes(rng, states * actions)
    basis = basis_of(core, *tents)
    ridges = np.append(0, rng.uniform(1, 9, basis.size - 1))
    rewards = rng.normal(size=(steps, states * actions))
    goes_on = (rng.random(states * actions) < 0.8).astype(float)
    practice = rng.dirichlet(np.ones(actions), states)
    errors = rng.random((states * actions, actions))
    errors[:, 1:][errors[:, 1:] > 0.7] = np.inf
    prices = rng.random((steps, actions))
    weights, charges = core.FittedQ(basis, ridges, here, there, team).solve(
        discount, rewards, goes_on, practice, errors, prices, caution, team
    )

    inputs, futures = design(*tents, here), 0.0
    for step in reversed(range(steps)):
        targets = (rewards[step] + discount * goes_on * futures).reshape(states, -1) - prices[step]
        expected = np.linalg.solve(inputs.T @ inputs + np.diag(ridges), inputs.T @ targets)
        charge = caution * np.sqrt((practice * (targets - inputs @ expected) ** 2).sum() / states)
        assert_allclose(weights[step], expected, atol=SINGLE_PRECISION)
        assert charges[step] == pytest.approx(charge, abs=SINGLE_PRECISION)
        scores = design(*tents, there) @ expected - charge * errors
        futures = scores.max(axis=1).clip(targets.min(), targets.max())


def total_of(nodes, codes, scores, price):
    """Of a tree in preorder, which is used up."""
    place, value = nodes.pop(0)
    if place < 0:
        return scores[:, value].sum()
    sides = codes[place] <= value, codes[place] > value
    return sum(total_of(nodes, codes[:, side], scores[side], price) for side in sides) - price


def best_total(codes, scores, depth, price):
    best = scores.sum(axis=0).max()
    for place, cut in itertools.product(range(2 * bool(depth)), range(max(LEVELS) - 1)):
        sides = codes[place] <= cut, codes[place] > cut
        totals = [best_total(codes[:, side], scores[side], depth - 1, price) for side in sides]
        best = max(best, sum(totals) - price)
    return best


@pytest.mark.parametrize("depth", [0, 1, 2])
def test_a_tree_of_two_levels_is_the_best(core, team, rng, depth):
    codes, scores, price = random_codes(rng, 200), rng.normal(size=(200, 3)), 2.0
    nodes = core.policy_tree(codes, scores, depth, price, team)
    best = best_total(codes, scores, depth, price)
    # Near-ties go to the split that gains most at once.
    assert total_of(nodes, codes, scores, price) == pytest.approx(best, rel=0.002)
    assert nodes == []


def test_a_first_split_that_gains_nothing_alone_is_found(core, team):
    codes = np.indices((2, 2)).reshape(2, -1)
    scores = np.eye(2)[codes[0] ^ codes[1]]
    assert total_of(core.policy_tree(codes, scores, 2, 0.01, team), codes, scores, 0) == 4


def potts_total(scores, grid, is_ordered, price):
    live = np.flatnonzero(grid.ravel() >= 0)
    with_gaps = np.where(grid < 0, np.nan, grid)
    changes = sum((abs(np.diff(with_gaps, axis=a)) > 0).sum() for a in np.flatnonzero(is_ordered))
    return scores[live, grid.ravel()[live]].sum() - price * changes


@pytest.mark.parametrize("is_ordered", [(True, False), (False, True), (True, True)], ids=str)
def test_no_line_of_a_joined_grid_can_be_bettered(core, team, rng, is_ordered):
    shape, price = (4, 5), 0.8
    scores = rng.normal(size=(20, ACTIONS))
    scores[rng.random(20) < 0.3, 1] = -np.inf
    choices = np.where(np.arange(20) == 7, -1, 0)
    for _ in range(20 if all(is_ordered) else 1):
        choices = core.join_runs(scores, choices, shape, is_ordered, price, team)
    assert np.flatnonzero(choices < 0).tolist() == [7]
    total = potts_total(scores, choices.reshape(shape), is_ordered, price)
    places = np.arange(20).reshape(shape)
    for line in [*places, *places.T]:
        free, other = line[line != 7], choices.copy()
        for actions in itertools.product(range(ACTIONS), repeat=len(free)):
            other[free] = actions
            assert potts_total(scores, other.reshape(shape), is_ordered, price) <= total + EXACT
