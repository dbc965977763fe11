"""The flags and results that belong to Gaussian models."""

import argparse
from typing import Any

import numpy as np

from mcesid.api.logs import Logs
from mcesid.base.errors import InputError, listing
from mcesid.cli import options
from mcesid.gaussian import Forecast, GaussianModel, LinearPolicy
from mcesid.logs.read.cells import read_numbers
from mcesid.logs.read.table import FileOptions, read_table

_COSTS = "observation_cost", "action_cost", "reference"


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
    group.add_argument("--delay", type=int, help="steps before an input acts; default 0")
    group.add_argument("--method", choices=["likelihood", "moments"])
    group.add_argument("--intercept", action=argparse.BooleanOptionalAction)


def fit_keywords(arguments: argparse.Namespace, *discrete_only: str) -> dict[str, Any]:
    """The keywords that are for gaussian.fit alone."""
    keywords = options.given(arguments, "lags", "delay", "method", "intercept")
    if not arguments.gaussian:
        options.refuse(keywords, "a Gaussian model. Add --gaussian")
        return {}
    options.refuse(options.given(arguments, *discrete_only), "a discrete model. Omit it")
    if lags := keywords.get("lags"):
        keywords["lags"] = lags[0] if len(lags) == 1 else tuple(lags)
    return keywords


def fit_fields(model: GaussianModel) -> dict[str, Any]:
    names = "lags", "delay", "A", "B", "offset", "covariance"
    return {name: getattr(model, name) for name in names} | {"fit": model.diagnose().reset_index()}


def add_question(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("Gaussian models: one number, or one a channel")
    for keyword in _COSTS:
        group.add_argument(options.flag(keyword), nargs="+", type=float, metavar="X")


def given_flags(arguments: argparse.Namespace) -> dict[str, Any]:
    """Those of a question that no other kind of model takes."""
    return options.given(arguments, *_COSTS)


def _linear_policy(path: str, model: GaussianModel) -> Any:
    """Inputs, with a row a step; or gains, with a row an input and a column an output."""
    table = read_table(path, [*model.inputs, *model.outputs], FileOptions(), [])
    titles = [str(title) for title in table.frame.columns]

    def numbers(columns: Any) -> Any:
        return np.transpose([read_numbers(table, column, ()) for column in columns])

    if set(model.inputs) <= set(titles):
        return numbers(model.inputs)
    if set(model.outputs) <= set(titles):
        if unknown := set(titles) - {*model.outputs, "offset", "variance", "input"}:
            raise InputError(
                f"{path} has the columns {listing(unknown)}. Beside the outputs, give only offset "
                "and variance."
            )
        extras = [
            numbers([name])[:, 0] if name in titles else 0.0 for name in ("offset", "variance")
        ]
        return LinearPolicy(numbers(model.outputs), *extras)
    if len(titles) == len(model.inputs):
        return numbers(range(len(titles)))
    raise InputError(
        f"{path} needs a column for each input ({listing(model.inputs)}), or for each output's "
        f"gain ({listing(model.outputs)})."
    )


def _policy(given: str, model: GaussianModel) -> Any:
    return given if given == "logged" else _linear_policy(given, model)


def run_keywords(arguments: argparse.Namespace, model: GaussianModel) -> dict[str, Any]:
    keywords = options.given(arguments, "horizon")
    if words := arguments.initial:
        keywords["initial"] = words[0] if len(words) == 1 else words
    return keywords | {"policy": _policy(arguments.policy or "logged", model)}


def ask(arguments: argparse.Namespace, model: GaussianModel, logs: Logs | None) -> Forecast:
    keywords = run_keywords(arguments, model) | options.given(arguments, "discount")
    if arguments.baseline is not None:
        keywords["baseline"] = _policy(arguments.baseline, model)
    costs = {name: np.squeeze(own) for name, own in given_flags(arguments).items()}
    return model.what_if(**keywords, **costs)


def forecast_result(forecast: Forecast) -> options.Result:
    names = "value", "difference", "mean", "covariance"
    return options.Result(forecast.summary(), {name: getattr(forecast, name) for name in names})
