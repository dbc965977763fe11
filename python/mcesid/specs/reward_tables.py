"""Rewards of enumerated states and actions, from users' arrays, mappings and tables."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mcesid.base.arrays import Bools, Floats, Ints, totals
from mcesid.base.checks import as_floats, require_finite, require_memory, require_squarable
from mcesid.base.errors import InputError
from mcesid.base.pickling import Fields
from mcesid.logs.segments import ENDED
from mcesid.spaces.space import Axis, Space, Spaces
from mcesid.specs.labelled import (
    Labelled,
    aligned_items,
    amounts_in,
    positions_of_keys,
    require_distinct_keys,
)
from mcesid.specs.ranges import EMPTY
from mcesid.specs.table_roles import TableKind
from mcesid.specs.tables import KeyedRows, is_table, read_keyed


@dataclass(frozen=True, eq=False)
class SeparableReward(Fields):
    """r(s, a, s') = for_row[s, a] + on_arrival[s']."""

    for_row: Floats
    on_arrival: Floats
    # [S, A, outcomes]: in place of both, where a step ends the episode.
    on_ending: Floats | None = None
    is_of_state: bool = False  # so that it pays on arrival where an episode stops

    def at(self, rows: Ints, next_states: Ints) -> Floats:
        return self.for_row.ravel()[rows] + self.on_arrival[next_states]


@dataclass(frozen=True, eq=False)
class PairwiseReward:
    """A reward that needs the row and the next state together."""

    source: Floats | Callable[[Ints, Ints], Floats]  # [S, A, S], or a function of the two
    on_ending: Floats | None = None

    def at(self, rows: Ints, next_states: Ints) -> Floats:
        if callable(self.source):
            return self.source(rows, next_states)
        states, actions = np.divmod(rows, self.source.shape[1])
        return self.source[states, actions, next_states]


RewardTable = SeparableReward | PairwiseReward


def paid_on_ending(reward: RewardTable, rows: Ints, actions: int) -> Floats:
    """[rows, outcomes or 1]. Unless the reward knows of endings, it sees one as staying put."""
    if reward.on_ending is None:
        return reward.at(rows, rows // actions)[:, None]
    return reward.on_ending[np.divmod(rows, actions)]


def paid_for(reward: RewardTable, rows: Ints, outcomes: Ints, actions: int) -> Floats:
    """What each row pays for ending with its outcome."""
    by_outcome = paid_on_ending(reward, rows, actions)
    return by_outcome[np.arange(len(rows)), outcomes % by_outcome.shape[1]]


def reads_next_state(reward: RewardTable) -> bool:
    return isinstance(reward, PairwiseReward) or bool(reward.on_arrival.any())


def calls_user(tables: Sequence[RewardTable]) -> bool:
    """Whether a user's function is still called. It may mean something else at a later time."""
    return any(isinstance(table, PairwiseReward) and callable(table.source) for table in tables)


def as_reward_table(reward: Any, spaces: Spaces) -> RewardTable:
    if is_table(reward):
        kind = TableKind("The reward table", _roles(spaces), ("reward", "cost", "amount", "value"))
        return _from_keyed(read_keyed(reward, kind), spaces)
    if isinstance(reward, Mapping | pd.Series):
        return _from_labelled(reward, spaces)
    states, actions = len(spaces.states), len(spaces.actions)
    amounts = as_floats(reward, "reward")
    require_finite(amounts, "reward")
    require_squarable(amounts, "reward")
    if amounts.shape == (states,):
        return _of_states(amounts, spaces)
    if amounts.shape == (states, actions):
        return SeparableReward(amounts, np.zeros(states))
    if amounts.shape == (states, actions, states):
        return _of_transitions(amounts)
    raise InputError(
        f"reward has shape {amounts.shape}; it must be {(states,)}, {(states, actions)}, "
        f"{(states, actions, states)} or a function."
    )


def _of_states(amounts: Floats, spaces: Spaces) -> SeparableReward:
    """A state pays for each step that begins in it, and a terminal state once, on arrival."""
    for_row = np.repeat(amounts[:, None], len(spaces.actions), axis=1)
    return SeparableReward(for_row, amounts * spaces.terminal, is_of_state=True)


def _of_transitions(amounts: Floats) -> RewardTable:
    """As a sum of a row's part and a next state's if it is one, which is far cheaper."""
    on_arrival = amounts[0, 0] - amounts[0, 0, 0]
    rounding = 1e-14 * max(amounts.max(), -amounts.min())
    is_separable = all(
        np.allclose(of_state, of_state[:, :1] + on_arrival, rtol=0, atol=rounding)
        for of_state in amounts
    )
    if is_separable:
        return SeparableReward(amounts[..., 0].copy(), on_arrival)
    return PairwiseReward(amounts)


def _roles(spaces: Spaces) -> dict[str, Space]:
    outcomes = Space("outcome", (Axis(spaces.outcomes or [ENDED]),))
    return {
        "state": spaces.states,
        "action": spaces.actions,
        "next": spaces.states,
        "outcome": outcomes,
    }


