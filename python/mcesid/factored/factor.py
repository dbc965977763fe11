"""One variable's maximum-entropy conditional: a multinomial logit on tensor-product bases."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mcesid.base.arrays import AnyArray, Floats, Ints, starts_of
from mcesid.base.checks import require_memory
from mcesid.base.kernels import core
from mcesid.base.pickling import Fields
from mcesid.factored.bases import BasisExpansion, OutcomeBasis
from mcesid.factored.inputs import NEXT, Input, Rows
from mcesid.factored.reading_law import ReadingLaw
from mcesid.factored.variables import Codes
from mcesid.optimise.quadratic_model import QuadraticModel

_WORKING_COPIES = 16  # of the parameters, in a solver and its kernel
_WITHIN_LEVEL = 2**62  # added to a key, for a second random number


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
    adjusting: int = 0  # the last terms, which are there only to remove confounding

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

    @property
    def found_terms(self) -> tuple[FactorTerm, ...]:
        """Without the adjusting terms."""
        return self.terms[: len(self.terms) - self.adjusting]

    @cached_property
    def found_inputs(self) -> list[Input]:
        """Without those that only the adjusting terms read."""
        return replace(self, terms=self.found_terms).inputs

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

    def rows(self, rows: Rows) -> "core.FactorRows":
        origins = None if self.origin is None else rows.read(self.origin)
        codes = [rows.read(expansion.input) for expansion in self.expansions]
        return core.FactorRows(self.kernel, len(rows), codes, origins)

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

    def objective(self, rows: Rows, weights: Floats, team: "core.Team") -> "FactorObjective":
        """The weighted negative log-likelihood of the rows' outcomes."""
        self.require_room(len(rows))
        likelihood = core.FactorLikelihood(self.rows(rows), rows.read(self.target), weights, team)
        return FactorObjective(likelihood, team)


@dataclass(frozen=True)
class FactorObjective:
    likelihood: "core.FactorLikelihood"
    team: "core.Team"

    def __call__(self, theta: Floats) -> QuadraticModel:
        return _FactorQuadraticModel(self.likelihood, theta, self.team)

    def value(self, theta: Floats) -> float:
        """At half the cost of a quadratic model."""
        return self.likelihood.value(theta, self.team)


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


def base_inputs(inputs: Iterable[Input]) -> list[Input]:
    """With each change as the two values that it is made from."""
    values = {value for input_ in inputs for value in input_.base_inputs}
    return sorted(values, key=lambda value: (value.lag == NEXT, value.lag, value.variable))


class Draw(NamedTuple):
    """A variable's values in some rows."""

    codes: Codes
    readings: Floats | None = None
    residual_levels: Codes | None = None


@dataclass(frozen=True, eq=False)
class Factor(Fields):
    """With a law, the logit is of a real-valued column's residual."""

    design: Design
    theta: Floats  # flat
    penalties: Floats  # one a parameter; an infinite one holds it at 0
    law: ReadingLaw | None = None

    @property
    def target(self) -> Input:
        return self.design.target if self.law is None else self.law.target

    @cached_property
    def inputs(self) -> list[Input]:
        return list(dict.fromkeys(self.design.inputs + (self.law.mean.inputs if self.law else [])))

    @cached_property
    def found_inputs(self) -> list[Input]:
        """The values that it was found to depend on, without any that it only adjusts for."""
        of_mean = self.law.mean.found_inputs if self.law else []
        return base_inputs(self.design.found_inputs + of_mean)

    @cached_property
    def interactions(self) -> list[tuple[Input, ...]]:
        groups = [term.inputs for term in self.design.found_terms]
        if self.law is not None:
            groups += [tuple(spline.input for spline in term) for term in self.law.mean.terms]
        return [group for group in dict.fromkeys(groups) if len(group) > 1]

    @cached_property
    def kernel(self) -> "core.FactorConditional":
        return core.FactorConditional(self.design.kernel, self.theta)

    def outcome_probabilities(self, rows: Rows, team: "core.Team") -> Floats:
        """[rows, levels] of the logit's own outcome."""
        size = len(rows)
        require_memory(
            8 * size * self.design.outcome.levels, f"Predicting {size:,} rows", "Ask for fewer."
        )
        return self.kernel.probabilities(self.design.rows(rows), team)

    def probabilities(self, rows: Rows, team: "core.Team") -> Floats:
        """[rows, levels] of the variable."""
        probabilities = self.outcome_probabilities(rows, team)
        if self.law is None:
            return probabilities
        return self.law.bin_probabilities(rows, probabilities, team)

    def expectations(self, rows: Rows, team: "core.Team") -> Floats:
        """Of a numeric variable that does not move from a present value."""
        probabilities = self.outcome_probabilities(rows, team)
        if self.law is None:
            return probabilities @ rows.variables[self.target.variable].amounts[:-1]
        return self.law.expectations(rows, probabilities, team)

    def log_likelihoods(self, rows: Rows, team: "core.Team") -> Floats:
        """Of the variable's level in each row."""
        levels = rows.read(self.target)
        if self.law is None:
            return self.kernel.log_likelihoods(self.design.rows(rows), levels, team)
        return np.log(self.probabilities(rows, team)[np.arange(len(rows)), levels])

    def draw(self, rows: Rows, streams: AnyArray, key: int, team: "core.Team") -> Draw:
        outcomes = self.kernel.draw(self.design.rows(rows), streams, key, team)
        return self.values_at(outcomes, rows, streams, key, team)

    def values_at(
        self, outcomes: Codes, rows: Rows, streams: AnyArray, key: int, team: "core.Team"
    ) -> Draw:
        """The variable's values, given the logit's outcomes."""
        if self.law is not None:
            readings, codes = self.law.draw(rows, outcomes, streams, key + _WITHIN_LEVEL, team)
            return Draw(codes, readings, outcomes)
        variable = rows.variables[self.target.variable]
        if not variable.direction:
            return Draw(outcomes)
        # At the end of a scale, the probability of going further would turn into going back.
        end = variable.furthest_level
        is_at_end = rows.read(Input(self.target.variable)) == end
        return Draw(np.where(is_at_end, np.uint16(end), outcomes))
