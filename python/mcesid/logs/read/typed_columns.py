"""A table's columns as codes or floats, with the axes that their labels lie on."""

from collections.abc import Callable, Iterable

import numpy as np
import pandas as pd

from mcesid.base.arrays import Bools
from mcesid.base.errors import listing, warn
from mcesid.logs.columns import ColumnGroup, TypedColumn, occur_in
from mcesid.logs.read.cells import (
    MISSING_MARKS,
    Cells,
    read_labels,
    read_numbers,
    read_readings,
    real_levels,
    warn_of_lookalikes,
)
from mcesid.logs.read.keywords import Keywords, as_list
from mcesid.logs.read.steps import read_steps
from mcesid.logs.read.table import Table
from mcesid.spaces.bins import bins_of, edges_of
from mcesid.spaces.labels import Label, sort_key
from mcesid.spaces.space import Axis, Space

# Real-valued actions with no more values than this are levels, such as prices.
_MOST_REAL_LEVELS = {"state": 0, "action": 32}
# A row's place in the table, as words.
Place = Callable[[int], str]


def read_role(table: Table, keywords: Keywords, role: str) -> list[TypedColumn]:
    """The columns of the state or the action, with labels as they come.

    The rows of the states are followed by those of any next states.
    """
    is_state = role == "state"
    following = as_list(keywords.next_observation if is_state else None)
    declared = keywords.state_space if is_state else keywords.action_space
    bins, categorical = keywords.bins_by_position(table), keywords.categorical_positions(table)
    absent, columns = keywords.absent, []
    for index, column in enumerate(as_list(keywords.observation if is_state else keywords.action)):
        group = [column, *following[index : index + 1]]
        name, position = table.title(column), table.locate(column)
        if position in bins:
            numbers = np.concatenate([read_numbers(table, own, absent) for own in group])
            axis = Axis.of_bins(edges_of(name, numbers, bins[position]), keywords.bin_labels)
            columns.append(TypedColumn(name, bins_of(numbers, np.asarray(axis.edges)), axis))
            continue
        whole, own = (table.stacked(group), 0) if following else (table, column)
        may_be_real = declared is None and position not in categorical
        if may_be_real and real_levels(whole, own, absent) > _MOST_REAL_LEVELS[role]:
            readings = read_readings(whole, own, absent)
            if readings is not None:
                columns.append(TypedColumn(name, readings))
                continue
        columns.append(_of_cells(name, read_labels(whole, own, absent)))
    return _split_tuples(columns)


def _of_cells(name: str, cells: Cells) -> TypedColumn:
    warn_of_lookalikes(cells, name)
    return TypedColumn(name, cells.codes, Axis(cells.labels, cells.is_ordered))


def _split_tuples(columns: list[TypedColumn]) -> list[TypedColumn]:
    labels = columns[0].axis.labels if len(columns) == 1 and columns[0].axis else ()
    if not labels or not all(
        isinstance(own, tuple) and len(own) == len(labels[0]) > 1 for own in labels
    ):
        return columns
    (column,), parts = columns, []
    is_whole = np.array([all(v == v and v != "None" for v in label) for label in labels])
    for own in zip(*labels, strict=True):
        codes, values = pd.factorize(np.fromiter(own, dtype=object))
        recoded = np.append(np.where(is_whole, codes, -1), -1)[column.values]
        parts.append(TypedColumn(column.name, recoded, Axis(values.tolist())))
    return parts


def _are_ids(values: list[int]) -> bool:
    """Whether sorted integers are too scattered to be positions on a scale."""
    span = values[-1] - values[0] + 1
    if span <= 32 or span <= 10 * len(values):
        return False
    return span > 1000 * len(values) or bool(np.median(np.diff(values)) > 2)


def _axis_of(name: str, seen: list[Label], is_categorical: bool) -> Axis:
    kinds = set(map(type, seen))
    labels = sorted(seen, key=None if kinds == {int} else sort_key)
    if is_categorical:
        return Axis(labels)
    if kinds == {int}:
        return Axis(labels if _are_ids(labels) else range(labels[0], labels[-1] + 1), True)
    words = [label for label in labels if not str(label).lstrip("-").replace(".", "", 1).isdigit()]
    if len(words) == 1 and str(words[0]).lower() in MISSING_MARKS and len(labels) > 3:
        warn(
            f"Column {name!r} holds numbers and {words[0]!r}, which is kept as a label. "
            f"If it means no value, pass missing=[{words[0]!r}] (--missing)."
        )
    return Axis(labels, is_ordered=kinds <= {int, float})


