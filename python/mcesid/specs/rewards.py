"""Rewards as users give them or as the logs show them."""

import inspect
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import lsqr

from mcesid.base.arrays import Floats, Ints
from mcesid.base.checks import as_floats, require_finite, require_memory
from mcesid.base.counting import distinct
from mcesid.base.errors import InputError
from mcesid.base.pickling import Fields
from mcesid.spaces.space import Spaces
from mcesid.specs import functions
from mcesid.specs.tables import is_table, read_keyed
from mcesid.tabular.record import Record


@dataclass(frozen=True, eq=False)
class SeparableReward(Fields):
    """r(o, a, o') = for_row[o, a] + on_arrival[o']."""

    for_row: Floats
    on_arrival: Floats

    def at(self, rows: Ints, next_states: Ints) -> Floats:
        return self.for_row.ravel()[rows] + self.on_arrival[next_states]


@dataclass(frozen=True)
class PairwiseReward:
    """A reward that needs the row and the next state together."""

    spaces: Spaces
    source: Floats | functions.TransitionFunction

    def at(self, rows: Ints, next_states: Ints) -> Floats:
        o, a = np.divmod(rows, len(self.spaces.actions))
        if isinstance(self.source, np.ndarray):
            return self.source[o, a, next_states]
        return _evaluate(self.source, self.spaces, o, a, next_states)


Reward = SeparableReward | PairwiseReward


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


# Additive models of the logged rewards, simplest first.
_REWARD_MODELS = (
    ("action",),
    ("next",),
    ("state",),
    ("action", "next"),
    ("action", "state"),
    ("action", "state", "row"),
    ("action", "state", "next"),
    ("action", "state", "row", "next"),
)
_EXACT_SHARE_OF_VARIANCE = 1e-12


def learn_reward(record: Record) -> SeparableReward | None:
    """Least squares on the additive model with the best generalised cross-validation score."""
    if record.reward is None or np.isnan(record.reward).all():
        return None
    known = ~np.isnan(record.reward)
    states, actions = len(record.states), len(record.actions)
    keys, entry = distinct((record.row * states + record.next)[known])
    rewards, count = record.reward[known], record.count[known]
    weight = np.bincount(entry, count)
    mean = float(np.average(rewards, weights=count))
    centred = np.bincount(entry, count * (rewards - mean)) / weight
    within = float(count @ (rewards - mean - centred[entry]) ** 2)
    exact = _EXACT_SHARE_OF_VARIANCE * float(count @ (rewards - mean) ** 2)
    row, next_states = np.divmod(keys, states)
    groups = {"action": row % actions, "next": next_states, "state": row // actions, "row": row}
    sizes = {"action": actions, "next": states, "state": states, "row": states * actions}

    best_score, effects = np.inf, {}
    for names in _REWARD_MODELS:
        indicators = [
            sparse.csr_array(
                (np.sqrt(weight), groups[name], np.arange(len(keys) + 1)),
                shape=(len(keys), sizes[name]),
            )
            for name in names
        ]
        design = sparse.hstack(indicators, format="csr")
        norms = np.sqrt((design * design).sum(axis=0))
        scale = 1 / np.where(norms > 0, norms, 1.0)
        solution, _, _, residual, *_ = lsqr(
            design * scale, centred * np.sqrt(weight), atol=1e-12, btol=1e-12, iter_lim=500
        )
        spare = 1 - min(np.count_nonzero(norms), len(keys)) / (weight.sum() + 1)
        score = (within + residual**2) / max(spare, 1e-6) ** 2
        if score < best_score:
            bounds = np.cumsum([sizes[name] for name in names])[:-1]
            best_score, effects = (
                score,
                dict(zip(names, np.split(solution * scale, bounds), strict=True)),
            )
        if within + residual**2 <= exact:
            break
    part = {name: effects.get(name, np.zeros(size)) for name, size in sizes.items()}
    for_row = mean + part["row"].reshape(states, actions) + part["state"][:, None] + part["action"]
    return SeparableReward(for_row, part["next"])
