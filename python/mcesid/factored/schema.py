"""The variables of a factored model, and the order in which a step draws them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mcesid.base.arrays import totals
from mcesid.base.errors import InputError, listing
from mcesid.factored.inputs import NEXT, Input
from mcesid.factored.variables import Variable, variable_of
from mcesid.logs.columns import TypedColumn
from mcesid.logs.episodes import Episodes
from mcesid.logs.segments import ENDED
from mcesid.spaces.labels import Label
from mcesid.spaces.space import Axis, Space

GOES_ON = "goes on"
_FEWEST_IDS = 20


@dataclass(frozen=True, eq=False)
class Schema:
    """An ending's level 0 is going on, and the others are the outcomes."""

    variables: tuple[Variable, ...]
    outcomes: list[Label] | None  # None if the logs name none
    ending: int | None  # the variable for endings by the action
    arrival: int | None  # the variable for endings on arrival
    reward: int | None

    def with_role(self, *roles: str) -> list[int]:
        return [index for index, own in enumerate(self.variables) if own.role in roles]

    @cached_property
    def columns(self) -> dict[str, int]:
        """The variables that were columns of the logs, by name."""
        named = self.with_role("observation", "action", "covariate")
        return {self.variables[index].name: index for index in named}

    def column(self, name: object, source: str, *roles: str) -> int:
        allowed = {self.variables[own].name: own for own in self.with_role(*roles)}
        if str(name) not in allowed:
            raise InputError(
                f"{source} names the column {name!r}, which it cannot use. "
                + (f"Choose from {listing(allowed, 40)}." if allowed else "This model has none.")
            )
        return allowed[str(name)]

    def count(self, variables: Sequence[int]) -> int:
        """Of the combinations of their levels."""
        return math.prod(self.variables[own].levels for own in variables)

    @cached_property
    def actions(self) -> Space:
        columns = [self.variables[own] for own in self.with_role("action")]
        if not columns:
            return Space.of_size("action", 1)
        names = tuple(own.name for own in columns)
        return Space("action", tuple(own.listing for own in columns), names=names)

    def target(self, variable: int) -> Input:
        return Input(variable, NEXT if self.variables[variable].role == "observation" else 0)

    def is_known_in_advance(self, variable: int) -> bool:
        own = self.variables[variable]
        return own.role == "covariate" or own.drift is not None

    @cached_property
    def order(self) -> list[int]:
        """The modelled variables, in the order of the chain rule."""
        actions, observations = self.with_role("action"), self.with_role("observation")
        order = *actions, self.ending, *observations, self.arrival, self.reward
        return [own for own in order if own is not None and self.variables[own].is_modelled]

    def inputs_of(self, variable: int, history: int) -> list[Input]:
        """All that the chain rule lets a variable's factor read."""
        variables, earlier = self.variables, self.order[: self.order.index(variable)]
        if variable != self.reward:  # the others are drawn only while the episode goes on
            earlier = [own for own in earlier if variables[own].role != "ending"]
        inputs = [Input(own) for own in self.with_role("observation", "covariate")]
        inputs += map(self.target, earlier)
        remembered = [own for own in self.order if variables[own].role in ("observation", "action")]
        inputs += (Input(own, lag) for lag in range(1, history + 1) for own in remembered)
        inputs += [
            own._replace(is_change=True)
            for own in inputs
            if own.lag < min(history, 1)
            and own.variable in remembered
            and variables[own.variable].role == "observation"
            and variables[own.variable].axis.is_ordered
            and variables[own.variable].levels > 2
        ]
        # With one level, a covariate may still tell by being empty.
        return [
            own
            for own in inputs
            if variables[own.variable].levels > 1 or variables[own.variable].role == "covariate"
        ]


def _require_no_id(column: TypedColumn, variable: Variable, logs: Episodes) -> None:
    """An id tells episodes or rows apart and nothing else, so it cannot carry to new ones."""
    values = column.values[logs.row_starts[logs.first_segments]]
    distinct = np.unique(values)
    is_id = variable.drift == 0 and len(distinct) == len(values) >= _FEWEST_IDS
    if column.axis is None:
        named = np.ravel((logs.reading or {}).get("episode", [])).tolist()
        is_serial = (distinct % 1 == 0).all() and np.ptp(distinct) < 2 * len(distinct)
        is_id &= bool(is_serial) or named == [column.name]
    else:
        seen = int(np.count_nonzero(variable.counts))
        is_id |= seen >= _FEWEST_IDS and bool(2 * seen > variable.counts.sum())
    if is_id:
        raise InputError(
            f"The covariate {column.name!r} looks like an id: nearly every episode or row has a "
            "value of its own, which says nothing about a new one. Leave it out of covariates=."
        )


def _with_final_levels(variable: Variable, column: TypedColumn, logs: Episodes) -> Variable:
    lasts = logs.row_starts[1:][logs.terminated & ~logs.is_open] - 1
    if not len(lasts) or not variable.is_modelled:
        return variable
    codes = variable.recode(column)
    return replace(
        variable, final=tuple(np.setdiff1d(codes[lasts], codes[logs.departures]).tolist())
    )


def _unused(name: str, variables: list[Variable]) -> str:
    while any(own.name == name for own in variables):
        name += "_"
    return name


def schema_of(logs: Episodes) -> Schema:
    weights, moves = np.repeat(logs.weight, logs.rows), logs.departures[logs.is_move]
    groups = {
        "observation": logs.observations.columns,
        "action": logs.actions.columns,
        "covariate": logs.covariates,
    }
    variables = []
    for role, columns in groups.items():
        for column, name in zip(columns, column_names(columns), strict=True):
            named = TypedColumn(name, column.values, column.axis)
            variables.append(variable_of(named, role, weights, moves))
            if role == "observation":
                variables[-1] = _with_final_levels(variables[-1], column, logs)
            if role == "covariate":
                _require_no_id(column, variables[-1], logs)
    names = [own.name for own in variables]
    names += [f"next_{own.name}" for own in variables if own.role == "observation"]
    if repeated := {name for name in names if names.count(name) > 1}:
        raise InputError(
            f"The name {listing(repeated)} stands for two things. Give each column one role, and "
            "rename any that is 'next_' and an observation's name."
        )

    def added(variable: Variable) -> int:
        variables.append(variable)
        return len(variables) - 1

    def ending(name: str, is_ended: np.ndarray) -> int | None:
        if not is_ended.any():
            return None
        labels = [GOES_ON, *(logs.outcomes or [ENDED])]
        counts = totals(1 + logs.outcome[is_ended], logs.weight[is_ended], len(labels))
        counts[0] = logs.count.sum() - counts.sum()
        axis, levels = Axis(labels, is_ordered=len(labels) == 2), np.arange(len(labels))
        return added(Variable(_unused(name, variables), "ending", axis, counts, levels))

    by_action = ending("ending", logs.ends_by_action)
    on_arrival = ending("ending", logs.terminated & ~logs.is_open)
    reward = None
    if logs.reward is not None and not np.isnan(logs.reward[logs.departures]).all():
        paid = TypedColumn(_unused("reward", variables), logs.reward[logs.departures])
        reward = added(variable_of(paid, "reward", logs.count, moves))
    return Schema(tuple(variables), logs.outcomes, by_action, on_arrival, reward)


def column_names(columns: tuple[TypedColumn, ...]) -> list[str]:
    """The parts of a column of tuples share its name, so they are numbered."""
    names = [str(own.name) for own in columns]
    return [f"{own} {i}" if names.count(own) > 1 else own for i, own in enumerate(names)]
