"""The variables of a factored model, and the order in which a step draws them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mcesid.base.arrays import Bools, Ints, totals
from mcesid.base.errors import InputError, listing
from mcesid.factored.inputs import NEXT, Input
from mcesid.factored.variables import Variable, variable_of
from mcesid.logs.columns import TypedColumn
from mcesid.logs.dead_ends import dead_ends
from mcesid.logs.episodes import Episodes
from mcesid.logs.read.suspect_values import require_no_stray_code
from mcesid.logs.segments import ENDED, Clock
from mcesid.spaces.labels import Label, fold_name
from mcesid.spaces.space import Axis, Space

_MIN_ID_VALUES = 20  # with fewer, a covariate's values could all differ by chance


@dataclass(frozen=True, eq=False)
class Schema:
    """A variable is referred to by its index in `variables`.

    An ending's level 0 is going on, and the others are the outcomes.
    """

    variables: tuple[Variable, ...]
    outcomes: list[Label] | None  # None if the logs name none
    action_ending: int | None  # the variable for endings by the action
    arrival_ending: int | None  # the variable for endings on arrival
    reward: int | None
    clock: Clock | None = None
    final_step: int | None = None  # that pays the reward, if it is a final outcome
    reward_reads_next: bool = True  # unless the logs show rewards with no next observation

    def with_role(self, *roles: str) -> list[int]:
        return [index for index, variable in enumerate(self.variables) if variable.role in roles]

    def _by_name(self, *roles: str) -> dict[str, int]:
        return {self.variables[index].name: index for index in self.with_role(*roles)}

    @cached_property
    def columns(self) -> dict[str, int]:
        """The variables that were columns of the logs, by name."""
        return self._by_name("observation", "action", "covariate")

    def index_of(self, name: object, source: str, *roles: str) -> int:
        """The variable that a user named in `source`, which must have one of the roles."""
        allowed = self._by_name(*roles)
        if str(name) not in allowed:
            remedy = f"Choose from {listing(allowed, 40)}." if allowed else "This model has none."
            raise InputError(f"{source} names the column {name!r}, which it cannot use. {remedy}")
        return allowed[str(name)]

    def combinations(self, variables: Sequence[int]) -> int:
        """The number of combinations of their levels."""
        return math.prod(self.variables[index].levels for index in variables)

    @cached_property
    def actions(self) -> Space:
        variables = [self.variables[index] for index in self.with_role("action")]
        if not variables:
            return Space.of_size("action", 1)
        axes = tuple(variable.display_axis for variable in variables)
        names = tuple(variable.name for variable in variables)
        return Space("action", axes, names=names)

    def target(self, variable: int) -> Input:
        """What a variable's factor draws."""
        return Input(variable, NEXT if self.variables[variable].role == "observation" else 0)

    def may_be_empty(self, index: int) -> bool:
        """Whether it is a covariate that had no value in some logged rows."""
        rows = self.variables[self.with_role("observation")[0]].counts.sum()
        variable = self.variables[index]
        return variable.role == "covariate" and not np.isclose(
            variable.counts.sum(), rows, rtol=1e-12
        )

    def is_known_in_advance(self, index: int) -> bool:
        variable = self.variables[index]
        return variable.role == "covariate" or variable.drift is not None

    @cached_property
    def order(self) -> list[int]:
        """The modelled variables, in the order of the chain rule."""
        actions = self.with_role("action")
        observations = self.with_role("observation")
        chain = *actions, self.action_ending, *observations, self.arrival_ending, self.reward
        return [index for index in chain if index is not None and self.variables[index].is_modelled]

    def inputs_of(self, variable: int, history: int) -> list[Input]:
        """All that the chain rule lets a variable's factor read."""
        inputs = [Input(index) for index in self.with_role("observation", "covariate")]
        for earlier in self.order[: self.order.index(variable)]:
            # Only the reward is still drawn once the episode has ended.
            role = self.variables[earlier].role
            is_hidden = role == "ending"
            if variable == self.reward:
                is_hidden = role == "observation" and not self.reward_reads_next
            if not is_hidden:
                inputs.append(self.target(earlier))

        remembered = [
            index for index in self.order if self.variables[index].role in ("observation", "action")
        ]
        for lag in range(1, history + 1):
            inputs += [Input(index, lag) for index in remembered]

        # The change to the present value needs a step of history.
        change_lags = (NEXT, 0) if history > 0 else (NEXT,)
        inputs += [
            input_._replace(is_change=True)
            for input_ in inputs
            if input_.lag in change_lags and self._moves_on_a_scale(input_.variable)
        ]
        return [input_ for input_ in inputs if self._is_informative(input_.variable)]

    def _moves_on_a_scale(self, index: int) -> bool:
        variable = self.variables[index]
        return variable.role == "observation" and variable.is_modelled and variable.is_scale

    def _is_informative(self, index: int) -> bool:
        """With one level, a covariate may still tell by being empty."""
        variable = self.variables[index]
        return variable.levels > 1 or variable.role == "covariate"


def column_names(columns: tuple[TypedColumn, ...]) -> list[str]:
    """The parts of a column of tuples share its name, so they are numbered."""
    names = [str(column.name) for column in columns]
    return [
        f"{name} {index}" if names.count(name) > 1 else name for index, name in enumerate(names)
    ]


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


def _with_final_levels(variable: Variable, column: TypedColumn, logs: Episodes) -> Variable:
    final_rows = logs.row_starts[1:][logs.terminated & ~logs.is_open] - 1
    if not len(final_rows) or not variable.is_modelled:
        return variable
    codes = variable.recode(column)
    final_levels = np.setdiff1d(codes[final_rows], codes[logs.departures])
    return replace(variable, final=tuple(final_levels.tolist()))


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
            variable = variable_of(renamed, role, row_weights, move_rows)
            if role == "observation":
                variable = _with_final_levels(variable, column, logs)
                _require_no_dead_end(column, variable, logs)
            if role == "covariate":
                _require_no_id(column, variable, logs)
            variables.append(variable)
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


def _append(variables: list[Variable], variable: Variable | None) -> int | None:
    """Adds a variable, if there is one, under a name that no other has. Gives its index."""
    if variable is None:
        return None
    name = variable.name
    while any(other.name == name for other in variables):
        name += "_"
    variables.append(replace(variable, name=name))
    return len(variables) - 1


def schema_of(logs: Episodes) -> Schema:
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
    return Schema(
        tuple(variables),
        logs.outcomes,
        ending,
        arrival,
        reward,
        logs.clock,
        logs.final_step,
        not pays_cut_off,
    )
