"""One variable's maximum-entropy conditional: a multinomial logit on tensor-product bases."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mcesid.base.arrays import Floats, Ints, starts_of
from mcesid.base.checks import require_memory
from mcesid.base.kernels import core
from mcesid.base.pickling import Fields
from mcesid.factored.bases import BasisExpansion, OutcomeBasis
from mcesid.factored.inputs import NEXT, Input, Reader
from mcesid.factored.variables import Codes
from mcesid.optimise.quadratic_model import Objective, QuadraticModel

_WORKING_COPIES = 16  # of the parameters, in a solver and its kernel


class FactorTerm(NamedTuple):
    """The product of its expansions' bases at one depth, times every function of the outcome.

    The intercept has no expansion, a main effect has one, and an interaction has several.
    """

    expansions: tuple[BasisExpansion, ...]
    depth: int = 0

    @property
    def inputs(self) -> tuple[Input, ...]:
        return tuple(expansion.input for expansion in self.expansions)

    @property
    def is_main_effect(self) -> bool:
        return len(self.expansions) == 1

    @property
    def is_interaction(self) -> bool:
        return len(self.expansions) > 1

    @property
    def cells(self) -> int:
        return math.prod(expansion.cells for expansion in self.expansions)

    @property
    def size(self) -> int:
        """The number of its functions of the inputs."""
        return math.prod(expansion.size(self.depth) for expansion in self.expansions)


@dataclass(frozen=True, eq=False)
class Design(Fields):
    """A conditional without its parameters, which have a row for each function of each term."""

    target: Input
    outcome: OutcomeBasis
    terms: tuple[FactorTerm, ...]

    @cached_property
    def expansions(self) -> list[BasisExpansion]:
        """Each once, although terms share them."""
        listed = (expansion for term in self.terms for expansion in term.expansions)
        return list(dict.fromkeys(listed))

    @property
    def origin(self) -> Input | None:
        """The present value, if the outcome has functions of the move from it."""
        return Input(self.target.variable) if self.outcome.has_moves else None

    @cached_property
    def inputs(self) -> list[Input]:
        inputs = [expansion.input for expansion in self.expansions]
        if self.origin is not None:
            inputs.insert(0, self.origin)
        return list(dict.fromkeys(inputs))

    @cached_property
    def base_inputs(self) -> list[Input]:
        """The inputs, with each change as the two values that it is made from."""
        values = {value for input_ in self.inputs for value in input_.base_inputs}
        return sorted(values, key=lambda value: (value.lag == NEXT, value.lag, value.variable))

    @cached_property
    def first_rows(self) -> Ints:
        """Where each term's parameters begin, and where the last term's end."""
        return starts_of(np.array([term.size for term in self.terms], dtype=np.int64))

    @property
    def shape(self) -> tuple[int, int]:
        """Of the parameters."""
        return int(self.first_rows[-1]), self.outcome.columns

    @cached_property
    def kernel(self) -> "core.FactorStructure":
        index_of = {expansion: index for index, expansion in enumerate(self.expansions)}
        terms = []
        for term in self.terms:
            indices = [index_of[expansion] for expansion in term.expansions]
            terms.append((indices, term.depth))
        kernels = [expansion.kernel for expansion in self.expansions]
        return core.FactorStructure(self.outcome.of_level, self.outcome.of_move, kernels, terms)

    def rows(self, read: Reader, size: int) -> "core.FactorRows":
        origins = None if self.origin is None else read(self.origin)
        codes = [read(expansion.input) for expansion in self.expansions]
        return core.FactorRows(self.kernel, size, codes, origins)

    def require_room(self, rows: int) -> None:
        """Refuses a likelihood of so many rows that would not fit in memory."""
        levels = self.outcome.levels
        # Terms that differ only in depth share a table.
        table_cells = {term.expansions: term.cells for term in self.terms}.values()
        # A slot is a cell with a present level. The rows can fill no more than one each.
        slots = sum(min(rows, cells * levels) for cells in table_cells)
        logit_floats = levels * (rows + 4 * slots + 3 * sum(table_cells))
        parameter_floats = _WORKING_COPIES * math.prod(self.shape)
        require_memory(
            8 * (logit_floats + parameter_floats),
            f"A column of {levels:,} levels over {rows:,} rows",
            "Give it fewer levels with bins=, or use fewer rows.",
        )

    def objective(
        self, read: Reader, outcomes: Codes, weights: Floats, team: "core.Team"
    ) -> Objective:
        """The weighted negative log-likelihood of the outcomes."""
        self.require_room(len(outcomes))
        likelihood = core.FactorLikelihood(self.rows(read, len(outcomes)), outcomes, weights, team)
        return lambda theta: _FactorQuadraticModel(likelihood, theta, team)


class _FactorQuadraticModel(QuadraticModel):
    def __init__(
        self, likelihood: "core.FactorLikelihood", theta: Floats, team: "core.Team"
    ) -> None:
        self._likelihood = likelihood
        self._team = team
        self.value, self.gradient = likelihood.evaluate(theta, team)

    def times(self, direction: Floats) -> Floats:
        return self._likelihood.curvature_times(direction, self._team)

    @cached_property
    def _diagonal(self) -> Floats:
        return self._likelihood.diagonal(self._team)

    def diagonal(self) -> Floats:
        return self._diagonal


@dataclass(frozen=True, eq=False)
class Factor(Fields):
    design: Design
    theta: Floats  # flat
    penalties: Floats  # one a parameter; an infinite one holds it at 0

    @cached_property
    def kernel(self) -> "core.FactorConditional":
        return core.FactorConditional(self.design.kernel, self.theta)

    def probabilities(self, read: Reader, size: int, team: "core.Team") -> Floats:
        """[rows, levels]."""
        require_memory(
            8 * size * self.design.outcome.levels, f"Predicting {size:,} rows", "Ask for fewer."
        )
        return self.kernel.probabilities(self.design.rows(read, size), team)

    def log_likelihoods(self, read: Reader, team: "core.Team") -> Floats:
        outcomes = read(self.design.target)
        return self.kernel.log_likelihoods(self.design.rows(read, len(outcomes)), outcomes, team)
