"""Checks that the columns can mean what the keywords say they do."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from mcesid.base.arrays import Ints
from mcesid.base.errors import InputError, listing
from mcesid.logs.read.cells import distinct_cells
from mcesid.logs.read.keywords import Keywords, as_list
from mcesid.logs.read.step_column import read_steps
from mcesid.logs.read.table import Table
from mcesid.spaces.labels import Label, fold_name, identity, is_numeral, plain

NAMES_OF_TIME = {"t", "step", "time", "timestamp", "date", "datetime", "period", "visit"}
NAMES_OF_TIME |= {"hour", "day", "week", "month", "quarter", "year"}
_CHECKED_ROWS = 10_000
_FALLS_FOR_A_RISE = 3

# A number that `missing` gives for no column in particular, and a column that holds it.
CodeUse = tuple[Label, str]


def require_distinct_roles(table: Table, keywords: Keywords) -> None:
    """A row's state is known before its step is taken, so it cannot show how that step ends."""
    named = keywords.named()
    if keywords.ending == "state":
        return
    known = {table.locate(column) for column in (*named["observation"], *named["covariates"])}
    for column in named["terminated"]:
        if table.locate(column) in known:
            raise InputError(
                f"Column {table.title(column)!r} both marks the endings and is known before the "
                "action, so it would take the credit for them. Leave it out of observation= and "
                'covariates=, or say ending="state" if such a row is only a last observation.'
            )


def unused_times(table: Table, keywords: Keywords) -> list[int]:
    """The columns that may say when each row was logged, if `step` names none."""
    if keywords.step is not None or keywords.has_whole_transitions:
        return []
    used = keywords.used_positions(table)
    return [
        position
        for position, (title, dtype) in enumerate(table.frame.dtypes.items())
        if position not in used and (fold_name(title) in NAMES_OF_TIME or dtype.kind == "M")
    ]


def require_time_order(table: Table, keywords: Keywords, episode: Ints) -> None:
    """Refuses a table whose rows come newest first, by a column that has no role."""
    rows = np.argsort(episode[:_CHECKED_ROWS], kind="stable")
    is_within_episode = np.diff(episode[rows]) == 0
    for position in unused_times(table, keywords):
        checked = replace(table, frame=table.frame.iloc[rows])
        try:
            times = read_steps(checked.alone(position), [0], None).as_floats()
        except InputError:  # it holds no times
            continue
        changes = np.diff(times)[is_within_episode]
        if np.count_nonzero(changes < 0) > _FALLS_FOR_A_RISE * (np.count_nonzero(changes > 0) + 1):
            title = table.frame.columns[position]
            raise InputError(
                f"Column {title!r} runs backward, so the rows seem to come newest first. Name it "
                "in step= (--step), or say step=[] to keep the table's order."
            )


def code_uses(table: Table, keywords: Keywords) -> set[CodeUse]:
    if isinstance(keywords.missing, Mapping):
        return set()
    codes = {
        identity(plain(label)) for label in as_list(keywords.missing) if is_numeral(plain(label))
    }
    if not codes:
        return set()
    named = keywords.named()
    # A next observation is the same column as its observation.
    pairs = zip(named["next_observation"], named["observation"], strict=False)
    stands_for = {table.locate(following): table.locate(column) for following, column in pairs}
    uses = set()
    for position in table.missing:
        _, values = distinct_cells(table.alone(position), 0, is_numeric=False)
        title = str(table.frame.columns[stands_for.get(position, position)])
        uses |= {(code, title) for code in codes.intersection(map(identity, values))}
    return uses


def require_codes_of_one_column(uses: Iterable[CodeUse]) -> None:
    """A number that means no value in one column may be a real one in another."""
    titles_by_code: dict[Label, list[str]] = {}
    for code, title in sorted(uses):
        titles_by_code.setdefault(code, []).append(title)
    for code, titles in titles_by_code.items():
        if len(titles) > 1:
            raise InputError(
                f"{code} occurs in the columns {listing(titles)}. Say in which it means no value, "
                f"as in missing={{{titles[0]!r}: {code}}} (--missing {titles[0]}={code})."
            )
