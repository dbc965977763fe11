"""A few columns as the states of a small enumerated system, so that specs/ can read a table."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mcesid.base.arrays import Floats, Ints
from mcesid.base.checks import require_memory
from mcesid.factored.batch import CodedBatch
from mcesid.factored.inputs import Input
from mcesid.factored.schema import Schema
from mcesid.spaces.labels import plain
from mcesid.spaces.space import Axis, Space, Spaces
from mcesid.specs.table_roles import spelt
from mcesid.specs.tables import is_table, opened_table

_MOST_STATES = 1_000_000  # of all the observations, for what names no column


def _cuts_in(cells: "pd.Series[Any]") -> Floats:
    """The numbers in a column, with both ends of each range."""
    ends = cells.astype(str).str.split("..", regex=False).explode()
    return np.unique(pd.to_numeric(ends, errors="coerce").dropna().to_numpy(np.float64))


def _around(cuts: Floats) -> Axis:
    """The cuts, and a label for each stretch beside them."""
    labels = np.empty(2 * len(cuts) + 1)
    bounds = np.concatenate([cuts[:1] - 2, cuts, cuts[-1:] + 2])
    labels[::2], labels[1::2] = bounds[:-1] / 2 + bounds[1:] / 2, cuts
    return Axis(list(map(plain, labels)), is_ordered=True)


@dataclass(frozen=True, eq=False)
class Keys:
    spaces: Spaces
    variables: list[int]
    cuts: dict[int, Floats]  # for covariates, whose exact readings are looked up

    @classmethod
    def of(cls, schema: Schema, source: object, name: str) -> "Keys":
        """The columns that a table names, or else every observation."""
        named, cuts = [], {}
        if is_table(source):
            frame = opened_table(source, name)[0].frame
            titles = list(map(spelt, frame.columns))
            for variable in schema.with_role("observation", "covariate"):
                own = schema.variables[variable]
                title = spelt(own.name)
                if title in titles or (own.role == "observation" and f"next_{title}" in titles):
                    named.append(variable)
                if title in titles and own.role == "covariate" and own.is_binned_by_model:
                    found = _cuts_in(frame.iloc[:, titles.index(title)])
                    cuts[variable] = found if len(found) else np.zeros(1)
        observations = schema.with_role("observation")
        if not named and schema.count(observations) <= _MOST_STATES:
            named = observations
        axes = [_around(cuts[i]) if i in cuts else schema.variables[i].listing for i in named]
        size = math.prod(map(len, axes)) * schema.count(schema.with_role("action"))
        require_memory(64 * size, f"{name}, keyed by so many columns,", "Give it as a function.")
        names = tuple(schema.variables[own].name for own in named)
        states = Space("state", tuple(axes) or (Axis(["any"]),), names=names)
        terminal = np.zeros(states.shape, dtype=bool)
        for place, variable in enumerate(named):
            own = schema.variables[variable]
            np.moveaxis(terminal, place, 0)[own.positions[list(own.final)]] = True
        return cls(Spaces(states, schema.actions, terminal.ravel(), schema.outcomes), named, cuts)

    def states(self, batch: CodedBatch, is_next: bool = False) -> Ints:
        """Each row's state, or -1 where a key has no value."""
        states, is_known = np.zeros(len(batch), dtype=np.int64), np.ones(len(batch), dtype=bool)
        for variable, axis in zip(self.variables, self.spaces.states.axes, strict=False):
            own = batch.schema.variables[variable]
            is_drawn = is_next and own.role == "observation"
            codes = batch.reached(variable) if is_drawn else batch.read(Input(variable))
            places = own.positions[codes]
            if (cuts := self.cuts.get(variable)) is not None:
                numbers = batch.readings[variable]
                places = np.searchsorted(cuts, numbers) + np.searchsorted(cuts, numbers, "right")
            states, is_known = states * len(axis) + places, is_known & (codes < own.levels)
        return np.where(is_known, states, -1)
