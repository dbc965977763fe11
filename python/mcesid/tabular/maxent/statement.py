"""A program and its constraints, from summary statistics or from logs."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mcesid.base.arrays import Floats, shape_of, totals
from mcesid.base.checks import LONGEST_HORIZON, whole_number
from mcesid.base.errors import InputError
from mcesid.base.kernels import make_team
from mcesid.base.progress import working
from mcesid.logs.transitions import Transitions
from mcesid.spaces.declared import declare, declare_for
from mcesid.spaces.space import Space, Spaces
from mcesid.specs.policies import HistoryPolicy
from mcesid.specs.starts import as_start
from mcesid.specs.terminal import declared_terminal
from mcesid.tabular.dynamics.histories import SequenceStatistic
from mcesid.tabular.endings import ActionEndings, outcome_shares, survival
from mcesid.tabular.features.feature_map import compile_terms, make_feature_map
from mcesid.tabular.fitting.ending_chances import fit_endings
from mcesid.tabular.maxent import statistics
from mcesid.tabular.maxent.constraints import Constraint, title_of
from mcesid.tabular.maxent.program import Behaviour, EntropyProgram, distinct_behaviours
from mcesid.tabular.model_data import LogSummary, ModelData
from mcesid.tabular.policy_tables import PolicyTable, markov, policy_table
from mcesid.tabular.preparation import feature_context, require_room_for, training_logs


@dataclass(frozen=True)
class ConstrainedProgram:
    program: EntropyProgram
    constraints: list[Constraint]
    logged: LogSummary | None = None
    notes: tuple[str, ...] = ()
    endings: ActionEndings | None = None
    outcome_shares: Floats | None = None


def _program(
    spaces: Spaces,
    features: Any,
    horizon: int,
    target: Behaviour,
    loggers: list[Behaviour],
    support: Any,
    base: ModelData | None,
    going_on: Floats,
    record: Transitions | None,
) -> EntropyProgram:
    behaviours, places = distinct_behaviours(target, loggers)
    context, base_terms = feature_context(spaces, support, base, record)
    is_statistic = isinstance(features, SequenceStatistic)
    terms = [] if is_statistic else compile_terms(features, context)
    by_entry = len(behaviours) > 1 or is_statistic or isinstance(target.policy, HistoryPolicy)
    return EntropyProgram(
        spaces,
        make_feature_map(terms, base_terms, context, by_entry),
        horizon,
        behaviours,
        places,
        going_on,
        _statistic(features),
    )


def _statistic(features: Any) -> SequenceStatistic | None:
    return features if isinstance(features, SequenceStatistic) else None


def _require_target(target: Any, constraints: int, choices: str = "") -> None:
    if target is None and constraints > 1:
        raise InputError(
            f"With {constraints} logging policies, target is required: give the policy under which "
            f"the model will be judged{choices}."
        )


def _spaces(
    features: Any, policies: list[Any], support: Any, declared: tuple[Any, Any]
) -> tuple[Space, Space]:
    """Sizes come from whichever argument is an array that shows them."""
    found: list[tuple[int, ...]] = [shape[:2] for shape in (shape_of(features),) if len(shape) == 4]
    found += [shape[-2:] for shape in map(shape_of, policies) if len(shape) in (2, 3)]
    if len(shape := shape_of(support)) in (2, 3) and shape[-1] > 0:
        found.append((shape[-1], shape[1] if len(shape) == 3 else shape[0] // shape[1]))
    roles = "state", "action"
    if found:
        states, actions = map(declare_for, roles, declared, found[0])
    elif any(space is None for space in declared):
        raise InputError(
            "No argument shows how many states and actions there are. Give a policy as an array "
            "[S, A], or state_space and action_space."
        )
    else:
        states, actions = (
            declare(
                role,
                space,
                [(0,) * len(space)]
                if isinstance(space, tuple)
                and all(isinstance(size, int) and size > 0 for size in space)
                else (),
            )
            for role, space in zip(roles, declared, strict=True)
        )
    return states, actions


def from_statistics(
    features: Any,
    constraints: Any,
    horizon: int,
    initial: Any,
    target: Any,
    support: Any,
    terminal: Any,
    base: ModelData | None,
    declared: tuple[Any, Any],
) -> ConstrainedProgram:
    constraints = list(constraints) if isinstance(constraints, list | tuple) else [constraints]
    if not constraints or not all(isinstance(own, Constraint) for own in constraints):
        raise InputError("constraints must be a list of at least one mcesid.Constraint.")
    _require_target(target, len(constraints))
    horizon = whole_number(horizon, "horizon", 1, LONGEST_HORIZON)
    if base is not None and all(space is None for space in declared):
        states, actions = base.states, base.actions
    else:
        states, actions = _spaces(
            features, [target, *(own.policy for own in constraints)], support, declared
        )
    require_room_for(states, actions)
    is_terminal = declared_terminal(states, terminal)
    if base is not None and len(base.states) == len(states):
        is_terminal |= base.terminal
    spaces = Spaces(states, actions, is_terminal)
    start = as_start(spaces, initial)
    loggers = [
        Behaviour(
            policy_table(spaces, own.policy, f"The policy of {title_of(own, index)}", horizon),
            start
            if own.initial is None
            else as_start(spaces, own.initial, f"The initial of {title_of(own, index)}"),
        )
        for index, own in enumerate(constraints)
    ]
    wanted = Behaviour(
        loggers[0].policy if target is None else policy_table(spaces, target, "target", horizon),
        start,
    )
    going_on = np.where(is_terminal, 0.0, 1.0)
    program = _program(spaces, features, horizon, wanted, loggers, support, base, going_on, None)
    return ConstrainedProgram(program, constraints)


def _starts(record: Transitions) -> Floats:
    return totals(record.first_state, record.weight, len(record.states)) / record.weight.sum()


def _seen_moves(record: Transitions) -> Transitions:
    """An episode that an action ended has no more moves, but was not cut off."""
    return replace(record.moves(), terminated=record.terminated)


def _varies(policy: PolicyTable) -> bool:
    return isinstance(policy, HistoryPolicy) or len(policy) > 1


def from_logs(
    logged: Transitions,
    features: Any,
    logging_policy: Any,
    target: Any,
    horizon: int | None,
    initial: Any,
    support: Any,
    terminal: Any,
    base: ModelData | None,
    confidence: float,
    epsilon: float | None,
    seed: int,
) -> ConstrainedProgram:
    training, statistic = (
        training_logs(logged, logging_policy, terminal, base),
        _statistic(features),
    )
    spaces, record = training.spaces, training.record.take(training.record.lengths > 0)
    record = replace(record, terminated=record.terminated | spaces.terminal[record.last_state])
    codes = np.unique(record.logged_by).tolist()
    _require_target(target, len(codes), ", or 'logged' for their average")
    if horizon is None:
        by_logger = [_seen_moves(record.take(record.logged_by == code)) for code in codes]
        horizon = max(statistics.default_horizon(by_logger), 1)
    horizon = whole_number(horizon, "horizon", 1, LONGEST_HORIZON)
    can_restart = statistic is None and not any(_varies(training.policies[code]) for code in codes)
    windows, notes = statistics.windows_of(record, horizon, can_restart)
    going_on = survival(record, spaces.terminal, by_action=False)[0]
    seed = whole_number(seed, "seed", 0)
    with working("from_logs", progress=False) as on_progress:
        endings = fit_endings(record, record.count, seed, make_team(), on_progress)
    if statistic is not None and (endings or (going_on[~spaces.terminal] < 1).any()):
        raise InputError(
            "Some episodes end at states that others pass through, so a whole sequence does not "
            "show that it is whole. Log the ending as a state of its own, or use additive features."
        )

    owns = [_seen_moves(windows.take(windows.logged_by == code)) for code in codes]
    loggers = [
        Behaviour(
            policy_table(spaces, training.policies[code], "logging_policy", horizon), _starts(own)
        )
        for code, own in zip(codes, owns, strict=True)
    ]
    target = training.summary.policy if isinstance(target, str) and target == "logged" else target
    wanted = Behaviour(
        loggers[0].policy if target is None else policy_table(spaces, target, "target", horizon),
        _starts(windows) if initial is None else as_start(spaces, initial),
    )
    moving, *moving_loggers = (
        own if endings is None else replace(own, policy=markov(own.policy) * endings.going_on)
        for own in (wanted, *loggers)
    )
    program = _program(
        spaces, features, horizon, moving, moving_loggers, support, base, going_on, record
    )

    rng, constraints = np.random.default_rng(seed), []
    for code, own, logger in zip(codes, owns, loggers, strict=True):
        name = record.logged_by_names[code]
        title = "the logs" if name is None else repr(name)
        if statistic is None:
            table = statistics.feature_totals(own, program.features, horizon, title)
            low, high = program.features.extremes()
            ranges = high.clip(min=0) - low.clip(max=0)
        else:
            table = statistics.statistic_totals(own, statistic, spaces, horizon, title)
            # Its range is unknown before the tree is built, so its size stands in.
            ranges = abs(table).max(axis=0).toarray().ravel().clip(min=1)
        slack = (
            statistics.bootstrap_radius(own, table, ranges, confidence, rng)
            if epsilon is None
            else epsilon
        )
        policy = logger.policy if _varies(logger.policy) else np.asarray(logger.policy)[0]
        constraints.append(
            Constraint(policy, statistics.mean_of(own, table), slack, 2, logger.initial, name)
        )
    return ConstrainedProgram(
        program, constraints, training.summary, tuple(notes), endings, outcome_shares(record)
    )
