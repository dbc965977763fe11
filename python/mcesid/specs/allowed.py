"""Which actions a plan may take in each state."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mcesid.base.arrays import Bools
from mcesid.base.checks import as_floats
from mcesid.base.errors import InputError
from mcesid.base.files import PathLike
from mcesid.logs.read.keywords import as_list
from mcesid.spaces.space import Spaces
from mcesid.specs.functions import RowFunction
from mcesid.specs.grid import Grid
from mcesid.specs.labelled import aligned_items
from mcesid.specs.results import Numbers
from mcesid.specs.table_roles import TableKind
from mcesid.specs.tables import is_table, read_keyed

AllowedLike = ArrayLike | Mapping[Any, Any] | Callable[[Any, Any], Any] | pd.DataFrame | PathLike
"""The actions that a plan may take: a mask `[S, A]`, a function of the state and the action, a
table of pairs, or a mapping from each state to its actions."""


def as_allowed(allowed: Any, spaces: Spaces) -> Bools:
    """[S, A], from a mask, a function of (state, action), a table of pairs, or {state: actions}.

    A state that a table or a mapping does not name may take any action.
    """
    states = spaces.states
    actions = spaces.actions
    mask = np.ones((len(states), len(actions)), dtype=bool)
    if is_table(allowed):
        kind = TableKind(
            "allowed", {"state": states, "action": actions}, ("allowed",), ("state", "action")
        )
        keyed = read_keyed(allowed, kind)
        listed_states = keyed.keys["state"]
        is_allowed = np.ones(len(listed_states), dtype=bool)
        if keyed.values is not None:
            is_allowed = keyed.values != 0
        # A state that is given an action may take only those given. Otherwise the rows forbid.
        mask[listed_states[is_allowed]] = False
        mask[listed_states, keyed.keys["action"]] = is_allowed
    elif isinstance(allowed, Mapping | pd.Series):
        for state, choices in zip(*aligned_items(allowed, states), strict=True):
            is_single_action = isinstance(choices, tuple) and actions.find(choices) >= 0
            listed = [choices] if is_single_action else as_list(choices)
            mask[state] = np.isin(np.arange(len(actions)), actions.indices(listed))
    elif callable(allowed):
        grid = Grid.of(spaces)
        function = RowFunction(allowed, grid, "allowed", labels=2)
        mask = function(grid.every_row(), Numbers()).reshape(mask.shape) != 0
    elif allowed is not None:
        values = as_floats(allowed, "allowed")
        if values.shape not in (mask.shape, mask.shape[1:]) or not np.isin(values, [0, 1]).all():
            raise InputError(
                f"allowed must be a mask of shape {mask.shape}, a table of states and actions, or "
                "a function of the two."
            )
        mask &= values != 0
    return mask
