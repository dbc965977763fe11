"""Rewards as users give them."""

import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mcesid.base.arrays import Floats, Ints
from mcesid.base.checks import as_floats, require_finite, require_memory
from mcesid.base.errors import InputError, warn
from mcesid.base.files import PathLike
from mcesid.base.pickling import Fields
from mcesid.logs.segments import ENDED
from mcesid.spaces.space import Axis, Space, Spaces
from mcesid.specs import functions
from mcesid.specs.labelled import Labelled, aligned_items, amounts_in, keys_in
from mcesid.specs.table_roles import TableKind
from mcesid.specs.tables import Keyed, is_table, read_keyed


@dataclass(frozen=True, eq=False)
class SeparableReward(Fields):
    """r(o, a, o') = for_row[o, a] + on_arrival[o']."""

    for_row: Floats
    on_arrival: Floats
    on_ending: Floats | None = (
        None  # [S, A, outcomes]: in place of both, where a step ends the episode
    )

    def at(self, rows: Ints, next_states: Ints) -> Floats:
        return self.for_row.ravel()[rows] + self.on_arrival[next_states]


@dataclass(frozen=True)
class PairwiseReward:
    """A reward that needs the row and the next state together."""

    states: Space
    actions: Space
    source: Floats | functions.TransitionFunction
    on_ending: Floats | None = None

    def at(self, rows: Ints, next_states: Ints) -> Floats:
        o, a = np.divmod(rows, len(self.actions))
        if isinstance(self.source, np.ndarray):
            return self.source[o, a, next_states]
        return _evaluate(
            self.source, [(self.states, o), (self.actions, a), (self.states, next_states)]
        )


Reward = SeparableReward | PairwiseReward
RewardLike = ArrayLike | Mapping[Any, Any] | Callable[..., Any] | pd.DataFrame | PathLike
"""What a step pays: an array, a mapping, a table or its path, or a function of the state, the
action and the next state. The page "What if" says when each is paid."""

# What an optional second or third parameter must be called, to be given the action or next state.
_PARAMETER_NAMES = (
    {"a", "act", "action", "u"},
    {"n", "nxt", "next", "next_state", "next_observation", "s2", "o2", "s_next", "next_s"},
)


