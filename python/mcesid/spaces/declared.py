"""Spaces as users declare them: a count, the labels in order, or a grid's shape."""

import math
from collections.abc import Sequence
from numbers import Integral
from typing import Any

from mcesid.base.checks import require_memory, whole_number
from mcesid.base.errors import InputError, listing
from mcesid.spaces.labels import Label, plain, sort_key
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
    if seen and all(type(label) is int and label > 0 for label in labels):
        has_columns = isinstance(seen[0], tuple)
        could_be_labels = set(seen) <= set(labels) and len(set(labels)) == len(labels)
        if has_columns or (isinstance(declared, tuple) and not could_be_labels):
            require_room(math.prod(labels), role)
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
