"""Parquet files as one dataset: which files there are, their order, and one schema for them all."""

import fnmatch
import glob
import operator
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pandas as pd
import pyarrow.dataset

from mcesid.base.errors import InputError
from mcesid.base.files import PathLike
from mcesid.spaces.labels import identity, is_numeral

PARQUET_SUFFIXES = ".parquet", ".pq", ".parq"
_ROWS_AT_ONCE = 1 << 20
_NO_KEY = "__HIVE_DEFAULT_PARTITION__"
_MOST_KEY_DIGITS = 18  # which an Arrow integer holds
_NULLABLE = {pyarrow.int64(): pd.Int64Dtype(), pyarrow.uint64(): pd.UInt64Dtype()}

ParquetSource = PathLike | Sequence[PathLike]


def is_parquet(source: Any) -> bool:
    """A list, a folder, a pattern or a file with one of Parquet's suffixes."""
    if not isinstance(source, str | os.PathLike):
        return isinstance(source, list | tuple)
    is_pattern = os.fspath(source).endswith("*") and not os.path.exists(source)
    return is_pattern or os.path.isdir(source) or Path(source).suffix.lower() in PARQUET_SUFFIXES


def to_frame(table: Any, **options: Any) -> pd.DataFrame:
    """An Arrow table, whose long integers stay exact beside a null."""
    has_null_integers = any(
        column.null_count and column.type in _NULLABLE for column in table.columns
    )
    types_mapper = _NULLABLE.get if has_null_integers else None
    frame: pd.DataFrame = table.to_pandas(types_mapper=types_mapper, **options)
    return frame


def _natural_order(path: str) -> list[Any]:
    """part.2 comes before part.10."""
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", path)]


def _files(source: ParquetSource) -> list[str]:
    """A list keeps its order. Names that begin with _ or . are passed over, as pyarrow does."""
    if isinstance(source, list | tuple):
        return [path for item in source for path in _files(item)]
    path = os.fspath(source)  # type: ignore[arg-type]
    if os.path.isfile(path):
        return [path]
    pattern = os.path.join(glob.escape(path), "**") if os.path.isdir(path) else path
    files = set()
    for match in _visible_matches(pattern):
        if os.path.isfile(match):
            files.add(match)
        elif "**" not in pattern:  # which would match the folder's files by itself
            files.update(_files(match))
    return sorted(files, key=_natural_order)


def _visible_matches(pattern: str) -> Iterator[str]:
    """The folders before the first wildcard were named by the user, and may have any name."""
    parts = Path(pattern).parts
    wildcards = [depth for depth, part in enumerate(parts) if "*" in part or "?" in part]
    first_checked = wildcards[0] if wildcards else -1
    for match in glob.glob(pattern, recursive=True):
        if not any(part.startswith(("_", ".")) for part in Path(match).parts[first_checked:]):
            yield match


def would_include(source: PathLike, path: PathLike) -> bool:
    """Whether a folder or a pattern takes in a file, which need not exist yet."""
    target = Path(path).resolve()
    if os.path.isdir(source) and target.is_relative_to(Path(source).resolve()):
        return True
    if not is_parquet(source):
        return False
    pattern = os.path.realpath(source).replace("**" + os.sep, "**")
    for place in (target, *target.parents):
        is_as_deep = "**" in pattern or len(place.parts) == len(Path(pattern).parts)
        if is_as_deep and fnmatch.fnmatch(str(place), pattern):
            return True
    return any(target == Path(file).resolve() for file in _files(source))


def _named_folder(source: ParquetSource) -> str:
    """The deepest folder that the user named, and that holds all the files."""
    if isinstance(source, list | tuple):
        return os.path.commonpath([_named_folder(item) for item in source])
    path = Path(os.path.abspath(source))  # type: ignore[arg-type]
    return str(next(folder for folder in (path, *path.parents) if folder.is_dir()))


def _folder_keys(files: list[str], named_folder: str) -> list[dict[str, Any]]:
    """For each file, the columns that folders such as year=2024 give it, as they were typed."""
    keys: list[dict[str, Any]] = []
    for file in files:
        folders = Path(os.path.relpath(file, named_folder)).parent.parts
        pairs = [folder.split("=", 1) for folder in folders if "=" in folder]
        keys.append({unquote(name): unquote(text) for name, text in pairs if text != _NO_KEY})
    for name in {name for file_keys in keys for name in file_keys}:
        keyed = [file_keys for file_keys in keys if name in file_keys]
        texts = {file_keys[name] for file_keys in keyed}
        numbers = {text: identity(text) for text in texts if _is_plain_number(text)}
        if len(set(numbers.values())) == len(texts):
            for file_keys in keyed:
                file_keys[name] = numbers[file_keys[name]]
    return keys


