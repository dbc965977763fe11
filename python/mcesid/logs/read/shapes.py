"""Tables in a shape that is not a row a step, which would otherwise be fitted as nonsense."""

import re

import pandas as pd

from mcesid.base.errors import InputError, listing
from mcesid.logs.columns import TypedColumn
from mcesid.logs.read.keywords import Keywords
from mcesid.logs.read.step_column import YEARS
from mcesid.logs.read.table import Table
from mcesid.spaces.labels import Label, identity, plain

_REMEDY = "Reshape it to a row a step: docs/logs.md has the lines of pandas, under Other shapes."
_OTHERWISE = "If each row is a step, name what orders them in step=, or say step=[]."
_NUMBERED_TITLE = re.compile(r"(?P<prefix>\D*)(?P<number>\d+)")
_ARROW_BETWEEN_LABELS = re.compile(r"\w ?-?> ?[^\W\d]")


def check_shape(table: Table, keywords: Keywords, states: list[TypedColumn]) -> None:
    if _is_square_matrix(table.frame):
        raise InputError(
            "The table is a square matrix, with a row and a column for each state. For "
            f"probabilities, use DiscreteModel.from_matrix. For counts: {_REMEDY}"
        )
    if keywords.step is not None or keywords.has_whole_transitions:
        return
    labels = states[0].axis.labels if len(states) == 1 and states[0].axis else ()
    path_count = sum(map(_is_path, labels))
    if 2 * path_count > len(labels):
        raise InputError(
            f"Column {states[0].name!r} seems to hold whole paths, such as {labels[0]!r}. "
            f"{_REMEDY} {_OTHERWISE}"
        )
    titles = [column.name for column in states]
    if _is_wide(table, titles):
        raise InputError(
            "The table seems to be wide, with a row an episode and a column a step "
            f"({listing(titles, 3)}). {_REMEDY} {_OTHERWISE}"
        )


def _is_square_matrix(frame: pd.DataFrame) -> bool:
    """Whether the first column lists the names of the others."""
    if len(frame) < 2 or len(frame) != frame.shape[1] - 1:
        return False
    return set(map(str, frame.iloc[:, 0])) == set(map(str, frame.columns[1:]))


def _is_path(label: Label) -> bool:
    return isinstance(label, str) and _ARROW_BETWEEN_LABELS.search(label) is not None


def _is_wide(table: Table, titles: list[str]) -> bool:
    """Columns numbered like years, or numbered and beside a first column that names each row."""
    numbered = [match for match in map(_NUMBERED_TITLE.fullmatch, titles) if match]
    prefixes = {match["prefix"] for match in numbered}
    if len(titles) < 2 or len(numbered) < len(titles) or len(prefixes) > 1:
        return False
    if int(numbered[0]["number"]) in YEARS:
        return True
    row_names = table.column(0)
    first_name = row_names.iloc[0]
    is_word = isinstance(identity(plain(first_name)), str) and not str(first_name)[:1].isdigit()
    return is_word and row_names.is_unique
