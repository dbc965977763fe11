"""Print a Gaussian model's gain, or its step or frequency response, with 95% bands."""

import argparse
import os

import numpy as np
import pandas as pd

import mcesid
from mcesid.base.errors import InputError
from mcesid.cli import options, tables
from mcesid.gaussian import GaussianModel


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a file written by `mcesid fit --gaussian`")
    kind = parser.add_mutually_exclusive_group()
    kind.add_argument("--steps", type=int, help="the rows of a step response; default: the gain")
    kind.add_argument(
        "--frequencies", nargs="+", type=float, metavar="W", help="in radians a sample, up to pi"
    )
    parser.add_argument(
        "-o", "--output", metavar="FILE", help="CSV or .parquet; default: standard output"
    )


def _table(arguments: argparse.Namespace, model: GaussianModel) -> pd.DataFrame:
    keys: dict[str, list[str] | range] = {}
    if arguments.steps is not None:
        band, keys["step"] = model.step_response(arguments.steps), range(arguments.steps)
    elif arguments.frequencies is not None:
        band = model.frequency_response(arguments.frequencies)
        keys["frequency"] = arguments.frequencies
    else:
        band = model.dc_gain
    keys |= {"output": model.outputs, "input": model.inputs + model.disturbances}
    columns = {"value": band.value}
    if arguments.frequencies is not None:
        columns = {"phase_degrees": np.angle(band.value, deg=True), "magnitude": np.abs(band.value)}
    columns |= {"lower": band.lower, "upper": band.upper}
    index = pd.MultiIndex.from_product(list(keys.values()), names=list(keys))
    return pd.DataFrame({name: own.ravel() for name, own in columns.items()}, index).reset_index()


def run(arguments: argparse.Namespace) -> options.Result:
    model, output = mcesid.load(arguments.model), arguments.output
    options.require_writable(output, arguments.model)
    if not isinstance(model, GaussianModel) or not (model.inputs or model.disturbances):
        raise InputError(
            "Only a Gaussian model with inputs has a response. Fit one with --gaussian --action."
        )
    table = _table(arguments, model)
    if output is None:
        return options.Result(tables.as_csv(table).removesuffix("\n"), {"rows": table})
    tables.write_table(table, output)
    return options.Result(f"Wrote {output}" * os.path.isfile(output), {"output": output})