def _on_an_axis(column: TypedColumn, is_used: Bools, is_categorical: bool) -> TypedColumn:
    """With its labels in order. One that is only in rows that are not used counts as no value."""
    if column.axis is None or column.axis.edges is not None or column.axis.is_ordered:
        return column
    labels = column.axis.labels
    used = np.flatnonzero(np.bincount(column.values[is_used] + 1, minlength=1)[1:])
    seen = [labels[code] for code in used.tolist()]
    axis = _axis_of(column.name, seen, is_categorical)
    recoded = np.full(len(labels) + 1, -1)
    recoded[used] = Space("", (axis,)).indices_of_columns([seen])
    return TypedColumn(column.name, recoded[column.values], axis)


def _as_readings(column: TypedColumn, role: str) -> TypedColumn:
    """A sample of the rows may have missed the fractions that make a column real-valued."""
    axis = column.axis
    if axis is None or axis.edges is not None or isinstance(axis.labels, range):
        return column
    if axis.values.dtype.kind != "f" or len(axis) <= _MOST_REAL_LEVELS[role]:
        return column
    return TypedColumn(column.name, np.append(axis.values, np.nan)[column.values])


def grouped(
    table: Table, keywords: Keywords, role: str, columns: Iterable[TypedColumn], is_used: Bools
) -> ColumnGroup:
    """The columns of `read_role`, in the spaces that the rows in use show or the user declared."""
    if not (typed := list(columns)):
        return ColumnGroup.in_space(Space.of_size(role, 1), np.zeros(len(is_used), dtype=np.int64))
    categorical = [table.title(own) for own in as_list(keywords.categorical)]
    declared = keywords.state_space if role == "state" else keywords.action_space
    is_used = is_used & np.all([column.is_present for column in typed], axis=0)
    for place, column in enumerate(typed):
        are_names = declared is not None or column.name in categorical
        column = _on_an_axis(column, is_used, are_names)
        typed[place] = column if are_names else _as_readings(column, role)
    if declared is None:
        return ColumnGroup(role, tuple(typed))
    is_known = is_used if is_used.all() else occur_in(typed, is_used, otherwise=True)
    return ColumnGroup(role, tuple(own.only(is_known) for own in typed)).declaring(declared)


def warn_of_filled_ranges(group: ColumnGroup, place: Place) -> None:
    """Where integers that are filled in between logged ones look like inventions."""
    for column in group.columns if group.declared is None else ():
        axis = column.axis
        if axis is None or axis.edges is not None or not isinstance(axis.labels, range):
            continue
        logged = np.flatnonzero(np.bincount(column.values + 1)[1:])
        jumps, unseen = np.diff(logged), len(axis) - len(logged)
        are_codes = unseen > len(logged) and (
            np.gcd.reduce(jumps) > 1 or 2 * jumps.max() > len(axis)
        )
        if are_codes or (unseen and group.role == "action"):
            beyond = logged[jumps.argmax() + 1]
            warn(
                f"Column {column.name!r} has only {listing(axis.values[logged].tolist(), 6)}, so "
                f"{unseen:,} values between them become {group.role}s that were never logged. If "
                f"the numbers are names, list the column in categorical= (--categorical). If one "
                f"means no value, list it in missing= (--missing): {axis.labels[beyond]} is first "
                f"in {place(int((column.values == beyond).argmax()))}. If the range is meant, give "
                f"it as {group.role}_space=."
            )


def read_covariates(table: Table, keywords: Keywords) -> list[TypedColumn]:
    """Numbers and times as floats, and anything else as labels."""
    categorical, columns = keywords.categorical_positions(table), []
    steps = [table.locate(own) for own in as_list(keywords.step)]
    for column in as_list(keywords.covariates):
        name, position, dtype = (
            table.title(column),
            table.locate(column),
            table.column(column).dtype,
        )
        are_names = position in categorical or isinstance(dtype, pd.CategoricalDtype)
        numbers = None
        if not are_names and dtype.kind not in "mM":
            numbers = read_readings(table, column, keywords.absent)
        if not are_names and numbers is None and (dtype.kind in "mM" or steps == [position]):
            pattern = keywords.step_format if steps == [position] else None
            numbers = read_steps(table, [column], keywords.absent, pattern).as_floats()
        if numbers is None:
            labelled = _of_cells(name, read_labels(table, column, keywords.absent))
            columns.append(_on_an_axis(labelled, labelled.is_present, is_categorical=True))
        else:
            columns.append(TypedColumn(name, numbers))
    return columns
