"""The kernels of factored models, against a dense design matrix."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import log_softmax

from helpers import STANDARD_ERRORS

DOUBLE = {"rtol": 1e-9, "atol": 1e-9}
SINGLE = {"rtol": 2e-3, "atol": 2e-3}
CODES = 6
ROWS = 300
# The views that each term multiplies, and the depth of their bases.
TERMS = [([], 0), ([0], 0), ([0], 1), ([1], 0), ([0, 1], 1), ([0, 1, 2], 0)]


def random_view(rng, cells):
    tents = 3, rng.integers(2, size=cells), rng.random(cells).round(1)
    indicators = cells, np.arange(cells), np.zeros(cells)
    cell_of_code = rng.integers(cells, size=CODES)
    return cell_of_code, [tents, indicators]


def functions_of(view, depth, codes):
    cell_of_code, bases = view
    size, lower, share = bases[depth]
    cells = cell_of_code[codes]
    one_hot = np.eye(size + 1)
    upper_share = share[cells, None]
    values = one_hot[lower[cells]] * (1 - upper_share) + one_hot[lower[cells] + 1] * upper_share
    return values[:, :size]


def term_design(views, codes, view_indices, depth):
    """The row-wise Kronecker product of the views' functions, in which the first varies fastest."""
    design = np.ones((ROWS, 1))
    for index in view_indices:
        functions = functions_of(views[index], depth, codes[index])
        design = (functions[:, :, None] * design[:, None, :]).reshape(ROWS, -1)
    return design


def problem(core, rng, levels, has_moves):
    views = [random_view(rng, cells) for cells in (4, 2, 3)]
    codes = rng.integers(CODES, size=(3, ROWS))
    origins, outcomes = rng.integers(levels, size=(2, ROWS))
    of_level = rng.normal(size=(3, levels))
    of_move = rng.normal(size=(3, 2 * levels - 1))
    if not has_moves:
        of_move[:] = 0
    blocks = [term_design(views, codes, view_indices, depth) for view_indices, depth in TERMS]
    moved = of_move.T[np.arange(levels) - origins[:, None] + levels - 1] + of_level.T
    outcome = np.concatenate([np.broadcast_to(np.eye(levels), (ROWS, levels, levels)), moved], 2)
    design = np.einsum("ri,rkc->rkic", np.hstack(blocks), outcome).reshape(ROWS, levels, -1)
    theta = rng.normal(size=design.shape[2]) / 3
    log_probabilities = log_softmax(design @ theta, axis=1)
    centred = design - np.einsum("rk,rkp->rp", np.exp(log_probabilities), design)[:, None]
    structure = core.FactorStructure(
        of_level, of_move, [core.FactorView(*view) for view in views], TERMS
    )
    return SimpleNamespace(
        structure=structure,
        rows=core.FactorRows(structure, ROWS, list(codes), origins if has_moves else None),
        conditional=core.FactorConditional(structure, theta),
        codes=list(codes),
        sizes=[block.shape[1] for block in blocks],
        outcomes=outcomes,
        theta=theta,
        log_probabilities=log_probabilities,
        centred=centred,
        scores=centred[np.arange(ROWS), outcomes],
        variances=np.einsum("rk,rkp->rp", np.exp(log_probabilities), centred**2),
    )


@pytest.fixture(
    params=[(1, False), (2, True), (4, False), (5, True), (8, True), (13, True)], ids=str
)
def case(request, core, rng):
    return problem(core, rng, *request.param)


def test_the_likelihood_and_its_derivatives(core, team, case, rng):
    weights = rng.normal(size=ROWS)
    direction = rng.normal(size=len(case.theta))
    likelihood = core.FactorLikelihood(case.rows, case.outcomes, weights, team)
    assert likelihood.merged_rows < ROWS
    value, gradient = likelihood.evaluate(case.theta, team)
    assert_allclose(
        value, -weights @ case.log_probabilities[np.arange(ROWS), case.outcomes], **DOUBLE
    )
    assert_allclose(gradient, -weights @ case.scores, **DOUBLE)
    assert_allclose(likelihood.value(case.theta, team), value, **DOUBLE)
    likelihood.value(direction, team)  # which must leave the curvature where it was
    pulls = weights[:, None] * np.exp(case.log_probabilities) * (case.centred @ direction)
    product = np.einsum("rk,rkp->p", pulls, case.centred)
    assert_allclose(likelihood.curvature_times(direction, team), product, **DOUBLE)
    assert_allclose(likelihood.diagonal(team), weights @ case.variances, **DOUBLE)


def test_probabilities_scores_and_slopes(core, team, case, rng):
    conditional = case.conditional
    direction = rng.normal(size=len(case.theta))
    assert_allclose(
        conditional.probabilities(case.rows, team), np.exp(case.log_probabilities), **DOUBLE
    )
    log_likelihoods = conditional.log_likelihoods(case.rows, case.outcomes, team)
    assert_allclose(
        log_likelihoods, case.log_probabilities[np.arange(ROWS), case.outcomes], **DOUBLE
    )
    along = core.FactorConditional(case.structure, direction)
    slopes = conditional.slopes(along, case.rows, case.outcomes, team)
    assert_allclose(slopes, case.scores @ direction, **DOUBLE)


