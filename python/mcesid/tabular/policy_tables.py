"""Policies as probabilities [1 or steps, states, actions]."""

from typing import Any

import numpy as np

from mcesid.base.arrays import Floats, Ints
from mcesid.base.errors import InputError
from mcesid.spaces.space import Spaces
from mcesid.specs.policies import HistoryPolicy, action_rows, normalised, unchecked_policy

PolicyTable = Floats | HistoryPolicy


def policy_table(
    spaces: Spaces,
    policy: Any,
    name: str = "policy",
    steps: int | None = None,
    otherwise: Floats | None = None,
) -> PolicyTable:
    """Rows of terminal states are zero. A time-varying policy must last for `steps`.

    `otherwise` covers the states for which the policy gives nothing.
    """
    if isinstance(policy, HistoryPolicy):
        return policy
    table = unchecked_policy(spaces, policy, name)
    if steps is not None and 1 < len(table) < steps:
        raise InputError(
            f"{name} varies over {len(table)} steps, but {steps} are needed. Extend it, or "
            "shorten the horizon."
        )
    table = table[:steps]
    table[:, spaces.terminal] = 0.0
    is_left_out = ~table.any(axis=2) & ~spaces.terminal
    if otherwise is not None:
        table = np.where(is_left_out[..., None], otherwise, table)
    elif is_left_out.any():
        missing = np.flatnonzero(is_left_out.any(axis=0))
        raise InputError(
            f"{name} gives no action for {len(missing):,} of the states, such as "
            f"{spaces.states.text(missing[0])}: its row {missing[0]} sums to 0. Cover them, or "
            'give what_if or simulate otherwise="logged" (--otherwise) for current practice there.'
        )

    def place(index: tuple[int, ...]) -> str:
        step = f" at step {index[0]}" if len(table) > 1 else ""
        return f"{name}'s row {index[1]} (state {spaces.states.text(index[1])}){step}"

    return normalised(table, place, ~spaces.terminal)


def after_histories(spaces: Spaces, policy: HistoryPolicy, observed: Ints, taken: Ints) -> Floats:
    """Probabilities [N, A] after histories of state and action indices."""
    result = policy.function(spaces.states.values(observed), spaces.actions.values(taken))
    rows = action_rows(spaces.actions, result, len(observed), "A history policy")
    return normalised(rows, lambda index: f"A history policy's row {index[0]}")


def at_step(policy: Floats, step: int) -> Floats:
    """[S, A]."""
    row: Floats = policy[step if len(policy) > 1 else 0]
    return row


def markov(policy: PolicyTable) -> Floats:
    if isinstance(policy, HistoryPolicy):
        raise InputError(
            "A policy that depends on history is handled exactly only on the tree of histories. "
            "Use MaxEntProblem(recursion='exact') with a short horizon and no rays, or simulate."
        )
    return policy
