"""Write a model's figures, and a forecast's if --policy is given, into one HTML page."""

import argparse
from pathlib import Path

import mcesid
from mcesid.base.extras import require
from mcesid.cli import options, plan, questions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    questions.add_question(parser)
    parser.add_argument("--plan", action="store_true", help="also plan, and show the rule")
    plan.add_planning(parser)
    parser.add_argument(
        "-o", "--output", metavar="PAGE", help="default: the model's name, with .html"
    )


def run(arguments: argparse.Namespace) -> options.Result:
    require("matplotlib", "plots")
    model = mcesid.load(arguments.model)
    output = arguments.output or str(Path(arguments.model).with_suffix(".html"))
    options.require_writable(output, *questions.inputs(arguments))
    logs = questions.logs_for(model, arguments.logs)
    if arguments.policy is None:
        shared = () if arguments.plan else ("reward", "horizon")
        options.refuse(
            options.given(arguments, "baseline", "bootstrap", *shared), "a forecast. Add --policy"
        )
    if not arguments.plan:
        options.refuse(
            options.given(arguments, "minimise", "allowed", "caution"), "a plan. Add --plan"
        )
    planned = plan.make(arguments, model, logs) if arguments.plan else None
    forecast = None if arguments.policy is None else questions.ask(arguments, model, logs)
    title = " under ".join(Path(name).name for name in (arguments.model, arguments.policy) if name)
    mcesid.plots.report(model, output, logs=logs, forecast=forecast, plan=planned, title=title)
    return options.Result(f"Wrote {output}", {"output": output})
