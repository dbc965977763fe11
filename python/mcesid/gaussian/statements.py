"""A question's controllers and signals, which may be written as text or given as files."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from mcesid.base.arrays import Floats
from mcesid.base.errors import InputError, listing
from mcesid.base.extras import require
from mcesid.gaussian.controllers import PID
from mcesid.gaussian.loop_setup import LoopSetup, loop_setup
from mcesid.gaussian.model_data import GaussianData
from mcesid.gaussian.policy import LinearPolicy
from mcesid.gaussian.signals import Channels
from mcesid.logs.read.cells import read_numbers
from mcesid.logs.read.roles import NAMES_OF_TIME
from mcesid.logs.read.table import FileOptions, Table, read_table
from mcesid.logs.reading import read_like
from mcesid.spaces.labels import fold_name
from mcesid.specs.channels import in_channel_order
from mcesid.specs.policies import is_logged
from mcesid.specs.question import Question
from mcesid.specs.tables import TableFile


def loop_setups(data: GaussianData, question: Question) -> list[LoopSetup]:
    """The first policy decides the horizon of all."""
    scenario, channels = question.scenario, data.channels
    reference = 0.0 if scenario.reference is None else scenario.reference
    reference = _signal(reference, channels.outputs, (), "reference")
    disturbance = _signal(scenario.disturbance, (), channels.exogenous, "disturbance")
    initial = scenario.initial
    if isinstance(initial, str | os.PathLike) and os.path.isfile(initial):
        initial = read_like(data.reading, initial, {})
    horizon, setups = scenario.horizon, []
    for policy in question.policies.values():
        setup = loop_setup(
            data,
            _policy(policy, channels),
            horizon,
            scenario.default_horizon,
            initial,
            reference,
            disturbance,
            scenario.limits,
        )
        setups.append(setup)
        horizon = setup.steps
    return setups


def _policy(stated: Any, channels: Channels) -> Any:
    if is_logged(stated) or not isinstance(stated, str | os.PathLike):
        return stated
    kind, sign, text = str(stated).partition("=")
    if sign and kind in ("pid", "tf") and not os.path.exists(stated):
        return _written_controller(kind, text)
    if not os.path.exists(stated):
        raise InputError(
            f"There is no file {str(stated)!r}. Give a policy: a sequence of inputs or its table, "
            "'logged', a gaussian.LinearPolicy, a gaussian.PID or a discrete python-control system."
        )
    return _tabled_policy(stated, channels)


def _written_controller(kind: str, text: str) -> Any:
    try:
        lists = [[float(word) for word in part.split(",")] for part in text.split("/")]
    except ValueError:
        lists = []
    if kind == "pid" and len(lists) == 1 and len(lists[0]) <= 3:
        return PID(*lists[0])
    if kind == "tf" and len(lists) == 2 and any(lists[1]):
        return require("control", "control").tf(*lists, True)
    raise InputError(
        f"Cannot read the controller {kind}={text}. Write pid=KP,KI,KD, or a numerator and a "
        "denominator in falling powers of z, such as tf=2,-1.8/1,-1."
    )


def _opened(path: Any, names: Sequence[str]) -> tuple[Table, list[str]]:
    """Also its titles, with a channel's in the model's spelling, and without any of time."""
    encoding = path.encoding if isinstance(path, TableFile) else FileOptions.encoding
    table = read_table(path, names, FileOptions(encoding=encoding), [])
    spelling = {fold_name(name): name for name in names}
    titles = [spelling.get(fold_name(title), str(title)) for title in table.frame.columns]
    return table, [
        title for title in titles if title in names or fold_name(title) not in {"", *NAMES_OF_TIME}
    ]


def _in_order(table: Table, names: Sequence[str], keyword: str) -> Floats:
    """The columns of a table that has no header, or whose model has no names."""
    numbers = pd.DataFrame(
        _numbers(table, range(table.frame.shape[1])), columns=table.frame.columns
    )
    return in_channel_order(numbers, names, keyword)


def _numbers(table: Table, columns: Sequence[str] | range) -> Floats:
    return np.transpose([read_numbers(table, column) for column in columns])


def _tabled_policy(path: Any, channels: Channels) -> Floats | LinearPolicy:
    """Inputs, with a row a step; or gains, with a row an input and a column an output."""
    inputs, outputs = channels.inputs, channels.outputs
    table, titles = _opened(path, channels.names)
    if set(inputs) <= set(titles) <= {*channels.names}:
        return _numbers(table, inputs)
    if set(outputs) <= set(titles):
        unknown = set(titles) - {*outputs, "offset", "variance", "input"}
        if unknown:
            raise InputError(
                f"{path} has the columns {listing(unknown)}. Beside the outputs, give only offset "
                "and variance."
            )
        offset, variance = (
            read_numbers(table, name) if name in titles else np.zeros(())
            for name in ("offset", "variance")
        )
        return LinearPolicy(_numbers(table, outputs), offset, variance)
    if table.frame.shape[1] == len(inputs):
        return _in_order(table, inputs, str(path))
    raise InputError(
        f"{path} has the columns {listing(titles)}. Give just one for each input "
        f"({listing(inputs)}), or for each output's gain ({listing(outputs)})."
    )


def _signal(stated: Any, needed: Sequence[str], optional: Sequence[str], keyword: str) -> Any:
    """As it was given, or the columns of a file by name."""
    if not isinstance(stated, str | os.PathLike):
        return stated
    table, titles = _opened(stated, [*needed, *optional])
    named = [name for name in (*needed, *optional) if name in titles]
    if named and set(needed) <= set(named) == set(titles):
        return dict(zip(named, _numbers(table, named).T, strict=True))
    if not named and table.frame.shape[1] == len(needed):
        return _in_order(table, needed, keyword)
    raise InputError(
        f"{stated} has the columns {listing(titles)}. For {keyword}, name them from "
        f"{listing([*needed, *optional])}."
    )
