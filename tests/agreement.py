"""Runs the C++ passes beside the log-space reference."""

import numpy as np
from numpy.testing import assert_allclose

import reference

AGREEMENT = 1e-9


def assert_agrees(actual, expected):
    assert np.isfinite(actual).all()
    assert_allclose(actual, expected, rtol=0, atol=AGREEMENT * max(np.abs(expected).max(), 1))


def check(
    core,
    team,
    case,
    potentials,
    rng,
    steps=4,
    timed=False,
    ends=False,
    count=3,
    inflow=True,
    **options,
):
    """Both passes, with `count` policies and signed masses. `potentials` is [1 or steps, size]."""
    states, actions, _ = case.allowed.shape
    policies = reference.random_policy(rng, count + 1, steps if timed else 1, states, actions)
    policies[1][..., 0] = 0
    if ends:
        policies[:, :, rng.random(states) < 0.3] = 0
    final_w = rng.normal(size=states)
    cubes = np.array([case.cube(row) for row in potentials])
    w, v, t = reference.backward(cubes, policies[0], steps, final_w)

    passes = core.Passes(case.operator, team, **options)
    given = potentials[0] if len(potentials) == 1 else potentials.__getitem__
    actual_w, actual_v = passes.backward(given, policies[0], steps, final_w)
    assert_agrees(actual_w, w)
    assert_agrees(actual_v, v[0])

    masses = rng.normal(size=(count, states, actions))
    inflows = inflow * rng.normal(size=(count, states))
    arrivals, counts = passes.forward(
        masses,
        list(policies[1:]),
        steps,
        inflow=inflows if inflow else None,
        arrivals=True,
        counts=True,
    )
    for index in range(count):
        expected = reference.forward(t, masses[index], policies[index + 1], inflows[index])
        assert_agrees(arrivals[:, index], expected[0])
        assert_agrees(counts[index], case.slots(expected[1]))
