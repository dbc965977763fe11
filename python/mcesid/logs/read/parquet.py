"""Parquet files as one dataset: which files there are, their order, and one schema for them all."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow.dataset

from mcesid.base.errors import InputError
from mcesid.base.files import PathLike

_SUFFIXES = ".parquet", ".pq", ".parq"
_ROWS_AT_ONCE = 1 << 20
_NULLABLE = {pyarrow.int64(): pd.Int64Dtype(), pyarrow.uint64(): pd.UInt64Dtype()}

ParquetSource = PathLike | Sequence[PathLike]


def is_parquet(source: Any) -> bool:
    """A list, a folder, a pattern or a file with one of Parquet's suffixes."""
    if not isinstance(source, str | os.PathLike):
        return isinstance(source, list | tuple)
    is_pattern = os.fspath(source).endswith("*") and not os.path.exists(source)
    return is_pattern or os.path.isdir(source) or Path(source).suffix.lower() in _SUFFIXES


def to_frame(table: Any, **options: Any) -> pd.DataFrame:
    """An Arrow table, whose long integers stay exact beside a null."""
    has_holes = any(own.null_count and own.type in _NULLABLE for own in table.columns)
    frame: pd.DataFrame = table.to_pandas(
        types_mapper=_NULLABLE.get if has_holes else None, **options
    )
    return frame


def _natural_order(path: str) -> list[Any]:
    """part.2 comes before part.10."""
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", path)]


def _files(source: ParquetSource) -> list[str]:
    """A list keeps its order. Names that begin with _ or . are passed over, as pyarrow does."""
    if isinstance(source, list | tuple):
        return [path for own in source for path in _files(own)]
    path = os.fspath(source)  # type: ignore[arg-type]
    if os.path.isfile(path):
        return [path]
    pattern = os.path.join(glob.escape(path), "**") if os.path.isdir(path) else path
    fixed = next((i for i, own in enumerate(Path(pattern).parts) if "*" in own or "?" in own), -1)
    found = {
        file
        for match in glob.glob(pattern, recursive=True)
        if not any(own.startswith(("_", ".")) for own in Path(match).parts[fixed:])
        for file in ([match] if os.path.isfile(match) else [] if "**" in pattern else _files(match))
    }
    return sorted(found, key=_natural_order)


def _common_type(known: Any, other: Any) -> Any:
    if known == other:
        return known
    if pyarrow.types.is_dictionary(known) != pyarrow.types.is_dictionary(other):
        known, other = (
            own.value_type if pyarrow.types.is_dictionary(own) else own for own in (known, other)
        )
    if pyarrow.null() not in (known, other):
        known, other = (pyarrow.int8() if own == pyarrow.bool_() else own for own in (known, other))
    schemas = [pyarrow.schema({"": own}) for own in (known, other)]
    return pyarrow.unify_schemas(schemas, promote_options="permissive").field(0).type


@contextmanager
def _blaming(path: str) -> Iterator[None]:
    try:
        yield
    except (OSError, pyarrow.ArrowException) as error:
        raise InputError(
            f"Cannot read {path} as Parquet, or as a part like the others ({error}). Mend that "
            "file, or leave it out."
        ) from error


@dataclass(frozen=True)
class ParquetDataset:
    fragments: list[Any]
    schema: Any

    @classmethod
    def open(cls, source: ParquetSource) -> "ParquetDataset":
        try:
            files = _files(source)
        except TypeError:
            files = []
        if not files:
            raise InputError(
                f"There is no Parquet file at {source!r}. Check the path: it may be a file, a "
                "folder, a pattern or a list of them."
            )
        pd.DataFrame().to_parquet()  # has pandas register its own Arrow types, such as periods
        with _blaming(files[0]):
            dataset = pyarrow.dataset.dataset(files, format="parquet", partitioning="hive")
        fragments = []
        types: dict[str, Any] = {}
        for fragment in dataset.get_fragments():
            with _blaming(fragment.path):
                if fragment.metadata.num_rows:  # the types of an empty part are arbitrary
                    fragments.append(fragment)
                    for own in fragment.physical_schema:
                        types[own.name] = _common_type(types.get(own.name, own.type), own.type)
        # The rest are the keys of folders such as year=2024.
        types |= {own.name: own.type for own in dataset.schema if own.name not in types}
        metadata = (fragments[0].physical_schema if fragments else dataset.schema).metadata
        return cls(fragments, pyarrow.schema(types, metadata))

    def whole(self) -> pd.DataFrame:
        tables = []
        for fragment in self.fragments:
            with _blaming(fragment.path):
                tables.append(fragment.to_table(self.schema))
        table = pyarrow.concat_tables(tables or [self.schema.empty_table()])
        # What pandas noted of the first part's types and index need not hold for the others.
        return (
            to_frame(table)
            if len(tables) == 1
            else self.named(to_frame(table, ignore_metadata=True))
        )

    def named(self, frame: pd.DataFrame) -> pd.DataFrame:
        """With the column names that pandas wrote, which Parquet holds as text."""
        written = self.schema.empty_table().to_pandas().columns
        return frame.rename(columns={str(name): name for name in written})


def batches(fragment: Any, schema: Any, columns: list[str]) -> Iterator[pd.DataFrame]:
    held: list[Any] = []
    with _blaming(fragment.path):
        # A row group at a time, since a scan of a whole file reads far ahead.
        for group in fragment.split_by_row_group():
            for batch in group.to_batches(
                schema, columns, batch_size=_ROWS_AT_ONCE, use_threads=False
            ):
                held.append(batch)
                if 2 * sum(map(len, held)) > _ROWS_AT_ONCE:
                    yield to_frame(pyarrow.Table.from_batches(held), ignore_metadata=True)
                    held = []
        if held:
            yield to_frame(pyarrow.Table.from_batches(held), ignore_metadata=True)
