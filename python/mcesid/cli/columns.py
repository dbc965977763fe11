"""The flags that belong to factored models."""

import argparse
from typing import Any

from mcesid.base.errors import InputError
from mcesid.cli import options
from mcesid.spaces.labels import identity

_FITTING = "history", "interactions", "parents", "monotone"
_SIGNS = {"+1": 1, "1": 1, "-1": -1}


def add_fitting(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "a model for each column", "These flags and --covariates imply --factored."
    )
    group.add_argument("--factored", action="store_true", help="for many columns, or memory")
    group.add_argument(
        "--history", type=options.number_or_auto, help="earlier steps to read; default: auto"
    )
    group.add_argument(
        "--interactions",
        nargs="+",
        metavar="A,B",
        help="columns that act together, or the most that a column may have; default: auto",
    )
    group.add_argument("--parents", nargs="+", metavar="COLUMN=A,B", help="all that it may read")
    group.add_argument(
        "--monotone", nargs="+", metavar="COLUMN,INPUT=SIGN", help="a direction, +1 or -1"
    )


def is_factored(arguments: argparse.Namespace) -> bool:
    stated = options.given(arguments, *_FITTING) | ({"factored": 1} if arguments.factored else {})
    if arguments.gaussian:
        options.refuse(stated, "a factored model. Omit it, or omit --gaussian")
        return False
    return bool(stated or arguments.covariates)


def pairs(words: list[str], flag: str, example: str) -> dict[str, str]:
    parts = [word.partition("=") for word in words]
    if not all(name and sign for name, sign, _ in parts):
        raise InputError(f"{flag} takes words such as {example}, not {' '.join(words)}.")
    return {name: text for name, _, text in parts}


def fit_keywords(arguments: argparse.Namespace) -> dict[str, Any]:
    keywords = options.given(arguments, "history")
    if words := arguments.interactions:
        is_count = len(words) == 1 and (words[0].isdecimal() or words[0] == "auto")
        keywords["interactions"] = (
            options.number_or_auto(words[0]) if is_count else [own.split(",") for own in words]
        )
    if words := arguments.parents:
        named = pairs(words, "--parents", "status=status,age")
        keywords["parents"] = {name: own.split(",") if own else [] for name, own in named.items()}
    if words := arguments.monotone:
        named = pairs(words, "--monotone", "status,age=+1")
        keywords["monotone"] = {tuple(own.split(",")): _SIGNS.get(s) for own, s in named.items()}
    return keywords


def add_run(parser: argparse.ArgumentParser) -> None:
    parser.add_argument_group("factored models").add_argument(
        "--given",
        nargs="+",
        metavar="COVARIATE=VALUE",
        help="its value in every start, or comma-separated values for the steps",
    )


def run_keywords(arguments: argparse.Namespace) -> dict[str, Any]:
    """Those that replace a discrete model's, or add to them."""
    keywords: dict[str, Any] = {}
    if (words := arguments.initial) and all("=" in word for word in words):
        keywords["initial"] = pairs(words, "--initial", "status=0")
    if words := arguments.given:
        named = pairs(words, "--given", "age=30")
        keywords["given"] = {name: _value(text) for name, text in named.items()}
    return keywords


def _value(text: str) -> str | list[str]:
    """A label may hold a comma, so only numbers make a list."""
    parts = text.split(",")
    is_list = len(parts) > 1 and not any(isinstance(identity(own), str) for own in parts)
    return parts if is_list else text
