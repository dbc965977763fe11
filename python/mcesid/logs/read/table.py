"""Files to tables: finding the delimiter and the header, and naming columns."""

import bz2
import csv
import gzip
import io
import operator
import re
import zlib
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow

from mcesid.base.errors import InputError, listing, warn
from mcesid.logs.read.matlab import read_matlab
from mcesid.logs.read.parquet import ParquetDataset, ParquetSource, is_parquet, to_frame
from mcesid.spaces.labels import from_cell

Column = str | int
"""A column of a table, by its name or by its position from 0."""

_SPACES = " "
_DELIMITERS = ("\t", ";", ",", "|", _SPACES)
_OTHER_FORMATS = {".xls", ".xlsx", ".ods", ".npz", ".json", ".jsonl", ".zip", ".xz", ".zst"}
_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open}
_PREVIEW_LINES = 200
_WITH_COMMA = re.compile(r"[+-]?(\d+|\d{1,3}(\.\d{3})+),\d+")
_TOTALS = {"total", "totals", "grand total", "sum"}
_NUMBER = re.compile(r"[+-]?(\d[\d.,]*|[.,]\d+)([eE][+-]?\d+)?|nan", re.IGNORECASE)


@dataclass(frozen=True)
class FileOptions:
    delimiter: str | None = None
    header: bool | None = None
    decimal: str | None = None
    encoding: str = "utf-8-sig"


@dataclass(frozen=True)
class Table:
    """The frame's index is the line number for text files, and the position otherwise."""

    frame: pd.DataFrame
    delimiter: str | None = None  # set when the cells are text from a file
    decimal: str | None = None

    @classmethod
    def from_frame(cls, frame: Any) -> "Table":
        if hasattr(frame, "to_arrow"):
            frame = frame.to_arrow()
        if hasattr(frame, "to_pandas"):
            frame = to_frame(frame) if isinstance(frame, pyarrow.Table) else frame.to_pandas()
        try:
            frame = pd.DataFrame(frame)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"Expected a data frame or a mapping of equally long columns ({error}). "
                "For a file, use read_logs."
            ) from None
        # Named index levels go last, so that the columns keep their positions.
        levels = [name for name in frame.index.names if name is not None and name not in frame]
        if levels:
            frame = frame.reset_index(levels)[[*frame.columns, *levels]]
        return cls(frame.reset_index(drop=True))

    def place(self, position: int) -> str:
        return f"{'line' if self.delimiter else 'row'} {self.frame.index[position]}"

    def locate(self, column: Column) -> int:
        if not isinstance(column, Hashable):
            raise InputError(f"A column is given by its name or position, not by {column!r}.")
        names = list(self.frame.columns)
        exact = [index for index, name in enumerate(names) if name == column]
        alike = [index for index, name in enumerate(names) if fold_name(name) == fold_name(column)]
        position = _position(column)
        if isinstance(column, Integral) and not exact:
            alike = []
        if len(exact or alike) > 1:
            raise InputError(
                f"Several columns are named {column!r}. Give a position: {listing(exact or alike)}."
            )
        if exact or alike:
            return (exact or alike)[0]
        if position is not None and -len(names) <= position < len(names):
            return position % len(names)
        raise InputError(
            f"There is no column {column!r}. The columns are {listing(names, 60)}; "
            "give one by name, or by position from 0."
        )

    def column(self, column: Column) -> "pd.Series[Any]":
        return self.frame.iloc[:, self.locate(column)]

    def title(self, column: Column) -> str:
        name = self.column(column).name
        return f"column {name}" if isinstance(name, Integral) else str(name)

    def stacked(self, columns: Sequence[Column]) -> "Table":
        """Several columns end to end, under the first one's name."""
        parts = [self.column(column) for column in columns]
        return replace(self, frame=pd.concat(parts).to_frame(str(parts[0].name)))


def fold_name(name: object) -> str:
    return " ".join(str(name).split()).casefold()


def _position(column: Column) -> int | None:
    if isinstance(column, Integral) or re.fullmatch(r"\d+", str(column)):
        return int(column)
    return None


