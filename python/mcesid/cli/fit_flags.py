"""The flags of a fit. They are the keywords of `mcesid.fit`."""

from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
from collections.abc import Callable
from typing import Any

from mcesid.cli.command import assignments, converted, lists_by_name, stated
from mcesid.families import FAMILIES

_KEYWORDS = (
    "family",
    "lookahead",
    "penalty",
    "max_iterations",
    "terminal",
    "target",
    "attributes",
    "history",
    "interactions",
    "parents",
    "monotone",
    "lags",
    "delay",
    "select",
    "feedthrough",
    "keep_spikes",
    "method",
    "intercept",
)
_SIGNS = {"+1": 1, "1": 1, "-1": -1}


def _number_or_auto(text: str) -> int | float | str:
    if text == "auto":
        return text
    try:
        return int(text) if text.isdecimal() else float(text)
    except ValueError:
        raise ArgumentTypeError(f"give a number or 'auto', not {text!r}") from None


def _delay(text: str) -> int | list[int]:
    try:
        delays = [int(word) for word in text.split(",")]
    except ValueError:
        raise ArgumentTypeError(f"give 2, or a list such as 2,0, not {text!r}") from None
    return delays[0] if len(delays) == 1 else delays


def add(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("the fit", "A flag of one family implies that family.")
    family = group.add_mutually_exclusive_group()
    family.add_argument("--family", choices=["auto", *FAMILIES], help="default: by the columns")
    for name in ("factored", "gaussian"):
        family.add_argument(
            f"--{name}", action="store_const", const=name, dest="family", help=f"--family {name}"
        )
    group.add_argument(
        "--reduce",
        action="store_true",
        default=None,
        help="count Parquet a part at a time; implied by a folder",
    )
    group.add_argument("--lookahead", type=_number_or_auto, help="default: auto")
    group.add_argument("--penalty", type=_number_or_auto, help="default: auto, or 0 if Gaussian")
    group.add_argument("--max-iterations", type=int, metavar="N")

    group = parser.add_argument_group("the fit of a discrete model")
    group.add_argument(
        "--terminal",
        nargs="+",
        action="extend",
        metavar="STATE",
        help="states that end an episode, or COLUMN=LABEL,LABEL; '' for none",
    )
    group.add_argument(
        "--target", metavar="POLICY", help="a policy table to reweight the logs toward"
    )
    group.add_argument(
        "--attributes", metavar="TABLE", help="numbers that describe each state, a row a state"
    )

    group = parser.add_argument_group("the fit of a factored model")
    group.add_argument(
        "--history", type=_number_or_auto, help="earlier steps to read; default: auto"
    )
    group.add_argument(
        "--interactions",
        nargs="+",
        action="extend",
        metavar="A,B",
        help="columns that act together, or the most that a column may have; default: auto",
    )
    group.add_argument(
        "--parents", nargs="+", action="extend", metavar="COLUMN=A,B", help="all that it may read"
    )
    group.add_argument(
        "--monotone",
        nargs="+",
        action="extend",
        metavar="COLUMN,INPUT=SIGN",
        help="a direction, +1 or -1",
    )

    group = parser.add_argument_group("the fit of a Gaussian model")
    group.add_argument(
        "--lags",
        nargs="+",
        type=_number_or_auto,
        metavar="N",
        help="one number, NA NB, or auto; default auto",
    )
    group.add_argument(
        "--delay", type=_delay, help="steps before an input acts, or one for each such as 2,0"
    )
    group.add_argument(
        "--select",
        choices=["simulation", "bic"],
        help="how --lags auto chooses; default simulation",
    )
    group.add_argument(
        "--feedthrough",
        action=BooleanOptionalAction,
        help="whether a row's input reaches the same row's output; not if a controller set it",
    )
    group.add_argument(
        "--keep-spikes",
        action="store_true",
        default=None,
        help="take brief readings far from their neighbours as real",
    )
    group.add_argument("--method", choices=["likelihood", "moments"], help="moments is Yule-Walker")
    group.add_argument("--intercept", action=BooleanOptionalAction, help="whether to fit an offset")


def keywords(arguments: Namespace) -> dict[str, Any]:
    """Those that were given."""
    given = stated(arguments, *_KEYWORDS)
    converters: dict[str, Callable[[Any], Any]] = {
        "terminal": lambda words: _terminal(words, arguments.observation or []),
        "interactions": _interactions,
        "parents": _parents,
        "monotone": _monotone,
        "lags": lambda lags: lags[0] if len(lags) == 1 else tuple(lags),
    }
    return converted(given, converters)


def _terminal(words: list[str], observations: list[str]) -> Any:
    parts = [word.partition("=") for word in words]
    if all(sign and column in observations for column, sign, _ in parts):
        return lists_by_name(words, "--terminal", "status=dead")
    return [word for word in words if word]


def _interactions(words: list[str]) -> Any:
    if len(words) == 1 and (words[0].isdecimal() or words[0] == "auto"):
        return _number_or_auto(words[0])
    return [word.split(",") for word in words]


def _parents(words: list[str]) -> dict[str, list[str]]:
    return lists_by_name(words, "--parents", "status=status,age")


def _monotone(words: list[str]) -> dict[tuple[str, ...], int | None]:
    named = assignments(words, "--monotone", "status,age=+1")
    return {tuple(pair.split(",")): _SIGNS.get(sign) for pair, sign in named.items()}
