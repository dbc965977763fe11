"""Delimited text files as frames of text, indexed by line number."""

import io
import re
from typing import BinaryIO

import pandas as pd

from mcesid.base.errors import InputError
from mcesid.base.files import PathLike
from mcesid.logs.read.text_layout import SPACES, TextLayout


def read_text(stream: BinaryIO, path: PathLike, encoding: str) -> str:
    """Text mode turns every kind of line ending into a newline."""
    try:
        with io.TextIOWrapper(stream, encoding) as file:
            return file.read()
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"{path} is not {encoding.removesuffix('-sig')} text ({error}). Save it so, or give "
            "its encoding (--encoding), such as encoding='cp1252' or 'utf-16'."
        ) from None


def parse_cells(text: str, layout: TextLayout) -> pd.DataFrame:
    """The lines of data, under the header's names or else under the columns' positions."""
    # One spare column tells a trailing delimiter from a line with too many cells.
    placeholder_header = layout.delimiter.join(["x"] * (layout.width + 1))
    frame = pd.read_csv(
        io.StringIO(f"{placeholder_header}\n{_data_lines(text, layout)}"),
        sep=r"\s+" if layout.delimiter == SPACES else layout.delimiter,
        dtype=str,
        na_values=[""],
        keep_default_na=False,
        skipinitialspace=True,
        skip_blank_lines=False,
        low_memory=False,
    )
    frame.index += 1
    frame = frame.dropna(how="all")
    width = layout.width if layout.header is None else len(layout.header)
    is_too_long = frame.iloc[:, width:].notna().any(axis=1)
    if is_too_long.any():
        raise pd.errors.ParserError(f"line {is_too_long.idxmax()} has more than {width} cells")
    frame = frame.iloc[:, :width].set_axis(layout.header or range(width), axis=1)
    return _without_repeated_header(frame, layout.header) if layout.header else frame


def _data_lines(text: str, layout: TextLayout) -> str:
    """The text with its title, header and comments blanked, so that lines keep their numbers."""

    def blank_if_comment(line: re.Match[str]) -> str:
        return "" if layout.comments.is_comment(line[0]) else line[0]

    skipped = layout.first_data_line
    data = "\n" * skipped + "".join(text.split("\n", skipped)[skipped:])
    return re.sub(r"(?m)^# .*$", blank_if_comment, data) if "#" in data else data


def _without_repeated_header(frame: pd.DataFrame, header: list[str]) -> pd.DataFrame:
    """Files joined end to end repeat their header. A lone name may well be a label."""
    matches = [frame.iloc[:, column] == name for column, name in enumerate(header) if name]
    if len(matches) < 2:
        return frame
    return frame[~pd.concat(matches, axis=1).all(axis=1)]


def require_aligned(frame: pd.DataFrame, text: str, may_omit_last: bool) -> None:
    """Spaces cannot show an empty cell, so the cells after one would slide left unnoticed."""
    width = frame.shape[1]
    is_short = frame.iloc[:, -1].isna()
    lines = text.split("\n")
    full_lines = (lines[number - 1].rstrip() for number in frame.index[~is_short])
    longest_without_last = max((len(line.rsplit(None, 1)[0]) for line in full_lines), default=0)
    for number in frame.index[is_short]:
        line = lines[number - 1].rstrip()
        has_inner_hole = "  " in line and len(line) > longest_without_last
        if has_inner_hole or not may_omit_last or len(line.split()) < width - 1:
            raise pd.errors.ParserError(
                f"line {number} has fewer than {width} cells, and spaces do not show "
                "which is empty (write NaN in it)"
            )
