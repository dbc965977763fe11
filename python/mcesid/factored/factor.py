"""One variable's maximum-entropy conditional."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mcesid.base.arrays import Floats, Ints, starts_of
from mcesid.base.checks import require_memory
from mcesid.base.kernels import core
from mcesid.base.pickling import Fields
from mcesid.factored.bases import BasisExpansion, Outcome
from mcesid.factored.inputs import NEXT, Input, Reader
from mcesid.factored.variables import Codes
from mcesid.optimise.quadratic_model import Objective, QuadraticModel

_WORKING_COPIES = 16  # of the parameters, in a solver and its kernel


class Term(NamedTuple):
    """The product of its views' bases at one depth, times every function of the outcome."""

    views: tuple[BasisExpansion, ...]
    depth: int = 0

    @property
    def inputs(self) -> tuple[Input, ...]:
        return tuple(view.input for view in self.views)

    @property
    def cells(self) -> int:
        return math.prod(view.cells for view in self.views)

    @property
    def size(self) -> int:
        return math.prod(view.size(self.depth) for view in self.views)


@dataclass(frozen=True, eq=False)
class Design(Fields):
    """A conditional without its parameters, which have a row for each function of each term."""

    target: Input
    outcome: Outcome
    terms: tuple[Term, ...]

    @cached_property
    def views(self) -> list[BasisExpansion]:
        return list(dict.fromkeys(view for term in self.terms for view in term.views))

    @property
    def origin(self) -> Input | None:
        return Input(self.target.variable) if self.outcome.has_moves else None

    @cached_property
    def inputs(self) -> list[Input]:
        origins = [] if self.origin is None else [self.origin]
        return list(dict.fromkeys([*origins, *(view.input for view in self.views)]))

    @cached_property
    def held(self) -> list[Input]:
        """The inputs, with each change as the two values that it is made from."""
        held = {part for own in self.inputs for part in own.held}
        return sorted(held, key=lambda own: (own.lag == NEXT, own.lag, own.variable))

    @cached_property
    def first_rows(self) -> Ints:
        return starts_of(np.array([term.size for term in self.terms], dtype=np.int64))

    @property
    def shape(self) -> tuple[int, int]:
        return int(self.first_rows[-1]), len(self.outcome.block_of)

    @cached_property
    def kernel(self) -> "core.FactorStructure":
        places = {view: place for place, view in enumerate(self.views)}
        terms = [([places[view] for view in term.views], term.depth) for term in self.terms]
        views = [view.kernel for view in self.views]
        return core.FactorStructure(self.outcome.of_level, self.outcome.of_move, views, terms)

    def rows(self, read: Reader, size: int) -> "core.FactorRows":
        origins = None if self.origin is None else read(self.origin)
        return core.FactorRows(self.kernel, size, [read(own.input) for own in self.views], origins)

    def require_room(self, rows: int) -> None:
        tables = {term.views: term.cells for term in self.terms}
        levels, cells = self.outcome.levels, sum(tables.values())
        slots = sum(min(rows, own * levels) for own in tables.values())
        require_memory(
            8 * (levels * (rows + 4 * slots + 3 * cells) + _WORKING_COPIES * math.prod(self.shape)),
            f"A column of {levels:,} levels over {rows:,} rows",
            "Give it fewer levels with bins=, or use fewer rows.",
        )

    def objective(
        self, read: Reader, outcomes: Codes, weights: Floats, team: "core.Team"
    ) -> Objective:
        """The weighted negative log-likelihood of the outcomes."""
        self.require_room(len(outcomes))
        likelihood = core.FactorLikelihood(self.rows(read, len(outcomes)), outcomes, weights, team)
        return lambda theta: _QuadraticModel(likelihood, theta, team)


class _QuadraticModel(QuadraticModel):
    def __init__(
        self, likelihood: "core.FactorLikelihood", theta: Floats, team: "core.Team"
    ) -> None:
        self._likelihood, self._team = likelihood, team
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
