"""The step column: numbers, dates or ordered labels that put an episode's rows in order."""

import math
import re
import warnings
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from mcesid.base.arrays import AnyArray, Bools, Floats, Ints
from mcesid.base.errors import InputError, warn
from mcesid.logs.columns import combinations
from mcesid.logs.read.cells import distinct_cells, numbers_and_faults, refusal
from mcesid.logs.read.table import Column, Table
from mcesid.spaces.labels import Label

_NUMBERED = re.compile(r"([^\W\d]+[ _-]?)(\d+)")  # such as V1, or "wave 2"
NANOSECONDS_A_DAY = 86_400 * 10**9

_NAME_THE_FORMAT = (
    "Give their format as step_format= (--step-format), such as '%d/%m/%Y' or '%b-%y'"
)


@dataclass(frozen=True)
class Steps:
    """`kind` is "count" for whole numbers, "date" for nanoseconds by the calendar, or "time"."""

    values: AnyArray
    is_present: Bools
    kind: str
    is_guessed: bool = False  # the cells could have been meant in another order

    @classmethod
    def of_numbers(cls, numbers: Floats) -> "Steps":
        is_present, numbers = ~np.isnan(numbers), np.nan_to_num(numbers)
        if (numbers == np.round(numbers)).all() and (np.abs(numbers) < 2**53).all():
            return cls(numbers.astype(np.int64), is_present, "count")
        return cls(numbers, is_present, "time", is_guessed=True)

    @classmethod
    def of_times(cls, times: "pd.Series[Any]") -> "Steps":
        is_span = times.dtype.kind == "m"
        index: Any = pd.TimedeltaIndex(times) if is_span else pd.DatetimeIndex(times)
        ticks = int(np.timedelta64(1, index.unit) // np.timedelta64(1, "ns"))
        is_present = ~index.isna()
        values = np.where(is_present, index.asi8, 0)
        if int(np.abs(values).max(initial=0)) * ticks >= 2**63:  # too far from 1970 for nanoseconds
            return cls(values * (ticks / NANOSECONDS_A_DAY), is_present, "time")
        return cls(values * ticks, is_present, "time" if is_span else "date")

    def take(self, rows: Ints) -> "Steps":
        return replace(self, values=self.values[rows], is_present=self.is_present[rows])

    def as_floats(self) -> Floats:
        """Dates in days."""
        scale = NANOSECONDS_A_DAY if self.kind == "date" else 1
        return np.where(self.is_present, self.values / scale, np.nan)


def read_steps(
    table: Table, columns: list[Column], missing: Collection[Label], pattern: str | None
) -> Steps:
    if pattern is not None:
        return _formatted(table, columns, missing, pattern)
    parts = [_one_column(table, column, missing) for column in columns]
    if len(parts) == 1:
        return parts[0]
    codes = [np.where(own.is_present, pd.factorize(own.values, sort=True)[0], -1) for own in parts]
    ranks = combinations(codes)[1]
    return Steps(ranks, ranks >= 0, "time")


def _texts(
    table: Table, column: Column, missing: Collection[Label]
) -> tuple[Ints, "pd.Series[Any]"]:
    """Codes into the distinct cells as they were typed, of which the last is no value."""
    as_typed = replace(table, delimiter=None)
    codes, values = distinct_cells(as_typed, column, missing, is_number=True)
    texts = [None if value is None else str(value).strip() for value in [*values, None]]
    return codes, pd.Series(texts, dtype="string")


def _formatted(
    table: Table, columns: list[Column], missing: Collection[Label], pattern: str
) -> Steps:
    if len(columns) == 1 and table.column(columns[0]).dtype.kind == "M":
        return Steps.of_times(table.column(columns[0]))
    (codes, texts), *others = (_texts(table, column, missing) for column in columns)
    for other_codes, other_texts in others:
        joined = texts.take(codes).array + " " + other_texts.take(other_codes).array
        codes, texts = np.arange(len(codes)), pd.Series(joined)
    try:
        times = _as_times(texts, pattern)
    except ValueError as error:
        raise InputError(f"step_format is not a strptime format ({error}).") from None
    if (is_bad := (times.isna() & texts.notna()).to_numpy()[codes]).any():
        raise refusal(table, columns[0], is_bad, f"a time in the step_format {pattern!r}")
    return Steps.of_times(times).take(codes)


def _one_column(table: Table, column: Column, missing: Collection[Label]) -> Steps:
    series = table.column(column)
    if isinstance(series.dtype, pd.PeriodDtype):
        return Steps.of_times(series.dt.start_time)
    if series.dtype.kind in "mM":
        return Steps.of_times(series)
    if isinstance(series.dtype, pd.CategoricalDtype) and series.cat.ordered:
        levels = series.cat.categories
        if not (levels.dtype.kind in "iuf" and levels.is_monotonic_increasing):
            codes = series.cat.codes.to_numpy(np.int64)
            return Steps(codes, codes >= 0, "count")
    if series.dtype.kind in "iu" and not missing:
        return _of_integers(series)
    numbers, is_bad = numbers_and_faults(table, column, missing)
    if not is_bad.any():
        if table.delimiter and np.nanmax(np.abs(numbers), initial=0) >= 2**53:
            with suppress(ValueError, OverflowError):  # not all are integers
                return _of_integers(series.astype("int64[pyarrow]"))
        return Steps.of_numbers(numbers)
    if 2 * np.count_nonzero(~np.isnan(numbers)) > len(numbers):
        raise refusal(table, column, is_bad, "a finite number")
    return _of_text(table, column, missing)


def _of_integers(series: "pd.Series[Any]") -> Steps:
    values = series.to_numpy(np.int64, na_value=0)
    are_stamps = max(-int(values.min(initial=0)), int(values.max(initial=0))) >= 2**53
    return Steps(values, series.notna().to_numpy(), "time" if are_stamps else "count")


def _of_text(table: Table, column: Column, missing: Collection[Label]) -> Steps:
    codes, texts = _texts(table, column, missing)
    if not ((times := _as_times(texts, "ISO8601")).isna() & texts.notna()).any():
        return Steps.of_times(times).take(codes)
    numbered = texts.str.extract(f"^{_NUMBERED.pattern}$")
    if numbered[0].nunique() == 1 and numbered[0].count() == texts.count():
        return Steps.of_numbers(numbered[1].to_numpy(np.float64, na_value=np.nan)).take(codes)
    readings = [_as_times(texts, None, day_first) for day_first in (False, True)]
    whole = [Steps.of_times(own) for own in readings if own.count() == texts.count()]
    if not whole:
        best = max([times, *readings], key=lambda own: own.count())
        is_bad = (best.isna() & texts.notna()).to_numpy()[codes]
        expected = "a number or a time like the others (step_format= gives a time's format)"
        raise refusal(table, column, is_bad, expected)
    ranks = [pd.factorize(own.values, sort=True)[0] for own in whole]
    if not np.array_equal(ranks[0], ranks[-1]):
        raise InputError(
            f"The dates in column {table.title(column)!r}, such as {texts[0]!r}, sort differently "
            f"day first and month first. {_NAME_THE_FORMAT}, or omit `step` if the rows are in "
            "order."
        )
    return replace(whole[0].take(codes), is_guessed=True)


def _as_times(
    texts: "pd.Series[Any]", pattern: str | None, day_first: bool = False
) -> "pd.Series[Any]":
    # pandas warns about a reading that does not suit; the caller compares the readings.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return pd.to_datetime(texts, format=pattern, dayfirst=day_first, errors="coerce", utc=True)


def doubt_a_reshuffle(steps: Steps, episode: Ints, title: str) -> None:
    """Rows that mostly run one way, yet turn back in nearly every episode, were misread.

    `steps` and `episode` are in the table's order, with each episode's rows together.
    """
    is_link = episode[1:] == episode[:-1]
    owners, moves = episode[1:][is_link], np.sign(np.diff(steps.values))[is_link]
    rises, falls = (np.bincount(owners, moves == sign) for sign in (1, -1))
    turning, long_enough = np.count_nonzero(rises * falls), np.count_nonzero(rises + falls > 1)
    # Of rows in random order, half rise, give or take the root of a twelfth of their number.
    is_orderly = abs(rises.sum() - falls.sum()) > len(moves) / 3 + 2 * math.sqrt(len(moves))
    if is_orderly and turning > 0.9 * long_enough:
        warn(
            f"Sorting by column {title!r} reshuffles {turning:,} of {long_enough:,} episodes, so "
            f"its cells may be dates that were misread. {_NAME_THE_FORMAT}. If they were read "
            "rightly, sort the rows first."
        )
