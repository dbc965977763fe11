"""The step column: numbers, dates or ordered labels that put an episode's rows in order."""

import math
import warnings
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import IntEnum, auto
from typing import Any

import numpy as np
import pandas as pd

from mcesid.base.arrays import AnyArray, Bools, Floats, Ints
from mcesid.base.errors import InputError
from mcesid.logs.columns import combinations
from mcesid.logs.read.cells import (
    EXACT_INTEGER_LIMIT,
    bad_cell_error,
    distinct_cells,
    has_ordered_categories,
    parse_numbers,
)
from mcesid.logs.read.table import Column, Table

NANOSECONDS_A_DAY = 86_400 * 10**9
THURSDAY = 3  # the first day of 1970
_NUMBERED_LABEL = r"^(?P<prefix>[^\W\d]+[ _-]?)(?P<number>\d+)$"  # such as V1, or "wave 2"
_NEARLY_ALL = 0.9
YEARS = range(1800, 2200)
# Dates packed as 2021.01, 202101 and 20210131. For each: the factor that makes it whole, the place
# value of its year, and the most that can follow the year.
_PACKINGS = (100, 100, 12), (1, 100, 53), (1, 10_000, 1231)
_PERIODS_A_YEAR = {"m": 12, "q": 4}  # by the first letter of a column's name

_NAME_THE_FORMAT = "Give their format as step_format= (--step-format), such as '%d/%m/%Y' or '%Y%m'"


class StepKind(IntEnum):
    """From the narrowest to the widest."""

    COUNT = auto()  # whole numbers
    DATE = auto()  # nanoseconds by the calendar
    TIME = auto()  # any other scale
    ORDER = auto()  # several columns, of which each later one is taken to run in a cycle


