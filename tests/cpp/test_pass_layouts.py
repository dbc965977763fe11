"""The passes where dense factors span several panels, and sparse ones several blocks."""

import numpy as np
import pytest

import operators
import reference
from agreement import assert_agrees, check

NARROW_INDICES = 2**16


@pytest.mark.parametrize("steps", [1, 2, 3, 6, 7])
@pytest.mark.parametrize("states", [16, 27, 141])
def test_panels_in_both_directions(core, team, states, steps, rng):
    case = operators.make(core, "dense", (states,), 2, rng)
    potentials = 3 * rng.normal(size=(1, case.operator.size))
    check(core, team, case, potentials, rng, steps, timed=True, ends=True, inflow=False)
    check(core, team, case, potentials, rng, steps)


@pytest.mark.parametrize("count", [1, 2, 4, 5, 7])
def test_panels_with_any_number_of_policies(core, team, count, rng):
    case = operators.make(core, "dense", (35,), 3, rng)
    check(core, team, case, rng.normal(size=(1, case.operator.size)), rng, steps=5, count=count)


@pytest.mark.parametrize("spread", [30, 300, 1000, 5000])
@pytest.mark.parametrize("kind", ["dense", "sparse"])
def test_extreme_potentials_across_panels_and_slices(core, team, kind, spread, rng):
    case = operators.make(core, kind, (43,), 2, rng)
    potentials = rng.uniform(-spread, spread, (1, case.operator.size))
    check(core, team, case, potentials, rng, steps=9, timed=True, ends=True)


def test_panels_whose_futures_differ_by_more_than_a_float_can_hold(core, team, rng):
    case = operators.make(core, "dense", (40,), 2, rng)
    for sign in (1, -1):
        potentials = rng.normal(size=(40, 2, 40)) + sign * 50.0 * np.arange(40)[:, None, None]
        potentials += 2000 * np.eye(40)[:, None]
        check(core, team, case, potentials.reshape(1, -1), rng, steps=6)


def test_panels_that_cannot_overlap_steps(core, team, rng):
    case = operators.make(core, "dense", (35,), 2, rng)
    potentials = 3 * rng.normal(size=(5, case.operator.size))
    check(core, team, case, potentials, rng, steps=5)
    check(core, team, case, potentials[:1], rng, steps=5, cache_bytes=0)


def test_a_pass_owes_nothing_to_the_one_before(core, team, rng):
    case = operators.make(core, "dense", (35,), 2, rng)
    policy = reference.random_policy(rng, 1, 35, 2)
    mass = rng.random((1, 35, 2))
    passes = core.Passes(case.operator, team)
    for steps in (5, 4, 1, 6):
        potentials = rng.normal(size=case.operator.size)
        w, _, matrices = reference.backward(case.cube(potentials), policy, steps)
        assert_agrees(passes.backward(potentials, policy, steps)[0], w)
        for length in (steps, 1, (steps + 1) // 2):
            _, counts = passes.forward(mass, [policy], length, counts=True)
            expected_counts = reference.forward(matrices[:length], mass[0], policy)[1]
            assert_agrees(counts[0], case.slots(expected_counts))


@pytest.mark.parametrize("steps", [3, 35])
def test_ragged_rows_in_many_blocks(core, team, steps, rng):
    case = operators.make(core, "sparse", (131,), 3, rng)
    potentials = 3 * rng.normal(size=(1, case.operator.size))
    check(core, team, case, potentials, rng, steps, ends=True, count=2)


@pytest.mark.parametrize(
    ("first", "span"), [(NARROW_INDICES, 99), (0, NARROW_INDICES - 1), (0, NARROW_INDICES)]
)
def test_successors_at_the_limit_of_narrow_indices(core, team, first, span, rng):
    """A small system, scattered among states that only stay put, behaves as it does alone."""
    case = operators.make(core, "sparse", (20,), 2, rng)
    steps = 4
    places = first + np.r_[0:10, span - 9 : span + 1]
    states = places[-1] + 1
    lengths = np.ones((states, 2), dtype=np.int64)
    lengths[places] = case.allowed.sum(axis=2)
    successors = np.arange(states).repeat(lengths.sum(axis=1))
    is_embedded = np.isin(successors, places)
    successors[is_embedded] = places[np.nonzero(case.allowed)[2]]
    operator = core.SparseOperator(states, 2, np.append(0, lengths.cumsum()), successors)
    potentials = rng.normal(size=operator.size)
    mass = rng.random((1, states, 2))
    policy = reference.random_policy(rng, 1, states, 2)

    w, _, matrices = reference.backward(
        case.cube(potentials[is_embedded]), policy[:, places], steps
    )
    passes = core.Passes(operator, team)
    assert_agrees(passes.backward(potentials, policy, steps)[0][:, places], w)
    arrivals, counts = passes.forward(mass, [policy], steps, arrivals=True, counts=True)
    expected_arrivals, expected_counts = reference.forward(
        matrices, mass[0, places], policy[:, places]
    )
    assert_agrees(arrivals[:, 0, places], expected_arrivals)
    assert_agrees(counts[0, is_embedded], case.slots(expected_counts))
