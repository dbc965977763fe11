"""Policies, rewards and starts as tables: a number for each state, action or transition."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from mcesid.base.arrays import Floats, Ints
from mcesid.base.checks import as_floats, require_finite
from mcesid.base.errors import InputError, listing
from mcesid.logs.read.cells import read_labels, read_numbers
from mcesid.logs.read.table import FileOptions, Table, read_table
from mcesid.spaces.labels import identity
from mcesid.spaces.space import Space
from mcesid.specs.labelled import aligned_items, positions_of_index
from mcesid.specs.ranges import expand_ranges
from mcesid.specs.table_roles import Roles, TableKind, find_roles, reading_of, warn_of_doubts


def is_table(value: Any) -> bool:
    return isinstance(value, str | os.PathLike) or hasattr(value, "columns")


@dataclass(frozen=True)
class Keyed:
    """A table's rows. Each key is by role: "state", "action", "next" or "outcome"."""

    keys: dict[str, Ints]
    values: Floats | None


def opened_table(source: Any, name: str) -> tuple[Table, "pd.Index[Any] | None"]:
    """The table, and a frame's index if it is only numbers, which may or may not be the states."""
    index = None
    if isinstance(source, str | os.PathLike):
        table = read_table(source, [], FileOptions(header=True), [])
    elif not isinstance(source, pd.DataFrame):
        table = Table.from_frame(source)
    elif source.index.names == [None] and source.index.dtype.kind in "iu":
        table, index = Table(source.reset_index(drop=True)), source.index
    else:
        levels = source.index.to_frame(index=False)
        titles = [
            own if own is not None else f"index {i}" for i, own in enumerate(source.index.names)
        ]
        levels = levels.set_axis(titles, axis=1).drop(columns=source.columns, errors="ignore")
        table = Table(pd.concat([levels, source.reset_index(drop=True)], axis=1))
    if len(table.frame) == 0:
        raise InputError(f"{name} has a header and no rows. Fill it in.")
    return table, index


def _by_position(table: Table) -> Table:
    """With no title that could be taken for a position."""
    titles = [
        f"{title} " if isinstance(title, Integral) else title for title in table.frame.columns
    ]
    return replace(table, frame=table.frame.set_axis(titles, axis=1))


def _states_of_rows(table: Table, index: "pd.Index[Any] | None", states: Space, name: str) -> Ints:
    """For a table with no column of states."""
    if index is None and len(table.frame) != len(states):
        raise InputError(
            f"{name} has {len(table.frame)} rows for {len(states)} states. Add a state column."
        )
    if index is None:
        return np.arange(len(states))
    found = positions_of_index(index, states)
    return states.indices(index) if found is None else found


def read_keyed(source: Any, kind: TableKind) -> Keyed:
    """Long, with a column for each role; or wide, with the state and a column for each action."""
    titled, index = opened_table(source, kind.name)
    name, titles, states = kind.name, titled.frame.columns, kind.spaces["state"]
    table = _by_position(titled)
    if index is not None and len(titles) == 1 and kind.needed[-1:] == ("action",):
        roles = Roles({"action": [0]})
    else:
        roles = find_roles(table, kind)
    lacks_state = "state" not in roles.keys and ("state" in kind.needed or not roles.keys)
    lacks = set(kind.needed) - {"state", *roles.keys} or (roles.value is None and not kind.needed)
    if not roles.by_action and (lacks or (lacks_state and index is None)):
        raise InputError(
            f"{name} has the columns {listing(titles)}, which are not enough. Under a header, it "
            f"needs the state and what is given for it. {reading_of(table, kind, roles)}"
        )
    if not roles.by_action and table.delimiter and isinstance(identity(titles[-1]), int | float):
        raise InputError(f"{name} begins with {listing(titles)}. Add a header line above that.")
    whole = table
    try:
        for role, columns in roles.keys.items():
            table = expand_ranges(table, columns, kind.spaces[role])
        keys = {
            role: _positions(table, own, kind.spaces[role], name)
            for role, own in roles.keys.items()
        }
    except InputError as error:
        raise InputError(
            f"{error} {reading_of(table, kind, roles) * bool(roles.assumed)}".strip()
        ) from None
    warn_of_doubts(whole, kind, roles)
    if lacks_state:
        keys["state"] = _states_of_rows(whole, index, states, name)[
            whole.frame.index.get_indexer(table.frame.index)
        ]
    if not roles.by_action:
        return Keyed(keys, None if roles.value is None else _numbers(table, roles.value, name))
    keys = {role: np.tile(own, len(roles.by_action)) for role, own in keys.items()}
    keys["action"] = np.repeat(list(roles.by_action.values()), len(table.frame))
    return Keyed(keys, np.concatenate([_numbers(table, own, name) for own in roles.by_action]))


def by_state(source: Any, states: Space, name: str) -> Floats:
    """[S, d], from an array in the states' order or a table with a row for every state."""
    if isinstance(source, Mapping | pd.Series):
        positions, items = aligned_items(source, states)
        values = as_floats(items, name).reshape(len(items), -1)
    elif is_table(source):
        table, index = opened_table(source, name)
        table = _by_position(table)
        roles = find_roles(table, TableKind(name, {"state": states}, ("number",), ("state",)))
        columns = [] if roles.assumed and index is not None else roles.keys.get("state", [])
        if columns:
            positions = _positions(table, columns, states, name)
        else:
            positions = _states_of_rows(table, index, states, name)
        others = [own for own in range(table.frame.shape[1]) if own not in columns]
        values = (
            np.array([_numbers(table, own, name) for own in others]).reshape(-1, len(positions)).T
        )
    else:
        values, positions = as_floats(source, name), np.arange(len(states))
        values = values[:, None] if values.ndim == 1 else values
    if values.ndim != 2 or 0 in values.shape or len(values) != len(positions):
        raise InputError(f"{name} has shape {values.shape}; it must be ({len(states)}, numbers).")
    require_finite(values, name)
    if (uses := np.bincount(positions, minlength=len(states))).min() != 1 or uses.max() != 1:
        odd = int((uses != 1).argmax())
        raise InputError(
            f"{name} has {uses[odd]} rows for state {states.text(odd)}. Give one for each state."
        )
    return values[np.argsort(positions)]


def _refuse_blank(is_blank: Any, table: Table, name: str) -> None:
    if is_blank.any():
        raise InputError(
            f"{name} has an empty cell in {table.place(int(is_blank.argmax()))}. Fill it in."
        )


def _numbers(table: Table, column: int, name: str) -> Floats:
    numbers = read_numbers(table, column, ())
    _refuse_blank(np.isnan(numbers), table, name)
    return numbers


def _positions(table: Table, columns: list[int], space: Space, name: str) -> Ints:
    parts = [read_labels(table, column, ()) for column in columns]
    _refuse_blank(np.any([part.codes < 0 for part in parts], axis=0), table, name)
    return space.indices_of_columns(
        [[part.labels[code] for code in part.codes.tolist()] for part in parts]
    )
