"""Files whose columns have types: those of the statistical packages, Feather and JSON."""

import json
from collections.abc import Callable
from typing import BinaryIO

import pandas as pd
import pyarrow.feather
import pyarrow.json

from mcesid.base.extras import require
from mcesid.logs.read.parquet import to_frame

_XPORT_ZERO = 16.0**-65  # what pandas reads for a zero


def _with_plain_codes(frame: pd.DataFrame) -> pd.DataFrame:
    """A column in which only some numbers have a name, such as 99, is no set of categories."""
    for name, column in frame.select_dtypes("category").items():
        if column.cat.categories.inferred_type.startswith("mixed"):
            frame[name] = column.astype(object)
    return frame


def _read_stata(stream: BinaryIO, encoding: str) -> pd.DataFrame:
    return _with_plain_codes(pd.read_stata(stream))


def _read_spss(stream: BinaryIO, encoding: str) -> pd.DataFrame:
    require("pyreadstat", "spss")
    return _with_plain_codes(pd.read_spss(stream))  # type: ignore[arg-type]


def _read_sas(stream: BinaryIO, encoding: str) -> pd.DataFrame:
    return pd.read_sas(stream, format="sas7bdat", encoding="infer")


def _read_xport(stream: BinaryIO, encoding: str) -> pd.DataFrame:
    return pd.read_sas(stream, format="xport", encoding=encoding).replace(_XPORT_ZERO, 0.0)


def _read_feather(stream: BinaryIO, encoding: str) -> pd.DataFrame:
    return to_frame(pyarrow.feather.read_table(stream))


def _read_json(stream: BinaryIO, encoding: str) -> pd.DataFrame:
    """Not by `read_json`, which guesses at the format of a column named `date`."""
    return pd.DataFrame(json.load(stream))


def _read_json_lines(stream: BinaryIO, encoding: str) -> pd.DataFrame:
    return to_frame(pyarrow.json.read_json(stream))


# Each takes the stream, and an encoding for a format that does not state its own.
TYPED_READERS: dict[str, Callable[[BinaryIO, str], pd.DataFrame]] = {
    ".dta": _read_stata,
    ".sav": _read_spss,
    ".zsav": _read_spss,
    ".sas7bdat": _read_sas,
    ".xpt": _read_xport,
    ".feather": _read_feather,
    ".arrow": _read_feather,
    ".json": _read_json,
    ".jsonl": _read_json_lines,
    ".ndjson": _read_json_lines,
}
