"""A real-valued column's splines and draws, against their formulas."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

ROUNDING = 1e-9
ROWS = 101


@pytest.mark.parametrize("copies", [1, 18_000], ids=["one round", "several rounds"])
def test_splines(core, team, rng, copies):
    knots = [-1.0, 0.0, 0.5, 2.0]
    first, second, targets = rng.normal(size=(3, ROWS))
    second[:9] = np.nan
    weights = rng.random(ROWS)
    line = np.column_stack([1 - first, first, np.zeros(ROWS)])
    hats = [np.nan_to_num(np.interp(second, knots, unit)) for unit in np.eye(len(knots))]
    spline = np.column_stack([*hats, np.isnan(second)])
    products = (line[:, :, None] * spline[:, None]).reshape(ROWS, -1)
    dense = np.column_stack([np.ones(ROWS), spline, products])

    design = core.SplineDesign([[], [(1, knots)], [(0, [0.0, 1.0]), (1, knots)]])
    columns = [np.tile(first, copies), np.tile(second, copies)]
    theta = rng.normal(size=design.size)
    predictions = design.predict(columns, ROWS * copies, theta, team)
    assert_allclose(predictions, np.tile(dense @ theta, copies), atol=ROUNDING)
    sums = design.normal_equations(
        columns, np.tile(weights, copies), np.tile(targets, copies), team
    )
    expected = (np.column_stack([dense, targets]).T * weights) @ dense
    assert_allclose(sums / copies, expected, atol=ROUNDING)


def test_readings_with_a_uniform_residual_or_an_atom(core, team, rng):
    residuals = stats.uniform(loc=[-2.0, 0.0], scale=[2.0, 1.0])
    edges = np.array([-1.0, 0.2, 0.9])
    law = core.ReadingKernel(
        [0, 1, 2], [1.0, 1.0], [-1.0, 0.5], [1.0, 0.5], [np.nan], edges, -99, 99, 0, 0
    )
    means, present = rng.normal(size=(2, ROWS))
    levels = rng.integers(3, size=ROWS)
    streams = np.arange(ROWS, dtype=np.uint64)
    key = 7

    readings, bins = law.draw(means, present, levels, streams, key, team)
    moved = means[:, None] + residuals.ppf(core.keyed_uniforms(streams, key)[:, None])
    expected = np.column_stack([moved, present])[np.arange(ROWS), levels]
    assert_allclose(readings, expected, atol=ROUNDING)
    assert_array_equal(bins, np.digitize(expected, edges))

    of_levels = rng.dirichlet(np.ones(3), ROWS)
    moved_below = residuals.cdf((edges - means[:, None])[..., None])
    below = np.dstack([moved_below, present[:, None] < edges]) @ of_levels[..., None]
    expected = np.diff(below[..., 0], prepend=0, append=1)
    assert_allclose(law.bin_probabilities(means, present, of_levels, team), expected, atol=ROUNDING)
