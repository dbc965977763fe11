"""Cells such as `20..39`, `..19` or `..`, which stand for several states in a user's table."""

from dataclasses import replace

import numpy as np

from mcesid.base.errors import InputError
from mcesid.logs.read.table import Table
from mcesid.spaces.labels import identity
from mcesid.spaces.space import Axis, Space


def _labels(cell: object, axis: Axis, place: str) -> list[object]:
    if not isinstance(cell, str) or cell.count("..") != 1 or axis.find(cell) >= 0:
        return [cell]
    low, high = (end.strip() for end in cell.split(".."))
    first, last = axis.find(low) if low else 0, axis.find(high) if high else len(axis) - 1
    if not 0 <= first <= last or ((low or high) and not axis.is_ordered):
        raise InputError(
            f"The range {cell!r} in {place} must run upward between ordered labels from "
            f"{axis.labels[0]!r} to {axis.labels[-1]!r}. Leave an end out to reach the first or "
            "last."
        )
    if axis.bin_labels == "values":
        # A bin is in the range if its midpoint is, which is what a function would find.
        first += isinstance(end := identity(low), int | float) and axis.labels[first] < end
        last -= isinstance(end := identity(high), int | float) and axis.labels[last] > end
    return [str(label) for label in axis.labels[first : last + 1]]


def expand_ranges(table: Table, columns: list[int], space: Space) -> Table:
    """A row for each label in the ranges of `columns`, which hold the axes of `space`."""
    for column, axis in zip(columns, space.axes, strict=False):
        cells = table.frame.iloc[:, column]
        if (
            len(space.axes) != len(columns)
            or not cells.astype(str).str.contains("..", regex=False).any()
        ):
            continue
        lists = [_labels(cell, axis, table.place(row)) for row, cell in enumerate(cells)]
        frame = table.frame.iloc[np.repeat(np.arange(len(lists)), list(map(len, lists)))].copy()
        frame.isetitem(column, np.array([label for own in lists for label in own], dtype=object))
        table = replace(table, frame=frame)
    return table
