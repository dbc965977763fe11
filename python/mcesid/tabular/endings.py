"""Where episodes end: at terminal states, or by chance at states that others pass through."""

from typing import Any

import numpy as np

from mcesid.base.arrays import Bools, Floats, ratio, totals
from mcesid.logs.read.keywords import as_list
from mcesid.spaces.space import Space
from mcesid.tabular.record import Record

# Imagined observations that pull a thinly seen rate toward a broader one.
_PRIOR_ENDINGS = 0.5
_PRIOR_ARRIVALS = 2.0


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


def terminal_states(record: Record, terminal: Any) -> Bools:
    """As declared, or else the states that ended an episode and that no episode went on from."""
    if terminal is not None:
        return declared_terminal(record.states, terminal)
    mask = np.zeros(len(record.states), dtype=bool)
    mask[record.last_state[record.terminated]] = True
    mask[record.source] = False
    return mask


def survival(record: Record, terminal: Bools, by_action: bool) -> Floats:
    """[actions or 1, S]: the chance that an episode goes on after arriving at a state."""
    states, actions = len(record.states), len(record.actions)
    could_go_on = ~terminal[record.next]
    ends = record.terminated[record.run] & (record.position == record.lengths[record.run] - 1)
    keys = record.action * states + record.next
    arrivals, endings = (
        totals(keys, record.count * mask, actions * states).reshape(actions, states)
        for mask in (could_go_on, could_go_on & ends)
    )
    if not by_action or not endings.any():
        hazard = endings.sum(axis=0, keepdims=True) / (arrivals.sum(axis=0) + _PRIOR_ENDINGS)
    else:
        action_rate = ratio(endings.sum(axis=1), arrivals.sum(axis=1))
        state_risk = (endings.sum(axis=0) + _PRIOR_ENDINGS) / (
            action_rate @ arrivals + _PRIOR_ENDINGS
        )
        prior = np.minimum(np.outer(action_rate, state_risk), 1.0)
        hazard = (endings + _PRIOR_ARRIVALS * prior) / (arrivals + _PRIOR_ARRIVALS)
    chances: Floats = (1.0 - hazard) * ~terminal
    return chances
