"""Typed columns, and the enumeration of the states or actions that several of them make."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from mcesid.base.arrays import AnyArray, Bools, Ints
from mcesid.base.counting import distinct
from mcesid.base.errors import InputError, listing
from mcesid.spaces.declared import declare, require_room
from mcesid.spaces.labels import identity, plain, sort_order
from mcesid.spaces.space import Axis, Space

_FEW_PAIRS = 1000  # of a state and an action
# A product of columns that is larger than this, and mostly unseen, is not a grid.
SMALL_GRID = 10_000
_LEAST_SHARE_OF_GRID = 0.01
# Keys that combine several codes are renumbered before they could overflow.
MOST_KEYS = 2**62


@dataclass(frozen=True, eq=False)
class TypedColumn:
    """Codes into the labels of an axis, with -1 for no value; or else floats, with NaN."""

    name: str
    values: AnyArray
    axis: Axis | None = None

    @property
    def is_present(self) -> Bools:
        return ~np.isnan(self.values) if self.axis is None else self.values >= 0

    def take(self, rows: Ints | slice) -> "TypedColumn":
        return replace(self, values=self.values[rows])

    def only(self, is_kept: Bools) -> "TypedColumn":
        """With no value in the other rows."""
        if is_kept.all():
            return self
        no_value = np.nan if self.axis is None else -1
        return replace(self, values=np.where(is_kept, self.values, no_value))

    def labels(self) -> AnyArray:
        """With None or NaN where there is no value."""
        if self.axis is None:
            return self.values
        if self.is_present.all():
            return self.axis.values[self.values]
        return np.append(self.axis.values.astype(object), np.array([None]))[self.values]

    def coded(self) -> tuple[Axis, Ints]:
        """Readings too as codes, each distinct one a label."""
        if self.axis is not None:
            return self.axis, self.values
        codes, readings = pd.factorize(self.values, sort=True)
        return Axis(list(map(plain, readings)), is_ordered=True), codes


def is_thin_grid(columns: int, pairs: int, transitions: float) -> bool:
    """Columns multiply, so that the pairs of a state and an action soon outnumber any logs."""
    return columns > 1 and pairs > max(transitions, _FEW_PAIRS)


def all_coded(code_columns: Sequence[Ints], row_count: int) -> Bools:
    """Whether each row has a code of 0 or more in every column."""
    is_coded = np.ones(row_count, dtype=bool)
    for codes in code_columns:
        is_coded &= codes >= 0
    return is_coded


def all_present(columns: Sequence[TypedColumn], row_count: int) -> Bools:
    """Whether each row has a value in every column."""
    is_present = np.ones(row_count, dtype=bool)
    for column in columns:
        is_present &= column.is_present
    return is_present


def combinations(code_columns: Sequence[Ints]) -> tuple[Ints, Ints]:
    """An example row of each distinct combination of codes, ascending, and each row's combination.

    A row with any code below 0 has the combination -1.
    """
    is_present = all_coded(code_columns, len(code_columns[0]))
    keys = np.zeros(np.count_nonzero(is_present), dtype=np.int64)
    key_count = 1
    for codes in code_columns:
        radix = int(codes.max(initial=0)) + 1
        if key_count * radix >= MOST_KEYS:
            distinct_keys, keys = distinct(keys)
            key_count = len(distinct_keys)
        keys *= radix
        keys += codes[is_present]
        key_count *= radix
    distinct_keys, keys = distinct(keys)
    examples = np.empty_like(distinct_keys)
    examples[keys] = np.flatnonzero(is_present)
    combination = np.full(len(is_present), -1)
    combination[is_present] = keys
    return examples, combination


def occur_in(columns: Sequence[TypedColumn], is_reference: Bools, otherwise: bool) -> Bools:
    """Whether each row's combination of labels occurs in a reference row.

    Readings never recur, so they tell nothing. With no other column, the answer is `otherwise`.
    """
    code_columns = [column.values for column in columns if column.axis is not None]
    if not code_columns:
        return np.full(len(is_reference), otherwise)
    examples, combination = combinations(code_columns)
    occurs = np.zeros(len(examples) + 1, dtype=bool)
    occurs[combination[is_reference]] = True
    occurs[-1] = False  # for the rows that lack a value
    return occurs[combination]


def _ranks(axis: Axis) -> Ints:
    """Each label's place in sorted order, with -1 last for no value."""
    return np.append(np.argsort(sort_order(axis.labels)), -1)


def _with_bins_of(axis: Axis, column: TypedColumn, role: str) -> Axis:
    """A declared axis of a binned column must list just those bins, or count them."""
    if column.axis is None or column.axis.edges is None:
        return axis
    labels = list(map(identity, axis.labels))
    if labels not in (list(column.axis.labels), list(range(len(column.axis)))):
        raise InputError(
            f"bins= cuts column {column.name!r} into the {role}s {listing(column.axis.labels)}, "
            f"but {role}_space= gives it {listing(axis.labels)}. Every bin is included already, "
            f"so leave {role}_space= out, or make it list those bins in order."
        )
    return column.axis


