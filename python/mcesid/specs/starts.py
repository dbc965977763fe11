"""Where episodes begin."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mcesid.base.arrays import Floats, ratio, totals
from mcesid.base.checks import as_floats
from mcesid.base.errors import InputError
from mcesid.spaces.space import Space, Spaces
from mcesid.specs.actions import normalised
from mcesid.specs.labelled import amounts_in, positions_of_keys
from mcesid.specs.table_roles import TableKind
from mcesid.specs.tables import is_table, read_keyed

StartLike = ArrayLike | Mapping[Any, Any] | pd.DataFrame
"""Where episodes begin: one state, or probabilities as an array, a mapping, a Series or a table."""

UNKNOWN_START = (
    "The logs are transitions that do not follow on from one another, so where episodes start is "
    "unknown. Give initial= (--initial), or read the logs with their episode and step columns."
)


def as_start(spaces: Spaces, initial: Any, name: str = "initial") -> Floats:
    """From probabilities [S], those of some states by label or in a table, or one state.

    One state of a grid may be a mapping from column. None is uniform where states are not terminal.
    """
    states = spaces.states
    size = len(states)
    if _is_state_by_column(initial, states):
        label = tuple(initial[column] for column in states.names)
        initial = label if len(label) > 1 else label[0]
    if initial is None:
        weights = ratio(~spaces.terminal, (~spaces.terminal).sum(), 1 / size)
    elif isinstance(initial, Mapping | pd.Series):
        weights = amounts_in(initial, states, name)
    elif np.isscalar(initial) or (isinstance(initial, tuple) and states.find(initial) >= 0):
        weights = np.zeros(size)
        weights[states.index(initial)] = 1.0
    elif is_table(initial):
        keyed = read_keyed(initial, TableKind(name, {"state": states}, ("probability", "share")))
        weights = totals(keyed.keys["state"], np.asarray(keyed.values), size)
    else:
        weights = as_floats(initial, name)
    if weights.shape != (size,):
        raise InputError(f"{name} has shape {weights.shape}; it must be {(size,)}, or a state.")
    return normalised(weights, lambda _: name)


def _is_state_by_column(initial: Any, states: Space) -> bool:
    """Whether it is a mapping whose keys are the state's columns, and are not themselves states."""
    if not isinstance(initial, Mapping) or not states.names:
        return False
    return set(initial) == set(states.names) and positions_of_keys(initial, states) is None
