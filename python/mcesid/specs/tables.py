"""Policies, rewards and starts as tables: a number for each state, action or transition."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from mcesid.base.arrays import Bools, Floats, Ints
from mcesid.base.checks import as_floats, require_finite
from mcesid.base.errors import InputError, listing
from mcesid.logs.read.cells import read_labels, read_numbers
from mcesid.logs.read.table import FileOptions, Table, read_table
from mcesid.spaces.labels import is_numeral
from mcesid.spaces.space import Space
from mcesid.specs.labelled import aligned_items, positions_of_index
from mcesid.specs.ranges import expand_ranges, is_range_cell
from mcesid.specs.table_roles import (
    Roles,
    TableKind,
    find_roles,
    key_columns,
    normalised_title,
    understood_names,
)

LOGGED = "logged"  # as a policy, it is never a file


@dataclass(frozen=True)
class TableFile:
    """The path of a table, which is read only once, since it may be a pipe."""

    path: str
    encoding: str = FileOptions.encoding

    def __fspath__(self) -> str:
        return self.path

    def __str__(self) -> str:
        return self.path

    @cached_property
    def table(self) -> Table:
        return read_table(self.path, [], FileOptions(header=True, encoding=self.encoding), [])


def table_encoding(reading: Mapping[str, Any] | None) -> str:
    """Tables are in the logs' encoding, unless a table of plain ASCII could then not be read."""
    encoding = (reading or {}).get("encoding", FileOptions.encoding)
    return encoding if "a".encode(encoding) == b"a" else FileOptions.encoding


def as_table_file(stated: Any, encoding: str) -> Any:
    """Anything but the path of a file is as it is."""
    is_path = isinstance(stated, str | os.PathLike) and not isinstance(stated, TableFile)
    if not is_path or stated == LOGGED or not os.path.exists(stated):
        return stated
    return TableFile(os.fspath(stated), encoding)


def is_table(value: Any) -> bool:
    return isinstance(value, str | os.PathLike) or hasattr(value, "columns")


@dataclass(frozen=True)
class KeyedRows:
    """A table's rows. Each key is by role: "state", "action", "next" or "outcome"."""

    keys: dict[str, Ints]
    values: Floats | None
    has_ranges: bool = False


def open_table(source: Any, name: str) -> tuple[Table, "pd.Index[Any] | None"]:
    """The table, and a frame's index if it is only numbers, which may or may not be the states."""
    index = None
    if isinstance(source, str | os.PathLike):
        table = (source if isinstance(source, TableFile) else TableFile(os.fspath(source))).table
    elif not isinstance(source, pd.DataFrame):
        table = Table.from_frame(source)
    elif source.index.names == [None] and source.index.dtype.kind in "iu":
        table = Table(source.reset_index(drop=True))
        index = source.index
    else:
        table = Table(_with_index_as_columns(source))
    if len(table.frame) == 0:
        raise InputError(f"{name} has a header and no rows. Fill it in.")
    return table, index


def _with_index_as_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """Apart from the levels that are columns already."""
    titles = [
        f"index {level}" if title is None else title
        for level, title in enumerate(frame.index.names)
    ]
    levels = frame.index.to_frame(index=False).set_axis(titles, axis=1)
    levels = levels.drop(columns=frame.columns, errors="ignore")
    return pd.concat([levels, frame.reset_index(drop=True)], axis=1)


def _without_integer_titles(table: Table) -> Table:
    """So that no title could be taken for a position."""
    titles = [
        f"{title} " if isinstance(title, Integral) else title for title in table.frame.columns
    ]
    return replace(table, frame=table.frame.set_axis(titles, axis=1))


def read_keyed(source: Any, kind: TableKind) -> KeyedRows:
    """Long, with a column for each role; or wide, with the state and a column for each action."""
    table, index = open_table(source, kind.name)
    titles = table.frame.columns
    table = _without_integer_titles(table)
    if index is not None and len(titles) == 1 and kind.needed[-1:] == ("action",):
        roles = Roles({"action": [0]})
    else:
        _require_header(table, titles, kind)
        roles = find_roles(table, kind)
    if not roles.is_wide:
        _require_long_table(table, titles, kind, roles, has_index=index is not None)

    expanded, keys = _read_keys(table, kind, roles)
    source_rows = table.frame.index.get_indexer(expanded.frame.index)
    if kind.lacks_state(roles.keys):
        states = _states_of_rows(table, index, kind.spaces["state"], kind.name)
        keys["state"] = states[source_rows]
    key_cells = table.frame.iloc[:, list(chain.from_iterable(roles.keys.values()))].astype(str)
    is_range = key_cells.map(is_range_cell).any(axis=1).to_numpy(bool)
    # Ranges may overlap, but not repeat.
    is_repeat = np.zeros_like(is_range)
    is_repeat[is_range] = key_cells[is_range].duplicated()
    is_single = ~is_range[source_rows]
    is_repeat[source_rows[is_single]] = pd.DataFrame(keys)[is_single].duplicated()
    _require_no_repeat(is_repeat, table, key_cells, kind.name)
    if roles.is_wide:
        melted = _melted(expanded, keys, roles.action_by_column, kind.name)
        return replace(melted, has_ranges=bool(is_range.any()))
    values = None if roles.value is None else _read_values(expanded, roles.value, kind.name)
    return KeyedRows(keys, values, bool(is_range.any()))


def _require_no_repeat(is_repeat: Bools, table: Table, key_cells: pd.DataFrame, name: str) -> None:
    if is_repeat.any():
        row = int(is_repeat.argmax())
        raise InputError(
            f"{name} names {listing(key_cells.iloc[row]) or 'a state'} again in "
            f"{table.describe_row(row)}. Give each key once. A bin counts as one key."
        )


