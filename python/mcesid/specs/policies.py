"""Policies in any form that users give them, as arrays [1 or steps, states, actions]."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mcesid.base.arrays import Bools, Floats, Ints, ratio, shape_of
from mcesid.base.checks import ROUNDING, as_floats
from mcesid.base.errors import InputError
from mcesid.spaces.labels import plain
from mcesid.spaces.space import Space
from mcesid.specs.tables import is_table, read_keyed


@dataclass(frozen=True)
class HistoryPolicy:
    """A policy that depends on the whole episode so far.

    `function(observations, actions)` takes the labels of N histories, [N, t + 1] and [N, t], and
    returns N actions or probabilities [N, A].
    """

    function: Callable[[Any, Any], Any]


Policy = Floats | HistoryPolicy


@dataclass(frozen=True)
class Domain:
    """The states and actions that a policy must cover."""

    states: Space
    actions: Space
    terminal: Bools

    def policy(self, policy: Any, name: str = "policy", steps: int | None = None) -> Policy:
        """Rows of terminal states are zero. A time-varying policy must last for `steps`."""
        if isinstance(policy, HistoryPolicy):
            return policy
        table = self._unchecked(policy, name)
        if steps is not None and 1 < len(table) < steps:
            raise InputError(
                f"{name} varies over {len(table)} steps, but {steps} are needed. Extend it, or "
                "shorten the horizon."
            )
        table = table[:steps]
        table[:, self.terminal] = 0.0

        def place(index: tuple[int, ...]) -> str:
            step = f" at step {index[0]}" if len(table) > 1 else ""
            return f"{name}'s row {index[1]} (state {self.states.label(index[1])!r}){step}"

        return normalised(table, place, ~self.terminal)

    def initial(self, initial: Any, name: str = "initial") -> Floats:
        """From probabilities [S], a mapping from state to probability, or one state.

        None is uniform over the states that are not terminal.
        """
        size = len(self.states)
        if initial is None:
            weights = ratio(~self.terminal, (~self.terminal).sum(), 1 / size)
        elif isinstance(initial, Mapping | pd.Series):
            pairs = dict(initial.items())
            weights = np.zeros(size)
            weights[self.states.indices(pairs)] = as_floats(list(pairs.values()), name)
        elif np.isscalar(initial) or (
            isinstance(initial, tuple) and self.states.find(initial) >= 0
        ):
            weights = np.zeros(size)
            weights[self.states.index(initial)] = 1.0
        else:
            weights = as_floats(initial, name)
        if weights.shape != (size,):
            raise InputError(f"{name} has shape {weights.shape}; it must be {(size,)}, or a state.")
        return normalised(weights, lambda _: name)

    def after_histories(self, policy: HistoryPolicy, observed: Ints, taken: Ints) -> Floats:
        """Probabilities [N, A] after histories of state and action indices."""
        result = policy.function(self.states.values(observed), self.actions.values(taken))
        rows = self._rows(result, len(observed), "A history policy")
        return normalised(rows, lambda index: f"A history policy's row {index[0]}")

    def _unchecked(self, policy: Any, name: str) -> Floats:
        states, actions = len(self.states), len(self.actions)
        if is_table(policy):
            keyed = read_keyed(policy, self.states, self.actions, name, is_policy=True)
            table = np.zeros((1, states, actions))
            np.add.at(
                table[0],
                (keyed.keys["state"], keyed.keys["action"]),
                1.0 if keyed.values is None else keyed.values,
            )
            return table
        if isinstance(policy, Mapping | pd.Series):
            table = np.zeros((1, states, actions))
            for state, choice in policy.items():
                table[0, self.states.index(state)] = self._row(choice, name)
            return table
        if callable(policy):
            return self._from_function(policy, name)
        shape = shape_of(policy)
        if shape[-2:] == (states, actions) and len(shape) <= 3 and 0 not in shape:
            return as_floats(policy, name).reshape(-1, states, actions)
        if shape == ((states,) if self.actions.width == 1 else (states, self.actions.width)):
            return self._choices(policy)[None]
        raise InputError(
            f"{name} has shape {shape}; it must be {(states, actions)}, (steps, {states}, "
            f"{actions}), an action for each state, a mapping, a function or a table."
        )

    def _choices(self, labels: Any) -> Floats:
        codes, distinct = pd.factorize(pd.Series(list(map(plain, labels))), use_na_sentinel=False)
        return np.eye(len(self.actions))[self.actions.indices(distinct)[codes]]

    def _row(self, choice: Any, name: str) -> Floats:
        row = np.zeros(len(self.actions))
        if isinstance(choice, Mapping):
            row[self.actions.indices(choice)] = as_floats(list(choice.values()), name)
        elif np.ndim(choice) == 0 or (isinstance(choice, tuple) and self.actions.find(choice) >= 0):
            row[self.actions.index(choice)] = 1.0
        elif np.shape(choice) == row.shape:
            row[:] = as_floats(choice, name)
        else:
            raise InputError(
                f"{name} gives shape {np.shape(choice)} for a state; it must give an action, or "
                f"probabilities of shape {row.shape}."
            )
        return row

    def _rows(self, result: Any, count: int, name: str) -> Floats:
        """What a vectorised function returned for `count` states or histories."""
        if isinstance(result, tuple) and len(result) == self.actions.width > 1:
            return self._choices(zip(*(np.broadcast_to(c, count) for c in result), strict=True))
        result = np.asarray(result)
        if result.shape == (count, len(self.actions)):
            return as_floats(result, name)
        could_be_row = result.dtype.kind == "f" and result.shape == (len(self.actions),)
        if result.shape == (count,) and not (could_be_row and (result % 1).any()):
            return self._choices(result.tolist())
        return np.tile(self._row(result.tolist(), name), (count, 1))

    def _from_function(self, function: Callable[[Any], Any], name: str) -> Floats:
        table = np.zeros((1, len(self.states), len(self.actions)))
        live = np.flatnonzero(~self.terminal)
        everywhere = np.arange(len(self.states))
        try:
            table[0] = self._rows(function(self.states.values(everywhere)), len(everywhere), name)
        except (TypeError, ValueError, KeyError, AttributeError):
            # Not vectorised, such as `lambda s: 1 if s > 3 else 0`.
            table[0, live] = [self._row(function(self.states.label(s)), name) for s in live]
        return table


def normalised(
    rows: Floats, place: Callable[[tuple[int, ...]], str], is_needed: Bools | bool = True
) -> Floats:
    """Distributions along the last axis, made exact if they sum to 1 within rounding."""
    sums = rows.sum(axis=-1)
    is_bad = ~((np.abs(sums - 1) <= ROUNDING) & (rows >= -1e-12).all(axis=-1)) & is_needed
    if is_bad.any():
        index = tuple(np.argwhere(np.atleast_1d(is_bad))[0].tolist())[: sums.ndim]
        fault = (
            "has a negative value"
            if abs(sums[index] - 1) <= ROUNDING
            else f"sums to {sums[index]:g}"
        )
        raise InputError(
            f"{place(index)} {fault}. Give probabilities that are 0 or more and sum to 1."
        )
    return ratio(rows.clip(min=0), sums[..., None])


def at_step(policy: Floats, step: int) -> Floats:
    """[S, A]."""
    row: Floats = policy[step if len(policy) > 1 else 0]
    return row


def markov(policy: Policy) -> Floats:
    if isinstance(policy, HistoryPolicy):
        raise InputError(
            "A policy that depends on history is handled exactly only on the tree of histories. "
            "Use MaxEntProblem(recursion='exact') with a short horizon and no rays, or simulate."
        )
    return policy
