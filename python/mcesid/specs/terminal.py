"""The states that a user says end an episode."""

from typing import Any

import numpy as np

from mcesid.base.arrays import Bools
from mcesid.logs.read.keywords import as_list
from mcesid.spaces.space import Space


def declared_terminal(states: Space, terminal: Any) -> Bools:
    """From state labels, or a boolean mask."""
    if (
        isinstance(terminal, np.ndarray)
        and terminal.dtype == bool
        and terminal.shape == (len(states),)
    ):
        return terminal.copy()
    is_one_label = isinstance(terminal, tuple) and states.find(terminal) >= 0
    mask = np.zeros(len(states), dtype=bool)
    mask[states.indices([terminal] if is_one_label else as_list(terminal))] = True
    return mask
