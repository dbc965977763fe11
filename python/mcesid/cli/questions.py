"""The flags that describe a policy to run, which several commands share."""

import argparse
import os
from dataclasses import fields
from typing import Any

import mcesid
from mcesid.cli import columns, linear, options
from mcesid.factored import FactoredModel
from mcesid.gaussian import GaussianModel
from mcesid.logs.read.table import FileOptions

_DISCRETE_ONLY = "reward", "bootstrap"


def add_run(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a file written by `mcesid fit`")
    parser.add_argument("--policy", metavar="TABLE", help="a policy table, one action, or 'logged'")
    parser.add_argument("--otherwise", metavar="TABLE", help="for the states that it leaves out")
    parser.add_argument("--horizon", type=int, help="the number of steps")
    parser.add_argument("--initial", nargs="+", metavar="STATE", help="default: as in the logs")
    parser.add_argument("--seed", type=int, default=0)
    columns.add_run(parser)
    linear.add_run(parser)


def add_question(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("--baseline", metavar="TABLE", help="a policy to compare with, or 'logged'")
    parser.add_argument("--discount", type=float)
    parser.add_argument(
        "--logs", metavar="FILE", help="to check the value against, which gives it an interval"
    )
    group = parser.add_argument_group("discrete and factored models")
    group.add_argument("--reward", metavar="TABLE", help="rewards or costs; default: the logs' own")
    group.add_argument(
        "--bootstrap", type=int, metavar="N", help="refits, for a second interval; needs --logs"
    )
    group.add_argument(
        "--episodes", dest="simulations", type=int, metavar="N", help="to simulate, if factored"
    )
    linear.add_question(parser)


def _refuse_others(arguments: argparse.Namespace, model: Any) -> None:
    """Flags that only a factored model takes, or only it does not."""
    is_factored = isinstance(model, FactoredModel)
    names = ["bootstrap"] if is_factored else ["given"]
    stated = options.given(arguments, *(own for own in names if own in arguments))
    if not is_factored and getattr(arguments, "simulations", None) is not None:
        stated["episodes"] = arguments.simulations
    options.refuse(
        stated,
        f"a {'discrete' if is_factored else 'factored'} model. Omit it",
    )


def run_keywords(arguments: argparse.Namespace, model: Any) -> dict[str, Any]:
    _refuse_others(arguments, model)
    if isinstance(model, GaussianModel):
        options.refuse(options.given(arguments, "otherwise"), "a discrete model. Omit it")
        return linear.run_keywords(arguments, model)
    options.refuse(linear.given_flags(arguments), "a Gaussian model. Omit it, or use --reward")
    keywords = options.given(arguments, "horizon", "otherwise") | {
        "policy": arguments.policy or ("logged" if len(model.actions) > 1 else None)
    }
    if words := arguments.initial:
        keywords["initial"] = words[0] if len(words) == 1 else tuple(words)
    return keywords | (columns.run_keywords(arguments) if isinstance(model, FactoredModel) else {})


def ask(arguments: argparse.Namespace, model: Any, logs: mcesid.Logs | None) -> Any:
    _refuse_others(arguments, model)
    if isinstance(model, GaussianModel):
        options.refuse(
            options.given(arguments, *_DISCRETE_ONLY, "otherwise"), "a discrete model. Omit it"
        )
        return linear.ask(arguments, model, logs)
    return model.what_if(
        **run_keywords(arguments, model),
        **options.given(arguments, *_DISCRETE_ONLY, "discount", "baseline", "seed"),
        **({} if arguments.simulations is None else {"episodes": arguments.simulations}),
        logs=logs,
        **options.running(arguments),
    )


def logs_for(model: Any, path: str | None) -> mcesid.Logs | None:
    """Read as the model's own were. A folder is counted a part at a time, as `mcesid fit` does."""
    if path is not None and os.path.isdir(path) and isinstance(model, mcesid.DiscreteModel):
        reading = model._data.reading or {}
        of_files = {own.name for own in fields(FileOptions)}
        if "observation" in reading:
            return mcesid.reduce_logs(
                path, **{k: v for k, v in reading.items() if k not in of_files}
            )
    return None if path is None else model.read_logs(path)


def inputs(arguments: argparse.Namespace) -> list[str | None]:
    """The files that a command reads, and must not overwrite."""
    return linear.tables_named(arguments) + [
        getattr(arguments, name, None)
        for name in ("model", "policy", "otherwise", "baseline", "reward", "logs", "allowed")
    ]
