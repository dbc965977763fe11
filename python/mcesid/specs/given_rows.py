"""The rows that a plan is asked to act on."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from mcesid.base.arrays import Floats, Ints, shape_of
from mcesid.base.errors import InputError, listing
from mcesid.logs.read.cells import bad_cell_error, read_labels, read_numbers
from mcesid.logs.read.keywords import as_list
from mcesid.logs.read.table import Column, Table
from mcesid.spaces.bins import bins_of
from mcesid.spaces.labels import fold_name
from mcesid.spaces.space import Axis
from mcesid.specs.batch import STEP

NO_STEP = -1


def is_tabular(rows: object) -> bool:
    is_other_frame = hasattr(rows, "to_pandas") and hasattr(rows, "columns")
    return isinstance(rows, Mapping | pd.DataFrame | pd.Series) or is_other_frame


@dataclass(frozen=True)
class GivenRows:
    """Cells are read as those of the logs were, with the same marks for no value."""

    table: Table
    reading: Mapping[str, Any]

    @classmethod
    def of(cls, rows: Any, reading: Mapping[str, Any] | None) -> tuple[Self, bool]:
        """And whether it is a single row."""
        is_single = False
        if isinstance(rows, Mapping | pd.Series):
            rows = dict(rows.items())
            is_single = not any(map(shape_of, rows.values()))
        return cls(Table.from_frame([rows] if is_single else rows), reading or {}), is_single

    def __len__(self) -> int:
        return len(self.table.frame)

    def find(self, name: Column) -> Column | None:
        """A column with no title goes by its position, as it did in the logs."""
        titles: list[object] = list(self.table.frame.columns)
        if fold_name(name) in map(fold_name, titles):
            return name
        untitled = re.fullmatch(r"column (\d+)", str(name))
        return int(untitled[1]) if untitled and int(untitled[1]) in titles else None

    def placing_columns(self, role: str) -> list[Column]:
        """Those of the episode or of the step, as in the logs. Empty unless the rows have all."""
        names = as_list(self.reading.get(role, role))
        return names if all(self.find(name) is not None for name in names) else []

    def require(self, names: list[str], remedy: str = "Add that to the rows.") -> None:
        if absent := [name for name in names if self.find(name) is None]:
            raise InputError(
                f"The plan needs the column {listing(absent, 40)}, and the rows have "
                f"{listing(self.table.frame.columns, 40)}. {remedy}"
            )

    def _marked(self, name: Column) -> tuple[Table, Column]:
        column = self.find(name)
        assert column is not None
        marks = self.reading.get("missing", ())
        if isinstance(marks, Mapping):
            by_name = {fold_name(title): labels for title, labels in marks.items()}
            marks = by_name.get(fold_name(column), ())
        return replace(self.table, missing={self.table.locate(column): as_list(marks)}), column

    def numbers(self, name: Column) -> Floats:
        """NaN where there is no value."""
        return read_numbers(*self._marked(name))

    def positions(self, name: str, axis: Axis) -> Ints:
        """Of each row's label or bin, with -1 for no value."""
        if axis.edges is not None:
            return bins_of(self.numbers(name), axis.edges)
        table, column = self._marked(name)
        cells = read_labels(table, column, as_typed=not axis.is_ordered)
        positions = np.array([*map(axis.find, cells.labels), -1])[cells.codes]
        is_unknown = (positions < 0) & (cells.codes >= 0)
        if is_unknown.any():
            raise bad_cell_error(table, column, is_unknown, f"among {listing(axis.labels)}")
        return positions

    def steps(self, horizon: int, modelled: list[str]) -> Ints:
        """NO_STEP where none is given, or where it is past the horizon."""
        if self.find(STEP) is None or STEP in map(fold_name, modelled):
            return np.full(len(self), NO_STEP)
        steps = read_numbers(self.table, STEP)
        is_bad = (steps < 0) | (steps % 1 > 0)
        if is_bad.any():
            raise bad_cell_error(self.table, STEP, is_bad, "a count of the steps so far")
        return np.where(steps < horizon, steps, NO_STEP).astype(np.int64)
