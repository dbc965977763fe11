"""A table whose columns go by name or position, from a frame or from a file of any format."""

import csv
import os
import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Integral
from operator import length_hint
from typing import Any

import pandas as pd
import pyarrow

from mcesid.base.checks import require_memory
from mcesid.base.errors import InputError, listing
from mcesid.logs.read.matlab import read_matlab
from mcesid.logs.read.opening import opened
from mcesid.logs.read.parquet import ParquetDataset, ParquetSource, is_parquet, to_frame
from mcesid.logs.read.spreadsheets import SHEET_DELIMITER, SPREADSHEET_ENGINES, sheet_as_text
from mcesid.logs.read.text import parse_cells, read_text, require_aligned
from mcesid.logs.read.text_layout import SPACES, find_layout
from mcesid.logs.read.typed_files import TYPED_READERS
from mcesid.spaces.labels import Label, fold_name

Column = str | int
"""A column of a table, by its name or by its position from 0."""

UNREAD_SUFFIXES = {".npy", ".npz", ".pkl", ".pickle", ".h5", ".hdf5", ".rds", ".rda", ".rdata"}
UNREAD_SUFFIXES |= {".db", ".sqlite", ".xlsb", ".numbers", ".zst", ".7z", ".tar", ".tgz"}


@dataclass(frozen=True)
class FileOptions:
    delimiter: str | None = None
    header: bool | None = None
    decimal: str | None = None
    encoding: str = "utf-8-sig"
    sheet: str | None = None


@dataclass(frozen=True)
class Table:
    """The frame's index is the line number for text files, and the position otherwise."""

    frame: pd.DataFrame
    delimiter: str | None = None  # set when the cells are text from a file
    decimal: str | None = None
    # By position: the labels that mean no value.
    missing: Mapping[int, Sequence[Label]] = field(default_factory=dict)

    @classmethod
    def from_frame(cls, frame: Any) -> "Table":
        if hasattr(frame, "to_arrow"):
            frame = frame.to_arrow()
        if hasattr(frame, "to_pandas"):
            frame = to_frame(frame) if isinstance(frame, pyarrow.Table) else frame.to_pandas()
        if isinstance(frame, Mapping):
            cells = sum(map(length_hint, frame.values()))
            require_memory(8 * cells, f"A table of {cells:,} cells", "Give it in parts.")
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

    def describe_row(self, position: int) -> str:
        """A row, as a user would look for it."""
        noun = "line" if self.delimiter else "row"
        return f"{noun} {self.frame.index[position]}"

    @cached_property
    def _positions_by_name(self) -> dict[Hashable, list[int]]:
        positions: dict[Hashable, list[int]] = {}
        for position, name in enumerate(self.frame.columns):
            positions.setdefault(name, []).append(position)
        return positions

    def locate(self, column: Column) -> int:
        """The position of the column of that exact name, else in any case, else of that number."""
        if not isinstance(column, Hashable):
            raise InputError(f"A column is given by its name or position, not by {column!r}.")
        names = self.frame.columns
        matches = self._positions_by_name.get(column, [])
        if not matches and not isinstance(column, Integral):
            folded = fold_name(column)
            matches = [index for index, name in enumerate(names) if fold_name(name) == folded]
        if len(matches) > 1:
            raise InputError(
                f"Several columns are named {column!r}. Give a position: {listing(matches)}."
            )
        if matches:
            return matches[0]
        position = as_position(column)
        if position is not None and -len(names) <= position < len(names):
            return position % len(names)
        raise InputError(
            f"There is no column {column!r}. The columns are {listing(names, 60)}; "
            "give one by name, or by position from 0."
        )

    def column(self, column: Column) -> "pd.Series[Any]":
        return self.frame.iloc[:, self.locate(column)]

    def missing_in(self, column: Column) -> Sequence[Label]:
        return self.missing.get(self.locate(column), ())

    def title(self, column: Column) -> str:
        name = self.column(column).name
        return f"column {name}" if isinstance(name, Integral) else str(name)

    def alone(self, position: int) -> "Table":
        """One column as it was typed, under a title that cannot be taken for a position."""
        frame = self.frame.iloc[:, [position]].set_axis([str(self.frame.columns[position])], axis=1)
        return replace(self, frame=frame, missing={})

    def stacked(self, columns: Sequence[Column]) -> "Table":
        """Several columns end to end, under the first one's name."""
        parts = [self.column(column) for column in columns]
        frame = pd.concat(parts).to_frame(str(parts[0].name))
        return replace(self, frame=frame, missing={0: self.missing_in(columns[0])})


def as_position(column: Column) -> int | None:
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
        return Table.from_frame(ParquetDataset.open(path).read())
    if not isinstance(path, str | os.PathLike):
        raise InputError(
            f"path must name a file, and is a {type(path).__name__}. For a table in memory, use "
            "Logs.from_frame."
        )
    wanted_names = {fold_name(column) for column in wanted if as_position(column) is None}
    with opened(path) as (stream, suffix):
        if suffix in UNREAD_SUFFIXES:
            raise InputError(
                f"{path} is a {suffix} file. Save it as CSV or Parquet, or load it yourself and "
                "use Logs.from_frame."
            )
        if suffix == ".mat":
            return Table(read_matlab(stream, path, wanted))
        if suffix in TYPED_READERS:
            return Table.from_frame(TYPED_READERS[suffix](stream, options.encoding))
        if suffix in SPREADSHEET_ENGINES:
            text = sheet_as_text(stream, suffix, options.sheet, wanted_names, options.decimal)
            options = replace(options, delimiter=SHEET_DELIMITER)
        else:
            text = read_text(stream, path, options.encoding)
    try:
        return _parse_text(text, wanted_names, options, may_be_empty)
    except (pd.errors.ParserError, csv.Error) as error:
        cause = str(error).strip().removeprefix("Error tokenizing data. C error: ")
        raise InputError(
            f"{path} is not a regular table: {cause}. Mend that line, quote cells that hold the "
            "delimiter, or give the delimiter option."
        ) from None


def _parse_text(
    text: str, wanted_names: set[str], options: FileOptions, may_be_empty: Sequence[Column]
) -> Table:
    layout = find_layout(text, wanted_names, options.delimiter, options.header)
    frame = parse_cells(text, layout)
    # In a file with decimal commas, 1.000 is a thousand even in a column that has no comma.
    decimal = options.decimal or ("," if layout.has_decimal_commas else None)
    table = Table(frame, layout.delimiter, decimal)
    if layout.delimiter == SPACES and frame.iloc[:, -1].isna().any():
        last_column = frame.shape[1] - 1
        require_aligned(frame, text, may_omit_last=last_column in map(table.locate, may_be_empty))
    return table
