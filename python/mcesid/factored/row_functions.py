"""Calling a user's function of a row.

As in specs/functions.py, a function means what it returns for one row at a time. It is called once
on arrays, and singly only if that fails or gives one answer for rows that it looked at.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from mcesid.base.arrays import AnyArray, Ints
from mcesid.base.errors import InputError
from mcesid.factored.batch import Row
from mcesid.logs.columns import combinations

RowFunction = Callable[[Mapping[str, Any]], Any]


class _Single(Mapping[str, Any]):
    def __init__(self, row: Row, index: int) -> None:
        self._row, self._index = row, index

    def __iter__(self) -> Iterator[str]:
        return iter(self._row)

    def __len__(self) -> int:
        return len(self._row)

    def __getitem__(self, name: str) -> Any:
        return self._row[name][self._index]


def _singly(function: RowFunction, row: Row, size: int, name: str) -> tuple[list[Any], Ints]:
    """A result for each distinct combination of the columns that it reads, and each row's place."""
    while True:
        read = dict(row.seen)
        codes = [pd.factorize(own)[0] + 1 for own in read.values()]
        examples, places = combinations(codes or [np.zeros(size, dtype=np.int64)])
        results = []
        for example in examples.tolist():
            try:
                results.append(function(_Single(row, example)))
            except InputError:
                raise
            except Exception as error:
                cells = ", ".join(f"{column} {own[example]}" for column, own in row.seen.items())
                raise InputError(
                    f"{name} failed for the row with {cells or 'any values'}. "
                    f"{type(error).__name__}: {error}. It must take one argument, a mapping from "
                    "column names to values."
                ) from error
        if len(row.seen) == len(read):
            return results, places


def _is_one_answer(result: Any) -> bool:
    if isinstance(result, Mapping):
        result = tuple(result.values())
    if isinstance(result, tuple):
        return all(map(_is_one_answer, result))
    return np.ndim(result) == 0


def call(
    function: RowFunction,
    row: Row,
    size: int,
    name: str,
    as_rows: Callable[[Any, int], AnyArray],
) -> AnyArray:
    """`as_rows(result, count)` makes an array with that many rows, or raises."""
    try:
        result = function(row)
    except InputError:
        raise
    except Exception:  # it is not vectorised, or the single calls will show what is wrong
        pass
    else:
        if not (row.seen and _is_one_answer(result)):
            return as_rows(result, size)
    results, places = _singly(function, row, size, name)
    return np.concatenate([as_rows(own, 1) for own in results])[places]
