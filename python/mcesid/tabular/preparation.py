"""What every estimator does first with its logs, its support and its base model."""

from dataclasses import dataclass
from typing import Any

from mcesid.api.discrete import DiscreteModel, parts_of
from mcesid.api.logs import Logs, record_of
from mcesid.base.checks import MOST_PAIRS, require_memory, whole_number
from mcesid.base.errors import InputError
from mcesid.logs.record import Record
from mcesid.spaces.space import Space
from mcesid.spaces.support import as_support
from mcesid.specs.policies import Domain, Policy
from mcesid.specs.rewards import learn_reward
from mcesid.tabular import loggers
from mcesid.tabular.dynamics.markov import MarkovDynamics
from mcesid.tabular.endings import terminal_states
from mcesid.tabular.features.terms import Setting, Term
from mcesid.tabular.model_data import Logged

# A fit keeps several folds' θ, and a history of steps.
_BYTES_A_ROW = 1000


@dataclass(frozen=True)
class CheckedLogs:
    record: Record
    domain: Domain
    policies: dict[int, Policy]  # by logger
    kept: Logged


def check_logs(
    logs: Logs, logging_policy: Any, terminal: Any, base: DiscreteModel | None
) -> CheckedLogs:
    record = record_of(logs)
    record.require_transitions()
    if base is not None:
        known = parts_of(base, "base")
        record = record.in_spaces(known.states, known.actions)
        if terminal is None:
            terminal = terminal_states(record, None) | known.terminal
    record.states.require_discrete()
    record.actions.require_discrete()
    require_room_for(record.states, record.actions)
    domain = Domain(record.states, record.actions, terminal_states(record, terminal))
    record = record.stopped_at(domain.terminal)
    record.require_transitions()
    policies = loggers.logging_policies(record, logging_policy, domain)
    kept = Logged(
        episodes=record.episodes,
        visits=record.visits(),
        policy=loggers.average_policy(record, policies, domain),
        policies=loggers.by_name(record, policies),
        reward=learn_reward(record),
        reading=record.reading,
    )
    return CheckedLogs(record, domain, policies, kept)


def require_room_for(states: Space, actions: Space) -> None:
    whole_number(len(states) * len(actions), "The number of states times actions", 1, MOST_PAIRS)
    require_memory(
        len(states) * len(actions) * _BYTES_A_ROW,
        f"A model of {len(states):,} states and {len(actions):,} actions",
        "Use fewer or coarser states.",
    )


def make_setting(
    domain: Domain, support: Any, base: DiscreteModel | None, record: Record | None
) -> tuple[Setting, list[Term]]:
    """The setting for features, and the terms of log q. A base's zeros narrow the support."""
    states, actions = domain.states, domain.actions
    given = allowed = as_support(support, len(states), len(actions))
    dynamics = None
    if base is not None:
        known = parts_of(base, "base")
        dynamics, sizes = known.dynamics, (len(known.states), len(known.actions))
        if not isinstance(dynamics, MarkovDynamics) or dynamics.horizon is not None:
            raise InputError("base must be stationary: a model from mcesid.fit or from_matrix.")
        if sizes != (len(states), len(actions)):
            raise InputError(
                f"base has {sizes} states and actions, and the problem has "
                f"{(len(states), len(actions))}. Match them."
            )
        allowed = given.intersection(dynamics.layout.support)
    allowed.require_successors(domain.terminal, states, actions)
    if record is not None:
        record.require_within(allowed)
    setting = Setting(states, actions, allowed, given, record)
    return setting, dynamics.as_base(setting) if isinstance(dynamics, MarkovDynamics) else []
