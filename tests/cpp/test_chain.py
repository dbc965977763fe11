"""The chain's products, passes and backup, on every operator, against dense algebra."""

import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import logsumexp

from reference import random_policy

EXACT = 1e-9
STATES = 9
ACTIONS = 3
STEPS = 4
DISCOUNT = 0.9
ROWS = STATES * ACTIONS


@pytest.fixture(params=["dense", "sparse", "structured"])
def operator_and_row_starts(request, core, rng):
    full_rows = np.arange(ROWS + 1) * STATES
    if request.param == "dense":
        return core.DenseOperator(STATES, ACTIONS), full_rows
    if request.param == "sparse":
        is_allowed = rng.random((ROWS, STATES)) < 0.4
        is_allowed[np.arange(ROWS), np.arange(ROWS) % STATES] = True  # so that no row is empty
        pattern = sparse.csr_array(is_allowed)
        return core.SparseOperator(STATES, ACTIONS, pattern.indptr, pattern.indices), pattern.indptr
    links = np.sort(rng.choice(STATES * STATES, 12, replace=False))
    listed = np.sort(rng.choice(ROWS * STATES, 12, replace=False))
    offsets = [[-1], [0], [1]]
    operator = core.StructuredOperator(
        [STATES], ACTIONS, offsets, (True, True, True), links, listed
    )
    return operator, full_rows


@pytest.fixture(params=[(1, 1.0), (ACTIONS, 1.0), (1, 300.0)], ids=["plain", "by action", "steep"])
def system(request, core, operator_and_row_starts, team, rng):
    """The chain, its law [rows, 2 S], and the probabilities [rows, 2] of ending by the action."""
    survival_rows, scale = request.param
    operator, starts = operator_and_row_starts
    potentials = scale * rng.normal(size=operator.size)
    w = scale * rng.normal(size=STATES)
    reached, probabilities = operator.probabilities(potentials, w, np.arange(ROWS), starts, team)
    model = sparse.csr_array((probabilities, reached, starts), (ROWS, STATES)).toarray()
    shares = rng.dirichlet(np.ones(4), ROWS)
    model_weights, listed_weights, endings = np.split(shares, [1, 2], axis=1)
    survival = rng.random((survival_rows, STATES))
    listed_columns = rng.integers(2 * STATES, size=ROWS)
    listed = sparse.csr_array(listed_weights * np.eye(2 * STATES)[listed_columns])
    chain = core.Chain(operator, potentials, w, model_weights.ravel(), survival, team)
    chain.add(listed.indptr, listed.indices, listed.data)
    goes_on = survival[np.arange(ROWS) % survival_rows]
    law = model_weights * np.hstack([model * goes_on, model * (1 - goes_on)]) + listed.toarray()
    return chain, law, endings


@pytest.mark.parametrize("reward_steps", [1, STEPS], ids=["fixed reward", "reward by step"])
@pytest.mark.parametrize("is_rule", [False, True])
def test_masses_and_values(system, rng, is_rule, reward_steps):
    chain, law, _ = system
    paid = rng.normal(size=(reward_steps, ROWS))
    initial = random_policy(rng, STATES)
    choices = rng.integers(ACTIONS, size=(STEPS, STATES))
    if is_rule:
        policy = choices
        probabilities = np.eye(ACTIONS)[choices]
    else:
        policy = probabilities = random_policy(rng, STEPS, STATES, ACTIONS)
    masses, visits = chain.masses(policy, STEPS, DISCOUNT, initial)
    values, slopes = chain.values(policy, STEPS, DISCOUNT, paid, masses, None)
    action_values = (paid + DISCOUNT * values[1:] @ law[:, :STATES].T).reshape(probabilities.shape)
    taken = (masses[..., None] * probabilities).reshape(STEPS, ROWS)
    assert (values[-1] == 0).all()
    assert_allclose(values[:-1], (probabilities * action_values).sum(axis=2), atol=EXACT)
    assert_allclose(
        masses, np.vstack([initial, DISCOUNT * taken[:-1] @ law[:, :STATES]]), atol=EXACT
    )
    assert_allclose(visits, taken.sum(axis=0), atol=EXACT)
    assert_allclose(slopes, (masses[..., None] * action_values).sum(axis=0).ravel(), atol=EXACT)
    assert_allclose(chain.expect(values[:2]), law @ values[:2].ravel(), atol=EXACT)


def test_temporal_difference_errors_by_class(system, rng):
    chain, law, _ = system
    size, class_count, occupancy_weight = 40, 4, 0.7
    policy = random_policy(rng, STEPS, STATES, ACTIONS)
    paid = rng.normal(size=(STEPS, ROWS))
    masses = rng.random((STEPS, STATES))
    class_weights = rng.normal(size=(STEPS, class_count))
    class_of_row = rng.integers(class_count, size=ROWS)
    model_shares = rng.uniform(0, 1.5, ROWS).clip(max=1)
    rows = rng.integers(ROWS, size=size)
    next_states = rng.integers(-1, STATES, size=size)
    continuations, counts = rng.random((2, size))
    amounts = rng.normal(size=(STEPS, size))
    classes = class_count, class_of_row, model_shares
    arguments = policy, STEPS, DISCOUNT, paid, (rows, next_states, continuations, counts, amounts)

    membership = np.eye(class_count)[class_of_row]
    occupancy = (masses[..., None] * policy).reshape(STEPS, ROWS)
    modelled = chain.class_masses(policy, masses, classes)
    assert_allclose(modelled, (occupancy * model_shares) @ membership, atol=EXACT)

    values, class_errors = chain.class_errors(*arguments, classes, None)
    futures = DISCOUNT * values[1:]
    means = futures @ law[:, :STATES].T
    action_values = (paid + means).reshape(policy.shape)
    assert_allclose(values[:-1], (policy * action_values).sum(axis=2), atol=EXACT)
    reached = np.where(next_states < 0, means[:, rows], futures[:, next_states])
    errors = amounts + continuations * reached - (paid + means)[:, rows]
    assert_allclose(class_errors, (counts * errors) @ membership[rows], atol=EXACT)

    weights = model_shares * (occupancy_weight * occupancy + class_weights[:, class_of_row])
    influences = chain.influences(
        *arguments, classes, masses, occupancy_weight, class_weights, None
    )
    assert_allclose(influences, (weights[:, rows] * errors).sum(axis=0), atol=EXACT)


