"""Which columns of a table hold what, as the user says it."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

from mcesid.base.arrays import Floats
from mcesid.base.checks import one_of
from mcesid.base.errors import InputError, listing
from mcesid.logs.columns import ColumnGroup
from mcesid.logs.read.periods import checked_period
from mcesid.logs.read.table import Column, Table
from mcesid.spaces.labels import Label, fold_name, plain

ColumnList = Column | Sequence[Column] | None

_SINGLE_COLUMN_ROLES = "reward", "logged_by", "truncated", "outcome", "count", "weights"
_ROLES = (
    "observation",
    "action",
    "episode",
    "step",
    "next_observation",
    "covariates",
    "terminated",
    *_SINGLE_COLUMN_ROLES,
)
_TIMED_GAPS = "unseen", "held"
_PLACING_ROLES = "episode", "step"
_LABELLED_ROLES = (
    "observation",
    "next_observation",
    "action",
    "covariates",
    "episode",
    "outcome",
    "logged_by",
)


def as_list(columns: Any) -> list[Any]:
    if columns is None:
        return []
    return [columns] if isinstance(columns, str) or not np.iterable(columns) else list(columns)


def unlisted(columns: list[Any]) -> Any:
    """Undoes `as_list`."""
    if not columns:
        return None
    return columns[0] if len(columns) == 1 else columns


@dataclass(frozen=True, kw_only=True)
class Keywords:
    """`read_logs` explains each."""

    observation: ColumnList
    action: ColumnList = None
    episode: ColumnList = None
    step: ColumnList = None
    reward: Column | None = None
    logged_by: Column | None = None
    terminated: ColumnList = None
    truncated: Column | None = None
    outcome: Column | None = None
    next_observation: ColumnList = None
    count: Column | None = None
    weights: Column | None = None
    covariates: ColumnList = None
    categorical: ColumnList = None
    ending: str = "auto"
    gaps: str = "auto"
    period: Any = None
    step_format: str | None = None
    bins: Any = None
    bin_labels: str = "values"
    missing: Any = ()
    state_space: Any = None
    action_space: Any = None

    def __post_init__(self) -> None:
        observed = as_list(self.observation)
        following = as_list(self.next_observation)
        if not observed:
            raise InputError("observation must name at least one column.")
        if following and len(following) != len(observed):
            raise InputError(
                f"next_observation names {len(following)} columns and observation names "
                f"{len(observed)}. Give the same number, in the same order."
            )
        if self.count is not None and self.weights is not None:
            raise InputError("Give count or weights, but not both.")
        one_of(self.ending, "ending", ("auto", "state", "action"))
        one_of(self.gaps, "gaps", ("auto", "split", "join", *_TIMED_GAPS))
        self._check_period()
        one_of(self.bin_labels, "bin_labels", ("values", "numbers"))
        for role in _SINGLE_COLUMN_ROLES:
            column = getattr(self, role)
            if not isinstance(column, Hashable):
                raise InputError(f"{role} must name one column, not {column!r}.")
        if self.ending == "action" and not self.marks_endings:
            raise InputError(
                "ending='action' needs the column that marks the endings. Give terminated or "
                "outcome."
            )
        if self.step_format is not None and not (
            isinstance(self.step_format, str) and as_list(self.step)
        ):
            raise InputError("step_format is a format such as '%m.%Y' for the column in step=.")

    def _check_period(self) -> None:
        if self.period is None:
            if self.gaps in _TIMED_GAPS:
                raise InputError(f"gaps={self.gaps!r} needs the length of a step. Give period=.")
            return
        checked_period(self.period)
        conflicts = {
            f"gaps={self.gaps!r}": self.gaps in ("split", "join"),
            "next_observation": self.has_whole_transitions,
            "ending='action'": self.ending == "action",
        }
        for keyword, is_given in conflicts.items():
            if is_given:
                raise InputError(f"period measures the time between rows. Omit it, or {keyword}.")

    def named(self) -> dict[str, list[Column]]:
        """The columns of each role."""
        return {role: as_list(getattr(self, role)) for role in _ROLES}

    def used_positions(self, table: Table) -> set[int]:
        return {table.locate(column) for columns in self.named().values() for column in columns}

    def with_default_columns(self, table: Table) -> "Keywords":
        """A column named `episode` or `step` takes that role, unless either has another."""
        used = self.used_positions(table)
        unused = {
            fold_name(title): position
            for position, title in enumerate(table.frame.columns)
            if position not in used
        }
        keywords = self
        if self.episode is None and "episode" in unused:
            keywords = replace(keywords, episode=table.frame.columns[unused["episode"]])
        # Without names, steps would sort the rows of different episodes together.
        is_one_record = not (self.marks_stops or self.has_whole_transitions)
        if self.step is None and "step" in unused and (keywords.names_episodes or is_one_record):
            keywords = replace(keywords, step=table.frame.columns[unused["step"]])
        return keywords

    def missing_by_position(self, table: Table) -> dict[int, list[Label]]:
        """Labels that are given for no column in particular spare the episodes and the steps."""
        named = self.named()
        if isinstance(self.missing, Mapping):
            positions = self._locate_among(table, self.missing, "missing", _ROLES)
            missing = dict(zip(positions, map(as_list, self.missing.values()), strict=True))
        elif labels := as_list(self.missing):
            placing = {table.locate(column) for role in _PLACING_ROLES for column in named[role]}
            missing = dict.fromkeys(sorted(self.used_positions(table) - placing), labels)
        else:
            return {}
        for column, following in zip(named["observation"], named["next_observation"], strict=False):
            if table.locate(column) in missing:
                missing.setdefault(table.locate(following), missing[table.locate(column)])
        return missing

    def settles_missing(self, table: Table, column: Column) -> bool:
        """Whether the user has said what means no value in this very column."""
        is_by_column = isinstance(self.missing, Mapping)
        return is_by_column and table.locate(column) in self.missing_by_position(table)

    def settled_roles(self, table: Table) -> set[str]:
        """The roles with such a column."""
        named = self.named().items()
        return {
            role
            for role, columns in named
            for column in columns
            if self.settles_missing(table, column)
        }

    @property
    def marks_endings(self) -> bool:
        return bool(as_list(self.terminated)) or self.outcome is not None

    @property
    def marks_stops(self) -> bool:
        """Whether a column shows where episodes end or are cut off."""
        return self.marks_endings or self.truncated is not None

    @property
    def names_episodes(self) -> bool:
        return bool(as_list(self.episode))

    @property
    def has_whole_transitions(self) -> bool:
        return bool(as_list(self.next_observation))

    @property
    def counts_episodes(self) -> bool:
        """Whether a count or a weight is of a whole episode, and not of one row."""
        if self.weights is not None:
            return self.names_episodes or not self.has_whole_transitions
        if self.count is None or self.has_whole_transitions:
            return False
        if not self.names_episodes:
            raise InputError(
                "count is for whole episodes or for a table of transitions. Give episode or "
                "next_observation too."
            )
        return True

    @property
    def weight_column(self) -> Column | None:
        return self.count if self.weights is None else self.weights

    @property
    def weight_noun(self) -> str:
        return "count" if self.weights is None else "weight"

    def declared_space(self, role: str) -> Any:
        return self.state_space if role == "state" else self.action_space

    def _locate_among(
        self, table: Table, columns: Iterable[Column], keyword: str, roles: Sequence[str]
    ) -> list[int]:
        """The positions of a keyword's columns, each of which must have one of these roles."""
        positions = [table.locate(column) for column in columns]
        allowed = [table.locate(column) for role in roles for column in self.named()[role]]
        strays = [table.frame.columns[index] for index in positions if index not in allowed]
        if strays:
            raise InputError(
                f"{keyword} names {listing(strays)}; it applies only to the columns in "
                f"{' or '.join(roles)}."
            )
        return positions

    def categorical_positions(self, table: Table) -> list[int]:
        return self._locate_among(table, as_list(self.categorical), "categorical", _LABELLED_ROLES)

    def is_categorical(self, table: Table, column: Column) -> bool:
        return table.locate(column) in self.categorical_positions(table)

    def bins_by_position(self, table: Table) -> dict[int, Any]:
        if self.bins is None:
            return {}
        if isinstance(self.bins, Mapping):
            positions = self._locate_among(table, self.bins, "bins", ("observation", "action"))
            return dict(zip(positions, self.bins.values(), strict=True))
        observed = [table.locate(column) for column in as_list(self.observation)]
        if len(as_list(self.bins)) == len(observed) and np.iterable(self.bins):
            return dict(zip(observed, self.bins, strict=True))
        return dict.fromkeys(observed, self.bins)

    def reading(self, states: ColumnGroup, actions: ColumnGroup, by_action: bool) -> dict[str, Any]:
        """The keywords that read another table in the same way, and into the same bins."""
        named = self.named() | {"categorical": as_list(self.categorical)}
        named = {role: list(map(_built_in, columns)) for role, columns in named.items()}
        keywords = {role: unlisted(columns) for role, columns in named.items() if columns}
        for option in ("gaps", "step_format", "bin_labels"):
            if getattr(self, option) != getattr(Keywords, option):
                keywords[option] = getattr(self, option)
        if self.period is not None:
            keywords["period"] = checked_period(self.period)
        if self.marks_endings:
            keywords["ending"] = "action" if by_action else "state"
        edges = _bin_edges(named["observation"], states) | _bin_edges(named["action"], actions)
        keywords["bins"] = edges or None
        keywords["missing"] = _plain_labels(self.missing)
        if isinstance(self.missing, Mapping):
            keywords["missing"] = {
                _built_in(column): _plain_labels(labels) for column, labels in self.missing.items()
            }
        # An empty list keeps a column of that name from taking the role.
        keywords |= {role: [] for role in _PLACING_ROLES if _is_declined(getattr(self, role))}
        return keywords


def _is_declined(columns: ColumnList) -> bool:
    return columns is not None and not as_list(columns)


def _plain_labels(labels: Any) -> list[Label]:
    return list(map(plain, as_list(labels)))


def _built_in(column: Any) -> Column:
    """A NumPy integer could not be saved."""
    return int(column) if isinstance(column, Integral) else column


def _bin_edges(names: list[Column], group: ColumnGroup) -> dict[Column, Floats]:
    return {
        name: column.axis.edges
        for name, column in zip(names, group.columns, strict=False)
        if column.axis is not None and column.axis.edges is not None
    }
