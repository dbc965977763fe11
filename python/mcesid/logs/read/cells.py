"""A column's cells as labels, numbers or flags."""

import re
import unicodedata
from collections.abc import Collection, Hashable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow

from mcesid.base.arrays import Bools, Floats, Ints
from mcesid.base.errors import InputError, warn
from mcesid.logs.read.table import Column, Table
from mcesid.spaces.labels import Label, from_cell, identity, plain

_COMMA_DECIMAL = re.compile(r"[+-]?(\d+|[1-9]\d{0,2}(\.\d{3})+)(,\d+)?([eE][+-]?\d+)?")
_COMMA_THOUSANDS = re.compile(r"[+-]?(\d+|[1-9]\d{0,2}(,\d{3})+)(\.\d+)?")
_SPACED_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}([ '\u00a0\u202f\u2019]\d{3})+([.,]\d+)?")
_FLAGS = dict.fromkeys(("1", "true", "t", "yes", "y"), True) | dict.fromkeys(
    ("0", "false", "f", "no", "n"), False
)


MISSING_MARKS = {"na", "n/a", "#n/a", "null", "none", "-", "?", "."}
_PROBED_ROWS = 1000
_RARE_SPELLING = 10  # times fewer uses


@dataclass(frozen=True)
class Cells:
    codes: Ints  # into labels; -1 where there is no value
    labels: list[Label]
    is_ordered: bool = False  # the labels are in an order that the user chose


def _standard_numbers(texts: list[str], table: Table, name: Column, is_number: bool) -> list[str]:
    """Rewrite a column of numbers that has decimal commas or thousands separators."""
    tight = [
        re.sub(r"[^\d.,+-]", "", text) if _SPACED_THOUSANDS.fullmatch(text) else text
        for text in (text.strip().replace("\u2212", "-") for text in texts)
    ]
    numbers = [text for text in tight if re.search(r"\d", text)]
    as_decimal = all(map(_COMMA_DECIMAL.fullmatch, numbers))
    as_thousands = all(map(_COMMA_THOUSANDS.fullmatch, numbers))
    if not (as_decimal or as_thousands):
        return texts
    with_comma = [text for text in numbers if "," in text]
    decimal = table.decimal
    if decimal is None:
        if not with_comma:
            return tight
        if as_decimal and as_thousands and table.delimiter not in (",", ";"):
            raise InputError(
                f"In column {name!r}, {with_comma[0]!r} could have a decimal comma or a thousands "
                "separator. Say which mark is the decimal one: decimal=',' or decimal='.'."
            )
        if table.delimiter == "," and not as_thousands and not is_number:
            return texts  # quoted labels such as "2,3"
        decimal = "." if as_thousands and (table.delimiter == "," or not as_decimal) else ","
    if decimal == "," and as_decimal:
        return [text.replace(".", "").replace(",", ".") for text in tight]
    return [text.replace(",", "") for text in tight] if as_thousands else texts


def distinct_cells(
    table: Table, column: Column, missing: Collection[Label], is_number: bool
) -> tuple[Ints, list[Label]]:
    """Codes into a column's distinct values, of which those that mean no value are None."""
    series = table.column(column)
    if series.dtype.kind == "O" and not isinstance(
        series.dtype, pd.StringDtype | pd.CategoricalDtype
    ):
        series = series.astype(object).map(
            lambda cell: plain(cell) if isinstance(cell, list | np.ndarray) else cell
        )
    is_ordered = isinstance(series.dtype, pd.CategoricalDtype) and series.cat.ordered
    try:
        codes, distinct = pd.factorize(series, sort=bool(is_ordered))
    except TypeError as error:
        raise InputError(
            f"Column {series.name!r} has a cell that cannot be a label ({error}). Use numbers, "
            "text or tuples."
        ) from None
    values = [plain(value) for value in distinct.tolist()]
    if table.delimiter:
        values = list(map(from_cell, values))
        values = _standard_numbers(values, table, series.name, is_number)  # type: ignore[arg-type]
    absent = {"", "nan", "NaN", "NAN", *(identity(plain(label)) for label in missing)}
    marks = MISSING_MARKS if is_number else set()
    return codes, [
        None if identity(value) in absent or str(value).strip().lower() in marks else value
        for value in values
    ]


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
        is_whole = (values == np.trunc(values)) & (np.abs(values) < 2**53)
    return Cells(codes, values.astype(np.int64).tolist()) if np.all(is_whole) else None


def warn_of_lookalikes(cells: Cells, title: str) -> None:
    """A rare label that differs from a common one only as typing does."""
    labels, codes = cells.labels, cells.codes
    if not all(isinstance(label, str) for label in labels):
        return
    uses = np.bincount(codes[codes >= 0], minlength=len(labels))
    commonest: dict[str, int] = {}
    for code in np.argsort(-uses, kind="stable").tolist():
        folded = (
            " ".join(unicodedata.normalize("NFKC", labels[code]).split()).casefold().rstrip(".")
        )
        other = commonest.setdefault(folded, code)
        if (
            len(folded) > 2
            and _RARE_SPELLING * uses[code] <= uses[other]
            and folded not in MISSING_MARKS
        ):
            warn(
                f"Column {title!r} has both {labels[other]!r} and {labels[code]!r}, which are "
                "kept apart. If they mean the same, spell them alike."
            )
            return


def read_labels(table: Table, column: Column, missing: Collection[Label]) -> Cells:
    if not missing and (integers := _as_integers(table.column(column), table)):
        return integers
    codes, values = distinct_cells(table, column, missing, is_number=False)
    present = [value for value in values if value is not None]
    is_text = all(isinstance(value, str) for value in present)
    if table.delimiter:
        is_text = any(isinstance(identity(value), str) for value in present)
    positions: dict[Hashable, int] = {}
    labels: list[Label] = []
    recoded = np.full(len(values) + 1, -1)
    for index, value in enumerate(values):
        if value is None:
            continue
        key = identity(value)
        if is_text:
            # Among text, 1.10 and 1.1 may well be two things.
            key = value.strip() if isinstance(key, float) else str(key)
        if key not in positions:
            positions[key] = len(labels)
            labels.append(value if isinstance(value, tuple) else key)
        recoded[index] = positions[key]
    dtype = table.column(column).dtype
    return Cells(
        recoded[codes], labels, isinstance(dtype, pd.CategoricalDtype) and bool(dtype.ordered)
    )


def read_names(table: Table, column: Column, missing: Collection[Label]) -> Cells:
    """As read_labels, but every kind of space is the same, since nobody can tell them apart."""
    cells = read_labels(table, column, missing)
    if str not in set(map(type, cells.labels)) or "".join(map(str, cells.labels)).isascii():
        return cells
    spelt = [re.sub(r"\s", " ", own) if isinstance(own, str) else own for own in cells.labels]
    codes, labels = pd.factorize(np.fromiter(spelt, dtype=object))
    return Cells(np.append(codes, -1)[cells.codes], labels.tolist())


def refusal(table: Table, column: Column, is_bad: Bools, expected: str) -> InputError:
    position = int(is_bad.argmax())
    series = table.column(column)
    return InputError(
        f"Column {series.name!r} has {plain(series.iloc[position])!r} in {table.place(position)}, "
        f"which is not {expected}. Correct it, or list it in `missing` if it means no value."
    )


def numbers_and_faults(
    table: Table, column: Column, missing: Collection[Label]
) -> tuple[Floats, Bools]:
    """The numbers, and where a cell is neither a finite number nor empty."""
    series = table.column(column)
    if table.delimiter and table.decimal != "," and not missing:
        with suppress(pyarrow.ArrowInvalid):  # some cell needs a closer look
            series = pd.Series(pyarrow.array(series).cast("float64").to_numpy(zero_copy_only=False))
    if pd.api.types.is_numeric_dtype(series) and not missing:
        numbers = series.to_numpy(dtype=np.float64, na_value=np.nan)
        return numbers, np.isinf(numbers)
    codes, values = distinct_cells(table, column, missing, is_number=True)
    cells = pd.Series([*values, None], dtype=object)
    parsed = pd.to_numeric(cells, errors="coerce").to_numpy(dtype=np.float64)
    return parsed[codes], (cells.notna().to_numpy() & ~np.isfinite(parsed))[codes]


def read_numbers(table: Table, column: Column, missing: Collection[Label]) -> Floats:
    """NaN where there is no value."""
    numbers, is_bad = numbers_and_faults(table, column, missing)
    if is_bad.any():
        raise refusal(table, column, is_bad, "a finite number")
    return numbers


def real_levels(table: Table, column: Column, missing: Collection[Label]) -> int:
    """How many numbers a sample of the rows has, if any is fractional. Otherwise 0."""
    sample = replace(table, frame=table.frame.iloc[:: max(len(table.frame) // _PROBED_ROWS, 1)])
    values = {
        identity(value) for value in distinct_cells(sample, column, missing, is_number=False)[1]
    }
    return len(values) if any(isinstance(value, float) for value in values) else 0


def read_readings(table: Table, column: Column, missing: Collection[Label]) -> Floats | None:
    """As read_numbers, but None if the column holds text."""
    numbers, is_bad = numbers_and_faults(table, column, missing)
    return None if is_bad.any() else numbers


def read_flags(table: Table, column: Column, missing: Collection[Label]) -> Bools:
    cells = read_labels(table, column, missing)
    flags = [*(_FLAGS.get(str(label).lower()) for label in cells.labels), False]
    is_bad = np.array([flag is None for flag in flags])[cells.codes]
    if is_bad.any():
        raise refusal(table, column, is_bad, "true, false, 1 or 0")
    return np.array(flags, dtype=bool)[cells.codes]
