"""A factored model's variables, as the logs show them."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from mcesid.base.arrays import Bools, Floats, Ints, totals
from mcesid.base.errors import InputError, listing
from mcesid.evaluation.estimates import THIN_COUNT
from mcesid.factored.derived import derived_variables
from mcesid.factored.panel import Panel
from mcesid.factored.schema import Schema, column_names
from mcesid.factored.variables import Derivation, Variable, numbers_in, variable_of
from mcesid.logs.columns import TypedColumn
from mcesid.logs.dead_ends import dead_ends
from mcesid.logs.episodes import Episodes
from mcesid.logs.read.suspect_values import require_no_stray_code
from mcesid.logs.segments import ENDED
from mcesid.spaces.labels import fold_name
from mcesid.spaces.space import Axis

_MIN_ID_VALUES = 20  # with fewer, a covariate's values could all differ by chance
_MIN_ONE_WAY_MOVES = 30  # with fewer, they could all go one way by chance


def _looks_like_id(column: TypedColumn, variable: Variable, logs: Episodes) -> bool:
    first_values = column.values[logs.row_starts[logs.first_segments]]
    distinct = np.unique(first_values)
    is_unique_to_episode = (
        variable.drift == 0 and len(distinct) == len(first_values) >= _MIN_ID_VALUES
    )
    if column.axis is not None:
        labels_seen = int(np.count_nonzero(variable.counts))
        is_unique_to_most_rows = bool(2 * labels_seen > variable.counts.sum())
        return is_unique_to_episode or (labels_seen >= _MIN_ID_VALUES and is_unique_to_most_rows)
    # A measurement may differ in every episode too, so a number needs a further sign.
    is_serial = bool((distinct % 1 == 0).all() and np.ptp(distinct) < 2 * len(distinct))
    episode_columns = np.ravel((logs.reading or {}).get("episode", [])).tolist()
    return is_unique_to_episode and (is_serial or episode_columns == [column.name])


def _require_no_id(column: TypedColumn, variable: Variable, logs: Episodes) -> None:
    """An id tells episodes or rows apart and nothing else, so it cannot carry to new ones."""
    if _looks_like_id(column, variable, logs):
        raise InputError(
            f"The covariate {column.name!r} looks like an id: nearly every episode or row has a "
            "value of its own, which says nothing about a new one. Leave it out of covariates=."
        )


def _with_final_levels(
    variable: Variable, column: TypedColumn, logs: Episodes, is_final: Bools
) -> Variable:
    if not is_final.any() or not variable.is_modelled:
        return variable
    codes = variable.recode(column)
    final_levels = np.setdiff1d(codes[is_final], codes[logs.departures])
    return replace(variable, final=tuple(final_levels.tolist()))


def _is_open_ended(variable: Variable, departures: Floats, moves: int | np.integer) -> bool:
    """The furthest value is a bound only if many steps from it would otherwise have moved on."""
    if not variable.is_numeric or variable.axis.edges is not None:
        return False
    is_furthest = departures == variable.amounts[variable.furthest_level]
    move_rate = moves / np.count_nonzero(~is_furthest)
    return bool(move_rate * is_furthest.sum() < THIN_COUNT)


def _with_direction(variable: Variable, column: TypedColumn, move_rows: Ints) -> Variable:
    if not variable.moves_on_a_scale:
        return variable
    is_binned = variable.is_binned_by_model
    numbers = numbers_in(column) if is_binned else variable.amounts[variable.recode(column)]
    departures = numbers[move_rows]
    changes = numbers[move_rows + 1] - departures
    rises, falls = np.count_nonzero(changes > 0), np.count_nonzero(changes < 0)
    if min(rises, falls) or rises + falls < _MIN_ONE_WAY_MOVES:
        return variable
    variable = replace(variable, direction=1 if rises else -1)
    return replace(variable, is_open_ended=_is_open_ended(variable, departures, rises + falls))


def _require_no_dead_end(column: TypedColumn, variable: Variable, logs: Episodes) -> None:
    if variable.axis.edges is not None or "truncated" in (logs.reading or {}):
        return
    codes = variable.recode(column).astype(np.int64)
    is_final = np.isin(np.arange(variable.levels), variable.final)
    # A cut-off last row is a step only for its reward, and shows nothing of going on.
    source = np.where(
        logs.is_last_of(logs.may_have_ended & logs.is_open), variable.levels, codes[logs.departures]
    )
    found = dead_ends(logs, source, np.append(codes, -1)[logs.arrivals], np.append(is_final, True))
    if len(found):
        levels = listing(variable.axis.values[found].tolist())
        raise InputError(
            f"Episodes stop where {column.name!r} is {levels}, and none goes on from there. If "
            "that ends an episode, mark those rows with terminated= (--terminated). If logging "
            "only stopped there, mark them with truncated= (--truncated)."
        )


def _is_missing_stated(name: str, logs: Episodes) -> bool:
    missing = (logs.reading or {}).get("missing")
    return isinstance(missing, Mapping) and fold_name(name) in map(fold_name, missing)


def _column_variables(logs: Episodes, move_rows: Ints) -> list[Variable]:
    row_weights = np.repeat(logs.weight, logs.rows)
    is_final = np.zeros(len(row_weights), dtype=bool)
    is_final[logs.last_rows[logs.terminated & ~logs.is_open]] = True
    columns_by_role = {
        "observation": logs.observations.columns,
        "action": logs.actions.columns,
        "covariate": logs.covariates,
    }
    variables = []
    for role, columns in columns_by_role.items():
        for column, name in zip(columns, column_names(columns), strict=True):
            if column.axis is None and role != "covariate" and not _is_missing_stated(name, logs):
                require_no_stray_code(name, column.values, None)
            renamed = TypedColumn(name, column.values, column.axis)
            ends = is_final if role == "observation" else None
            variable = variable_of(renamed, role, row_weights, move_rows, ends)
            if role == "observation":
                variable = _with_final_levels(variable, column, logs, is_final)
                _require_no_dead_end(column, variable, logs)
            if role == "covariate":
                _require_no_id(column, variable, logs)
                variable = replace(variable, is_forecast=variable.drift is None)
            variables.append(_with_direction(variable, column, move_rows))
    return variables


def _require_distinct_names(variables: list[Variable]) -> None:
    names = [variable.name for variable in variables]
    names += [f"next_{variable.name}" for variable in variables if variable.role == "observation"]
    if repeated := {name for name in names if names.count(name) > 1}:
        raise InputError(
            f"The name {listing(repeated)} stands for two things. Give each column one role, and "
            "rename any that is 'next_' and an observation's name."
        )


def _ending_variable(logs: Episodes, is_ended: Bools) -> Variable | None:
    """None if no segment ended in this way."""
    if not is_ended.any():
        return None
    labels = ["goes on", *(logs.outcomes or [ENDED])]
    counts = totals(1 + logs.outcome[is_ended], logs.weight[is_ended], len(labels))
    counts[0] = logs.count.sum() - counts.sum()
    axis = Axis(labels, is_ordered=len(labels) == 2)
    return Variable("ending", "ending", axis, counts, display_order=np.arange(len(labels)))


def _reward_variable(logs: Episodes, move_rows: Ints) -> Variable | None:
    """None if no step has a reward."""
    if logs.reward is None:
        return None
    rewards = logs.reward[logs.departures]
    if np.isnan(rewards).all():
        return None
    return variable_of(TypedColumn("reward", rewards), "reward", logs.count, move_rows)


def _emptiness_variable(panel: Panel, covariate: int, move_rows: Ints) -> Variable | None:
    """None unless the covariate changes, and is empty after some steps."""
    column = panel.schema.variables[covariate]
    is_empty = panel.codes_of(covariate)[move_rows + 1] == column.levels
    if not column.is_forecast or not is_empty.any():
        return None
    return Variable(
        name=f"next_{column.name} is empty",
        role="emptiness",
        axis=Axis([False, True], is_ordered=True),
        counts=totals(is_empty.astype(np.int64), panel.logs.count[panel.is_move], 2),
        display_order=np.arange(2),
        derivation=Derivation("empty", (covariate,)),
    )


def _append(variables: list[Variable], variable: Variable | None) -> int | None:
    """Adds a variable, if there is one, under a name that no other has. Gives its index."""
    if variable is None:
        return None
    name = variable.name
    while any(other.name == name for other in variables):
        name += "_"
    variables.append(replace(variable, name=name))
    return len(variables) - 1


def schema_of(logs: Episodes, has_running_inputs: bool) -> Schema:
    move_rows = logs.departures[logs.is_move]
    variables = _column_variables(logs, move_rows)
    _require_distinct_names(variables)
    ending = _append(variables, _ending_variable(logs, logs.ends_by_action))
    arrival = _append(variables, _ending_variable(logs, logs.terminated & ~logs.is_open))
    reward = _append(variables, _reward_variable(logs, move_rows))
    is_cut_off = logs.is_open & ~logs.terminated
    pays_cut_off = (
        logs.reward is not None and not np.isnan(logs.reward[logs.last_rows[is_cut_off]]).all()
    )
    schema = Schema(
        variables=tuple(variables),
        outcomes=logs.outcomes,
        action_ending=ending,
        arrival_ending=arrival,
        reward=reward,
        clock=logs.clock,
        final_step=logs.final_step,
        reward_reads_next=not pays_cut_off,
    )
    panel = Panel(schema, logs)
    for covariate in schema.with_role("covariate"):
        _append(variables, _emptiness_variable(panel, covariate, move_rows))
    for variable in derived_variables(panel, has_running_inputs):
        _append(variables, variable)
    return replace(schema, variables=tuple(variables))
