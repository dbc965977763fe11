"""Sample episodes from a model, as a table of logs."""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import mcesid
from mcesid.api.logs import episodes_of
from mcesid.cli import options, questions, tables
from mcesid.logs.columns import ColumnGroup, TypedColumn
from mcesid.logs.read.keywords import as_list
from mcesid.spaces.bins import midpoints


def add_arguments(parser: argparse.ArgumentParser) -> None:
    questions.add_run(parser)
    parser.add_argument("--episodes", type=int, default=100)
    parser.add_argument(
        "-o", "--output", metavar="FILE", help="CSV or .parquet; default: standard output"
    )


def _table(logs: mcesid.Logs, reading: dict[str, Any]) -> pd.DataFrame:
    """With the column names of the model's own logs where it has them, and a bin's midpoint."""
    rows, episodes = logs.to_frame(), episodes_of(logs)
    table = rows[["episode", "step"]].copy()
    for role, group in (("observation", episodes.observations), ("action", episodes.actions)):
        for name, cells in _columns(role, group):
            table[name if name not in table else f"{role} {name}"] = cells
    if any(
        own.name in as_list(reading.get("step")) and own.axis is None for own in episodes.covariates
    ):
        table = table.drop(columns="step")
    for column in episodes.covariates:
        table[column.name] = _cells(column)
    if "reward" in rows and reading.get("reward") != reading.get("terminated"):
        table["reward"] = rows["reward"]
    for role in ("terminated", "outcome"):
        if role in rows:
            table[role] = rows[role]
    if reading.get("reward", "") == reading.get("terminated"):  # an event that is also the reward
        table["terminated"] = table["terminated"].astype(int)
    known = {
        role: as_list(reading.get(role))
        for role in ("episode", "step", "reward", "terminated", "outcome")
    }
    return table.rename(
        columns={
            role: own[0]
            for role, own in known.items()
            if len(own) == 1
            and isinstance(own[0], str)
            and own[0] not in table
            and not own[0].isdecimal()
        }
    )


def _cells(column: TypedColumn) -> "pd.Series[Any]":
    rows = np.flatnonzero(column.is_present)
    cells = pd.Series(column.take(rows).labels(), rows)
    return cells if column.axis is None else cells.convert_dtypes()


def _columns(role: str, group: ColumnGroup) -> Iterator[tuple[str, "pd.Series[Any]"]]:
    if group.declared is None:
        yield from ((own.name, _cells(own)) for own in group.columns)
        return
    space, positions = group.declared
    rows = np.flatnonzero(positions >= 0)
    values = space.values(positions[rows])
    names = space.names or (
        [role] if space.width == 1 else [f"{role} {i}" for i in range(space.width)]
    )
    for index, name in enumerate(names if group.columns else ()):
        cells = values[index] if space.width > 1 else values
        if len(space.axes) == space.width and (edges := space.axes[index].edges) is not None:
            cells = midpoints(edges)[group.columns[index].values[rows]]
        yield name, pd.Series(cells, rows).convert_dtypes()


def run(arguments: argparse.Namespace) -> options.Result:
    model, output = mcesid.load(arguments.model), arguments.output
    options.require_writable(output, *questions.inputs(arguments))
    is_gaussian = isinstance(model, mcesid.gaussian.GaussianModel)
    running = {} if is_gaussian else options.running(arguments)
    logs = model.simulate(
        **questions.run_keywords(arguments, model),
        episodes=arguments.episodes,
        seed=arguments.seed,
        **running,
    )
    table = _table(logs, model._data.reading or {})
    fields = {"episodes": logs.n_episodes, "transitions": logs.n_transitions, "output": output}
    if output is None:
        text = tables.as_csv(table).removesuffix("\n")
        return options.Result(text, fields | {"rows": tables.as_records(table)})
    tables.write_table(table, output)
    is_file = Path(
        output
    ).is_file()  # a pipe may be standard output, which must hold only the table
    return options.Result(
        f"Wrote {logs.n_transitions:,} simulated transitions to {output}" * is_file, fields
    )
