"""The length of one step, as stated or as logged, and times measured in it."""

import datetime
import math
import re
from numbers import Real

import numpy as np
import pandas as pd

from mcesid.base.arrays import Bools, Floats
from mcesid.base.errors import InputError
from mcesid.logs.read.step_column import NANOSECONDS_A_DAY, StepColumn, StepKind
from mcesid.logs.segments import SamplingPeriod

Period = float | str | datetime.timedelta

TIME_TOLERANCE = 1e-6  # of a period, for floating-point error
# The share of the logs' time that rounding to whole periods may gain or lose.
MOST_TIME_ERROR = 0.05

JITTER = 0.25  # of a period, for steps that are regular
DAYS_A_MONTH = 365.2425 / 12

_NANOSECONDS_A_SECOND = 1e9
# The significant digits of a logged period, which is seldom known to more if the clock jitters.
_EXACT_DIGITS = 9
_JITTERY_DIGITS = 3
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
    if not isinstance(period, str) and steps.is_numeric:
        return np.asarray((steps.values - steps.values.min()) / period)
    if isinstance(period, str) and steps.is_in_nanoseconds and not months_in(period):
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


def stated_period(period: float | str) -> SamplingPeriod:
    if not isinstance(period, str):
        return SamplingPeriod(period, is_in_seconds=False)
    months = months_in(period)
    nanoseconds = months * DAYS_A_MONTH * NANOSECONDS_A_DAY if months else length_of(period).value
    return SamplingPeriod(nanoseconds / _NANOSECONDS_A_SECOND, is_in_seconds=True)


def logged_period(steps: StepColumn, is_single_step: Bools) -> SamplingPeriod | None:
    """From the rows that lie one step before the next. None if most of those are uneven."""
    intervals = np.diff(steps.values)[is_single_step[:-1]]
    if not (steps.is_numeric or steps.is_in_nanoseconds) or not len(intervals):
        return None
    usual = np.median(intervals)
    regular = intervals[np.abs(intervals - usual) < JITTER * usual]
    if 2 * len(regular) <= len(intervals):
        return None
    digits = _EXACT_DIGITS if np.ptp(regular) <= TIME_TOLERANCE * usual else _JITTERY_DIGITS
    length = regular.mean() / (1 if steps.is_numeric else _NANOSECONDS_A_SECOND)
    return SamplingPeriod(float(f"{length:.{digits}g}"), is_in_seconds=not steps.is_numeric)
