"""The tangent pass, the preconditioner and the linear solver, against dense matrices."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import logsumexp, softmax

import operators
from reference import random_policy

DIFFERENCE_STEP = 1e-5
DIFFERENCE_ERROR = 1e-6  # of central differences, relative to the largest entry
ROUNDING = 1e-9
PIVOT_FLOOR_ERROR = 1e-6


def first_logits(case, potentials, policy, steps):
    cube = case.cube(potentials)
    w = np.zeros(len(policy))
    for _ in range(steps - 1):
        w = (policy * logsumexp(cube + w, axis=2)).sum(axis=1)
    return cube + w


def gauss_newton(case, potentials, policy, steps, visits, stiffness):
    """J' Cov J, with the Jacobian of the first step's logits from differences."""

    def allowed_logits(point):
        return np.where(case.allowed, first_logits(case, point, policy, steps), 0)

    columns = []
    for shift in np.eye(len(potentials)) * DIFFERENCE_STEP:
        difference = allowed_logits(potentials + shift) - allowed_logits(potentials - shift)
        columns.append(difference / (2 * DIFFERENCE_STEP))
    jacobian = np.array(columns)
    probabilities = softmax(first_logits(case, potentials, policy, steps), axis=2)
    centred = jacobian - (1 - stiffness) * (jacobian * probabilities).sum(axis=3, keepdims=True)
    return np.einsum("ioan,joan->ij", jacobian, centred * probabilities * visits[..., None])


@pytest.mark.parametrize("kind", operators.KINDS)
@pytest.mark.parametrize(
    ("shape", "actions", "steps", "spread", "stiffness"),
    [((5,), 2, 1, 1, 0.5), ((2, 3), 3, 3, 1, 0), ((4,), 2, 2, 300, 0), ((3,), 35, 2, 1, 0)],
    ids=["stiff", "grid", "underflowing", "many actions"],
)
@pytest.mark.slow
def test_the_product_is_gauss_newtons(core, rng, kind, shape, actions, steps, spread, stiffness):
    case = operators.make(core, kind, shape, actions, rng)
    states = len(case.allowed)
    size = case.operator.size
    potentials = spread * rng.normal(size=size)
    direction = rng.normal(size=size)
    policy = random_policy(rng, states, actions) * (np.arange(states) > 0)[:, None]
    visits = rng.poisson(0.6, (states, actions)).astype(float)
    expected = gauss_newton(case, potentials, policy, steps, visits, stiffness) @ direction
    for threads in (1, 3):
        passes = core.Passes(case.operator, core.Team(threads, grain=1), has_tangent=True)
        passes.backward(potentials, policy[None], steps)
        product = core.Curvature(passes, visits, [], stiffness)(direction)
        assert_allclose(
            product, expected, atol=DIFFERENCE_ERROR * (1 + abs(expected).max(initial=0))
        )


@pytest.mark.parametrize("kind", ["dense", "sparse"])
@pytest.mark.parametrize(("states", "spread"), [(4, 1), (4, 300), (270, 1)])
def test_the_moments_of_few_features_are_those_of_each_row(core, rng, kind, states, spread):
    case = operators.make(core, kind, (states,), 2, rng)
    design = rng.normal(size=(5, case.operator.size))
    theta = spread * rng.normal(size=5)
    fixed = rng.normal(size=case.operator.size)
    w = rng.normal(size=states)
    visits = rng.poisson(1.0, (states, 2)).astype(float)
    logits = case.cube(theta @ design + fixed) + w
    values = np.array([np.where(case.allowed, case.cube(feature), 0) for feature in design])
    probabilities = softmax(logits, axis=2)
    means = (values * probabilities).sum(axis=3)
    centred = values - means[..., None]
    expected = (
        (visits * logsumexp(logits, axis=2)).sum(),
        (visits * means).sum(axis=(1, 2)),
        np.einsum("ioan,joan->ij", centred, centred * probabilities * visits[..., None]),
        np.einsum("ioa,joa->ij", means, means * visits),
    )
    for threads in (1, 3):
        team = core.Team(threads, grain=1)
        blocks = [design[:2], design[2:]]
        moments = core.row_moments(case.operator, blocks, theta, fixed, w, visits, team)
        for moment, expected_moment in zip(moments, expected, strict=True):
            assert_allclose(moment, expected_moment, rtol=ROUNDING, atol=ROUNDING)


def test_a_curvature_is_refused_once_its_passes_have_moved_on(core):
    passes = core.Passes(core.DenseOperator(2, 1), core.Team(1), has_tangent=True)
    passes.backward(np.zeros(4), np.ones((1, 2, 1)), 1)
    curvature = core.Curvature(passes, np.ones((2, 1)), [])
    passes.backward(np.ones(4), np.ones((1, 2, 1)), 1)
    with pytest.raises(ValueError, match="moved on"):
        curvature(np.ones(4))


def design_of(core, matrix):
    matrix = sparse.csr_array(matrix, dtype=float)
    return core.SparseDesign(matrix.shape[1], matrix.indptr, matrix.indices, matrix.data)


def test_features_of_one_state_are_inverted_exactly(core, team, rng):
    """Every transition is logged, with a feature for its link and two of its own."""
    states = 4
    actions = 3
    state, action, next_state = np.indices((states, actions, states)).reshape(3, -1)
    links = states * states
    listed = len(state)
    incidence = np.hstack([np.eye(links)[state * states + next_state], np.eye(listed)])
    design = np.hstack([np.eye(links + listed), np.eye(links + listed)[:, links:]])
    probabilities = rng.dirichlet(np.ones(states), states * actions)
    visits = rng.uniform(1, 1000, states * actions)
    penalties = 10 ** rng.uniform(-2, 2, design.shape[1])
    penalties[rng.random(len(penalties)) < 0.2] = np.inf
    flows = (visits[:, None] * probabilities).ravel()
    blocks = core.NestedBlocks(
        design_of(core, design),
        design_of(core, incidence),
        state * actions + action,
        actions,
        [0, 0, links, links + listed],
    )
    inverse = core.NestedInverse(
        blocks, probabilities.ravel(), flows, flows @ incidence, penalties, 0.0, team
    )
    covariance = sparse.block_diag(
        [
            total * (np.diag(row) - np.outer(row, row))
            for total, row in zip(visits, probabilities, strict=True)
        ]
    )
    is_free = np.isfinite(penalties)
    right_side = rng.normal(size=len(penalties))
    features = (incidence @ design)[:, is_free]
    expected = np.zeros(len(right_side))
    matrix = features.T @ (covariance @ features) + np.diag(penalties[is_free])
    expected[is_free] = np.linalg.solve(matrix, right_side[is_free])
    assert_allclose(
        inverse(right_side), expected, atol=100 * PIVOT_FLOOR_ERROR * abs(expected).max()
    )


def test_shared_features_are_factorised_exactly(core, team, rng):
    design = rng.normal(size=(30, 20)) * (rng.random((30, 20)) < 0.15)
    weights = rng.uniform(0, 50, 30)
    penalties = rng.uniform(0.1, 2, 20)
    right_side = rng.normal(size=20)
    penalties[3] = np.inf
    no_logs = design_of(core, np.zeros((0, 30)))
    blocks = core.NestedBlocks(design_of(core, design), no_logs, np.zeros(0), 1, [0, 30, 30, 30])
    inverse = core.NestedInverse(blocks, np.zeros(0), np.zeros(0), weights, penalties, 0.0, team)
    is_free = np.isfinite(penalties)
    expected = np.zeros(20)
    matrix = design.T @ (weights[:, None] * design) + np.diag(penalties)
    expected[is_free] = np.linalg.solve(matrix[np.ix_(is_free, is_free)], right_side[is_free])
    assert_allclose(inverse(right_side), expected, atol=PIVOT_FLOOR_ERROR)


def test_conjugate_gradients_solve_the_penalised_system(core, team, rng):
    root = rng.normal(size=(12, 9))
    right_side = rng.normal(size=9)
    matrix = root.T @ root
    penalties = np.append(rng.uniform(0.1, 1, 8), np.inf)
    scale = 1 / (matrix.diagonal() + penalties)
    solution, _ = core.conjugate_gradients(
        matrix.dot, penalties, lambda residual: scale * residual, right_side, 1e-13, 50, team
    )
    expected = np.linalg.solve(matrix[:8, :8] + np.diag(penalties[:8]), right_side[:8])
    assert_allclose(solution, [*expected, 0], atol=ROUNDING)
