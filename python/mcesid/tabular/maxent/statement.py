"""A program and its constraints, from summary statistics or from logs."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mcesid.base.arrays import Floats, Matrix, shape_of, totals
from mcesid.base.checks import LONGEST_HORIZON, whole_number
from mcesid.base.errors import InputError
from mcesid.base.kernels import make_team
from mcesid.base.progress import working
from mcesid.logs.transitions import Transitions
from mcesid.spaces.declared import declare, declare_for
from mcesid.spaces.labels import Label
from mcesid.spaces.space import Space, Spaces
from mcesid.specs.policies import HistoryPolicy
from mcesid.specs.starts import as_start
from mcesid.specs.terminal import declared_terminal
from mcesid.tabular.dynamics.histories import SequenceStatistic
from mcesid.tabular.endings import EndingModel
from mcesid.tabular.features.feature_map import compile_terms, make_feature_map
from mcesid.tabular.fitting.ending_fit import fit_endings
from mcesid.tabular.maxent import statistics
from mcesid.tabular.maxent.constraints import Constraint, title_of
from mcesid.tabular.maxent.program import EntropyProgram, Experiment, distinct_experiments
from mcesid.tabular.model_data import DiscreteData, LogSummary
from mcesid.tabular.policy_tables import PolicyTable, markov, policy_table
from mcesid.tabular.preparation import feature_context, require_room_for, training_logs


@dataclass(frozen=True)
class ConstrainedProgram:
    program: EntropyProgram
    constraints: list[Constraint]
    endings: EndingModel
    logged: LogSummary | None = None
    notes: tuple[str, ...] = ()


def _make_program(
    spaces: Spaces,
    features: Any,
    horizon: int,
    target: Experiment,
    logged: list[Experiment],
    support: Any,
    base: DiscreteData | None,
    survival: Floats,
    transitions: Transitions | None = None,
) -> EntropyProgram:
    experiments, indices = distinct_experiments(target, logged)
    context, base_terms = feature_context(spaces, support, base, transitions)
    statistic = features if isinstance(features, SequenceStatistic) else None
    terms = compile_terms(features, context) if statistic is None else []
    by_entry = (
        len(experiments) > 1 or statistic is not None or isinstance(target.policy, HistoryPolicy)
    )
    feature_map = make_feature_map(terms, base_terms, context, by_entry)
    return EntropyProgram(spaces, feature_map, horizon, experiments, indices, survival, statistic)


def _require_target(target: Any, constraints: int, alternative: str = "") -> None:
    if target is None and constraints > 1:
        raise InputError(
            f"With {constraints} logging policies, target is required: give the policy under which "
            f"the model will be judged{alternative}."
        )


def from_statistics(
    features: Any,
    constraints: Any,
    *,
    horizon: int,
    initial: Any,
    target: Any,
    support: Any,
    terminal: Any,
    base: DiscreteData | None,
    state_space: Any,
    action_space: Any,
) -> ConstrainedProgram:
    """The arguments are those of `MaxEntProblem`."""
    constraints = list(constraints) if isinstance(constraints, list | tuple) else [constraints]
    if not constraints or not all(isinstance(item, Constraint) for item in constraints):
        raise InputError("constraints must be a list of at least one mcesid.Constraint.")
    _require_target(target, len(constraints))
    horizon = whole_number(horizon, "horizon", 1, LONGEST_HORIZON)

    if base is not None and state_space is None and action_space is None:
        states = base.states
        actions = base.actions
    else:
        policies = [target, *(constraint.policy for constraint in constraints)]
        sizes = _sizes_shown(features, policies, support)
        states, actions = _declare_spaces(state_space, action_space, sizes)
    require_room_for(states, actions)
    is_terminal = declared_terminal(states, terminal)
    if base is not None and len(base.states) == len(states):
        is_terminal |= base.terminal
    spaces = Spaces(states, actions, is_terminal)

    start = as_start(spaces, initial)
    logged = []
    for index, constraint in enumerate(constraints):
        title = title_of(constraint, index)
        policy = policy_table(spaces, constraint.policy, f"The policy of {title}", horizon)
        logged_start = start
        if constraint.initial is not None:
            logged_start = as_start(spaces, constraint.initial, f"The initial of {title}")
        logged.append(Experiment(policy, logged_start))
    target_experiment = Experiment(_target_policy(spaces, target, logged, horizon), start)
    endings = EndingModel.only_terminal(spaces)
    (survival,) = endings.survival
    program = _make_program(
        spaces, features, horizon, target_experiment, logged, support, base, survival
    )
    return ConstrainedProgram(program, constraints, endings)


def _target_policy(
    spaces: Spaces, target: Any, logged: list[Experiment], horizon: int
) -> PolicyTable:
    return logged[0].policy if target is None else policy_table(spaces, target, "target", horizon)


def _sizes_shown(features: Any, policies: list[Any], support: Any) -> tuple[int, int] | None:
    """The numbers of states and actions, from the first argument that is an array of them."""
    shape = shape_of(features)
    if len(shape) == 4:  # [S, A, S, K]
        return shape[0], shape[1]
    for shape in map(shape_of, policies):
        if len(shape) in (2, 3):  # [S, A] or [steps, S, A]
            return shape[-2], shape[-1]
    shape = shape_of(support)
    if len(shape) == 3 and shape[2] > 0:  # [S, A, S]
        return shape[2], shape[1]
    if len(shape) == 2 and shape[1] > 0:  # [S * A, S]
        return shape[1], shape[0] // shape[1]
    return None


def _declare_spaces(
    state_space: Any, action_space: Any, sizes: tuple[int, int] | None
) -> tuple[Space, Space]:
    if sizes is not None:
        states = declare_for("state", state_space, sizes[0])
        actions = declare_for("action", action_space, sizes[1])
        return states, actions
    if state_space is None or action_space is None:
        raise InputError(
            "No argument shows how many states and actions there are. Give a policy as an array "
            "[S, A], or state_space and action_space."
        )
    return _declare_unsized("state", state_space), _declare_unsized("action", action_space)


def _declare_unsized(role: str, declared: Any) -> Space:
    """With no size to compare it with, a tuple of positive integers is a grid's shape."""
    is_shape = isinstance(declared, tuple) and all(
        isinstance(size, int) and size > 0 for size in declared
    )
    if not is_shape:
        return declare(role, declared)
    origin = (0,) * len(declared)
    return declare(role, declared, seen=[origin])


