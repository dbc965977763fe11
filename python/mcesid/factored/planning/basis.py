"""The functions on which a plan's action values are regressed: tents and their pairs."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from mcesid.base.arrays import AnyArray, Floats, Ints, ranks_by_count, ratio, totals
from mcesid.base.errors import InputError
from mcesid.base.kernels import core
from mcesid.base.tents import Tents
from mcesid.factored.inputs import Input, Rows
from mcesid.factored.variables import Variable

_MOST_CELLS = 64
_KNOTS = 8  # of an input alone
_PAIRED_KNOTS = 4
MOST_PAIRED = 12  # inputs, of which every pair has a term
_MOST_FUNCTIONS = 4000
# On the constant, an input alone, and a pair. The pairs are many, and most of them fit only noise.
_RIDGES = 0.0, 1.0, 40.0


@dataclass(frozen=True, eq=False)
class GroupedInput:
    """An input's codes in a few cells, each with a position among the knots. No value is last."""

    input: Input
    cell_of_code: Ints
    alone: Floats
    paired: Floats

    @classmethod
    def of(cls, input_: Input, rows: Rows) -> Self:
        variable = rows.variables[input_.variable]
        of_codes = np.bincount(rows.read(input_), minlength=variable.levels + 1)
        cell_of_code = _cells(variable, of_codes[:-1])
        counts = totals(cell_of_code, of_codes, 0)
        if variable.axis.is_ordered:
            positions = [_positions(counts[:-1], knots) for knots in (_KNOTS, _PAIRED_KNOTS)]
        else:
            seen = int(np.count_nonzero(counts[:-1]))
            ranks = np.arange(len(counts) - 1.0).clip(0, max(seen - 1, 0))
            positions = [ranks, ranks.clip(max=_KNOTS - 1)]
        alone, paired = (np.append(at, at.max() + 1 if counts[-1] else 0) for at in positions)
        return cls(input_, cell_of_code, alone, paired)

    @property
    def varies(self) -> bool:
        return bool(self.alone.any())

    def cells(self, rows: Rows) -> Ints:
        return self.cell_of_code[rows.read(self.input)]


def _cells(variable: Variable, counts: Ints) -> Ints:
    """A long scale is cut into runs. Labels go from the commonest, and the rarest share a cell."""
    if variable.axis.is_ordered:
        cells = np.arange(variable.levels) * min(variable.levels, _MOST_CELLS) // variable.levels
    else:
        cells = ranks_by_count(counts).clip(max=_MOST_CELLS - 1)
    return np.append(cells, cells.max() + 1)


def _positions(counts: Floats, knots: int) -> Floats:
    """A knot at each cell that occurs, if they are few. Else half by rank and half evenly."""
    seen = np.flatnonzero(counts)
    if len(seen) < 2:
        return np.zeros(len(counts))
    at_seen = np.arange(len(seen), dtype=np.float64)
    if len(seen) > knots:
        widths = counts[seen] / counts.sum()
        at_seen = widths.cumsum() - widths / 2 + seen / np.ptp(seen)
        at_seen = (at_seen - at_seen[0]) / np.ptp(at_seen) * (knots - 1)
    return np.interp(np.arange(len(counts)), seen, at_seen)


@dataclass(frozen=True, eq=False)
class ValueBasis:
    """A constant, each input alone, and then each pair of the paired inputs."""

    inputs: Sequence[GroupedInput]
    paired: Sequence[int]  # places among the inputs

    @classmethod
    def of(cls, inputs: Sequence[Input], paired: Sequence[Input], rows: Rows) -> Self:
        """For the inputs that vary in these rows."""
        grouped = [GroupedInput.of(input_, rows) for input_ in inputs]
        grouped = [input_ for input_ in grouped if input_.varies]
        places = [place for place, input_ in enumerate(grouped) if input_.input in paired]
        basis = cls(grouped, places)
        if basis.size > _MOST_FUNCTIONS:
            raise InputError(
                f"A plan on {len(grouped):,} columns needs {basis.size:,} functions, past the "
                f"limit of {_MOST_FUNCTIONS:,}. Fit to fewer columns."
            )
        return basis

    @cached_property
    def _terms(self) -> list[list[Tents]]:
        inputs = self.inputs
        alone = [
            [Tents.at(place, input_.alone).without_first()] for place, input_ in enumerate(inputs)
        ]
        paired = [Tents.at(place, inputs[place].paired).without_first() for place in self.paired]
        return [[], *alone, *map(list, itertools.combinations(paired, 2))]

    @property
    def _term_sizes(self) -> list[int]:
        return [math.prod(tents.size for tents in term) for term in self._terms]

    @property
    def size(self) -> int:
        return sum(self._term_sizes)

    @property
    def ridges(self) -> Floats:
        """For each function, in rows."""
        return np.repeat([_RIDGES[len(term)] for term in self._terms], self._term_sizes)

    @cached_property
    def kernel(self) -> "core.TentBasis":
        return core.TentBasis(self._terms)

    def cells(self, rows: Rows) -> AnyArray:
        """[inputs, rows]."""
        cells = np.empty((len(self.inputs), len(rows)), dtype=np.int32)
        for place, input_ in enumerate(self.inputs):
            cells[place] = input_.cells(rows)
        return cells

    def most_informative(self, weights: Floats, rows: Rows, team: "core.Team") -> list[Input]:
        """The inputs whose terms alone move the action values most, of a basis with no pairs."""
        if len(self.inputs) <= MOST_PAIRED:
            return [input_.input for input_ in self.inputs]
        firsts = np.cumsum(self._term_sizes)
        by_function = np.hstack(list(weights[:: max(len(weights) // 4, 1)]))
        variances = []
        for place, input_ in enumerate(self.inputs):
            alone = replace(self, inputs=[input_], paired=[])
            of_input = by_function[[0, *range(firsts[place], firsts[place + 1])]]
            variances.append(alone.kernel.predict(alone.cells(rows), of_input, team).var(axis=0))
        shares = ratio(variances, np.sum(variances, axis=0)).sum(axis=1)
        return [self.inputs[place].input for place in np.argsort(-shares)[:MOST_PAIRED]]
