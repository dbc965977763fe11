"""The flags that describe a policy to run, which several commands share."""

import argparse
from typing import Any

import numpy as np

import mcesid
from mcesid.base.errors import InputError, listing
from mcesid.cli import options
from mcesid.gaussian import GaussianModel, LinearPolicy
from mcesid.logs.read.cells import read_numbers
from mcesid.logs.read.table import FileOptions, read_table

_DISCRETE_ONLY = "reward", "bootstrap"
_GAUSSIAN_ONLY = "observation_cost", "action_cost", "reference"


def add_run(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a file written by `mcesid fit`")
    parser.add_argument("--policy", metavar="TABLE", help="a policy table, or 'logged'")
    parser.add_argument("--horizon", type=int, help="the number of steps")
    parser.add_argument("--initial", nargs="+", metavar="STATE", help="default: as in the logs")
    parser.add_argument("--seed", type=int, default=0)


def add_question(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("--baseline", metavar="TABLE", help="a policy to compare with, or 'logged'")
    parser.add_argument("--discount", type=float)
    parser.add_argument(
        "--logs", metavar="FILE", help="read with the columns that the model remembers"
    )
    group = parser.add_argument_group("discrete models")
    group.add_argument("--reward", metavar="TABLE", help="rewards or costs; default: the logs' own")
    group.add_argument(
        "--bootstrap", type=int, metavar="N", help="refits for an interval; needs --logs"
    )
    group = parser.add_argument_group("Gaussian models: one number, or one a channel")
    for keyword in _GAUSSIAN_ONLY:
        group.add_argument(options.flag(keyword), nargs="+", type=float, metavar="X")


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


def _policy(given: str, model: Any) -> Any:
    return (
        _linear_policy(given, model)
        if isinstance(model, GaussianModel) and given != "logged"
        else given
    )


def run_keywords(arguments: argparse.Namespace, model: Any) -> dict[str, Any]:
    keywords = options.given(arguments, "horizon") | {
        "policy": _policy(arguments.policy or "logged", model)
    }
    if words := arguments.initial:
        is_gaussian = isinstance(model, GaussianModel)
        keywords["initial"] = (
            words[0] if len(words) == 1 else words if is_gaussian else tuple(words)
        )
    return keywords


def ask(arguments: argparse.Namespace, model: Any, logs: mcesid.Logs | None) -> Any:
    keywords = run_keywords(arguments, model) | options.given(arguments, "discount")
    if arguments.baseline is not None:
        keywords["baseline"] = _policy(arguments.baseline, model)
    costs = options.given(arguments, *_GAUSSIAN_ONLY)
    if isinstance(model, GaussianModel):
        options.refuse(options.given(arguments, *_DISCRETE_ONLY), "a discrete model. Omit it")
        return model.what_if(**keywords, **{name: np.squeeze(own) for name, own in costs.items()})
    options.refuse(costs, "a Gaussian model. Use --reward")
    return model.what_if(
        **keywords,
        **options.given(arguments, *_DISCRETE_ONLY, "seed"),
        logs=logs,
        **options.running(arguments),
    )


def inputs(arguments: argparse.Namespace) -> list[str | None]:
    """The files that a command reads, and must not overwrite."""
    return [
        getattr(arguments, name, None) for name in ("model", "policy", "baseline", "reward", "logs")
    ]
