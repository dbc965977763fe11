"""Policies and rewards as plain tables: a number for each state, action or transition."""

import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mcesid.base.arrays import Floats, Ints
from mcesid.base.errors import InputError, listing
from mcesid.logs.read.cells import read_labels, read_numbers
from mcesid.logs.read.table import FileOptions, Table, read_table
from mcesid.spaces.labels import identity
from mcesid.spaces.space import Space
from mcesid.specs.ranges import expand_ranges

_ROLES = {
    "state": "state",
    "observation": "state",
    "action": "action",
    "next_state": "next",
    "next_observation": "next",
}


def is_table(value: Any) -> bool:
    return isinstance(value, str | os.PathLike) or hasattr(value, "columns")


@dataclass(frozen=True)
class Keyed:
    """A table's rows. Each key is by role: "state", "action" or "next"."""

    keys: dict[str, Ints]
    values: Floats | None


def _layout(table: Table, spaces: dict[str, Space]) -> tuple[dict[str, list[int]], list[int]]:
    """The columns of each role, by name if they are named and else in order, and those left."""
    titles = ["_".join(str(title).lower().split()) for title in table.frame.columns]
    named: dict[str, list[int]] = {}
    for role, space in spaces.items():
        own = ["next_" * (role == "next") + "_".join(name.lower().split()) for name in space.names]
        if not (own and set(own) <= set(titles)):
            own = [title for title in titles if _ROLES.get(title) == role]
        if len(own) == space.width:
            named[role] = [titles.index(title) for title in own]
    left = [
        index for index in range(len(titles)) if not any(index in own for own in named.values())
    ]
    return named, left


def read_keyed(source: Any, states: Space, actions: Space, name: str, is_policy: bool) -> Keyed:
    """Long, with a column for each role; or wide, with the state and a column for each action."""
    if isinstance(source, str | os.PathLike):
        table = read_table(source, [], FileOptions(header=True), [])
    else:
        table = Table.from_frame(source)
    spaces = {"state": states, "action": actions} | ({} if is_policy else {"next": states})
    roles, left = _layout(table, spaces)
    wide = {
        index: code for index in left if (code := actions.find(table.frame.columns[index])) >= 0
    }
    rest = [index for index in left if index not in wide]
    if wide and "action" not in roles and len(rest) in (0, states.width * ("state" not in roles)):
        roles, left = roles | ({"state": rest} if rest else {}), []
    else:
        wide = {}
        for role, space in spaces.items():
            if role not in roles and len(left) >= space.width + (not is_policy):
                roles[role], left = left[: space.width], left[space.width :]
        if len(left) > 1 or not roles or (len(roles) < 2 if is_policy else not left):
            last = "optionally its probability" if is_policy else "the amount"
            raise InputError(
                f"{name} has the columns {listing(table.frame.columns)}. Under a header, it needs "
                f"the state, then the action and {last}; or the state and a column for each "
                "action."
            )
    if not wide and (
        isinstance(source, str | os.PathLike)
        and isinstance(identity(table.frame.columns[-1]), int | float)
    ):
        raise InputError(
            f"{name} begins with {listing(table.frame.columns)}. Add a header line above that."
        )
    table = replace(
        table,
        frame=table.frame.set_axis(
            [f"{title} " if isinstance(title, int) else title for title in table.frame.columns],
            axis=1,
        ),
    )
    for role, columns in roles.items():
        table = expand_ranges(table, columns, spaces[role])
    keys = {role: _positions(table, columns, spaces[role], name) for role, columns in roles.items()}
    if not wide:
        return Keyed(keys, _numbers(table, left[0], name) if left else None)
    if "state" not in keys and len(table.frame) != len(states):
        raise InputError(
            f"{name} has {len(table.frame)} rows for {len(states)} states. Add a state column."
        )
    keys = {
        role: np.tile(own, len(wide))
        for role, own in ({"state": np.arange(len(states))} | keys).items()
    }
    keys["action"] = np.repeat(list(wide.values()), len(table.frame))
    return Keyed(keys, np.concatenate([_numbers(table, index, name) for index in wide]))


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
