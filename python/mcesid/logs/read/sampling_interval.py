"""How far apart the steps are: their period, and the ties, gaps and uneven steps among them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from mcesid.base.arrays import AnyArray, Bools, Floats, Ints
from mcesid.base.errors import InputError
from mcesid.base.wording import counted
from mcesid.logs.read.keywords import Keywords
from mcesid.logs.read.periods import DAYS_A_MONTH, JITTER
from mcesid.logs.read.places import DescribeRow
from mcesid.logs.read.row_flags import RowFlag, has
from mcesid.logs.read.step_column import NANOSECONDS_A_DAY, THURSDAY, StepColumn, StepKind

# As multiples of the period, with room for the rounding of the intervals.
_LONGEST_STEP = 1.5 * 1.01
_OUTAGE = 2.5  # a longer gap need not be a whole number of periods

# Steps are regular if at least this share take one period, and at most this share lie between.
_LEAST_SHARE_OF_SINGLE_STEPS = 1 / 3
_MOST_SHARE_OF_UNEVEN_STEPS = 0.01
_MOST_CLOSED_DAYS = 2

_SIGNIFICANT_DIGITS = 3
_DAYS_THAT_MONTHS_VARY = 3
_MOST_STEPS_A_GAP = 2**40  # so that an episode's steps add up without overflow


@dataclass(frozen=True)
class Intervals:
    """From each sorted row to the next."""

    elapsed: Floats  # NaN where that is a reset and not a step
    weekdays: AnyArray | None = None  # on which they begin, if they are between dates

    @classmethod
    def after(cls, steps: StepColumn, flags: AnyArray, keywords: Keywords) -> "Intervals":
        """Dates are in days, with every month as long as any other.

        Intervals are rounded to a few digits, so that a clock's jitter does not make all differ.
        """
        is_reset = _is_reset(flags, keywords)
        differences = np.diff(steps.values, append=steps.values[-1])
        differences[is_reset] = 0
        codes, lengths = pd.factorize(differences)
        del differences
        lengths = lengths.astype(np.float64)
        weekdays = None
        if steps.kind == StepKind.DATE:
            lengths = _with_even_months(lengths / NANOSECONDS_A_DAY)
            weekdays = steps.weekdays().astype(np.int8)
        return cls(np.where(is_reset, np.nan, _rounded(lengths)[codes]), weekdays)


def _is_reset(flags: AnyArray, keywords: Keywords) -> Bools:
    """Whether the next row's time has nothing to do with each row's."""
    is_reset = has(flags, RowFlag.LAST | RowFlag.BEFORE_REPEAT)
    if keywords.names_episodes:
        return is_reset
    if keywords.count is not None:
        return np.ones_like(is_reset)
    terminated = has(flags, RowFlag.TERMINATED)
    is_last_terminated = terminated & ~np.roll(terminated, -1)
    return is_reset | has(flags, RowFlag.TRUNCATED) | is_last_terminated


def _with_even_months(days: Floats) -> Floats:
    whole_months = np.round(days / DAYS_A_MONTH) * DAYS_A_MONTH
    are_months = (whole_months > 0) & (np.abs(days - whole_months) < _DAYS_THAT_MONTHS_VARY)
    return np.where(are_months, whole_months, days)


def _rounded(intervals: Floats) -> Floats:
    exponents = np.floor(np.log10(np.where(intervals > 0, intervals, 1.0)))
    last_digit = 10.0 ** (exponents + 1 - _SIGNIFICANT_DIGITS)
    return np.round(intervals / last_digit) * last_digit


@dataclass(frozen=True)
class SamplingInterval:
    period: float = 1.0  # the commonest interval
    splits: bool = False  # at a gap
    open_days: Bools | None = None  # of the week, if daily logs always skip some

    @classmethod
    def of(
        cls,
        intervals: Intervals,
        counts: Floats,
        kind: StepKind,
        keywords: Keywords,
        describe_row: DescribeRow,
    ) -> "SamplingInterval":
        """`counts` says how often each interval was seen."""
        lengths, frequencies = _histogram(intervals.elapsed, counts)
        if tie_count := frequencies[lengths == 0].sum():
            are_episodes_mixed = not keywords.names_episodes and 2 * tie_count >= frequencies.sum()
            if kind == StepKind.COUNT or are_episodes_mixed:
                place = describe_row(int((intervals.elapsed == 0).argmax()))
                raise InputError(
                    f"A step is repeated in {place}. Remove one row, or name the column that "
                    "tells their episodes apart."
                )
        if not (lengths > 0).any():
            return cls()
        period = float(lengths[np.argmax(np.where(lengths > 0, frequencies, 0))])
        if len(lengths) == 1 or keywords.gaps == "join":
            return cls(period)
        sampling = cls(period, splits=True, open_days=_open_days(intervals, period))
        if keywords.gaps == "auto":
            sampling._require_regular(intervals, counts, kind, describe_row)
        return sampling

    def _in_periods(self, intervals: Intervals) -> Floats:
        periods = intervals.elapsed / self.period
        if self.open_days is not None and intervals.weekdays is not None:
            rows = np.flatnonzero(periods > _LONGEST_STEP)
            first_days = (intervals.weekdays[rows] - THURSDAY).astype("datetime64[D]")
            last_days = first_days + np.rint(periods[rows]).astype(np.int64)
            periods[rows] = np.busday_count(first_days, last_days, self.open_days.tolist())
        return periods

    def _require_regular(
        self, intervals: Intervals, counts: Floats, kind: StepKind, describe_row: DescribeRow
    ) -> None:
        """Regular steps may have some missing. Others would make a horizon count visits."""
        periods = self._in_periods(intervals)
        is_step = ~np.isnan(periods)
        is_single = np.abs(periods - 1) <= JITTER
        is_uneven = (periods < _OUTAGE) & ~is_single & (np.abs(periods - 2) > JITTER)
        total = counts @ is_step
        is_regular = (
            counts @ is_single >= _LEAST_SHARE_OF_SINGLE_STEPS * total
            and counts @ is_uneven <= _MOST_SHARE_OF_UNEVEN_STEPS * total
        )
        is_odd = is_step & ~is_single
        if not is_odd.any() or (is_regular and kind != StepKind.ORDER):
            return
        unit = " days" if kind == StepKind.DATE else ""
        dates = "" if kind == StepKind.DATE else " If they are dates, give step_format=."
        raise InputError(
            f"The steps are uneven. The commonest period is {self.period:g}{unit}, but "
            f"{counted(counts[is_odd].sum(), 'step')} of {total:,.0f} differ, first after "
            f"{describe_row(int(is_odd.argmax()))}. Give the length of a step as period= "
            '(--period). Or say gaps="join" (--gaps) to count each row as a step, so that a '
            'horizon counts rows and not time. Or say gaps="split" to leave out the steps that are '
            f"longer than one and a half periods.{dates}"
        )

    def steps_in(self, intervals: Intervals) -> Ints:
        """How many steps each interval stands for. Any number but 1 ends a segment."""
        steps = np.ones(len(intervals.elapsed), dtype=np.int64)
        if self.splits:
            periods = self._in_periods(intervals)
            is_gap = periods > _LONGEST_STEP
            steps[is_gap] = np.round(periods[is_gap]).clip(2, _MOST_STEPS_A_GAP)
        return steps


def _open_days(intervals: Intervals, period: float) -> Bools | None:
    """Business days, if daily logs never fall on one or two days of the week."""
    if intervals.weekdays is None or abs(period - 1) > JITTER:
        return None
    is_open = np.bincount(intervals.weekdays, minlength=7) > 0
    return is_open if 0 < np.count_nonzero(~is_open) <= _MOST_CLOSED_DAYS else None


def _histogram(elapsed: Floats, counts: Floats) -> tuple[Floats, AnyArray]:
    """The distinct intervals, ascending and without NaN, and how often each was seen."""
    codes, intervals = pd.factorize(elapsed)
    frequencies = np.bincount(codes + 1, counts, len(intervals) + 1)[1:]
    order = np.argsort(intervals)
    return intervals[order], frequencies[order]