def _require_header(table: Table, titles: "pd.Index[Any]", kind: TableKind) -> None:
    starts_with_state = kind.spaces["state"].find(titles[0]) >= 0 and len(titles) > 1
    if table.delimiter and (starts_with_state or is_numeral(titles[0]) or is_range_cell(titles[0])):
        has_only_actions = (
            "action" in kind.spaces and min(map(kind.spaces["action"].find, titles)) >= 0
        )
        if not has_only_actions:
            raise InputError(
                f"{kind.name} begins with {listing(titles)}. Add a header line above that."
            )


def _require_long_table(
    table: Table, titles: "pd.Index[Any]", kind: TableKind, roles: Roles, has_index: bool
) -> None:
    """It must have all the columns needed. `titles` are as the user gave them."""
    lacks_state = kind.lacks_state(roles.keys) and not has_index
    lacks_other_key = any(role not in roles.keys for role in kind.needed if role != "state")
    lacks_value = kind.needs_value and roles.value is None
    if lacks_state or lacks_other_key or lacks_value:
        raise InputError(
            f"{kind.name} has the columns {listing(titles)}, which are not enough. Under a header, "
            f"it needs the state and what is given for it. {understood_names(kind)}"
        )


def _read_keys(table: Table, kind: TableKind, roles: Roles) -> tuple[Table, dict[str, Ints]]:
    """The table with a row for each label of its ranges, and those rows' keys by role."""
    for role, columns in roles.keys.items():
        table = expand_ranges(table, columns, kind.spaces[role])
    keys = {
        role: _read_positions(table, columns, kind.spaces[role], kind.name)
        for role, columns in roles.keys.items()
    }
    return table, keys


def _states_of_rows(table: Table, index: "pd.Index[Any] | None", states: Space, name: str) -> Ints:
    """For a table with no column of states: from its index, or else from the rows' order."""
    if index is not None:
        positions = positions_of_index(index, states)
        return states.indices(index) if positions is None else positions
    if len(table.frame) != len(states):
        raise InputError(
            f"{name} has {len(table.frame)} rows for {len(states)} states. Add a state column."
        )
    return np.arange(len(states))


def _melted(
    table: Table, keys: dict[str, Ints], action_by_column: dict[int, int], name: str
) -> KeyedRows:
    """A wide table as a long one: all its rows for the first action, then for the next."""
    keys = {role: np.tile(positions, len(action_by_column)) for role, positions in keys.items()}
    keys["action"] = np.repeat(list(action_by_column.values()), len(table.frame))
    values = [_read_values(table, column, name) for column in action_by_column]
    return KeyedRows(keys, np.concatenate(values))


def by_state(source: Any, states: Space, name: str) -> Floats:
    """[S, d], from an array in the states' order or a table with a row for every state."""
    if isinstance(source, Mapping | pd.Series):
        positions, items = aligned_items(source, states)
        values = as_floats(items, name).reshape(len(items), -1)
    elif is_table(source):
        positions, values = _read_rows_by_state(source, states, name)
    else:
        positions = np.arange(len(states))
        values = as_floats(source, name)
        if values.ndim == 1:
            values = values[:, None]
    if values.ndim != 2 or 0 in values.shape or len(values) != len(positions):
        raise InputError(f"{name} has shape {values.shape}; it must be ({len(states)}, numbers).")
    require_finite(values, name)
    row_counts = np.bincount(positions, minlength=len(states))
    if (row_counts != 1).any():
        state = int((row_counts != 1).argmax())
        raise InputError(
            f"{name} has {row_counts[state]} rows for state {states.text(state)}. Give one for "
            "each state."
        )
    return values[np.argsort(positions)]


def _read_rows_by_state(source: Any, states: Space, name: str) -> tuple[Ints, Floats]:
    """Each row's state, and the numbers in its other columns."""
    table, index = open_table(source, name)
    table = _without_integer_titles(table)
    kind = TableKind(name, {"state": states}, (), ("state",))
    state_columns = key_columns(list(map(normalised_title, table.frame.columns)), kind).get(
        "state", []
    )
    if not state_columns and index is None:
        raise InputError(f"{name} has no column of states. {understood_names(kind)}")
    if state_columns:
        positions = _read_positions(table, state_columns, states, name)
    else:
        positions = _states_of_rows(table, index, states, name)
    values_by_column = [
        _read_values(table, column, name)
        for column in range(table.frame.shape[1])
        if column not in state_columns
    ]
    return positions, np.array(values_by_column).reshape(-1, len(positions)).T


def _refuse_blank(is_blank: Bools, table: Table, name: str) -> None:
    if is_blank.any():
        raise InputError(
            f"{name} has an empty cell in {table.describe_row(int(is_blank.argmax()))}. Fill it in."
        )


def _read_values(table: Table, column: int, name: str) -> Floats:
    numbers = read_numbers(table, column)
    _refuse_blank(np.isnan(numbers), table, name)
    return numbers


def _read_positions(table: Table, columns: list[int], space: Space, name: str) -> Ints:
    """The position in the space of each row's label."""
    cells_by_column = [read_labels(table, column, as_typed=True) for column in columns]
    _refuse_blank(np.any([cells.codes < 0 for cells in cells_by_column], axis=0), table, name)
    labels_by_column = []
    for cells in cells_by_column:
        labels_by_column.append([cells.labels[code] for code in cells.codes.tolist()])
    return space.indices_of_columns(labels_by_column)
