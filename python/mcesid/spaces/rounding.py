"""Round numbers, which a model keeps in place of any one reading."""

import math

import numpy as np

from mcesid.base.arrays import Floats

_MOST_DIGITS = 17
_MOST_DECIMALS = 9


def _roundest(value: float, low: float, high: float) -> float:
    if low <= 0 <= high:
        return 0.0
    magnitude = math.floor(math.log10(max(abs(low), abs(high))))
    for decimals in range(-magnitude, _MOST_DIGITS - magnitude):
        # The second is in the range if any number of so many decimals is.
        for rounded in (round(value, decimals), round(low / 2 + high / 2, decimals)):
            if low <= rounded <= high:
                return rounded
    return value


def roundest(values: Floats, lows: Floats, highs: Floats) -> Floats:
    """For each value, a number with the fewest digits between its bounds."""
    return np.array(list(map(_roundest, values.tolist(), lows.tolist(), highs.tolist())))


def decimals_of(numbers: Floats) -> int | None:
    """The decimal places that the numbers were written to, or None if they were not rounded."""
    distinct = np.unique(numbers[~np.isnan(numbers)])
    for decimals in range(_MOST_DECIMALS + 1):
        if np.array_equal(distinct.round(decimals), distinct):
            return decimals
    return None