def _from_labelled(reward: Labelled, spaces: Spaces) -> RewardTable:
    """Keyed by state, by action or by outcome, or by a state and an action together."""
    labels: list[Any] = [label for label, _ in reward.items()]
    items = [item for _, item in reward.items()]
    if any(isinstance(item, Mapping | pd.Series) for item in items):
        states, by_action = aligned_items(reward, spaces.states)
        for_row = np.zeros((len(spaces.states), len(spaces.actions)))
        for_row[states] = [amounts_in(row, spaces.actions, "reward") for row in by_action]
        _require_whole_scales(states, np.abs(for_row[states]).sum(axis=1), spaces, has_ranges=False)
        return as_reward_table(for_row, spaces)
    amounts = as_floats(items, "reward")
    require_finite(amounts, "reward")
    if amounts.ndim != 1 or not items:
        raise InputError("reward must give one number for each of its labels.")
    if isinstance(reward, pd.Series) and any(reward.index.names):
        return as_reward_table(reward.to_frame("reward"), spaces)
    return _from_keyed(KeyedRows(_keys_of(reward, labels, spaces), amounts), spaces)


def _keys_of(reward: Labelled, labels: list[Any], spaces: Spaces) -> dict[str, Ints]:
    roles = _roles(spaces)
    for role in ("state", "action", "outcome"):
        positions = positions_of_keys(reward, roles[role])
        if positions is not None:
            require_distinct_keys(positions, reward, roles[role])
            return {role: positions}
    are_transitions = all(
        isinstance(label, tuple) and len(label) == len(labels[0]) <= 3 for label in labels
    )
    if are_transitions and spaces.states.find(labels[0]) < 0:
        parts = zip(roles, zip(*labels, strict=True), strict=False)
        return {role: roles[role].indices(part) for role, part in parts}
    return {"state": spaces.states.indices(labels)}


def _require_whole_scales(states: Ints, amounts: Floats, spaces: Spaces, has_ranges: bool) -> None:
    """Refuses amounts that follow most of an ordered column, but leave some of its levels out."""
    space = spaces.states
    sizes = [len(axis) for axis in space.axes]
    live_levels = np.unravel_index(np.flatnonzero(~spaces.terminal), sizes)
    for column, levels in enumerate(np.unravel_index(states, sizes)):
        axis = space.axes[column]
        is_live, is_named = (
            np.bincount(used, minlength=len(axis)) > 0 for used in (live_levels[column], levels)
        )
        sizes_paid = totals(levels, np.abs(amounts), len(axis))[is_live]
        level = _forgotten_level(
            axis, np.flatnonzero(is_live), is_named[is_live], sizes_paid, has_ranges
        )
        if level is not None:
            name = space.names[column] if len(space.names) == len(sizes) else "state"
            raise InputError(
                f"The reward names most levels of {name!r}, but not {axis.text(level)}. Name the "
                "rest too, with 0 if they pay nothing. A range such as `6..` reaches to the end."
            )


def _forgotten_level(
    axis: Axis, levels: Ints, is_named: Bools, paid: Floats, has_ranges: bool
) -> int | None:
    """A goal, a gap between ranges, and a start from nothing are all meant."""
    named, unnamed = np.flatnonzero(is_named), np.flatnonzero(~is_named)
    if len(unnamed) == 0 or len(named) <= len(unnamed):
        return None
    if axis.labels[levels[unnamed[0]]] == EMPTY:
        return int(levels[unnamed[0]])
    if not axis.is_ordered or not np.ptp(paid[named]):
        return None
    is_forgotten = unnamed > named[-1] if has_ranges else unnamed > named[0]
    if paid[named[0]] > paid[named].min() and not has_ranges:
        is_forgotten[:] = True
    return int(levels[unnamed[is_forgotten][0]]) if is_forgotten.any() else None


def _from_keyed(keyed: KeyedRows, spaces: Spaces) -> RewardTable:
    """Ranges that overlap add up, and what no row names pays nothing."""
    keys, roles = keyed.keys, _roles(spaces)
    if {"next", "outcome"} <= set(keys):
        raise InputError(
            "A step has a next state or an outcome, never both. Key the reward by one."
        )
    axes = "state", "action", "outcome" if "outcome" in keys else "next"
    shape = [len(roles[role]) if role in keys else 1 for role in axes]
    require_memory(8 * math.prod(shape), "A reward for every transition", "Give it as a function.")
    listed = np.asarray(keyed.values)
    require_squarable(listed, "reward")
    for role in keys.keys() & {"state", "next"}:
        _require_whole_scales(keys[role], listed, spaces, keyed.has_ranges)
    amounts = np.zeros(shape)
    np.add.at(amounts, tuple(keys.get(role, np.zeros(len(listed), int)) for role in axes), listed)

    states, actions = len(spaces.states), len(spaces.actions)
    nothing = np.zeros((states, actions))
    if "outcome" in keys:
        return SeparableReward(nothing, np.zeros(states), amounts + nothing[..., None])
    if set(keys) == {"state"}:
        return _of_states(amounts.ravel(), spaces)
    if set(keys) == {"next"}:
        return SeparableReward(nothing, amounts.ravel())
    if "next" not in keys:
        return SeparableReward(amounts[..., 0] + nothing, np.zeros(states))
    return PairwiseReward(np.broadcast_to(amounts, (states, actions, states)))
