"""A factored plan's policy: the action with the best cautious value at each step."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mcesid.base.arrays import Floats, Ints
from mcesid.base.kernels import core
from mcesid.factored.batch import CodedBatch
from mcesid.factored.inputs import Input
from mcesid.factored.planning.basis import ValueBasis
from mcesid.factored.planning.support import ActionSupport
from mcesid.factored.schema import Schema

# Of the values' scale. It sends actions that tie to the one that current practice takes most.
_TIE = 1e-9


@dataclass(frozen=True, eq=False)
class ValuePolicy:
    basis: ValueBasis
    support: ActionSupport
    weights: Floats  # [steps, functions, A]
    charges: Floats  # [steps]: for a unit of an action's standard error

    @property
    def schema(self) -> Schema:
        return self.support.schema

    @cached_property
    def inputs(self) -> list[Input]:
        return sorted({*(input_.input for input_ in self.basis.inputs), *self.support.inputs})

    def scores(self, batch: CodedBatch, step: int, team: "core.Team") -> Floats:
        """[rows, A], with minus infinity for an action that is barred."""
        batch.derive_across_columns(self.inputs)
        weights = self.weights[step]
        values = self.basis.kernel.predict(self.basis.cells(batch), weights, team)
        charge = self.charges[step] + _TIE * (np.abs(weights[0]).max() or 1.0)
        return values - charge * self.support.errors(batch, team)

    def choices(self, batch: CodedBatch, step: int, team: "core.Team") -> Ints:
        return np.asarray(self.scores(batch, step, team).argmax(axis=1))

    def chooser(self, team: "core.Team") -> Callable[[CodedBatch], Ints]:
        """For the batches of a simulation, which know their step."""
        return lambda batch: self.choices(batch, batch.step, team)
