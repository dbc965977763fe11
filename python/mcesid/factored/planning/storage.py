"""The schema of a factored plan's policy and of its tree."""

import numpy as np

from mcesid.base.checks import whole_number
from mcesid.base.errors import InputError, listing
from mcesid.factored.columns import Cuts, FactoredColumns
from mcesid.factored.inputs import Input
from mcesid.factored.law_storage import read_input, write_input
from mcesid.factored.planning.basis import GroupedInput, ValueBasis
from mcesid.factored.planning.permissions import AllowedFunction, AllowedTable, Permissions
from mcesid.factored.planning.policy import ValuePolicy
from mcesid.factored.planning.support import ActionSupport
from mcesid.factored.planning.tree import Split, Tree
from mcesid.factored.schema import Schema
from mcesid.factored.storage import read_factors, read_schema, write_factors, write_schema
from mcesid.formats.common import Document, array_in, optional


def _write_permissions(permissions: Permissions) -> Document:
    if isinstance(permissions, AllowedFunction):
        raise InputError(
            f"allowed is a function of {listing(sorted(permissions.function.columns_read))}, which "
            "cannot be tabulated, and a file holds no code. To save the plan, give allowed as a "
            "table, with ranges such as ..6 and 7.. for readings."
        )
    keys = permissions.keys
    cuts = [(variable, cuts.numbers, cuts.logged_range) for variable, cuts in keys.cuts.items()]
    return {"variables": keys.variables, "cuts": cuts, "mask": permissions.mask}


def _read_permissions(document: Document, schema: Schema) -> AllowedTable:
    cuts = {
        entry[0]: Cuts(array_in(entry, 1, (None,)), array_in(entry, 2, (2,)))
        for entry in document["cuts"]
    }
    keys = FactoredColumns.of(schema).keyed_by(list(document["variables"]), cuts, "allowed")
    shape = len(keys.spaces.states), len(schema.actions)
    return AllowedTable(keys, array_in(document, "mask", shape, bool))


def _write_grouped(grouped: GroupedInput) -> Document:
    return write_input(grouped.input) | {
        "cells": grouped.cell_of_code,
        "alone": grouped.alone,
        "paired": grouped.paired,
    }


def _codes_of(input_: Input, schema: Schema) -> tuple[int]:
    if input_.lag < 0 or input_.is_change:
        raise ValueError("a plan reads what is not yet known")
    return (schema.variables[input_.variable].levels + 1,)


def _read_grouped(document: Document, schema: Schema) -> GroupedInput:
    input_ = read_input(document)
    cell_of_code = array_in(document, "cells", _codes_of(input_, schema), np.int64)
    if cell_of_code.min() < 0:
        raise ValueError("a code has no cell")
    cells = (int(cell_of_code.max()) + 1,)
    alone, paired = array_in(document, "alone", cells), array_in(document, "paired", cells)
    return GroupedInput(input_, cell_of_code, alone, paired)


def write_policy(policy: ValuePolicy) -> Document:
    support = policy.support
    return {
        **write_schema(policy.schema),
        **write_factors(support.practice),
        "like_steps": support.like_steps,
        "allowed": optional(_write_permissions, support.permissions),
        "inputs": list(map(_write_grouped, policy.basis.inputs)),
        "paired": list(policy.basis.paired),
        "weights": policy.weights,
        "charges": policy.charges,
    }


def read_policy(document: Document, steps: int) -> ValuePolicy:
    schema = read_schema(document)
    actions = [variable for variable in schema.order if schema.is_present_action(Input(variable))]
    support = ActionSupport(
        schema,
        read_factors(document, schema, actions if document["factors"] else []),
        array_in(document, "like_steps", (len(schema.actions),)).clip(min=1),
        optional(_read_permissions, document["allowed"], schema),
    )
    inputs = [_read_grouped(entry, schema) for entry in document["inputs"]]
    basis = ValueBasis(inputs, [whole_number(place, "paired", 0) for place in document["paired"]])
    weights = array_in(document, "weights", (steps, basis.size, len(schema.actions)))
    return ValuePolicy(basis, support, weights, array_in(document, "charges", (steps,)))


def write_tree(tree: Tree) -> Document | int:
    if not isinstance(tree, Split):
        return tree
    sides = {"then": write_tree(tree.then), "otherwise": write_tree(tree.otherwise)}
    return write_input(tree.input) | {"holds": tree.holds} | sides


def read_tree(document: Document | int, schema: Schema) -> Tree:
    if not isinstance(document, dict):
        return whole_number(document, "action", 0, len(schema.actions) - 1)
    input_ = read_input(document)
    holds = array_in(document, "holds", _codes_of(input_, schema), bool)
    then, otherwise = read_tree(document["then"], schema), read_tree(document["otherwise"], schema)
    return Split(input_, holds, then, otherwise)
