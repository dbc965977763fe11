"""Spaces as users declare them: a count, the labels in order, or a grid's shape."""

import math
from collections.abc import Sequence
from numbers import Integral
from typing import Any

from mcesid.base.checks import require_memory, whole_number
from mcesid.base.errors import InputError, listing
from mcesid.spaces.labels import Label, are_tuples, plain, sort_key
from mcesid.spaces.space import Axis, Space

_BYTES_A_LABEL = 200


def require_room(size: int, role: str) -> None:
    require_memory(
        size * _BYTES_A_LABEL, f"A space of {size:,} {role}s", "Use fewer or coarser values."
    )


def declare(role: str, declared: Any, seen: Sequence[Label] = ()) -> Space:
    """A space from a count, the labels or a grid's shape. `seen` tells a shape from labels."""
    if isinstance(declared, Integral):
        size = whole_number(declared, f"{role}_space")
        require_room(size, role)
        return Space.of_size(role, size)
    if isinstance(declared, str) or not hasattr(declared, "__len__") or len(declared) == 0:
        raise InputError(
            f"{role}_space must be a count, a list of labels or a grid's shape, not {declared!r}."
        )
    require_room(len(declared), role)
    if isinstance(declared, range):
        return Space(role, (Axis(declared, is_ordered=True),))
    labels = [plain(label) for label in declared]
    if _is_shape(labels, isinstance(declared, tuple), seen):
        return _of_shape(role, tuple(labels), has_columns=isinstance(seen[0], tuple))
    if isinstance(declared, set | frozenset):
        labels.sort(key=sort_key)
    return _of_labels(role, labels)


def _is_shape(items: list[Label], is_tuple: bool, seen: Sequence[Label]) -> bool:
    """Whether the declared items are the sizes of a grid's axes, and not labels."""
    if not seen or not all(type(item) is int and item > 0 for item in items):
        return False
    if isinstance(seen[0], tuple):
        return True
    could_be_labels = set(seen) <= set(items) and len(set(items)) == len(items)
    return is_tuple and not could_be_labels


def _of_shape(role: str, shape: tuple[int, ...], has_columns: bool) -> Space:
    """The logs give a cell of the grid as a column an axis, or else as its number."""
    cell_count = math.prod(shape)
    require_room(cell_count, role)
    if has_columns:
        return Space(role, tuple(Axis(range(size), is_ordered=True) for size in shape))
    return Space(role, (Axis(range(cell_count), is_ordered=True),), grid=shape)


def _of_labels(role: str, labels: list[Label]) -> Space:
    """Tuples that list a whole grid in C order become that grid."""
    if len(set(labels)) < len(labels):
        raise InputError(f"{role}_space repeats a label: {listing(labels)}. List each once.")
    if not are_tuples(labels):
        return Space(role, (Axis(labels, is_ordered=True),))
    columns = zip(*labels, strict=True)
    axes = tuple(Axis(list(dict.fromkeys(column)), is_ordered=True) for column in columns)
    grid = Space(role, axes)
    if math.prod(grid.shape) == len(labels) and grid.labels() == labels:
        return grid
    return Space(role, (Axis(labels),))


def declare_for(role: str, declared: Any, size: int) -> Space:
    """Labels for arrays that already have `size` states or actions."""
    if declared is None:
        return Space.of_size(role, size)
    is_shape = isinstance(declared, tuple) and len(declared) != size
    # A label with a column an axis has the tuple read as a shape.
    seen = [(0,) * len(declared)] if is_shape else []
    space = declare(role, declared, seen)
    if len(space) != size:
        raise InputError(
            f"{role}_space has {len(space):,} labels, but the arrays have {size:,} {role}s. Match "
            "them."
        )
    return space
