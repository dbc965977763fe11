"""What a user's function may read of an episode's past, however little the model itself keeps."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

from mcesid.base.arrays import AnyArray, Floats, Ints
from mcesid.base.errors import InputError
from mcesid.factored.inputs import Input
from mcesid.factored.schema import Schema

_NAME = re.compile(r"(.*)\[(-[1-9]\d*|total|since|first)\]", re.DOTALL)


class _Step(Protocol):
    """What is used of a `CodedBatch`."""

    @property
    def schema(self) -> Schema: ...
    @property
    def episodes(self) -> Ints: ...
    @property
    def step(self) -> int: ...
    def __len__(self) -> int: ...
    def column(self, name: str) -> AnyArray: ...
    def numbers(self, input_: Input) -> Floats: ...


class PastName(NamedTuple):
    variable: int
    kind: str  # "total", "since", "first", or a number of steps such as "-2"

    @classmethod
    def of(cls, schema: Schema, name: object) -> "PastName | None":
        match = _NAME.fullmatch(str(name))
        if match is None or match[1] not in schema.columns:
            return None
        return cls(schema.columns[match[1]], match[2])


@dataclass(frozen=True, eq=False)
class Past:
    """The steps that a cohort has taken. Each has some of the episodes of the one before."""

    steps: list[_Step] = field(default_factory=list)
    # For each running input that was read: a number of steps, and its values after so many.
    _latest: dict[PastName, tuple[int, Floats]] = field(default_factory=dict)

    def column(self, name: PastName, now: _Step) -> AnyArray:
        """In the logs' units. An action's present value is not yet part of the past."""
        column = now.schema.variables[name.variable]
        is_action = column.role == "action"
        if name.kind == "total" and not column.is_numeric:
            raise InputError(f"{column.name!r} holds labels, so it has no total.")
        if name.kind == "total":
            return self._running(name, now)
        if name.kind == "since":
            since = self._running(name, now)
            if is_action or not now.step:
                return since
            is_same = self._is_same(name.variable, now, now.step - 1)
            return np.where(is_same, since + 1, 0.0)
        step = 0 if name.kind == "first" else now.step + int(name.kind)
        if step < 0 or (step == now.step and is_action):
            return column.values(np.full(len(now), column.levels))
        if step == now.step:
            return now.column(column.name)
        return self.steps[step].column(column.name)[self._places(step, now)]

    def _places(self, step: int, later: _Step) -> Ints:
        return np.searchsorted(self.steps[step].episodes, later.episodes)

    def _is_same(self, variable: int, later: _Step, step: int) -> AnyArray:
        before = self.steps[step].numbers(Input(variable))[self._places(step, later)]
        return np.asarray(later.numbers(Input(variable)) == before)

    def _running(self, name: PastName, now: _Step) -> Floats:
        """The total over the earlier steps, or else for how long the latest one's value held."""
        if not now.step:
            return np.zeros(len(now))
        done, values = self._latest.get(name, (0, np.zeros(0)))
        for step in range(done if done <= now.step else 0, now.step):
            batch = self.steps[step]
            earlier = values[self._places(step - 1, batch)] if step else np.zeros(len(batch))
            if name.kind == "total":
                values = earlier + np.nan_to_num(batch.numbers(Input(name.variable)))
            elif step:
                values = np.where(self._is_same(name.variable, batch, step - 1), earlier + 1, 0.0)
            else:
                values = earlier
        self._latest[name] = now.step, values
        return values[self._places(now.step - 1, now)]
