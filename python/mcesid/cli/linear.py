"""The flags and results that belong to Gaussian models."""

import argparse
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from mcesid.api.logs import Logs
from mcesid.base.arrays import Floats
from mcesid.base.errors import InputError, listing
from mcesid.base.extras import require
from mcesid.cli import options
from mcesid.gaussian import PID, Forecast, GaussianModel, LinearPolicy
from mcesid.logs.read.cells import read_numbers
from mcesid.logs.read.table import FileOptions, Table, read_table

_FITTING = "lags", "delay", "select", "feedthrough", "method", "intercept"
_COSTS = "observation_cost", "action_cost"
_SIGNALS = "reference", "disturbance", "limits"


def _delay(text: str) -> int | list[int]:
    try:
        delays = [int(word) for word in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"give 2, or a list such as 2,0, not {text!r}") from None
    return delays[0] if len(delays) == 1 else delays


def add_fitting(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("real-valued systems")
    group.add_argument("--gaussian", action="store_true", help="a linear model with Gaussian noise")
    group.add_argument(
        "--lags",
        nargs="+",
        type=options.number_or_auto,
        metavar="N",
        help="one number, NA NB, or auto; default 1",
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
        action="store_true",
        default=None,
        help="let a row's input reach the same row's output",
    )
    group.add_argument("--method", choices=["likelihood", "moments"])
    group.add_argument("--intercept", action=argparse.BooleanOptionalAction)


def fit_keywords(arguments: argparse.Namespace, *discrete_only: str) -> dict[str, Any]:
    """The keywords that are for gaussian.fit alone."""
    keywords = options.given(arguments, *_FITTING)
    if not arguments.gaussian:
        options.refuse(keywords, "a Gaussian model. Add --gaussian")
        return {}
    options.refuse(options.given(arguments, *discrete_only), "a discrete model. Omit it")
    if lags := keywords.get("lags"):
        keywords["lags"] = lags[0] if len(lags) == 1 else tuple(lags)
    return keywords


def fit_fields(model: GaussianModel) -> dict[str, Any]:
    names = "lags", "delay", "feedthrough", "A", "B", "offset", "covariance"
    fields = {name: getattr(model, name) for name in names}
    return fields | {"notes": model.report.notes, "fit": model.diagnose().reset_index()}


def add_run(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "Gaussian models",
        "A policy may also be pid=KP,KI,KD, or a transfer function such as tf=2,-1.8/1,-1.",
    )
    group.add_argument(
        "--reference", nargs="+", metavar="X", help="a number for each output, or a table of them"
    )
    group.add_argument(
        "--disturbance",
        nargs="+",
        metavar="X",
        help="a number for each, or a table with columns named for disturbances or inputs",
    )
    group.add_argument(
        "--limits", nargs="+", type=float, metavar="X", help="LOW HIGH, once or for each input"
    )


def add_question(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("Gaussian costs: one number, or one a channel")
    for keyword in _COSTS:
        group.add_argument(options.flag(keyword), nargs="+", type=float, metavar="X")


def given_flags(arguments: argparse.Namespace) -> dict[str, Any]:
    """Those of a run or a question that no other kind of model takes."""
    return options.given(arguments, *(own for own in (*_COSTS, *_SIGNALS) if own in arguments))


def tables_named(arguments: argparse.Namespace) -> list[str]:
    """The words that may be files to read."""
    return [word for name in _SIGNALS[:2] for word in getattr(arguments, name, None) or ()]


def _table(path: str, names: Sequence[str]) -> tuple[Table, list[str]]:
    table = read_table(path, names, FileOptions(), [])
    return table, [str(title) for title in table.frame.columns]


def _numbers(table: Table, columns: Sequence[str] | range) -> Floats:
    return np.transpose([read_numbers(table, column, ()) for column in columns])


def _linear_policy(path: str, model: GaussianModel) -> Floats | LinearPolicy:
    """Inputs, with a row a step; or gains, with a row an input and a column an output."""
    table, titles = _table(path, [*model.inputs, *model.outputs])
    if set(model.inputs) <= set(titles):
        return _numbers(table, model.inputs)
    if set(model.outputs) <= set(titles):
        if unknown := set(titles) - {*model.outputs, "offset", "variance", "input"}:
            raise InputError(
                f"{path} has the columns {listing(unknown)}. Beside the outputs, give only offset "
                "and variance."
            )
        offset, variance = (
            _numbers(table, [name])[:, 0] if name in titles else np.zeros(())
            for name in ("offset", "variance")
        )
        return LinearPolicy(_numbers(table, model.outputs), offset, variance)
    if len(titles) == len(model.inputs):
        return _numbers(table, range(len(titles)))
    raise InputError(
        f"{path} needs a column for each input ({listing(model.inputs)}), or for each output's "
        f"gain ({listing(model.outputs)})."
    )


def _written_controller(kind: str, text: str) -> Any:
    try:
        lists = [[float(word) for word in part.split(",")] for part in text.split("/")]
    except ValueError:
        lists = []
    if kind == "pid" and len(lists) == 1 and len(lists[0]) <= 3:
        return PID(*lists[0])
    if kind == "tf" and len(lists) == 2 and any(lists[1]):
        return require("control", "control").tf(*lists, True)
    raise InputError(
        f"Cannot read the controller {kind}={text}. Write pid=KP,KI,KD, or a numerator and a "
        "denominator in falling powers of z, such as tf=2,-1.8/1,-1."
    )


def _policy(given: str, model: GaussianModel) -> Any:
    kind, sign, text = given.partition("=")
    if sign and kind in ("pid", "tf") and not os.path.exists(given):
        return _written_controller(kind, text)
    return given if given == "logged" else _linear_policy(given, model)


def _signal(words: list[str], needed: Sequence[str], optional: Sequence[str], flag: str) -> Any:
    """Constants, or the columns of one table by name."""
    try:
        return np.squeeze([float(word) for word in words])
    except ValueError:
        if len(words) > 1:
            raise InputError(f"{flag} takes numbers or one table, not {listing(words)}.") from None
    table, titles = _table(words[0], [*needed, *optional])
    named = [name for name in (*needed, *optional) if name in titles]
    if named and set(needed) <= set(named):
        return dict(zip(named, _numbers(table, named).T, strict=True))
    if not named and len(titles) == len(needed):
        return _numbers(table, range(len(titles)))
    raise InputError(
        f"{words[0]} has the columns {listing(titles)}. For {flag}, name them from "
        f"{listing([*needed, *optional])}."
    )


def run_keywords(arguments: argparse.Namespace, model: GaussianModel) -> dict[str, Any]:
    keywords, given = options.given(arguments, "horizon"), given_flags(arguments)
    if words := arguments.initial:
        keywords["initial"] = words[0] if len(words) == 1 else words
    if words := given.get("reference"):
        keywords["reference"] = _signal(words, model.outputs, (), "--reference")
    if words := given.get("disturbance"):
        drivers = [*model.inputs, *model.disturbances]
        keywords["disturbance"] = _signal(words, (), drivers, "--disturbance")
    if ends := given.get("limits"):
        if len(ends) % 2:
            raise InputError("--limits takes LOW HIGH, once or for each input.")
        keywords["limits"] = np.squeeze(ends[::2]), np.squeeze(ends[1::2])
    return keywords | {"policy": _policy(arguments.policy or "logged", model)}


def ask(arguments: argparse.Namespace, model: GaussianModel, logs: Logs | None) -> Forecast:
    keywords = run_keywords(arguments, model) | options.given(arguments, "discount", "seed")
    if arguments.baseline is not None:
        keywords["baseline"] = _policy(arguments.baseline, model)
    costs = {name: np.squeeze(own) for name, own in options.given(arguments, *_COSTS).items()}
    return model.what_if(**keywords, **costs, logs=logs)


def forecast_result(forecast: Forecast) -> options.Result:
    names = "value", "interval", "difference", "difference_interval", "mean", "covariance"
    fields = {name: getattr(forecast, name) for name in (*names, "action_mean")}
    return options.Result(forecast.summary(), fields)
