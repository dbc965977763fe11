"""The policies that produced the logs: as given, or estimated."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mcesid.base.arrays import Floats, Ints, ratio, spans, totals
from mcesid.base.errors import InputError, listing
from mcesid.logs.transitions import Transitions
from mcesid.spaces.labels import Label, plain
from mcesid.spaces.space import Axis, Spaces
from mcesid.specs.policies import HistoryPolicy
from mcesid.tabular.policy_tables import PolicyTable, after_histories, policy_table

# Imagined visits to each state, spread over the actions as they are used overall.
_PRIOR_VISITS = 0.5


def estimate_policy(visits: Floats, spaces: Spaces) -> Floats:
    overall = visits.sum(axis=0) + _PRIOR_VISITS
    smoothed = visits + _PRIOR_VISITS * overall / overall.sum()
    policy: Floats = smoothed / smoothed.sum(axis=1, keepdims=True) * ~spaces.terminal[:, None]
    return policy[None]


def _names_policies(given: Any, spaces: Spaces, names: Axis) -> bool:
    """Whether a mapping is from logger to policy, and not itself a policy."""
    if not isinstance(given, Mapping):
        return False
    holds_policy = any(
        value is None or callable(value) or isinstance(value, HistoryPolicy) or np.ndim(value) > 1
        for value in given.values()
    )
    names_logger = any(names.find(plain(key)) >= 0 for key in given)
    all_states = all(spaces.states.find(key) >= 0 for key in given)
    return holds_policy or (
        names_logger and (not all_states or len(given) < (~spaces.terminal).sum())
    )


def logging_policies(record: Transitions, given: Any, spaces: Spaces) -> dict[int, PolicyTable]:
    """A policy for each logger in the record, checked against the actions that it logged."""
    names = Axis(record.logged_by_names)
    loggers: list[int] = np.unique(record.logged_by).tolist()
    specifications = dict.fromkeys(loggers, given)
    if _names_policies(given, spaces, names):
        specifications = {names.find(plain(key)): value for key, value in given.items()}
        if record.logged_by_names == [None] and len(given) == 1:
            specifications = {0: next(iter(given.values()))}
        if absent := [names.labels[code] for code in loggers if code not in specifications]:
            raise InputError(
                f"logging_policy names {listing(given)}, but the logs' logged_by has "
                f"{listing(absent)}. Give a policy, or None to estimate it, for each."
            )
    policies: dict[int, PolicyTable] = {}
    for code in loggers:
        own = record.take(record.logged_by == code)
        if specifications[code] is None:
            policies[code] = estimate_policy(own.visits(), spaces)
            continue
        name = "logging_policy" + (
            "" if names.labels[code] is None else f"[{names.labels[code]!r}]"
        )
        policies[code] = policy_table(spaces, specifications[code], name)
        own.refuse(
            action_probabilities(own, policies[code], spaces, name) == 0,
            f"has an action that {name} never takes. Correct the policy, or omit it to have it "
            "estimated.",
        )
    return policies


def logged_histories(record: Transitions, runs: Ints, steps: int) -> tuple[Ints, Ints]:
    """The first `steps` transitions of runs, as observations [N, steps + 1] and actions."""
    indices = spans(record.starts[runs], np.full(len(runs), steps)).reshape(len(runs), steps)
    return np.column_stack([record.first_state[runs], record.next[indices]]), record.action[indices]


def action_probabilities(
    record: Transitions, policy: PolicyTable, spaces: Spaces, name: str
) -> Floats:
    """The policy's probability of each logged action."""
    if isinstance(policy, HistoryPolicy):
        chances = np.empty(len(record.source))
        for step, (runs, now) in enumerate(record.steps()):
            rows = after_histories(spaces, policy, *logged_histories(record, runs, step))
            chances[now] = rows[np.arange(len(runs)), record.action[now]]
        return chances
    if len(policy) == 1:
        return policy[0, record.source, record.action]
    record.refuse(
        record.step >= len(policy), f"is past the {len(policy)} steps of {name}. Extend it."
    )
    return policy[record.step, record.source, record.action]


def average_policy(record: Transitions, policies: dict[int, PolicyTable], spaces: Spaces) -> Floats:
    """[S, A]: the loggers' average at each state, weighted by their visits to it."""
    total = np.zeros((len(record.states), len(record.actions)))
    unweighted = np.zeros_like(total)
    for code, policy in policies.items():
        own = record.take(record.logged_by == code)
        if isinstance(policy, HistoryPolicy):
            policy = estimate_policy(own.visits(), spaces)
        keys = own.source if len(policy) == 1 else own.step * len(total) + own.source
        visits = totals(keys, own.count, len(policy) * len(total)).reshape(len(policy), -1)
        total += np.einsum("ts,tsa->sa", visits, policy)
        unweighted += policy.mean(axis=0) * max(own.count.sum(), 1.0)
    total = np.where(total.any(axis=1, keepdims=True), total, unweighted)
    return ratio(total, total.sum(axis=1, keepdims=True))


def by_name(record: Transitions, policies: dict[int, PolicyTable]) -> dict[Label, Floats]:
    """The named loggers' policies that are arrays, without a time axis unless they vary."""
    return {
        record.logged_by_names[code]: policy if len(policy) > 1 else policy[0]
        for code, policy in policies.items()
        if record.logged_by_names[code] is not None and not isinstance(policy, HistoryPolicy)
    }
