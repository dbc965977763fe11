"""Print held-out log loss beside that of simpler methods."""

import argparse

import mcesid
from mcesid.cli import columns, fit, options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    fit.add_fitting(parser)
    parser.add_argument("--folds", type=int, default=5)
    parser.add_argument("--steps", type=int, help="with --gaussian: add the fit this far ahead")


def run(arguments: argparse.Namespace) -> options.Result:
    logs, keywords = fit.read(arguments), fit.keywords(arguments) | {"seed": arguments.seed}
    table = mcesid.cross_validate(
        logs,
        folds=arguments.folds,
        gaussian=arguments.gaussian,
        factored=columns.is_factored(arguments),
        steps=arguments.steps,
        **keywords,
    )
    text = table.rename_axis(None).to_string(float_format="{:.4f}".format)
    return options.Result(
        f"Bits a held-out transition; lower is better.\n{text}", {"methods": table.reset_index()}
    )
