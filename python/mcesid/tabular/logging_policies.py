"""The policies that produced the logs: as given, or estimated."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mcesid.base.arrays import Floats, Ints, ratio, totals
from mcesid.base.errors import InputError, listing
from mcesid.logs.transitions import Transitions
from mcesid.spaces.labels import Label, plain
from mcesid.spaces.space import Axis, Spaces
from mcesid.specs.policies import HistoryPolicy
from mcesid.tabular.policy_tables import PolicyTable, after_histories, policy_table

# Imagined visits to each state, spread over the actions as they are used overall.
_PRIOR_VISITS = 0.5


def estimate_policy(visits: Floats, spaces: Spaces) -> Floats:
    """[1, S, A]: the posterior mean under a Dirichlet prior, from visits [S, A]."""
    action_counts = visits.sum(axis=0) + _PRIOR_VISITS
    smoothed = visits + _PRIOR_VISITS * action_counts / action_counts.sum()
    policy: Floats = smoothed / smoothed.sum(axis=1, keepdims=True)
    policy[spaces.terminal] = 0.0
    return policy[None]


def logging_policies(
    transitions: Transitions, given: Any, spaces: Spaces
) -> dict[int, PolicyTable]:
    """The policy for each code of `logged_by`, checked against the actions that it logged."""
    policies: dict[int, PolicyTable] = {}
    for code, specification in _specifications(transitions, given, spaces).items():
        logged = transitions.take(transitions.logged_by == code)
        if specification is None:
            policies[code] = estimate_policy(logged.visits(), spaces)
            continue
        label = transitions.logged_by_names[code]
        name = "logging_policy" if label is None else f"logging_policy[{label!r}]"
        policies[code] = policy_table(spaces, specification, name)
        logged.refuse(
            action_probabilities(logged, policies[code], spaces, name) == 0,
            f"has an action that {name} never takes. Correct the policy, or omit it to have it "
            "estimated.",
        )
    return policies


def _specifications(transitions: Transitions, given: Any, spaces: Spaces) -> dict[int, Any]:
    """What the argument `logging_policy` says for each code of `logged_by`."""
    names = Axis(transitions.logged_by_names)
    codes: list[int] = np.unique(transitions.logged_by).tolist()
    if not _is_policies_by_name(given, spaces, names):
        return dict.fromkeys(codes, given)
    by_code = {names.find(plain(name)): policy for name, policy in given.items()}
    if transitions.logged_by_names == [None] and len(given) == 1:
        # The logs name no policy, so any name will do.
        by_code = dict(enumerate(given.values()))
    if missing := [names.labels[code] for code in codes if code not in by_code]:
        raise InputError(
            f"logging_policy names {listing(given)}, but the logs' logged_by has "
            f"{listing(missing)}. Give a policy, or None to estimate it, for each."
        )
    return {code: by_code[code] for code in codes}


def _is_policies_by_name(given: Any, spaces: Spaces, names: Axis) -> bool:
    """Whether it is `{name: policy}`, and not a single policy such as `{state: action}`."""
    if not isinstance(given, Mapping):
        return False
    holds_policy = any(
        value is None or callable(value) or isinstance(value, HistoryPolicy) or np.ndim(value) > 1
        for value in given.values()
    )
    has_policy_name = any(names.find(plain(key)) >= 0 for key in given)
    keys_are_states = all(spaces.states.find(key) >= 0 for key in given)
    covers_states = keys_are_states and len(given) >= (~spaces.terminal).sum()
    return holds_policy or (has_policy_name and not covers_states)


def logged_histories(transitions: Transitions, segments: Ints, steps: int) -> tuple[Ints, Ints]:
    """The first `steps` transitions of segments, as observations [N, steps + 1] and actions."""
    indices = transitions.starts[segments, None] + np.arange(steps)
    observed = np.column_stack([transitions.first_state[segments], transitions.next[indices]])
    return observed, transitions.action[indices]


def action_probabilities(
    transitions: Transitions, policy: PolicyTable, spaces: Spaces, name: str
) -> Floats:
    """The policy's probability of each logged action."""
    if isinstance(policy, HistoryPolicy):
        probabilities = np.empty(len(transitions.source))
        for step, (segments, steps) in enumerate(transitions.steps()):
            rows = after_histories(spaces, policy, *logged_histories(transitions, segments, step))
            probabilities[steps] = rows[np.arange(len(segments)), transitions.action[steps]]
        return probabilities
    if len(policy) == 1:
        return policy[0, transitions.source, transitions.action]
    transitions.refuse(
        transitions.step >= len(policy), f"is past the {len(policy)} steps of {name}. Extend it."
    )
    return policy[transitions.step, transitions.source, transitions.action]


def average_policy(
    transitions: Transitions, policies: dict[int, PolicyTable], spaces: Spaces
) -> Floats:
    """[S, A]: the logging policies' average at each state, weighted by their visits to it.

    At a state that none visited, they are weighted by their numbers of transitions.
    """
    states = len(transitions.states)
    by_visits = np.zeros((states, len(transitions.actions)))
    by_transitions = np.zeros_like(by_visits)
    for code, policy in policies.items():
        logged = transitions.take(transitions.logged_by == code)
        if isinstance(policy, HistoryPolicy):
            policy = estimate_policy(logged.visits(), spaces)
        steps = len(policy)
        keys = logged.source if steps == 1 else logged.step * states + logged.source
        visits = totals(keys, logged.count, steps * states).reshape(steps, -1)
        by_visits += np.einsum("ts,tsa->sa", visits, policy)
        by_transitions += policy.mean(axis=0) * max(logged.count.sum(), 1.0)
    weights = np.where(by_visits.any(axis=1, keepdims=True), by_visits, by_transitions)
    return ratio(weights, weights.sum(axis=1, keepdims=True))


def policies_by_name(
    transitions: Transitions, policies: dict[int, PolicyTable]
) -> dict[Label, Floats]:
    """The named logging policies that are arrays, without a time axis unless they vary."""
    named = {}
    for code, policy in policies.items():
        name = transitions.logged_by_names[code]
        if name is not None and not isinstance(policy, HistoryPolicy):
            named[name] = policy if len(policy) > 1 else policy[0]
    return named
