"""What users' functions return, for one row or for a whole batch."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Generic, TypeVar

import numpy as np
import pandas as pd

from mcesid.base.arrays import AnyArray, Floats, Ints
from mcesid.base.checks import as_floats
from mcesid.base.errors import InputError

Parsed = TypeVar("Parsed")

_AGREEMENT = 1e-6  # relative, since a batch may be worked in another order or precision


class ResultForm(ABC, Generic[Parsed]):
    """How results are read. Each method raises `InputError` for one that it cannot use."""

    @abstractmethod
    def of_batch(self, result: Any, count: int) -> Parsed:
        """From one call on `count` rows."""

    @abstractmethod
    def of_row(self, result: Any) -> Any:
        """From a call on one row, ready for `stacked`."""

    @abstractmethod
    def stacked(self, results: list[Any], places: Ints) -> Parsed:
        """`places` says which of the results each row has."""


class Columns(ResultForm[AnyArray]):
    """Any number of values for each row."""

    def of_batch(self, result: Any, count: int) -> AnyArray:
        columns = [np.asarray(leaf) for leaf in leaves(result)]
        if len(columns) == 1 and columns[0].ndim == 2:
            return np.broadcast_to(columns[0], (count, columns[0].shape[1]))
        return np.stack([np.broadcast_to(column, count) for column in columns]).T

    def of_row(self, result: Any) -> Any:
        cells = cells_of(result)
        return np.array(cells, dtype=object) if None in cells else cells

    def stacked(self, results: list[Any], places: Ints) -> AnyArray:
        if len(set(map(len, results))) > 1:
            raise InputError(
                "The function gives more values for some labels than for others. Give as many for "
                "all."
            )
        return np.array(results)[places]


class Numbers(ResultForm[Floats]):
    """One number for each row."""

    def of_batch(self, result: Any, count: int) -> Floats:
        return as_floats(Columns().of_batch(result, count), "The result").reshape(count)

    def of_row(self, result: Any) -> float:
        if isinstance(result, int | float):
            return result
        if result is None or isinstance(result, str) or np.size(result) != 1:
            raise InputError(f"It must return one number for one row, not {result!r}.")
        return float(result if np.isscalar(result) else np.ravel(result)[0])  # type: ignore[arg-type]

    def stacked(self, results: list[Any], places: Ints) -> Floats:
        return np.array(results, dtype=np.float64)[places]


def leaves(result: Any) -> list[Any]:
    """The values and arrays that a result is made of."""
    if isinstance(result, Mapping | pd.DataFrame):
        return [leaf for _, part in result.items() for leaf in leaves(part)]
    if isinstance(result, tuple | list):
        return [leaf for part in result for leaf in leaves(part)]
    return [result]


def cells_of(result: Any) -> list[Any]:
    return [cell for leaf in leaves(result) for cell in np.ravel(leaf).tolist()]


def arrays_by_row(result: Any, count: int) -> list[AnyArray] | None:
    """Its leaves with a leading axis of `count` rows, or None if it has no value for each row."""
    arrays = [np.asarray(leaf) for leaf in leaves(result)]
    lengths = {len(array) for array in arrays if array.ndim}
    if lengths == {count}:
        return [np.broadcast_to(array, (count, *array.shape[1:])) for array in arrays]
    if isinstance(result, list) and len(result) == count:  # built by a loop over the rows
        return [np.fromiter(result, dtype=object, count=count)]
    return None


def agree(first: list[Any], second: list[Any]) -> bool:
    """Whether two results' cells are the same."""
    return len(first) == len(second) and all(map(_is_same_cell, first, second))


def _is_same_cell(first: Any, second: Any) -> bool:
    if pd.isna(first) or pd.isna(second):
        return bool(pd.isna(first) and pd.isna(second))
    if isinstance(first, int | float) and isinstance(second, int | float):
        return first == second or abs(first - second) <= _AGREEMENT * min(abs(first), abs(second))
    return str(first) == str(second)
