"""The labels of states or actions, and their order in arrays."""

import itertools
import math
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from mcesid.base.arrays import AnyArray, Bools, Floats, Ints
from mcesid.base.counting import distinct
from mcesid.base.errors import InputError, listing
from mcesid.base.pickling import Fields
from mcesid.spaces.bins import bin_text, midpoints
from mcesid.spaces.labels import Label, identity, plain


@dataclass(frozen=True, eq=False)
class Axis(Fields):
    labels: Sequence[Label]
    is_ordered: bool = False
    edges: Floats | None = None  # where the labels stand for the bins of a numeric column
    bin_labels: str | None = (
        None  # "values", "numbers", or None for numbers that were not asked for
    )

    @classmethod
    def of_bins(cls, edges: Floats, bin_labels: str | None) -> "Axis":
        by_value = bin_labels == "values"
        labels = list(map(plain, midpoints(edges))) if by_value else range(len(edges) - 1)
        return cls(labels, True, edges, bin_labels)

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def _positions(self) -> dict[Hashable, int]:
        spellings = {identity(label): index for index, label in enumerate(self.labels)}
        # As a text file gives them back.
        spellings |= {
            str(label): index
            for index, label in enumerate(self.labels)
            if isinstance(label, bool | tuple)
        }
        return spellings | {label: index for index, label in enumerate(self.labels)}

    def find(self, label: Label) -> int:
        """The label's position, or -1."""
        key = identity(label)
        if self.edges is not None and isinstance(key, str):
            return self._texts.get(key, -1)
        if self.edges is not None and self.bin_labels == "values":
            if not isinstance(key, int | float) or key != key:
                return -1
            return int(np.searchsorted(self.edges[1:-1], key, "right"))
        if isinstance(self.labels, range):
            return (
                self.labels.index(int(key)) if isinstance(key, int) and key in self.labels else -1
            )
        return self._positions.get(label, self._positions.get(key, -1))

    def text(self, position: int) -> str:
        """A label as people read it: a bin as its edges."""
        return str(self.labels[position]) if self.edges is None else bin_text(self.edges, position)

    @cached_property
    def _texts(self) -> dict[str, int]:
        return {self.text(position): position for position in range(len(self))}

    @cached_property
    def values(self) -> AnyArray:
        kinds = {int} if isinstance(self.labels, range) else set(map(type, self.labels))
        if kinds <= {int, float} or kinds in ({str}, {bool}):
            return np.array(self.labels)
        return np.fromiter(self.labels, dtype=object, count=len(self))