@dataclass(frozen=True)
class StepColumn:
    """A number for each row, by which the rows sort."""

    values: AnyArray
    is_present: Bools
    kind: StepKind
    is_guessed: bool = False  # the cells could have been meant in another order
    is_numeric: bool = False  # the values are the cells' numbers, and not codes or times

    @classmethod
    def of_numbers(cls, numbers: Floats) -> "StepColumn":
        is_present = ~np.isnan(numbers)
        numbers = np.nan_to_num(numbers)
        if (numbers == np.round(numbers)).all() and (np.abs(numbers) < EXACT_INTEGER_LIMIT).all():
            return cls(numbers.astype(np.int64), is_present, StepKind.COUNT, is_numeric=True)
        return cls(numbers, is_present, StepKind.TIME, is_guessed=True, is_numeric=True)

    @classmethod
    def of_integers(cls, integers: "pd.Series[Any]") -> "StepColumn":
        values = integers.to_numpy(np.int64, na_value=0)
        magnitude = max(-int(values.min(initial=0)), int(values.max(initial=0)))
        are_timestamps = magnitude >= EXACT_INTEGER_LIMIT
        kind = StepKind.TIME if are_timestamps else StepKind.COUNT
        return cls(values, integers.notna().to_numpy(), kind, is_numeric=True)

    @classmethod
    def of_times(cls, times: "pd.Series[Any]") -> "StepColumn":
        are_durations = times.dtype.kind == "m"
        index: Any = pd.TimedeltaIndex(times) if are_durations else pd.DatetimeIndex(times)
        nanoseconds_a_unit = int(np.timedelta64(1, index.unit) // np.timedelta64(1, "ns"))
        is_present = ~index.isna()
        units = np.where(is_present, index.asi8, 0)
        if int(np.abs(units).max(initial=0)) * nanoseconds_a_unit > np.iinfo(np.int64).max:
            # Too far from 1970 for nanoseconds.
            days = units * (nanoseconds_a_unit / NANOSECONDS_A_DAY)
            return cls(days, is_present, StepKind.TIME)
        kind = StepKind.TIME if are_durations else StepKind.DATE
        return cls(units * nanoseconds_a_unit, is_present, kind)

    @property
    def is_in_nanoseconds(self) -> bool:
        is_time = self.kind in (StepKind.DATE, StepKind.TIME) and not self.is_numeric
        return is_time and self.values.dtype.kind == "i"

    def take(self, rows: Ints) -> "StepColumn":
        return replace(self, values=self.values[rows], is_present=self.is_present[rows])

    def goes_back(self, episode: Ints) -> bool:
        """Whether any row comes earlier than the row before it, within an episode."""
        is_earlier = self.values[1:] < self.values[:-1]
        return bool((is_earlier & (episode[1:] == episode[:-1])).any())

    def ranks(self) -> Ints:
        """Each row's place among the distinct values."""
        return pd.factorize(self.values, sort=True)[0]

    def ticks(self) -> Ints:
        """From 0, in the largest unit that divides every difference; or else the ranks."""
        present = self.values[self.is_present]
        if self.values.dtype.kind != "i" or not len(present):
            return self.ranks()
        offsets = np.where(self.is_present, self.values - present.min(), 0)
        return offsets // max(np.gcd.reduce(offsets), 1)

    def weekdays(self) -> Ints:
        """Of dates, with 0 for Monday."""
        return (self.values // NANOSECONDS_A_DAY + THURSDAY) % 7

    def as_floats(self) -> Floats:
        """Dates in days."""
        scale = NANOSECONDS_A_DAY if self.kind == StepKind.DATE else 1
        return np.where(self.is_present, self.values / scale, np.nan)


def read_steps(table: Table, columns: list[Column], step_format: str | None) -> StepColumn:
    """Several columns sort in turn, unless a format reads them together as a time."""
    if step_format is not None:
        return _read_formatted(table, columns, step_format)
    parts = [_read_column(table, column) for column in columns]
    if len(parts) == 1:
        return parts[0]
    return _by_calendar(parts, list(map(table.title, columns))) or _in_cycles(parts)


def _by_calendar(parts: list[StepColumn], titles: list[str]) -> StepColumn | None:
    """From a year with its quarter, its ISO week, its month, or its month and day."""
    is_present = np.all([part.is_present for part in parts], axis=0)
    if not is_present.any() or not all(part.kind == StepKind.COUNT for part in parts):
        return None
    years, periods, *days = (part.values for part in parts)
    if years[is_present].min() not in YEARS or years[is_present].max() not in YEARS:
        return None
    initials = "".join(title[:1] for title in titles[1:]).lower()
    if initials in _PERIODS_A_YEAR and np.ptp(periods[is_present]) < _PERIODS_A_YEAR[initials]:
        return StepColumn(years * _PERIODS_A_YEAR[initials] + periods, is_present, StepKind.COUNT)
    if initials == "w":
        dates = _parse_times(pd.Series(1000 * years + 10 * periods + 1).astype(str), "%G%V%u")
    elif initials == "md":
        dates = _parse_times(
            pd.Series(10_000 * years + 100 * periods + days[0]).astype(str), "%Y%m%d"
        )
    else:
        return None
    return StepColumn.of_times(dates) if np.array_equal(dates.notna(), is_present) else None


def _in_cycles(parts: list[StepColumn]) -> StepColumn:
    """As the digits of a number, so that a skipped value of any column shows as a gap."""
    is_present = np.all([part.is_present for part in parts], axis=0)
    digits = [part.ticks() for part in parts]
    radices = [int(digit.max()) + 1 for digit in digits]
    if math.prod(radices) < EXACT_INTEGER_LIMIT:
        return StepColumn(
            np.asarray(np.ravel_multi_index(digits, radices)), is_present, StepKind.ORDER
        )
    return StepColumn(combinations([part.ranks() for part in parts])[1], is_present, StepKind.ORDER)


def require_unpacked_dates(steps: StepColumn, title: str) -> None:
    """Numbers such as 202112 and 202201 seem to lie far apart."""
    values = steps.values[steps.is_present]
    if not steps.is_numeric or not len(values):
        return
    for scale, year_place, last_of_year in _PACKINGS:
        years = scale * np.array([values.min(), values.max()], dtype=float) // year_place
        if not all(int(year) in YEARS for year in years):
            continue
        packed = np.round(scale * values, 6)
        is_date = (packed % 1 == 0) & (packed % 100 >= 1) & (packed % year_place <= last_of_year)
        if is_date.all() and np.ptp(packed // 100) > 0:
            raise InputError(
                f"The steps in column {title!r}, such as {values[0]}, seem to be dates. "
                f'{_NAME_THE_FORMAT}. If they are plain numbers, say gaps="split" (--gaps).'
            )


def _distinct_texts(table: Table, column: Column) -> tuple[Ints, "pd.Series[Any]"]:
    """Codes into the distinct cells as they were typed, of which the last is no value."""
    as_typed = replace(table, delimiter=None)
    codes, values = distinct_cells(as_typed, column, is_numeric=True)
    texts = [None if value is None else str(value).strip() for value in [*values, None]]
    return codes, pd.Series(texts, dtype="string")


def _parse_times(
    texts: "pd.Series[Any]", time_format: str | None, day_first: bool = False
) -> "pd.Series[Any]":
    # pandas warns about a reading that does not suit; the caller compares the readings.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return pd.to_datetime(
            texts, format=time_format, dayfirst=day_first, errors="coerce", utc=True
        )


def _is_unparsed(texts: "pd.Series[Any]", times: "pd.Series[Any]") -> Bools:
    return (texts.notna() & times.isna()).to_numpy()


def _read_formatted(table: Table, columns: list[Column], step_format: str) -> StepColumn:
    if len(columns) == 1 and table.column(columns[0]).dtype.kind == "M":
        return StepColumn.of_times(table.column(columns[0]))
    codes, texts = _distinct_texts(table, columns[0])
    for column in columns[1:]:
        next_codes, next_texts = _distinct_texts(table, column)
        texts = pd.Series(texts.take(codes).array + " " + next_texts.take(next_codes).array)
        codes = np.arange(len(texts))
    try:
        times = _parse_times(texts, step_format)
    except ValueError as error:
        raise InputError(f"step_format is not a strptime format ({error}).") from None
    is_bad = _is_unparsed(texts, times)[codes]
    if is_bad.any():
        expected = f"a time in the step_format {step_format!r}"
        raise bad_cell_error(table, columns[0], is_bad, expected)
    return StepColumn.of_times(times).take(codes)


def _read_column(table: Table, column: Column) -> StepColumn:
    series = table.column(column)
    if isinstance(series.dtype, pd.PeriodDtype):
        return StepColumn.of_times(series.dt.start_time)
    if series.dtype.kind in "mM":
        return StepColumn.of_times(series)
    if has_ordered_categories(series.dtype):
        levels = series.cat.categories
        are_rising_numbers = levels.dtype.kind in "iuf" and levels.is_monotonic_increasing
        if not are_rising_numbers:
            codes = series.cat.codes.to_numpy(np.int64)
            return StepColumn(codes, codes >= 0, StepKind.COUNT)
    if series.dtype.kind in "iu" and not table.missing_in(column):
        return StepColumn.of_integers(series)
    numbers, is_bad = parse_numbers(table, column)
    if not is_bad.any():
        if table.delimiter and np.nanmax(np.abs(numbers), initial=0) >= EXACT_INTEGER_LIMIT:
            with suppress(ValueError, OverflowError):  # not all are integers
                return StepColumn.of_integers(series.astype("int64[pyarrow]"))
        return StepColumn.of_numbers(numbers)
    are_mostly_numbers = 2 * np.count_nonzero(~np.isnan(numbers)) > len(numbers)
    if are_mostly_numbers:
        raise bad_cell_error(table, column, is_bad, "a finite number")
    return _read_text(table, column)


def _read_text(table: Table, column: Column) -> StepColumn:
    """ISO times, labels that differ only in a number, or dates that sort alike either way."""
    codes, texts = _distinct_texts(table, column)
    iso_times = _parse_times(texts, "ISO8601")
    if not _is_unparsed(texts, iso_times).any():
        return StepColumn.of_times(iso_times).take(codes)

    numbered = texts.str.extract(_NUMBERED_LABEL)
    if numbered["prefix"].nunique() == 1 and numbered["prefix"].count() == texts.count():
        numbers = numbered["number"].to_numpy(np.float64, na_value=np.nan)
        return replace(StepColumn.of_numbers(numbers).take(codes), is_numeric=False)

    readings = [_parse_times(texts, None, day_first) for day_first in (False, True)]
    complete = [StepColumn.of_times(times) for times in readings if times.count() == texts.count()]
    if not complete:
        best = max([iso_times, *readings], key=lambda times: times.count())
        expected = "a number or a time like the others (step_format= gives a time's format)"
        raise bad_cell_error(table, column, _is_unparsed(texts, best)[codes], expected)
    if not np.array_equal(complete[0].ranks(), complete[-1].ranks()):
        raise InputError(
            f"The dates in column {table.title(column)!r}, such as {texts[0]!r}, sort differently "
            f"day first and month first. {_NAME_THE_FORMAT}, or omit `step` if the rows are in "
            "order."
        )
    return replace(complete[0].take(codes), is_guessed=True)


def require_ordered_ties(steps: StepColumn, episode: Ints, title: str) -> None:
    """For rows that had to be sorted, so that the table does not show the order of any ties."""
    is_tied = (steps.values[1:] == steps.values[:-1]) & (episode[1:] == episode[:-1])
    if steps.kind != StepKind.COUNT and is_tied.any():
        raise InputError(
            f"Some rows have the same time in column {title!r}, and the table is not in order of "
            "time. Give step= a second column that orders them, or sort the table. If they are "
            "of different episodes, name the column that tells their episodes apart."
        )


def require_no_reshuffling(steps: StepColumn, episode: Ints, title: str) -> None:
    """Rows that mostly run one way, yet turn back in nearly every episode, were misread.

    `steps` and `episode` are in the table's order, with each episode's rows together.
    """
    is_within_episode = episode[1:] == episode[:-1]
    episode_of_pair = episode[1:][is_within_episode]
    directions = np.sign(np.diff(steps.values))[is_within_episode]
    rises = np.bincount(episode_of_pair, directions > 0)
    falls = np.bincount(episode_of_pair, directions < 0)
    turning = np.count_nonzero((rises > 0) & (falls > 0))
    long_enough = np.count_nonzero(rises + falls > 1)
    # Of rows in random order, half rise, give or take the root of a twelfth of their number.
    pair_count = len(directions)
    is_orderly = abs(rises.sum() - falls.sum()) > pair_count / 3 + 2 * math.sqrt(pair_count)
    if is_orderly and turning > _NEARLY_ALL * long_enough:
        raise InputError(
            f"Sorting by column {title!r} reshuffles {turning:,} of {long_enough:,} episodes, so "
            f"its cells may be dates that were misread. {_NAME_THE_FORMAT}. If they were read "
            "rightly, sort the rows first."
        )
