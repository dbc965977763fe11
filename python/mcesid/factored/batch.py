"""One step of many episodes, as factors read it and as a user's function does."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from mcesid.base.arrays import AnyArray, Bools, Floats, Ints
from mcesid.factored.columns import FactoredColumns, KeyColumns
from mcesid.factored.derivations import present_values
from mcesid.factored.factor import Draw
from mcesid.factored.inputs import NEXT, RESIDUAL, STOPPED, Input, Rows
from mcesid.factored.past import Past, PastName
from mcesid.factored.schema import Schema
from mcesid.factored.variables import Codes, Variable
from mcesid.specs.batch import NEXT_PREFIX, StepBatch

_LAGGED = re.compile(r"(.*)\[-([1-9]\d*)\]", re.DOTALL)


def input_named(schema: Schema, name: object) -> Input | None:
    """From a name such as "status", "next_status" or "status[-1]"."""
    name, columns = str(name), schema.columns
    if name in columns:
        return Input(columns[name])
    variable = columns.get(name.removeprefix(NEXT_PREFIX))
    if variable is not None:
        return Input(variable, NEXT) if schema.variables[variable].role == "observation" else None
    lagged = _LAGGED.fullmatch(name)
    if lagged is None or lagged[1] not in columns:
        return None
    variable = columns[lagged[1]]
    return Input(variable, int(lagged[2])) if schema.variables[variable].has_past else None


@dataclass(frozen=True, eq=False)
class CodedBatch(StepBatch, Rows):
    """An input that is absent from `codes` has no value."""

    schema: Schema
    episodes: Ints  # which of a cohort's each row is
    codes: dict[Input, Codes] = field(default_factory=dict)
    readings: dict[Input, Floats] = field(default_factory=dict)  # exact, where codes are bins
    step: int = 0
    memory: int = 0  # the earlier steps that it keeps
    past: Past | None = None  # all of them, where a user's function may ask for any

    history_advice: ClassVar[str] = (
        "In a forecast or a simulation, a column's name may end in '[-1]' for a step ago, or in "
        "'[total]', '[since]' or '[first]'."
    )

    @classmethod
    def of(cls, schema: Schema, rows: Rows, values: Sequence[Input]) -> Self:
        """A copy of what some rows hold."""
        codes = {value: rows.read(value) for value in values}
        exact = [value for value in values if schema.has_readings(value.variable)]
        readings = {value: rows.numbers(value) for value in exact}
        return cls(schema, np.arange(len(rows)), codes, readings)

    def __len__(self) -> int:
        return len(self.episodes)

    def take(self, rows: AnyArray) -> Self:
        return replace(
            self,
            episodes=self.episodes[rows],
            codes={input_: codes[rows] for input_, codes in self.codes.items()},
            readings={input_: numbers[rows] for input_, numbers in self.readings.items()},
        )

    def held_at(self, value: Input, code: int) -> Self:
        """A copy in which every row has that code."""
        batch = replace(self, codes=dict(self.codes), readings=dict(self.readings))
        batch.put(value, Draw(np.full(len(self), code, dtype=np.uint16)))
        return batch

    # As factors read it.

    @property
    def variables(self) -> Sequence[Variable]:
        return self.schema.variables

    def _codes_at(self, value: Input) -> Codes:
        codes = self.codes.get(value)
        if codes is None:
            return np.full(len(self), self.variables[value.variable].levels, dtype=np.uint16)
        return codes

    def _readings_at(self, value: Input) -> Floats | None:
        return self.readings.get(value)

    # As a simulation fills it in.

    def get(self, value: Input) -> Draw:
        return Draw(self.read(value), self.readings.get(value))

    def put(self, value: Input, draw: Draw, rows: Ints | None = None) -> None:
        """Gives all the rows, or those, their values."""
        if rows is None:
            self.readings.pop(value, None)
        else:
            draw = self._merged(value, draw, rows)
        self.codes[value] = draw.codes
        if draw.readings is not None:
            self.readings[value] = draw.readings
        if draw.residual_levels is not None:
            self.codes[Input(value.variable, RESIDUAL)] = draw.residual_levels

    def _merged(self, value: Input, draw: Draw, rows: Ints) -> Draw:
        """With the other rows as they are."""
        codes = self.read(value).copy()
        codes[rows] = draw.codes
        readings = residual_levels = None
        if draw.readings is not None or value in self.readings:
            readings = self.numbers(value).copy()
            amounts = self.variables[value.variable].amounts
            readings[rows] = amounts[draw.codes] if draw.readings is None else draw.readings
        if draw.residual_levels is not None:
            residual_levels = np.zeros_like(codes)
            residual_levels[rows] = draw.residual_levels
        return Draw(codes, readings, residual_levels)

    def set(self, value: Input, values: object, source: str, rows: Ints | None = None) -> None:
        """From the logs' units: one value for all those rows, or one for each."""
        column = self.variables[value.variable]
        size = len(self if rows is None else rows)
        codes = np.full(size, column.encode(values, source))
        is_binned = column.axis.edges is not None
        readings = np.full(size, column.numbers(values, source)) if is_binned else None
        self.put(value, Draw(codes, readings), rows)

    def carry(self, variable: int) -> None:
        """Its next value is its present one."""
        self.put(Input(variable, NEXT), self.get(Input(variable)))

    def blank(self, value: Input, is_empty: Bools) -> None:
        if is_empty.any():
            no_value = np.uint16(self.variables[value.variable].levels)
            self.codes[value] = np.where(is_empty, no_value, self.codes[value])
            if value in self.readings:
                self.readings[value] = np.where(is_empty, np.nan, self.readings[value])

    def derive(self, variables: Iterable[int], before: "CodedBatch | None" = None) -> None:
        """`before` has the same episodes a step earlier, unless this is their first."""
        for variable in variables:
            numbers = present_values(variable, self, before)
            self.put(Input(variable), Draw(self.variables[variable].bins(numbers), numbers))

    def derive_across_columns(self, inputs: Iterable[Input]) -> None:
        """A simulation makes only those that its model reads."""
        absent = [input_ for input_ in inputs if input_ not in self.codes]
        self.derive(input_.variable for input_ in absent if self.schema.is_across_columns(input_))

    def reached_readings(self, variable: int) -> Floats:
        after = self.numbers(Input(variable, NEXT))
        return np.where(np.isnan(after), self.numbers(Input(variable)), after)

    def reached(self, variable: int) -> Codes:
        """An observation's next level. One whose action ended the episode stays where it was."""
        after = self.codes[Input(variable, NEXT)]
        is_absent = after == self.schema.variables[variable].levels
        return np.where(is_absent, self.codes[Input(variable)], after)

    def reaches_final_level(self) -> Bools:
        """Whether each step reached a level from which no logged episode went on."""
        is_final = np.zeros(len(self), dtype=bool)
        for variable in self.schema.with_role("observation"):
            column = self.schema.variables[variable]
            if column.final:
                is_final |= column.is_final[self.codes[Input(variable, NEXT)]]
        return is_final

    def _shifted(self, by_input: dict[Input, Any]) -> dict[Input, Any]:
        """Each input one step older, for as long as it is kept."""
        shifted = {}
        for input_, values in by_input.items():
            variable = self.variables[input_.variable]
            if variable.has_past and NEXT <= input_.lag < self.memory:
                shifted[Input(input_.variable, input_.lag + 1)] = values
            is_held = (
                variable.role == "covariate" and Input(input_.variable, NEXT) not in self.codes
            )
            if is_held and input_.lag == 0:
                shifted[input_] = values
        return shifted

    def add_to_past(self) -> None:
        """Once its step is taken."""
        if self.past is not None:
            self.past.steps.append(replace(self, past=None))

    def advanced(self) -> Self:
        """The next step of the same episodes. A covariate with no next value is as it was."""
        codes, readings = self._shifted(self.codes), self._shifted(self.readings)
        return replace(self, codes=codes, readings=readings, step=self.step + 1)

    # As a policy or a reward reads it.

    @cached_property
    def columns(self) -> FactoredColumns:  # type: ignore[override]
        return FactoredColumns.of(self.schema)

    def remembers(self, name: object) -> bool:
        if self.past is not None and PastName.of(self.schema, name) is not None:
            return True
        input_ = input_named(self.schema, name)
        return input_ is not None and 0 < input_.lag <= self.memory

    def column(self, name: str) -> AnyArray:
        schema = self.schema
        past_name = None if name in schema.columns else PastName.of(schema, name)
        if self.past is not None and past_name is not None:
            return self.past.column(past_name, self)
        input_ = input_named(schema, name)
        if input_ is None:  # the only other name is that of the outcome
            outcomes = schema.variables[schema.with_role("ending")[0]].axis.labels[1:]
            return np.array([None, *outcomes], dtype=object)[self.outcome_codes()]
        is_next = input_.lag == NEXT
        if input_ in self.readings:
            return self.reached_readings(input_.variable) if is_next else self.readings[input_]
        codes = self.reached(input_.variable) if is_next else self.read(input_)
        return schema.variables[input_.variable].values(codes)

    def describe(self, row: int, names: Sequence[str]) -> str:
        modelled = [name for name in names if name not in self.columns.step_names]
        cells = ", ".join(f"{name} {self.column(name)[row]}" for name in modelled)
        return f"the row with {cells or 'any values'}, at step {self.step}"

    def states_in(self, keys: KeyColumns, is_next: bool = False) -> Ints:
        states = np.zeros(len(self), dtype=np.int64)
        self.derive_across_columns(map(Input, keys.variables))
        for variable, axis in zip(keys.variables, keys.spaces.states.axes, strict=False):
            column = self.schema.variables[variable]
            is_drawn = is_next and column.role == "observation"
            codes = self.reached(variable) if is_drawn else self.read(Input(variable))
            places = column.positions[codes]
            if variable in keys.cuts:
                readings = (
                    self.reached_readings(variable) if is_drawn else self.numbers(Input(variable))
                )
                places = keys.cuts[variable].positions(readings)
            # Only a covariate can be empty, and then the axis ends with a label for that.
            states = states * len(axis) + np.where(codes < column.levels, places, len(axis) - 1)
        return states

    def action_positions(self) -> Ints:
        positions = np.zeros(len(self), dtype=np.int64)
        for variable in self.schema.with_role("action"):
            column = self.schema.variables[variable]
            positions = positions * column.levels + column.positions[self.codes[Input(variable)]]
        return positions

    def outcome_codes(self) -> Codes:
        codes = np.zeros(len(self), dtype=np.uint16)
        for variable in self.schema.with_role("ending"):
            codes += self.codes[Input(variable)]
        return codes

    @property
    def is_stopped(self) -> Bools:
        return np.asarray(self.codes.get(STOPPED, np.zeros(len(self))) > 0)

    def terminal_arrivals(self) -> tuple[Ints, Self]:
        rows = np.flatnonzero(self.reaches_final_level() | self.is_stopped)
        return rows, self.take(rows).advanced()
