"""A plan's rule: a small decision tree, as a policy, as text and as a table of ranges."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mcesid.base.arrays import Bools, Ints
from mcesid.evaluation.rule_display import label_text, range_text
from mcesid.factored.batch import CodedBatch
from mcesid.factored.inputs import Input
from mcesid.factored.schema import Schema
from mcesid.factored.variables import Variable
from mcesid.specs.ranges import BELOW, EMPTY

_INDENT = "    "


@dataclass(frozen=True, eq=False)
class Split:
    input: Input
    holds: Bools  # at each code: for a run of levels from the lowest, or for one label
    then: "Tree"
    otherwise: "Tree"


Tree = Split | int  # a leaf is a position among the actions


def tree_inputs(tree: Tree) -> list[Input]:
    """From the root down, a level at a time."""
    inputs, level = [], [tree]
    while splits := [node for node in level if isinstance(node, Split)]:
        inputs += [split.input for split in splits]
        level = [side for split in splits for side in (split.then, split.otherwise)]
    return list(dict.fromkeys(inputs))


def tree_choices(tree: Tree, batch: CodedBatch) -> Ints:
    if not isinstance(tree, Split):
        return np.full(len(batch), tree)
    batch.derive_across_columns([tree.input])
    holds = tree.holds[batch.read(tree.input)]
    return np.where(holds, tree_choices(tree.then, batch), tree_choices(tree.otherwise, batch))


def _has_whole_readings(column: Variable) -> bool:
    """A model's bins of whole numbers have whole labels, and edges halfway between two of those."""
    if column.axis.edges is None or not column.is_binned_by_model or column.is_real:
        return False
    return not (column.axis.values % 1).any() and not (column.axis.edges % 0.5).any()


def _edge(column: Variable, level: int) -> float:
    """The least reading of a bin."""
    edge = float(np.asarray(column.axis.edges)[level])
    return math.ceil(edge) if _has_whole_readings(column) else edge


def _condition(split: Split, schema: Schema) -> str:
    column, name = schema.variables[split.input.variable], split.input.name(schema.variables)
    levels = np.flatnonzero(split.holds)
    if not column.axis.is_ordered:
        return f"{name} is {column.axis.text(levels[0])}"
    if len(levels) == column.levels:
        return f"{name} has a value"
    if _has_whole_readings(column):
        return f"{name} is up to {_edge(column, len(levels)) - 1:.0f}"
    return f"{name} is {range_text(column.axis, 0, len(levels) - 1)}"


def _lines(tree: Tree, schema: Schema, opening: str = "if") -> list[str]:
    if not isinstance(tree, Split):
        return [label_text(schema.actions, tree)]

    def under(heading: str, side: Tree) -> list[str]:
        lines = _lines(side, schema)
        if not isinstance(side, Split):
            return [f"{heading}: {lines[0]}"]
        return [f"{heading}:", *(_INDENT + line for line in lines)]

    lines = under(f"{opening} {_condition(tree, schema)}", tree.then)
    if isinstance(tree.otherwise, Split):
        return lines + _lines(tree.otherwise, schema, "else if")
    return lines + under("else", tree.otherwise)


def tree_text(tree: Tree, schema: Schema) -> str:
    lines = _lines(tree, schema)
    return "\n".join(lines) if isinstance(tree, Split) else f"always: {lines[0]}"


def _leaves(tree: Tree, codes: dict[Input, Bools]) -> Iterator[tuple[dict[Input, Bools], int]]:
    """Each one's action, and the codes of each input that lead there."""
    if not isinstance(tree, Split):
        yield codes, tree
        return
    for side, holds in ((tree.then, tree.holds), (tree.otherwise, ~tree.holds)):
        yield from _leaves(side, codes | {tree.input: codes[tree.input] & holds})


def _cells(column: Variable, holds: Bools, may_be_empty: bool) -> Sequence[object]:
    """What a table has for those codes, in as many rows as it takes."""
    levels = np.flatnonzero(holds[:-1]).tolist()
    if holds.all():
        return [".."]
    empty = [EMPTY] if holds[-1] and may_be_empty else []
    if not len(levels) or not column.axis.is_ordered:
        return [*(column.axis.labels[level] for level in levels), *empty]
    first, last, axis = levels[0], levels[-1], column.axis
    if axis.edges is None:
        low, high = str(axis.labels[first]), str(axis.labels[last])
    else:
        low, high = f"{_edge(column, first):.12g}", f"{BELOW}{_edge(column, last + 1):.12g}"
    high = "" if last == column.levels - 1 else high
    # With both ends left out it would take in the empty cells too.
    low = "" if first == 0 and (high or not may_be_empty) else low
    return [f"{low}..{high}", *empty]


def tree_table(tree: Tree, schema: Schema) -> pd.DataFrame:
    inputs = tree_inputs(tree) or [Input(schema.with_role("observation")[0])]
    columns = [schema.variables[input_.variable] for input_ in inputs]
    everything = {
        input_: np.ones(column.levels + 1, dtype=bool)
        for input_, column in zip(inputs, columns, strict=True)
    }
    rows, actions = [], []
    for codes, action in _leaves(tree, everything):
        cells = [
            _cells(column, codes[input_], input_.lag > 0 or schema.may_be_empty(input_.variable))
            for input_, column in zip(inputs, columns, strict=True)
        ]
        for row in itertools.product(*cells):
            rows.append(row)
            actions.append(action)
    names = [input_.name(schema.variables) for input_ in inputs]
    table = pd.DataFrame(rows, columns=names, dtype=object)
    return table.assign(**schema.actions.readings(np.array(actions)))
