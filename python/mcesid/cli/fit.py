"""Fit a model to a log file, and print its summary."""

import argparse
import os
from typing import Any

import mcesid
from mcesid.base.errors import InputError
from mcesid.cli import columns, linear, options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", metavar="MODEL", help="where to save the model")
    add_fitting(parser)


def add_fitting(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("logs", help="a CSV or similar text file, or a Parquet file or folder")
    parser.add_argument(
        "--reduce", action="store_true", help="count Parquet a part at a time; implied by a folder"
    )
    options.add_reading(parser)
    group = parser.add_argument_group("the fit")
    group.add_argument("--lookahead", type=options.number_or_auto, default="auto")
    group.add_argument(
        "--penalty", type=options.number_or_auto, help="default: auto, or 0 with --gaussian"
    )
    group.add_argument(
        "--terminal",
        nargs="+",
        metavar="STATE",
        help="states that end an episode, or COLUMN=LABEL,LABEL",
    )
    group.add_argument(
        "--target", metavar="POLICY", help="a policy table to reweight the logs toward"
    )
    group.add_argument(
        "--attributes", metavar="TABLE", help="numbers that describe each state, a row a state"
    )
    group.add_argument("--max-iterations", type=int)
    group.add_argument("--seed", type=int, default=0, help="for the cross-validation's folds")
    columns.add_fitting(parser)
    linear.add_fitting(parser)


def read(arguments: argparse.Namespace) -> mcesid.Logs:
    if arguments.observation is None:
        raise InputError("Name the column that holds the state, with --observation.")
    if not (arguments.reduce or os.path.isdir(arguments.logs)):
        return mcesid.read_logs(arguments.logs, **options.reading(arguments))
    options.refuse(
        options.given(arguments, "delimiter", "header", "decimal", "encoding"),
        "a text file. Omit it",
    )
    return mcesid.reduce_logs(arguments.logs, **options.reading(arguments))


def keywords(arguments: argparse.Namespace) -> dict[str, Any]:
    if columns.is_factored(arguments):
        others = options.given(
            arguments, "penalty", "terminal", "target", "attributes", "max_iterations"
        )
        others |= {} if arguments.lookahead in ("auto", 0) else {"lookahead": arguments.lookahead}
        options.refuse(others, "a model that is not factored. Omit it")
        return (
            linear.fit_keywords(arguments)
            | columns.fit_keywords(arguments)
            | options.running(arguments)
        )
    shared = "lookahead", "penalty", "max_iterations", "threads", "progress"
    own = () if arguments.gaussian else ("terminal", "target", "attributes", "seed")
    chosen = options.given(arguments, *shared, *own)
    parts = [word.partition("=") for word in chosen.get("terminal", ())]
    if parts and all(sign and column in arguments.observation for column, sign, _ in parts):
        chosen["terminal"] = {column: labels.split(",") for column, _, labels in parts}
    return chosen | linear.fit_keywords(arguments, "terminal", "target", "attributes")


def run(arguments: argparse.Namespace) -> options.Result:
    options.require_writable(
        arguments.output, arguments.logs, arguments.target, arguments.attributes
    )
    logs, chosen = read(arguments), keywords(arguments)
    family: Any = mcesid.gaussian if arguments.gaussian else mcesid
    model = (mcesid.factored if columns.is_factored(arguments) else family).fit(logs, **chosen)
    ending = "The model was not saved; give -o to keep it."
    if arguments.output is not None:
        model.save(arguments.output)
        ending = f"Saved to {arguments.output}"
    report = model.report
    shown = (
        "converged",
        "reason",
        "iterations",
        "seconds",
        "lookahead",
        "penalty",
        "log_loss",
        "kernels",
        "threads",
    )
    fields = {name: getattr(report, name) for name in shown}
    fields |= {
        "episodes": logs.n_episodes,
        "transitions": logs.n_transitions,
        "output": arguments.output,
    }
    if isinstance(model, mcesid.gaussian.GaussianModel):
        fields |= linear.fit_fields(model)
    if isinstance(model, mcesid.factored.FactoredModel):
        fields |= {"history": model.history, "effects": model.effects(threads=arguments.threads)}
    return options.Result(f"{model.summary()}\n\n{ending}", fields)