def test_a_removed_list_has_no_effect_and_is_freed(system, rng):
    chain, law, _ = system
    weights = rng.random(ROWS)
    held_weights = weakref.ref(weights)
    chain.add(np.arange(ROWS + 1), np.zeros(ROWS, int), weights)
    del weights
    assert held_weights() is not None
    chain.remove_last()
    assert held_weights() is None
    values = rng.normal(size=(2, STATES))
    assert_allclose(chain.expect(values), law @ values.ravel(), atol=EXACT)


@pytest.mark.parametrize("shape", [(2,), (0, 2), (2, 2), (4, 2), (1, 3), (3, 1), (3, 2, 1)])
def test_rewards_of_the_wrong_shape_are_refused(core, shape):
    per_state = np.ones(2)
    chain = core.Chain(
        core.DenseOperator(2, 1), np.zeros(4), per_state, per_state, per_state[None], core.Team(1)
    )
    steps = 3
    choices = np.zeros((steps, 2), int)
    with pytest.raises(ValueError, match=r"^paid "):
        chain.values(choices, steps, 1.0, np.ones(shape), None, None)


@pytest.mark.parametrize("is_cautious", [False, True])
def test_one_step_of_a_plan(system, rng, is_cautious):
    chain, law, endings = system
    paid = rng.normal(size=ROWS)
    radii = rng.random(ROWS) / 5
    on_arrival = rng.normal(size=STATES)
    final = rng.normal(size=STATES)
    on_ending = rng.normal(size=(ROWS, 2))
    forbidden = np.where(np.arange(ROWS) % 5 == 0, -np.inf, 0.0)
    prices = rng.random((1, ACTIONS))
    choices, values = chain.plan(
        1,
        DISCOUNT,
        paid,
        on_arrival,
        endings,
        on_ending,
        radii if is_cautious else None,
        0.3,
        forbidden,
        prices,
        final,
    )
    arrival_values = np.append(on_arrival + DISCOUNT * final, on_arrival)
    futures = np.hstack([np.tile(arrival_values, (ROWS, 1)), on_ending])
    probabilities = np.hstack([law, endings])
    action_values = (probabilities * futures).sum(axis=1)
    if is_cautious:
        log_probabilities = np.log(
            probabilities, out=np.full_like(probabilities, -np.inf), where=probabilities > 0
        )
        bounds = [
            -temperature * (logsumexp(log_probabilities - futures / temperature, axis=1) + radii)
            for temperature in np.ptp(futures) * 2.0 ** np.arange(-7, 5)
        ]
        action_values = 0.7 * action_values + 0.3 * np.max(bounds, axis=0).clip(min=futures.min())
    action_values = (paid + action_values + forbidden).reshape(STATES, ACTIONS) - prices
    assert (choices[0] == action_values.argmax(axis=1)).all()
    assert_allclose(values, action_values.max(axis=1), atol=EXACT)


def test_arrivals_count_those_that_end(system, rng):
    chain, law, _ = system
    visits = rng.random(ROWS)
    assert_allclose(chain.arrivals(visits), (visits @ law).reshape(2, -1).sum(axis=0), atol=EXACT)


def test_sampled_products(core, team, rng):
    left = rng.normal(size=(5, 11))
    right = rng.normal(size=(7, 11))
    pattern = sparse.csr_array(rng.random((5, 7)) < 0.5)
    products = core.sampled_products(left, right, pattern.indptr, pattern.indices, team)
    assert_allclose(products, (left @ right.T)[pattern.nonzero()], atol=EXACT)


def test_wrong_shapes_and_indices_are_refused(core):
    team = core.Team(1)
    per_state = np.ones(2)
    chain = core.Chain(
        core.DenseOperator(2, 1), np.zeros(4), per_state, per_state, per_state[None], team
    )
    calls = [
        lambda: core.Chain(
            core.DenseOperator(2, 1), np.zeros(4), per_state, per_state, np.ones((2, 2)), team
        ),
        lambda: chain.add([0, 1, 1], [4], [1.0]),
        lambda: chain.add([0, 2, 1], [0], [1.0]),
        chain.remove_last,
        lambda: chain.expect(per_state),
        lambda: chain.masses(np.ones((2, 2, 1)), 3, 1.0, per_state),
        lambda: chain.values(np.zeros((1, 2), int), -1, 1.0, per_state[None], None, None),
        lambda: core.sampled_products(np.ones((1, 2)), np.ones((1, 2)), [0, 1], [1], team),
    ]
    for call in calls:
        with pytest.raises(ValueError, match=r"shape|must|no such|nothing|steps"):
            call()
