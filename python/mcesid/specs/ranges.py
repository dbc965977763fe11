"""Cells such as `20..39`, `..19` or `..`, which stand for several states in a user's table."""

from dataclasses import replace
from itertools import chain

import numpy as np

from mcesid.base.errors import InputError
from mcesid.logs.read.table import Table
from mcesid.spaces.labels import identity
from mcesid.spaces.space import Axis, Space


def _labels_in(cell: object, axis: Axis, place: str) -> list[object]:
    """The labels in a range, both ends included, or else the cell itself."""
    if not isinstance(cell, str) or cell.count("..") != 1 or axis.find(cell) >= 0:
        return [cell]
    low, high = (end.strip() for end in cell.split(".."))
    first = axis.find(low) if low else 0
    last = axis.find(high) if high else len(axis) - 1
    if not 0 <= first <= last or ((low or high) and not axis.is_ordered):
        raise InputError(
            f"The range {cell!r} in {place} must run upward between ordered labels from "
            f"{axis.labels[0]!r} to {axis.labels[-1]!r}. Leave an end out to reach the first or "
            "last."
        )
    if axis.bin_labels == "values":
        # A bin is in the range if its midpoint is, which is what a function would find.
        lowest = identity(low)
        if isinstance(lowest, int | float) and axis.labels[first] < lowest:
            first += 1
        highest = identity(high)
        if isinstance(highest, int | float) and axis.labels[last] > highest:
            last -= 1
    return [str(label) for label in axis.labels[first : last + 1]]


def expand_ranges(table: Table, columns: list[int], space: Space) -> Table:
    """A row for each label in the ranges of `columns`, which hold the axes of `space`."""
    if len(columns) != len(space.axes):
        return table
    for column, axis in zip(columns, space.axes, strict=True):
        cells = table.frame.iloc[:, column]
        if not cells.astype(str).str.contains("..", regex=False).any():
            continue
        labels_by_row = [
            _labels_in(cell, axis, table.describe_row(row)) for row, cell in enumerate(cells)
        ]
        source_rows = np.repeat(np.arange(len(cells)), list(map(len, labels_by_row)))
        frame = table.frame.iloc[source_rows].copy()
        frame.isetitem(column, np.array(list(chain.from_iterable(labels_by_row)), dtype=object))
        table = replace(table, frame=frame)
    return table
