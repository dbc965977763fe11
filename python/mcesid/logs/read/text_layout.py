"""The layout of a delimited text file, as its first lines show it: delimiter, comments, header."""

import csv
import re
from dataclasses import dataclass

from mcesid.base.errors import InputError, listing
from mcesid.spaces.labels import fold_name, from_cell

SPACES = " "  # as a delimiter, any stretch of spaces and tabs
_DELIMITERS = ("\t", ";", ",", "|", SPACES)
_PREVIEW_LINES = 200
_NUMBER = re.compile(r"[+-]?(\d[\d.,]*|[.,]\d+)([eE][+-]?\d+)?|nan", re.IGNORECASE)
_NUMBER_WITH_DECIMAL_COMMA = re.compile(r"[+-]?(\d+|\d{1,3}(\.\d{3})+),\d+")


def _split(line: str, delimiter: str) -> list[str]:
    if delimiter == SPACES:
        line = line.replace("\t", " ").strip()
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    return [from_cell(cell.strip()) for cell in cells]


def _is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def _count_filled(row: list[str]) -> int:
    return sum(map(bool, row))


def _count_wanted(row: list[str], wanted_names: set[str]) -> int:
    return len(wanted_names & set(map(fold_name, row)))


def _numeric_pattern(line: str, delimiter: str) -> tuple[bool, ...]:
    """Whether each cell after the first is a number or empty."""
    return tuple(not cell or _is_number(cell) for cell in _split(line, delimiter)[1:])


@dataclass(frozen=True)
class CommentRule:
    """A line that begins with "# " is a comment, unless its other cells are like the table's."""

    delimiter: str
    usual_pattern: tuple[bool, ...]  # the commonest numeric pattern

    @classmethod
    def of(cls, lines: list[str], delimiter: str) -> "CommentRule":
        data_lines = [line for line in lines if line.strip() and not line.startswith("# ")]
        patterns = [_numeric_pattern(line, delimiter) for line in data_lines]
        return cls(delimiter, max(set(patterns), key=patterns.count, default=()))

    def is_comment(self, line: str) -> bool:
        if not line.startswith("# "):
            return False
        pattern = _numeric_pattern(line, self.delimiter)
        if self.delimiter == SPACES or len(pattern) != len(self.usual_pattern):
            return True
        if not any(self.usual_pattern):
            # In a table of text, only a first cell such as "# 12" shows data.
            return not line[2:3].isdigit()
        cells = zip(pattern, self.usual_pattern, strict=True)
        return any(
            is_usually_numeric and not is_numeric for is_numeric, is_usually_numeric in cells
        )


@dataclass(frozen=True)
class TextLayout:
    delimiter: str
    comments: CommentRule
    header: list[str] | None
    first_data_line: int  # counted from 0
    width: int  # the most cells in any of the first lines
    has_decimal_commas: bool


def find_layout(
    text: str, wanted_names: set[str], delimiter: str | None, has_header: bool | None
) -> TextLayout:
    """`wanted_names` are folded. The delimiter and `has_header` are found if they are None."""
    lines = text.split("\n", _PREVIEW_LINES)[:_PREVIEW_LINES]
    if "\0" in text or not any(re.search(r"\w", line) for line in lines):
        raise InputError(
            "The file is empty or is not text. Give a table in UTF-8, or its encoding option."
        )
    if delimiter is None:
        delimiter = _choose_delimiter(lines, wanted_names)
    elif len(delimiter) != 1:
        raise InputError(f"delimiter must be one character, not {delimiter!r}.")
    comments = CommentRule.of(lines, delimiter)
    rows = [[] if comments.is_comment(line) else _split(line, delimiter) for line in lines]
    if not any(map(any, rows)):
        raise InputError("The file holds only comments. Give a table with a row an observation.")

    start, has_header = _find_start(rows, wanted_names, has_header)
    first_data_line = start + 1 if has_header else start
    data_cells = (cell for row in rows[first_data_line:] for cell in row)
    has_decimal_commas = delimiter == ";" and any(
        map(_NUMBER_WITH_DECIMAL_COMMA.fullmatch, data_cells)
    )
    return TextLayout(
        delimiter=delimiter,
        comments=comments,
        header=rows[start] if has_header else None,
        first_data_line=first_data_line,
        width=max(map(len, rows[start:])),
        has_decimal_commas=has_decimal_commas,
    )


