"""Which column of a policy's or a reward's table holds what."""

from dataclasses import dataclass, field
from itertools import chain

import numpy as np

from mcesid.base.errors import listing, warn
from mcesid.logs.read.cells import read_labels, read_readings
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


@dataclass(frozen=True)
class TableKind:
    """What a table may hold. Its keys are labels from `spaces`, and its value is a number."""

    name: str
    spaces: dict[str, Space]  # by role, in the order that unnamed columns take them
    value_names: tuple[str, ...]
    needed: tuple[str, ...] = ()  # roles; with any, the value is optional

    @property
    def needs_value(self) -> bool:
        return not self.needed


@dataclass(frozen=True)
class Roles:
    """What each column holds. Columns go by position."""

    keys: dict[str, list[int]]  # by role
    value: int | None = None
    action_by_column: dict[int, int] = field(default_factory=dict)  # only in a wide table
    assumed: tuple[str, ...] = ()  # the roles that were taken by position
    ignored: tuple[int, ...] = ()

    @property
    def is_wide(self) -> bool:
        """Whether there is a column of values for each action."""
        return bool(self.action_by_column)


def normalised_title(title: object) -> str:
    """In lower case, with underscores between words."""
    return "_".join(str(title).lower().split())


def find_roles(table: Table, kind: TableKind) -> Roles:
    """By name where a column has a role's name, and else by position among the rest."""
    titles = [normalised_title(title) for title in table.frame.columns]
    named_keys = _named_keys(titles, kind)
    candidates = _candidate_columns(table, titles, named_keys, kind)
    value_columns = [column for column in candidates if titles[column] in kind.value_names]
    wide_roles = _wide_roles(table, kind, named_keys, candidates, value_columns)
    if wide_roles is not None:
        return wide_roles
    named_value = value_columns[0] if value_columns else None
    return _long_roles(table, kind, named_keys, candidates, named_value)


def _named_keys(titles: list[str], kind: TableKind) -> dict[str, list[int]]:
    """The columns that are titled as those of the logs were, or else with a role's name."""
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
    return keys


def _key_columns(keys: dict[str, list[int]]) -> set[int]:
    return set(chain.from_iterable(keys.values()))


def _candidate_columns(
    table: Table, titles: list[str], named_keys: dict[str, list[int]], kind: TableKind
) -> list[int]:
    """The columns that may yet take a role: not the named keys, remarks or empty columns."""
    key_columns = _key_columns(named_keys)
    candidates = []
    for column, title in enumerate(titles):
        if column in key_columns:
            continue
        is_remark = title.startswith(_REMARK_PREFIXES)
        is_empty = table.frame.iloc[:, column].isna().all()
        if title in kind.value_names or not (is_remark or is_empty):
            candidates.append(column)
    return candidates


def _wide_roles(
    table: Table,
    kind: TableKind,
    named_keys: dict[str, list[int]],
    candidates: list[int],
    value_columns: list[int],
) -> Roles | None:
    """None unless some titles are actions, and no other column is named as the action or value."""
    actions = kind.spaces.get("action")
    if actions is None or "action" in named_keys:
        return None
    action_by_column = {}
    others = []
    for column in candidates:
        action = actions.find(table.frame.columns[column])
        if action >= 0:
            action_by_column[column] = action
        else:
            others.append(column)
    if not action_by_column or set(others) & set(value_columns):
        return None

    keys = dict(named_keys)
    state_width = kind.spaces["state"].width
    if "state" not in keys and len(others) >= state_width:
        keys["state"] = others[:state_width]
        others = others[state_width:]
    return Roles(keys, action_by_column=action_by_column, ignored=tuple(others))


def _long_roles(
    table: Table,
    kind: TableKind,
    named_keys: dict[str, list[int]],
    candidates: list[int],
    named_value: int | None,
) -> Roles:
    """Each role that no title names takes the next free columns, and then the value takes one."""
    free = [column for column in candidates if column != named_value]
    if named_value is not None and named_keys:
        # A key may stand after a named value only if there would be none without it.
        free = [column for column in free if column < named_value]
    reserved_for_value = 1 if named_value is None and kind.needs_value else 0

    keys = dict(named_keys)
    for role, space in kind.spaces.items():
        if role in keys or role == "outcome" or len(free) < space.width + reserved_for_value:
            continue
        is_optional = role not in kind.needed and bool(keys) and named_value is not None
        if is_optional and _share_of_known_labels(table, free[0], space) == 0:
            continue
        keys[role] = free[: space.width]
        free = free[space.width :]

    value = _unnamed_value(table, kind, free) if named_value is None else named_value
    used = {value, *_key_columns(keys)}
    return Roles(
        keys,
        value,
        assumed=tuple(role for role in keys if role not in named_keys),
        ignored=tuple(column for column in candidates if column not in used),
    )


def _unnamed_value(table: Table, kind: TableKind, free: list[int]) -> int | None:
    """The first numeric column. Failing that, any will do to report why the value is no number."""
    numeric = [column for column in free if read_readings(table, column) is not None]
    if numeric:
        return numeric[0]
    return free[0] if free and kind.needs_value else None


def _share_of_known_labels(table: Table, column: int, space: Space) -> float:
    """The share of a column's distinct cells that are ranges or labels of a space's first axis."""
    axis = space.levels(0)[0] if space.width > 1 else space.axes[0]
    cells = read_labels(table, column).labels
    if not cells:
        return 0.0
    return sum(axis.find(cell) >= 0 or ".." in str(cell) for cell in cells) / len(cells)


def describe_roles(table: Table, kind: TableKind, roles: Roles) -> str:
    """The roles assumed and the names understood, for a message."""
    titles = list(table.frame.columns)
    phrases = []
    for role, columns in roles.keys.items():
        noun = "next state" if role == "next" else role
        phrases.append(f"{listing(titles[column] for column in columns)} as the {noun}")
    if roles.value is not None:
        phrases.append(f"{titles[roles.value]!r} as the {kind.value_names[0]}")
    role_names = [_KEY_NAMES[role][0] for role in kind.spaces]
    logged_names = dict.fromkeys(name for space in kind.spaces.values() for name in space.names)
    understood = [*role_names, *kind.value_names[:2], *logged_names]
    return (
        f"{kind.name} is read with {', '.join(phrases) or 'no roles'}. The names understood are "
        f"{listing(understood, 20)}; name the columns so."
    )


def warn_of_ambiguous_columns(table: Table, kind: TableKind, roles: Roles) -> None:
    """Of columns that are ignored, or that were taken by position and may hold the action."""
    if roles.ignored:
        ignored = listing(table.frame.columns[column] for column in roles.ignored)
        warn(f"Columns with no role are ignored: {ignored}. {describe_roles(table, kind, roles)}")
        return
    actions = kind.spaces.get("action")
    if actions is None:
        return
    # A needed role after the state is the action itself.
    guessed = [roles.keys[role][0] for role in roles.assumed if role not in kind.needed[1:]]
    if any(_could_be_numbered_actions(table, column, actions) for column in guessed):
        warn(f"Columns were taken by position. {describe_roles(table, kind, roles)}")


def _could_be_numbered_actions(table: Table, column: int, actions: Space) -> bool:
    if _share_of_known_labels(table, column, actions) < 1:
        return False
    return any(isinstance(label, int) for label in read_labels(table, column).labels)
