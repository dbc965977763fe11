"""A factored model's columns, as users' functions and tables refer to them."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from mcesid.base.arrays import AnyArray, Floats, Ints
from mcesid.base.checks import require_memory
from mcesid.factored.inputs import Input
from mcesid.factored.schema import Schema
from mcesid.spaces.labels import plain
from mcesid.spaces.space import Axis, Space, Spaces
from mcesid.specs.batch import NEXT_PREFIX, ModelColumns
from mcesid.specs.ranges import BELOW, EMPTY
from mcesid.specs.table_roles import normalised_title
from mcesid.specs.tables import is_table, open_table

_MOST_STATES = 1_000_000  # of all the observations, for what names no column


@dataclass(frozen=True, eq=False)
class Cuts:
    """The numbers that a table names in a column, and the logged stretches beside them."""

    numbers: Floats
    logged_range: Floats

    def _places(self, readings: Floats) -> Ints:
        """Odd at a cut, and even between."""
        cuts_below = np.searchsorted(self.numbers, readings)
        cuts_up_to = np.searchsorted(self.numbers, readings, "right")
        return cuts_below + cuts_up_to

    @property
    def _bounds(self) -> tuple[int, int]:
        """The first and the last place that has a label."""
        first, last = self._places(self.logged_range)
        return min(first, 1), max(last, 2 * len(self.numbers) - 1)

    def positions(self, readings: Floats) -> Ints:
        first, last = self._bounds
        return self._places(readings).clip(first, last) - first

    def axis(self) -> Axis:
        """Its labels are the cuts, and a number within each stretch beside them."""
        cuts = self.numbers
        first, last = self._bounds
        bounds = np.concatenate([cuts[:1] - 2, cuts, cuts[-1:] + 2])
        labels = np.empty(2 * len(cuts) + 1)
        labels[::2] = bounds[:-1] / 2 + bounds[1:] / 2
        labels[1::2] = cuts
        return Axis(list(map(plain, labels[first : last + 1])), is_ordered=True)


@dataclass(frozen=True, eq=False)
class KeyColumns:
    """A few columns as the states of a small enumerated system, by which a table is keyed."""

    spaces: Spaces
    variables: list[int]
    cuts: dict[int, Cuts]  # for the columns whose exact readings are looked up


@dataclass(frozen=True, eq=False)
class FactoredColumns(ModelColumns):
    schema: Schema
    passes_labels: ClassVar[bool] = False

    @classmethod
    def of(cls, schema: Schema) -> Self:
        def names(role: str) -> list[str]:
            return [schema.variables[variable].name for variable in schema.with_role(role)]

        return cls(
            observations=names("observation"),
            covariates=names("covariate"),
            action_columns=names("action"),
            actions=schema.actions,
            has_outcome=bool(names("ending")),
            clock=schema.clock,
            schema=schema,
        )

    def keys_of(self, table: object, name: str) -> KeyColumns:
        """The columns that a table names, or else every observation."""
        schema = self.schema
        variables, cuts = self._named_in(table, name) if is_table(table) else ([], {})
        if not variables and schema.state_count <= _MOST_STATES:
            variables = schema.with_role("observation")
        return self.keyed_by(variables, cuts, name)

    def keyed_by(self, variables: list[int], cuts: dict[int, Cuts], name: str) -> KeyColumns:
        schema = self.schema
        axes = []
        for variable in variables:
            axis = (
                cuts[variable].axis()
                if variable in cuts
                else schema.variables[variable].display_axis
            )
            if schema.may_be_empty(variable):
                axis = Axis([*axis.labels, EMPTY], axis.is_ordered)
            axes.append(axis)
        pairs = math.prod(map(len, axes)) * schema.action_count
        require_memory(64 * pairs, f"{name}, keyed by so many columns,", "Give it as a function.")
        columns = [schema.variables[variable] for variable in variables]
        names = tuple(column.name for column in columns)
        states = Space("state", tuple(axes) or (Axis(["any"]),), names=names)
        terminal = np.zeros(states.shape, dtype=bool)
        for place, column in enumerate(columns):
            levels: AnyArray = column.display_order
            if variables[place] in cuts:
                levels = column.bins(np.array(cuts[variables[place]].axis().labels, dtype=float))
            np.moveaxis(terminal, place, 0)[np.flatnonzero(np.isin(levels, column.final))] = True
        spaces = Spaces(states, schema.actions, terminal.ravel(), schema.outcomes)
        return KeyColumns(spaces, variables, cuts)

    def _named_in(self, table: object, name: str) -> tuple[list[int], dict[int, Cuts]]:
        frame = open_table(table, name)[0].frame
        titles = list(map(normalised_title, frame.columns))
        variables, cuts = [], {}
        across = filter(self.schema.is_across_columns, map(Input, self.schema.with_role("derived")))
        present = self.schema.with_role("observation", "covariate")
        for variable in (*present, *(input_.variable for input_ in across)):
            column = self.schema.variables[variable]
            title = normalised_title(column.name)
            names = [title, NEXT_PREFIX + title] if column.role == "observation" else [title]
            places = [titles.index(name) for name in names if name in titles]
            if not places:
                continue
            variables.append(variable)
            if column.is_binned_by_model and (column.is_real or column.role != "observation"):
                numbers = _cuts_in(pd.concat([frame.iloc[:, place] for place in places]))
                # A table that names an observation's bins, as a plan does, is keyed by those.
                if column.role != "observation" or not np.isin(numbers, column.amounts).all():
                    cuts[variable] = Cuts(numbers, np.asarray(column.axis.edges)[[0, -1]])
        return variables, cuts


def _cuts_in(cells: "pd.Series[Any]") -> Floats:
    """The numbers in a column, with both ends of each range. There is always one."""
    ends = cells.astype(str).str.split("..", regex=False).explode().str.removeprefix(BELOW)
    cuts = np.unique(pd.to_numeric(ends, errors="coerce").dropna().to_numpy(np.float64))
    return cuts if len(cuts) else np.zeros(1)
