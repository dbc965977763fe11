"""Flags that several commands share, and what a command returns."""

import argparse
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mcesid.base.errors import InputError

_COLUMN_LISTS = {
    "observation": "the state; several make a grid",
    "action": "what was done after seeing it; omit if there are no controls",
    "episode": "which run a row belongs to; omit for one long record",
    "next_observation": "for tables with a whole transition in each row",
    "covariates": "what a model is told and does not predict",
    "categorical": "columns whose numbers are names, with no order",
}
_COLUMNS = {
    "reward": "what each step paid",
    "logged_by": "the name of each episode's policy",
    "terminated": "true where an episode really ended, and was not just cut off",
    "truncated": "true where a record was cut off without ending",
    "outcome": "how an episode ended",
    "count": "how often each transition was seen; needs --next-observation",
}
_SPACES = ("state_space", "action_space")
_PLAIN = (
    "ending",
    "gaps",
    "step_format",
    "bin_labels",
    "missing",
    "delimiter",
    "header",
    "decimal",
    "encoding",
)


@dataclass(frozen=True)
class Result:
    text: str
    fields: dict[str, Any]  # the same, for --json


def flag(keyword: str) -> str:
    return "--" + keyword.replace("_", "-")


def add_reading(parser: argparse.ArgumentParser, description: str | None = None) -> None:
    group = parser.add_argument_group("columns, by name or by position from 0", description)
    for keyword, meaning in _COLUMN_LISTS.items():
        group.add_argument(
            flag(keyword), nargs="+", action="extend", metavar="COLUMN", help=meaning
        )
    group.add_argument(
        "--step",
        action="append",
        metavar="COLUMN",
        help="numbers, dates or several columns that order the rows",
    )
    for keyword, meaning in _COLUMNS.items():
        group.add_argument(flag(keyword), metavar="COLUMN", help=meaning)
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
        help="name bins by readings, or count them from 0",
    )
    group.add_argument(
        "--ending",
        choices=["auto", "state", "action"],
        help="a terminated row is the last state, or a step whose action ended the episode",
    )
    group.add_argument("--gaps", choices=["auto", "split", "join"], help="at a gap in the steps")
    group.add_argument(
        "--step-format", metavar="FORMAT", help="of dates in --step, such as %%m.%%Y"
    )
    group.add_argument(
        "--missing", nargs="+", action="extend", metavar="LABEL", help="labels that mean no value"
    )
    for keyword in _SPACES:
        group.add_argument(
            flag(keyword), nargs="+", metavar="LABEL", help="a count, or every label in order"
        )
    group.add_argument(
        "--delimiter",
        type=lambda text: text.replace("\\t", "\t"),
        help="default: found from the file",
    )
    group.add_argument(
        "--header", action=argparse.BooleanOptionalAction, help="whether the table has one"
    )
    group.add_argument("--decimal", choices=[".", ","], metavar="MARK", help="'.' or ','")
    group.add_argument("--encoding", help="default: UTF-8")


def reading(arguments: argparse.Namespace) -> dict[str, Any]:
    """The keywords of read_logs that were given."""
    keywords = {
        name: getattr(arguments, name) for name in (*_COLUMN_LISTS, *_COLUMNS, "step", *_PLAIN)
    }
    keywords |= {name: _space(getattr(arguments, name)) for name in _SPACES}
    keywords["bins"] = _bins(arguments.bins)
    return {name: value for name, value in keywords.items() if value is not None}


def _space(words: list[str] | None) -> Any:
    if words is None:
        return None
    if all(word.lstrip("-").isdecimal() and str(int(word)) == word for word in words):
        return int(words[0]) if len(words) == 1 else [int(word) for word in words]
    return words


def _bins(words: list[str] | None) -> Any:
    if words is None:
        return None
    parts = [word.rpartition("=") for word in words]
    try:
        values = [
            [float(e) for e in text.split(",")] if "," in text else int(text) for *_, text in parts
        ]
    except ValueError:
        raise InputError(
            f"--bins takes counts or comma-separated edges, not {' '.join(words)}."
        ) from None
    names = [name for name, *_ in parts]
    if all(names):
        return dict(zip(names, values, strict=True))
    if any(names):
        raise InputError("--bins names some columns and not others. Name all of them, or none.")
    return values[0] if len(values) == 1 else values


def given(arguments: argparse.Namespace, *names: str) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(arguments, name)) is not None}


def refuse(keywords: dict[str, Any], reason: str) -> None:
    if keywords:
        raise InputError(f"{flag(next(iter(keywords)))} applies only to {reason}.")


def running(arguments: argparse.Namespace) -> dict[str, Any]:
    return {"threads": arguments.threads, "progress": arguments.progress}


def number_or_auto(text: str) -> int | float | str:
    if text == "auto":
        return text
    try:
        return int(text) if text.isdecimal() else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"give a number or 'auto', not {text!r}") from None


def require_writable(output: str | None, *inputs: str | None) -> None:
    """Checked first, so that no long computation is lost, and no input is overwritten."""
    if output is None:
        return
    path = Path(output)
    is_stream = path.exists() and not path.is_file()
    if path.is_dir() or not os.access(path if is_stream else path.resolve().parent, os.W_OK):
        raise InputError(
            f"Cannot write {output}. Give a file name in a folder that you may write to."
        )
    for source in filter(None, inputs):
        if path.exists() and os.path.exists(source) and path.samefile(source):
            raise InputError(f"{output} is also an input, and would be lost. Give another name.")
