"""One step of many episodes, as factors read it and as a user's function does."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from mcesid.base.arrays import AnyArray, Bools, Floats, Ints
from mcesid.factored.columns import FactoredColumns, KeyColumns
from mcesid.factored.inputs import NEXT, Input, with_changes
from mcesid.factored.schema import Schema
from mcesid.factored.variables import Codes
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
    return (
        None if schema.variables[variable].role == "covariate" else Input(variable, int(lagged[2]))
    )


@dataclass(frozen=True, eq=False)
class CodedBatch(StepBatch):
    """An input that is absent from `codes` has no value."""

    schema: Schema
    episodes: Ints  # which of a cohort's each row is
    codes: dict[Input, Codes] = field(default_factory=dict)
    readings: dict[int, Floats] = field(default_factory=dict)  # exact, where codes are bins
    step: int = 0
    memory: int = 0  # the earlier steps that it keeps

    history_advice: ClassVar[str] = "Add '[-1]' to an observation or an action for a step ago."

    def __len__(self) -> int:
        return len(self.episodes)

    def take(self, rows: AnyArray) -> Self:
        return replace(
            self,
            episodes=self.episodes[rows],
            codes={source: codes[rows] for source, codes in self.codes.items()},
            readings={variable: numbers[rows] for variable, numbers in self.readings.items()},
        )

    # As factors read it.

    def _lagged(self, variable: int, lag: int) -> Codes:
        codes = self.codes.get(Input(variable, lag))
        if codes is None:
            return np.full(len(self), self.schema.variables[variable].levels, dtype=np.uint16)
        return codes

    def read(self, source: Input) -> Codes:
        return with_changes(self._lagged, self.schema.variables)(source)

    def set(
        self, variable: int, values: object, source: str, rows: Ints | slice = slice(None)
    ) -> None:
        """Gives a variable values in the logs' units: one for all those rows, or one for each."""
        column = self.schema.variables[variable]
        codes = self.codes[Input(variable)] = self._lagged(variable, 0).copy()
        codes[rows] = column.encode(values, source)
        if column.axis.edges is not None:
            readings = self.readings.get(variable, np.full(len(self), np.nan)).copy()
            readings[rows] = column.numbers(values, source)
            self.readings[variable] = readings

    def set_codes(self, variable: int, codes: Codes, rows: Ints) -> None:
        """Gives those rows their share of `codes`, which has one for every row."""
        self.codes.setdefault(Input(variable), codes)[rows] = codes[rows]
        if variable in self.readings:
            self.readings[variable][rows] = self.schema.variables[variable].values(codes[rows])

    def reached(self, variable: int) -> Codes:
        """An observation's next level. One whose action ended the episode stays where it was."""
        after = self.codes[Input(variable, NEXT)]
        is_absent = after == self.schema.variables[variable].levels
        return np.where(is_absent, self.codes[Input(variable)], after)

    def reaches_final_level(self) -> Bools:
        """Whether each step reached a level from which no logged episode went on."""
        is_final = np.zeros(len(self), dtype=bool)
        for variable in self.schema.with_role("observation"):
            final = self.schema.variables[variable].final
            if final:
                is_final |= np.isin(self.codes[Input(variable, NEXT)], final)
        return is_final

    def advanced(self) -> Self:
        """The next step of the same episodes, with their covariates as they were."""
        codes = {}
        for source, values in self.codes.items():
            role = self.schema.variables[source.variable].role
            if role == "covariate":
                codes[source] = values
            elif role in ("observation", "action") and source.lag < self.memory:
                codes[source._replace(lag=source.lag + 1)] = values
        readings = {
            variable: numbers
            for variable, numbers in self.readings.items()
            if self.schema.is_known_in_advance(variable)
        }
        return replace(self, codes=codes, readings=readings, step=self.step + 1)

    # As a policy or a reward reads it.

    @cached_property
    def columns(self) -> FactoredColumns:  # type: ignore[override]
        return FactoredColumns.of(self.schema)

    def remembers(self, name: object) -> bool:
        source = input_named(self.schema, name)
        return source is not None and 0 < source.lag <= self.memory

    def column(self, name: str) -> AnyArray:
        schema = self.schema
        source = input_named(schema, name)
        if source is None:
            outcomes = schema.variables[schema.with_role("ending")[0]].axis.labels[1:]
            return np.array([None, *outcomes], dtype=object)[self.outcome_codes()]
        if source.lag == 0 and source.variable in self.readings:
            return self.readings[source.variable]
        codes = self.reached(source.variable) if source.lag == NEXT else self.read(source)
        return schema.variables[source.variable].values(codes)

    def describe(self, row: int, names: Sequence[str]) -> str:
        modelled = [name for name in names if name not in self.columns.step_names]
        cells = ", ".join(f"{name} {self.column(name)[row]}" for name in modelled)
        return f"the row with {cells or 'any values'}, at step {self.step}"

    def states_in(self, keys: KeyColumns, is_next: bool = False) -> Ints:
        states = np.zeros(len(self), dtype=np.int64)
        for variable, axis in zip(keys.variables, keys.spaces.states.axes, strict=False):
            column = self.schema.variables[variable]
            is_drawn = is_next and column.role == "observation"
            codes = self.reached(variable) if is_drawn else self.read(Input(variable))
            places = column.positions[codes]
            if variable in keys.cuts:
                places = keys.cuts[variable].positions(self.readings[variable])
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

    def terminal_arrivals(self) -> tuple[Ints, Self]:
        rows = np.flatnonzero(self.reaches_final_level())
        return rows, self.take(rows).advanced()