def _choose_delimiter(lines: list[str], wanted_names: set[str]) -> str:
    """The one that exposes the most wanted names, and then the first to split most lines."""
    names_exposed = {}
    splits_most_lines = {}
    for delimiter in _DELIMITERS:
        rows = [_split(line, delimiter) for line in lines if line.strip()]
        split_rows = sum(_count_filled(row) > 1 for row in rows)
        names_exposed[delimiter] = max(_count_wanted(row, wanted_names) for row in rows)
        splits_most_lines[delimiter] = 2 * split_rows >= len(rows)
    best = max(_DELIMITERS, key=lambda mark: (names_exposed[mark], splits_most_lines[mark]))
    if best == SPACES and not any(map(_is_number, " ".join(lines).split())):
        # The spaces may well lie within labels.
        is_convincing = names_exposed[SPACES] > names_exposed[","]
    else:
        is_convincing = splits_most_lines[best] or names_exposed[best] > 1
    return best if is_convincing else ","


def _find_start(
    rows: list[list[str]], wanted_names: set[str], has_header: bool | None
) -> tuple[int, bool]:
    """The table's first line, below any title, and whether it is a header."""
    name_counts = [_count_wanted(row, wanted_names) for row in rows]
    most_names = max(name_counts)
    if has_header is not False and most_names > 0:
        candidates = [line for line, count in enumerate(name_counts) if count == most_names]
        return max(candidates, key=lambda line: _count_filled(rows[line])), True
    start = _first_line_below_title(rows)
    if has_header is None:
        has_header = _is_header(rows, start, are_names_wanted=bool(wanted_names))
    return start, has_header


def _first_line_below_title(rows: list[list[str]]) -> int:
    widths = sorted(_count_filled(row) for row in rows if any(row))
    usual_width = widths[len(widths) // 2]
    start = next(line for line, row in enumerate(rows) if _count_filled(row) >= usual_width)
    # Lines of data just above it may have empty cells; a title does not start with a number.
    while start > 0 and _starts_with_number(rows[start - 1]):
        start -= 1
    if start > 0 and usual_width > 2 and any(map(_is_number, rows[start])):
        # A header that leaves an index column unnamed is one cell short.
        is_below_header = _count_filled(rows[start - 1]) == usual_width - 1
        if is_below_header:
            start -= 1
    return start


def _starts_with_number(row: list[str]) -> bool:
    first_filled = next((cell for cell in row if cell), "")
    return _is_number(first_filled)


def _is_header(rows: list[list[str]], start: int, are_names_wanted: bool) -> bool:
    """Whether the table's first line is a header, judged by the lines below it."""
    first_row = rows[start]
    below = [row for row in rows[start + 1 :] if any(row)]
    counts_the_columns = first_row == [str(column) for column in range(len(first_row))]
    if counts_the_columns and len(first_row) > 2:
        raise _ambiguous_header(first_row, start)
    other_rows = [row for row in below if row != first_row]  # joined files repeat their header
    for column, cell in enumerate(first_row):
        filled_below = [other for other in _cells_in(other_rows, column) if other]
        heads_numbers = bool(filled_below) and all(map(_is_number, filled_below))
        if cell and not _is_number(cell) and heads_numbers:
            return True
    every_cell_recurs = all(
        cell in _cells_in(below, column) for column, cell in enumerate(first_row)
    )
    if every_cell_recurs or any(map(_is_number, first_row)):
        return False
    if are_names_wanted:
        return True
    raise _ambiguous_header(first_row, start)


def _cells_in(rows: list[list[str]], column: int) -> list[str]:
    return [row[column] for row in rows if column < len(row)]


def _ambiguous_header(row: list[str], line: int) -> InputError:
    return InputError(
        f"Line {line + 1} ({listing(row)}) could be a header or data. Say which with "
        "header=True or header=False (--header or --no-header)."
    )
