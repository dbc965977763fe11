"""The labels of states or actions, and their order in arrays."""

import itertools
import math
from collections.abc import Hashable, Sequence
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
from mcesid.spaces.labels import Label, are_tuples, fold_spelling, identity, plain


@dataclass(frozen=True, eq=False)
class Axis(Fields):
    """The labels of one column, in their order in arrays."""

    labels: Sequence[Label]
    is_ordered: bool = False
    edges: Floats | None = None  # where the labels stand for the bins of a numeric column
    bin_labels: str | None = None  # with edges, "values" or "numbers"

    @classmethod
    def of_bins(cls, edges: Floats, bin_labels: str) -> "Axis":
        labels: Sequence[Label] = range(len(edges) - 1)
        if bin_labels == "values":
            labels = [plain(midpoint) for midpoint in midpoints(edges)]
        return cls(labels, is_ordered=True, edges=edges, bin_labels=bin_labels)

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def _position_by_spelling(self) -> dict[Hashable, int]:
        """Where spellings collide, a label's exact form wins."""
        normalised = {identity(label): position for position, label in enumerate(self.labels)}
        as_in_text_files = {
            str(label): position
            for position, label in enumerate(self.labels)
            if isinstance(label, bool | tuple)
        }
        positions: dict[Hashable, int] = normalised | as_in_text_files
        positions.update((label, position) for position, label in enumerate(self.labels))
        return positions

    @cached_property
    def _position_by_folded(self) -> dict[str, int]:
        """A spelling that several labels share stands for none."""
        positions: dict[str, int] = {}
        for position, label in enumerate(self.labels):
            if isinstance(label, str | bool):
                spelling = fold_spelling(str(label))
                positions[spelling] = -1 if spelling in positions else position
        return positions

    @cached_property
    def _position_by_text(self) -> dict[str, int]:
        return {self.text(position): position for position in range(len(self))}

    def find(self, label: Label) -> int:
        """The label's position, or -1."""
        key = identity(label)
        if self.edges is not None and isinstance(key, str):
            return self._position_by_text.get(key, -1)
        if self.edges is not None and self.bin_labels == "values":
            if not isinstance(key, int | float) or pd.isna(key):
                return -1
            return int(np.searchsorted(self.edges[1:-1], key, "right"))
        if isinstance(self.labels, range):
            if not isinstance(key, int) or key not in self.labels:
                return -1
            return self.labels.index(int(key))
        positions = self._position_by_spelling
        position = positions.get(label, positions.get(key, -1))
        if position < 0 and isinstance(key, str):
            return self._position_by_folded.get(fold_spelling(key), -1)
        return position

    def text(self, position: int) -> str:
        """A label as people read it: a bin as its edges."""
        return str(self.labels[position]) if self.edges is None else bin_text(self.edges, position)

    @cached_property
    def values(self) -> AnyArray:
        """The labels as an array, which holds objects if they are of mixed kinds."""
        kinds = {int} if isinstance(self.labels, range) else set(map(type, self.labels))
        if kinds <= {int, float} or kinds in ({str}, {bool}):
            return np.array(self.labels)
        return np.fromiter(self.labels, dtype=object, count=len(self))

    @property
    def readings(self) -> AnyArray:
        """The same in the logs' units, where bins may be labelled by their numbers."""
        if self.edges is None or self.bin_labels == "values":
            return self.values
        return midpoints(self.edges)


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
        return math.prod(self._axis_sizes)

    @property
    def _axis_sizes(self) -> tuple[int, ...]:
        return tuple(map(len, self.axes))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.grid or self._axis_sizes

    @property
    def is_ordered(self) -> bool:
        return any(axis.is_ordered for axis in self.axes)

    def labels(self) -> list[Label]:
        if len(self.axes) == 1:
            return list(self.axes[0].labels)
        return list(itertools.product(*(axis.labels for axis in self.axes)))

    def label(self, index: Any) -> Label:
        codes = np.unravel_index(int(index), self._axis_sizes)
        labels = tuple(axis.labels[int(code)] for axis, code in zip(self.axes, codes, strict=True))
        return labels if len(labels) > 1 else labels[0]

    @property
    def is_plain(self) -> bool:
        """Whether a label speaks for itself, with no column names or edges."""
        return self.width == 1 and self.axes[0].edges is None

    @property
    def _has_column_names(self) -> bool:
        return len(set(self.names)) == self.width

    @property
    def column_names(self) -> tuple[str, ...]:
        if self._has_column_names:
            return self.names
        if self.width == 1:
            return (self.role,)
        return tuple(f"{self.role} {column}" for column in range(self.width))

    def columns(self, indices: Ints) -> dict[str, AnyArray]:
        """Labels as people read them: by column, and a bin as its edges."""
        values = self.values(indices)
        columns = list(values) if self.width > 1 else [values]
        codes = np.unravel_index(indices, self._axis_sizes)
        for column, axis in enumerate(self.axes):
            if axis.edges is not None:
                bin_texts = np.array([axis.text(code) for code in range(len(axis))])
                columns[column] = bin_texts[codes[column]]
        return dict(zip(self.column_names, columns, strict=True))

    def readings(self, indices: Ints) -> dict[str, AnyArray]:
        """Labels by column, in the logs' units."""
        columns = [self.levels(column) for column in range(self.width)]
        values = [axis.readings[levels[indices]] for axis, levels in columns]
        return dict(zip(self.column_names, values, strict=True))

    def text(self, index: Any) -> str:
        """A label for a sentence, with its columns' names and its bins' edges where those help."""
        if self.is_plain:
            return repr(self.label(index))
        parts = []
        for name, cells in self.columns(np.array([index])).items():
            cell = str(cells[0])
            parts.append(f"{name} {cell}" if self._has_column_names else cell)
        return f"({', '.join(parts)})"

    def axis_named(self, column: str | int) -> int:
        """A column's place in the labels, by its name or its position."""
        names = [name.casefold() for name in self.column_names]
        if isinstance(column, str) and column.casefold() in names:
            return names.index(column.casefold())
        if isinstance(column, Integral) and 0 <= column < len(names):
            return int(column)
        raise InputError(f"The {self.role} has no column {column!r}. Choose from {listing(names)}.")

    def levels(self, column: int) -> tuple[Axis, Ints]:
        """One column's labels, and which of them each position has."""
        indices = np.arange(len(self))
        if len(self.axes) == self.width:
            return self.axes[column], np.unravel_index(indices, self._axis_sizes)[column]
        codes, labels = pd.factorize(self.values(indices)[column], sort=True)
        return Axis(labels.tolist()), codes

    def values(self, indices: Ints) -> Any:
        """Labels for a user's vectorised function: an array, or a tuple of one array a column."""
        if len(self.axes) > 1:
            axis_codes = np.unravel_index(indices.ravel(), self._axis_sizes)
            return tuple(
                axis.values[codes].reshape(indices.shape)
                for axis, codes in zip(self.axes, axis_codes, strict=True)
            )
        if self.width == 1:
            return self._label_columns[0][indices]
        return tuple(column[indices] for column in self._label_columns)

    def column(self, indices: Ints) -> AnyArray:
        """Labels for one column of a frame."""
        values = self.values(indices)
        if isinstance(values, tuple):
            rows = zip(*(column.tolist() for column in values), strict=True)
            return np.fromiter(rows, dtype=object, count=len(indices))
        return np.asarray(values)

    @cached_property
    def _label_columns(self) -> list[AnyArray]:
        """The labels of a lone axis, split into columns if they are tuples."""
        labels = self.axes[0].labels
        if isinstance(labels, range) or not are_tuples(labels):
            return [self.axes[0].values]
        return [Axis(column).values for column in zip(*labels, strict=True)]

    @property
    def width(self) -> int:
        """The number of table columns that a label takes."""
        return len(self.axes) if len(self.axes) > 1 else len(self._label_columns)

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
            if any(axis.bin_labels == "numbers" for axis in self.axes):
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
        indices = self._indices_of_integers(columns)
        if indices is not None:
            return indices
        return self.indices(zip(*columns, strict=True) if len(columns) > 1 else columns[0])

    def _indices_of_integers(self, columns: Sequence[Sequence[Label]]) -> Ints | None:
        """By arithmetic, where every axis is a range that holds its column. Otherwise None."""
        if len(columns) != len(self.axes):
            return None
        codes = []
        for axis, column in zip(self.axes, columns, strict=True):
            if not isinstance(axis.labels, range) or axis.labels.step != 1:
                return None
            if not set(map(type, column)) <= {int, np.int64}:
                return None
            integers = np.asarray(column)
            if integers.dtype.kind != "i":
                return None
            codes.append(integers - axis.labels.start)
        try:
            return np.asarray(np.ravel_multi_index(codes, self._axis_sizes))
        except ValueError:  # an unknown label, which `index` names
            return None

    def translate(self, indices: Ints, source: "Space") -> Ints:
        """Positions in another space, as positions in this one."""
        if source is self:
            return indices
        used, codes = distinct(indices)
        values = self._with_matching_bins(source).values(used)
        columns = values if isinstance(values, tuple) else (values,)
        return self.indices_of_columns([column.tolist() for column in columns])[codes]

    def _with_matching_bins(self, source: "Space") -> "Space":
        """The other space, with its bins labelled as this one's are. Their edges must agree."""
        relabelled = list(source.axes)
        for column, (axis, source_axis) in enumerate(zip(self.axes, source.axes, strict=False)):
            if axis.edges is None or source_axis.edges is None:
                continue
            if not np.array_equal(axis.edges, source_axis.edges):
                raise InputError(
                    f"These logs' {self.role}s were binned at other edges than the model's. Read "
                    "them with model.read_logs(path), or with the same edges in bins=."
                )
            if len(self.axes) == len(source.axes):
                relabelled[column] = axis
                source = replace(source, axes=tuple(relabelled))
        return source


@dataclass(frozen=True, eq=False)
class Spaces(Fields):
    """A system's states and actions, and where and how its episodes end."""

    states: Space
    actions: Space
    terminal: Bools
    outcomes: list[Label] | None = None  # the named ways to end
