"""Test whether a model's state is enough to predict a log file."""

import argparse

import mcesid
from mcesid.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a file written by `mcesid fit`")
    parser.add_argument("logs", help="the log file to test on")
    parser.add_argument("--steps", type=int, help="for a Gaussian model: how far ahead to predict")
    options.add_reading(parser, "The model remembers its own; give only those that differ.")


def run(arguments: argparse.Namespace) -> options.Result:
    model = mcesid.load(arguments.model)
    logs = model.read_logs(arguments.logs, **options.reading(arguments))
    ahead = options.given(arguments, "steps")
    if isinstance(model, mcesid.gaussian.GaussianModel):
        table = model.diagnose(logs, **ahead)
        return options.Result(
            table.to_string(float_format="{:.4g}".format), {"table": table.reset_index()}
        )
    options.refuse(ahead, "a Gaussian model. Omit it")
    found = model.diagnose(logs, threads=arguments.threads)
    fields = {"table": found.table.reset_index(), "steps": found.steps, "findings": found.warnings}
    return options.Result(found.summary(), fields)
