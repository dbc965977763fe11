"""Where simulated episodes begin, and what their covariates do."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from mcesid.base.arrays import AnyArray, Bools, Ints, shape_of
from mcesid.base.checks import whole_number
from mcesid.base.errors import InputError, listing
from mcesid.base.kernels import make_team
from mcesid.factored.batch import CodedBatch
from mcesid.factored.columns import FactoredColumns
from mcesid.factored.inputs import Input
from mcesid.factored.model_data import FactoredData, Starts
from mcesid.factored.schema import Schema
from mcesid.factored.variables import Codes
from mcesid.logs.segments import ENDED
from mcesid.spaces.labels import Label
from mcesid.specs.question import Scenario
from mcesid.specs.starts import UNKNOWN_START
from mcesid.specs.terminal import state_test

LONGEST_SIMULATION = 100_000
_UNTIL = "until"  # the ending of an episode that the question stops
_DECIMALS = 12  # so that 6.9 and a step of 0.1 make 7


def _initial_values(schema: Schema, initial: object) -> dict[int, Any]:
    observations = schema.with_role("observation")
    parts = initial if isinstance(initial, tuple) else (initial,)
    values = {}
    if isinstance(initial, Mapping):
        for name, value in initial.items():
            values[schema.index_of(name, "initial", "observation")] = value
    elif len(parts) == len(observations):
        values = dict(zip(observations, parts, strict=True))
    if not values or not all(map(np.isscalar, values.values())):
        names = listing(schema.variables[variable].name for variable in observations)
        raise InputError(f"initial must map some of {names} to one value each, not {initial!r}.")
    for variable, value in values.items():
        column = schema.variables[variable]
        if (column.encode(value, "initial") == column.levels).any():
            raise InputError(f"initial has no value for {column.name!r}. Give one.")
    return values


def _given_values(schema: Schema, given: object, steps: int) -> dict[int, Any]:
    if not isinstance(given, Mapping):
        raise InputError('given must map covariates to values, as in {"age": 30}.')
    values = {}
    for name, value in given.items():
        if schema.columns.get(name) in schema.with_role("observation"):
            raise InputError(
                f"given names {name!r}, which the model predicts. To start from a value of it, "
                "use initial=."
            )
        shape = shape_of(value)
        if len(shape) > 1 or (shape and shape[0] < max(steps, 1)):
            raise InputError(
                f"given has shape {shape} for {name!r}. Give one value, or one for each of the "
                f"{steps:,} steps."
            )
        variable = schema.index_of(name, "given", "covariate")
        values[variable] = list(value) if shape else value
        column = schema.variables[variable]
        is_empty = column.encode(values[variable], "given") == column.levels
        is_none = np.equal(np.array(values[variable], dtype=object), np.array(None))
        if (is_empty & ~(is_none & schema.may_be_empty(variable))).any():
            raise InputError(
                f"given has no value for {name!r}. Give one, or None if the logs have such rows."
            )
    return values


@dataclass(frozen=True, eq=False)
class Population:
    data: FactoredData
    starts: Starts
    steps: int
    first_values: dict[int, Any]  # which replace the logged starts'
    schedules: dict[int, list[Any]]  # of covariates, with a value a step
    until: Callable[[CodedBatch], Bools] | None = None  # whether each row's episode stops there
    usual_steps: float | None = None  # of an episode, if that is known to be far under `steps`

    @classmethod
    def of(
        cls, data: FactoredData, scenario: Scenario, logged: Starts | None = None
    ) -> "Population":
        """`logged` has the first rows of the logs, if those are at hand."""
        starts = logged if logged is not None and logged.are_known else data.starts
        steps = scenario.default_for(data.longest_episode, data.schema.final_step)
        if scenario.horizon is not None:
            steps = whole_number(scenario.horizon, "horizon", 0, LONGEST_SIMULATION)
        if scenario.is_endless:
            steps = LONGEST_SIMULATION
        values = {} if scenario.given is None else _given_values(data.schema, scenario.given, steps)
        if scenario.initial is not None:
            values |= _initial_values(data.schema, scenario.initial)
        schedules = {
            variable: value for variable, value in values.items() if isinstance(value, list)
        }
        first_values = values | {variable: value[0] for variable, value in schedules.items()}
        until = None
        if scenario.until is not None:
            until = state_test(FactoredColumns.of(data.schema), scenario.until)
        return cls(data, starts, steps, first_values, schedules, until)

    @property
    def endings(self) -> list[Label]:
        """The ways to end, whose codes count from 1."""
        schema = self.data.schema
        logged = (schema.outcomes or [ENDED]) if schema.with_role("ending") else []
        return logged if self.until is None else [*logged, _UNTIL]

    def ending_codes(self, batch: CodedBatch) -> AnyArray:
        """Once its step is taken: 0 where an episode goes on."""
        if self.until is None:
            return batch.outcome_codes()
        return np.where(batch.is_stopped, len(self.endings), batch.outcome_codes())

    def first_batch(self, starts: Ints) -> CodedBatch:
        batch = CodedBatch(
            self.data.schema,
            np.arange(len(starts)),
            {Input(variable): codes[starts] for variable, codes in self.starts.codes.items()},
            {
                Input(variable): numbers[starts]
                for variable, numbers in self.starts.readings.items()
            },
            memory=self.data.kept_steps,
        )
        for variable, value in self.first_values.items():
            batch.set(Input(variable), value, "The start")
        batch.derive(self.data.derived_in_use)
        return batch

    def first_outcomes(self, starts: Ints) -> AnyArray:
        """1 + the outcome of an episode that is over before its first step, and else 0."""
        observations = self.data.schema.with_role("observation")
        is_stated = any(variable in self.first_values for variable in observations)
        outcomes = self._stated_outcomes(starts) if is_stated else self.starts.outcomes[starts]
        if self.until is None:
            return outcomes
        return np.where(self.until(self.first_batch(starts)), len(self.endings), outcomes)

    def _stated_outcomes(self, starts: Ints) -> Codes:
        """A stated start is over only if it is at a final level, as if it had arrived there."""
        schema = self.data.schema
        outcomes = np.zeros(len(starts), dtype=np.uint16)
        if schema.arrival_ending is None:
            return outcomes
        batch = self.first_batch(starts)
        for variable in schema.with_role("observation"):
            batch.carry(variable)
        rows = np.flatnonzero(batch.reaches_final_level())
        if len(rows):
            outcomes[rows] = self.data.likeliest_outcomes(batch.take(rows), make_team(1))
        return outcomes

    @property
    def forecast_covariates(self) -> list[int]:
        """Those that change, and are not given."""
        variables = self.data.schema.variables
        changing = [index for index, variable in enumerate(variables) if variable.is_forecast]
        return [variable for variable in changing if variable not in self.first_values]

    def following(self, batch: CodedBatch) -> CodedBatch:
        """The next step of the same episodes, before its actions are chosen."""
        schema = self.data.schema
        after = batch.advanced()
        for variable in schema.with_role("covariate"):
            drift = schema.variables[variable].drift
            if variable in self.schedules:
                schedule = self.schedules[variable]
                after.set(Input(variable), schedule[min(after.step, len(schedule) - 1)], "given")
            elif drift:
                readings = (after.numbers(Input(variable)) + drift).round(_DECIMALS)
                after.set(Input(variable), readings, "A covariate")
        after.derive(self.data.derived_in_use, batch)
        return after

    def _stated_range(self, variable: int) -> Any:
        """The values that a column is made to take, or None if it keeps its logged ones."""
        column = self.data.schema.variables[variable]
        if variable in self.schedules:
            return self.schedules[variable]
        first = self.first_values.get(variable)
        if not (column.drift and self.data.reads(variable)):
            return first
        if first is None:  # some logged episodes always start late, so the typical one is judged
            first = np.nanmedian(self.starts.readings[variable])
        return column.numbers(first, "given") + column.drift * np.array([0, self.steps - 1])

    def check(self) -> list[str]:
        """Refuses a start or a future that is unknown, and gives warnings of far values."""
        schema = self.data.schema
        messages, held = [], []
        for variable in schema.with_role("observation", "covariate"):
            column, values = schema.variables[variable], self._stated_range(variable)
            if values is not None:
                messages += column.extrapolation_warnings(values)
            elif column.drift is None and not column.has_next and self.data.reads(variable):
                held.append(column.name)
        if held:
            raise InputError(
                f"The covariate {listing(held)} changes in the logs, and this model was saved "
                "without a forecast of it. Set it with given= (--given), or fit the model again."
            )
        is_stated = self.first_values.keys() >= set(schema.with_role("observation"))
        if not self.starts.are_known and not is_stated:
            raise InputError(UNKNOWN_START)
        return messages
