"""The recursions on a tree of histories and on a grid of rays, against dense softmaxes."""

import numpy as np
from numpy.testing import assert_allclose
from scipy.special import entr, logsumexp, softmax

ROUNDING = 1e-9
ACTIONS = 2
STEPS = 3


def test_a_full_tree(core, team, rng):
    roots, branches = 2, 3
    nodes_by_level = roots * ACTIONS * (ACTIONS * branches) ** np.arange(STEPS)
    gains = [rng.normal(size=(nodes, branches)) for nodes in nodes_by_level]
    temperatures = [rng.uniform(0.5, 2, (nodes, 1)) for nodes in nodes_by_level]

    values = np.zeros(gains[-1].size)
    probabilities = []
    for gain, temperature in zip(gains[::-1], temperatures[::-1], strict=True):
        logits = (gain + values.reshape(gain.shape)) / temperature
        probabilities.insert(0, softmax(logits, axis=1).ravel())
        node_values = temperature[:, 0] * logsumexp(logits, axis=1)
        values = node_values.reshape(-1, ACTIONS).sum(axis=1)
    reach = [probabilities[0]]
    for of_level in probabilities[1:]:
        reach.append(reach[-1].repeat(ACTIONS * branches) * of_level)

    tree = core.TreePasses(roots, ACTIONS, branches * np.arange(nodes_by_level.sum() + 1))
    value, logs = tree.backward(np.vstack(gains).ravel(), np.vstack(temperatures).ravel(), team)
    assert_allclose(value, values.sum(), atol=ROUNDING)
    assert_allclose(np.exp(logs), np.concatenate(probabilities), atol=ROUNDING)
    assert_allclose(tree.forward(logs, team), np.concatenate(reach), atol=ROUNDING)


def test_rays(core, team, rng):
    states = 600  # a thread takes whole blocks of up to 256
    rows, rays = states * ACTIONS, 2 * core.lanes
    branches, layers, patterns, corners = 3, 2, 4, 2
    next_states = np.sort(rng.random((rows, states)).argsort(axis=1)[:, :branches], axis=1)
    support = core.SparseOperator(
        states, ACTIONS, branches * np.arange(rows + 1), next_states.ravel()
    )
    corner_rays = rng.integers(rays, size=(patterns, corners, rays))
    corner_weights = rng.random((patterns, corners, rays)) / corners
    row_patterns = rng.integers(patterns, size=(STEPS, rows))
    potentials = rng.normal(size=(layers, rows * branches))
    loadings = rng.random((layers, rays))
    temperatures = rng.uniform(0.5, 2, rays)
    first_mass = rng.random((states, rays))
    readout = rng.random((2, rays))

    transfers = (corner_weights[..., None] * np.eye(rays)[corner_rays]).sum(axis=1)
    gains = (potentials.T @ loadings).reshape(rows, branches, rays)
    values = np.zeros((STEPS + 1, states, rays))
    laws = {}
    for step in reversed(range(STEPS)):
        logits = (gains + values[step + 1][next_states]) / temperatures
        laws[step] = softmax(logits, axis=1)
        row_values = temperatures * logsumexp(logits, axis=1)
        by_row = np.einsum("rij,rj->ri", transfers[row_patterns[step]], row_values)
        values[step] = by_row.reshape(states, ACTIONS, rays).sum(axis=1)
    mass, counts, entropy = first_mass, 0, 0
    for step in range(STEPS):
        split = np.einsum("rij,ri->rj", transfers[row_patterns[step]], mass.repeat(ACTIONS, axis=0))
        flows = split[:, None] * laws[step]
        counts += readout @ flows.reshape(-1, rays).T
        entropy += (split * entr(laws[step]).sum(axis=1)).sum(axis=0)
        mass = np.zeros((states, rays))
        np.add.at(mass, next_states, flows)

    passes = core.RayPasses(support, corner_rays, corner_weights, row_patterns)
    problem = potentials, loadings, temperatures
    assert_allclose(passes.backward(*problem, STEPS, team), values, atol=ROUNDING)
    results = passes.forward(*problem, values, first_mass, 0, STEPS, readout, team, entropy=True)
    for result, expected in zip(results, (mass, counts, entropy), strict=True):
        assert_allclose(result, expected, rtol=ROUNDING, atol=ROUNDING)
