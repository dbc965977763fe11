"""Columns of labels to positions in a space, which is either declared or worked out."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

from mcesid.base.arrays import Floats, Ints
from mcesid.base.checks import as_floats, require_memory, whole_number
from mcesid.base.counting import distinct
from mcesid.base.errors import InputError, listing, warn
from mcesid.logs.read.cells import MISSING_MARKS, Cells
from mcesid.spaces.labels import Label, plain, sort_key
from mcesid.spaces.space import Axis, Space

_BYTES_A_LABEL = 200
# A product of columns that is larger than this, and mostly unseen, is not a grid.
_SMALL_GRID = 10_000
_LEAST_SHARE_OF_GRID = 0.01
# Real-valued actions with no more values than this are levels, such as prices.
MOST_REAL_LEVELS = {"state": 0, "action": 32}


@dataclass(frozen=True)
class Part:
    """One column of a state or an action."""

    name: str
    cells: Cells
    edges: Floats | None = None


def binned(name: str, numbers: Floats, bins: Any) -> Part:
    """`bins` is a count of equal bins, or their edges. The outer bins are open-ended."""
    known = numbers[~np.isnan(numbers)]
    if isinstance(bins, Integral):
        count = whole_number(bins, "bins")
        _require_room(count, "bin")
        edges = np.histogram_bin_edges(known, count)
    else:
        edges = as_floats(bins, "bins")
        if edges.ndim != 1 or len(edges) < 2 or not (edges[1:] > edges[:-1]).all():
            raise InputError(f"bins for {name!r} must be a count or rising edges, not {bins!r}.")
    codes = np.where(np.isnan(numbers), -1, np.digitize(numbers, edges[1:-1]))
    return Part(name, Cells(codes, list(range(len(edges) - 1))), edges)


def encode(role: str, parts: Sequence[Part], declared: Any) -> tuple[Space, Ints]:
    """The space, and each row's position in it: -1 where any part has no value."""
    parts = _split_tuples(parts)
    codes = np.stack([part.cells.codes for part in parts])
    present = (codes >= 0).all(axis=0)
    combined = np.zeros(int(present.sum()), dtype=np.int64)
    for part, column in zip(parts, codes[:, present], strict=True):
        keys, combined = distinct(combined * len(part.cells.labels) + column)
    firsts = np.empty_like(keys)
    firsts[combined] = np.arange(len(combined))
    columns = [
        [part.cells.labels[code] for code in column[firsts].tolist()]
        for part, column in zip(parts, codes[:, present], strict=True)
    ]
    seen = list(zip(*columns, strict=True)) if len(parts) > 1 else columns[0]
    if declared is None:
        space = _infer(role, parts, columns, seen)
    else:
        space = declare(role, declared, seen)
        if len(space.axes) == len(parts):
            axes = zip(space.axes, parts, strict=True)
            space = Space(
                role, tuple(Axis(a.labels, a.is_ordered, p.edges) for a, p in axes), space.grid
            )
    positions = np.full(codes.shape[1], -1)
    positions[present] = space.indices_of_columns(columns)[combined]
    return replace(space, names=tuple(part.name for part in parts)), positions


def _split_tuples(parts: Sequence[Part]) -> Sequence[Part]:
    labels = parts[0].cells.labels
    if len(parts) > 1 or not labels:
        return parts
    if not all(isinstance(label, tuple) and len(label) == len(labels[0]) > 1 for label in labels):
        return parts
    is_absent = np.array([any(v != v or v == "None" for v in label) for label in labels] + [True])
    codes = np.where(is_absent[parts[0].cells.codes], -1, parts[0].cells.codes)
    return [Part(parts[0].name, Cells(codes, list(column))) for column in zip(*labels, strict=True)]


def _require_room(size: int, role: str) -> None:
    require_memory(
        size * _BYTES_A_LABEL, f"A space of {size:,} {role}s", "Use fewer or coarser values."
    )


def _are_ids(values: list[int]) -> bool:
    """Whether sorted integers are too scattered to be positions on a scale."""
    span = values[-1] - values[0] + 1
    if span <= 32 or span <= 10 * len(values):
        return False
    return span > 1000 * len(values) or bool(np.median(np.diff(values)) > 2)


