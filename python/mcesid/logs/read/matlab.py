"""MATLAB files as tables: a column for each vector, and for each column of a matrix."""

import math
import struct
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

import numpy as np
import pandas as pd
import scipy  # which imports its parts when they are first used

from mcesid.base.arrays import AnyArray
from mcesid.base.checks import require_memory
from mcesid.base.errors import InputError, listing

_BYTES_A_NUMBER = 16  # as it is loaded, and again in the frame
_HEADER_BYTES = 128
_COMPRESSED = 15  # the type of a compressed variable
_PEEKED_BYTES = 1024


def _columns_of(name: str, value: Any) -> Iterator[tuple[str, AnyArray]]:
    """A matrix's columns are name.0, name.1 and so on, and a structure's fields name.field."""
    if isinstance(value, dict):
        for field, content in value.items():
            yield from _columns_of(f"{name}.{field}", content)
    elif isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and value.size > 1:
        value = value.astype(value.dtype.newbyteorder("="), copy=False)
        if value.ndim == 1:
            yield name, value
        elif value.ndim == 2:
            # Time is the longer side, whichever way the matrix was saved.
            channels = value.T if value.shape[0] >= value.shape[1] else value
            for index, channel in enumerate(channels):
                yield f"{name}.{index}", channel


def _unpacked_bytes(file: BinaryIO) -> int:
    """From each variable's tag, since the shape of a structure says nothing of its fields."""
    file.seek(_HEADER_BYTES - 2)
    tag = struct.Struct("<II" if file.read(2) == b"IM" else ">II")
    total = 0
    while len(head := file.read(tag.size)) == tag.size:
        kind, size = tag.unpack(head)
        end = file.tell() + size
        if kind == _COMPRESSED:
            _, size = tag.unpack(
                zlib.decompressobj().decompress(file.read(_PEEKED_BYTES), tag.size)
            )
        total += size
        file.seek(end)
    return total


def _variables(file: BinaryIO, path: Any) -> dict[str, Any]:
    try:
        size = _BYTES_A_NUMBER * sum(math.prod(shape) for _, shape, _ in scipy.io.whosmat(file))
        if scipy.io.matlab.matfile_version(file)[0] > 0:  # the oldest format has no structures
            size = max(size, 2 * _unpacked_bytes(file))
        require_memory(size, f"Reading {path}", "Save only the variables that you need.")
        return dict(scipy.io.loadmat(file, simplify_cells=True))
    except (InputError, MemoryError):
        raise
    except Exception as error:  # damage can surface as any kind
        raise InputError(
            f"Cannot read {path} as a MATLAB file: {error}. Save it again with save(..., '-v7')."
        ) from None


def read_matlab(file: BinaryIO, path: Any, wanted: Sequence[object]) -> pd.DataFrame:
    """The columns as long as the `wanted` ones, or else the longest, in the file's order."""
    columns: dict[str, AnyArray] = {}
    for name, value in _variables(file, path).items():
        if not name.startswith("__"):  # the file's header, version and so on
            columns.update(_columns_of(name, value))
    if not columns:
        raise InputError(
            f"{path} holds no vector or matrix of numbers. Save the signals as plain arrays, not "
            "as objects such as iddata or timeseries."
        )
    lengths = {name: len(column) for name, column in columns.items() if name in wanted}
    if len(set(lengths.values())) > 1:
        raise InputError(
            f"In {path}, {listing(lengths)} have {listing(lengths.values())} rows. Name variables "
            "of one length."
        )
    row_count = max(lengths.values() or map(len, columns.values()))
    return pd.DataFrame(
        {name: column for name, column in columns.items() if len(column) == row_count}
    )
