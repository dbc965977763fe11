"""A column's cells as labels, numbers or flags."""

import re
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow

from mcesid.base.arrays import Bools, Floats, Ints
from mcesid.base.errors import InputError
from mcesid.logs.read.table import Column, Table
from mcesid.spaces.labels import Label, from_cell, identity, is_numeral, plain

_COMMA_DECIMAL = re.compile(r"[+-]?(\d+|[1-9]\d{0,2}(\.\d{3})+)(,\d+)?([eE][+-]?\d+)?")
_COMMA_THOUSANDS = re.compile(r"[+-]?(\d+|[1-9]\d{0,2}(,\d{3})+)(\.\d+)?")
_SPACED_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}([ '\u00a0\u202f\u2019]\d{3})+([.,]\d+)?")
_TRUE_WORDS = {"1", "true", "t", "yes", "y"}
_FALSE_WORDS = {"0", "false", "f", "no", "n"}

# These mean no value among numbers, but may be labels among text.
_NOT_AVAILABLE = {"na", "n/a", "#n/a", "<na>", "null", "?", "."}
# So do these among measurements. Among levels, such as doses, they may stand for 0.
MISSING_MARKERS = {*_NOT_AVAILABLE, "none", "-"}
EXACT_INTEGER_LIMIT = 2**53  # a float holds every whole number below it
_SAMPLED_ROWS = 1000


@dataclass(frozen=True)
class Cells:
    codes: Ints  # into labels; -1 where there is no value
    labels: list[Label]
    is_ordered: bool = False  # the labels are in an order that the user chose


def has_ordered_categories(dtype: Any) -> bool:
    return isinstance(dtype, pd.CategoricalDtype) and bool(dtype.ordered)


def _compact_numeral(text: str) -> str:
    """With an ASCII minus sign, and without spaces or apostrophes between thousands."""
    text = text.strip().replace("\u2212", "-")
    return re.sub(r"[^\d.,+-]", "", text) if _SPACED_THOUSANDS.fullmatch(text) else text


def _standard_numbers(texts: list[str], table: Table, name: Column, is_numeric: bool) -> list[str]:
    """Rewrite a column of numbers that has decimal commas or thousands separators."""
    compact_texts = list(map(_compact_numeral, texts))
    numbers = [text for text in compact_texts if re.search(r"\d", text)]
    may_be_decimal = all(map(_COMMA_DECIMAL.fullmatch, numbers))
    may_be_thousands = all(map(_COMMA_THOUSANDS.fullmatch, numbers))
    if not (may_be_decimal or may_be_thousands):
        return texts
    decimal = table.decimal
    if decimal is None:
        example = next((text for text in numbers if "," in text), None)
        if example is None:
            return compact_texts
        if may_be_decimal and may_be_thousands:
            if table.delimiter not in (",", ";"):
                raise InputError(
                    f"In column {name!r}, {example!r} could have a decimal comma or a thousands "
                    "separator. Say which mark is the decimal one: decimal=',' or decimal='.'."
                )
            decimal = "." if table.delimiter == "," else ","
        elif may_be_thousands:
            decimal = "."
        elif table.delimiter == "," and not is_numeric:
            return texts  # quoted labels such as "2,3"
        else:
            decimal = ","
    if decimal == "," and may_be_decimal:
        return [text.replace(".", "").replace(",", ".") for text in compact_texts]
    return [text.replace(",", "") for text in compact_texts] if may_be_thousands else texts


def _hashable(cell: Any) -> Any:
    return plain(cell) if isinstance(cell, list | np.ndarray) else cell


def distinct_cells(table: Table, column: Column, is_numeric: bool) -> tuple[Ints, list[Label]]:
    """Codes into a column's distinct values, of which those that mean no value are None.

    `is_numeric` says that the column is meant to hold numbers.
    """
    series = table.column(column)
    holds_labels = isinstance(series.dtype, pd.StringDtype | pd.CategoricalDtype)
    if series.dtype.kind == "O" and not holds_labels:
        series = series.astype(object).map(_hashable)
    try:
        codes, distinct = pd.factorize(series, sort=has_ordered_categories(series.dtype))
    except TypeError as error:
        raise InputError(
            f"Column {series.name!r} has a cell that cannot be a label ({error}). Use numbers, "
            "text or tuples."
        ) from None
    values = [plain(value) for value in distinct.tolist()]
    if table.delimiter:
        values = list(map(from_cell, values))
        values = _standard_numbers(values, table, series.name, is_numeric)  # type: ignore[arg-type]
    stated = (identity(plain(label)) for label in table.missing_in(column))
    missing_labels = {"", "nan", "NaN", "NAN", *stated}

    def is_missing(value: Label) -> bool:
        if identity(value) in missing_labels:
            return True
        return is_numeric and str(value).strip().lower() in MISSING_MARKERS

    return codes, [None if is_missing(value) else value for value in values]


def _as_integers(series: "pd.Series[Any]", table: Table) -> Cells | None:
    """The common case of plain whole numbers, without a step in Python for each."""
    if not (table.delimiter or series.dtype.kind in "iuf"):
        return None
    codes, values = pd.factorize(series)
    if series.dtype.kind in "iu":
        return Cells(codes, values.tolist())
    if table.delimiter:
        is_whole = values.str.fullmatch(r"0|-?[1-9][0-9]{0,17}")
    else:
        values = values.astype(np.float64)
        is_whole = (values == np.trunc(values)) & (np.abs(values) < EXACT_INTEGER_LIMIT)
    return Cells(codes, values.astype(np.int64).tolist()) if np.all(is_whole) else None


def _is_text(values: list[Label], table: Table) -> bool:
    """Whether a column's labels are text. In a file, one word among numbers makes them all so."""
    present = [value for value in values if value is not None]
    if table.delimiter:
        return any(isinstance(identity(value), str) for value in present)
    return all(isinstance(value, str) for value in present)


def _is_not_available(value: Label) -> bool:
    return isinstance(value, str) and value.strip().lower() in _NOT_AVAILABLE


def _are_numbers_with_holes(values: list[Label]) -> bool:
    words = [value for value in values if value is not None and not is_numeral(value)]
    return 0 < len(words) < len(values) and all(map(_is_not_available, words))


def read_labels(table: Table, column: Column, as_typed: bool = False) -> Cells:
    """Spellings of one label, such as 3 and "3.0", get one code.

    A mark such as NA among numbers is no value, unless the labels are taken `as_typed`.
    """
    series = table.column(column)
    integers = None if table.missing_in(column) else _as_integers(series, table)
    if integers is not None:
        return integers
    codes, values = distinct_cells(table, column, is_numeric=False)
    is_text = _is_text(values, table)
    if not as_typed and _are_numbers_with_holes(values):
        values = [None if _is_not_available(value) else value for value in values]
        is_text = False
    code_by_key: dict[Hashable, int] = {}
    labels: list[Label] = []
    merged_codes = np.full(len(values) + 1, -1)
    for index, value in enumerate(values):
        if value is None:
            continue
        key = identity(value)
        if is_text:
            # Among text, 1.10 and 1.1 may well be two things.
            key = value.strip() if isinstance(key, float) else str(key)
        if key not in code_by_key:
            code_by_key[key] = len(labels)
            labels.append(value if isinstance(value, tuple) else key)
        merged_codes[index] = code_by_key[key]
    return Cells(merged_codes[codes], labels, has_ordered_categories(series.dtype))


def read_names(table: Table, column: Column) -> Cells:
    """As read_labels, but every kind of space is the same, since nobody can tell them apart."""
    cells = read_labels(table, column)
    has_text = str in set(map(type, cells.labels))
    if not has_text or "".join(map(str, cells.labels)).isascii():
        return cells
    names = [re.sub(r"\s", " ", name) if isinstance(name, str) else name for name in cells.labels]
    merged_codes, labels = pd.factorize(np.fromiter(names, dtype=object))
    return Cells(np.append(merged_codes, -1)[cells.codes], labels.tolist())


def bad_cell_error(table: Table, column: Column, is_bad: Bools, expected: str) -> InputError:
    position = int(is_bad.argmax())
    series = table.column(column)
    cell = plain(series.iloc[position])
    return InputError(
        f"Column {series.name!r} has {cell!r} in {table.describe_row(position)}, "
        f"which is not {expected}. Correct it, or list it in `missing` if it means no value."
    )


def parse_numbers(table: Table, column: Column) -> tuple[Floats, Bools]:
    """The numbers, and where a cell is neither a finite number nor empty."""
    series = table.column(column)
    missing = table.missing_in(column)
    if table.delimiter and table.decimal != "," and not missing:
        with suppress(pyarrow.ArrowInvalid):  # some cell needs a closer look
            series = pd.Series(pyarrow.array(series).cast("float64").to_numpy(zero_copy_only=False))
    if pd.api.types.is_numeric_dtype(series) and not missing:
        numbers = series.to_numpy(dtype=np.float64, na_value=np.nan)
        return numbers, np.isinf(numbers)
    codes, values = distinct_cells(table, column, is_numeric=True)
    cells = pd.Series([*values, None], dtype=object)
    numbers = pd.to_numeric(cells, errors="coerce").to_numpy(dtype=np.float64)
    is_bad = cells.notna().to_numpy() & ~np.isfinite(numbers)
    return numbers[codes], is_bad[codes]


def read_numbers(table: Table, column: Column) -> Floats:
    """NaN where there is no value."""
    numbers, is_bad = parse_numbers(table, column)
    if is_bad.any():
        raise bad_cell_error(table, column, is_bad, "a finite number")
    return numbers


def read_readings(table: Table, column: Column) -> Floats | None:
    """As read_numbers, but None if the column holds text."""
    numbers, is_bad = parse_numbers(table, column)
    return None if is_bad.any() else numbers


def count_real_levels(table: Table, column: Column) -> int:
    """How many distinct values a sample of the rows has, if any is fractional. Otherwise 0."""
    stride = max(len(table.frame) // _SAMPLED_ROWS, 1)
    sample = replace(table, frame=table.frame.iloc[::stride])
    _, values = distinct_cells(sample, column, is_numeric=False)
    levels = set(map(identity, values))
    return len(levels) if any(isinstance(level, float) for level in levels) else 0


@dataclass(frozen=True)
class Flags:
    is_true: Bools
    is_unknown: Bools


def read_flags(table: Table, column: Column, takes_names: bool = False) -> Flags:
    """An empty cell is unknown, unless no cell says false. With `takes_names`, a name is true."""
    cells = read_labels(table, column)
    words = [str(label).lower() for label in cells.labels]
    words.append("na")  # for the code -1
    is_false = np.array([word in _FALSE_WORDS for word in words])
    is_empty = np.array([word in _NOT_AVAILABLE for word in words])
    is_true = np.array([word in _TRUE_WORDS for word in words])
    is_name = ~(is_true | is_false | is_empty)
    if is_name.any() and not takes_names:
        expected = "true, false, 1 or 0 (codes of how episodes end belong in outcome= too)"
        raise bad_cell_error(table, column, is_name[cells.codes], expected)
    return Flags((is_true | is_name)[cells.codes], (is_empty & is_false.any())[cells.codes])