def from_logs(
    transitions: Transitions,
    features: Any,
    *,
    logging_policy: Any,
    target: Any,
    horizon: int | None,
    initial: Any,
    support: Any,
    terminal: Any,
    base: DiscreteData | None,
    confidence: float,
    epsilon: float | None,
    seed: int,
) -> ConstrainedProgram:
    """The arguments are those of `MaxEntProblem.from_logs`."""
    training = training_logs(transitions, logging_policy, terminal, base, make_team())
    spaces = training.spaces
    transitions = training.transitions.take(training.transitions.lengths > 0)
    is_terminated = transitions.terminated | spaces.terminal[transitions.last_state]
    transitions = replace(transitions, terminated=is_terminated)
    policy_codes = np.unique(transitions.logged_by).tolist()
    _require_target(target, len(policy_codes), ", or 'logged' for their average")

    if horizon is None:
        horizon = max(statistics.default_horizon(_moves_by_policy(transitions, policy_codes)), 1)
    horizon = whole_number(horizon, "horizon", 1, LONGEST_HORIZON)
    is_sequence_statistic = isinstance(features, SequenceStatistic)
    can_restart = not is_sequence_statistic and not any(
        _varies(training.policies[code]) for code in policy_codes
    )
    windows, notes = statistics.windows_of(transitions, horizon, can_restart)

    seed = whole_number(seed, "seed", 0)
    with working("from_logs", progress=False) as on_progress:
        endings = fit_endings(
            transitions,
            spaces.terminal,
            transitions.count,
            seed,
            make_team(),
            on_progress,
            survival_by_action=False,
        )
    (survival,) = endings.survival
    has_random_endings = endings.action_outcomes or (survival[~spaces.terminal] < 1).any()
    if is_sequence_statistic and has_random_endings:
        raise InputError(
            "Some episodes end at states that others pass through, so a whole sequence does not "
            "show that it is whole. Log the ending as a state of its own, or use additive features."
        )

    moves_by_policy = _moves_by_policy(windows, policy_codes)
    logged = []
    for code, moves in zip(policy_codes, moves_by_policy, strict=True):
        policy = policy_table(spaces, training.policies[code], "logging_policy", horizon)
        logged.append(Experiment(policy, _start_distribution(moves)))
    if isinstance(target, str) and target == "logged":
        target = training.summary.policy
    target_experiment = Experiment(
        _target_policy(spaces, target, logged, horizon),
        _start_distribution(windows) if initial is None else as_start(spaces, initial),
    )
    program = _make_program(
        spaces,
        features,
        horizon,
        _without_endings(target_experiment, endings),
        [_without_endings(experiment, endings) for experiment in logged],
        support,
        base,
        survival,
        transitions,
    )

    rng = np.random.default_rng(seed)
    constraints = []
    for code, moves, experiment in zip(policy_codes, moves_by_policy, logged, strict=True):
        name = transitions.logged_by_names[code]
        constraints.append(
            _logged_constraint(program, moves, experiment, name, confidence, epsilon, rng)
        )
    return ConstrainedProgram(program, constraints, endings, training.summary, tuple(notes))


