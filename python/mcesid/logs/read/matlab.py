"""MATLAB files as tables: a column for each vector, and for each column of a matrix."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.io import loadmat, whosmat

from mcesid.base.arrays import AnyArray
from mcesid.base.checks import require_memory
from mcesid.base.errors import InputError, listing


def _columns(name: str, value: Any) -> Iterator[tuple[str, AnyArray]]:
    """A matrix's columns are name.0, name.1 and so on, and a structure's fields name.field."""
    if isinstance(value, dict):
        for field, own in value.items():
            yield from _columns(f"{name}.{field}", own)
    elif isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and value.size > 1:
        value = value.astype(value.dtype.newbyteorder("="), copy=False)
        if value.ndim == 1:
            yield name, value
        elif value.ndim == 2:
            # Time is the longer side, whichever way the matrix was saved.
            channels = value.T if value.shape[0] >= value.shape[1] else value
            yield from ((f"{name}.{index}", own) for index, own in enumerate(channels))


def _variables(path: Any) -> dict[str, Any]:
    try:
        with open(path, "rb") as file:
            size = sum(16 * math.prod(shape) for _, shape, _ in whosmat(file))
            require_memory(size, f"Reading {path}", "Save only the variables that you need.")
            return dict(loadmat(file, simplify_cells=True))
    except (InputError, MemoryError):
        raise
    except Exception as error:  # damage can surface as any kind
        cause = getattr(error, "strerror", None) or error
        raise InputError(
            f"Cannot read {path} as a MATLAB file: {cause}. Check the path, or save it again with "
            "save(..., '-v7')."
        ) from None


def read_matlab(path: Any, wanted: Sequence[object]) -> pd.DataFrame:
    """The columns as long as the `wanted` ones, or else the longest, in the file's order."""
    variables = _variables(path).items()
    columns = dict(pair for own in variables if own[0][:2] != "__" for pair in _columns(*own))
    if not columns:
        raise InputError(
            f"{path} holds no vector or matrix of numbers. Save the signals as plain arrays, not "
            "as objects such as iddata or timeseries."
        )
    lengths = {name: len(own) for name, own in columns.items() if name in wanted}
    if len(set(lengths.values())) > 1:
        raise InputError(
            f"In {path}, {listing(lengths)} have {listing(lengths.values())} rows. Name variables "
            "of one length."
        )
    rows = max(lengths.values() or map(len, columns.values()))
    return pd.DataFrame({name: own for name, own in columns.items() if len(own) == rows})
