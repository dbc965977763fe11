"""Tables in a shape that is not a row a step, which would otherwise be fitted as nonsense."""

import re

from mcesid.base.errors import InputError, listing, warn
from mcesid.logs.columns import TypedColumn
from mcesid.logs.read.keywords import Keywords
from mcesid.logs.read.table import Table
from mcesid.spaces.labels import identity, plain

_REMEDY = "Reshape it to a row a step: docs/logs.md has the lines of pandas, under Other shapes."
_NUMBERED_TITLE = re.compile(r"(\D*)(\d+)")
_YEARS = range(1800, 2200)


def check_shape(table: Table, keywords: Keywords, states: list[TypedColumn]) -> None:
    frame = table.frame
    if len(frame) == frame.shape[1] - 1 > 1 and set(map(str, frame.iloc[:, 0])) == set(
        map(str, frame.columns[1:])
    ):
        raise InputError(
            "The table is a square matrix, with a row and a column for each state. For "
            f"probabilities, use DiscreteModel.from_matrix. For counts: {_REMEDY}"
        )
    if keywords.step is not None or keywords.has_whole_transitions:
        return
    labels = states[0].axis.labels if len(states) == 1 and states[0].axis else ()
    if 2 * sum(
        isinstance(own, str) and bool(re.search(r"\w ?-?> ?[^\W\d]", own)) for own in labels
    ) > len(labels):
        warn(
            f"Column {states[0].name!r} seems to hold whole paths, such as {labels[0]!r}. {_REMEDY}"
        )
    if _is_wide(table, states):
        warn(
            f"The table seems to be wide, with a row an episode and a column a step "
            f"({listing((own.name for own in states), 3)}). {_REMEDY} If it is not, give step=."
        )


def _is_wide(table: Table, states: list[TypedColumn]) -> bool:
    """Columns numbered like times, beside a first column that names each row."""
    titles = [_NUMBERED_TITLE.fullmatch(own.name) for own in states]
    if len(states) < 2 or len({own and own[1] for own in titles}) > 1 or not titles[0]:
        return False
    names = table.column(0)
    return int(titles[0][2]) in _YEARS or (
        names.is_unique
        and isinstance(identity(plain(names.iloc[0])), str)
        and not str(names.iloc[0])[:1].isdigit()
    )
