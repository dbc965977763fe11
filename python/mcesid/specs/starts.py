"""Where episodes begin."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from mcesid.base.arrays import Floats, ratio
from mcesid.base.checks import as_floats
from mcesid.base.errors import InputError
from mcesid.spaces.space import Spaces
from mcesid.specs.policies import normalised


def as_start(spaces: Spaces, initial: Any, name: str = "initial") -> Floats:
    """From probabilities [S], a mapping from state to probability, or one state.

    None is uniform over the states that are not terminal.
    """
    size = len(spaces.states)
    if initial is None:
        weights = ratio(~spaces.terminal, (~spaces.terminal).sum(), 1 / size)
    elif isinstance(initial, Mapping | pd.Series):
        pairs = dict(initial.items())
        weights = np.zeros(size)
        weights[spaces.states.indices(pairs)] = as_floats(list(pairs.values()), name)
    elif np.isscalar(initial) or (isinstance(initial, tuple) and spaces.states.find(initial) >= 0):
        weights = np.zeros(size)
        weights[spaces.states.index(initial)] = 1.0
    else:
        weights = as_floats(initial, name)
    if weights.shape != (size,):
        raise InputError(f"{name} has shape {weights.shape}; it must be {(size,)}, or a state.")
    return normalised(weights, lambda _: name)
