"""The chain's products, sweeps and backup, on every operator, against dense algebra."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import logsumexp

from reference import random_policy

EXACT = 1e-9
STATES, ACTIONS, STEPS = 9, 3, 4
ROWS = STATES * ACTIONS


@pytest.fixture(params=["dense", "sparse", "structured"])
def operator(request, core, rng):
    if request.param == "dense":
        return core.DenseOperator(STATES, ACTIONS)
    if request.param == "sparse":
        pattern = sparse.csr_array(
            (rng.random((ROWS, STATES)) < 0.4)
            | np.eye(STATES)[np.arange(ROWS) % STATES].astype(bool)
        )
        return core.SparseOperator(STATES, ACTIONS, pattern.indptr, pattern.indices), pattern.indptr
    links, listed = (
        np.sort(rng.choice(size * STATES, 12, replace=False)) for size in (STATES, ROWS)
    )
    return core.StructuredOperator(
        [STATES], ACTIONS, [[-1], [0], [1]], (True, True, True), links, listed
    )


@pytest.fixture(params=[(1, 1.0), (ACTIONS, 1.0), (1, 300.0)], ids=["plain", "by action", "steep"])
def system(request, core, operator, team, rng):
    """The chain, and its law [rows, 2 S] with the chances [rows, 2] of ending by the action."""
    (groups, scale), (layout, starts) = (
        request.param,
        operator if isinstance(operator, tuple) else (operator, np.arange(ROWS + 1) * STATES),
    )
    potentials, w = scale * rng.normal(size=layout.size), scale * rng.normal(size=STATES)
    reached, chances = layout.probabilities(potentials, w, np.arange(ROWS), starts, team)
    model = sparse.csr_array((chances, reached, starts), (ROWS, STATES)).toarray()
    shares, survival = rng.dirichlet(np.ones(4), ROWS), rng.random((groups, STATES))
    listed = sparse.csr_array(
        shares[:, 1:2] * np.eye(2 * STATES)[rng.integers(2 * STATES, size=ROWS)]
    )
    chain = core.Chain(layout, potentials, w, shares[:, 0], survival, team)
    chain.add(listed.indptr, listed.indices, listed.data)
    goes_on = survival[np.arange(ROWS) % groups]
    law = shares[:, :1] * np.hstack([model * goes_on, model * (1 - goes_on)]) + listed.toarray()
    return chain, law, shares[:, 2:]


@pytest.mark.parametrize("reward_steps", [1, STEPS], ids=["fixed reward", "reward by step"])
@pytest.mark.parametrize("is_rule", [False, True])
def test_sweeps(system, rng, is_rule, reward_steps):
    chain, law, _ = system
    paid = rng.normal(size=(reward_steps, ROWS))
    initial = random_policy(rng, STATES)
    choices = rng.integers(ACTIONS, size=(STEPS, STATES))
    chances = np.eye(ACTIONS)[choices] if is_rule else random_policy(rng, STEPS, STATES, ACTIONS)
    masses, visits = chain.masses(choices if is_rule else chances, STEPS, 0.9, initial)
    values, slopes = chain.values(choices if is_rule else chances, STEPS, 0.9, paid, masses)
    worths = (paid + 0.9 * values[1:] @ law[:, :STATES].T).reshape(chances.shape)
    taken = (masses[..., None] * chances).reshape(STEPS, ROWS)
    assert (values[-1] == 0).all()
    assert_allclose(values[:-1], (chances * worths).sum(axis=2), atol=EXACT)
    assert_allclose(masses, np.vstack([initial, 0.9 * taken[:-1] @ law[:, :STATES]]), atol=EXACT)
    assert_allclose(visits, taken.sum(axis=0), atol=EXACT)
    assert_allclose(slopes, (masses[..., None] * worths).sum(axis=0).ravel(), atol=EXACT)
    assert_allclose(chain.expect(values[:2]), law @ values[:2].ravel(), atol=EXACT)


@pytest.mark.parametrize("shape", [(2,), (0, 2), (2, 2), (4, 2), (1, 3), (3, 1), (3, 2, 1)])
def test_rewards_of_the_wrong_shape_are_refused(core, shape):
    ones = np.ones(2)
    chain = core.Chain(core.DenseOperator(2, 1), np.zeros(4), ones, ones, ones[None], core.Team(1))
    steps = 3
    choices = np.zeros((steps, 2), int)
    with pytest.raises(ValueError, match=r"^paid "):
        chain.values(choices, steps, 1.0, np.ones(shape), None)


@pytest.mark.parametrize("is_cautious", [False, True])
def test_one_step_of_a_plan(system, rng, is_cautious):
    (chain, law, endings), paid, radii = system, rng.normal(size=ROWS), rng.random(ROWS) / 5
    on_arrival, final, on_ending = *rng.normal(size=(2, STATES)), rng.normal(size=(ROWS, 2))
    forbidden = np.where(np.arange(ROWS) % 5 == 0, -np.inf, 0.0)
    choices, values = chain.plan(
        1,
        0.9,
        paid,
        on_arrival,
        endings,
        on_ending,
        radii if is_cautious else None,
        forbidden,
        final,
    )
    futures = np.hstack(
        [np.tile(np.append(on_arrival + 0.9 * final, on_arrival), (ROWS, 1)), on_ending]
    )
    chances = np.hstack([law, endings])
    worth = (chances * futures).sum(axis=1)
    if is_cautious:
        logs = np.log(chances, out=np.full_like(chances, -np.inf), where=chances > 0)
        bounds = [
            -tau * (logsumexp(logs - futures / tau, axis=1) + radii)
            for tau in np.ptp(futures) * 2.0 ** np.arange(-7, 5)
        ]
        worth = np.max(bounds, axis=0).clip(min=futures.min())
    worth = (paid + worth + forbidden).reshape(STATES, ACTIONS)
    assert (choices[0] == worth.argmax(axis=1)).all()
    assert_allclose(values, worth.max(axis=1), atol=EXACT)


def test_sampled_products(core, team, rng):
    left, right = rng.normal(size=(5, 11)), rng.normal(size=(7, 11))
    pattern = sparse.csr_array(rng.random((5, 7)) < 0.5)
    found = core.sampled_products(left, right, pattern.indptr, pattern.indices, team)
    assert_allclose(found, (left @ right.T)[pattern.nonzero()], atol=EXACT)


def test_wrong_shapes_and_indices_are_refused(core):
    team, one = core.Team(1), np.ones(2)
    chain = core.Chain(core.DenseOperator(2, 1), np.zeros(4), one, one, one[None], team)
    calls = [
        lambda: core.Chain(core.DenseOperator(2, 1), np.zeros(4), one, one, np.ones((2, 2)), team),
        lambda: chain.add([0, 1, 1], [4], [1.0]),
        lambda: chain.add([0, 2, 1], [0], [1.0]),
        chain.remove_last,
        lambda: chain.expect(one),
        lambda: chain.masses(np.ones((2, 2, 1)), 3, 1.0, one),
        lambda: chain.values(np.zeros((1, 2), int), -1, 1.0, one[None], None),
        lambda: core.sampled_products(np.ones((1, 2)), np.ones((1, 2)), [0, 1], [1], team),
    ]
    for call in calls:
        with pytest.raises(ValueError, match=r"shape|must|no such|nothing|steps"):
            call()
