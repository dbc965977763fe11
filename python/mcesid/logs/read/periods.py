"""The stated length of one step, and times measured in it."""

import datetime
import math
import re
from numbers import Real

import numpy as np
import pandas as pd

from mcesid.base.arrays import Floats
from mcesid.base.errors import InputError
from mcesid.logs.read.step_column import StepColumn, StepKind

Period = float | str | datetime.timedelta

TIME_TOLERANCE = 1e-6  # of a period, for floating-point error
MOST_TIME_ERROR = (
    0.05  # the share of the logs' time that rounding to whole periods may gain or lose
)

_CALENDAR = re.compile(r"\s*(\d*)\s*(M|Q|Y)[SE]?\s*")
_MONTHS = {"M": 1, "Q": 3, "Y": 12}


def checked_period(period: object) -> float | str:
    """In a form that a file can hold."""
    if isinstance(period, datetime.timedelta | np.timedelta64):
        period = str(pd.Timedelta(period))
    if isinstance(period, str):
        number = pd.to_numeric(period, errors="coerce")
        if np.isnan(number) and (months_in(period) or length_of(period).value) > 0:
            return period
        period = number
    if isinstance(period, bool) or not isinstance(period, Real) or not 0 < float(period) < math.inf:
        raise InputError(
            "period must be a number above 0, in the steps' units, or for dates a length such as "
            '"7D" or "1MS".'
        )
    return float(period)


def months_in(period: str) -> int:
    """0 unless it is a whole number of them."""
    match = _CALENDAR.fullmatch(period)
    return 0 if match is None else int(match[1] or 1) * _MONTHS[match[2]]


def length_of(period: str) -> pd.Timedelta:
    """0 if it is no length of time."""
    try:
        length = pd.Timedelta(period if period[:1].isdigit() else f"1{period}")
    except (ValueError, OverflowError):
        return pd.Timedelta(0)
    return pd.Timedelta(0) if pd.isna(length) else length


def in_periods(steps: StepColumn, period: float | str) -> Floats:
    """Each row's time since the earliest."""
    is_time = steps.kind == StepKind.DATE or (steps.kind == StepKind.TIME and not steps.is_numeric)
    is_time &= steps.values.dtype.kind == "i"
    if not isinstance(period, str) and steps.is_numeric:
        return np.asarray((steps.values - steps.values.min()) / period)
    if isinstance(period, str) and is_time and not months_in(period):
        return np.asarray((steps.values - steps.values.min()) / length_of(period).value)
    if isinstance(period, str) and steps.kind == StepKind.DATE:
        times = pd.DatetimeIndex(steps.values)
        days = (times - times.normalize()) / pd.Timedelta(days=1) + times.day - 1
        months = np.asarray(12 * times.year + times.month + days / times.days_in_month)
        return np.asarray((months - months.min()) / months_in(period))
    raise InputError(
        f"A period of {period!r} does not measure these steps. Numbers take a number in the same "
        'units, and dates a length such as "7D" or "1MS".'
    )