def _is_plain_number(text: str) -> bool:
    return is_numeral(text) and len(text) <= _MOST_KEY_DIGITS


def _with_keys(fragment: Any, keys: dict[str, Any], types: dict[str, Any]) -> Any:
    """The fragment, with a constant column for each key."""
    if not keys:
        return fragment
    equalities = [
        pyarrow.dataset.field(name) == pyarrow.scalar(value, types[name])
        for name, value in keys.items()
    ]
    expression = reduce(operator.and_, equalities)
    return fragment.format.make_fragment(fragment.path, fragment.filesystem, expression)


def _common_type(first: Any, second: Any) -> Any:
    """The Arrow type that holds the values of both."""
    if first == second:
        return first
    types = [first, second]
    is_dictionary = pyarrow.types.is_dictionary
    if is_dictionary(first) != is_dictionary(second):
        types = [dtype.value_type if is_dictionary(dtype) else dtype for dtype in types]
    if pyarrow.null() not in types:
        types = [pyarrow.int8() if dtype == pyarrow.bool_() else dtype for dtype in types]
    schemas = [pyarrow.schema({"": dtype}) for dtype in types]
    return pyarrow.unify_schemas(schemas, promote_options="permissive").field(0).type


@contextmanager
def _reading(path: str) -> Iterator[None]:
    """Names the file in any error."""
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
        with _reading(files[0]):
            dataset = pyarrow.dataset.dataset(files, format="parquet")
        fragments = []
        types: dict[str, Any] = {}
        for fragment in dataset.get_fragments():
            with _reading(fragment.path):
                if not fragment.metadata.num_rows:  # the types of an empty part are arbitrary
                    continue
                fragments.append(fragment)
                for field in fragment.physical_schema:
                    types[field.name] = _common_type(types.get(field.name, field.type), field.type)
        for field in dataset.schema:
            types.setdefault(field.name, field.type)
        metadata = (fragments[0].physical_schema if fragments else dataset.schema).metadata

        keys = _folder_keys([fragment.path for fragment in fragments], _named_folder(source))
        # A file's own column is never overwritten.
        keys = [
            {name: file_keys[name] for name in file_keys if name not in types} for file_keys in keys
        ]
        for name in dict.fromkeys(name for file_keys in keys for name in file_keys):
            types[name] = pyarrow.array([file_keys.get(name) for file_keys in keys]).type
        keyed = [_with_keys(*pair, types) for pair in zip(fragments, keys, strict=True)]
        return cls(keyed, pyarrow.schema(types, metadata))

    def read(self) -> pd.DataFrame:
        tables = []
        for fragment in self.fragments:
            with _reading(fragment.path):
                tables.append(fragment.to_table(self.schema))
        table = pyarrow.concat_tables(tables or [self.schema.empty_table()])
        if len(tables) == 1:
            return to_frame(table)
        # What pandas noted of the first part's types and index need not hold for the others.
        return self.with_pandas_names(to_frame(table, ignore_metadata=True))

    def with_pandas_names(self, frame: pd.DataFrame) -> pd.DataFrame:
        """With the column names that pandas wrote, which Parquet holds as text."""
        written = self.schema.empty_table().to_pandas().columns
        return frame.rename(columns={str(name): name for name in written})


def batches(fragment: Any, schema: Any, columns: list[str]) -> Iterator[pd.DataFrame]:
    """A file's rows as frames of about `_ROWS_AT_ONCE`, into which small row groups are joined."""
    pending: list[Any] = []
    with _reading(fragment.path):
        # A row group at a time, since a scan of a whole file reads far ahead.
        for group in fragment.split_by_row_group():
            for batch in group.to_batches(
                schema, columns, batch_size=_ROWS_AT_ONCE, use_threads=False
            ):
                pending.append(batch)
                if 2 * sum(map(len, pending)) > _ROWS_AT_ONCE:
                    yield to_frame(pyarrow.Table.from_batches(pending), ignore_metadata=True)
                    pending = []
        if pending:
            yield to_frame(pyarrow.Table.from_batches(pending), ignore_metadata=True)
