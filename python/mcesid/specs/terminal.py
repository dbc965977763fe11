"""The states that a user says end an episode."""

from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from mcesid.base.arrays import Bools
from mcesid.base.errors import InputError
from mcesid.logs.read.keywords import as_list
from mcesid.logs.read.table import Column
from mcesid.spaces.labels import Label
from mcesid.spaces.space import Space
from mcesid.specs.batch import ModelColumns, StepBatch
from mcesid.specs.functions import RowFunction
from mcesid.specs.grid import Grid
from mcesid.specs.labelled import amounts_in
from mcesid.specs.results import Numbers

TerminalLike: TypeAlias = (
    Hashable | Collection[Label] | Callable[[Label], bool] | Mapping[Column, Collection[Label]]
)
"""The states that end an episode: their labels, a boolean mask, a function of the state, or
`{column: labels}` where a state has several columns."""


@dataclass(frozen=True)
class BatchTest:
    """States that the package chose itself, so that they need no reading."""

    holds: Callable[[Any], Bools]


def _answers(function: RowFunction, batch: StepBatch) -> Bools:
    answers = function(batch, Numbers())
    if not np.isin(answers, [0, 1]).all():
        raise InputError(f"{function.name} must return true or false for each state.")
    return answers.astype(bool)


def state_test(columns: ModelColumns, until: Any) -> Callable[[Any], Bools]:
    """For a model that does not list its states, from what `declared_terminal` takes."""
    if isinstance(until, BatchTest):
        return until.holds
    if callable(until):
        return partial(_answers, RowFunction(until, columns, "until", labels=1))
    named = (
        [{name: labels} for name, labels in until.items()]
        if isinstance(until, Mapping)
        else [until]
    )
    masks = []
    for part in named:
        # A table with just that column is keyed by it alone, however many others there are.
        table = pd.DataFrame([dict.fromkeys(part, "..")]) if isinstance(part, dict) else None
        keys = columns.keys_of(table, "until")
        masks.append((keys, declared_terminal(keys.spaces.states, part, "until")))
    return lambda batch: np.any([mask[batch.states_in(keys)] for keys, mask in masks], axis=0)


def declared_terminal(states: Space, terminal: Any, name: str = "terminal") -> Bools:
    """From state labels, a boolean mask, a function of the state, or {column: labels}."""
    mask = np.zeros(len(states), dtype=bool)
    if callable(terminal):
        grid = Grid.of_spaces(states, Space.of_size("action", 1))
        function = RowFunction(terminal, grid, name, labels=1)
        return _answers(function, grid.at_states(np.arange(len(states))))
    if isinstance(terminal, Mapping):
        for column, labels in terminal.items():
            axis, levels = states.levels(states.axis_named(column))
            mask |= np.isin(levels, Space("state", (axis,)).indices(as_list(labels)))
        return mask
    if isinstance(terminal, pd.Series) and terminal.dtype.kind == "b":
        return amounts_in(terminal, states, name) > 0
    if isinstance(terminal, np.ndarray) and (terminal.dtype, terminal.shape) == (bool, mask.shape):
        return terminal.copy()
    is_single_label = isinstance(terminal, tuple) and states.find(terminal) >= 0
    mask[states.indices([terminal] if is_single_label else as_list(terminal))] = True
    return mask
