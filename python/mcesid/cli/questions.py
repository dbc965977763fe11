"""The commands that ask a question of a saved model, or of a log file that they first fit."""

import os
import re
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

import mcesid
from mcesid.base.errors import InputError
from mcesid.base.extras import require
from mcesid.cli import files, fit_flags, outputs, question_flags, reading_flags
from mcesid.cli.command import Command, refuse, remark, running, stated
from mcesid.evaluation.comparison import comparison_section
from mcesid.formats.archive import is_archive
from mcesid.logs.read.table import FileOptions
from mcesid.reports.sections import Section
from mcesid.specs.tables import table_encoding

_OTHER_LOGS = "a log file to use in place of the logs that the model was fitted to"


def _add_source(parser: ArgumentParser) -> None:
    parser.add_argument(
        "source",
        metavar="MODEL_OR_LOGS",
        help="a file written by `mcesid fit`, or a log file with the flags of `mcesid fit`",
    )


def _add_log_flags(parser: ArgumentParser, has_reward: bool = False) -> None:
    description = "A model remembers its own, so for its logs give only those that differ."
    reading_flags.add(parser, description, has_reward)
    fit_flags.add(parser)


def _add_question(parser: ArgumentParser) -> None:
    _add_source(parser)
    parser.add_argument("--logs", metavar="FILE", help=_OTHER_LOGS)
    question_flags.add_objective(parser)


def _subject(arguments: Namespace) -> tuple[mcesid.Model[Any, Any], mcesid.Logs | None]:
    """The model to ask, and any logs to use in place of its own."""
    source, path = arguments.source, arguments.logs
    is_log = arguments.observation is not None and not is_archive(source)
    if is_log or path is not None:
        _take_reward_column(arguments)
    reading, fitting = reading_flags.keywords(arguments), fit_flags.keywords(arguments)
    if is_log:
        logs = files.read_new_logs(source, reading, arguments.reduce)
        model = mcesid.fit(logs, **fitting, **stated(arguments, "seed"), **running(arguments))
        reading = {}
    else:
        model = files.load_model(source)
        refuse(
            fitting | stated(arguments, "reduce"), "a fit. Give the log file in place of the model"
        )
    if path is None:
        reading.pop("encoding", None)  # which tables take too
        refuse(reading, "a log file. Give one in place of the model, or beside it")
        return model, None
    return model, files.read_model_logs(model, path, reading)


def _take_reward_column(arguments: Namespace) -> None:
    """Where a log is read, a --reward that is no file and no decimal names a column."""
    word = getattr(arguments, "reward_table", None)
    is_amount = word is not None and re.fullmatch(r"-?\d*\.\d+", word)
    if word is not None and not is_amount and (not os.path.exists(word) or os.path.isdir(word)):
        arguments.reward, arguments.reward_table = word, None


def _add_what_if(parser: ArgumentParser) -> None:
    _add_question(parser)
    question_flags.add_forecast(parser)
    parser.add_argument(
        "--curve", action="store_true", help="add the total by step, and the endings' intervals"
    )
    _add_log_flags(parser)


def _what_if(arguments: Namespace) -> list[Section]:
    model, logs = _subject(arguments)
    if arguments.policy is None and model._has_choice:
        raise InputError("Give the policy to forecast: --policy TABLE, or --policy logged.")
    forecast = model.what_if(**question_flags.forecast_keywords(arguments, model), logs=logs)
    sections = [*forecast._sections(), forecast._evidence_section()]
    if arguments.curve:
        sections.append(forecast._curve_section())
    if arguments.gamma is not None:
        sections += forecast.sensitivity(arguments.gamma)._sections()
    return sections


def _add_compare(parser: ArgumentParser) -> None:
    _add_question(parser)
    parser.add_argument("-o", "--output", metavar="FILE", help="where to write the table too")
    question_flags.add_forecast(parser, takes_several=True)
    _add_log_flags(parser)


def _compare(arguments: Namespace) -> list[Section]:
    if not arguments.policy:
        raise InputError("Give the policies to compare, as in --policy never=0 always=1.")
    policies = question_flags.named_policies(arguments.policy)
    arguments.policy = list(policies.values())
    outputs.require_table_output(arguments.output, arguments)
    model, logs = _subject(arguments)
    keywords = question_flags.comparison_keywords(arguments, model, policies)
    table = model.compare(**keywords, logs=logs)
    sections = [comparison_section(table, arguments.baseline or next(iter(policies)))]
    if arguments.output is not None:
        outputs.write_table(table.reset_index(), arguments.output)
        sections.append(remark(f"Wrote the table to {arguments.output}", output=arguments.output))
    return sections


