"""What every estimator does first with its logs, its support and its base model."""

from dataclasses import dataclass
from typing import Any

from mcesid.base.checks import MOST_PAIRS, require_memory, whole_number
from mcesid.base.errors import InputError, warn
from mcesid.logs.transitions import Transitions
from mcesid.spaces.space import Space, Spaces
from mcesid.spaces.support import as_support
from mcesid.tabular.endings import terminal_states, warn_of_dead_ends
from mcesid.tabular.features.terms import FeatureContext, Term
from mcesid.tabular.learnt_reward import learn_reward
from mcesid.tabular.logging_policies import average_policy, by_name, logging_policies
from mcesid.tabular.model_data import LogSummary, ModelData
from mcesid.tabular.policy_tables import PolicyTable

# A fit keeps several folds' θ, and a history of steps.
_BYTES_A_ROW = 1000
_SMALL_GRID = 1000  # pairs of a state and an action


@dataclass(frozen=True)
class TrainingLogs:
    record: Transitions
    spaces: Spaces
    policies: dict[int, PolicyTable]  # by logger
    summary: LogSummary


def training_logs(
    record: Transitions, logging_policy: Any, terminal: Any, base: ModelData | None
) -> TrainingLogs:
    is_terminal_stated = terminal is not None
    if base is not None:
        record = record.in_spaces(base.states, base.actions)
        if terminal is None:
            terminal = terminal_states(record, None) | base.terminal
    require_room_for(record.states, record.actions)
    spaces = Spaces(
        record.states, record.actions, terminal_states(record, terminal), record.outcomes
    )
    record = record.stopped_at(spaces.terminal)
    record.require_transitions()
    if not is_terminal_stated and base is None:
        warn_of_dead_ends(record, spaces.terminal)
    policies = logging_policies(record, logging_policy, spaces)
    summary = LogSummary(
        episodes=record.episodes,
        visits=record.visits(),
        policy=average_policy(record, policies, spaces),
        policies=by_name(record, policies),
        reward=learn_reward(record),
        reading=record.reading,
        is_start_known=record.is_start_known,
    )
    return TrainingLogs(record, spaces, policies, summary)


def require_room_for(states: Space, actions: Space) -> None:
    whole_number(len(states) * len(actions), "The number of states times actions", 1, MOST_PAIRS)
    require_memory(
        len(states) * len(actions) * _BYTES_A_ROW,
        f"A model of {len(states):,} states and {len(actions):,} actions",
        "Use fewer or coarser states.",
    )


def warn_of_a_thin_grid(record: Transitions) -> None:
    """Columns multiply, so that a few of them outnumber any logs."""
    shape, pairs = record.states.shape, len(record.states) * len(record.actions)
    if len(shape) > 1 and pairs > max(record.transitions, _SMALL_GRID):
        warn(
            f"The logs hardly cover the grid: its {len(shape)} columns and the actions make "
            f"{pairs:,} combinations, and there are {record.transitions:,.0f} transitions. "
            "mcesid.factored.fit (--factored) models each column instead. Or use fewer levels."
        )


def feature_context(
    spaces: Spaces, support: Any, base: ModelData | None, record: Transitions | None
) -> tuple[FeatureContext, list[Term]]:
    """The context for features, and the terms of log q. A base's zeros narrow the support."""
    states, actions = spaces.states, spaces.actions
    given = allowed = as_support(support, len(states), len(actions))
    if base is not None:
        sizes = len(base.states), len(base.actions)
        if base.dynamics.horizon is not None:
            raise InputError("base must be stationary: a model from mcesid.fit or from_matrix.")
        if sizes != (len(states), len(actions)):
            raise InputError(
                f"base has {sizes} states and actions, and the problem has "
                f"{(len(states), len(actions))}. Match them."
            )
        allowed = given.intersection(base.dynamics.layout.support)
    allowed.require_successors(spaces.terminal, states, actions)
    if record is not None:
        record.require_within(allowed)
        record = record.moves()
    context = FeatureContext(states, actions, allowed, given, record, bool(spaces.terminal.any()))
    return context, [] if base is None else base.dynamics.as_base(context)