def test_a_draw_inverts_its_own_uniform(core, team, case, rng):
    streams = rng.integers(2**64, size=ROWS, dtype=np.uint64)
    expected = (
        np.exp(case.log_probabilities).cumsum(axis=1)[:, :-1]
        <= core.keyed_uniforms(streams, 7)[:, None]
    )
    assert case.conditional.draw(case.rows, streams, 7, team).tolist() == expected.sum(1).tolist()


def test_the_scores_of_candidates(team, case, rng):
    pulls = rng.normal(size=(ROWS, 2))
    weights = rng.random(ROWS)
    penalties = [0.5, 20.0]
    scores = case.conditional.score_candidates(
        case.rows, case.rows, case.outcomes, pulls, weights, penalties, team
    )
    gradients = (pulls.T @ case.scores).reshape(2, sum(case.sizes), -1)
    curvature = (weights @ case.variances).reshape(gradients[0].shape)
    for index, penalty in enumerate(penalties):
        fits = gradients**2 / (curvature + penalty)
        cost = np.log1p(curvature / penalty)
        freedom = curvature / (curvature + penalty)
        sums = np.stack([*fits, cost, freedom], axis=1)
        expected = np.add.reduceat(sums, np.cumsum([0, *case.sizes[:-1]]))
        assert_allclose(scores[:, index], expected, **SINGLE)


def test_uniforms_of_neighbouring_streams_and_keys_are_independent(core, rng):
    size = 20_000
    first = int(rng.integers(2**31))
    draws = [
        core.keyed_uniforms(np.arange(size) + first + i, key) for i in (0, 1) for key in (0, 1)
    ]
    assert np.abs(np.mean(draws, axis=1) - 0.5).max() < STANDARD_ERRORS / (12 * size) ** 0.5
    assert np.abs(np.corrcoef(draws) - np.eye(4)).max() < STANDARD_ERRORS / size**0.5


def test_malformed_arguments_are_refused(core, rng):
    case = problem(core, rng, 3, True)
    other = problem(core, rng, 3, True)
    team = core.Team(1)
    structure = case.structure
    rows = case.rows
    conditional = case.conditional
    weights = np.ones(ROWS)
    view = core.FactorView([0, 1], [(2, [0, 1], [0.0, 0.0])])
    wide = core.FactorView([0], [(2000, np.arange(2000), np.zeros(2000))])
    functions = np.ones((1, 2)), np.ones((1, 3))
    origins = np.zeros(ROWS)
    fresh = core.FactorLikelihood(rows, case.outcomes, weights, team)
    for call in [
        lambda: core.FactorView([0], []),
        lambda: core.FactorView([2], [(2, [0, 1], [0.0, 0.0])]),
        lambda: core.FactorView([0], [(2, [0, 1], [0.0, 0.5])]),
        lambda: core.FactorView([0], [(2, [-1, 0], [0.0, 0.0])]),
        lambda: core.FactorView([0], [(2, [0, 0], [0.0, np.nan])]),
        lambda: core.FactorView([0], [(2, [0, 0], [0.0, 0.0]), (2, [0], [0.0])]),
        lambda: core.FactorStructure(np.ones((1, 2)), np.ones((1, 2)), [], []),
        lambda: core.FactorStructure(np.ones((1, 0)), np.ones((1, 0)), [], []),
        lambda: core.FactorStructure(*functions, [view], [([1], 0)]),
        lambda: core.FactorStructure(*functions, [view], [([0], -1)]),
        lambda: core.FactorStructure(*functions, [None], []),
        lambda: core.FactorStructure(*functions, [wide], [([0, 0], 0)]),
        lambda: core.FactorRows(structure, ROWS, case.codes[:2], origins),
        lambda: core.FactorRows(structure, ROWS + 1, case.codes, origins),
        lambda: core.FactorRows(structure, ROWS, case.codes, None),
        lambda: core.FactorRows(structure, ROWS, case.codes, origins + 3),
        lambda: core.FactorRows(structure, ROWS, [origins + CODES] * 3, origins),
        lambda: core.FactorRows(None, 0, [], None),
        lambda: core.FactorLikelihood(rows, origins + 3, weights, team),
        lambda: core.FactorLikelihood(rows, case.outcomes, weights[1:], team),
        lambda: fresh.diagonal(team),
        lambda: fresh.curvature_times(case.theta, team),
        lambda: fresh.evaluate(case.theta[1:], team),
        lambda: core.FactorConditional(structure, case.theta[1:]),
        lambda: core.FactorConditional(None, case.theta),
        lambda: conditional.probabilities(other.rows, team),
        lambda: conditional.log_likelihoods(rows, case.outcomes[1:], team),
        lambda: conditional.slopes(other.conditional, rows, case.outcomes, team),
        lambda: conditional.draw(rows, np.zeros(2), 0, team),
        lambda: conditional.score_candidates(
            rows,
            problem(core, rng, 4, True).rows,
            case.outcomes,
            weights[:, None],
            weights,
            [1],
            team,
        ),
        lambda: conditional.score_candidates(
            rows, rows, case.outcomes, weights[1:, None], weights, [1], team
        ),
        lambda: core.keyed_uniforms(np.zeros((2, 2)), 0),
    ]:
        with pytest.raises(ValueError, match=r"\w"):
            call()
