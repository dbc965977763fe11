"""What a command is, and what all of them do with their flags."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from mcesid.base.errors import InputError
from mcesid.base.wording import flag_of
from mcesid.reports.sections import Section


@dataclass(frozen=True)
class Command:
    help: str
    add_flags: Callable[[ArgumentParser], None]
    run: Callable[[Namespace], list[Section]]


def stated(arguments: Namespace, *keywords: str) -> dict[str, Any]:
    """The flags that were given, so that the others keep the defaults that Python has."""
    values = {keyword: getattr(arguments, keyword, None) for keyword in keywords}
    return {keyword: value for keyword, value in values.items() if value is not None}


def converted(
    keywords: Mapping[str, Any], converters: Mapping[str, Callable[[Any], Any]]
) -> dict[str, Any]:
    """With the words of some flags made into the values that Python takes."""
    return {
        keyword: converters[keyword](words) if keyword in converters else words
        for keyword, words in keywords.items()
    }


def running(arguments: Namespace) -> dict[str, Any]:
    return {"threads": arguments.threads, "progress": arguments.progress}


def refuse(keywords: Mapping[str, Any], reason: str) -> None:
    if keywords:
        raise InputError(f"{flag_of(next(iter(keywords)))} applies only to {reason}.")


def _pairs(words: list[str], flag: str, example: str) -> list[tuple[str, str]]:
    parts = [word.partition("=") for word in words]
    if not all(name and sign for name, sign, _ in parts):
        raise InputError(f"{flag} takes words such as {example}, not {' '.join(words)}.")
    return [(name, text) for name, _, text in parts]


def assignments(words: list[str], flag: str, example: str) -> dict[str, str]:
    """From words such as age=30."""
    values: dict[str, str] = {}
    for name, text in _pairs(words, flag, example):
        if values.setdefault(name, text) != text:
            raise InputError(f"{flag} gives {name} both {values[name]} and {text}. Give one.")
    return values


def lists_by_name(words: list[str], flag: str, example: str) -> dict[str, list[str]]:
    """From words such as wear=99,-1. Those with the same name add up."""
    lists: dict[str, list[str]] = {}
    for name, text in _pairs(words, flag, example):
        lists.setdefault(name, []).extend(text.split(",") if text else [])
    return lists


def remark(text: str, **fields: Any) -> Section:
    """A paragraph for people, and the same for programs."""
    return Section(blocks=[text], fields=lambda: fields)
