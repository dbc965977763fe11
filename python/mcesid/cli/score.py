"""Print a saved model's log loss on a log file."""

import argparse

import mcesid
from mcesid.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a file written by `mcesid fit`")
    parser.add_argument("logs", help="the log file to score")
    options.add_reading(parser, "The model remembers its own; give only those that differ.")


def run(arguments: argparse.Namespace) -> options.Result:
    model = mcesid.load(arguments.model)
    unscored = {"reward": None}  # so the file need not have that column
    logs = model.read_logs(arguments.logs, **unscored | options.reading(arguments))
    loss = model.log_loss(logs, threads=arguments.threads)
    return options.Result(
        f"Log loss: {loss:.4f} bits a transition, over {logs.n_transitions:,} transitions in "
        f"{logs.n_episodes:,} episodes",
        {"log_loss": loss, "transitions": logs.n_transitions, "episodes": logs.n_episodes},
    )
