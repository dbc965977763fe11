"""Cells such as `20..39`, `..<20` or `..`, which stand for several states in a user's table."""

from dataclasses import replace
from itertools import chain

import numpy as np

from mcesid.base.errors import InputError
from mcesid.logs.read.table import Table
from mcesid.spaces.labels import Label, identity, is_numeral
from mcesid.spaces.space import Axis, Space

EMPTY = "(empty)"  # the last label of a column that may have no value
BELOW = "<"  # before an upper end that is left out


def is_range_cell(cell: object) -> bool:
    return isinstance(cell, str) and cell.count("..") == 1


def _ends(cell: str) -> tuple[Label, Label]:
    """Each is "" where it is left out."""
    low, high = cell.split("..")
    return identity(low), identity(high.strip().removeprefix(BELOW))


def _bin_joins(axis: Axis, position: int, ends: list[tuple[Label, Label]]) -> Label:
    """The end of the range that takes a bin which two ranges share, or else None.

    Its label lies between them, as 6.95 does between `..6.9` and `7..`.
    """
    label = axis.labels[position]
    lows = [low for low, _ in ends if is_numeral(low) and low > label]
    highs = [high for _, high in ends if is_numeral(high) and high < label]
    if not lows or not highs or axis.find(max(highs)) != position:
        return None
    high, low = max(highs), min(lows)
    if axis.find(low) == position:
        return high if label - high < low - label else low
    return high if low == np.asarray(axis.edges)[position + 1] else None


def _labels_in(
    cell: object, axis: Axis, ends: list[tuple[Label, Label]], place: str
) -> list[object]:
    """The labels in a range, or else the cell itself."""
    if not is_range_cell(cell) or axis.find(cell) >= 0:
        return [cell]
    low, high = _ends(str(cell))
    if low == high == "":
        return list(map(str, axis.labels))
    greatest = len(axis) - 1 - (axis.labels[-1] == EMPTY)
    first = 0 if low == "" else axis.find(low)
    last = greatest if high == "" else axis.find(high)
    if not 0 <= first <= last or not axis.is_ordered:
        raise InputError(
            f"The range {cell!r} in {place} must run upward between ordered labels from "
            f"{axis.labels[0]!r} to {axis.labels[greatest]!r}. Leave an end out to reach the first "
            "or last."
        )
    if axis.bin_labels == "values":
        # A bin is in the range if its label is, which is what a function would find.
        if is_numeral(low) and axis.labels[first] < low and _bin_joins(axis, first, ends) != low:
            first += 1
        if is_numeral(high) and axis.labels[last] > high and _bin_joins(axis, last, ends) != high:
            last -= 1
    if BELOW in str(cell).split("..")[1] and axis.labels[last] == high:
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
        ends = [_ends(cell) for cell in cells if is_range_cell(cell)]
        labels_by_row = [
            _labels_in(cell, axis, ends, table.describe_row(row)) for row, cell in enumerate(cells)
        ]
        source_rows = np.repeat(np.arange(len(cells)), list(map(len, labels_by_row)))
        frame = table.frame.iloc[source_rows].copy()
        frame.isetitem(column, np.array(list(chain.from_iterable(labels_by_row)), dtype=object))
        table = replace(table, frame=frame)
    return table
