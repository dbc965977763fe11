"""A policy in any form that users give, as something that fills in a batch's actions."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mcesid.base.arrays import AnyArray, Bools, Floats, Ints
from mcesid.base.errors import InputError, listing
from mcesid.base.files import PathLike
from mcesid.factored.batch import CodedBatch, Row
from mcesid.factored.inputs import Input
from mcesid.factored.keys import Keys
from mcesid.factored.model_data import FactoredData
from mcesid.factored.row_functions import RowFunction, call
from mcesid.factored.schema import Schema
from mcesid.specs.policies import action_rows, normalised, unchecked_policy

RowPolicy = ArrayLike | Mapping[Any, Any] | RowFunction | pd.DataFrame | PathLike

# From a batch and a uniform number a row: each action column's values, None or NaN if left out.
_Rule = Callable[[CodedBatch, Floats], list[AnyArray]]


@dataclass(frozen=True)
class Policy:
    """Each rule covers the rows that those before it left out."""

    rules: list[_Rule]
    ends_as_logged: bool
    name: str

    def choose(self, batch: CodedBatch, uniforms: Floats) -> Bools:
        """Sets the actions, and gives the rows that are left to the logging policy."""
        schema, is_left = batch.schema, np.ones(len(batch), dtype=bool)
        variables = schema.with_role("action")
        for variable in variables:
            batch.set(variable, None, self.name)
        for rule in self.rules if variables else ():
            rows = np.flatnonzero(is_left)
            part = batch if is_left.all() else batch.take(rows)
            chosen = dict(zip(variables, rule(part, uniforms[rows]), strict=True))
            for variable, values in chosen.items():
                part.set(variable, values, self.name)
                batch.codes[Input(variable)][rows] = part.codes[Input(variable)]
                if variable in part.readings:
                    batch.readings[variable][rows] = part.readings[variable]
            is_left = np.any(
                [batch.codes[Input(own)] == schema.variables[own].levels for own in variables], 0
            )
            if not is_left.any():
                break
        if variables and is_left.any() and not self.ends_as_logged:
            row = Row(batch.take(np.flatnonzero(is_left)[:1]), False, 0, self.name)
            cells = listing(f"{name} {own[0]}" for name, own in row.items()).replace("'", "")
            raise InputError(
                f"{self.name} gives no action for the row with {cells}. Cover it, or give "
                'otherwise="logged" (--otherwise) for current practice there.'
            )
        return is_left


def _drawn(schema: Schema, chances: Floats, uniforms: Floats) -> list[AnyArray]:
    """From probabilities [rows, actions]. A row of zeros is left out."""
    chosen: Ints = (chances.cumsum(axis=1)[:, :-1] <= uniforms[:, None]).sum(axis=1)
    is_left_out, columns = ~chances.any(axis=1), []
    places = np.unravel_index(chosen, schema.actions.shape)
    for variable, own in zip(schema.with_role("action"), places, strict=True):
        action = schema.variables[variable]
        codes = np.where(is_left_out, action.levels, action.listed[own]).astype(np.uint16)
        columns.append(action.values(codes))
    return columns


def _checked(chances: Floats, name: str) -> Floats:
    return normalised(
        chances, lambda _: f"A row of {name}'s probabilities", np.asarray(chances.any(axis=-1))
    )


def _as_rows(schema: Schema, name: str, result: Any, count: int) -> AnyArray:
    """A column for each action column; or, if it is wider, probabilities of the actions."""
    names = [schema.variables[own].name for own in schema.with_role("action")]
    if isinstance(result, Mapping | pd.DataFrame) and set(result) == set(names):
        result = tuple(result[own] for own in names)
    if result is None:
        result = (None,) * len(names)
    parts = result if isinstance(result, tuple) else (result,)
    shapes = {np.shape(own) for own in parts}
    if isinstance(result, Mapping):
        result = pd.DataFrame(result, index=range(count))
    elif len(parts) == len(names) and shapes <= {(), (count,)}:
        kind = object if len(parts) > 1 else None
        return np.stack([np.broadcast_to(np.asarray(own, kind), count) for own in parts], axis=1)
    chances = action_rows(schema.actions, result, count, name)
    return np.pad(_checked(chances, name), ((0, 0), (0, len(names))))


def _by_function(
    data: FactoredData, function: RowFunction, name: str, batch: CodedBatch, uniforms: Floats
) -> list[AnyArray]:
    schema, row = data.schema, Row(batch, False, data.kept_steps, name)
    rows = call(function, row, len(batch), name, partial(_as_rows, schema, name))
    if rows.shape[1] == len(schema.with_role("action")):
        return list(rows.T)
    return _drawn(schema, rows[:, : len(schema.actions)], uniforms)


def _by_table(
    keys: Keys, table: Floats, name: str, batch: CodedBatch, uniforms: Floats
) -> list[Any]:
    if 1 < len(table) <= batch.step:
        raise InputError(f"{name} varies over only {len(table)} steps. Shorten the horizon.")
    states = keys.states(batch)
    chances = table[batch.step % len(table), states] * (states >= 0)[:, None]
    return _drawn(batch.schema, chances, uniforms)


def _rule(data: FactoredData, policy: Any, name: str) -> _Rule:
    schema = data.schema
    if callable(policy):
        return partial(_by_function, data, policy, name)
    names = [schema.variables[own].name for own in schema.with_role("action")]
    if isinstance(policy, Mapping) and set(policy) == set(names):
        policy = tuple(policy[own] for own in names)
    is_file = isinstance(policy, str) and (os.path.exists(policy) or policy.endswith(".csv"))
    parts = policy if isinstance(policy, tuple) else (policy,)
    if len(parts) == len(names) and all(map(np.isscalar, parts)) and not is_file:
        for variable, part in zip(schema.with_role("action"), parts, strict=True):
            schema.variables[variable].encode(part, name)
        return lambda *_: list(map(np.asarray, parts))
    keys = Keys.of(schema, policy, name)
    table = _checked(unchecked_policy(keys.spaces, policy, name), name)
    return partial(_by_table, keys, table, name)


def as_policy(data: FactoredData, policy: object, otherwise: object, name: str) -> Policy:
    if policy is None and (choices := data.schema.count(data.schema.with_role("action"))) > 1:
        raise InputError(
            f'There are {choices:,} actions to choose from. Give a policy, or "logged".'
        )
    rules: list[_Rule] = []
    for role, own in ((name, "logged" if policy is None else policy), ("otherwise", otherwise)):
        if isinstance(own, str) and own == "logged":
            return Policy(rules, True, name)
        if own is not None:
            rules.append(_rule(data, own, role))
    return Policy(rules, False, name)
