"""The `mcesid` program: its commands, its streams and its exit codes."""

import json
import os
import sys
import warnings
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from tqdm import tqdm

from mcesid import __version__
from mcesid.base.errors import InputError, McesidWarning
from mcesid.base.extras import MissingExtraError
from mcesid.cli import acting, demo, fitting, many_fits, questions, sampling
from mcesid.cli.parser import CommandParser
from mcesid.reports.sections import as_json, as_text

COMMANDS = {
    "demo": demo.DEMO,
    "fit": fitting.FIT,
    "fit-each": many_fits.FIT_EACH,
    "what-if": questions.WHAT_IF,
    "compare": questions.COMPARE,
    "plan": questions.PLAN,
    "act": acting.ACT,
    "diagnose": questions.DIAGNOSE,
    "report": questions.REPORT,
    "score": fitting.SCORE,
    "cross-validate": fitting.CROSS_VALIDATE,
    "simulate": sampling.SIMULATE,
    "response": sampling.RESPONSE,
}
_USER_ERROR = 2
_INTERRUPTED = 130
_BROKEN_PIPE = 141


def parsers() -> tuple[ArgumentParser, dict[str, ArgumentParser]]:
    """The program's, and each command's."""
    program = CommandParser(
        prog="mcesid",
        description="Learn a controlled system from its logs, and forecast other policies.",
    )
    program.add_argument("--version", action="version", version=f"mcesid {__version__}")
    subparsers = program.add_subparsers(dest="command", required=True)
    for name, command in COMMANDS.items():
        # argparse formats a help text with %, but prints a description as it is.
        parser = subparsers.add_parser(
            name, help=command.help.replace("%", "%%"), description=command.help
        )
        command.add_flags(parser)
        group = parser.add_argument_group("running")
        group.add_argument("--json", action="store_true", help="print the result as JSON")
        group.add_argument("--threads", type=int, help="default: one for each CPU")
        group.add_argument(
            "--progress",
            action=BooleanOptionalAction,
            help="default: shown when standard error is a terminal",
        )
        positionals = [action for action in parser._actions if not action.option_strings]
        files = [str(action.metavar or action.dest.upper()) for action in positionals]
        parser.usage = " ".join(["%(prog)s", *files, "[flags]"])
    return program, dict(subparsers.choices)


def _parse(words: list[str]) -> Namespace:
    program, commands = parsers()
    if not words or words[0] not in commands:
        return program.parse_args(words)
    parser, flags = commands[words[0]], words[1:]
    arguments, extra = parser.parse_known_intermixed_args(flags, Namespace(command=words[0]))
    # --step takes one word, so that a file may follow it. Any left over there are columns.
    if extra and "--step" in flags and not extra[0].startswith("-"):
        after_step = flags[flags.index("--step") + 2 :]
        if after_step[: len(extra)] == extra:
            arguments.step += extra
            return arguments
    if extra:
        parser.error(f"unrecognized arguments: {' '.join(extra)}")
    return arguments


def _output(arguments: Namespace) -> str:
    """Runs the command. Each warning goes to standard error once, and not into the text."""
    warned: list[str] = []

    def show(message: Warning | str, *_: object, **__: object) -> None:
        if str(message) not in warned:
            warned.append(str(message))
            tqdm.write(f"Warning: {message}", file=sys.stderr)

    with warnings.catch_warnings():
        warnings.simplefilter("always", McesidWarning)
        warnings.showwarning = show
        sections = COMMANDS[arguments.command].run(arguments)
        for section in sections:
            for message in section.warnings:
                show(message)
        if arguments.json:
            return json.dumps(as_json(sections) | {"warnings": warned})
        return as_text([replace(section, warnings=()) for section in sections])


def _drop_output() -> None:
    """Python flushes standard output again on exit, and would complain."""
    with suppress(OSError, AttributeError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _failure(message: object, status: int = _USER_ERROR) -> int:
    print(f"mcesid: {message}", file=sys.stderr)
    return status


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parse(list(sys.argv[1:] if argv is None else argv))
    try:
        text = _output(arguments)
        if sys.stdout is None:
            raise InputError("Standard output is closed, so the result cannot be printed.")
        print(text, end="\n" if text else "", flush=True)
    except UnicodeEncodeError as error:
        return _failure(
            f"Standard output is {error.encoding}, which cannot hold some labels. Set "
            "PYTHONUTF8=1 and PYTHONIOENCODING=utf-8, or use --json."
        )
    except BrokenPipeError:
        _drop_output()
        return _BROKEN_PIPE
    except (InputError, MissingExtraError, OSError) as error:
        if isinstance(error, OSError) and error.filename is None:
            _drop_output()
        return _failure(error)
    except MemoryError:
        return _failure("Out of memory. Use fewer states, or a larger machine.")
    except KeyboardInterrupt:
        return _failure("Interrupted.", _INTERRUPTED)
    return 0
