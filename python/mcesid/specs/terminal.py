"""The states that a user says end an episode."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from mcesid.base.arrays import Bools
from mcesid.base.errors import InputError
from mcesid.logs.read.keywords import as_list
from mcesid.spaces.space import Space
from mcesid.specs.functions import RowFunction
from mcesid.specs.grid import Grid
from mcesid.specs.labelled import amounts_in
from mcesid.specs.results import Numbers


def declared_terminal(states: Space, terminal: Any) -> Bools:
    """From state labels, a boolean mask, a function of the state, or {column: labels}."""
    mask = np.zeros(len(states), dtype=bool)
    if callable(terminal):
        grid = Grid.of_spaces(states, Space.of_size("action", 1))
        function = RowFunction(terminal, grid, "terminal", labels=1)
        every_state = grid.at_states(np.arange(len(states)))
        answers = function(every_state, Numbers())
        if not np.isin(answers, [0, 1]).all():
            raise InputError("terminal must return true or false for each state.")
        return answers.astype(bool)
    if isinstance(terminal, Mapping):
        for column, labels in terminal.items():
            axis, levels = states.levels(states.axis_named(column))
            mask |= np.isin(levels, Space("state", (axis,)).indices(as_list(labels)))
        return mask
    if isinstance(terminal, pd.Series) and terminal.dtype.kind == "b":
        return amounts_in(terminal, states, "terminal") > 0
    if isinstance(terminal, np.ndarray) and (terminal.dtype, terminal.shape) == (bool, mask.shape):
        return terminal.copy()
    is_single_label = isinstance(terminal, tuple) and states.find(terminal) >= 0
    mask[states.indices([terminal] if is_single_label else as_list(terminal))] = True
    return mask
