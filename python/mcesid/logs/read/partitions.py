"""A Parquet dataset or a Dask frame as partitions that are read a batch of rows at a time."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypeVar

import pandas as pd

from mcesid.base.executor import Executor
from mcesid.base.extras import require
from mcesid.logs.read.parquet import ParquetDataset, ParquetSource, batches

T = TypeVar("T")
Task = Callable[[Iterable[pd.DataFrame]], T]


def _on_fragment(task: Task[T], schema: Any, columns: list[str], fragment: Any) -> T:
    return task(batches(fragment, schema, columns))


def _on_frame(task: Task[T], width: int, frame: pd.DataFrame) -> T:
    return task([frame.iloc[:, :width]])


class ParquetPartitions:
    def __init__(self, source: ParquetSource) -> None:
        self._dataset = ParquetDataset.open(source)
        stored_header = pd.DataFrame(columns=self._dataset.schema.names)
        self.header = self._dataset.with_pandas_names(stored_header)

    def select(self, positions: list[int]) -> None:
        self._columns = [self._dataset.schema.names[index] for index in positions]

    def map(self, task: Task[T], width: int, client: Any) -> Iterable[T]:
        """Over the first `width` of the selected columns. Every call sees the same batches."""
        on_fragment = partial(_on_fragment, task, self._dataset.schema, self._columns[:width])
        return Executor(client=client).stream(on_fragment, self._dataset.fragments)


class DaskPartitions:
    def __init__(self, frame: Any) -> None:
        index_is_a_further_column = frame.index.name not in (None, *frame.columns)
        self._frame = frame.reset_index() if index_is_a_further_column else frame
        self.header = pd.DataFrame(columns=self._frame.columns)

    def select(self, positions: list[int]) -> None:
        # Only once, since Dask fuses partitions according to the columns that are selected.
        self._parts = self._frame[list(self.header.columns[positions])].to_delayed()

    def map(self, task: Task[T], width: int, client: Any) -> Iterable[T]:
        dask = require("dask", "dask")
        on_frame = dask.delayed(partial(_on_frame, task, width))
        return dask.compute(*map(on_frame, self._parts), scheduler=client)


Partitions = ParquetPartitions | DaskPartitions


def partitions_of(source: Any) -> Partitions:
    return DaskPartitions(source) if hasattr(source, "to_delayed") else ParquetPartitions(source)
