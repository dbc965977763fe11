"""The kernels of factored models, against a dense design matrix."""

from functools import reduce
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import log_softmax

from helpers import STANDARD_ERRORS

DOUBLE, SINGLE = {"rtol": 1e-9, "atol": 1e-9}, {"rtol": 2e-3, "atol": 2e-3}
CODES, ROWS = 6, 300
TERMS = [([], 0), ([0], 0), ([0], 1), ([1], 0), ([0, 1], 1), ([0, 1, 2], 0)]


def random_view(rng, cells):
    tents = 3, rng.integers(2, size=cells), rng.random(cells).round(1)
    return rng.integers(cells, size=CODES), [tents, (cells, np.arange(cells), np.zeros(cells))]


def functions_of(view, depth, codes):
    size, lower, share = view[1][depth]
    cells, table = view[0][codes], np.eye(size + 1)
    values = (
        table[lower[cells]] * (1 - share[cells, None])
        + table[lower[cells] + 1] * share[cells, None]
    )
    return values[:, :size]


def problem(core, rng, levels, has_moves):
    views = [random_view(rng, cells) for cells in (4, 2, 3)]
    codes, (origins, outcomes) = (
        rng.integers(CODES, size=(3, ROWS)),
        rng.integers(levels, size=(2, ROWS)),
    )
    of_level, of_move = (
        rng.normal(size=(3, levels)),
        rng.normal(size=(3, 2 * levels - 1)) * has_moves,
    )
    blocks = [
        reduce(
            lambda inner, outer: (outer[:, :, None] * inner[:, None, :]).reshape(ROWS, -1),
            [functions_of(views[own], depth, codes[own]) for own in used],
            np.ones((ROWS, 1)),
        )
        for used, depth in TERMS
    ]
    moved = of_move.T[np.arange(levels) - origins[:, None] + levels - 1] + of_level.T
    outcome = np.concatenate([np.broadcast_to(np.eye(levels), (ROWS, levels, levels)), moved], 2)
    design = np.einsum("ri,rkc->rkic", np.hstack(blocks), outcome).reshape(ROWS, levels, -1)
    theta = rng.normal(size=design.shape[2]) / 3
    logs = log_softmax(design @ theta, axis=1)
    centred = design - np.einsum("rk,rkp->rp", np.exp(logs), design)[:, None]
    structure = core.FactorStructure(
        of_level, of_move, [core.FactorView(*own) for own in views], TERMS
    )
    return SimpleNamespace(
        structure=structure,
        rows=core.FactorRows(structure, ROWS, list(codes), origins if has_moves else None),
        conditional=core.FactorConditional(structure, theta),
        codes=list(codes),
        sizes=[own.shape[1] for own in blocks],
        outcomes=outcomes,
        theta=theta,
        logs=logs,
        centred=centred,
        scores=centred[np.arange(ROWS), outcomes],
        variances=np.einsum("rk,rkp->rp", np.exp(logs), centred**2),
    )


@pytest.fixture(
    params=[(1, False), (2, True), (4, False), (5, True), (8, True), (13, True)], ids=str
)
def case(request, core, rng):
    return problem(core, rng, *request.param)


def test_the_likelihood_and_its_derivatives(core, team, case, rng):
    weights, direction = rng.normal(size=ROWS), rng.normal(size=len(case.theta))
    likelihood = core.FactorLikelihood(case.rows, case.outcomes, weights, team)
    assert likelihood.merged_rows < ROWS
    value, gradient = likelihood.evaluate(case.theta, team)
    np.testing.assert_allclose(
        value, -weights @ case.logs[np.arange(ROWS), case.outcomes], **DOUBLE
    )
    np.testing.assert_allclose(gradient, -weights @ case.scores, **DOUBLE)
    pulls = weights[:, None] * np.exp(case.logs) * (case.centred @ direction)
    product = np.einsum("rk,rkp->p", pulls, case.centred)
    np.testing.assert_allclose(likelihood.curvature_times(direction, team), product, **DOUBLE)
    np.testing.assert_allclose(likelihood.diagonal(team), weights @ case.variances, **DOUBLE)


