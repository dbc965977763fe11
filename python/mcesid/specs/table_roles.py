"""Which column of a policy's or a reward's table holds what."""

import re
from dataclasses import dataclass, field
from itertools import chain

import numpy as np

from mcesid.base.errors import InputError, listing
from mcesid.logs.read.table import Table
from mcesid.spaces.space import Space

_KEY_NAMES = {
    "state": ("state", "observation"),
    "action": ("action",),
    "next": ("next_state", "next_observation"),
    "outcome": ("outcome",),
}
# A plan's table can be given back as a policy, and these of its columns are only remarks.
_REMARK_PREFIXES = "logged_action", "times_logged"
# What pandas leaves above an index that has no name.
_INDEX_TITLE = re.compile(r"|index_\d+|unnamed:_\d+")


@dataclass(frozen=True)
class TableKind:
    """What a table may hold. Its keys are labels from `spaces`, and its value is a number."""

    name: str
    spaces: dict[str, Space]  # by role
    value_names: tuple[str, ...]
    needed: tuple[str, ...] = ()  # roles; with any, the value is optional

    @property
    def needs_value(self) -> bool:
        return not self.needed

    def lacks_state(self, keys: dict[str, list[int]]) -> bool:
        """Whether the states are needed and not among these. A table with no key is by state."""
        return "state" not in keys and ("state" in self.needed or not keys)


@dataclass(frozen=True)
class Roles:
    """What each column holds. Columns go by position."""

    keys: dict[str, list[int]]  # by role
    value: int | None = None
    action_by_column: dict[int, int] = field(default_factory=dict)  # only in a wide table

    @property
    def is_wide(self) -> bool:
        """Whether there is a column of values for each action."""
        return bool(self.action_by_column)


def normalised_title(title: object) -> str:
    """In lower case, with underscores between words."""
    return "_".join(str(title).lower().split())


def find_roles(table: Table, kind: TableKind) -> Roles:
    """By name. One last column may have any name, if the table needs just one thing more."""
    titles = [normalised_title(title) for title in table.frame.columns]
    keys = key_columns(titles, kind)
    free = _free_columns(table, titles, keys, kind)
    value = next((column for column in free if titles[column] in kind.value_names), None)
    free = [column for column in free if column != value]
    action_by_column = {}
    if value is None and "action" in kind.spaces and "action" not in keys:
        actions = {
            column: kind.spaces["action"].find(table.frame.columns[column]) for column in free
        }
        action_by_column = {column: action for column, action in actions.items() if action >= 0}
        free = [column for column in free if column not in action_by_column]
    if len(free) == 1:
        lacks_action = "action" not in keys and not action_by_column
        if kind.needs_value and value is None and not action_by_column:
            value = free.pop()
        elif lacks_action and "action" in kind.needed and kind.spaces["action"].width == 1:
            keys["action"] = [free.pop()]
        elif "state" not in keys and _can_only_hold_states(table, free[0], kind, lacks_action):
            keys["state"] = [free.pop()]
    if free:
        raise InputError(
            f"{kind.name} has the column {listing(table.frame.columns[free])}, whose role is not "
            f"clear. Rename or remove it. {understood_names(kind)}"
        )
    return Roles(keys, value, action_by_column)


def _can_only_hold_states(table: Table, column: int, kind: TableKind, lacks_action: bool) -> bool:
    """States that came from no table have no name for a title to match."""
    if kind.spaces["state"].names:
        return False
    if not lacks_action or "action" not in kind.spaces:
        return True
    return min(map(kind.spaces["action"].find, table.frame.iloc[:, column].unique())) < 0


def key_columns(titles: list[str], kind: TableKind) -> dict[str, list[int]]:
    """Those titled as the logs' were, or with a role's name. A saved index holds the states."""
    keys = {}
    for role, space in kind.spaces.items():
        prefix = "next_" if role == "next" else ""
        names = [
            prefix + normalised_title(name) for name in space.columns(np.zeros(0, dtype=np.int64))
        ]
        if not set(names) <= set(titles):
            names = [title for title in titles if title in _KEY_NAMES[role]]
        if len(names) in (1, space.width):  # one column may hold tuples
            keys[role] = [titles.index(name) for name in names]
    indices = [column for column, title in enumerate(titles) if _INDEX_TITLE.fullmatch(title)]
    if kind.lacks_state(keys) and len(indices) in (1, kind.spaces["state"].width):
        keys["state"] = indices
    return keys


def _free_columns(
    table: Table, titles: list[str], keys: dict[str, list[int]], kind: TableKind
) -> list[int]:
    """The columns that may yet take a role: not the keys, remarks, indices or empty columns."""
    taken = set(chain.from_iterable(keys.values()))
    free = []
    for column, title in enumerate(titles):
        is_remark = title.startswith(_REMARK_PREFIXES) or _INDEX_TITLE.fullmatch(title)
        is_empty = table.frame.iloc[:, column].isna().all()
        if column not in taken and (title in kind.value_names or not (is_remark or is_empty)):
            free.append(column)
    return free


def understood_names(kind: TableKind) -> str:
    role_names = [_KEY_NAMES[role][0] for role in kind.spaces]
    logged_names = dict.fromkeys(name for space in kind.spaces.values() for name in space.names)
    names = [*logged_names, *role_names, *kind.value_names[:2]]
    return f"The names understood are {listing(names, 20)}."
