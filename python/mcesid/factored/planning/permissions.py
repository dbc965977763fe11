"""Which actions a factored plan may take in each row."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from mcesid.base.arrays import Bools, Ints
from mcesid.factored.batch import CodedBatch, input_named
from mcesid.factored.columns import FactoredColumns, KeyColumns
from mcesid.factored.factor import Draw
from mcesid.factored.inputs import Input
from mcesid.factored.simulation import action_codes
from mcesid.specs.allowed import as_allowed
from mcesid.specs.functions import RowFunction
from mcesid.specs.results import Numbers

_MOST_TABULATED = 1_000_000  # pairs of a state and an action


def with_each_action(batch: CodedBatch, actions: Ints) -> CodedBatch:
    """Each row once for each of those actions, in turn."""
    branches = batch.take(np.arange(len(batch)).repeat(len(actions)))
    for variable, codes in action_codes(batch.schema, np.tile(actions, len(batch))).items():
        branches.put(Input(variable), Draw(codes))
    return branches


@dataclass(frozen=True)
class AllowedTable:
    keys: KeyColumns
    mask: Bools  # [states, A]

    @property
    def inputs(self) -> list[Input]:
        return list(map(Input, self.keys.variables))

    def __call__(self, batch: CodedBatch) -> Bools:
        return self.mask[batch.states_in(self.keys)]


@dataclass(frozen=True)
class AllowedFunction:
    function: RowFunction
    columns: FactoredColumns

    @classmethod
    def tried_on(cls, allowed: object, batch: CodedBatch) -> Self:
        """So that the columns which it reads are known."""
        assert callable(allowed)
        made = cls(RowFunction(allowed, batch.columns, "allowed", labels=2), batch.columns)
        made(batch)
        return made

    @property
    def inputs(self) -> list[Input]:
        schema = self.columns.schema
        named = (input_named(schema, name) for name in self.function.columns_read)
        return sorted(
            input_
            for input_ in named
            if input_ is not None and not schema.is_present_action(input_)
        )

    def __call__(self, batch: CodedBatch) -> Bools:
        branches = with_each_action(batch, np.arange(len(self.columns.actions)))
        return np.asarray(self.function(branches, Numbers()).reshape(len(batch), -1) != 0)

    def as_table(self) -> AllowedTable | None:
        """None unless it reads only a few labelled columns of the present step."""
        schema, inputs = self.columns.schema, self.inputs
        variables = [input_.variable for input_ in inputs]
        has_labels = all(
            not input_.lag and not schema.has_readings(input_.variable) for input_ in inputs
        )
        pairs = schema.combinations(variables) * len(self.columns.actions)
        if not has_labels or self.function.reads_step or pairs > _MOST_TABULATED:
            return None
        keys = self.columns.keyed_by(variables, {}, "allowed")
        shape = keys.spaces.states.shape
        batch = CodedBatch(schema, np.arange(math.prod(shape)))
        for variable, places in zip(
            variables, np.unravel_index(batch.episodes, shape), strict=False
        ):
            column = schema.variables[variable]
            codes = np.append(column.display_order, column.levels)[places]
            batch.put(Input(variable), Draw(codes.astype(np.uint16)))
        mask = self(batch)
        return AllowedTable(keys, mask) if self.inputs == inputs else None


Permissions = AllowedTable | AllowedFunction


def permissions_of(allowed: object, examples: CodedBatch) -> Permissions | None:
    """A function becomes a table where it can, since a file holds no code."""
    if allowed is None:
        return None
    if callable(allowed):
        function = AllowedFunction.tried_on(allowed, examples)
        return function.as_table() or function
    keys = examples.columns.keys_of(allowed, "allowed")
    return AllowedTable(keys, as_allowed(allowed, keys.spaces))
