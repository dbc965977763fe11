"""The C++ passes against the log-space reference."""

import numpy as np
import pytest

import operators
import reference
from agreement import assert_agrees, check

FINITE_DIFFERENCE = 1e-6

pytestmark = pytest.mark.parametrize("kind", operators.KINDS)


@pytest.mark.slow
def test_every_small_size(core, team, kind, rng):
    sizes = [((states,), 1 + states % 3) for states in range(1, 20)]
    sizes += [((3,), actions) for actions in (4, 7, 8, 9, 17)]
    sizes += [((3, 4), 2), ((4, 1), 3), ((2, 3, 3), 4), ((2, 17), 1)]
    for shape, actions in sizes:
        case = operators.make(core, kind, shape, actions, rng)
        check(core, team, case, rng.normal(size=(1, case.operator.size)), rng)


@pytest.mark.parametrize("spread", [8, 30, 300, 1000])
def test_extreme_potentials(core, team, kind, spread, rng):
    for shape, actions in [((11,), 3), ((3, 4), 2), ((9,), 4)]:
        case = operators.make(core, kind, shape, actions, rng)
        potentials = rng.uniform(-spread, spread, (1, case.operator.size))
        check(core, team, case, potentials, rng, steps=6, ends=True)


def test_policies_and_potentials_that_vary_with_time(core, team, kind, rng):
    case = operators.make(core, kind, (3, 3), 2, rng)
    for spread in (1, 300):
        potentials = spread * rng.normal(size=(5, case.operator.size))
        check(core, team, case, potentials, rng, steps=5, timed=True, ends=True)
        check(core, team, case, potentials[:1], rng, steps=5, timed=True, ends=True)


@pytest.mark.parametrize("cache_bytes", [0, 2**20])
@pytest.mark.parametrize("steps", [1, 8, 9, 33, 70])
@pytest.mark.slow
def test_horizons_across_batches(core, team, kind, steps, cache_bytes, rng):
    case = operators.make(core, kind, (10,), 2, rng)
    potentials = 3 * rng.normal(size=(1, case.operator.size))
    check(core, team, case, potentials, rng, steps, ends=True, cache_bytes=cache_bytes)


def test_a_large_constant_on_every_potential(core, team, kind, rng):
    case = operators.make(core, kind, (7,), 2, rng)
    check(core, team, case, rng.normal(size=(1, case.operator.size)) - 1e4, rng)


@pytest.mark.slow
def test_two_thousand_steps_with_terminal_states(core, kind, rng):
    case = operators.make(core, kind, (6,), 2, rng)
    potentials = rng.normal(1, 1, size=(1, case.operator.size))
    check(core, core.Team(2, grain=1), case, potentials, rng, steps=2000, ends=True)


def test_counts_are_the_gradient(core, team, kind, rng):
    case = operators.make(core, kind, (3, 3), 3, rng)
    policy = reference.random_policy(rng, 1, 9, 3)
    initial = rng.dirichlet(np.ones(9))
    passes = core.Passes(case.operator, team)
    potentials, direction = rng.normal(size=(2, case.operator.size))

    def value(point):
        return initial @ passes.backward(point, policy, 5)[0][0]

    expected = reference.slope(value, potentials, direction)
    passes.backward(potentials, policy, 5)
    _, counts = passes.forward(initial[:, None] * policy, [policy], 5, counts=True)
    assert counts[0] @ direction == pytest.approx(expected, rel=FINITE_DIFFERENCE)


@pytest.mark.parametrize("spread", [1, 400])  # the second overflows, and cancels the background
def test_rows_and_samples(core, team, kind, spread, rng):
    case = operators.make(core, kind, (3, 3), 2, rng)
    potentials = rng.normal(0, spread, case.operator.size)
    w = rng.normal(size=9)
    matrix = reference.backward(case.cube(potentials), np.zeros((9, 2)), 1, w)[2][0]
    rows = np.arange(18)
    starts = np.append(0, case.allowed.sum(axis=2).cumsum())
    reached, probabilities = case.operator.probabilities(potentials, w, rows, starts, team)
    assert reached.tolist() == np.nonzero(case.allowed)[2].tolist()
    assert_agrees(probabilities, matrix[case.allowed])

    if "classes" in kind:  # whose states are drawn in another order
        draws = 1000
        evenly_spaced = np.tile(np.arange(draws) + 0.5, 18) / draws
        drawn = case.operator.sample(potentials, w, rows.repeat(draws), evenly_spaced, team)
        shares = (drawn.reshape(18, draws, 1) == np.arange(9)).mean(axis=1)
        np.testing.assert_allclose(shares, matrix.reshape(18, 9), atol=1.01 / draws)
        return
    rows = rows.repeat(5)
    uniforms = rng.random(len(rows))
    expected = (matrix.reshape(18, 9)[rows].cumsum(axis=1) <= uniforms[:, None]).sum(axis=1)
    assert case.operator.sample(potentials, w, rows, uniforms, team).tolist() == expected.tolist()


def test_lines_long_enough_to_be_cut_into_segments(core, kind, rng):
    if "bare" in kind:
        case = operators.make(core, kind, (2, 83), 7, rng)
    else:
        case = operators.make(core, kind, (83,), 1, rng)
    check(core, core.Team(3, grain=1), case, rng.normal(size=(1, case.operator.size)), rng, steps=2)
