"""The row of totals that a spreadsheet may have at its foot."""

from dataclasses import replace

import numpy as np

from mcesid.base.errors import InputError
from mcesid.logs.read.cells import parse_numbers
from mcesid.logs.read.table import Table
from mcesid.spaces.labels import fold_name

_TITLES = {"total", "totals", "grand total", "sum"}
_ROUNDING = 1e-3  # relative, since a sum is taken before its cells are rounded


def without_totals(table: Table) -> Table:
    """A last row with such a title is data, unless its numbers are the sums of those above."""
    frame = table.frame
    if not table.delimiter or len(frame) < 3 or fold_name(frame.iloc[-1, 0]) not in _TITLES:
        return table
    if (frame.iloc[:-1, 0] == frame.iloc[-1, 0]).any():
        return table
    are_sums = []
    has_sure_sum = False
    for position in range(1, frame.shape[1]):
        numbers, _ = parse_numbers(table.alone(position), 0)
        above = np.nan_to_num(numbers[:-1])
        last = numbers[-1]
        if not np.isnan(last):
            is_sum = bool(np.isclose(last, above.sum(), rtol=_ROUNDING))
            are_sums.append(is_sum)
            has_sure_sum |= is_sum and abs(last) > np.abs(above).max() + 1
    if are_sums and all(are_sums):
        return replace(table, frame=frame.iloc[:-1])
    if has_sure_sum:
        raise InputError(
            f"Line {frame.index[-1]} begins with {frame.iloc[-1, 0]!r}, but only some of its "
            "numbers are sums. Remove it if it is a row of totals, and otherwise rename it."
        )
    return table
