"""The files that commands read and write."""

import os
from argparse import Namespace
from dataclasses import fields
from pathlib import Path
from typing import Any

import pandas as pd
from pandas.api.types import is_numeric_dtype

from mcesid.base.errors import InputError
from mcesid.base.files import replacing
from mcesid.cli.command import refuse, remark, stated
from mcesid.evaluation.model import Model
from mcesid.logs.logs import Logs
from mcesid.logs.read.table import FileOptions
from mcesid.logs.reading import read_logs, reduce_logs
from mcesid.reports.sections import Section
from mcesid.spaces.labels import as_cell

_TEXT_KEYWORDS = [field.name for field in fields(FileOptions)]
# The flags that may name a file to read.
_INPUTS = (
    "source",
    "model",
    "logs",
    "target",
    "attributes",
    "policy",
    "otherwise",
    "baseline",
    "reward_table",
    "allowed",
    "reference",
    "disturbance",
)


def read_new_logs(path: str, keywords: dict[str, Any], reduces: bool) -> Logs:
    """A folder is counted a part at a time."""
    if "observation" not in keywords:
        raise InputError("Name the column that holds the state, with --observation.")
    if not (reduces or os.path.isdir(path)):
        return read_logs(path, **keywords)
    refuse({name: None for name in keywords if name in _TEXT_KEYWORDS}, "a text file. Omit it")
    return reduce_logs(path, **keywords)


def read_model_logs(model: Model[Any, Any], path: str, changes: dict[str, Any]) -> Logs:
    """As the model's own were read. A folder is counted a part at a time, if that model allows."""
    remembered = model._data.reading or {}
    if os.path.isdir(path) and remembered and model._takes_counts:
        keywords = {name: value for name, value in remembered.items() if name not in _TEXT_KEYWORDS}
        return read_new_logs(path, keywords | changes, reduces=True)
    return model.read_logs(path, **changes)


def require_writable(output: str | None, arguments: Namespace) -> None:
    """Checked first, so that no long computation is lost, and no input is overwritten."""
    if output is None:
        return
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


def _as_csv(table: pd.DataFrame) -> str:
    """Text that looks like a formula stays text."""
    cells = table.apply(
        lambda column: column if is_numeric_dtype(column) else column.map(as_cell, "ignore")
    )
    return cells.rename(columns=as_cell).to_csv(index=False, lineterminator="\n")


def write_table(table: pd.DataFrame, path: str) -> None:
    is_parquet = Path(path).suffix.lower() == ".parquet"
    content = table.to_parquet(index=False) if is_parquet else _as_csv(table).encode()
    with replacing(path) as stream:
        stream.write(content)


def deliver_table(table: pd.DataFrame, output: str | None, noun: str) -> Section:
    """Writes it to the file, or else gives it for standard output."""
    if output is None:
        return remark(_as_csv(table).removesuffix("\n"), output=None, rows=table)
    write_table(table, output)
    # A pipe may be standard output, which must hold only the table.
    return remark(f"Wrote {noun} to {output}" if os.path.isfile(output) else "", output=output)