def _infer_axis(part: Part, seen: list[Label]) -> Axis:
    if part.edges is not None:
        return Axis(range(len(part.edges) - 1), True, part.edges)
    if part.cells.is_ordered:
        return Axis(part.cells.labels, is_ordered=True)
    kinds = set(map(type, seen))
    labels = sorted(set(seen), key=None if kinds == {int} else sort_key)
    if kinds == {int} and not _are_ids(labels):
        return Axis(range(labels[0], labels[-1] + 1), is_ordered=True)
    words = [label for label in labels if not str(label).lstrip("-").replace(".", "", 1).isdigit()]
    if len(words) == 1 and str(words[0]).lower() in MISSING_MARKS and len(labels) > 3:
        warn(
            f"Column {part.name!r} holds numbers and {words[0]!r}, which is kept as a label. "
            f"If it means no value, pass missing=[{words[0]!r}] (--missing)."
        )
    return Axis(labels, is_ordered=kinds <= {int, float})


def _infer(
    role: str, parts: Sequence[Part], columns: list[list[Label]], seen: list[Label]
) -> Space:
    axes = tuple(_infer_axis(part, column) for part, column in zip(parts, columns, strict=True))
    most_levels = MOST_REAL_LEVELS[role]
    is_real_valued = any(
        len(axis) > most_levels and any(isinstance(label, float) for label in column)
        for axis, column in zip(axes, columns, strict=True)
    )
    size = math.prod(map(len, axes))
    is_binned = any(axis.edges is not None for axis in axes)
    is_sparse = size > max(_SMALL_GRID, len(seen) / _LEAST_SHARE_OF_GRID) and not is_binned
    if len(axes) > 1 and (is_real_valued or is_sparse):
        return Space(role, (Axis(sorted(seen, key=sort_key)),), None, is_real_valued)
    _require_room(size, role)
    return Space(role, axes, None, is_real_valued)


def declare(role: str, declared: Any, seen: Sequence[Label] = ()) -> Space:
    """A space from a count, the labels or a grid's shape. `seen` tells a shape from labels."""
    if isinstance(declared, Integral):
        size = whole_number(declared, f"{role}_space")
        _require_room(size, role)
        return Space.of_size(role, size)
    if isinstance(declared, str) or not hasattr(declared, "__len__") or len(declared) == 0:
        raise InputError(
            f"{role}_space must be a count, a list of labels or a grid's shape, not {declared!r}."
        )
    _require_room(len(declared), role)
    if isinstance(declared, range):
        return Space(role, (Axis(declared, is_ordered=True),))
    labels = [plain(label) for label in declared]
    if seen and all(type(label) is int and label > 0 for label in labels):
        has_columns = isinstance(seen[0], tuple)
        could_be_labels = set(seen) <= set(labels) and len(set(labels)) == len(labels)
        if has_columns or (isinstance(declared, tuple) and not could_be_labels):
            _require_room(math.prod(labels), role)
            if has_columns:
                return Space(role, tuple(Axis(range(size), True) for size in labels))
            return Space(role, (Axis(range(math.prod(labels)), True),), tuple(labels))
    if isinstance(declared, set | frozenset):
        labels.sort(key=sort_key)
    if len(set(labels)) < len(labels):
        raise InputError(f"{role}_space repeats a label: {listing(labels)}. List each once.")
    if all(isinstance(label, tuple) and len(label) == len(labels[0]) > 1 for label in labels):
        columns = zip(*labels, strict=True)
        grid = Space(role, tuple(Axis(list(dict.fromkeys(column)), True) for column in columns))
        if math.prod(grid.shape) == len(labels) and grid.labels() == labels:
            return grid
        return Space(role, (Axis(labels),))
    return Space(role, (Axis(labels, is_ordered=True),))


def declare_for(role: str, declared: Any, size: int) -> Space:
    """Labels for arrays that already have `size` states or actions."""
    if declared is None:
        return Space.of_size(role, size)
    is_shape = isinstance(declared, tuple) and len(declared) != size
    space = declare(role, declared, [(0,) * len(declared)] if is_shape else ())
    if len(space) != size:
        raise InputError(
            f"{role}_space has {len(space):,} labels, but the arrays have {size:,} {role}s. Match "
            "them."
        )
    return space
