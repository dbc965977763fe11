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
from mcesid.spaces.space import Spaces
from mcesid.specs.tables import is_table, read_keyed


@dataclass(frozen=True)
class HistoryPolicy:
    """A policy that depends on the whole episode so far.

    `function(observations, actions)` takes the labels of N histories, [N, t + 1] and [N, t], and
    returns N actions or probabilities [N, A].
    """

    function: Callable[[Any, Any], Any]


Policy = Floats | HistoryPolicy


def as_policy(
    spaces: Spaces, policy: Any, name: str = "policy", steps: int | None = None
) -> Policy:
    """Rows of terminal states are zero. A time-varying policy must last for `steps`."""
    if isinstance(policy, HistoryPolicy):
        return policy
    table = _unchecked(spaces, policy, name)
    if steps is not None and 1 < len(table) < steps:
        raise InputError(
            f"{name} varies over {len(table)} steps, but {steps} are needed. Extend it, or "
            "shorten the horizon."
        )
    table = table[:steps]
    table[:, spaces.terminal] = 0.0

    def place(index: tuple[int, ...]) -> str:
        step = f" at step {index[0]}" if len(table) > 1 else ""
        return f"{name}'s row {index[1]} (state {spaces.states.label(index[1])!r}){step}"

    return normalised(table, place, ~spaces.terminal)


def after_histories(spaces: Spaces, policy: HistoryPolicy, observed: Ints, taken: Ints) -> Floats:
    """Probabilities [N, A] after histories of state and action indices."""
    result = policy.function(spaces.states.values(observed), spaces.actions.values(taken))
    rows = _rows(spaces, result, len(observed), "A history policy")
    return normalised(rows, lambda index: f"A history policy's row {index[0]}")


def _unchecked(spaces: Spaces, policy: Any, name: str) -> Floats:
    states, actions = len(spaces.states), len(spaces.actions)
    if is_table(policy):
        keyed = read_keyed(policy, spaces.states, spaces.actions, name, is_policy=True)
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
            table[0, spaces.states.index(state)] = _row(spaces, choice, name)
        return table
    if callable(policy):
        return _from_function(spaces, policy, name)
    shape = shape_of(policy)
    if shape[-2:] == (states, actions) and len(shape) <= 3 and 0 not in shape:
        return as_floats(policy, name).reshape(-1, states, actions)
    if shape == ((states,) if spaces.actions.width == 1 else (states, spaces.actions.width)):
        return _choices(spaces, policy)[None]
    raise InputError(
        f"{name} has shape {shape}; it must be {(states, actions)}, (steps, {states}, "
        f"{actions}), an action for each state, a mapping, a function or a table."
    )


def _choices(spaces: Spaces, labels: Any) -> Floats:
    codes, distinct = pd.factorize(pd.Series(list(map(plain, labels))), use_na_sentinel=False)
    return np.eye(len(spaces.actions))[spaces.actions.indices(distinct)[codes]]


def _row(spaces: Spaces, choice: Any, name: str) -> Floats:
    row = np.zeros(len(spaces.actions))
    if isinstance(choice, Mapping):
        row[spaces.actions.indices(choice)] = as_floats(list(choice.values()), name)
    elif np.ndim(choice) == 0 or (isinstance(choice, tuple) and spaces.actions.find(choice) >= 0):
        row[spaces.actions.index(choice)] = 1.0
    elif np.shape(choice) == row.shape:
        row[:] = as_floats(choice, name)
    else:
        raise InputError(
            f"{name} gives shape {np.shape(choice)} for a state; it must give an action, or "
            f"probabilities of shape {row.shape}."
        )
    return row


def _rows(spaces: Spaces, result: Any, count: int, name: str) -> Floats:
    """What a vectorised function returned for `count` states or histories."""
    if isinstance(result, tuple) and len(result) == spaces.actions.width > 1:
        return _choices(spaces, zip(*(np.broadcast_to(c, count) for c in result), strict=True))
    result = np.asarray(result)
    if result.shape == (count, len(spaces.actions)):
        return as_floats(result, name)
    could_be_row = result.dtype.kind == "f" and result.shape == (len(spaces.actions),)
    if result.shape == (count,) and not (could_be_row and (result % 1).any()):
        return _choices(spaces, result.tolist())
    return np.tile(_row(spaces, result.tolist(), name), (count, 1))


def _from_function(spaces: Spaces, function: Callable[[Any], Any], name: str) -> Floats:
    table = np.zeros((1, len(spaces.states), len(spaces.actions)))
    live = np.flatnonzero(~spaces.terminal)
    everywhere = np.arange(len(spaces.states))
    try:
        table[0] = _rows(spaces, function(spaces.states.values(everywhere)), len(everywhere), name)
    except (TypeError, ValueError, KeyError, AttributeError):
        # Not vectorised, such as `lambda s: 1 if s > 3 else 0`.
        table[0, live] = [_row(spaces, function(spaces.states.label(s)), name) for s in live]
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
