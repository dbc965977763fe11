"""Find a better policy that the logs support, and judge it on held-out episodes."""

import argparse
from typing import Any

import mcesid
from mcesid.base.errors import InputError
from mcesid.cli import options, questions, tables


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a file written by `mcesid fit`")
    parser.add_argument("--logs", metavar="FILE", help="those that the model was fitted to")
    parser.add_argument(
        "--reward", metavar="TABLE", help="rewards or costs; default: the logs' own"
    )
    parser.add_argument("--horizon", type=int, help="the number of steps")
    parser.add_argument("--discount", type=float)
    parser.add_argument("--seed", type=int, default=0, help="for dividing the episodes in two")
    add_planning(parser)
    parser.add_argument("-o", "--output", metavar="TABLE", help="where to write the rule")


def add_planning(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("planning")
    group.add_argument("--minimise", action="store_true", default=None, help="the reward is a cost")
    group.add_argument("--allowed", metavar="TABLE", help="the actions that each state may take")
    group.add_argument("--caution", type=float, help="default: 1; 0 is plain dynamic programming")


def make(arguments: argparse.Namespace, model: Any, logs: mcesid.Logs | None) -> mcesid.Plan:
    if not isinstance(model, mcesid.DiscreteModel):
        raise InputError(
            "Only a discrete model can plan. Fit one, with --bins for readings; or in Python, use "
            "a factored model's to_discrete."
        )
    names = "reward", "horizon", "discount", "minimise", "allowed", "caution", "seed"
    return model.plan(logs, **options.given(arguments, *names), **options.running(arguments))


def run(arguments: argparse.Namespace) -> options.Result:
    options.require_writable(arguments.output, *questions.inputs(arguments))
    model = mcesid.load(arguments.model)
    plan = make(arguments, model, questions.logs_for(model, arguments.logs))
    ending = "The rule was not saved; give -o to keep it."
    if arguments.output is not None:
        tables.write_table(plan.table, arguments.output)
        ending = f"Wrote the rule to {arguments.output}"
    names = "value", "difference", "lower_bound", "table_loss"
    fields = {name: getattr(plan, name) for name in names}
    fields |= {"table": tables.as_records(plan.table), "output": arguments.output}
    return options.Result(f"{plan.summary()}\n\n{ending}", fields)
