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
from mcesid.spaces.labels import plain, sort_key
from mcesid.spaces.space import Axis, Space

# A product of columns that is larger than this, and mostly unseen, is not a grid.
SMALL_GRID = 10_000
_LEAST_SHARE_OF_GRID = 0.01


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
        return replace(self, values=np.where(is_kept, self.values, -1 if self.axis else np.nan))

    def labels(self) -> AnyArray:
        """For rows that all have a value."""
        return self.values if self.axis is None else self.axis.values[self.values]

    def coded(self) -> tuple[Axis, Ints]:
        """Readings too as codes, each distinct one a label."""
        if self.axis is not None:
            return self.axis, self.values
        codes, readings = pd.factorize(self.values, sort=True)
        return Axis(list(map(plain, readings)), is_ordered=True), codes


def combinations(codes: Sequence[Ints]) -> tuple[Ints, Ints]:
    """A row for each distinct combination of codes, ascending, and each row's place among them.

    A row with any code below 0 has the place -1.
    """
    is_present = np.all([own >= 0 for own in codes], axis=0)
    keys, size = np.zeros(np.count_nonzero(is_present), dtype=np.int64), 1
    for own in codes:
        levels = int(own.max(initial=0)) + 1
        if size * levels >= 2**62:
            found, keys = distinct(keys)
            size = len(found)
        keys *= levels
        keys += own[is_present]
        size *= levels
    found, keys = distinct(keys)
    examples = np.empty_like(found)
    examples[keys] = np.flatnonzero(is_present)
    places = np.full(len(is_present), -1)
    places[is_present] = keys
    return examples, places


def occur_in(columns: Sequence[TypedColumn], rows: Bools, otherwise: bool) -> Bools:
    """Whether each row's labels occur in `rows`. Readings never recur, so they tell nothing."""
    codes = [column.values for column in columns if column.axis is not None]
    if not codes:
        return np.full(len(rows), otherwise)
    examples, places = combinations(codes)
    return (
        np.bincount(places[rows] + 1, minlength=len(examples) + 1)[places + 1] * (places >= 0) > 0
    )


def _ranks(axis: Axis) -> Ints:
    """Each label's place in sorted order, with -1 last for no value."""
    order = sorted(range(len(axis)), key=lambda code: sort_key(axis.labels[code]))
    return np.append(np.argsort(order), -1)


@dataclass(frozen=True, eq=False)
class ColumnGroup:
    """The columns of the observation or of the action. Only `enumerated` multiplies them out."""

    role: str  # "state" or "action"
    columns: tuple[TypedColumn, ...]
    declared: tuple[Space, Ints] | None = None  # a given space, and each row's position in it
    origin: "tuple[ColumnGroup, Ints] | None" = None  # so that parts of a log share its space

    @classmethod
    def in_space(cls, space: Space, positions: Ints) -> "ColumnGroup":
        names = space.names if len(space.names) == len(space.axes) else ()
        if space.role == "action" and len(space) == 1 and not space.names:
            return cls(space.role, (), (space, positions))
        is_present = positions >= 0
        codes = np.unravel_index(positions * is_present, [len(axis) for axis in space.axes])
        columns = tuple(
            TypedColumn(names[i] if names else f"{space.role} {i}", own, axis).only(is_present)
            for i, (own, axis) in enumerate(zip(codes, space.axes, strict=True))
        )
        return cls(space.role, columns, (space, positions))

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)

    @property
    def is_real(self) -> bool:
        return any(column.axis is None for column in self.columns)

    def take(self, rows: Ints) -> "ColumnGroup":
        columns = tuple(column.take(rows) for column in self.columns)
        if self.declared is not None:
            return ColumnGroup(self.role, columns, (self.declared[0], self.declared[1][rows]))
        origin = (self, rows) if self.origin is None else (self.origin[0], self.origin[1][rows])
        return ColumnGroup(self.role, columns, origin=origin)

    def declaring(self, declared: Any) -> "ColumnGroup":
        """In the space that the user gave, which also orders the labels of each column."""
        examples, places = combinations([column.coded()[1] for column in self.columns])
        labels = [list(map(plain, column.take(examples).labels())) for column in self.columns]
        seen = list(zip(*labels, strict=True)) if len(labels) > 1 else labels[0]
        space = replace(declare(self.role, declared, seen), names=self.names)
        places = np.append(space.indices_of_columns(labels), -1)[places]
        if len(space.axes) == len(self.columns):
            axes = tuple(
                replace(axis, edges=own.axis.edges, bin_labels=own.axis.bin_labels)
                if own.axis
                else axis
                for axis, own in zip(space.axes, self.columns, strict=True)
            )
            space = replace(space, axes=axes)
        return ColumnGroup.in_space(space, places)

    @cached_property
    def enumerated(self) -> tuple[Space, Ints]:
        """The space, and each row's position in it: -1 where any column has no value."""
        if self.declared is not None:
            return self.declared
        if self.origin is not None:
            space, positions = self.origin[0].enumerated
            return space, positions[self.origin[1]]
        axes, codes = zip(*(column.coded() for column in self.columns), strict=True)
        if len(axes) == 1:
            return Space(self.role, axes, names=self.names), codes[0]
        size, is_binned = math.prod(map(len, axes)), any(a.edges is not None for a in axes)
        if size > SMALL_GRID and (self.is_real or not is_binned):
            ranks = [_ranks(axis)[own] for axis, own in zip(axes, codes, strict=True)]
            examples, places = combinations(ranks)
            if len(examples) < _LEAST_SHARE_OF_GRID * size:
                seen = (a.values[c[examples]].tolist() for a, c in zip(axes, codes, strict=True))
                listed = Axis(list(zip(*seen, strict=True)))
                return Space(self.role, (listed,), names=self.names), places
        require_room(size, self.role)
        positions = np.ravel_multi_index(codes, [len(axis) for axis in axes], mode="clip")
        is_present = np.all([own >= 0 for own in codes], axis=0)
        return Space(self.role, axes, names=self.names), np.where(is_present, positions, -1)

    def labels(self, rows: Ints | slice = slice(None)) -> AnyArray:
        """For one column of a frame: tuples, where there are several columns."""
        if self.declared is not None:
            return self.declared[0].column(self.declared[1][rows])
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
