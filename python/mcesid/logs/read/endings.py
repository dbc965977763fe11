"""The columns that say whether a row ends its episode, and how."""

from dataclasses import dataclass, replace

import numpy as np

from mcesid.base.arrays import Bools, Ints
from mcesid.base.errors import InputError, listing
from mcesid.logs.read.cells import Cells, read_flags, read_labels
from mcesid.logs.read.keywords import Keywords, as_list
from mcesid.logs.read.table import Table


@dataclass(frozen=True)
class EndingCells:
    """A value for each of a table's rows."""

    terminated: Bools
    is_unknown: Bools
    outcomes: Cells | None  # None if the logs name no ways to end

    def take(self, rows: Ints) -> "EndingCells":
        outcomes = self.outcomes and replace(self.outcomes, codes=self.outcomes.codes[rows])
        return EndingCells(self.terminated[rows], self.is_unknown[rows], outcomes)


def read_endings(table: Table, keywords: Keywords) -> EndingCells:
    """Several `terminated` columns name the outcomes. With none, a filled outcome is an ending."""
    columns = as_list(keywords.terminated)
    outcomes = outcome_position = None
    if keywords.outcome is not None:
        is_categorical = keywords.is_categorical(table, keywords.outcome)
        outcomes = read_labels(table, keywords.outcome, is_categorical)
        outcome_position = table.locate(keywords.outcome)
    terminated, is_unknown = np.zeros((2, len(table.frame)), dtype=bool)
    if not columns:
        return EndingCells(
            terminated if outcomes is None else outcomes.codes >= 0, is_unknown, outcomes
        )

    flags = [
        read_flags(table, column, table.locate(column) == outcome_position) for column in columns
    ]
    for flag in flags:
        terminated |= flag.is_true
        is_unknown |= flag.is_unknown
    if outcomes is None and len(columns) > 1:
        first_true = np.argmax([flag.is_true for flag in flags], axis=0)
        outcomes = Cells(np.where(terminated, first_true, -1), list(map(table.title, columns)))
    return EndingCells(terminated, is_unknown & ~terminated, outcomes)


def require_outcomes_of_endings(
    table: Table, keywords: Keywords, endings: EndingCells, is_first: Bools
) -> None:
    """Refuses a status on every row, whose code for going on would be read as an ending.

    The rows are in order, and `is_first` marks the first of each named episode.
    """
    outcomes = endings.outcomes
    terminated = endings.terminated
    if keywords.outcome is None or outcomes is None or not terminated.any():
        return
    marking = list(map(table.locate, as_list(keywords.terminated)))
    if marking not in ([], [table.locate(keywords.outcome)]):
        return
    codes = outcomes.codes
    if keywords.names_episodes:
        changes = (codes[1:] != codes[:-1]) & terminated[1:] & terminated[:-1]
        is_status = (changes & ~is_first[1:]).any()
    else:
        is_status = terminated.all() and 0 in outcomes.labels
    if is_status:
        title = table.title(keywords.outcome)
        raise InputError(
            f"Column {title!r} has {listing(outcomes.labels, 5)}, on rows that go on too. Say "
            "which rows end episodes with terminated= (--terminated), which may be this column if "
            "0 means going on. Or list the code for going on in missing= (--missing)."
        )
