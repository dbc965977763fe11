"""The flags that state a policy to run, a forecast and a plan."""

import math
import os
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mcesid.base.errors import InputError, listing
from mcesid.base.wording import flag_of
from mcesid.cli.command import assignments, converted, lists_by_name, running, stated
from mcesid.evaluation.model import Model
from mcesid.evaluation.plan import Plan
from mcesid.formats.archive import is_archive
from mcesid.loading import load
from mcesid.spaces.labels import identity
from mcesid.specs.tables import LOGGED, as_table_file, table_encoding

_POLICY_FORMS = (
    "a table, a plan, one action, COLUMN=VALUE or 'logged'; if Gaussian, pid=KP,KI,KD or "
    "tf=2,-1.8/1,-1"
)
_CONTROLLERS = "pid", "tf"
_COSTS = "observation_cost", "action_cost"
RUN_KEYWORDS = "otherwise", "given", "reference", "disturbance", "limits"
FORECAST_KEYWORDS = "baseline", "until", "bootstrap", "episodes", *_COSTS
PLAN_KEYWORDS = "minimise", "allowed", "caution", "budget"
# The flags that may name a table.
TABLE_KEYWORDS = (
    "policy",
    "otherwise",
    "baseline",
    "reward_table",
    "allowed",
    "reference",
    "disturbance",
)


def _steps(word: str) -> float:
    try:
        return math.inf if word.lower() in ("inf", "infinite") else int(word)
    except ValueError:
        raise ArgumentTypeError(f"{word!r} is neither a whole number nor inf") from None


def add_horizon(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--horizon", type=_steps, help="the number of steps, or inf; default: as long as the logs"
    )
    parser.add_argument("--seed", type=int, help="for any random draws; default: 0")
    parser.add_argument(
        "--initial",
        nargs="+",
        action="extend",
        metavar="STATE",
        help="or COLUMN=VALUE; if Gaussian, also a log to go on from; default: as in the logs",
    )


def add_objective(parser: ArgumentParser) -> None:
    add_horizon(parser)
    parser.add_argument(
        "--reward",
        dest="reward_table",
        metavar="TABLE",
        help="rewards or costs, the log's column of them, or a number such as 1.0 for each step",
    )
    parser.add_argument("--discount", type=float, help="the factor on each later step's reward")


def add_run(parser: ArgumentParser, takes_several: bool = False) -> None:
    group = parser.add_argument_group("the policy, and where it runs")
    if takes_several:
        group.add_argument(
            "--policy", nargs="+", action="extend", metavar="[NAME=]TABLE", help=_POLICY_FORMS
        )
    else:
        group.add_argument("--policy", metavar="TABLE", help=_POLICY_FORMS)
    group.add_argument("--otherwise", metavar="TABLE", help="for the rows that it leaves out")
    group.add_argument(
        "--given",
        nargs="+",
        action="extend",
        metavar="COVARIATE=VALUE",
        help="factored: its value in every start, or comma-separated values for the steps",
    )
    group.add_argument(
        "--reference", nargs="+", metavar="X", help="Gaussian: a number for each output, or a table"
    )
    group.add_argument(
        "--disturbance",
        nargs="+",
        metavar="X",
        help="Gaussian: a number for each, or a table with columns named for them or for inputs",
    )
    group.add_argument(
        "--limits",
        nargs="+",
        type=float,
        metavar="X",
        help="Gaussian: LOW HIGH, once or for each input",
    )


def add_forecast(parser: ArgumentParser, takes_several: bool = False) -> None:
    add_run(parser, takes_several)
    group = parser.add_argument_group("the forecast")
    group.add_argument("--baseline", metavar="TABLE", help="a policy to compare with, or 'logged'")
    group.add_argument(
        "--until",
        nargs="+",
        action="extend",
        metavar="STATE",
        help="or COLUMN=LABEL,...: where an episode stops",
    )
    if not takes_several:
        group.add_argument(
            "--gamma", type=float, help="discrete: add bounds for a hidden cause of this strength"
        )
    group.add_argument(
        "--bootstrap", type=int, metavar="N", help="discrete: refits, for a second interval"
    )
    group.add_argument("--episodes", type=int, metavar="N", help="factored: how many to simulate")
    for keyword in _COSTS:
        group.add_argument(
            flag_of(keyword),
            nargs="+",
            type=float,
            metavar="X",
            help="Gaussian: one number, or one for each channel",
        )


