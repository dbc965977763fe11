"""How much each input matters to each column, and what it does, on a sample of the logged steps."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from mcesid.base.arrays import Floats
from mcesid.base.kernels import core
from mcesid.factored.batch import CodedBatch
from mcesid.factored.factor import Design
from mcesid.factored.inputs import Input
from mcesid.factored.model_data import FactoredData
from mcesid.factored.variables import Codes

_MAX_GRID_POINTS = 32  # values of an input at which its response is evaluated


class InputEffect(NamedTuple):
    variable: int
    input: Input
    bits: float


def probabilities_at(
    data: FactoredData, variable: int, overrides: dict[Input, Codes], team: "core.Team"
) -> Floats:
    """[examples, levels], with some of the logged inputs replaced."""
    factor = data.factors[variable]
    examples = data.examples[variable]
    codes = dict(zip(factor.design.base_inputs, examples, strict=True)) | overrides
    batch = CodedBatch(data.schema, np.arange(examples.shape[1]), codes)
    return factor.probabilities(batch.read, len(batch), team)


def responses(
    data: FactoredData, variable: int, input_: Input, team: "core.Team"
) -> Iterator[tuple[int, float, Floats]]:
    """The individual conditional expectations of a variable, as one input varies.

    Yields:
        A logged code of the input, its share of the logs, and every example's probabilities at it.
    """
    input_index = data.factors[variable].design.base_inputs.index(input_)
    logged = data.examples[variable][input_index]
    codes, counts = np.unique(logged, return_counts=True)
    # Neighbours on a long scale are pooled, and the commonest of them stands for all.
    groups = np.arange(len(codes))
    if len(codes) > _MAX_GRID_POINTS:
        groups = (counts.cumsum() - counts) * _MAX_GRID_POINTS // counts.sum()
    for group in np.unique(groups):
        in_group = groups == group
        code = int(codes[in_group][counts[in_group].argmax()])
        share = counts[in_group].sum() / len(logged)
        overrides = {input_: np.full_like(logged, code)}
        yield code, share, probabilities_at(data, variable, overrides, team)


def _effects_on(data: FactoredData, variable: int, team: "core.Team") -> list[InputEffect]:
    """The largest first."""
    predicted = probabilities_at(data, variable, {}, team)
    if not len(predicted):
        return []
    input_effects = []
    for input_ in data.factors[variable].design.base_inputs:
        averaged = sum(
            share * probabilities
            for _, share, probabilities in responses(data, variable, input_, team)
        )
        bits = float((predicted * np.log2(predicted / averaged)).sum(axis=1).mean())
        input_effects.append(InputEffect(variable, input_, max(bits, 0.0)))
    return sorted(input_effects, key=lambda effect: -effect.bits)


def effects(data: FactoredData, team: "core.Team") -> list[InputEffect]:
    """The relative entropy from each prediction to the one with an input averaged out.

    Effects on the actions come last.
    """
    variables = data.schema.variables
    actions_last = sorted(data.factors, key=lambda index: variables[index].role == "action")
    return [effect for variable in actions_last for effect in _effects_on(data, variable, team)]


def _interaction_partners(design: Design, value: Input) -> list[Input]:
    """The inputs that share a term with a value, or with a change that is made from it."""
    partners = []
    for term in design.terms:
        if any(value in input_.base_inputs for input_ in term.inputs):
            partners += [input_ for input_ in term.inputs if value not in input_.base_inputs]
    return partners


def effects_table(data: FactoredData, team: "core.Team") -> pd.DataFrame:
    variables = data.schema.variables
    rows = []
    for variable, input_, bits in effects(data, team):
        partners = _interaction_partners(data.factors[variable].design, input_)
        partner_names = dict.fromkeys(partner.name(variables) for partner in partners)
        rows.append(
            (variables[variable].name, input_.name(variables), bits, ", ".join(partner_names))
        )
    return pd.DataFrame(rows, columns=["column", "input", "bits", "interacts_with"])
