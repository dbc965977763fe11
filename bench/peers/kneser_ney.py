"""Interpolated modified Kneser-Ney smoothing, as in Chen and Goodman's study of language models."""

import numpy as np

from mcesid.base.arrays import find
from mcesid.logs.transitions import Transitions


class _Level:
    """Discounted counts of the next state in each context, and the mass that the discounts free."""

    def __init__(self, keys: np.ndarray, contexts: int, states: int) -> None:
        self.keys, counts = np.unique(keys, return_counts=True)
        discounts = _discounts(counts)[np.minimum(counts, 3) - 1]
        context = self.keys // states
        totals = np.bincount(context, counts, contexts)
        freed = np.bincount(context, discounts, contexts)
        self._shares = np.append((counts - discounts) / totals[context], 0.0)
        self._back_off = np.where(totals > 0, freed / totals.clip(min=1), 1.0)
        self._states = states

    def probabilities(self, keys: np.ndarray, broader: np.ndarray) -> np.ndarray:
        return self._shares[find(self.keys, keys)] + self._back_off[keys // self._states] * broader


def _discounts(counts: np.ndarray) -> np.ndarray:
    """For a count of 1, of 2, and of 3 or more."""
    with_count = np.bincount(counts, minlength=5)[1:5].clip(min=1)
    base = with_count[0] / (with_count[0] + 2 * with_count[1])
    sizes = np.arange(1, 4)
    return (sizes - (sizes + 1) * base * with_count[1:] / with_count[:-1]).clip(0.05, sizes - 0.05)


class KneserNey:
    """It backs off from the state and the action to the state, to no context, and to a guess."""

    def __init__(self, logs: Transitions) -> None:
        self._states = states = len(logs.states)
        self._actions = actions = len(logs.actions)
        self._by_row = _Level(logs.row * states + logs.next, states * actions, states)
        # A broader level counts the distinct contexts that a next state was seen in.
        rows, next_states = np.divmod(self._by_row.keys, states)
        self._by_state = None
        if actions > 1:
            self._by_state = _Level(rows // actions * states + next_states, states, states)
            next_states = self._by_state.keys % states
        self._overall = _Level(next_states, 1, states)

    def probabilities(self, rows: np.ndarray, next_states: np.ndarray) -> np.ndarray:
        found = self._overall.probabilities(next_states, np.array(1 / self._states))
        if self._by_state is not None:
            links = rows // self._actions * self._states + next_states
            found = self._by_state.probabilities(links, found)
        return self._by_row.probabilities(rows * self._states + next_states, found)

    def matrix(self) -> np.ndarray:
        """[S, A, S]."""
        shape = self._states, self._actions, self._states
        rows, next_states = np.divmod(np.arange(np.prod(shape)), self._states)
        return self.probabilities(rows, next_states).reshape(shape)
