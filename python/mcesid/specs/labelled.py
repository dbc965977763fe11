"""Mappings, Series and the indices of frames: whatever has labels is aligned by them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from mcesid.base.arrays import Floats, Ints, totals
from mcesid.base.checks import as_floats
from mcesid.base.errors import InputError
from mcesid.spaces.space import Space

Labelled = Mapping[Any, Any] | pd.Series


def positions_of_index(index: "pd.Index[Any]", space: Space) -> Ints | None:
    """Each label's position, or None if any is unknown.

    pandas' default index of 0, 1, 2... is no set of labels, unless the space has just those.
    """
    positions = np.array(list(map(space.find, index)), dtype=np.int64)
    if len(index) == len(space) and index.equals(pd.RangeIndex(len(space))):
        holds_the_labels = np.array_equal(np.sort(positions), index)
        return positions if holds_the_labels else np.arange(len(space))
    return positions if (positions >= 0).all() else None


def positions_of_keys(values: Labelled, space: Space) -> Ints | None:
    """The position of each key, or None if any is unknown."""
    if isinstance(values, pd.Series):
        return positions_of_index(_in_column_order(values.index, space), space)
    positions = np.array(list(map(space.find, values)), dtype=np.int64)
    return positions if (positions >= 0).all() else None


def _in_column_order(index: "pd.Index[Any]", space: Space) -> "pd.Index[Any]":
    """Levels that are named for the space's columns may come in any order."""
    level_names = sorted(map(str, index.names))
    if isinstance(index, pd.MultiIndex) and level_names == sorted(set(space.names)):
        return index.reorder_levels(space.names)
    return index


def require_distinct_keys(positions: Ints, values: Labelled, space: Space) -> None:
    is_repeat = pd.Index(positions).duplicated()
    if is_repeat.any():
        row = int(is_repeat.argmax())
        raise InputError(
            f"The key {list(values.keys())[row]!r} names the {space.role} "
            f"{space.text(positions[row])} again. Give each once. A bin counts as one key."
        )


def aligned_items(values: Labelled, space: Space) -> tuple[Ints, list[Any]]:
    """Positions and values. An unknown label is an error."""
    positions = positions_of_keys(values, space)
    if positions is None:
        positions = space.indices(values.keys())
    require_distinct_keys(positions, values, space)
    return positions, [item for _, item in values.items()]


def amounts_in(values: Labelled, space: Space, name: str) -> Floats:
    """A number for each position: 0 where none is given."""
    positions, items = aligned_items(values, space)
    amounts = as_floats(items, name)
    if amounts.ndim != 1:
        raise InputError(f"{name} must give one number for each {space.role}.")
    return totals(positions, amounts, len(space))
