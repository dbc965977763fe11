"""Everything that a factored model knows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from mcesid.base.arrays import Floats, Ints
from mcesid.base.kernels import core
from mcesid.factored.batch import CodedBatch
from mcesid.factored.factor import Factor
from mcesid.factored.inputs import Input
from mcesid.factored.reading_law import ReadingLaw
from mcesid.factored.schema import Schema
from mcesid.factored.variables import MODELLED_ROLES, Codes
from mcesid.optimise.report import Report

MOST_ENUMERATED = 50_000_000  # transitions


@dataclass(frozen=True, eq=False)
class Starts:
    """The first row of each logged episode, or rows that are drawn from the law of those."""

    codes: dict[int, Codes]  # of the observations and the covariates
    readings: dict[int, Floats]  # of those that are real-valued, or that no factor draws
    outcomes: Codes  # of an episode that ended where it began; otherwise 0
    weights: Floats
    are_known: bool
    are_drawn: bool = False


class InputResponse(NamedTuple):
    """A variable's partial dependence on one input."""

    bits: float  # the relative entropy from each prediction to the one with the input averaged out
    codes: Ints  # of the input
    probabilities: Floats  # [codes, levels]: the mean prediction if every step had that code


class FactorSummary(NamedTuple):
    """What a factor predicts, on average over the logged steps."""

    responses: dict[Input, InputResponse]
    transitions: Floats | None  # [levels, next levels], if it reads its own; 0 for an unseen level


@dataclass(frozen=True, eq=False)
class FactoredData:
    schema: Schema
    factors: dict[int, Factor]  # by variable, in the order of the chain rule
    examples: dict[int, CodedBatch]  # a sample of what each factor read in the logs
    summaries: dict[int, FactorSummary]  # from a file, or else made from the examples on first use
    starts: Starts
    transitions: float
    longest_episode: int | None  # in steps
    report: Report
    reading: dict[str, Any] | None
    parents: dict[int, frozenset[int]]  # where the user limited them
    visits: Floats | None  # [states, actions], where those are few enough to enumerate

    def factors_of(self, *roles: str) -> dict[int, Factor]:
        return {
            variable: factor
            for variable, factor in self.factors.items()
            if self.schema.variables[variable].role in roles
        }

    @property
    def dynamics(self) -> dict[int, Factor]:
        return self.factors_of("observation", "ending")

    @property
    def actions_last(self) -> list[int]:
        """The modelled variables, in the order in which they are shown."""
        variables = self.schema.variables
        return sorted(self.factors, key=lambda index: variables[index].role == "action")

    @cached_property
    def kept_steps(self) -> int:
        """The earlier steps that a simulation keeps: those that factors read, and one at least."""
        return max([1, *(input_.reach for input_ in inputs_of(self.factors))])

    @cached_property
    def derived_in_use(self) -> list[int]:
        """Those that a factor reads, and the actions' totals, which `checked_factor` adds."""
        read = {input_.variable for input_ in inputs_of(self.factors)}
        read.update(self.schema.action_totals)
        return [variable for variable in self.schema.with_role("derived") if variable in read]

    @property
    def laws(self) -> dict[int, ReadingLaw]:
        return {variable: factor.law for variable, factor in self.factors.items() if factor.law}

    def reads(self, variable: int) -> bool:
        """Whether any factor does, apart from those of the covariates."""
        factors = self.factors_of(*MODELLED_ROLES)
        return any(input_.variable == variable for input_ in inputs_of(factors))

    def likeliest_outcomes(self, arrivals: CodedBatch, team: "core.Team") -> Ints:
        """The code of each step's ending, given that it ends its episode on arrival."""
        assert self.schema.arrival_ending is not None
        probabilities = self.factors[self.schema.arrival_ending].probabilities(arrivals, team)
        return 1 + probabilities[:, 1:].argmax(axis=1)


def inputs_of(factors: dict[int, Factor]) -> list[Input]:
    return [input_ for factor in factors.values() for input_ in factor.inputs]


def found_inputs_of(factors: dict[int, Factor]) -> list[Input]:
    return [input_ for factor in factors.values() for input_ in factor.found_inputs]


def history_of(factors: dict[int, Factor]) -> int:
    return max((input_.reach for input_ in found_inputs_of(factors)), default=0)
