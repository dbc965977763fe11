"""Writing a table for a person or a spreadsheet."""

from pathlib import Path

import pandas as pd
from pandas.api.types import is_numeric_dtype

from mcesid.base.files import replacing
from mcesid.spaces.labels import as_cell


def as_csv(table: pd.DataFrame) -> str:
    """Text that looks like a formula stays text."""
    cells = table.apply(
        lambda own: own if is_numeric_dtype(own) else own.map(as_cell, na_action="ignore")
    )
    return cells.rename(columns=as_cell).to_csv(index=False, lineterminator="\n")


def write_table(table: pd.DataFrame, path: str) -> None:
    is_parquet = Path(path).suffix.lower() == ".parquet"
    content = table.to_parquet(index=False) if is_parquet else as_csv(table).encode()
    with replacing(path) as stream:
        stream.write(content)


def as_records(table: pd.DataFrame) -> pd.DataFrame:
    """For JSON, in which an empty cell is null."""
    return table.astype(object).where(table.notna(), None)
