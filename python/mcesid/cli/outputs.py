"""The files that commands write."""

import bz2
import gzip
import io
import lzma
import os
import re
import sys
import zipfile
from argparse import Namespace
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import pandas as pd
from pandas.api.types import is_numeric_dtype

from mcesid.base.errors import InputError
from mcesid.base.files import replacing
from mcesid.cli.command import remark, stated
from mcesid.cli.question_flags import TABLE_KEYWORDS
from mcesid.logs.read.opening import COMPRESSED_SUFFIXES, format_suffix
from mcesid.logs.read.parquet import PARQUET_SUFFIXES, would_include
from mcesid.logs.read.spreadsheets import SPREADSHEET_ENGINES
from mcesid.logs.read.table import UNREAD_SUFFIXES, FileOptions
from mcesid.logs.read.typed_files import TYPED_READERS
from mcesid.reports.sections import Section
from mcesid.spaces.labels import as_cell

# The flags that may name a file to read.
_INPUTS = "source", "model", "logs", "target", "attributes", *TABLE_KEYWORDS
_COMPRESSORS: dict[str, Any] = {".gz": gzip.compress, ".bz2": bz2.compress, ".xz": lzma.compress}
_TEXT_SUFFIXES = {".csv", ".tsv", ".txt"}
_ARROW_SUFFIXES = {*PARQUET_SUFFIXES, ".feather", ".arrow"}
_PAGE_SUFFIXES = {".html", ".htm"}
_MODEL_SUFFIXES = {".mcesid", ".zip"}
# A file is never given one of these unless it is in that format.
_KNOWN_SUFFIXES = {".mat", ".pdf", ".png", ".svg", ".docx", *COMPRESSED_SUFFIXES, *UNREAD_SUFFIXES}
_KNOWN_SUFFIXES |= {*TYPED_READERS, *SPREADSHEET_ENGINES}
_KNOWN_SUFFIXES |= _TEXT_SUFFIXES | _ARROW_SUFFIXES | _PAGE_SUFFIXES | _MODEL_SUFFIXES
_PLAIN = FileOptions()
_SIGNED_NUMBER = re.compile(r"\s*[+-][\d.,' \u00a0\u202f]*\d([eE][+-]?\d+)?%?\s*")


@dataclass(frozen=True)
class AsTyped(FileOptions):
    """For cells that were read from a file as text, in which a number must stay a number."""


def _require_writable(output: str, arguments: Namespace) -> None:
    """Checked first, so that no long computation is lost, and no input is overwritten."""
    path = Path(output)
    is_stream = path.exists() and not path.is_file()
    if path.is_dir() or not os.access(path if is_stream else path.resolve().parent, os.W_OK):
        raise InputError(
            f"Cannot write {output}. Give a file name in a folder that you may write to."
        )
    for words in stated(arguments, *_INPUTS).values():
        for source in [words] if isinstance(words, str) else words:
            if path.exists() and os.path.exists(source) and path.samefile(source):
                raise InputError(
                    f"{output} is also an input, and would be lost. Give another name."
                )
    for source in stated(arguments, "source", "logs").values():
        if would_include(source, path):
            raise InputError(
                f"{output} lies within the logs {source}, and would replace or spoil them. Give a "
                "name outside."
            )


def _require_suffix(output: str, suffix: str, allowed: set[str], remedy: str) -> None:
    if suffix in _KNOWN_SUFFIXES - allowed:
        raise InputError(f"{output} names a format that this command does not write. {remedy}")


def names_model(output: str) -> bool:
    return Path(output).suffix.lower() == ".mcesid"


def require_model_output(output: str | None, arguments: Namespace) -> None:
    if output is not None:
        _require_writable(output, arguments)
        _require_suffix(output, Path(output).suffix.lower(), _MODEL_SUFFIXES, "Use .mcesid.")


def require_page_output(output: str, arguments: Namespace) -> None:
    _require_writable(output, arguments)
    _require_suffix(output, Path(output).suffix.lower(), _PAGE_SUFFIXES, "Use .html.")


