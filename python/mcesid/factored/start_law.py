"""The distribution of an episode's first row, which a file holds in place of the rows.

It is fitted by the chain rule, with the same search as the model's own factors.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mcesid.base.arrays import Floats, Ints, ratio, totals
from mcesid.base.kernels import core
from mcesid.factored.batch import CodedBatch
from mcesid.factored.factor import Factor
from mcesid.factored.factor_specs import factor_specs
from mcesid.factored.inputs import Input
from mcesid.factored.model_data import Starts
from mcesid.factored.panel import Panel
from mcesid.factored.schema import Schema
from mcesid.factored.search import search_each
from mcesid.factored.simulation import spread_starts
from mcesid.factored.variables import Codes, Variable, variable_of
from mcesid.logs.columns import ColumnGroup, TypedColumn
from mcesid.logs.episodes import Episodes
from mcesid.spaces.rounding import decimals_of, roundest
from mcesid.spaces.space import Axis

OUTCOME = -1  # in place of a variable, for the outcome of an episode that ends where it begins

_DRAWN_STARTS = 2**15
_MOST_LOGITS = 2**22  # of one conditional, over the rows that it is fitted to


class ChainSchema(Schema):
    """Of a table with no steps, in which each column may read those before it."""

    @classmethod
    def of(cls, variables: list[Variable]) -> "ChainSchema":
        return cls(
            tuple(variables), outcomes=None, action_ending=None, arrival_ending=None, reward=None
        )

    @cached_property
    def order(self) -> list[int]:
        """The most levels first, since a table is cheapest with its long side as an input."""
        varied = [index for index, variable in enumerate(self.variables) if variable.levels > 1]
        return sorted(varied, key=lambda index: -self.variables[index].levels)

    def inputs_of(self, variable: int, history: int) -> list[Input]:
        return list(map(Input, self.order[: self.order.index(variable)]))

    def is_known_in_advance(self, index: int) -> bool:
        return False


@dataclass(frozen=True, eq=False)
class StartColumn:
    """What each level of one link in the chain stands for: a code, or readings about a centre."""

    variable: int  # of the model, or OUTCOME
    centres: Floats  # NaN for no value
    half_widths: Floats | None = None  # None for codes
    decimals: int | None = None

    def readings(self, levels: Codes, rng: np.random.Generator) -> Floats:
        assert self.half_widths is not None
        offsets = self.half_widths[levels] * rng.uniform(-1, 1, len(levels))
        numbers = self.centres[levels] + offsets
        return numbers if self.decimals is None else numbers.round(self.decimals)


def link_variable(index: int, counts: Floats, is_ordered: bool) -> Variable:
    levels = len(counts)
    axis = Axis(range(levels), is_ordered)
    return Variable(str(index), "covariate", axis, counts, np.arange(levels))


@dataclass(frozen=True, eq=False)
class StartLaw:
    columns: list[StartColumn]
    chain: ChainSchema
    factors: dict[int, Factor]
    episodes: float
    are_known: bool

    def _levels(self, rng: np.random.Generator, team: "core.Team") -> list[Codes]:
        batch = CodedBatch(self.chain, np.arange(_DRAWN_STARTS))
        streams = rng.integers(2**64, size=len(batch), dtype=np.uint64)
        for link, factor in self.factors.items():
            batch.put(Input(link), factor.draw(batch, streams, link, team))
        constant = np.zeros(len(batch), dtype=np.uint16)
        return [batch.codes.get(Input(link), constant) for link in range(len(self.columns))]

    def starts(self, schema: Schema, team: "core.Team") -> Starts:
        """Simulated first rows, which are the same on every call."""
        rng = np.random.default_rng(0)
        codes, readings = {}, {}
        for column, levels in zip(self.columns, self._levels(rng, team), strict=True):
            variable = column.variable
            if column.half_widths is None:
                codes[variable] = column.centres[levels].astype(np.uint16)
            else:
                readings[variable] = column.readings(levels, rng)
                codes[variable] = schema.variables[variable].bins(readings[variable])
        outcomes = codes.pop(OUTCOME)
        weights = np.full(_DRAWN_STARTS, self.episodes / _DRAWN_STARTS)
        return Starts(codes, readings, outcomes, weights, self.are_known, are_drawn=True)


def _coded_column(variable: int, codes: Codes) -> tuple[StartColumn, Ints]:
    seen, levels = np.unique(codes, return_inverse=True)
    return StartColumn(variable, seen.astype(np.float64)), levels


def _binned_column(variable: int, numbers: Floats, weights: Floats) -> tuple[StartColumn, Ints]:
    """On bins of its own, since first rows may fill only a corner of the column's range."""
    binned = variable_of(TypedColumn("", numbers), "covariate", weights, np.zeros(0, np.int64))
    seen, levels = np.unique(binned.bins(numbers), return_inverse=True)
    mass = totals(levels, weights, 0)
    means = ratio(totals(levels, weights * np.nan_to_num(numbers), 0), mass)
    squares = totals(levels, weights * np.nan_to_num(numbers - means[levels]) ** 2, 0)
    centres, edges = binned.axis.values, np.asarray(binned.axis.edges)
    room = np.append(np.minimum(centres - edges[:-1], edges[1:] - centres), 0)[seen]
    # A uniform draw over this has the bin's variance.
    half_widths = np.minimum(math.sqrt(3) * np.sqrt(ratio(squares, mass)), room)
    half_widths = roundest(half_widths, 0.9 * half_widths, half_widths)
    centres = np.append(centres, np.nan)[seen]
    return StartColumn(variable, centres, half_widths, decimals_of(numbers)), levels


def _panel_of(chain: ChainSchema, levels: list[Ints], weights: Floats) -> Panel:
    """Each first row as an episode of one step."""
    rows = len(weights)
    segments = Episodes.whole(np.ones(rows, dtype=np.int64), np.zeros(rows, dtype=bool))
    segments.update(is_open=np.ones(rows, dtype=bool), weight=weights)
    columns = tuple(
        TypedColumn(link.name, codes, link.axis)
        for link, codes in zip(chain.variables, levels, strict=True)
    )
    no_columns = ColumnGroup("state", ())
    logs = Episodes(**segments, observations=no_columns, actions=no_columns, covariates=columns)
    return Panel(chain, logs)


def fit_start_law(schema: Schema, starts: Starts, team: "core.Team") -> StartLaw:
    weights = starts.weights
    columns, levels = [], []
    links: list[Variable] = []
    for variable, codes in {**starts.codes, OUTCOME: starts.outcomes}.items():
        if variable in starts.readings:
            column, level = _binned_column(variable, starts.readings[variable], weights)
        else:
            column, level = _coded_column(variable, codes)
        is_ordered = variable != OUTCOME and schema.variables[variable].axis.is_ordered
        links.append(link_variable(len(links), totals(level, weights, 0), is_ordered))
        columns.append(column)
        levels.append(level)
    chain = ChainSchema.of(links)
    most_rows = _MOST_LOGITS // max(link.levels for link in links)
    if len(weights) > most_rows:
        rows = spread_starts(weights, most_rows, np.random.default_rng(0))
        levels = [level[rows] for level in levels]
        weights = np.ones(most_rows)
    specs = factor_specs(chain, history=0, interactions="auto", parents=None, monotone=None)
    factors, _ = search_each(_panel_of(chain, levels, weights), specs, team, lambda *_: None)
    return StartLaw(columns, chain, factors, float(starts.weights.sum()), starts.are_known)
