"""Which columns of a table hold what, as the user says it."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from mcesid.base.checks import one_of
from mcesid.base.errors import InputError, listing
from mcesid.logs.columns import ColumnGroup
from mcesid.logs.read.table import Column, Table
from mcesid.spaces.labels import Label, plain

ColumnList = Column | Sequence[Column] | None

_CHOICES = {
    "ending": ("auto", "state", "action"),
    "gaps": ("auto", "split", "join"),
    "bin_labels": ("values", "numbers"),
}
_ONE_COLUMN = "reward", "logged_by", "terminated", "truncated", "outcome", "count"
_ROLES = (
    "observation",
    "action",
    "episode",
    "step",
    "next_observation",
    "covariates",
    *_ONE_COLUMN,
)


def as_list(columns: Any) -> list[Any]:
    if columns is None:
        return []
    return [columns] if isinstance(columns, str) or not np.iterable(columns) else list(columns)


@dataclass(frozen=True, kw_only=True)
class Keywords:
    """`read_logs` explains each."""

    observation: ColumnList
    action: ColumnList = None
    episode: ColumnList = None
    step: ColumnList = None
    reward: Column | None = None
    logged_by: Column | None = None
    terminated: Column | None = None
    truncated: Column | None = None
    outcome: Column | None = None
    next_observation: ColumnList = None
    count: Column | None = None
    covariates: ColumnList = None
    categorical: ColumnList = None
    ending: str = "auto"
    gaps: str = "auto"
    step_format: str | None = None
    bins: Any = None
    bin_labels: str | None = None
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
        for name, choices in _CHOICES.items():
            if getattr(self, name) is not None or "auto" in choices:
                one_of(getattr(self, name), name, choices)
        for role in _ONE_COLUMN:
            if not isinstance(getattr(self, role), Hashable | None):
                raise InputError(f"{role} must name one column, not {getattr(self, role)!r}.")
        if self.ending == "action" and not self.has_flags:
            raise InputError(
                "ending='action' needs the column that marks the endings. Give terminated or "
                "outcome."
            )
        if self.step_format is not None and not (
            isinstance(self.step_format, str) and as_list(self.step)
        ):
            raise InputError("step_format is a format such as '%m.%Y' for the column in step=.")

    def named(self) -> dict[str, list[Column]]:
        return {role: as_list(getattr(self, role)) for role in _ROLES}

    @property
    def absent(self) -> list[Label]:
        return as_list(self.missing)

    @property
    def has_flags(self) -> bool:
        return self.terminated is not None or self.outcome is not None

    @property
    def names_episodes(self) -> bool:
        return bool(as_list(self.episode))

    @property
    def has_whole_transitions(self) -> bool:
        return bool(as_list(self.next_observation))

    def _positions(
        self, table: Table, columns: Iterable[Column], name: str, *roles: str
    ) -> list[int]:
        chosen = [table.locate(column) for column in columns]
        allowed = [table.locate(column) for role in roles for column in self.named()[role]]
        if unused := [table.frame.columns[index] for index in chosen if index not in allowed]:
            raise InputError(
                f"{name} names {listing(unused)}; it applies only to the columns in "
                f"{' or '.join(roles)}."
            )
        return chosen

    def categorical_positions(self, table: Table) -> list[int]:
        roles = "observation", "next_observation", "action", "covariates"
        return self._positions(table, as_list(self.categorical), "categorical", *roles)

    def bins_by_position(self, table: Table) -> dict[int, Any]:
        if self.bins is None:
            return {}
        if isinstance(self.bins, Mapping):
            chosen = self._positions(table, self.bins, "bins", "observation", "action")
            return dict(zip(chosen, self.bins.values(), strict=True))
        observed = [table.locate(column) for column in as_list(self.observation)]
        if len(as_list(self.bins)) == len(observed) and np.iterable(self.bins):
            return dict(zip(observed, self.bins, strict=True))
        return dict.fromkeys(observed, self.bins)

    def reading(self, states: ColumnGroup, actions: ColumnGroup, by_action: bool) -> dict[str, Any]:
        """The keywords that read another table in the same way, and into the same bins."""
        named = {
            role: [int(column) if isinstance(column, Integral) else column for column in columns]
            for role, columns in (self.named() | {"categorical": as_list(self.categorical)}).items()
        }
        edges = {
            name: column.axis.edges
            for role, group in (("observation", states), ("action", actions))
            for name, column in zip(named[role], group.columns, strict=False)
            if column.axis is not None and column.axis.edges is not None
        }
        keywords = {role: own[0] if len(own) == 1 else own for role, own in named.items() if own}
        stated = {name: getattr(self, name) for name in ("gaps", "step_format", "bin_labels")}
        keywords |= {name: own for name, own in stated.items() if own not in (None, "auto")}
        if self.has_flags:
            keywords["ending"] = "action" if by_action else "state"
        return keywords | {"bins": edges or None, "missing": [plain(m) for m in self.absent]}
