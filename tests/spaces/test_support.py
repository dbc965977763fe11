import itertools

import numpy as np
import pytest

from mcesid.spaces.support import decode_offsets, move_codes


@pytest.mark.parametrize("shape", [(1,), (5,), (3, 4), (4, 1), (2, 1, 3), (3, 2, 4, 2)])
def test_a_move_is_coded_as_the_difference_of_its_positions(shape):
    positions = np.array(list(np.ndindex(shape)))
    source, reached = np.array(list(itertools.product(range(len(positions)), repeat=2))).T
    moves = decode_offsets(shape, move_codes(shape, source, reached))
    np.testing.assert_array_equal(moves, positions[reached] - positions[source])
