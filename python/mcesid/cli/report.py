"""Write a model's figures, and a forecast's if --policy is given, into one HTML page."""

import argparse
from pathlib import Path

import mcesid
from mcesid.base.extras import require
from mcesid.cli import options, questions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    questions.add_question(parser)
    parser.add_argument(
        "-o", "--output", metavar="PAGE", help="default: the model's name, with .html"
    )


def run(arguments: argparse.Namespace) -> options.Result:
    require("matplotlib", "plots")
    model = mcesid.load(arguments.model)
    output = arguments.output or str(Path(arguments.model).with_suffix(".html"))
    options.require_writable(output, *questions.inputs(arguments))
    logs = None if arguments.logs is None else model.read_logs(arguments.logs)
    if arguments.policy is None:
        options.refuse(
            options.given(arguments, "baseline", "reward", "bootstrap", "horizon"),
            "a forecast. Add --policy",
        )
    forecast = None if arguments.policy is None else questions.ask(arguments, model, logs)
    title = " under ".join(Path(name).name for name in (arguments.model, arguments.policy) if name)
    mcesid.plots.report(model, output, logs=logs, forecast=forecast, title=title)
    return options.Result(f"Wrote {output}", {"output": output})
