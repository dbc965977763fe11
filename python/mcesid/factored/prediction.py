"""The distribution of each next column, with the columns before it in the chain summed out."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from mcesid.base.arrays import Floats, shape_of
from mcesid.base.checks import require_memory
from mcesid.base.errors import InputError, listing, warn
from mcesid.base.kernels import core
from mcesid.factored.batch import CodedBatch, input_named
from mcesid.factored.factor import base_inputs
from mcesid.factored.inputs import NEXT, Input
from mcesid.factored.model_data import FactoredData
from mcesid.factored.schema import Schema

_MAX_BRANCHES = 4096  # for one row
_BRANCHES_AT_ONCE = 2**19


def _values_by_input(schema: Schema, row: "Mapping[str, Any] | pd.DataFrame") -> dict[Input, Any]:
    if not isinstance(row, Mapping | pd.DataFrame | pd.Series):
        raise InputError(
            f"predict takes a mapping or a frame with the columns {listing(schema.columns, 40)}, "
            f"not {type(row).__name__}."
        )
    running = {
        column.name: Input(index)
        for index, column in enumerate(schema.variables)
        if column.is_running
    }
    values_by_input = {}
    unknown_names = []
    for name in row.keys():  # noqa: SIM118  # a Series iterates over its values
        input_ = input_named(schema, name) or running.get(name)
        if input_ is None:
            unknown_names.append(name)
        else:
            values_by_input[input_] = row[name]
    if unknown_names and isinstance(row, Mapping):
        raise InputError(
            f"The model has no column {listing(unknown_names)}. Choose from "
            f"{listing(schema.columns, 40)}, with '[-1]' after a name for its value a step ago."
        )
    return values_by_input


def _require_present_inputs(data: FactoredData, given: set[Input]) -> None:
    """Every observation is needed, and whatever else the dynamics read at the present step."""
    needed = {Input(variable) for variable in data.schema.with_role("observation")}
    for factor in data.dynamics.values():
        needed.update(input_ for input_ in base_inputs(factor.inputs) if input_.lag == 0)
    needed -= set(map(Input, data.derived_in_use))
    if absent := [input_.name(data.schema.variables) for input_ in sorted(needed - given)]:
        raise InputError(f"predict also needs {listing(absent, 40)}. Add that to the row.")


def _row_count(values_by_input: dict[Input, Any]) -> int:
    shapes = {shape_of(values) for values in values_by_input.values()}
    shapes.discard(())  # a single value serves every row
    if len(shapes) > 1 or any(len(shape) > 1 for shape in shapes):
        raise InputError("Give each column one value, or one for each of the same number of rows.")
    return shapes.pop()[0] if shapes else 1


def _derive_from_history(batch: CodedBatch, variables: list[int]) -> None:
    """The earliest step that the rows have is taken for the episode's first."""
    before = None
    for ago in range(max(value.lag for value in batch.codes), 0, -1):
        then = CodedBatch(batch.schema, batch.episodes)
        for value in batch.codes:
            if value.lag >= ago:
                then.put(Input(value.variable, value.lag - ago), batch.get(value))
        then.derive(variables, before)
        before = then
    batch.derive(variables, before)


def batch_of(data: FactoredData, row: "Mapping[str, Any] | pd.DataFrame") -> CodedBatch:
    """From values in the logs' units. A frame may have other columns too."""
    schema = data.schema
    values_by_input = _values_by_input(schema, row)
    _require_present_inputs(data, set(values_by_input))
    rows = _row_count(values_by_input)
    levels = sum(schema.variables[index].levels for index in schema.with_role("observation"))
    require_memory(8 * rows * levels, "That many predictions", "Ask for fewer.")
    batch = CodedBatch(schema, np.arange(rows))
    for input_, values in values_by_input.items():
        variable = schema.variables[input_.variable]
        batch.set(input_, values, "The row")
        may_be_empty = input_.lag > 0 or variable.role == "covariate"
        if not may_be_empty and (batch.codes[input_] == variable.levels).any():
            name = input_.name(schema.variables)
            raise InputError(f"The row has no value for {name!r}. Give one.")
        for message in variable.extrapolation_warnings(values):
            warn(message)
    for fixed in set(schema.with_role("observation")) - set(data.factors):
        batch.carry(fixed)
    _derive_from_history(
        batch, [index for index in data.derived_in_use if Input(index) not in batch.codes]
    )
    return batch


