"""Which columns of a table hold what, and their contents as arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from numbers import Integral
from typing import Any

import numpy as np

from mcesid.base.arrays import Ints
from mcesid.base.errors import InputError, listing
from mcesid.logs.read.cells import Cells, read_labels, read_numbers, read_readings, real_levels
from mcesid.logs.read.encoding import MOST_REAL_LEVELS, Part, binned, encode
from mcesid.logs.read.table import Column, Table
from mcesid.spaces.labels import Label, plain
from mcesid.spaces.space import Axis, Readings, Space

ColumnList = Column | Sequence[Column] | None


def as_list(columns: Any) -> list[Any]:
    if columns is None:
        return []
    return [columns] if isinstance(columns, str) or not np.iterable(columns) else list(columns)


@dataclass(frozen=True)
class Columns:
    observation: ColumnList
    action: ColumnList = None
    episode: ColumnList = None
    step: Column | None = None
    reward: Column | None = None
    logged_by: Column | None = None
    terminated: Column | None = None
    next_observation: ColumnList = None
    count: Column | None = None
    bins: Any = None
    missing: Any = ()
    state_space: Any = None
    action_space: Any = None

    def __post_init__(self) -> None:
        observed, following = as_list(self.observation), as_list(self.next_observation)
        if not observed:
            raise InputError("observation must name at least one column.")
        if following and len(following) != len(observed):
            raise InputError(
                f"next_observation names {len(following)} columns and observation names "
                f"{len(observed)}. Give the same number, in the same order."
            )
        if self.count is not None and not following:
            raise InputError("count is for tables of transitions: give next_observation too.")

    def named(self) -> dict[str, list[Column]]:
        roles = [field.name for field in fields(self)]
        return {role: as_list(getattr(self, role)) for role in roles[: roles.index("bins")]}

    @property
    def absent(self) -> list[Label]:
        return as_list(self.missing)

    def bins_by_position(self, table: Table) -> dict[int, Any]:
        if self.bins is None:
            return {}
        observed = [table.locate(column) for column in as_list(self.observation)]
        if isinstance(self.bins, Mapping):
            chosen = {table.locate(column): bins for column, bins in self.bins.items()}
            allowed = observed + [table.locate(column) for column in as_list(self.action)]
            if unused := [table.frame.columns[index] for index in chosen if index not in allowed]:
                raise InputError(
                    f"bins names {listing(unused)}; only observation and action columns are binned."
                )
            return chosen
        if len(as_list(self.bins)) == len(observed) and np.iterable(self.bins):
            return dict(zip(observed, self.bins, strict=True))
        return dict.fromkeys(observed, self.bins)

    def read_space(self, table: Table, role: str, used: Any = None) -> tuple[Space, Ints]:
        """A space, and each row's position in it. States are followed by any next states.

        Rows that are not `used` count as empty, so their labels do not enlarge the space.
        """
        is_state = role == "state"
        columns = as_list(self.observation if is_state else self.action)
        if not columns:
            return Space.of_size(role, 1), np.zeros(len(table.frame), dtype=np.int64)
        following = as_list(self.next_observation if is_state else None)
        bins = self.bins_by_position(table)
        declared = self.state_space if is_state else self.action_space
        if (
            declared is None
            and not bins.keys() & set(map(table.locate, columns))
            and (real := self._read_real(table, role, columns, following, used))
        ):
            return real
        parts = []
        for index, column in enumerate(columns):
            group = [column, *following[index : index + 1]]
            name, position = table.title(column), table.locate(column)
            if position in bins:
                numbers = [read_numbers(table, member, self.absent) for member in group]
                parts.append(binned(name, np.concatenate(numbers), bins[position]))
            else:
                parts.append(Part(name, self._joined_labels(table, group, used)))
        return encode(role, parts, declared)

    def _read_real(
        self, table: Table, role: str, columns: list[Column], following: list[Column], used: Any
    ) -> tuple[Space, Ints] | None:
        """Real-valued rows are kept as numbers: hardly any two would share a label."""
        if all(real_levels(table, c, self.absent) <= MOST_REAL_LEVELS[role] for c in columns):
            return None
        numbers = np.empty((len(columns), 1 + bool(following), len(table.frame)))
        for index, column in enumerate([*columns, *following]):
            if (readings := read_readings(table, column, self.absent)) is None:
                return None
            numbers[index % len(columns), index // len(columns)] = readings
        rows = numbers.reshape(len(columns), -1).T
        is_present = ~np.isnan(rows).any(axis=1) & (True if used is None else used)
        names = tuple(map(table.title, columns))
        space = Space(role, (Axis(Readings(rows)),), is_real_valued=True, names=names)
        return space, np.where(is_present, np.arange(len(rows)), -1)

    def _joined_labels(self, table: Table, group: list[Column], used: Any) -> Cells:
        if len(group) > 1:
            table = table.stacked(group)
        cells = read_labels(table, group[0] if len(group) == 1 else 0, self.absent)
        if used is None:
            return cells
        return Cells(np.where(used, cells.codes, -1), cells.labels, cells.is_ordered)

    def reading(self, states: Space, actions: Space) -> dict[str, Any]:
        """The keywords that read another table into the same bins."""
        named = {
            role: [int(column) if isinstance(column, Integral) else column for column in columns]
            for role, columns in self.named().items()
        }
        edges = {
            column: axis.edges
            for role, space in (("observation", states), ("action", actions))
            for column, axis in zip(named[role], space.axes, strict=False)
            if axis.edges is not None
        }
        keywords = {
            role: columns[0] if len(columns) == 1 else columns
            for role, columns in named.items()
            if columns
        }
        return keywords | {"bins": edges or None, "missing": [plain(m) for m in self.absent]}
