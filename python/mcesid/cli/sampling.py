"""The commands that write a table from a saved model: `simulate` and `response`."""

from argparse import ArgumentParser, Namespace

from mcesid.cli import files, outputs, question_flags
from mcesid.cli.command import Command, refuse, stated
from mcesid.logs.writing import as_logged
from mcesid.reports.sections import Section


def _add_model_and_output(parser: ArgumentParser) -> None:
    parser.add_argument("model", help="a file written by `mcesid fit`")
    parser.add_argument(
        "-o", "--output", metavar="FILE", help="CSV, .parquet or .feather; default: standard output"
    )


def _add_simulate(parser: ArgumentParser) -> None:
    _add_model_and_output(parser)
    parser.add_argument("--episodes", type=int, help="how many to draw; default: 100")
    question_flags.add_horizon(parser)
    question_flags.add_run(parser)
    parser.add_argument("--encoding", help="of any tables; default: that of the model's logs")


def _simulate(arguments: Namespace) -> list[Section]:
    outputs.require_table_output(arguments.output, arguments)
    model = files.load_model(arguments.model)
    keywords = question_flags.run_keywords(arguments, model) | stated(arguments, "episodes")
    logs = model.simulate(**keywords)
    reading = model._data.reading or {}
    table = as_logged(logs, reading)
    sizes = {"episodes": logs.n_episodes, "transitions": logs.n_transitions}
    noun = f"{logs.n_transitions:,} simulated transitions"
    delivered = outputs.deliver_table(table, arguments, noun, outputs.dialect_of(reading))
    return [delivered, Section(fields=lambda: sizes)]


def _add_response(parser: ArgumentParser) -> None:
    _add_model_and_output(parser)
    kind = parser.add_mutually_exclusive_group()
    kind.add_argument("--steps", type=int, help="the rows of a step response; default: the gain")
    kind.add_argument(
        "--frequencies", nargs="+", type=float, metavar="W", help="in radians a sample, up to pi"
    )
    kind.add_argument(
        "--process",
        nargs="*",
        metavar="CHANNEL",
        help="the time constants and dead time; name the output and the input if there are several",
    )
    parser.add_argument("--order", type=int, choices=[1, 2], help="of --process; default: by fit")


def _response(arguments: Namespace) -> list[Section]:
    if arguments.process is not None:
        refuse(stated(arguments, "output"), "a table. To keep a process model, print it as --json")
        model = files.load_model(arguments.model)
        return model._process_sections(arguments.process, arguments.order)
    refuse(stated(arguments, "order"), "--process")
    outputs.require_table_output(arguments.output, arguments)
    table = files.load_model(arguments.model)._response_table(
        arguments.steps, arguments.frequencies
    )
    return [outputs.deliver_table(table, arguments, "the response")]


SIMULATE = Command("Sample episodes from a model, as a table of logs.", _add_simulate, _simulate)
RESPONSE = Command(
    "Print a Gaussian model's gain, response or time constants, with 95% bands.",
    _add_response,
    _response,
)