@dataclass(frozen=True, eq=False)
class Space(Fields):
    """The product of its axes in C order. With several axes, a label is a tuple."""

    role: str  # "state" or "action"
    axes: tuple[Axis, ...]
    grid: tuple[int, ...] | None = None  # where a single axis numbers the cells of a grid
    names: tuple[str, ...] = ()  # of the columns that it was read from

    @classmethod
    def of_size(cls, role: str, size: int) -> "Space":
        return cls(role, (Axis(range(size), is_ordered=True),))

    def __len__(self) -> int:
        return math.prod(map(len, self.axes))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.grid or tuple(map(len, self.axes))

    @property
    def is_ordered(self) -> bool:
        return any(axis.is_ordered for axis in self.axes)

    def labels(self) -> list[Label]:
        if len(self.axes) == 1:
            return list(self.axes[0].labels)
        return list(itertools.product(*(axis.labels for axis in self.axes)))

    def label(self, index: Any) -> Label:
        parts = np.unravel_index(int(index), [len(axis) for axis in self.axes])
        labels = tuple(axis.labels[int(part)] for axis, part in zip(self.axes, parts, strict=True))
        return labels if len(labels) > 1 else labels[0]

    @property
    def is_plain(self) -> bool:
        """Whether a label speaks for itself, with no column names or edges."""
        return self.width == 1 and self.axes[0].edges is None

    def columns(self, indices: Ints) -> dict[str, AnyArray]:
        """Labels as people read them: by column, and a bin as its edges."""
        names = self.names
        if len(set(names)) != self.width:
            names = (
                (self.role,)
                if self.width == 1
                else tuple(f"{self.role} {i}" for i in range(self.width))
            )
        values = self.values(indices)
        columns = list(values) if self.width > 1 else [values]
        places = np.unravel_index(indices, [len(axis) for axis in self.axes])
        for index, axis in enumerate(self.axes):
            if axis.edges is not None:
                columns[index] = np.array(list(map(axis.text, range(len(axis)))))[places[index]]
        return dict(zip(names, columns, strict=True))

    def text(self, index: Any) -> str:
        """A label for a sentence, with its columns' names and its bins' edges where those help."""
        if self.is_plain:
            return repr(self.label(index))
        cells = self.columns(np.array([index]))
        is_named = len(set(self.names)) == self.width
        return "({})".format(
            ", ".join(f"{name} " * is_named + str(own[0]) for name, own in cells.items())
        )

    def axis_named(self, column: str | int) -> int:
        """A column's place in the labels, by its name or its position."""
        names = [name.casefold() for name in self.columns(np.zeros(0, dtype=np.int64))]
        if isinstance(column, str) and column.casefold() in names:
            return names.index(column.casefold())
        if isinstance(column, Integral) and 0 <= column < len(names):
            return int(column)
        raise InputError(f"The {self.role} has no column {column!r}. Choose from {listing(names)}.")

    def levels(self, column: int) -> tuple[Axis, Ints]:
        """One column's labels, and which of them each position has."""
        everywhere = np.arange(len(self))
        if len(self.axes) == self.width:
            return self.axes[column], np.unravel_index(everywhere, [len(a) for a in self.axes])[
                column
            ]
        codes, labels = pd.factorize(self.values(everywhere)[column], sort=True)
        return Axis(labels.tolist()), codes

    def values(self, indices: Ints) -> Any:
        """Labels for a user's vectorised function: an array, or a tuple of one array a column."""
        if len(self.axes) > 1:
            parts = np.unravel_index(indices.ravel(), [len(axis) for axis in self.axes])
            return tuple(
                axis.values[part].reshape(indices.shape)
                for axis, part in zip(self.axes, parts, strict=True)
            )
        return (
            self._columns[0][indices]
            if self.width == 1
            else tuple(column[indices] for column in self._columns)
        )

    def column(self, indices: Ints) -> AnyArray:
        """Labels for one column of a frame."""
        values = self.values(indices)
        if isinstance(values, tuple):
            rows = zip(*(column.tolist() for column in values), strict=True)
            return np.fromiter(rows, dtype=object, count=len(indices))
        return np.asarray(values)

    @cached_property
    def _columns(self) -> list[AnyArray]:
        labels = self.axes[0].labels
        if isinstance(labels, range) or not all(
            isinstance(label, tuple) and len(label) == len(labels[0]) > 1 for label in labels
        ):
            return [self.axes[0].values]
        return [Axis(column).values for column in zip(*labels, strict=True)]

    @property
    def width(self) -> int:
        """The number of table columns that a label takes."""
        return len(self.axes) if len(self.axes) > 1 else len(self._columns)

    def find(self, label: Any) -> int:
        """The label's position, or -1."""
        label = plain(label)
        if len(self.axes) == 1:
            return self.axes[0].find(label)
        if not isinstance(label, tuple) or len(label) != len(self.axes):
            return -1
        index = 0
        for axis, part in zip(self.axes, label, strict=True):
            position = axis.find(part)
            if position < 0:
                return -1
            index = index * len(axis) + position
        return index

    def index(self, label: Any) -> int:
        position = self.find(label)
        if position < 0:
            known = listing(self.label(index) for index in range(len(self)))
            if any(axis.edges is not None and axis.bin_labels is None for axis in self.axes):
                known += (
                    '. Those count bins; to use readings, read the logs with bin_labels="values"'
                )
            raise InputError(
                f"The {self.role} {plain(label)!r} is unknown; the {len(self):,} known are "
                f"{known}. To include it, declare it with {self.role}_space= when reading the "
                "logs to fit."
            )
        return position

    def indices(self, labels: Any) -> Ints:
        return np.array([self.index(label) for label in labels], dtype=np.int64)

    def indices_of_columns(self, columns: Sequence[Sequence[Label]]) -> Ints:
        """The positions of labels that are given a column at a time."""
        if len(columns) == len(self.axes) and all(
            isinstance(a.labels, range) and a.labels.step == 1 for a in self.axes
        ):
            arrays = [
                np.asarray(c) if set(map(type, c)) <= {int, np.int64} else np.zeros(0)
                for c in columns
            ]
            if all(array.dtype.kind == "i" for array in arrays):
                places = [
                    array - axis.labels[0] for array, axis in zip(arrays, self.axes, strict=True)
                ]
                with suppress(ValueError):  # an unknown label, which `indices` names
                    return np.asarray(np.ravel_multi_index(places, [len(a) for a in self.axes]))
        return self.indices(zip(*columns, strict=True) if len(columns) > 1 else columns[0])

    def translate(self, indices: Ints, source: "Space") -> Ints:
        """Positions in another space, as positions in this one."""
        if source is self:
            return indices
        for mine, theirs in zip(self.axes, source.axes, strict=False):
            binned = mine.edges is not None and theirs.edges is not None
            if binned and not np.array_equal(mine.edges, theirs.edges):  # type: ignore[arg-type]
                raise InputError(
                    f"These logs' {self.role}s were binned at other edges than the model's. Read "
                    "them with model.read_logs(path), or with the same edges in bins=."
                )
            if binned and len(self.axes) == len(source.axes):
                # The same bins, however each is labelled.
                source = replace(
                    source, axes=tuple(mine if own is theirs else own for own in source.axes)
                )
        used, codes = distinct(indices)
        columns = source.values(used)
        columns = columns if isinstance(columns, tuple) else (columns,)
        return self.indices_of_columns([column.tolist() for column in columns])[codes]


@dataclass(frozen=True, eq=False)
class Spaces(Fields):
    """A system's states and actions, and where and how its episodes end."""

    states: Space
    actions: Space
    terminal: Bools
    outcomes: list[Label] | None = None  # the named ways to end
