"""Fit a model to a log file, and print its summary."""

import argparse

import mcesid
from mcesid.cli import options
from mcesid.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("logs", help="a CSV or similar text file, or a Parquet file")
    parser.add_argument("-o", "--output", metavar="MODEL", help="where to save the model")
    options.add_reading(parser)
    group = parser.add_argument_group("the fit")
    group.add_argument("--lookahead", type=options.number_or_auto, default="auto")
    group.add_argument(
        "--penalty", type=options.number_or_auto, help="default: auto, or 0 with --gaussian"
    )
    group.add_argument("--terminal", nargs="+", metavar="STATE", help="states that end an episode")
    group.add_argument(
        "--target", metavar="POLICY", help="a policy table to reweight the logs toward"
    )
    group.add_argument("--max-iterations", type=int)
    group.add_argument("--seed", type=int, default=0, help="for the cross-validation's folds")
    options.add_gaussian(parser)


def run(arguments: argparse.Namespace) -> options.Result:
    if arguments.observation is None:
        raise InputError("Name the column that holds the state, with --observation.")
    options.require_writable(arguments.output, arguments.logs, arguments.target)
    logs = mcesid.read_logs(arguments.logs, **options.reading(arguments))
    keywords = options.given(
        arguments, "lookahead", "penalty", "max_iterations", "threads", "progress"
    )
    model: mcesid.DiscreteModel | mcesid.gaussian.GaussianModel
    if linear := options.gaussian(arguments, "terminal", "target"):
        model = mcesid.gaussian.fit(logs, **keywords, **linear)
    else:
        model = mcesid.fit(
            logs, **keywords, **options.given(arguments, "terminal", "target", "seed")
        )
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
        fields |= {
            name: getattr(model, name)
            for name in ("lags", "delay", "A", "B", "offset", "covariance")
        }
        fields["fit"] = model.diagnose().reset_index()
    return options.Result(f"{model.summary()}\n\n{ending}", fields)