def paid_on_ending(reward: Reward, rows: Ints, actions: int) -> Floats:
    """[rows, outcomes or 1]. Unless the reward knows of endings, it sees one as staying put."""
    if reward.on_ending is None:
        return reward.at(rows, rows // actions)[:, None]
    return reward.on_ending[np.divmod(rows, actions)]


def _evaluate(function: Any, arguments: functions.Arguments) -> Floats:
    if len(arguments[0][1]) == 0:
        return np.zeros(0)
    values = functions.tabulate(function, arguments, functions.NUMBER, "The reward function")
    require_finite(values, "The reward function's result")
    return values


def _for_states(values: Floats, spaces: Spaces) -> SeparableReward:
    """A state pays for each step that begins in it, and a terminal state once, on arrival."""
    return SeparableReward(
        np.repeat(values[:, None], len(spaces.actions), axis=1), values * spaces.terminal
    )


def _arity(function: Any, spaces: Spaces) -> int:
    """How many of (state, action, next state) it takes.

    A parameter with a default may be a constant, as in `lambda s, cost=cost`, so its name decides.
    """
    try:
        every = inspect.signature(getattr(function, "pyfunc", function)).parameters.values()
    except ValueError:  # a built-in, such as abs
        return 1
    parameters = [own for own in every if own.kind <= own.POSITIONAL_OR_KEYWORD]
    arity = sum(own.default is own.empty for own in parameters) or min(len(parameters), 1) or 3
    for own, names, space in list(
        zip(parameters[1:], _PARAMETER_NAMES, (spaces.actions, spaces.states), strict=False)
    )[arity - 1 :]:
        prefix = "next_" * (space is spaces.states)
        if own.name.lower() not in {*names, *(prefix + name.lower() for name in space.names)}:
            if own.default is None or (np.isscalar(own.default) and space.find(own.default) >= 0):
                warn(
                    f"The reward function's parameter {own.name!r} keeps its default. Remove the "
                    f"default to be given the {prefix.replace('_', ' ')}{space.role}, or put it "
                    "after a * to say that it is a constant."
                )
            break
        arity += 1
    return min(arity, 3)


def _from_function(function: Any, spaces: Spaces) -> Reward:
    states, actions = spaces.states, spaces.actions
    given = [states, actions, states][: _arity(function, spaces)]
    functions.warn_of_bin_numbers(function, given, "The reward function")
    everywhere, shape = np.arange(len(states)), (len(states), len(actions))
    if len(given) == 1:
        return _for_states(_evaluate(function, [(states, everywhere)]), spaces)
    uses = functions.arguments_read(function, given) if len(given) == 3 else (True, True, False)
    if not uses[2]:
        o, a = np.divmod(np.arange(math.prod(shape)), len(actions))
        for_row = _evaluate(function, list(zip(given, (o, a, o), strict=False)))
        return SeparableReward(for_row.reshape(shape), np.zeros(len(states)))
    if not (uses[0] or uses[1]):
        arguments = list(zip(given, (everywhere, 0 * everywhere, everywhere), strict=True))
        return SeparableReward(np.zeros(shape), _evaluate(function, arguments))
    return PairwiseReward(states, actions, function)


def _roles(spaces: Spaces) -> dict[str, Space]:
    roles = {"state": spaces.states, "action": spaces.actions, "next": spaces.states}
    return roles | {"outcome": Space("outcome", (Axis(spaces.outcomes or [ENDED]),))}


def _from_labelled(reward: Labelled, spaces: Spaces) -> Reward:
    """Keyed by state, by action or by outcome, or by a state and an action together."""
    items = list(reward.items())
    if any(isinstance(value, Mapping | pd.Series) for _, value in items):
        positions, rows = aligned_items(reward, spaces.states)
        for_row = np.zeros((len(spaces.states), len(spaces.actions)))
        np.add.at(for_row, positions, [amounts_in(own, spaces.actions, "reward") for own in rows])
        return as_reward(for_row, spaces)
    values, roles = as_floats([value for _, value in items], "reward"), _roles(spaces)
    require_finite(values, "reward")
    if values.ndim != 1 or not items:
        raise InputError("reward must give one number for each of its labels.")
    if isinstance(reward, pd.Series) and any(reward.index.names):
        return as_reward(reward.to_frame("reward"), spaces)
    for role in ("state", "action", "outcome"):
        if (found := keys_in(reward, roles[role])) is not None:
            return _from_keyed(Keyed({role: found}, values), spaces)
    labels: list[Any] = [key for key, _ in items]
    if spaces.states.find(labels[0]) < 0 and all(
        isinstance(key, tuple) and len(key) == len(labels[0]) <= 3 for key in labels
    ):
        parts = zip(roles.items(), zip(*labels, strict=True), strict=False)
        return _from_keyed(
            Keyed({role: space.indices(own) for (role, space), own in parts}, values), spaces
        )
    return _from_keyed(Keyed({"state": spaces.states.indices(labels)}, values), spaces)


def _from_keyed(keyed: Keyed, spaces: Spaces) -> Reward:
    """Rows add up, and what no row names pays nothing."""
    states, actions, roles = len(spaces.states), len(spaces.actions), _roles(spaces)
    if {"next", "outcome"} <= set(keyed.keys):
        raise InputError(
            "A step has a next state or an outcome, never both. Key the reward by one."
        )
    last = "outcome" if "outcome" in keyed.keys else "next"
    shape = [len(roles[role]) if role in keyed.keys else 1 for role in ("state", "action", last)]
    require_memory(8 * math.prod(shape), "A reward for every transition", "Give it as a function.")
    amounts, values = np.zeros(shape), np.asarray(keyed.values)
    np.add.at(
        amounts,
        tuple(
            keyed.keys.get(role, np.zeros(len(values), int)) for role in ("state", "action", last)
        ),
        values,
    )
    nothing = np.zeros((states, actions))
    if last == "outcome":
        return SeparableReward(nothing, np.zeros(states), amounts + nothing[..., None])
    if set(keyed.keys) == {"state"}:
        return _for_states(amounts.ravel(), spaces)
    if set(keyed.keys) == {"next"}:
        return SeparableReward(nothing, amounts.ravel())
    if "next" not in keyed.keys:
        return SeparableReward(amounts[..., 0] + nothing, np.zeros(states))
    whole = np.broadcast_to(amounts, (states, actions, states))
    return PairwiseReward(spaces.states, spaces.actions, whole)


def _from_cube(values: Floats, spaces: Spaces) -> Reward:
    """As a sum of a row's part and a next state's if it is one, which is far cheaper."""
    on_arrival, rounding = values[0, 0] - values[0, 0, 0], 1e-14 * max(values.max(), -values.min())
    if all(np.allclose(own, own[:, :1] + on_arrival, rtol=0, atol=rounding) for own in values):
        return SeparableReward(values[..., 0].copy(), on_arrival)
    return PairwiseReward(spaces.states, spaces.actions, values)


def as_reward(reward: Any, spaces: Spaces) -> Reward:
    if is_table(reward):
        kind = TableKind("The reward table", _roles(spaces), ("reward", "cost", "amount", "value"))
        return _from_keyed(read_keyed(reward, kind), spaces)
    if isinstance(reward, Mapping | pd.Series):
        return _from_labelled(reward, spaces)
    if callable(reward):
        return _from_function(reward, spaces)
    states, actions = len(spaces.states), len(spaces.actions)
    values = as_floats(reward, "reward")
    require_finite(values, "reward")
    if values.shape == (states,):
        return _for_states(values, spaces)
    if values.shape == (states, actions):
        return SeparableReward(values, np.zeros(states))
    if values.shape == (states, actions, states):
        return _from_cube(values, spaces)
    raise InputError(
        f"reward has shape {values.shape}; it must be {(states,)}, {(states, actions)}, "
        f"{(states, actions, states)} or a function."
    )
