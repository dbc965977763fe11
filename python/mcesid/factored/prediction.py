"""The distribution of each next column, with the columns before it in the chain summed out."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from mcesid.base.arrays import Floats, shape_of
from mcesid.base.checks import require_memory
from mcesid.base.errors import InputError, listing, warn
from mcesid.base.kernels import core
from mcesid.factored.batch import CodedBatch, input_named
from mcesid.factored.inputs import NEXT, Input
from mcesid.factored.model_data import FactoredData

_MOST_BRANCHES = 4096  # for one row
_BRANCHES_AT_ONCE = 2**19


def batch_of(data: FactoredData, row: "Mapping[str, Any] | pd.DataFrame") -> CodedBatch:
    """From values in the logs' units. A frame may have other columns too."""
    schema, variables = data.schema, data.schema.variables
    if not isinstance(row, Mapping | pd.DataFrame | pd.Series):
        raise InputError(
            f"predict takes a mapping or a frame with the columns {listing(schema.columns, 40)}, "
            f"not {type(row).__name__}."
        )
    named = {name: input_named(schema, name) for name in row.keys()}  # noqa: SIM118
    if isinstance(row, Mapping) and (unknown := [n for n, own in named.items() if own is None]):
        raise InputError(
            f"The model has no column {listing(unknown)}. Choose from "
            f"{listing(schema.columns, 40)}, with '[-1]' after a name for its value a step ago."
        )
    cells = {own: row[name] for name, own in named.items() if own is not None}
    needed = {
        own for factor in data.dynamics.values() for own in factor.design.held if own.lag == 0
    }
    needed |= {Input(own) for own in schema.with_role("observation")}
    if absent := [own.name(variables) for own in sorted(needed - set(cells))]:
        raise InputError(f"predict also needs {listing(absent, 40)}. Add that to the row.")
    shapes = {shape_of(own) for own in cells.values()} - {()}
    if len(shapes) > 1 or any(len(own) > 1 for own in shapes):
        raise InputError("Give each column one value, or one for each of the same number of rows.")
    batch = CodedBatch(schema, np.arange(shapes.pop()[0] if shapes else 1))
    for own, values in cells.items():
        variable = variables[own.variable]
        codes = batch.codes[own] = np.full(len(batch), variable.encode(values, "The row"))
        if own.lag <= 0 and variable.role != "covariate" and (codes == variable.levels).any():
            raise InputError(f"The row has no value for {own.name(variables)!r}. Give one.")
        for message in variable.far_values(values):
            warn(message)
    for fixed in set(schema.with_role("observation")) - set(data.factors):
        batch.codes[Input(fixed, NEXT)] = batch.codes[Input(fixed)]
    return batch


def branched(
    data: FactoredData, batch: CodedBatch, weights: Floats, variable: int, team: "core.Team"
) -> tuple[CodedBatch, Floats]:
    """Each row once for every level of a variable, weighted by that level's probability."""
    chances = data.factors[variable].probabilities(batch.read, len(batch), team)
    rows, levels = np.divmod(np.arange(chances.size), chances.shape[1])
    branches = batch.take(rows)
    branches.codes[data.schema.target(variable)] = levels.astype(np.uint16)
    return branches, (weights[:, None] * chances).ravel()


def _thinned(batch: CodedBatch, weights: Floats, rows: int) -> tuple[CodedBatch, Floats]:
    """So many equal branches for each row, by systematic sampling. A row's weights sum to 1."""
    points = (np.arange(rows * _MOST_BRANCHES) + 0.5) / _MOST_BRANCHES
    kept = np.searchsorted(weights.cumsum()[:-1], points)
    return batch.take(kept), np.full(len(kept), 1 / _MOST_BRANCHES)


def _unknown_causes(data: FactoredData, batch: CodedBatch, variable: int) -> list[int]:
    causes = {variable}
    for later in reversed(data.factors):
        if later in causes:
            held = data.factors[later].design.held
            causes |= {own.variable for own in held if own.lag == NEXT and own not in batch.codes}
    return [own for own in data.factors if own in causes - {variable}]


def next_probabilities(
    data: FactoredData, batch: CodedBatch, variable: int, team: "core.Team"
) -> Floats:
    """[rows, levels]."""
    levels = data.schema.variables[variable].levels
    require_memory(8 * len(batch) * levels, f"Predicting {len(batch):,} rows", "Ask for fewer.")
    chances = np.zeros((len(batch), levels))
    if (known := batch.codes.get(data.schema.target(variable))) is not None:
        chances[np.arange(len(batch)), known] = 1
        return chances
    causes = _unknown_causes(data, batch, variable)
    widest = max((data.schema.variables[own].levels for own in causes), default=1)
    size = max(_BRANCHES_AT_ONCE // min(data.schema.count(causes), _MOST_BRANCHES * widest), 1)
    for first in range(0, len(batch), size):
        part = batch.take(rows := np.arange(first, min(first + size, len(batch))))
        weights = np.ones(len(rows))
        for cause in causes:
            part, weights = branched(data, part, weights, cause, team)
            if len(part) > _MOST_BRANCHES * len(rows):
                part, weights = _thinned(part, weights, len(rows))
        found = data.factors[variable].probabilities(part.read, len(part), team) * weights[:, None]
        chances[rows] = found.reshape(len(rows), -1, levels).sum(axis=1)
    return chances
