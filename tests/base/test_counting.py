import numpy as np
import pytest


@pytest.mark.parametrize("largest", [1, 50, 10**6, 2**62])
@pytest.mark.parametrize("size", [0, 1, 3000])
def test_keys_are_ranked_as_numpy_ranks_them(core, team, rng, size, largest):
    keys = rng.choice(rng.integers(largest, size=1000), size)
    for actual, expected in zip(
        core.rank_keys(keys, team), np.unique(keys, return_inverse=True), strict=True
    ):
        np.testing.assert_array_equal(actual, expected)
