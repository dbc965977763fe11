"""How much each input matters to each column, and what it does, on a sample of the logged steps."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from mcesid.base.arrays import Floats
from mcesid.base.kernels import core
from mcesid.factored.batch import CodedBatch
from mcesid.factored.inputs import Input
from mcesid.factored.model_data import FactoredData
from mcesid.factored.variables import Codes

_SWAPS = 32


def probabilities_at(
    data: FactoredData, variable: int, changes: dict[Input, Codes], team: "core.Team"
) -> Floats:
    factor, examples = data.factors[variable], data.examples[variable]
    codes = dict(zip(factor.design.held, examples, strict=True)) | changes
    batch = CodedBatch(data.schema, np.arange(examples.shape[1]), codes)
    return factor.probabilities(batch.read, len(batch), team)


def responses(
    data: FactoredData, variable: int, cause: Input, team: "core.Team", most: int = _SWAPS
) -> Iterator[tuple[int, float, Floats]]:
    """For logged codes of one input: the code, its share, and every example's chances under it."""
    logged = data.examples[variable][data.factors[variable].design.held.index(cause)]
    codes, counts = np.unique(logged, return_counts=True)
    # Neighbours on a long scale are pooled, and the commonest of them stands for all.
    groups = np.arange(len(codes))
    if len(codes) > most:
        groups = (counts.cumsum() - counts) * most // counts.sum()
    for group in np.unique(groups):
        code = int(codes[(counts * (groups == group)).argmax()])
        chances = probabilities_at(data, variable, {cause: np.full_like(logged, code)}, team)
        yield code, counts[groups == group].sum() / len(logged), chances


def effects(data: FactoredData, team: "core.Team") -> list[tuple[int, Input, float]]:
    """The relative entropy, in bits, from each prediction to the one made without an input."""
    found = []
    for variable, factor in data.factors.items():
        known, own = probabilities_at(data, variable, {}, team), []
        for cause in factor.design.held if len(known) else ():
            blind = sum(share * one for _, share, one in responses(data, variable, cause, team))
            bits = float((known * np.log2(known / blind)).sum(axis=1).mean())
            own.append((variable, cause, max(bits, 0.0)))
        found += sorted(own, key=lambda effect: -effect[2])
    return sorted(found, key=lambda effect: data.schema.variables[effect[0]].role == "action")


def effects_table(data: FactoredData, team: "core.Team") -> pd.DataFrame:
    variables, rows = data.schema.variables, []
    for variable, cause, bits in effects(data, team):
        terms = [term.inputs for term in data.factors[variable].design.terms]
        partners = dict.fromkeys(
            other.name(variables)
            for inputs in terms
            if any(cause in own.held for own in inputs)
            for other in inputs
            if cause not in other.held
        )
        rows.append((variables[variable].name, cause.name(variables), bits, ", ".join(partners)))
    return pd.DataFrame(rows, columns=["column", "input", "bits", "interacts_with"])
