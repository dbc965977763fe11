"""Checks that the columns can mean what the keywords say they do."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from mcesid.base.errors import InputError, listing
from mcesid.logs.read.cells import distinct_cells
from mcesid.logs.read.keywords import Keywords, as_list
from mcesid.logs.read.table import Table
from mcesid.spaces.labels import Label, identity, is_numeral, plain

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
        alone = replace(
            table, frame=table.frame.iloc[:, [position]].set_axis(["only"], axis=1), missing={}
        )
        _, values = distinct_cells(alone, "only", is_numeric=False)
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
