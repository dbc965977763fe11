"""What every estimator does first with its logs, its support and its base model."""

from dataclasses import dataclass
from typing import Any

from mcesid.base.checks import MOST_PAIRS, require_memory, whole_number
from mcesid.base.errors import InputError, warn
from mcesid.base.kernels import core
from mcesid.base.progress import working
from mcesid.logs.columns import is_thin_grid
from mcesid.logs.transitions import Transitions
from mcesid.spaces.space import Space, Spaces
from mcesid.spaces.support import as_support
from mcesid.tabular.endings import require_no_dead_ends, terminal_states
from mcesid.tabular.features.feature_map import NO_BASE, BaseTerms
from mcesid.tabular.features.terms import FeatureContext
from mcesid.tabular.filled_logs import filled
from mcesid.tabular.learnt_reward import learn_reward
from mcesid.tabular.logging_policies import average_policy, logging_policies, policies_by_name
from mcesid.tabular.model_data import DiscreteData, LogSummary
from mcesid.tabular.policy_tables import PolicyTable
from mcesid.tabular.unseen_steps import UnseenSteps

# A fit keeps several folds' θ, and a history of steps.
_BYTES_A_ROW = 1000


@dataclass(frozen=True)
class TrainingLogs:
    transitions: Transitions
    spaces: Spaces
    policies: dict[int, PolicyTable]  # by position in logged_by_names
    summary: LogSummary
    unseen: UnseenSteps | None = None  # if the transitions are expected counts between visits


def training_logs(
    transitions: Transitions,
    logging_policy: Any,
    terminal: Any,
    base: DiscreteData | None,
    team: "core.Team",
    support: Any = "auto",
    progress: bool | None = None,
) -> TrainingLogs:
    is_terminal_stated = terminal is not None
    if base is not None:
        transitions = transitions.in_spaces(base.states, base.actions)
        if terminal is None:
            terminal = terminal_states(transitions, None) | base.terminal
    require_room_for(transitions.states, transitions.actions)
    spaces = Spaces(
        transitions.states,
        transitions.actions,
        terminal_states(transitions, terminal),
        transitions.outcomes,
    )
    transitions = transitions.stopped_at(spaces.terminal)
    transitions.require_transitions()
    if not is_terminal_stated and base is None:
        require_no_dead_ends(transitions, spaces.terminal)
    unseen = None
    if transitions.elapsed is not None:
        allowed = as_support(support, len(spaces.states), len(spaces.actions))
        if base is not None:
            allowed = allowed.intersection(base.dynamics.layout.support)
        with working("fit", progress) as on_progress:
            transitions, unseen = filled(transitions, spaces, allowed, team, on_progress)
    policies = logging_policies(transitions, logging_policy, spaces)
    summary = LogSummary(
        episodes=transitions.episodes,
        visits=transitions.visits(),
        policy=average_policy(transitions, policies, spaces),
        policies=policies_by_name(transitions, policies),
        reward=learn_reward(transitions, spaces, None, team),
        reading=transitions.reading,
        is_start_known=transitions.is_start_known,
        clock=transitions.clock,
        longest_episode=transitions.longest_episode,
        final_step=transitions.final_step,
    )
    return TrainingLogs(transitions, spaces, policies, summary, unseen)


def require_room_for(states: Space, actions: Space) -> None:
    whole_number(len(states) * len(actions), "The number of states times actions", 1, MOST_PAIRS)
    require_memory(
        len(states) * len(actions) * _BYTES_A_ROW,
        f"A model of {len(states):,} states and {len(actions):,} actions",
        "Use fewer or coarser states.",
    )


def warn_of_a_thin_grid(transitions: Transitions) -> None:
    columns = len(transitions.states.shape)
    pairs = len(transitions.states) * len(transitions.actions)
    if is_thin_grid(columns, pairs, transitions.transitions):
        warn(
            f"The logs hardly cover the grid: its {columns} columns and the actions make "
            f"{pairs:,} combinations, and there are {transitions.transitions:,.0f} transitions. "
            'family="factored" (--family) models each column instead. Or use fewer levels.'
        )


def feature_context(
    spaces: Spaces, support: Any, base: DiscreteData | None, transitions: Transitions | None
) -> tuple[FeatureContext, BaseTerms]:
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
    if transitions is not None:
        transitions.require_within(allowed)
        transitions = transitions.moves()
    context = FeatureContext(
        states, actions, allowed, given, transitions, bool(spaces.terminal.any())
    )
    return context, NO_BASE if base is None else base.dynamics.as_base(context)
