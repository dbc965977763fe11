"""The commands that fit and score: `fit`, `cross-validate` and `score`."""

from argparse import ArgumentParser, Namespace

import mcesid
from mcesid.cli import files, fit_flags, outputs, reading_flags
from mcesid.cli.command import Command, remark, running, stated
from mcesid.reports.sections import Section, TableBlock


def add_log(parser: ArgumentParser) -> None:
    parser.add_argument("logs", help="a table in any usual format, or a folder of Parquet files")
    parser.add_argument("--seed", type=int, help="for dealing the episodes into folds; default: 0")
    reading_flags.add(parser)
    fit_flags.add(parser)


def _read(arguments: Namespace) -> mcesid.Logs:
    return files.read_new_logs(arguments.logs, reading_flags.keywords(arguments), arguments.reduce)


def _add_fit(parser: ArgumentParser) -> None:
    parser.add_argument("-o", "--output", metavar="MODEL", help="where to save the model")
    add_log(parser)


def _fit(arguments: Namespace) -> list[Section]:
    output = arguments.output
    outputs.require_model_output(arguments.output, arguments)
    logs = _read(arguments)
    keywords = fit_flags.keywords(arguments) | stated(arguments, "seed") | running(arguments)
    model = mcesid.fit(logs, **keywords)
    if output is not None:
        model.save(output)
    ending = (
        "The model was not saved; give -o to keep it." if output is None else f"Saved to {output}"
    )
    sizes = {"episodes": logs.n_episodes, "transitions": logs.n_transitions}
    return [*model._sections(), remark(ending, output=output, **sizes)]


def _add_cross_validate(parser: ArgumentParser) -> None:
    parser.add_argument("--folds", type=int, help="how many parts to hold out in turn; default: 5")
    parser.add_argument("--steps", type=int, help="Gaussian: add the fit this far ahead")
    add_log(parser)


def _cross_validate(arguments: Namespace) -> list[Section]:
    keywords = fit_flags.keywords(arguments) | stated(arguments, "folds", "steps", "seed")
    table = mcesid.cross_validate(_read(arguments), **keywords, **running(arguments)).reset_index()
    block = TableBlock("Bits a held-out transition; lower is better.", table, "{:.4f}".format)
    return [Section(blocks=[block], fields=lambda: {"methods": table})]


def _add_score(parser: ArgumentParser) -> None:
    parser.add_argument("model", help="a file written by `mcesid fit`")
    parser.add_argument("logs", help="the log file to score")
    reading_flags.add(parser, "The model remembers its own; give only those that differ.")


def _score(arguments: Namespace) -> list[Section]:
    model = files.load_model(arguments.model)
    unscored = {"reward": None}  # so the file need not have that column
    logs = model.read_logs(arguments.logs, **unscored | reading_flags.keywords(arguments))
    loss = model.log_loss(logs, threads=arguments.threads)
    text = (
        f"Log loss: {loss:.4f} bits a transition, over {logs.n_transitions:,} transitions in "
        f"{logs.n_episodes:,} episodes"
    )
    return [remark(text, log_loss=loss, transitions=logs.n_transitions, episodes=logs.n_episodes)]


FIT = Command("Fit a model to a log file, and print its summary.", _add_fit, _fit)
CROSS_VALIDATE = Command(
    "Print held-out log loss beside that of simpler methods.", _add_cross_validate, _cross_validate
)
SCORE = Command("Print a saved model's log loss on a log file.", _add_score, _score)
