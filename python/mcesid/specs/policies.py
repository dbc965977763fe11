"""Policies in any form that users give them, as arrays [1 or steps, states, actions]."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mcesid.base.arrays import Bools, Floats, ratio, shape_of
from mcesid.base.checks import ROUNDING, as_floats
from mcesid.base.errors import InputError
from mcesid.base.files import PathLike
from mcesid.spaces.labels import plain
from mcesid.spaces.space import Space, Spaces
from mcesid.specs import functions
from mcesid.specs.labelled import aligned_items, amounts_in, positions_of_index
from mcesid.specs.table_roles import TableKind
from mcesid.specs.tables import is_table, read_keyed


@dataclass(frozen=True)
class HistoryPolicy:
    """A policy that depends on the whole episode so far.

    Args:
        function: It takes the observations `[N, t + 1]` and the actions `[N, t]` of N episodes so
            far, and returns N actions or their probabilities `[N, A]`.
    """

    function: Callable[[Any, Any], Any]


PolicyLike = (
    ArrayLike | Mapping[Any, Any] | Callable[[Any], Any] | pd.DataFrame | PathLike | HistoryPolicy
)
"""Which action to take: one action, an action for each state, probabilities, a table or its path,
or `"logged"` for current practice. The page "What if" shows each form."""


def unchecked_policy(spaces: Spaces, policy: Any, name: str) -> Floats:
    states, actions = spaces.states, spaces.actions
    table = np.zeros((1, len(states), len(actions)))
    if policy is None and len(actions) == 1:
        return table + 1
    if policy is None:
        raise InputError(
            f'There are {len(actions):,} actions to choose from. Give a policy, or "logged".'
        )
    is_file = isinstance(policy, str) and os.path.exists(policy)
    if np.isscalar(policy) and not is_file and actions.find(policy) >= 0:
        return table + _row(actions, policy, name)
    if isinstance(policy, pd.Series) and policy.index.nlevels == states.width + actions.width:
        policy = policy.to_frame("probability")
    if is_table(policy):
        roles = {"state": states, "action": actions}
        keyed = read_keyed(policy, TableKind(name, roles, ("probability", "chance"), tuple(roles)))
        chances = 1.0 if keyed.values is None else keyed.values
        np.add.at(table[0], (keyed.keys["state"], keyed.keys["action"]), chances)
    elif isinstance(policy, Mapping | pd.Series):
        positions, choices = aligned_items(policy, states)
        table[0, positions] = np.reshape(
            [_row(actions, own, name) for own in choices], (-1, len(actions))
        )
    elif callable(policy):
        table[0] = _from_function(spaces, policy, name)
    else:
        return _from_array(spaces, policy, name)
    return table


def _from_array(spaces: Spaces, policy: Any, name: str) -> Floats:
    shape, states, actions = shape_of(policy), len(spaces.states), len(spaces.actions)
    if shape[-2:] == (states, actions) and len(shape) <= 3 and 0 not in shape:
        return as_floats(policy, name).reshape(-1, states, actions)
    if shape == ((states,) if spaces.actions.width == 1 else (states, spaces.actions.width)):
        return _choices(spaces.actions, policy)[None]
    raise InputError(
        f"{name} has shape {shape}; it must be {(states, actions)}, (steps, {states}, "
        f"{actions}), an action for each state, a mapping, a function or a table."
    )


def _choices(actions: Space, labels: Any) -> Floats:
    """A row for each label, which is empty for None or NaN."""
    if not isinstance(labels, np.ndarray) or labels.dtype == object or labels.ndim > 1:
        labels = np.fromiter((own if own is None else plain(own) for own in labels), dtype=object)
    codes, distinct = pd.factorize(labels)
    return np.eye(len(actions) + 1, len(actions))[np.append(actions.indices(distinct), -1)[codes]]


def _row(actions: Space, choice: Any, name: str) -> Floats:
    """One state's probabilities, from an action, probabilities, or nothing."""
    if isinstance(choice, Mapping | pd.Series):
        return amounts_in(choice, actions, name)
    row = np.zeros(len(actions))
    if isinstance(choice, np.ndarray) and choice.ndim == 0:
        choice = choice.item()
    if np.ndim(choice) == 0 or (isinstance(choice, tuple) and actions.find(choice) >= 0):
        if not (np.ndim(choice) == 0 and pd.isna(choice)):
            row[actions.index(choice)] = 1.0
    elif np.shape(choice) in (row.shape, (1, *row.shape)):
        row[:] = as_floats(choice, name)
    else:
        raise InputError(
            f"{name} gives shape {np.shape(choice)} for a state; it must give an action, or "
            f"probabilities of shape {row.shape}."
        )
    return row


def action_rows(actions: Space, result: Any, count: int, name: str) -> Floats:
    """What a vectorised function returned for `count` states or histories."""
    if isinstance(result, tuple) and len(result) == actions.width > 1:
        return _choices(actions, zip(*(np.broadcast_to(c, count) for c in result), strict=True))
    if (
        isinstance(result, pd.DataFrame)
        and (order := positions_of_index(result.columns, actions)) is not None
    ):
        return result.to_numpy(np.float64) @ np.eye(len(actions))[order]
    result = np.asarray(result)
    if result.shape == (count, len(actions)):
        return as_floats(result, name)
    could_be_row = result.dtype.kind == "f" and result.shape == (len(actions),)
    if result.shape == (count,) and not (could_be_row and (result % 1 > 0).any()):
        return _choices(actions, result)
    return np.tile(_row(actions, result.tolist(), name), (count, 1))


def _from_function(spaces: Spaces, function: Callable[[Any], Any], name: str) -> Floats:
    states, actions = spaces.states, spaces.actions
    of_label = cache(partial(_row, actions, name=name))

    def of_one(result: Any) -> Floats:
        if result is None or np.isscalar(result):
            return of_label(result)
        return normalised(_row(actions, result, name), lambda _: "The result")

    functions.warn_of_bin_numbers(function, [states], name)
    form = functions.ResultForm(of_one, partial(action_rows, actions, name=name))
    arguments = [(states, np.arange(len(states)))]
    rows = functions.tabulate(function, arguments, form, name, ~spaces.terminal)
    return rows if rows.ndim == 2 else np.zeros((len(states), len(actions)))  # all are terminal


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