def branched(
    data: FactoredData, batch: CodedBatch, weights: Floats, variable: int, team: "core.Team"
) -> tuple[CodedBatch, Floats]:
    """Each row once for every outcome of a variable's factor, weighted by its probability."""
    factor = data.factors[variable]
    probabilities = factor.outcome_probabilities(batch, team)
    rows, levels = np.divmod(np.arange(probabilities.size), probabilities.shape[1])
    branches = batch.take(rows)
    streams = np.arange(len(branches), dtype=np.uint64)
    draw = factor.values_at(levels.astype(np.uint16), branches, streams, variable, team)
    branches.put(factor.target, draw)
    return branches, (weights[:, None] * probabilities).ravel()


def _resampled(branches: CodedBatch, weights: Floats, rows: int) -> tuple[CodedBatch, Floats]:
    """Equal branches for each row, by systematic resampling. A row's weights sum to 1."""
    points = (np.arange(rows * _MAX_BRANCHES) + 0.5) / _MAX_BRANCHES
    kept = np.searchsorted(weights.cumsum()[:-1], points)
    return branches.take(kept), np.full(len(kept), 1 / _MAX_BRANCHES)


def _unknown_ancestors(data: FactoredData, batch: CodedBatch, variable: int) -> list[int]:
    """The variables whose next values must be summed out, in the order of the chain."""
    needed = {variable}
    for child in reversed(data.factors):
        if child in needed:
            for input_ in base_inputs(data.factors[child].inputs):
                if input_.lag == NEXT and input_ not in batch.codes:
                    needed.add(input_.variable)
    needed.remove(variable)
    return [ancestor for ancestor in data.factors if ancestor in needed]


def _marginal(
    data: FactoredData, batch: CodedBatch, variable: int, ancestors: list[int], team: "core.Team"
) -> Floats:
    """[rows, levels]. The sum is exact, unless a row has too many branches."""
    rows = len(batch)
    weights = np.ones(rows)
    for ancestor in ancestors:
        batch, weights = branched(data, batch, weights, ancestor, team)
        if len(batch) > _MAX_BRANCHES * rows:
            batch, weights = _resampled(batch, weights, rows)
    joint = data.factors[variable].probabilities(batch, team) * weights[:, None]
    return joint.reshape(rows, -1, joint.shape[1]).sum(axis=1)


def next_probabilities(
    data: FactoredData, batch: CodedBatch, variable: int, team: "core.Team"
) -> Floats:
    """[rows, levels]."""
    schema = data.schema
    levels = schema.variables[variable].levels
    require_memory(8 * len(batch) * levels, f"Predicting {len(batch):,} rows", "Ask for fewer.")
    probabilities = np.zeros((len(batch), levels))
    given_levels = batch.codes.get(schema.target(variable))
    if given_levels is not None:
        probabilities[np.arange(len(batch)), given_levels] = 1
        return probabilities
    ancestors = _unknown_ancestors(data, batch, variable)
    outcomes = [data.factors[ancestor].design.outcome.levels for ancestor in ancestors]
    branches_a_row = min(math.prod(outcomes), _MAX_BRANCHES * max(outcomes, default=1))
    rows_at_once = max(_BRANCHES_AT_ONCE // branches_a_row, 1)
    for first in range(0, len(batch), rows_at_once):
        rows = np.arange(first, min(first + rows_at_once, len(batch)))
        probabilities[rows] = _marginal(data, batch.take(rows), variable, ancestors, team)
    return probabilities