def add_plan(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("planning")
    direction = group.add_mutually_exclusive_group()
    direction.add_argument("--minimise", action="store_const", const=True, help="less is better")
    direction.add_argument(
        "--maximise",
        action="store_const",
        const=False,
        dest="minimise",
        help="more is better; the default for a column named reward",
    )
    group.add_argument("--allowed", metavar="TABLE", help="the actions that each state may take")
    group.add_argument("--caution", type=float, help="default: 1; 0 is plain dynamic programming")
    group.add_argument(
        "--budget",
        nargs="+",
        action="extend",
        metavar="ACTION=USES",
        help="the most uses an episode; join actions with commas for a limit that they share",
    )


def stated_encoding(arguments: Namespace) -> str | None:
    """Of the tables. Where the command also reads a log, the flag is that log's."""
    reads_log = stated(arguments, "observation", "logs")
    return (
        table_encoding(vars(arguments)) if arguments.encoding and reads_log else arguments.encoding
    )


def _with_table_files(keywords: dict[str, Any], arguments: Namespace) -> dict[str, Any]:
    encoding = stated_encoding(arguments)
    if encoding is None:
        return keywords
    as_file = partial(as_table_file, encoding=encoding)
    return converted(keywords, dict.fromkeys(("reward", *TABLE_KEYWORDS), as_file))


def run_keywords(arguments: Namespace, model: Model[Any, Any]) -> dict[str, Any]:
    """Those that `simulate` and `what_if` share."""
    keywords = stated(arguments, "horizon", "seed", "initial", *RUN_KEYWORDS) | running(arguments)
    keywords["policy"] = arguments.policy or (LOGGED if model._has_choice else None)
    converters: dict[str, Callable[[Any], Any]] = {
        "policy": _plan_if_saved,
        "initial": _initial,
        "given": _given,
        "reference": _numbers_or_table,
        "disturbance": _numbers_or_table,
        "limits": _limits,
    }
    return _with_table_files(converted(keywords, converters), arguments)


def objective_keywords(arguments: Namespace) -> dict[str, Any]:
    """Those that a forecast and a plan share."""
    keywords = converted(stated(arguments, "horizon", "discount", "initial"), {"initial": _initial})
    if arguments.reward_table is not None:
        keywords["reward"] = _number_or_table(arguments.reward_table)
    return _with_table_files(keywords, arguments)


def forecast_keywords(arguments: Namespace, model: Model[Any, Any]) -> dict[str, Any]:
    keywords = run_keywords(arguments, model) | objective_keywords(arguments)
    costs = {keyword: np.squeeze(values) for keyword, values in stated(arguments, *_COSTS).items()}
    converters = {"baseline": _plan_if_saved, "until": _until}
    further = converted(stated(arguments, *FORECAST_KEYWORDS), converters)
    return keywords | _with_table_files(further, arguments) | costs


def named_policies(words: list[str]) -> dict[str, str]:
    """One with no name is called by its file's name, or else by itself."""
    policies: dict[str, str] = {}
    for word in words:
        name, sign, policy = word.partition("=")
        if os.path.exists(word):
            name, policy = Path(word).stem, word
        elif not sign or name in _CONTROLLERS:
            name = policy = word
        if name in policies:
            raise InputError(f"Two policies are called {name!r}. Name each, as in never=0.")
        policies[name] = policy
    return policies


def comparison_keywords(
    arguments: Namespace, model: Model[Any, Any], policies: dict[str, str]
) -> dict[str, Any]:
    each = {
        name: forecast_keywords(Namespace(**vars(arguments) | {"policy": word}), model)
        for name, word in policies.items()
    }
    stated_policies = {name: keywords.pop("policy") for name, keywords in each.items()}
    keywords = next(iter(each.values())) | {"policies": stated_policies}
    if arguments.baseline in policies:
        keywords["baseline"] = arguments.baseline
    return keywords


def plan_keywords(arguments: Namespace) -> dict[str, Any]:
    keywords = converted(stated(arguments, "seed", *PLAN_KEYWORDS), {"budget": _budget})
    return (
        objective_keywords(arguments) | _with_table_files(keywords, arguments) | running(arguments)
    )


def _number_or_table(word: str) -> Any:
    return word if os.path.exists(word) else identity(word)


def _budget(words: list[str]) -> dict[str, Any]:
    limits = assignments(words, "--budget", "service=2")
    return {action: identity(limit) for action, limit in limits.items()}


def _plan_if_saved(word: Any) -> Any:
    if not isinstance(word, str) or not is_archive(word):
        return word
    saved = load(word)
    if not isinstance(saved, Plan):
        raise InputError(f"{word} holds a model, which is no policy. Give a plan or a table.")
    return saved


def _initial(words: list[str]) -> Any:
    if all("=" in word[1:] for word in words):
        return assignments(words, "--initial", "status=0")
    return words[0] if len(words) == 1 else tuple(words)


def _until(words: list[str]) -> Any:
    if all("=" in word[1:] for word in words):
        return lists_by_name(words, "--until", "status=failed")
    return words


def _given(words: list[str]) -> dict[str, Any]:
    """A label may hold a comma, so only numbers make a list."""
    values: dict[str, Any] = assignments(words, "--given", "age=30")
    for name, text in values.items():
        parts = text.split(",")
        if len(parts) > 1 and not any(isinstance(identity(part), str) for part in parts):
            values[name] = parts
    return values


def _numbers_or_table(words: list[str]) -> Any:
    try:
        return np.squeeze(list(map(float, words)))
    except ValueError:
        if len(words) > 1:
            raise InputError(f"Give numbers or one table, not {listing(words)}.") from None
        return words[0]


def _limits(ends: list[float]) -> tuple[Any, Any]:
    if len(ends) % 2:
        raise InputError("--limits takes LOW HIGH, once or for each input.")
    return np.squeeze(ends[::2]), np.squeeze(ends[1::2])
