"""Rewards as users give them."""

import inspect
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from mcesid.base.arrays import Floats, Ints
from mcesid.base.checks import as_floats, require_finite, require_memory
from mcesid.base.errors import InputError
from mcesid.base.pickling import Fields
from mcesid.spaces.space import Spaces
from mcesid.specs import functions
from mcesid.specs.tables import is_table, read_keyed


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

    spaces: Spaces
    source: Floats | functions.TransitionFunction
    on_ending: Floats | None = None

    def at(self, rows: Ints, next_states: Ints) -> Floats:
        o, a = np.divmod(rows, len(self.spaces.actions))
        if isinstance(self.source, np.ndarray):
            return self.source[o, a, next_states]
        return _evaluate(self.source, self.spaces, o, a, next_states)


Reward = SeparableReward | PairwiseReward


def paid_on_ending(reward: Reward, rows: Ints, actions: int) -> Floats:
    """[rows, outcomes or 1]. Unless the reward knows of endings, it sees one as staying put."""
    if reward.on_ending is None:
        return reward.at(rows, rows // actions)[:, None]
    return reward.on_ending[np.divmod(rows, actions)]


def _evaluate(function: Any, spaces: Spaces, o: Ints, a: Ints, n: Ints) -> Floats:
    columns = functions.call(function, spaces.states, spaces.actions, o, a, n)
    if len(columns) != 1:
        raise InputError(
            f"The reward function returns {len(columns)} values a transition; return one."
        )
    values = as_floats(np.broadcast_to(columns[0], np.broadcast(o, a, n).shape), "reward")
    require_finite(values, "The reward function's result")
    return values


def _for_states(values: Floats, spaces: Spaces) -> SeparableReward:
    """A state pays for each step that begins in it, and a terminal state once, on arrival."""
    return SeparableReward(
        np.repeat(values[:, None], len(spaces.actions), axis=1), values * spaces.terminal
    )


def _from_function(function: Any, spaces: Spaces) -> Reward:
    parameters = inspect.signature(getattr(function, "pyfunc", function)).parameters.values()
    needed = (
        sum(p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters) or 3
    )

    def of_transition(*labels: Any) -> Any:
        return function(*labels[:needed])

    states, actions = np.arange(len(spaces.states)), np.arange(len(spaces.actions))
    first = np.zeros(1, dtype=np.int64)
    if needed == 1:
        return _for_states(_evaluate(of_transition, spaces, states, first, first), spaces)
    uses = functions.arguments_used(of_transition, spaces.states, spaces.actions)
    if needed == 2 or not uses[2]:
        o, a = np.divmod(np.arange(len(states) * len(actions)), len(actions))
        for_row = _evaluate(of_transition, spaces, o, a, o).reshape(len(states), len(actions))
        return SeparableReward(for_row, np.zeros(len(states)))
    if not (uses[0] or uses[1]):
        on_arrival = _evaluate(of_transition, spaces, first, first, states)
        return SeparableReward(np.zeros((len(states), len(actions))), on_arrival)
    return PairwiseReward(spaces, of_transition)


def _from_table(source: Any, spaces: Spaces) -> Reward:
    """Rows add up, and what no row names pays nothing."""
    keyed = read_keyed(source, spaces.states, spaces.actions, "The reward table", is_policy=False)
    states, actions = len(spaces.states), len(spaces.actions)
    shape = [
        size if role in keyed.keys else 1
        for role, size in (("state", states), ("action", actions), ("next", states))
    ]
    require_memory(8 * math.prod(shape), "A reward for every transition", "Give it as a function.")
    amounts = np.zeros(shape)
    values = np.asarray(keyed.values)
    o, a, n = (
        keyed.keys.get(role, np.zeros(len(values), int)) for role in ("state", "action", "next")
    )
    np.add.at(amounts, (o, a, n), values)
    if set(keyed.keys) == {"state"}:
        return _for_states(amounts.ravel(), spaces)
    if set(keyed.keys) == {"next"}:
        return SeparableReward(np.zeros((states, actions)), amounts.ravel())
    if "next" not in keyed.keys:
        return SeparableReward(
            np.broadcast_to(amounts[..., 0], (states, actions)).copy(), np.zeros(states)
        )
    return PairwiseReward(spaces, np.broadcast_to(amounts, (states, actions, states)))


def as_reward(reward: Any, spaces: Spaces) -> Reward:
    if is_table(reward):
        return _from_table(reward, spaces)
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
        return PairwiseReward(spaces, values)
    raise InputError(
        f"reward has shape {values.shape}; it must be {(states,)}, {(states, actions)}, "
        f"{(states, actions, states)} or a function."
    )
