"""The `mcesid` program: its commands, its streams and its exit codes."""

import argparse
import json
import math
import os
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from mcesid import __version__
from mcesid.base.errors import InputError, McesidWarning
from mcesid.base.extras import MissingExtraError
from mcesid.cli import (
    cross_validate,
    demo,
    diagnose,
    fit,
    plan,
    report,
    response,
    score,
    simulate,
    what_if,
)

_COMMANDS = {
    "demo": demo,
    "fit": fit,
    "score": score,
    "what-if": what_if,
    "plan": plan,
    "diagnose": diagnose,
    "response": response,
    "simulate": simulate,
    "cross-validate": cross_validate,
    "report": report,
}
_USER_ERROR, _INTERRUPTED, _BROKEN_PIPE = 2, 130, 141


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="mcesid",
        description="Learn a controlled system from its logs, and forecast other policies.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"mcesid {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in _COMMANDS.items():
        # argparse formats a help text with %, but prints a description as it is.
        help_text = (module.__doc__ or "").replace("%", "%%")
        # An abbreviation that works today would break when a later flag shares its prefix.
        command = commands.add_parser(
            name, help=help_text, description=module.__doc__, allow_abbrev=False
        )
        module.add_arguments(command)
        output = command.add_argument_group("running")
        output.add_argument("--json", action="store_true", help="print the result as JSON")
        output.add_argument("--threads", type=int, help="default: one for each CPU")
        output.add_argument(
            "--progress",
            action=argparse.BooleanOptionalAction,
            help="default: shown when standard error is a terminal",
        )
    return parser


def _parse(words: list[str]) -> argparse.Namespace:
    """--step takes one word, so that a file may follow it. Any left over there are columns."""
    parser = _parser()
    arguments, extra = parser.parse_known_args(words)
    if (
        extra
        and "--step" in words
        and words[words.index("--step") + 2 :][: len(extra)] == extra
        and not extra[0].startswith("-")
    ):
        arguments.step += extra
        return arguments
    return parser.parse_args(words)


def _plain(value: Any) -> Any:
    """As JSON holds it: tables as records, and null for a number that is not finite."""
    if isinstance(value, pd.DataFrame):
        value = value.to_dict("records")
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _drop_output() -> None:
    """Python flushes standard output again on exit, and would complain."""
    with suppress(OSError, AttributeError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parse(list(sys.argv[1:] if argv is None else argv))
    warned: list[str] = []

    def show(message: Warning | str, *_: object, **__: object) -> None:
        warned.append(str(message))
        tqdm.write(f"Warning: {message}", file=sys.stderr)

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", McesidWarning)
            warnings.showwarning = show
            result = _COMMANDS[arguments.command].run(arguments)
        text = (
            json.dumps(_plain(result.fields | {"warnings": warned}))
            if arguments.json
            else result.text
        )
        if sys.stdout is None:
            raise InputError("Standard output is closed, so the result cannot be printed.")
        print(text, end="\n" * bool(text), flush=True)
    except UnicodeEncodeError as error:
        print(
            f"mcesid: Standard output is {error.encoding}, which cannot hold some labels. Set "
            "PYTHONUTF8=1 and PYTHONIOENCODING=utf-8, or use --json.",
            file=sys.stderr,
        )
        return _USER_ERROR
    except BrokenPipeError:
        _drop_output()
        return _BROKEN_PIPE
    except (InputError, MissingExtraError, OSError) as error:
        print(f"mcesid: {error}", file=sys.stderr)
        if isinstance(error, OSError) and error.filename is None:
            _drop_output()
        return _USER_ERROR
    except MemoryError:
        print("mcesid: Out of memory. Use fewer states, or a larger machine.", file=sys.stderr)
        return _USER_ERROR
    except KeyboardInterrupt:
        print("mcesid: Interrupted.", file=sys.stderr)
        return _INTERRUPTED
    return 0