@dataclass(frozen=True, eq=False)
class ColumnGroup:
    """The columns of the observation or of the action. Only `enumerated` multiplies them out."""

    role: str  # "state" or "action"
    columns: tuple[TypedColumn, ...]
    declared: tuple[Space, Ints] | None = None  # a given space, and each row's position in it
    origin: "tuple[ColumnGroup, Ints] | None" = None  # so that parts of a log share its space

    @classmethod
    def in_space(cls, space: Space, positions: Ints) -> "ColumnGroup":
        """The columns of rows that are given as positions in a space, with -1 for no value."""
        if space.role == "action" and len(space) == 1 and not space.names:
            return cls(space.role, columns=(), declared=(space, positions))
        names = space.names
        if len(names) != len(space.axes):
            names = tuple(f"{space.role} {index}" for index in range(len(space.axes)))
        is_present = positions >= 0
        code_columns = np.unravel_index(positions.clip(min=0), [len(axis) for axis in space.axes])
        columns = tuple(
            TypedColumn(name, codes, axis).only(is_present)
            for name, codes, axis in zip(names, code_columns, space.axes, strict=True)
        )
        return cls(space.role, columns, declared=(space, positions))

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)

    @property
    def is_real(self) -> bool:
        return any(column.axis is None for column in self.columns)

    def take(self, rows: Ints) -> "ColumnGroup":
        columns = tuple(column.take(rows) for column in self.columns)
        if self.declared is not None:
            space, positions = self.declared
            return ColumnGroup(self.role, columns, declared=(space, positions[rows]))
        if self.origin is None:
            return ColumnGroup(self.role, columns, origin=(self, rows))
        whole, rows_in_whole = self.origin
        return ColumnGroup(self.role, columns, origin=(whole, rows_in_whole[rows]))

    def with_values(self, values: Sequence[AnyArray]) -> "ColumnGroup":
        """Other values in the same columns."""
        pairs = zip(self.columns, values, strict=True)
        columns = tuple(replace(column, values=cells) for column, cells in pairs)
        if self.declared is None:
            return ColumnGroup(self.role, columns)
        space, _ = self.declared
        _, positions = self._as_grid(space.axes, tuple(values))
        return ColumnGroup(self.role, columns, declared=(space, positions))

    def declaring(self, declared: Any) -> "ColumnGroup":
        """In the space that the user gave, which also orders the labels of each column."""
        examples, positions = combinations([column.coded()[1] for column in self.columns])
        labels = [list(map(plain, column.take(examples).labels())) for column in self.columns]
        seen = list(zip(*labels, strict=True)) if len(labels) > 1 else labels[0]
        space = replace(declare(self.role, declared, seen), names=self.names)
        if len(space.axes) == len(self.columns):
            axes = tuple(
                _with_bins_of(axis, column, self.role)
                for axis, column in zip(space.axes, self.columns, strict=True)
            )
            space = replace(space, axes=axes)
        # From positions among the examples to positions in the space.
        positions = np.append(space.indices_of_columns(labels), -1)[positions]
        return ColumnGroup.in_space(space, positions)

    @cached_property
    def enumerated(self) -> tuple[Space, Ints]:
        """The space, and each row's position in it: -1 where any column has no value."""
        if self.declared is not None:
            return self.declared
        if self.origin is not None:
            whole, rows_in_whole = self.origin
            space, positions = whole.enumerated
            return space, positions[rows_in_whole]
        axes, code_columns = zip(*(column.coded() for column in self.columns), strict=True)
        if len(axes) == 1:
            return Space(self.role, axes, names=self.names), code_columns[0]
        return self._as_list(axes, code_columns) or self._as_grid(axes, code_columns)

    def _as_list(
        self, axes: tuple[Axis, ...], code_columns: tuple[Ints, ...]
    ) -> tuple[Space, Ints] | None:
        """The space of the combinations that were seen, or None if the columns make a grid."""
        grid_size = math.prod(map(len, axes))
        is_binned = any(axis.edges is not None for axis in axes)
        if grid_size <= SMALL_GRID or (is_binned and not self.is_real):
            return None
        coded_axes = list(zip(axes, code_columns, strict=True))
        examples, positions = combinations([_ranks(axis)[codes] for axis, codes in coded_axes])
        if len(examples) >= _LEAST_SHARE_OF_GRID * grid_size:
            return None
        label_columns = [axis.values[codes[examples]].tolist() for axis, codes in coded_axes]
        seen = Axis(list(zip(*label_columns, strict=True)))
        return Space(self.role, (seen,), names=self.names), positions

    def _as_grid(
        self, axes: tuple[Axis, ...], code_columns: tuple[Ints, ...]
    ) -> tuple[Space, Ints]:
        shape = [len(axis) for axis in axes]
        require_room(math.prod(shape), self.role)
        positions = np.ravel_multi_index(code_columns, shape, mode="clip")
        is_present = all_coded(code_columns, len(code_columns[0]))
        return Space(self.role, axes, names=self.names), np.where(is_present, positions, -1)

    def labels(self, rows: Ints | slice = slice(None)) -> AnyArray:
        """For one column of a frame: tuples, where there are several columns."""
        if self.declared is not None:
            space, positions = self.declared
            is_present = positions[rows] >= 0
            labels = space.column(positions[rows].clip(min=0))
            return labels if is_present.all() else np.where(is_present, labels, np.array(None))
        columns = [column.take(rows).labels() for column in self.columns]
        if len(columns) == 1:
            return columns[0]
        tuples = zip(*(column.tolist() for column in columns), strict=True)
        return np.fromiter(tuples, dtype=object, count=len(columns[0]))

    def require_discrete(self) -> None:
        for column in self.columns:
            if column.axis is None:
                noun = "observations" if self.role == "state" else "actions"
                shown = listing(column.values[column.is_present][:4].tolist(), 3)
                raise InputError(
                    f"The {noun} in column {column.name!r} are real-valued ({shown}), and this fit "
                    f"is discrete. Put them on a grid with bins= (--bins), list them in "
                    f"{self.role}_space= if they are labels, or fit linear dynamics with "
                    "mcesid.gaussian.fit (--gaussian). mcesid.factored.fit bins them itself."
                )
