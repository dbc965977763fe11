"""The commands that write a table from a saved model: `simulate` and `response`."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

import mcesid
from mcesid.cli import files, question_flags
from mcesid.cli.command import Command, stated
from mcesid.logs.columns import ColumnGroup, TypedColumn
from mcesid.logs.logs import episodes_of
from mcesid.logs.read.keywords import as_list
from mcesid.reports.sections import Section
from mcesid.spaces.bins import midpoints


def _add_model_and_output(parser: ArgumentParser) -> None:
    parser.add_argument("model", help="a file written by `mcesid fit`")
    parser.add_argument(
        "-o", "--output", metavar="FILE", help="CSV or .parquet; default: standard output"
    )


def _add_simulate(parser: ArgumentParser) -> None:
    _add_model_and_output(parser)
    parser.add_argument("--episodes", type=int, help="how many to draw; default: 100")
    question_flags.add_horizon(parser)
    question_flags.add_run(parser)


def _simulate(arguments: Namespace) -> list[Section]:
    files.require_writable(arguments.output, arguments)
    model = mcesid.load(arguments.model)
    keywords = question_flags.run_keywords(arguments, model) | stated(arguments, "episodes")
    logs = model.simulate(**keywords)
    table = _as_logged(logs, model._data.reading or {})
    sizes = {"episodes": logs.n_episodes, "transitions": logs.n_transitions}
    noun = f"{logs.n_transitions:,} simulated transitions"
    return [files.deliver_table(table, arguments.output, noun), Section(fields=lambda: sizes)]


def _as_logged(logs: mcesid.Logs, reading: dict[str, Any]) -> pd.DataFrame:
    """With the column names of the model's own logs where it has them, and a bin's midpoint."""
    rows, episodes = logs.to_frame(), episodes_of(logs)
    table = rows[["episode", "step"]].copy()
    for role, group in (("observation", episodes.observations), ("action", episodes.actions)):
        for name, cells in _columns(role, group):
            table[name if name not in table else f"{role} {name}"] = cells
    numeric_covariates = {column.name for column in episodes.covariates if column.axis is None}
    if numeric_covariates & set(as_list(reading.get("step"))):
        table = table.drop(columns="step")
    for column in episodes.covariates:
        table[column.name] = _cells(column)

    is_event_paid = reading.get("reward", "") == reading.get("terminated")
    if "reward" in rows and not is_event_paid:
        table["reward"] = rows["reward"]
    table["terminated"] = rows["terminated"].astype(int if is_event_paid else bool)
    if "outcome" in rows:
        table["outcome"] = rows["outcome"]

    titles = {}
    for role in ("episode", "step", "reward", "terminated", "outcome"):
        match as_list(reading.get(role)):
            case [str(title)] if title not in table and not title.isdecimal():
                titles[role] = title
    return table.rename(columns=titles)


def _cells(column: TypedColumn) -> "pd.Series[Any]":
    rows = np.flatnonzero(column.is_present)
    cells = pd.Series(column.take(rows).labels(), rows)
    return cells if column.axis is None else cells.convert_dtypes()


def _columns(role: str, group: ColumnGroup) -> Iterator[tuple[str, "pd.Series[Any]"]]:
    if group.declared is None or not group.columns:
        yield from ((column.name, _cells(column)) for column in group.columns)
        return
    space, positions = group.declared
    rows = np.flatnonzero(positions >= 0)
    values = space.values(positions[rows])
    unnamed = [role] if space.width == 1 else [f"{role} {index}" for index in range(space.width)]
    for index, name in enumerate(space.names or unnamed):
        cells = values[index] if space.width > 1 else values
        edges = space.axes[index].edges if len(space.axes) == space.width else None
        if edges is not None:
            cells = midpoints(edges)[group.columns[index].values[rows]]
        yield name, pd.Series(cells, rows).convert_dtypes()


def _add_response(parser: ArgumentParser) -> None:
    _add_model_and_output(parser)
    kind = parser.add_mutually_exclusive_group()
    kind.add_argument("--steps", type=int, help="the rows of a step response; default: the gain")
    kind.add_argument(
        "--frequencies", nargs="+", type=float, metavar="W", help="in radians a sample, up to pi"
    )


def _response(arguments: Namespace) -> list[Section]:
    files.require_writable(arguments.output, arguments)
    table = mcesid.load(arguments.model)._response_table(arguments.steps, arguments.frequencies)
    return [files.deliver_table(table, arguments.output, "the response")]


SIMULATE = Command("Sample episodes from a model, as a table of logs.", _add_simulate, _simulate)
RESPONSE = Command(
    "Print a Gaussian model's gain, or its step or frequency response, with 95% bands.",
    _add_response,
    _response,
)