def require_table_output(output: str | None, arguments: Namespace) -> None:
    if output is not None:
        _require_writable(output, arguments)
        is_compressed = Path(output).suffix.lower() in COMPRESSED_SUFFIXES
        allowed = _TEXT_SUFFIXES if is_compressed else _TEXT_SUFFIXES | _ARROW_SUFFIXES
        remedy = "Use .csv, which spreadsheets open, or .csv.gz, .tsv, .parquet or .feather."
        _require_suffix(output, format_suffix(output), allowed, remedy)


def dialect_of(reading: Mapping[str, Any]) -> FileOptions:
    """What was stated about the text of a model's logs."""
    names = [field.name for field in fields(FileOptions)]
    return FileOptions(**{name: reading[name] for name in names if name in reading})


def _encoding(dialect: FileOptions) -> str:
    """UTF-8 is read with or without a byte-order mark, and written without."""
    return dialect.encoding.removesuffix("-sig")


def _as_text(table: pd.DataFrame, dialect: FileOptions) -> str:
    """Text that looks like a formula stays text."""

    def escaped(cell: Any) -> Any:
        is_number = isinstance(dialect, AsTyped) and _SIGNED_NUMBER.fullmatch(str(cell))
        return cell if is_number else as_cell(cell)

    cells = table.apply(
        lambda column: column if is_numeric_dtype(column) else column.map(escaped, "ignore")
    )
    return cells.rename(columns=as_cell).to_csv(
        sep=dialect.delimiter or (";" if dialect.decimal == "," else ","),
        decimal=dialect.decimal or ".",
        header=dialect.header is not False,
        na_rep="NaN" if dialect.delimiter == " " else "",  # spaces cannot show an empty cell
        index=False,
        lineterminator="\n",
    )


def _compressed(content: bytes, path: Path) -> bytes:
    if path.suffix.lower() != ".zip":
        return _COMPRESSORS[path.suffix.lower()](content)
    with io.BytesIO() as buffer:
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(path.stem if Path(path.stem).suffix else f"{path.stem}.csv", content)
        return buffer.getvalue()


def _content(table: pd.DataFrame, path: Path, dialect: FileOptions) -> bytes:
    suffix = format_suffix(path)
    if suffix in PARQUET_SUFFIXES:
        return table.to_parquet(index=False)
    if suffix in _ARROW_SUFFIXES:
        with io.BytesIO() as buffer:
            table.reset_index(drop=True).to_feather(buffer)
            return buffer.getvalue()
    if suffix == ".tsv":
        if dialect.delimiter not in (None, "\t"):
            raise InputError(f"The model reads cells between {dialect.delimiter!r}, so use .csv.")
        dialect = replace(dialect, delimiter="\t")
    content = _as_text(table, dialect).encode(_encoding(dialect))
    return _compressed(content, path) if path.suffix.lower() in COMPRESSED_SUFFIXES else content


def write_table(table: pd.DataFrame, path: str, dialect: FileOptions = _PLAIN) -> None:
    """In the format that the suffix names."""
    content = _content(table, Path(path), dialect)
    with replacing(path) as stream:
        stream.write(content)


def deliver_table(
    table: pd.DataFrame, arguments: Namespace, noun: str, dialect: FileOptions = _PLAIN
) -> Section:
    """Writes it to the file, or else gives it for standard output."""
    output = arguments.output
    if output is not None:
        write_table(table, output, dialect)
        # A pipe may be standard output, which must hold only the table.
        return remark(f"Wrote {noun} to {output}" if os.path.isfile(output) else "", output=output)
    is_redirected = isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty()
    if is_redirected and not arguments.json and dialect.encoding != _PLAIN.encoding:
        sys.stdout.reconfigure(encoding=dialect.encoding)  # type: ignore[union-attr]
    return remark(_as_text(table, dialect).removesuffix("\n"), output=None, rows=table)