def _moves_by_policy(transitions: Transitions, policy_codes: list[int]) -> list[Transitions]:
    """Each logging policy's steps that have a next state."""
    by_policy = []
    for code in policy_codes:
        logged = transitions.take(transitions.logged_by == code)
        # An episode that an action ended has no more moves, but was not cut off.
        by_policy.append(replace(logged.moves(), terminated=logged.terminated))
    return by_policy


def _start_distribution(transitions: Transitions) -> Floats:
    """Over all the segments, since each window counts as an episode."""
    counts = totals(transitions.first_state, transitions.weight, len(transitions.states))
    return counts / transitions.weight.sum()


def _varies(policy: PolicyTable) -> bool:
    return isinstance(policy, HistoryPolicy) or len(policy) > 1


def _without_endings(experiment: Experiment, endings: EndingModel) -> Experiment:
    """The program sees only the steps whose action does not end the episode."""
    if not endings.action_outcomes:
        return experiment
    return replace(experiment, policy=markov(experiment.policy) * endings.going_on)


def _logged_constraint(
    program: EntropyProgram,
    moves: Transitions,
    experiment: Experiment,
    name: Label,
    confidence: float,
    epsilon: float | None,
    rng: np.random.Generator,
) -> Constraint:
    """The mean of a logging policy's moves. Without `epsilon`, the slack is its sampling error."""
    title = "the logs" if name is None else repr(name)
    segment_totals, ranges = _totals_and_ranges(program, moves, title)
    if epsilon is None:
        epsilon = statistics.bootstrap_radius(moves, segment_totals, ranges, confidence, rng)
    policy = experiment.policy if _varies(experiment.policy) else np.asarray(experiment.policy)[0]
    mean = statistics.mean_of(moves, segment_totals)
    return Constraint(policy, mean, epsilon, norm=2, initial=experiment.initial, name=name)


def _totals_and_ranges(
    program: EntropyProgram, moves: Transitions, title: str
) -> tuple[Matrix, Floats]:
    """Each segment's feature totals [segments, K], and how far each feature could vary."""
    if program.statistic is None:
        table = statistics.feature_totals(moves, program.features, program.horizon, title)
        low, high = program.features.extremes()
        return table, high.clip(min=0) - low.clip(max=0)
    table = statistics.statistic_totals(
        moves, program.statistic, program.spaces, program.horizon, title
    )
    # Its range is unknown before the tree is built, so its size stands in.
    return table, abs(table).max(axis=0).toarray().ravel().clip(min=1)