def test_probabilities_scores_and_slopes(core, team, case, rng):
    conditional, direction = case.conditional, rng.normal(size=len(case.theta))
    np.testing.assert_allclose(
        conditional.probabilities(case.rows, team), np.exp(case.logs), **DOUBLE
    )
    found = conditional.log_likelihoods(case.rows, case.outcomes, team)
    np.testing.assert_allclose(found, case.logs[np.arange(ROWS), case.outcomes], **DOUBLE)
    along = core.FactorConditional(case.structure, direction)
    found = conditional.slopes(along, case.rows, case.outcomes, team)
    np.testing.assert_allclose(found, case.scores @ direction, **DOUBLE)


def test_a_draw_inverts_its_own_uniform(core, team, case, rng):
    streams = rng.integers(2**64, size=ROWS, dtype=np.uint64)
    expected = np.exp(case.logs).cumsum(axis=1)[:, :-1] <= core.keyed_uniforms(streams, 7)[:, None]
    assert case.conditional.draw(case.rows, streams, 7, team).tolist() == expected.sum(1).tolist()


def test_the_scores_of_candidates(team, case, rng):
    pulls, weights, penalties = rng.normal(size=ROWS), rng.random(ROWS), [0.5, 20.0]
    found = case.conditional.score_candidates(
        case.rows, case.rows, case.outcomes, pulls, weights, penalties, team
    )
    g, h = (
        own.reshape(sum(case.sizes), -1) for own in (pulls @ case.scores, weights @ case.variances)
    )
    for place, penalty in enumerate(penalties):
        sums = np.stack([g**2 / (h + penalty), np.log1p(h / penalty), h / (h + penalty)], axis=1)
        expected = np.add.reduceat(sums, np.cumsum([0, *case.sizes[:-1]]))
        np.testing.assert_allclose(found[:, place], expected, **SINGLE)


def test_uniforms_of_neighbouring_streams_and_keys_are_independent(core, rng):
    size, first = 20_000, int(rng.integers(2**31))
    draws = [
        core.keyed_uniforms(np.arange(size) + first + i, key) for i in (0, 1) for key in (0, 1)
    ]
    assert np.abs(np.mean(draws, axis=1) - 0.5).max() < STANDARD_ERRORS / (12 * size) ** 0.5
    assert np.abs(np.corrcoef(draws) - np.eye(4)).max() < STANDARD_ERRORS / size**0.5


def test_malformed_arguments_are_refused(core, rng):
    case, other, team = problem(core, rng, 3, True), problem(core, rng, 3, True), core.Team(1)
    form, rows, own, ones = case.structure, case.rows, case.conditional, np.ones(ROWS)
    view = core.FactorView([0, 1], [(2, [0, 1], [0.0, 0.0])])
    wide = core.FactorView([0], [(2000, np.arange(2000), np.zeros(2000))])
    functions, origins = (np.ones((1, 2)), np.ones((1, 3))), np.zeros(ROWS)
    fresh = core.FactorLikelihood(rows, case.outcomes, ones, team)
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
        lambda: core.FactorRows(form, ROWS, case.codes[:2], origins),
        lambda: core.FactorRows(form, ROWS + 1, case.codes, origins),
        lambda: core.FactorRows(form, ROWS, case.codes, None),
        lambda: core.FactorRows(form, ROWS, case.codes, origins + 3),
        lambda: core.FactorRows(form, ROWS, [origins + CODES] * 3, origins),
        lambda: core.FactorRows(None, 0, [], None),
        lambda: core.FactorLikelihood(rows, origins + 3, ones, team),
        lambda: core.FactorLikelihood(rows, case.outcomes, ones[1:], team),
        lambda: fresh.diagonal(team),
        lambda: fresh.curvature_times(case.theta, team),
        lambda: fresh.evaluate(case.theta[1:], team),
        lambda: core.FactorConditional(form, case.theta[1:]),
        lambda: core.FactorConditional(None, case.theta),
        lambda: own.probabilities(other.rows, team),
        lambda: own.log_likelihoods(rows, case.outcomes[1:], team),
        lambda: own.slopes(other.conditional, rows, case.outcomes, team),
        lambda: own.draw(rows, np.zeros(2), 0, team),
        lambda: own.score_candidates(
            rows, problem(core, rng, 4, True).rows, case.outcomes, ones, ones, [1], team
        ),
        lambda: own.score_candidates(rows, rows, case.outcomes, ones[1:], ones, [1], team),
        lambda: core.keyed_uniforms(np.zeros((2, 2)), 0),
    ]:
        with pytest.raises(ValueError, match=r"\w"):
            call()
