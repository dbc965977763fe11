"""The products between θ and potentials, against NumPy's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

ROUNDING = 1e-10
FEATURES = 5
LAYERS = 3


@pytest.mark.parametrize("entries", [1, 3500])  # fewer than the threads, and several chunks each
@pytest.mark.parametrize("squared", [False, True])
def test_a_dense_design(core, team, rng, entries, squared):
    design = rng.normal(size=(FEATURES, entries))
    thetas = rng.normal(size=(LAYERS, FEATURES))
    counts = rng.random((LAYERS, entries))
    potentials = core.combine(design, thetas, core.RecycledOutput(), team)
    assert_allclose(potentials, thetas @ design, atol=ROUNDING)
    expected = counts @ (design**2 if squared else design).T
    assert_allclose(core.contract(design, counts, squared, team), expected, atol=ROUNDING)


@pytest.mark.parametrize("squared", [False, True])
def test_a_sparse_design(core, team, rng, squared):
    slots = 60
    dense = rng.normal(size=(slots, FEATURES)) * (rng.random((slots, FEATURES)) < 0.3)
    matrix = sparse.csr_array(dense)
    design = core.SparseDesign(FEATURES, matrix.indptr, matrix.indices, matrix.data)
    thetas = rng.normal(size=(LAYERS, FEATURES))
    counts = rng.random((LAYERS, slots))
    potentials = design.combine(thetas, core.RecycledOutput(), team)
    assert_allclose(potentials, thetas @ dense.T, atol=ROUNDING)
    expected = counts @ (dense**2 if squared else dense)
    assert_allclose(design.contract(counts, squared, team), expected, atol=ROUNDING)


def test_layers_are_mixed_row_by_row(core, team, rng):
    lengths = [3, 0, 11, 1, 20, 0]
    starts = np.append(0, np.cumsum(lengths))
    layers = rng.normal(size=(LAYERS, starts[-1]))
    ratios = rng.random((LAYERS, len(lengths)))
    mixed = core.mix_layers(layers, ratios, starts, core.RecycledOutput(), team)
    assert_allclose(mixed, (ratios.repeat(lengths, axis=1) * layers).sum(axis=0), atol=ROUNDING)
