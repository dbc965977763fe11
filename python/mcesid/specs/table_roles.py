"""Which column of a policy's or a reward's table holds what."""

from dataclasses import dataclass, field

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
_NOTES = "logged_action", "times_logged"  # of a plan's table


@dataclass(frozen=True)
class TableKind:
    name: str
    spaces: dict[str, Space]  # by role, in the order that unnamed columns take them
    value_names: tuple[str, ...]
    needed: tuple[str, ...] = ()  # roles; with any, the value is optional


@dataclass(frozen=True)
class Roles:
    keys: dict[str, list[int]]
    value: int | None = None
    by_action: dict[int, int] = field(default_factory=dict)  # a wide table's columns
    assumed: tuple[str, ...] = ()  # the roles that were taken by position
    ignored: tuple[int, ...] = ()


def spelt(title: object) -> str:
    return "_".join(str(title).lower().split())


def _named_keys(titles: list[str], kind: TableKind) -> dict[str, list[int]]:
    named = {}
    for role, space in kind.spaces.items():
        prefix = "next_" * (role == "next")
        own = [prefix + spelt(name) for name in space.columns(np.zeros(0, dtype=np.int64))]
        if not set(own) <= set(titles):
            own = [title for title in titles if title in _KEY_NAMES[role]]
        if len(own) in (1, space.width):  # one column may hold tuples
            named[role] = [titles.index(title) for title in own]
    return named


def _share_known(table: Table, columns: list[int], space: Space) -> float:
    """Of the distinct cells of the first column, as labels of the space's first."""
    axis = space.levels(0)[0] if space.width > 1 else space.axes[0]
    cells = read_labels(table, columns[0], ()).labels
    return float(np.mean([axis.find(cell) >= 0 or ".." in str(cell) for cell in cells] or [False]))


def find_roles(table: Table, kind: TableKind) -> Roles:
    """By name where a column has a role's name, and else by position among the rest."""
    frame, titles = table.frame, list(map(spelt, table.frame.columns))
    keys = _named_keys(titles, kind)
    taken = {index for own in keys.values() for index in own}
    left = [
        index
        for index, title in enumerate(titles)
        if (
            index not in taken
            and not title.startswith(_NOTES)
            and frame.iloc[:, index].notna().any()
        )
        or (index not in taken and title in kind.value_names)
    ]
    actions, states = kind.spaces.get("action"), kind.spaces["state"]
    if actions is not None and "action" not in keys:
        wide = {index: code for index in left if (code := actions.find(frame.columns[index])) >= 0}
        rest = [index for index in left if index not in wide]
        if wide and not set(kind.value_names) & {titles[index] for index in rest}:
            if "state" not in keys and len(rest) >= states.width:
                keys, rest = keys | {"state": rest[: states.width]}, rest[states.width :]
            return Roles(keys, by_action=wide, ignored=tuple(rest))

    value = next((index for index in left if titles[index] in kind.value_names), None)
    # A key may stand after a named value only if there would be none without it.
    free = [
        index for index in left if index != value and (value is None or index < value or not keys)
    ]
    assumed = []
    for role, space in kind.spaces.items():
        own, spare = free[: space.width], value is None and not kind.needed
        if role in keys or role == "outcome" or len(free) < space.width + spare:
            continue
        if role in kind.needed or not keys or value is None or _share_known(table, own, space):
            keys[role], free = own, free[space.width :]
            assumed.append(role)
    if value is None:
        numeric = [index for index in free if read_readings(table, index, ()) is not None]
        value = next(iter(numeric if kind.needed else numeric or free), None)
    used = {value, *(index for own in keys.values() for index in own)}
    return Roles(keys, value, {}, tuple(assumed), tuple(i for i in left if i not in used))


def reading_of(table: Table, kind: TableKind, roles: Roles) -> str:
    """The roles assumed and the names understood, for a message."""
    titles = list(table.frame.columns)
    found = [
        f"{listing(titles[index] for index in own)} as the "
        f"{'next state' if role == 'next' else role}"
        for role, own in roles.keys.items()
    ]
    if roles.value is not None:
        found.append(f"{titles[roles.value]!r} as the {kind.value_names[0]}")
    names = [
        *(_KEY_NAMES[role][0] for role in kind.spaces),
        *kind.value_names[:2],
        *dict.fromkeys(name for space in kind.spaces.values() for name in space.names),
    ]
    return (
        f"{kind.name} is read with {', '.join(found) or 'no roles'}. The names understood are "
        f"{listing(names, 20)}; name the columns so."
    )


def warn_of_doubts(table: Table, kind: TableKind, roles: Roles) -> None:
    actions = kind.spaces.get("action")
    if roles.ignored:
        ignored = listing(table.frame.columns[index] for index in roles.ignored)
        warn(f"Columns with no role are ignored: {ignored}. {reading_of(table, kind, roles)}")
    elif actions is not None and any(
        _share_known(table, roles.keys[role], actions) == 1
        and any(isinstance(own, int) for own in read_labels(table, roles.keys[role][0], ()).labels)
        for role in roles.assumed
        if role not in kind.needed[1:]
    ):
        warn(f"Columns were taken by position. {reading_of(table, kind, roles)}")
