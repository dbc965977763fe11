"""How far apart the steps are: their period, and the ties, gaps and uneven steps among them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from mcesid.base.arrays import AnyArray, Bools, Floats, Ints
from mcesid.base.errors import InputError, warn
from mcesid.base.wording import counted
from mcesid.logs.read.keywords import Keywords
from mcesid.logs.read.places import DescribeRow
from mcesid.logs.read.row_flags import RowFlag, has
from mcesid.logs.read.step_column import NANOSECONDS_A_DAY, StepColumn, StepKind

# As multiples of the period, with room for the rounding of the intervals.
_LONGEST_STEP = 1.5 * 1.01
_SHORTEST_EVEN_STEP = 0.8
_LONGEST_EVEN_STEP = 1.25

_SIGNIFICANT_DIGITS = 3
_DAYS_A_MONTH = 365.2425 / 12
_DAYS_THAT_MONTHS_VARY = 3
_MOST_STEPS_A_GAP = 2**40  # so that an episode's steps add up without overflow


def elapsed_after(steps: StepColumn, flags: AnyArray, keywords: Keywords) -> Floats:
    """The interval from each sorted row to the next, or NaN where that is a reset and not a step.

    Dates are in days, with every month as long as any other. Intervals are rounded to a few
    digits, so that the jitter of a clock does not make them all differ.
    """
    is_reset = _is_reset(flags, keywords)
    differences = np.diff(steps.values, append=steps.values[-1])
    differences[is_reset] = 0
    codes, intervals = pd.factorize(differences)
    del differences
    intervals = intervals.astype(np.float64)
    if steps.kind == StepKind.DATE:
        intervals = _with_even_months(intervals / NANOSECONDS_A_DAY)
    return np.where(is_reset, np.nan, _rounded(intervals)[codes])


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
    whole_months = np.round(days / _DAYS_A_MONTH) * _DAYS_A_MONTH
    are_months = (whole_months > 0) & (np.abs(days - whole_months) < _DAYS_THAT_MONTHS_VARY)
    return np.where(are_months, whole_months, days)


def _rounded(intervals: Floats) -> Floats:
    exponents = np.floor(np.log10(np.where(intervals > 0, intervals, 1.0)))
    last_digit = 10.0 ** (exponents + 1 - _SIGNIFICANT_DIGITS)
    return np.round(intervals / last_digit) * last_digit


def splits_at_gaps(kind: StepKind, keywords: Keywords) -> bool:
    return keywords.gaps == "split" or (keywords.gaps == "auto" and kind == StepKind.COUNT)


@dataclass(frozen=True)
class SamplingInterval:
    period: float = 1.0  # the commonest interval
    splits: bool = False  # at a gap

    @classmethod
    def of(
        cls,
        elapsed: Floats,
        counts: Floats,
        kind: StepKind,
        keywords: Keywords,
        describe_row: DescribeRow,
    ) -> "SamplingInterval":
        """From the result of `elapsed_after`, and how often each row was seen."""
        intervals, frequencies = _histogram(elapsed, counts)
        if tie_count := frequencies[intervals == 0].sum():
            place = describe_row(int((elapsed == 0).argmax()))
            are_episodes_mixed = not keywords.names_episodes and 2 * tie_count >= frequencies.sum()
            if kind == StepKind.COUNT or are_episodes_mixed:
                raise InputError(
                    f"A step is repeated in {place}. Remove one row, or name the column that "
                    "tells their episodes apart."
                )
            warn(
                f"{tie_count:,.0f} rows have the same time as the next, the first in {place}. They "
                "keep the table's order. If that is wrong, give step= a second column that orders "
                "them."
            )
        if not (intervals > 0).any():
            return cls()
        commonest = np.argmax(np.where(intervals > 0, frequencies, 0))
        sampling = cls(float(intervals[commonest]), splits_at_gaps(kind, keywords))
        if keywords.gaps == "auto" and len(intervals) > 1:
            sampling._warn_if_irregular(elapsed, counts, kind, describe_row)
        return sampling

    def _warn_if_irregular(
        self, elapsed: Floats, counts: Floats, kind: StepKind, describe_row: DescribeRow
    ) -> None:
        periods = elapsed / self.period
        is_gap = periods > _LONGEST_STEP
        is_short = (periods > 0) & (periods < _SHORTEST_EVEN_STEP)
        is_long = (periods > _LONGEST_EVEN_STEP) & ~is_gap
        is_uneven = is_short | is_long
        sentences = []
        if gap_count := counts[is_gap].sum():
            sentences.append(self._treatment_of_gaps(gap_count))
            sentences.append(f"The first follows {describe_row(int(is_gap.argmax()))}.")
        if uneven_count := counts[is_uneven].sum():
            sentences.append(
                f"The steps are uneven: {uneven_count:,.0f} are shorter or longer than usual, "
                f"first after {describe_row(int(is_uneven.argmax()))}. So a horizon counts visits "
                "and not time."
            )
        if not sentences:
            return
        unit = " days" if kind == StepKind.DATE else ""
        sentences.append(
            f'The usual step is {self.period:g}{unit}. Say gaps="split" or gaps="join" (--gaps) '
            "to cut or to bridge those over half as long again."
        )
        if kind != StepKind.DATE:
            sentences.append("If the steps are dates, give step_format=.")
        warn(" ".join(sentences))

    def _treatment_of_gaps(self, gap_count: float) -> str:
        gaps = f"{counted(gap_count, 'gap')} in the steps"
        if self.splits:
            return f"The record was split at {gaps}, and no transition is taken across one."
        verb = "is" if gap_count == 1 else "are"
        return f"There {verb} {gaps}, and each counts as one step."

    def steps_in(self, elapsed: Floats) -> Ints:
        """How many steps each interval stands for. Any number but 1 ends a segment."""
        steps = np.ones(len(elapsed), dtype=np.int64)
        if self.splits:
            is_gap = elapsed > _LONGEST_STEP * self.period
            steps[is_gap] = np.round(elapsed[is_gap] / self.period).clip(2, _MOST_STEPS_A_GAP)
        return steps


def _histogram(elapsed: Floats, counts: Floats) -> tuple[Floats, AnyArray]:
    """The distinct intervals, ascending and without NaN, and how often each was seen."""
    codes, intervals = pd.factorize(elapsed)
    frequencies = np.bincount(codes + 1, counts, len(intervals) + 1)[1:]
    order = np.argsort(intervals)
    return intervals[order], frequencies[order]