def _add_plan(parser: ArgumentParser) -> None:
    _add_question(parser)
    parser.add_argument(
        "-o",
        "--output",
        action="append",
        metavar="FILE",
        help="a table for the rule, or a .mcesid file for the whole plan; repeat it for both",
    )
    question_flags.add_plan(parser)
    _add_log_flags(parser)


def _plan(arguments: Namespace) -> list[Section]:
    paths = arguments.output or []
    for path in paths:
        is_plan = outputs.names_model(path)
        (outputs.require_model_output if is_plan else outputs.require_table_output)(path, arguments)
    model, logs = _subject(arguments)
    plan = model.plan(logs, **question_flags.plan_keywords(arguments))
    encoding = question_flags.stated_encoding(arguments) or table_encoding(model._data.reading)
    written = []
    for path in paths:
        if outputs.names_model(path):
            plan.save(path)
            written.append(f"Wrote the plan to {path}")
        else:
            outputs.write_table(plan.table, path, FileOptions(encoding=encoding))
            written.append(f"Wrote the rule to {path}")
    ending = "\n".join(written) or "Nothing was saved; give -o rule.csv or -o plan.mcesid."
    return [*plan._sections(), remark(ending, output=paths[0] if paths else None)]


def _add_diagnose(parser: ArgumentParser) -> None:
    _add_source(parser)
    parser.add_argument("logs", nargs="?", metavar="FILE", help=_OTHER_LOGS)
    parser.add_argument("--steps", type=int, help="Gaussian: add the fit this far ahead")
    _add_log_flags(parser, has_reward=True)


def _diagnose(arguments: Namespace) -> list[Section]:
    model, logs = _subject(arguments)
    return model.diagnose(logs, steps=arguments.steps, threads=arguments.threads)._sections()


def _add_report(parser: ArgumentParser) -> None:
    _add_question(parser)
    parser.add_argument("--plan", action="store_true", help="also plan, and show the rule")
    parser.add_argument(
        "-o", "--output", metavar="PAGE", help="default: the first file's name, with .html"
    )
    question_flags.add_forecast(parser)
    question_flags.add_plan(parser)
    _add_log_flags(parser)


def _report(arguments: Namespace) -> list[Section]:
    require("matplotlib", "plots")
    source = Path(arguments.source)
    output = arguments.output or str(source.with_suffix(".html") if source.name else "report.html")
    outputs.require_page_output(output, arguments)
    if not arguments.plan:
        refuse(stated(arguments, *question_flags.PLAN_KEYWORDS), "a plan. Add --plan")
    if arguments.policy is None:
        keywords = *question_flags.RUN_KEYWORDS, *question_flags.FORECAST_KEYWORDS, "gamma"
        refuse(stated(arguments, *keywords), "a forecast. Add --policy")
    model, logs = _subject(arguments)

    plan = forecast = None
    title = source.name
    if arguments.plan:
        plan = model.plan(logs, **question_flags.plan_keywords(arguments))
    if arguments.policy is not None:
        forecast = model.what_if(**question_flags.forecast_keywords(arguments, model), logs=logs)
        title += f" under {Path(arguments.policy).name}"
    if plan is None and forecast is None:
        unused = question_flags.objective_keywords(arguments)
        refuse(unused, "a forecast or a plan. Add --policy or --plan")
    mcesid.plots.report(
        model, output, logs=logs, forecast=forecast, plan=plan, title=title, gamma=arguments.gamma
    )
    warnings = [message for result in (forecast, plan) if result for message in result.warnings]
    return [Section(warnings=warnings), remark(f"Wrote {output}", output=output)]


WHAT_IF = Command("Forecast a policy, and compare it with another.", _add_what_if, _what_if)
COMPARE = Command("Set several policies beside one baseline.", _add_compare, _compare)
PLAN = Command(
    "Find a better policy that the logs support, and judge it on held-out episodes.",
    _add_plan,
    _plan,
)
DIAGNOSE = Command(
    "Test whether a model's state is enough to predict its logs.", _add_diagnose, _diagnose
)
REPORT = Command(
    "Write a model's figures, and any forecast and plan, into one HTML page.", _add_report, _report
)
