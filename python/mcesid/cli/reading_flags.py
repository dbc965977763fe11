"""The flags that say how to read a log file. They are the keywords of `read_logs`."""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace, _ArgumentGroup
from typing import Any

from mcesid.base.errors import InputError
from mcesid.base.wording import flag_of
from mcesid.cli.command import assignments, converted, lists_by_name, stated

_COLUMN_LISTS = {
    "observation": "the state; several make a grid",
    "action": "what was done after seeing it; omit if there are no controls",
    "episode": "which run a row belongs to; omit for one long record",
    "next_observation": "for tables with a whole transition in each row",
    "covariates": "what a model is told and does not predict",
    "categorical": "columns whose cells are names, to be taken as typed",
    "terminated": "true where an episode really ended; several are competing ways to end",
}
_COLUMNS = {
    "reward": "what each step paid",
    "logged_by": "the name of each episode's policy",
    "truncated": "true where a record was cut off without ending",
    "outcome": "how an episode ended",
    "count": "how often each episode, or with --next-observation each transition, was seen",
    "weights": "each episode's survey weight",
}
_SPACES = "state_space", "action_space"
_OTHERS = (
    "step",
    "bins",
    "bin_labels",
    "ending",
    "gaps",
    "period",
    "step_format",
    "missing",
    "delimiter",
    "header",
    "decimal",
    "encoding",
    "sheet",
)


def add(parser: ArgumentParser, description: str | None = None, has_reward: bool = True) -> None:
    group = parser.add_argument_group("columns, by name or by position from 0", description)
    for keyword, meaning in _COLUMN_LISTS.items():
        group.add_argument(
            flag_of(keyword), nargs="+", action="extend", metavar="COLUMN", help=meaning
        )
    group.add_argument(
        "--step",
        action="append",
        metavar="COLUMN",
        help="numbers, dates or several columns that order the rows",
    )
    for keyword, meaning in _COLUMNS.items():
        if has_reward or keyword != "reward":
            group.add_argument(flag_of(keyword), metavar="COLUMN", help=meaning)

    group = parser.add_argument_group("reading the file")
    group.add_argument(
        "--bins",
        nargs="+",
        action="extend",
        metavar="[COLUMN=]BINS",
        help="put numbers on a grid: a count such as 20, or edges such as speed=0,10,50",
    )
    group.add_argument(
        "--bin-labels",
        choices=["values", "numbers"],
        help="name bins by readings, as by default, or count them from 0",
    )
    group.add_argument(
        "--ending",
        choices=["auto", "state", "action"],
        help="a terminated row is the last state, or a step whose action ended the episode",
    )
    group.add_argument(
        "--gaps", choices=["auto", "split", "join", "unseen", "held"], help="at a gap in the steps"
    )
    group.add_argument(
        "--period", help="of one step, for rows at uneven times: a number, or such as 7D or 1MS"
    )
    group.add_argument(
        "--step-format", metavar="FORMAT", help="of dates in --step, such as %%m.%%Y"
    )
    group.add_argument(
        "--missing",
        nargs="+",
        action="extend",
        metavar="[COLUMN=]LABEL",
        help="what means no value, such as wear=99,-1 or ?",
    )
    for keyword in _SPACES:
        group.add_argument(
            flag_of(keyword),
            nargs="+",
            action="extend",
            metavar="LABEL",
            help="a count, or every label in order",
        )
    add_file_options(group)


def add_file_options(group: _ArgumentGroup) -> None:
    group.add_argument(
        "--delimiter",
        type=lambda text: text.replace("\\t", "\t"),
        help="default: found from the file",
    )
    group.add_argument("--header", action=BooleanOptionalAction, help="whether the table has one")
    group.add_argument("--decimal", choices=[".", ","], metavar="MARK", help="'.' or ','")
    group.add_argument("--encoding", help="of the log and of any tables; default: UTF-8")
    group.add_argument("--sheet", metavar="NAME", help="of a spreadsheet, if several would do")


def keywords(arguments: Namespace) -> dict[str, Any]:
    """Those that were given."""
    given = stated(arguments, *_COLUMN_LISTS, *_COLUMNS, *_SPACES, *_OTHERS)
    return converted(
        given,
        {
            "bins": _bins,
            "missing": _missing,
            "episode": _columns,
            "step": _columns,
            **dict.fromkeys(_SPACES, _space),
        },
    )


def _columns(words: list[str]) -> list[str]:
    """An empty word names no column."""
    return [word for word in words if word]


def _missing(words: list[str]) -> Any:
    are_named = ["=" in word[1:] for word in words]
    if not any(are_named):
        return words
    if not all(are_named):
        raise InputError("--missing names some columns and not others. Name all of them, or none.")
    return lists_by_name(words, "--missing", "wear=99")


def _space(words: list[str]) -> Any:
    if not all(word.lstrip("-").isdecimal() and str(int(word)) == word for word in words):
        return words
    return int(words[0]) if len(words) == 1 else list(map(int, words))


def _count_or_edges(text: str) -> int | list[float]:
    try:
        return list(map(float, text.split(","))) if "," in text else int(text)
    except ValueError:
        raise InputError(f"--bins takes counts or comma-separated edges, not {text}.") from None


def _bins(words: list[str]) -> Any:
    parts = [word.rpartition("=") for word in words]
    names = [name for name, _, _ in parts]
    values = [_count_or_edges(text) for _, _, text in parts]
    if all(names):
        assignments(words, "--bins", "speed=20")  # refuses a column that is given two
        return dict(zip(names, values, strict=True))
    if any(names):
        raise InputError("--bins names some columns and not others. Name all of them, or none.")
    return values[0] if len(values) == 1 else values
