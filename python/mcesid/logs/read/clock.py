"""The clock that a step column keeps: what it reads at each step of an episode."""

from fractions import Fraction

import numpy as np

from mcesid.base.arrays import AnyArray, Bools, Ints
from mcesid.logs.read.step_column import StepColumn
from mcesid.logs.segments import Clock

# In floats, 3 * 0.1 is not quite 0.3. This covers the rounding of the cells and of that arithmetic.
_ROUNDING_ULPS = 8


def find_clock(column: str, cells: StepColumn, step: Ints, is_kept: Bools) -> Clock:
    """With a first value and a period, if every kept row reads `first + step * period`."""
    if not cells.is_numeric:
        return Clock(column)
    values = cells.values
    if not is_kept.all():
        values = values[is_kept]
        step = step[is_kept]
    if len(step) == 0:
        return Clock(column)
    earliest = step.argmin()
    latest = step.argmax()
    step_span = int(step[latest] - step[earliest])
    if step_span == 0:  # no row shows a period
        return Clock(column)

    # In exact decimals, so that 2000.1 and 2000.2 are 0.1 apart.
    earliest_value = Fraction(str(values[earliest]))
    latest_value = Fraction(str(values[latest]))
    exact_period = (latest_value - earliest_value) / step_span
    first = _as_number(earliest_value - int(step[earliest]) * exact_period)
    period = _as_number(exact_period)
    if not _keeps_time(values, step, first, period):
        return Clock(column)
    return Clock(column, first, period)


def _as_number(fraction: Fraction) -> float:
    return int(fraction) if fraction.denominator == 1 else float(fraction)


def _keeps_time(values: AnyArray, step: Ints, first: float, period: float) -> bool:
    """Whole numbers must agree exactly, and others to within rounding."""
    are_whole = values.dtype.kind == "i" and isinstance(first, int) and isinstance(period, int)
    if are_whole and max(abs(first), abs(period)) > np.iinfo(np.int64).max:
        return False
    errors = np.multiply(step, period, dtype=np.int64 if are_whole else np.float64)
    errors += first
    errors -= values
    if are_whole:
        return not errors.any()
    magnitude = max(abs(float(values.min())), abs(float(values.max())))
    return bool(np.abs(errors, out=errors).max() <= _ROUNDING_ULPS * np.spacing(magnitude))
