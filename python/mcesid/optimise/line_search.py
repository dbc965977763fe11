"""The line search of Newton's method and of L-BFGS.

It narrows a bracket of step lengths until a step meets the Armijo condition, and if asked the weak
Wolfe condition too. See Nocedal and Wright, Numerical Optimization, chapter 3.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

_SUFFICIENT_DECREASE = 1e-4  # the Armijo condition's c₁
_SUFFICIENT_FLATTENING = 0.9  # the Wolfe condition's c₂
_VALUE_ROUNDING = 1e-11  # relative
_MAX_TRIALS = 40
_EXPANSION = 4.0
_BRACKET_MARGIN = 0.1  # as a share of the bracket, so that each trial narrows it
# As a share of its slope, a Newton step gains 1/2 on a parabola and 1 - 1/e on an exponential tail.
_TAIL_GAIN = 0.6
_MAX_EXTENDED_LENGTH = 5


class _BracketEnd(NamedTuple):
    length: float
    slope: float  # NaN if it is not known


def line_search(
    move_to: Callable[[float], float],
    current_slope: Callable[[], float],
    initial_value: float,
    initial_slope: float,
    *,
    wolfe: bool = False,
    extend: bool = False,
) -> float:
    """Moves along a step, and gives the length at which it stopped: 0 if no length makes progress.

    Args:
        move_to: Goes to a multiple of the step, and gives the value there, which may be infinite.
            Its last call is with the length that is returned, so the caller need keep no other.
        current_slope: The derivative in the length, at the last move.
        initial_value: The value at length 0.
        initial_slope: The derivative at length 0.
        wolfe: Whether the slope must flatten too, as a quasi-Newton update needs. If not, the
            search goes by values, and spares the gradients of the steps that it rejects.
        extend: Whether to repeat a whole step that gains more than it would on a parabola.
    """
    if not initial_slope < 0:
        return 0.0
    rounding = _VALUE_ROUNDING * (1 + abs(initial_value))
    too_short = _BracketEnd(0.0, initial_slope)
    too_long = _BracketEnd(math.inf, math.nan)
    length = 1.0
    for _ in range(_MAX_TRIALS):
        value = move_to(length)
        change = value - initial_value
        is_lost_in_rounding = abs(change) <= rounding
        slope = current_slope() if wolfe or is_lost_in_rounding else math.nan
        if is_lost_in_rounding:
            change = length * (initial_slope + slope) / 2  # the trapezoid rule

        if not change <= _SUFFICIENT_DECREASE * length * initial_slope:
            too_long = _BracketEnd(length, slope)
        elif wolfe and slope < _SUFFICIENT_FLATTENING * initial_slope:
            too_short = _BracketEnd(length, slope)
        else:
            is_on_tail = length == 1 and change < _TAIL_GAIN * initial_slope
            if extend and is_on_tail and not is_lost_in_rounding:
                return _extend(move_to, value)
            return length
        length = _next_length(too_short, too_long)
    move_to(too_short.length)
    return too_short.length


def _next_length(too_short: _BracketEnd, too_long: _BracketEnd) -> float:
    """The secant's estimate of where the slope is 0, or failing that the middle of the bracket."""
    if too_long.length == math.inf:
        return _EXPANSION * too_short.length
    share = 0.5
    if too_long.slope > 0:
        share = too_short.slope / (too_short.slope - too_long.slope)
    # Until some step has lowered the value, each trial is at most half of the last.
    max_share = 0.5 if too_short.length == 0 else 1 - _BRACKET_MARGIN
    share = min(max(share, _BRACKET_MARGIN), max_share)
    return too_short.length + (too_long.length - too_short.length) * share


def _extend(move_to: Callable[[float], float], value: float) -> float:
    """Repeats the whole step while that pays.

    A Newton step lowers the log of a vanishing probability by only a nat.
    """
    for length in range(1, _MAX_EXTENDED_LENGTH):
        next_value = move_to(length + 1)
        if not next_value < value:
            move_to(length)
            return length
        value = next_value
    return _MAX_EXTENDED_LENGTH
