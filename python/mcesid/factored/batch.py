"""One step of many episodes, as factors read it and as a user's function does."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from mcesid.base.arrays import AnyArray, Floats, Ints
from mcesid.base.errors import InputError, listing
from mcesid.factored.inputs import NEXT, Input, with_changes
from mcesid.factored.schema import Schema
from mcesid.factored.variables import Codes

_LAGGED = re.compile(r"(.*)\[-([1-9]\d*)\]", re.DOTALL)


@dataclass(frozen=True, eq=False)
class CodedBatch:
    """An input that is absent from `codes` has no value."""

    schema: Schema
    episodes: Ints  # which of a cohort's each row is
    codes: dict[Input, Codes] = field(default_factory=dict)
    readings: dict[int, Floats] = field(default_factory=dict)  # exact, where codes are bins
    step: int = 0

    def __len__(self) -> int:
        return len(self.episodes)

    def take(self, rows: AnyArray) -> "CodedBatch":
        return replace(
            self,
            episodes=self.episodes[rows],
            codes={own: codes[rows] for own, codes in self.codes.items()},
            readings={own: numbers[rows] for own, numbers in self.readings.items()},
        )

    def _held(self, variable: int, lag: int) -> Codes:
        if (codes := self.codes.get(Input(variable, lag))) is None:
            return np.full(len(self), self.schema.variables[variable].levels, dtype=np.uint16)
        return codes

    def read(self, own: Input) -> Codes:
        return with_changes(self._held, self.schema.variables)(own)

    def set(self, variable: int, values: object, source: str) -> None:
        """Gives a variable values in the logs' units: one for all the rows, or one for each."""
        own = self.schema.variables[variable]
        self.codes[Input(variable)] = np.full(len(self), own.encode(values, source))
        if own.axis.edges is not None:
            self.readings[variable] = np.full(len(self), own.numbers(values, source))

    @property
    def outcomes(self) -> Codes:
        """Once the step is taken: 0 where the episode goes on, and else 1 + its outcome."""
        outcomes = np.zeros(len(self), dtype=np.uint16)
        for variable in self.schema.with_role("ending"):
            outcomes += self.codes[Input(variable)]
        return outcomes

    def reached(self, variable: int) -> Codes:
        """An observation's next level. One whose action ended the episode stays where it was."""
        after = self.codes[Input(variable, NEXT)]
        is_absent = after == self.schema.variables[variable].levels
        return np.where(is_absent, self.codes[Input(variable)], after)


def input_named(schema: Schema, name: object) -> Input | None:
    """From a name such as "status", "next_status" or "status[-1]"."""
    name, columns = str(name), schema.columns
    if name in columns:
        return Input(columns[name])
    if (found := columns.get(name.removeprefix("next_"))) is not None:
        return Input(found, NEXT) if schema.variables[found].role == "observation" else None
    if (lagged := _LAGGED.fullmatch(name)) and (found := columns.get(lagged[1])) is not None:
        return None if schema.variables[found].role == "covariate" else Input(found, int(lagged[2]))
    return None


class Row(Mapping[str, AnyArray]):
    """Arrays in the logs' units, by column. It notes which were read."""

    def __init__(self, batch: CodedBatch, is_taken: bool, memory: int, reader: str) -> None:
        self._batch, self._is_taken, self._memory = batch, is_taken, memory
        self._reader = reader
        self.seen: dict[str, AnyArray] = {}

    def __iter__(self) -> Iterator[str]:
        schema, is_taken = self._batch.schema, self._is_taken
        roles = "observation", "covariate", *["action"] * is_taken
        names = [schema.variables[own].name for own in schema.with_role(*roles)]
        if is_taken:
            names += (
                Input(own, NEXT).name(schema.variables) for own in schema.with_role("observation")
            )
        extras = ["step", *["outcome"] * (is_taken and bool(schema.with_role("ending")))]
        return iter(names + [own for own in extras if own not in schema.columns])

    def __len__(self) -> int:
        return len(list(iter(self)))

    def __contains__(self, name: object) -> bool:
        own = input_named(self._batch.schema, name)
        return name in list(self) or (own is not None and 0 < own.lag <= self._memory)

    def __getitem__(self, name: str) -> AnyArray:
        if name not in self.seen:
            self.seen[name] = self._values(name)
        return self.seen[name]

    def _values(self, name: str) -> AnyArray:
        batch, schema = self._batch, self._batch.schema
        if name not in self:
            raise InputError(
                f"{self._reader} reads the column {name!r}, which does not exist in its row. "
                f"Choose from {listing(self, 80)}, or add '[-1]' to an observation or an action "
                "for its value a step ago."
            )
        if (own := input_named(schema, name)) is None:
            if name == "step":
                return np.full(len(batch), batch.step)
            labels = schema.variables[schema.with_role("ending")[0]].axis.labels
            return np.array([None, *labels[1:]], dtype=object)[batch.outcomes]
        if own.lag == 0 and own.variable in batch.readings:
            return batch.readings[own.variable].copy()
        codes = batch.reached(own.variable) if own.lag == NEXT else batch.read(own)
        return schema.variables[own.variable].values(codes)
