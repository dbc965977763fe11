"""A table's columns as codes or floats, with the axes that their labels lie on."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from mcesid.base.arrays import Bools, Floats, Ints
from mcesid.base.checks import require_squarable
from mcesid.base.errors import InputError
from mcesid.logs.columns import ColumnGroup, TypedColumn, occur_in
from mcesid.logs.read.cells import (
    count_real_levels,
    read_flags,
    read_labels,
    read_numbers,
    read_readings,
)
from mcesid.logs.read.keywords import Keywords, as_list
from mcesid.logs.read.places import DescribeRow
from mcesid.logs.read.step_column import read_steps
from mcesid.logs.read.suspect_values import (
    has_nines_at_an_end,
    require_distinct_spellings,
    require_no_stray_code,
    require_no_word_among_numbers,
)
from mcesid.logs.read.table import Column, Table
from mcesid.spaces.bins import bins_of, edges_of
from mcesid.spaces.labels import Label, are_tuples, identity, is_numeral, sort_key
from mcesid.spaces.space import Axis, Space

# Real-valued actions with no more values than this are levels, such as prices.
_MOST_REAL_LEVELS = {"state": 0, "action": 32}

# Integers are positions on a scale if their range is short or well filled, and identifiers if it
# is nearly empty. In between, they are positions if most lie close to a neighbour.
_SHORT_RANGE = 32
_WELL_FILLED_SPACING = 10
_NEARLY_EMPTY_SPACING = 1000
_CLOSE_SPACING = 2

_LEAST_CODE_OF_REWARDS = 999  # a price of 99 is ordinary


def read_role(table: Table, keywords: Keywords, role: str) -> list[TypedColumn]:
    """The columns of the state or the action, with labels in the order that they come.

    The rows of the states are followed by those of any next states.
    """
    columns = as_list(keywords.observation if role == "state" else keywords.action)
    next_columns = as_list(keywords.next_observation) if role == "state" else []
    is_declared = keywords.declared_space(role) is not None
    bins = keywords.bins_by_position(table)
    categorical = keywords.categorical_positions(table)
    typed = []
    for index, column in enumerate(columns):
        name = table.title(column)
        position = table.locate(column)
        sources = [column, next_columns[index]] if next_columns else [column]
        if position in bins:
            numbers = np.concatenate(
                [read_measurements(table, keywords, source) for source in sources]
            )
            edges = edges_of(name, numbers, bins[position])
            axis = Axis.of_bins(edges, keywords.bin_labels)
            typed.append(TypedColumn(name, bins_of(numbers, edges), axis))
            continue
        source_table = table.stacked(sources) if next_columns else table
        source = 0 if next_columns else column
        readings = None
        may_be_real = not is_declared and position not in categorical
        if may_be_real and count_real_levels(source_table, source) > _MOST_REAL_LEVELS[role]:
            readings = read_readings(source_table, source)
        if readings is None:
            typed.append(_read_labelled(name, source_table, source, position in categorical))
        else:
            typed.append(TypedColumn(name, readings))
    return _split_tuples(typed[0]) if len(typed) == 1 else typed


def _read_labelled(name: str, table: Table, column: Column, as_typed: bool) -> TypedColumn:
    cells = read_labels(table, column, as_typed)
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


def _fills_a_scale(values: list[int]) -> bool:
    """Whether sorted integers are positions on a scale, of which some were just not logged."""
    span = values[-1] - values[0] + 1
    if span <= 2 * len(values):
        return True
    if span > _NEARLY_EMPTY_SPACING * len(values):
        return False
    jumps = np.diff(values)
    if np.gcd.reduce(jumps) > 1 or 2 * jumps.max() > span:
        return False
    is_well_filled = span <= max(_SHORT_RANGE, _WELL_FILLED_SPACING * len(values))
    return is_well_filled or bool(np.median(jumps) <= _CLOSE_SPACING)


def _axis_of(seen: list[Label], role: str, is_categorical: bool) -> Axis:
    """The labels in sorted order. Integer states on a scale are filled in to a range."""
    kinds = set(map(type, seen))
    labels = sorted(seen, key=None if kinds == {int} else sort_key)
    if is_categorical:
        return Axis(labels)
    if kinds == {int}:
        has_no_hole = labels[-1] - labels[0] < len(labels)
        if has_no_hole or (role == "state" and _fills_a_scale(labels)):
            return Axis(range(labels[0], labels[-1] + 1), is_ordered=True)
    return Axis(labels, is_ordered=kinds <= {int, float})


def _used_codes(codes: Ints, axis: Axis) -> Ints:
    """The distinct ones, ascending and without -1."""
    is_used = np.zeros(len(axis) + 1, dtype=bool)
    is_used[codes] = True
    return np.flatnonzero(is_used[:-1])


def _on_sorted_axis(
    column: TypedColumn, role: str, is_used: Bools, is_categorical: bool
) -> TypedColumn:
    """With its labels in order. One that is only in rows that are not used counts as no value."""
    if column.axis is None or column.axis.edges is not None or column.axis.is_ordered:
        return column
    labels = column.axis.labels
    used = _used_codes(column.values[is_used], column.axis)
    seen = [labels[code] for code in used.tolist()]
    if not is_categorical and all(map(is_numeral, seen)) and not all(map(is_numeral, labels)):
        seen = list(map(identity, seen))  # only a word in an unused row had made them text
    axis = _axis_of(seen, role, is_categorical)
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
    # In place, so that each column's old codes are freed in turn.
    for index, column in enumerate(typed):
        is_categorical = declared is not None or column.name in categorical
        column = _on_sorted_axis(column, role, is_used, is_categorical)
        typed[index] = column if is_categorical else _as_readings_if_real(column, role)
    if declared is None:
        return ColumnGroup(role, tuple(typed))
    is_known = is_used if is_used.all() else is_used | occur_in(typed, is_used, otherwise=True)
    known_columns = tuple(column.only(is_known) for column in typed)
    return ColumnGroup(role, known_columns).declaring(declared)


def require_plain_levels(
    table: Table, keywords: Keywords, group: ColumnGroup, describe_row: DescribeRow
) -> None:
    """Refuses a code for no value, a word among numbers, and one label in two spellings."""
    stated = as_list(keywords.observation if group.role == "state" else keywords.action)
    if group.declared is None and len(stated) == len(group.columns):
        for source, column in zip(stated, group.columns, strict=True):
            _require_plain_column(table, keywords, source, column, describe_row)


def _require_plain_column(
    table: Table, keywords: Keywords, source: Column, column: TypedColumn, describe_row: DescribeRow
) -> None:
    axis = column.axis
    if axis is None or axis.edges is not None or keywords.is_categorical(table, source):
        return
    if isinstance(table.column(source).dtype, pd.CategoricalDtype) and axis.is_ordered:
        return
    if not axis.is_ordered:
        require_no_word_among_numbers(column, describe_row)
        require_distinct_spellings(column.name, list(axis.labels))
    elif axis.values.dtype.kind in "iuf" and has_nines_at_an_end(axis.values):
        numbers = np.append(axis.values, np.nan)[column.values]
        if not keywords.settles_missing(table, source):
            require_no_stray_code(column.name, numbers, describe_row)


def read_measurements(
    table: Table, keywords: Keywords, column: Column, least_code: float = 9
) -> Floats:
    """Numbers, with NaN for no value. A code for no value that the user left out is refused."""
    numbers = read_numbers(table, column)
    if not keywords.settles_missing(table, column):
        require_no_stray_code(table.title(column), numbers, table.describe_row, least_code)
    return numbers


def read_rewards(table: Table, keywords: Keywords) -> Floats | None:
    if keywords.reward is None:
        return None
    rewards = read_measurements(table, keywords, keywords.reward, _LEAST_CODE_OF_REWARDS)
    require_squarable(rewards, f"Column {table.title(keywords.reward)!r}")
    return rewards


def read_covariates(table: Table, keywords: Keywords) -> list[TypedColumn]:
    """Numbers and times as floats, and anything else as labels."""
    covariates = []
    for source in as_list(keywords.covariates):
        name = table.title(source)
        has_categories = isinstance(table.column(source).dtype, pd.CategoricalDtype)
        is_categorical = has_categories or keywords.is_categorical(table, source)
        numbers = None if is_categorical else _read_real_covariate(table, source, keywords)
        if numbers is None:
            labelled = _read_labelled(name, table, source, is_categorical)
            column = _on_sorted_axis(
                labelled, "covariate", labelled.is_present, is_categorical=True
            )
            if not is_categorical:
                _require_plain_column(table, keywords, source, column, table.describe_row)
        else:
            column = TypedColumn(name, numbers)
            if not keywords.settles_missing(table, source):
                require_no_stray_code(name, numbers, table.describe_row)
        covariates.append(column)
    return covariates


def _read_real_covariate(table: Table, column: Column, keywords: Keywords) -> Floats | None:
    """None if it holds text, unless that is the step column's and so stands for times."""
    step_positions = [table.locate(step) for step in as_list(keywords.step)]
    is_step_column = step_positions == [table.locate(column)]
    holds_times = table.column(column).dtype.kind in "mM"
    if not holds_times:
        numbers = read_readings(table, column)
        if numbers is not None or not is_step_column:
            return numbers
    step_format = keywords.step_format if is_step_column else None
    return read_steps(table, [column], step_format).as_floats()


def read_truncated(table: Table, keywords: Keywords) -> Bools:
    if keywords.truncated is None:
        return np.zeros(len(table.frame), dtype=bool)
    return read_flags(table, keywords.truncated).is_true


def read_counts(table: Table, keywords: Keywords) -> Floats | None:
    if keywords.weight_column is None:
        return None
    counts = read_numbers(table, keywords.weight_column)
    is_bad = ~(counts >= 0)
    if is_bad.any():
        position = int(is_bad.argmax())
        count = "empty" if np.isnan(counts[position]) else f"{counts[position]:g}"
        raise InputError(
            f"The {keywords.weight_noun} in {table.describe_row(position)} is {count}. It must be "
            "0 or more."
        )
    return counts
