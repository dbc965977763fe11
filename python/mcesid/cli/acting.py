"""The command that applies a saved plan to the rows of a file."""

from argparse import ArgumentParser, Namespace
from dataclasses import asdict

import pandas as pd

import mcesid
from mcesid.base.errors import InputError
from mcesid.base.wording import counted
from mcesid.cli import outputs, reading_flags
from mcesid.cli.command import Command, stated
from mcesid.logs.read.keywords import as_list
from mcesid.logs.read.opening import format_suffix
from mcesid.logs.read.spreadsheets import SHEET_DELIMITER
from mcesid.logs.read.table import FileOptions, Table, read_table
from mcesid.logs.read.totals import without_totals
from mcesid.reports.sections import Section
from mcesid.spaces.labels import from_cell
from mcesid.specs.given_rows import GivenRows

_PREFIX = "planned_"


def _add_act(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="PLAN", help="a .mcesid file written by `mcesid plan`")
    parser.add_argument("source", metavar="FILE", help="rows with the columns that the plan reads")
    parser.add_argument(
        "-o", "--output", metavar="FILE", help="CSV, .parquet or .feather; default: standard output"
    )
    reading_flags.add_file_options(parser.add_argument_group("the file; by default, as the logs"))


def _dialect_like(table: Table, options: FileOptions, output: str | None) -> FileOptions:
    """That of the file that was read, so that its cells keep their meaning."""
    goes_by_suffix = table.delimiter == SHEET_DELIMITER or format_suffix(output or "") == ".tsv"
    delimiter = None if goes_by_suffix else table.delimiter
    has_header = not pd.api.types.is_integer_dtype(table.frame.columns)
    kind = outputs.AsTyped if table.delimiter else FileOptions
    return kind(delimiter, has_header, table.decimal, options.encoding)


def _act(arguments: Namespace) -> list[Section]:
    outputs.require_table_output(arguments.output, arguments)
    plan = mcesid.load(arguments.model)
    if not isinstance(plan, mcesid.Plan):
        raise InputError(
            f"{arguments.model} holds a model, not a plan. Make one with `mcesid plan "
            f"{arguments.model} -o plan.mcesid`."
        )
    reading = plan._brief.reading or {}
    options = outputs.dialect_of(reading | stated(arguments, *asdict(FileOptions())))
    wanted = as_list(reading.get("observation"))
    table = without_totals(read_table(arguments.source, wanted, options, ()))
    actions = plan._action_columns(GivenRows(table, reading))

    rows = table.frame.map(from_cell, "ignore") if table.delimiter else table.frame.copy()
    for name, values in actions.items():
        title = _PREFIX + name
        if title in rows:
            raise InputError(f"{arguments.source} already has a column {title!r}. Remove it.")
        rows[title] = pd.Series(values, index=rows.index).convert_dtypes()
    noun = f"{counted(len(rows), 'row')}, with their planned actions,"
    delivered = outputs.deliver_table(
        rows, arguments, noun, _dialect_like(table, options, arguments.output)
    )
    return [Section(warnings=plan.warnings), delivered]


ACT = Command("Add a saved plan's action to each row of a file.", _add_act, _act)
