"""A Parquet dataset or a Dask frame as partitions that are read a batch of rows at a time."""

import glob
import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import pandas as pd
import pyarrow
import pyarrow.dataset

from mcesid.base.errors import InputError
from mcesid.base.extras import require
from mcesid.base.tasks import run_each

T = TypeVar("T")
Task = Callable[[int, Iterable[pd.DataFrame]], T]

_ROWS_AT_ONCE = 1 << 20


def _batches(fragment: Any, schema: Any, columns: list[str]) -> Iterator[pd.DataFrame]:
    held: list[Any] = []
    # A row group at a time, since a scan of a whole file reads far ahead.
    for group in fragment.split_by_row_group():
        for batch in group.to_batches(schema, columns, batch_size=_ROWS_AT_ONCE, use_threads=False):
            held.append(batch)
            if 2 * sum(map(len, held)) > _ROWS_AT_ONCE:
                yield pyarrow.Table.from_batches(held).to_pandas(ignore_metadata=True)
                held = []
    if held:
        yield pyarrow.Table.from_batches(held).to_pandas(ignore_metadata=True)


def _on_fragment(task: Task[T], schema: Any, columns: list[str], item: tuple[int, Any]) -> T:
    return task(item[0], _batches(item[1], schema, columns))


def _natural_order(fragment: Any) -> list[Any]:
    """part.2 comes before part.10."""
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", fragment.path)]


@dataclass(frozen=True)
class ParquetPartitions:
    names: list[str]
    schema: Any
    fragments: list[Any]

    def map(self, task: Task[T], columns: list[str], client: Any) -> Iterable[T]:
        return run_each(
            partial(_on_fragment, task, self.schema, columns), enumerate(self.fragments), client
        )


@dataclass(frozen=True)
class DaskPartitions:
    names: list[str]
    frame: Any

    def map(self, task: Task[T], columns: list[str], client: Any) -> Iterable[T]:
        dask = require("dask", "dask")
        parts = self.frame[columns].to_delayed()
        return dask.compute(
            *(dask.delayed(task)(index, [part]) for index, part in enumerate(parts)),
            scheduler=client,
        )


def partitions_of(source: Any) -> ParquetPartitions | DaskPartitions:
    if hasattr(source, "to_delayed"):
        frame = source if source.index.name in (None, *source.columns) else source.reset_index()
        return DaskPartitions(list(frame.columns), frame)
    try:
        paths: Any = (
            [os.fspath(path) for path in source]
            if isinstance(source, list | tuple)
            else os.fspath(source)
        )
        if isinstance(paths, str) and not os.path.exists(paths):
            paths = glob.glob(paths) or paths
        dataset = pyarrow.dataset.dataset(paths, format="parquet", partitioning="hive")
    except (OSError, TypeError, pyarrow.ArrowException) as error:
        raise InputError(
            f"Cannot open a Parquet dataset ({type(error).__name__}: {error}). Give a Parquet "
            "file, a folder, a pattern or a list of them, or a Dask frame."
        ) from error
    fragments = list(dataset.get_fragments())
    return ParquetPartitions(
        dataset.schema.names,
        dataset.schema,
        fragments if isinstance(source, list | tuple) else sorted(fragments, key=_natural_order),
    )
