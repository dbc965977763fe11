"""A spreadsheet as delimited text, so that its title and its header are found as in any file."""

from typing import Any, BinaryIO

import pandas as pd

from mcesid.base.errors import InputError, listing
from mcesid.base.extras import require
from mcesid.spaces.labels import fold_name

SHEET_DELIMITER = "\t"  # which, unlike a comma or a semicolon, implies no decimal mark
SPREADSHEET_ENGINES = {".xlsx": "openpyxl", ".xlsm": "openpyxl", ".xls": "xlrd", ".ods": "odf"}
_HEADER_ROWS = 200


def _holds_names(sheet: pd.DataFrame, wanted_names: set[str]) -> bool:
    rows = sheet.head(_HEADER_ROWS).itertuples(index=False)
    return any(wanted_names <= set(map(fold_name, row)) for row in rows)


def _chosen_sheet(
    sheets: dict[str, pd.DataFrame], name: str | None, wanted_names: set[str]
) -> pd.DataFrame:
    """The named one, or else the only one that has the wanted columns."""
    if name is not None:
        if name not in sheets:
            raise InputError(f"There is no sheet {name!r}. The sheets are {listing(sheets)}.")
        return sheets[name]
    filled = [title for title, sheet in sheets.items() if len(sheet)]
    titles = [title for title in filled if _holds_names(sheets[title], wanted_names)] or filled
    if len(titles) > 1:
        raise InputError(
            f"The table could be on any of the sheets {listing(titles)}. Save that sheet alone, "
            "or for a log name it with sheet= (--sheet)."
        )
    return sheets[titles[0]] if titles else pd.DataFrame()


def sheet_as_text(
    stream: BinaryIO, suffix: str, name: str | None, wanted_names: set[str], decimal: str | None
) -> str:
    """With a line for each row, so that a message's line is the spreadsheet's row."""
    engine: Any = SPREADSHEET_ENGINES[suffix]
    require(engine, "excel")
    sheets = pd.read_excel(
        stream, sheet_name=None, header=None, dtype=object, na_filter=False, engine=engine
    )

    def as_text(cell: object) -> str:
        if isinstance(cell, float):
            return str(cell).replace(".", decimal or ".")
        return " ".join(str(cell).splitlines())

    cells = _chosen_sheet(sheets, name, wanted_names).map(as_text)
    return cells.to_csv(sep=SHEET_DELIMITER, header=False, index=False, lineterminator="\n")
