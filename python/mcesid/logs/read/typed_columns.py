"""A table's columns as codes or floats, with the axes that their labels lie on."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from mcesid.base.arrays import Bools, Floats, Ints
from mcesid.base.errors import InputError, listing, warn
from mcesid.logs.columns import ColumnGroup, TypedColumn, all_present, occur_in
from mcesid.logs.read.cells import (
    MISSING_MARKERS,
    count_real_levels,
    read_booleans,
    read_labels,
    read_numbers,
    read_readings,
    warn_of_lookalikes,
)
from mcesid.logs.read.keywords import Keywords, as_list
from mcesid.logs.read.places import DescribeRow
from mcesid.logs.read.step_column import read_steps
from mcesid.logs.read.table import Column, Table
from mcesid.spaces.bins import bins_of, edges_of
from mcesid.spaces.labels import Label, are_tuples, sort_key
from mcesid.spaces.space import Axis, Space

# Real-valued actions with no more values than this are levels, such as prices.
_MOST_REAL_LEVELS = {"state": 0, "action": 32}

# Integers are positions on a scale if their range is short or well filled, and identifiers if it
# is nearly empty. In between, they are positions if most lie close to a neighbour.
_SHORT_RANGE = 32
_WELL_FILLED_SPACING = 10
_NEARLY_EMPTY_SPACING = 1000
_CLOSE_SPACING = 2


def read_role(table: Table, keywords: Keywords, role: str) -> list[TypedColumn]:
    """The columns of the state or the action, with labels in the order that they come.

    The rows of the states are followed by those of any next states.
    """
    columns = as_list(keywords.observation if role == "state" else keywords.action)
    next_columns = as_list(keywords.next_observation) if role == "state" else []
    is_declared = keywords.declared_space(role) is not None
    bins = keywords.bins_by_position(table)
    categorical = keywords.categorical_positions(table)
    missing = keywords.missing_labels
    typed = []
    for index, column in enumerate(columns):
        name = table.title(column)
        position = table.locate(column)
        sources = [column, next_columns[index]] if next_columns else [column]
        if position in bins:
            numbers = np.concatenate([read_numbers(table, source, missing) for source in sources])
            edges = edges_of(name, numbers, bins[position])
            axis = Axis.of_bins(edges, keywords.bin_labels)
            typed.append(TypedColumn(name, bins_of(numbers, edges), axis))
            continue
        source_table = table.stacked(sources) if next_columns else table
        source = 0 if next_columns else column
        readings = None
        may_be_real = not is_declared and position not in categorical
        if (
            may_be_real
            and count_real_levels(source_table, source, missing) > _MOST_REAL_LEVELS[role]
        ):
            readings = read_readings(source_table, source, missing)
        if readings is None:
            typed.append(_read_labelled(name, source_table, source, missing))
        else:
            typed.append(TypedColumn(name, readings))
    return _split_tuples(typed[0]) if len(typed) == 1 else typed


def _read_labelled(name: str, table: Table, column: Column, missing: list[Label]) -> TypedColumn:
    cells = read_labels(table, column, missing)
    warn_of_lookalikes(cells, name)
    return TypedColumn(name, cells.codes, Axis(cells.labels, cells.is_ordered))


def _is_complete(label: tuple[Label, ...]) -> bool:
    """Within a tuple, no value is NaN, which differs from itself, or else None as text."""
    return all(part == part and part != "None" for part in label)


def _split_tuples(column: TypedColumn) -> list[TypedColumn]:
    """A column of tuples as a column for each of their parts."""
    if not column.axis or not are_tuples(column.axis.labels):
        return [column]
    is_complete = np.array([_is_complete(label) for label in column.axis.labels])
    parts = []
    for part_labels in zip(*column.axis.labels, strict=True):
        codes, labels = pd.factorize(np.fromiter(part_labels, dtype=object))
        code_by_tuple = np.append(np.where(is_complete, codes, -1), -1)
        parts.append(TypedColumn(column.name, code_by_tuple[column.values], Axis(labels.tolist())))
    return parts


def _are_identifiers(values: list[int]) -> bool:
    """Whether sorted integers are too scattered to be positions on a scale."""
    span = values[-1] - values[0] + 1
    if span <= max(_SHORT_RANGE, _WELL_FILLED_SPACING * len(values)):
        return False
    if span > _NEARLY_EMPTY_SPACING * len(values):
        return True
    return bool(np.median(np.diff(values)) > _CLOSE_SPACING)


def _axis_of(name: str, seen: list[Label], is_categorical: bool) -> Axis:
    """The labels in sorted order. Integers on a scale are filled in to a range."""
    kinds = set(map(type, seen))
    labels = sorted(seen, key=None if kinds == {int} else sort_key)
    if is_categorical:
        return Axis(labels)
    if kinds == {int}:
        if _are_identifiers(labels):
            return Axis(labels, is_ordered=True)
        return Axis(range(labels[0], labels[-1] + 1), is_ordered=True)
    _warn_of_missing_marker(name, labels)
    return Axis(labels, is_ordered=kinds <= {int, float})


def _is_numeral(label: Label) -> bool:
    return str(label).lstrip("-").replace(".", "", 1).isdigit()


def _warn_of_missing_marker(name: str, labels: list[Label]) -> None:
    words = [label for label in labels if not _is_numeral(label)]
    if len(words) == 1 and str(words[0]).lower() in MISSING_MARKERS and len(labels) > 3:
        warn(
            f"Column {name!r} holds numbers and {words[0]!r}, which is kept as a label. "
            f"If it means no value, pass missing=[{words[0]!r}] (--missing)."
        )


def _used_codes(codes: Ints, axis: Axis) -> Ints:
    """The distinct ones, ascending and without -1."""
    is_used = np.zeros(len(axis) + 1, dtype=bool)
    is_used[codes] = True
    return np.flatnonzero(is_used[:-1])


def _on_sorted_axis(column: TypedColumn, is_used: Bools, is_categorical: bool) -> TypedColumn:
    """With its labels in order. One that is only in rows that are not used counts as no value."""
    if column.axis is None or column.axis.edges is not None or column.axis.is_ordered:
        return column
    labels = column.axis.labels
    used = _used_codes(column.values[is_used], column.axis)
    seen = [labels[code] for code in used.tolist()]
    axis = _axis_of(column.name, seen, is_categorical)
    sorted_codes = np.full(len(labels) + 1, -1)
    sorted_codes[used] = Space("", (axis,)).indices_of_columns([seen])
    return TypedColumn(column.name, sorted_codes[column.values], axis)


def _as_readings_if_real(column: TypedColumn, role: str) -> TypedColumn:
    """A sample of the rows may have missed the fractions that make a column real-valued."""
    axis = column.axis
    if axis is None or axis.edges is not None or isinstance(axis.labels, range):
        return column
    if axis.values.dtype.kind != "f" or len(axis) <= _MOST_REAL_LEVELS[role]:
        return column
    return TypedColumn(column.name, np.append(axis.values, np.nan)[column.values])


def as_group(
    table: Table, keywords: Keywords, role: str, columns: Iterable[TypedColumn], is_used: Bools
) -> ColumnGroup:
    """The columns of `read_role`, in the spaces that the rows in use show or the user declared."""
    typed = list(columns)
    if not typed:
        return ColumnGroup.in_space(Space.of_size(role, 1), np.zeros(len(is_used), dtype=np.int64))
    categorical = [table.title(column) for column in as_list(keywords.categorical)]
    declared = keywords.declared_space(role)
    is_used = is_used & all_present(typed, len(is_used))
    # In place, so that each column's old codes are freed in turn.
    for index, column in enumerate(typed):
        is_categorical = declared is not None or column.name in categorical
        column = _on_sorted_axis(column, is_used, is_categorical)
        typed[index] = column if is_categorical else _as_readings_if_real(column, role)
    if declared is None:
        return ColumnGroup(role, tuple(typed))
    is_known = is_used if is_used.all() else occur_in(typed, is_used, otherwise=True)
    known_columns = tuple(column.only(is_known) for column in typed)
    return ColumnGroup(role, known_columns).declaring(declared)


def warn_of_filled_ranges(group: ColumnGroup, describe_row: DescribeRow) -> None:
    """Where integers that are filled in between logged ones look like inventions."""
    if group.declared is not None:
        return
    for column in group.columns:
        axis = column.axis
        if axis is None or axis.edges is not None or not isinstance(axis.labels, range):
            continue
        logged = _used_codes(column.values, axis)
        unseen_count = len(axis) - len(logged)
        if not unseen_count:
            continue
        jumps = np.diff(logged)
        is_mostly_unseen = unseen_count > len(logged)
        are_codes = is_mostly_unseen and (np.gcd.reduce(jumps) > 1 or 2 * jumps.max() > len(axis))
        if are_codes or group.role == "action":
            outlier = logged[jumps.argmax() + 1]
            place = describe_row(int((column.values == outlier).argmax()))
            warn(
                f"Column {column.name!r} has only {listing(axis.values[logged].tolist(), 6)}, so "
                f"{unseen_count:,} values between them become {group.role}s that were never "
                "logged. If the numbers are names, list the column in categorical= "
                "(--categorical). If one means no value, list it in missing= (--missing): "
                f"{axis.labels[outlier]} is first in {place}. If the range is meant, give it as "
                f"{group.role}_space=."
            )


def read_covariates(table: Table, keywords: Keywords) -> list[TypedColumn]:
    """Numbers and times as floats, and anything else as labels."""
    categorical = keywords.categorical_positions(table)
    covariates = []
    for column in as_list(keywords.covariates):
        name = table.title(column)
        has_categories = isinstance(table.column(column).dtype, pd.CategoricalDtype)
        is_categorical = has_categories or table.locate(column) in categorical
        numbers = None if is_categorical else _read_real_covariate(table, column, keywords)
        if numbers is None:
            labelled = _read_labelled(name, table, column, keywords.missing_labels)
            covariates.append(_on_sorted_axis(labelled, labelled.is_present, is_categorical=True))
        else:
            covariates.append(TypedColumn(name, numbers))
    return covariates


def _read_real_covariate(table: Table, column: Column, keywords: Keywords) -> Floats | None:
    """None if it holds text, unless that is the step column's and so stands for times."""
    missing = keywords.missing_labels
    step_positions = [table.locate(step) for step in as_list(keywords.step)]
    is_step_column = step_positions == [table.locate(column)]
    holds_times = table.column(column).dtype.kind in "mM"
    if not holds_times:
        numbers = read_readings(table, column, missing)
        if numbers is not None or not is_step_column:
            return numbers
    step_format = keywords.step_format if is_step_column else None
    return read_steps(table, [column], missing, step_format).as_floats()


def read_terminated(table: Table, keywords: Keywords) -> Bools:
    """Without a column of that role, a filled outcome marks an ending."""
    if keywords.terminated is not None:
        return read_booleans(table, keywords.terminated, keywords.missing_labels)
    if keywords.outcome is not None:
        return read_labels(table, keywords.outcome, keywords.missing_labels).codes >= 0
    return np.zeros(len(table.frame), dtype=bool)


def read_truncated(table: Table, keywords: Keywords) -> Bools:
    if keywords.truncated is None:
        return np.zeros(len(table.frame), dtype=bool)
    return read_booleans(table, keywords.truncated, keywords.missing_labels)


def read_counts(table: Table, keywords: Keywords) -> Floats | None:
    if keywords.count is None:
        return None
    counts = read_numbers(table, keywords.count, keywords.missing_labels)
    if (counts < 0).any():
        position = int((counts < 0).argmax())
        raise InputError(
            f"The count in {table.describe_row(position)} is {counts[position]:g}. It must be 0 "
            "or more."
        )
    return counts
