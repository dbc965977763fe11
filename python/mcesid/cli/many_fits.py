"""The `fit-each` command."""

import os
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import quote

import pandas as pd

import mcesid
from mcesid.base.errors import InputError
from mcesid.cli import files, fit_flags, reading_flags
from mcesid.cli.command import Command, remark, running, stated
from mcesid.cli.fitting import add_log
from mcesid.logs.read.keywords import as_list
from mcesid.reports.sections import Section, TableBlock
from mcesid.spaces.labels import Label


def _add_fit_each(parser: ArgumentParser) -> None:
    parser.add_argument("--by", required=True, metavar="COLUMN", help="the column of the groups")
    parser.add_argument(
        "--pool", action="store_true", help="shrink each model toward the fit to all the groups"
    )
    parser.add_argument(
        "-o", "--output", metavar="FOLDER", help="a new or empty folder for a file of each model"
    )
    add_log(parser)


def _require_empty_folder(folder: Path) -> None:
    """Checked first, so that no long computation is lost, and no file is overwritten."""
    is_taken = folder.exists() and (not folder.is_dir() or any(folder.iterdir()))
    if is_taken or not os.access(folder if folder.exists() else folder.resolve().parent, os.W_OK):
        raise InputError(f"Cannot write the models to {folder}. Give a new or an empty folder.")


def _file_names(groups: Iterable[Label]) -> list[str]:
    """Free of separators, and distinct even where case is ignored."""
    names = []
    taken = set()
    for number, group in enumerate(groups, start=1):
        stem = quote(str(group), safe=" ")[:100].replace(".", "%2E")
        if stem.casefold() in taken:
            stem += f".{number}"
        taken.add(stem.casefold())
        names.append(f"{stem}.mcesid")
    return names


def _fit_each(arguments: Namespace) -> list[Section]:
    folder = None if arguments.output is None else Path(arguments.output)
    if folder is not None:
        _require_empty_folder(folder)
    columns = reading_flags.keywords(arguments)
    named = [*as_list(columns.get("episode")), *as_list(columns.get("covariates"))]
    if arguments.by not in named:
        role = "covariates" if "episode" in columns else "episode"
        columns[role] = [*as_list(columns.get(role)), arguments.by]
    logs = files.read_new_logs(arguments.logs, columns, arguments.reduce)
    keywords = fit_flags.keywords(arguments) | stated(arguments, "seed") | running(arguments)
    models = mcesid.fit_each(logs, arguments.by, pool=arguments.pool, **keywords)

    table = pd.DataFrame({"group": list(map(str, models))})
    table["family"] = [model.family for model in models.values()]
    table["converged"] = [model.report.converged for model in models.values()]
    ending = "The models were not saved; give -o to keep them."
    if folder is not None:
        folder.mkdir(exist_ok=True)
        table["file"] = _file_names(models)
        for name, model in zip(table["file"], models.values(), strict=True):
            model.save(folder / name)
        ending = f"Saved to {folder}"
    block = TableBlock(f"A model for each {arguments.by}", table, "{:.4f}".format)
    return [
        Section(blocks=[block], fields=lambda: {"models": table}),
        remark(ending, output=arguments.output),
    ]


FIT_EACH = Command(
    "Fit a model to each group of a log file, such as each shop.", _add_fit_each, _fit_each
)