def read_table(
    path: ParquetSource,
    wanted: Sequence[Column],
    options: FileOptions,
    may_be_empty: Sequence[Column],
) -> Table:
    """`wanted` helps to find the header. A line may omit a last column that `may_be_empty`."""
    if is_parquet(path):
        return Table.from_frame(ParquetDataset.open(path).whole())
    suffix = Path(path).suffix.lower()  # type: ignore[arg-type]
    if suffix == ".mat":
        return Table(read_matlab(path, wanted))
    if suffix in _OTHER_FORMATS:
        raise InputError(
            f"{path} is a {suffix} file. Save it as CSV or Parquet, or load it yourself and use "
            "Logs.from_frame."
        )
    try:
        with _OPENERS.get(suffix, open)(path, "rt", encoding=options.encoding) as file:
            text = file.read()
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"{path} is not {options.encoding.removesuffix('-sig')} text ({error}). Save it as "
            "UTF-8, or give its encoding, such as encoding='cp1252' or 'utf-16'."
        ) from None
    except (OSError, ValueError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read {path}: {cause}. Check the path and the file.") from error
    try:
        return _parse(re.sub(r"\r\n?", "\n", text), wanted, options, may_be_empty)
    except (pd.errors.ParserError, csv.Error) as error:
        cause = str(error).strip().removeprefix("Error tokenizing data. C error: ")
        raise InputError(
            f"{path} is not a regular table: {cause}. Mend that line, quote cells that hold the "
            "delimiter, or give the delimiter option."
        ) from None


def _split(line: str, delimiter: str) -> list[str]:
    if delimiter == _SPACES:
        line = line.replace("\t", " ").strip()
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    return [from_cell(cell.strip()) for cell in cells]


def _filled(cells: list[str]) -> int:
    return sum(map(bool, cells))


def _comment_test(lines: list[str], delimiter: str) -> Callable[[str], bool]:
    """A line that begins with "# " is a comment, unless its other cells are like the table's."""

    def form(line: str) -> tuple[bool, ...]:
        return tuple(not own or bool(_NUMBER.fullmatch(own)) for own in _split(line, delimiter)[1:])

    forms = [form(line) for line in lines if line.strip() and not line.startswith("# ")]
    usual = max(set(forms), key=forms.count, default=())

    def is_comment(line: str) -> bool:
        if not line.startswith("# "):
            return False
        own = form(line)
        is_alike = len(own) == len(usual) and all(map(operator.ge, own, usual))
        return delimiter == _SPACES or not is_alike or not (any(usual) or line[2:3].isdigit())

    return is_comment


def _choose_delimiter(lines: list[str], names: set[str]) -> str:
    """The one that exposes the most wanted names, and then the first to split most lines."""

    def merit(delimiter: str) -> tuple[int, bool]:
        rows = [_split(line, delimiter) for line in lines if line.strip()]
        found = max(len(names & set(map(fold_name, row))) for row in rows)
        return found, 2 * sum(_filled(row) > 1 for row in rows) >= len(rows)

    best = max(_DELIMITERS, key=merit)
    if best == _SPACES and not any(_NUMBER.fullmatch(w) for w in " ".join(lines).split()):
        return best if merit(best)[0] > merit(",")[0] else ","
    return best if merit(best)[1] or merit(best)[0] > 1 else ","


def _find_start(rows: list[list[str]], names: set[str], header: bool | None) -> tuple[int, bool]:
    """The table's first line, below any title, and whether it is a header."""
    found = [len(names & set(map(fold_name, row))) for row in rows]
    if header is not False and max(found) > 0:
        named = [index for index, count in enumerate(found) if count == max(found)]
        return max(named, key=lambda index: _filled(rows[index])), True
    widths = sorted(_filled(row) for row in rows if any(row))
    usual = widths[len(widths) // 2]
    start = next(index for index, row in enumerate(rows) if _filled(row) >= usual)
    numeric = [[bool(_NUMBER.fullmatch(cell)) for cell in row if cell] for row in rows]
    # Lines of data just above it may have empty cells; a title does not start with a number.
    while start > 0 and numeric[start - 1][:1] == [True]:
        start -= 1
    if start > 0 and any(numeric[start]) and _filled(rows[start - 1]) == usual - 1 > 1:
        start -= 1  # a header that leaves an index column unnamed
    if header is not None:
        return start, header
    below = [row for row in rows[start + 1 :] if any(row)]
    others = [row for row in below if row != rows[start]]  # joined files repeat their header
    if rows[start] == [str(index) for index in range(len(rows[start]))] and len(rows[start]) > 2:
        raise _header_doubt(rows[start], start)
    for index, cell in enumerate(rows[start]):
        cells = [row[index] for row in others if index < len(row) and row[index]]
        if cell and not _NUMBER.fullmatch(cell) and cells and all(map(_NUMBER.fullmatch, cells)):
            return start, True
    repeats = all(
        any(row[index : index + 1] == [cell] for row in below)
        for index, cell in enumerate(rows[start])
    )
    if any(numeric[start]) or repeats:
        return start, False
    if names:
        return start, True
    raise _header_doubt(rows[start], start)


def _header_doubt(row: list[str], index: int) -> InputError:
    return InputError(
        f"Line {index + 1} ({listing(row)}) could be a header or data. Say which with "
        "header=True or header=False (--header or --no-header)."
    )


def _parse(
    text: str, wanted: Sequence[Column], options: FileOptions, may_be_empty: Sequence[Column]
) -> Table:
    lines = text.split("\n", _PREVIEW_LINES)[:_PREVIEW_LINES]
    if "\0" in text or not any(re.search(r"\w", line) for line in lines):
        raise InputError(
            "The file is empty or is not text. Give a table in UTF-8, or its encoding option."
        )
    if options.delimiter is not None and len(options.delimiter) != 1:
        raise InputError(f"delimiter must be one character, not {options.delimiter!r}.")
    names = {fold_name(column) for column in wanted if _position(column) is None}
    delimiter = options.delimiter or _choose_delimiter(lines, names)
    is_comment = _comment_test(lines, delimiter)
    rows = [[] if is_comment(line) else _split(line, delimiter) for line in lines]
    if not any(map(any, rows)):
        raise InputError("The file holds only comments. Give a table with a row an observation.")
    start, has_header = _find_start(rows, names, options.header)

    first_line = start + has_header
    width = max(map(len, rows[start:]))
    body = "\n" * first_line + "".join(text.split("\n", first_line)[first_line:])
    if "#" in body:
        body = re.sub(r"(?m)^# .*$", lambda line: "" if is_comment(line[0]) else line[0], body)
    # One spare column tells a trailing delimiter from a line with too many cells.
    frame = pd.read_csv(
        io.StringIO(delimiter.join("x" * (width + 1)) + "\n" + body),
        sep=r"\s+" if delimiter == _SPACES else delimiter,
        dtype=str,
        na_values=[""],
        keep_default_na=False,
        skipinitialspace=True,
        skip_blank_lines=False,
        low_memory=False,
    )
    frame.index += 1
    frame = frame.dropna(how="all")
    header = rows[start] if has_header else []
    width = len(header) if has_header else width
    surplus = frame.iloc[:, width:].notna().any(axis=1)
    if surplus.any():
        raise pd.errors.ParserError(f"line {surplus.idxmax()} has more than {width} cells")
    frame = frame.iloc[:, :width].set_axis(header or range(width), axis=1)
    if has_header:
        # Files joined end to end repeat their header.
        repeated = [frame.iloc[:, index] == name for index, name in enumerate(header) if name]
        if len(repeated) > 1:
            frame = frame[~pd.concat(repeated, axis=1).all(axis=1)]
    # In a file with decimal commas, 1.000 is a thousand even in a column that has no comma.
    has_commas = delimiter == ";" and any(
        _WITH_COMMA.fullmatch(cell) for row in rows[first_line:] for cell in row
    )
    table = Table(
        _without_totals(frame), delimiter, options.decimal or ("," if has_commas else None)
    )
    if delimiter == _SPACES:
        _require_aligned(table, text, may_be_empty)
    return table


def _without_totals(frame: pd.DataFrame) -> pd.DataFrame:
    if (
        len(frame) < 3
        or fold_name(label := frame.iloc[-1, 0]) not in _TOTALS
        or (frame.iloc[:-1, 0] == label).any()
    ):
        return frame
    warn(f"Line {frame.index[-1]} begins with {label!r}, and is left out as a row of totals.")
    return frame.iloc[:-1]


def _require_aligned(table: Table, text: str, may_be_empty: Sequence[Column]) -> None:
    """Spaces cannot show an empty cell, so the cells after one would slide left unnoticed."""
    frame = table.frame
    is_short = frame.iloc[:, -1].isna()
    if not is_short.any():
        return
    lines = text.split("\n")
    full = [lines[number - 1] for number in frame.index[~is_short]]
    may_omit = frame.shape[1] - 1 in map(table.locate, may_be_empty)
    # Where the last cell but one ends, on lines that have every cell.
    widest = max((len(line.rstrip().rsplit(None, 1)[0]) for line in full), default=0)
    for number in frame.index[is_short]:
        line = lines[number - 1].rstrip()
        has_hole = "  " in line and len(line) > widest
        if has_hole or not may_omit or len(line.split()) < frame.shape[1] - 1:
            raise pd.errors.ParserError(
                f"line {number} has fewer than {frame.shape[1]} cells, and spaces do not show "
                "which is empty (write NaN in it)"
            )
