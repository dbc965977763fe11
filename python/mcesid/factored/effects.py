"""How much each input matters to each column, and what it does, on a sample of the logged steps."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import rel_entr

from mcesid.base.arrays import Floats, Ints, ratio
from mcesid.base.kernels import core
from mcesid.factored.factor import Factor
from mcesid.factored.inputs import Input
from mcesid.factored.model_data import FactoredData, FactorSummary, InputResponse
from mcesid.factored.variables import Codes

_MAX_GRID_POINTS = 32  # values of an input at which its response is evaluated


class InputEffect(NamedTuple):
    variable: int
    input: Input
    bits: float


def _grid_of(logged: Codes) -> tuple[Ints, Floats]:
    """The codes at which an input's response is evaluated, and their shares of the logs."""
    codes, counts = np.unique(logged, return_counts=True)
    # Neighbours on a long scale are pooled, and the commonest of them stands for all.
    groups = np.arange(len(codes))
    if len(codes) > _MAX_GRID_POINTS:
        groups = (counts.cumsum() - counts) * _MAX_GRID_POINTS // counts.sum()
    members = [groups == group for group in np.unique(groups)]
    grid = [codes[is_member][counts[is_member].argmax()] for is_member in members]
    shares = [counts[is_member].sum() / len(logged) for is_member in members]
    return np.array(grid, dtype=np.int64), np.array(shares)


def _summarised(data: FactoredData, variable: int, team: "core.Team") -> FactorSummary:
    factor = data.factors[variable]
    examples = data.examples[variable]
    predicted = factor.probabilities(examples, team)
    if not len(predicted):
        return FactorSummary({}, None)
    responses = {}
    for input_ in factor.found_inputs:
        grid, shares = _grid_of(examples.read(input_))
        averaged = np.zeros_like(predicted)
        means = []
        for code, share in zip(grid, shares, strict=True):
            probabilities = factor.probabilities(examples.held_at(input_, code), team)
            averaged += share * probabilities
            means.append(probabilities.mean(axis=0))
        bits = float(rel_entr(predicted, averaged).sum(axis=1).mean()) / math.log(2)
        responses[input_] = InputResponse(max(bits, 0.0), grid, np.array(means))
    if Input(variable) not in responses:
        return FactorSummary(responses, None)
    levels = predicted.shape[1]
    sums = np.zeros((levels + 1, levels))  # with a row for no value
    np.add.at(sums, examples.read(Input(variable)), predicted)
    sums = sums[:levels]
    return FactorSummary(responses, ratio(sums, sums.sum(axis=1, keepdims=True)))


def summary_of(data: FactoredData, variable: int, team: "core.Team") -> FactorSummary:
    if variable not in data.summaries:
        data.summaries[variable] = _summarised(data, variable, team)
    return data.summaries[variable]


def _effects_on(data: FactoredData, variable: int, team: "core.Team") -> list[InputEffect]:
    """The largest first."""
    responses = summary_of(data, variable, team).responses
    found = [InputEffect(variable, input_, response.bits) for input_, response in responses.items()]
    return sorted(found, key=lambda effect: -effect.bits)


def effects(data: FactoredData, team: "core.Team") -> list[InputEffect]:
    return [
        effect for variable in data.actions_last for effect in _effects_on(data, variable, team)
    ]


def _interaction_partners(factor: Factor, value: Input) -> list[Input]:
    """The inputs that share a term with a value, or with a change that is made from it."""
    partners = []
    for group in factor.interactions:
        if any(value in input_.base_inputs for input_ in group):
            partners += [input_ for input_ in group if value not in input_.base_inputs]
    return partners


def effects_table(data: FactoredData, team: "core.Team") -> pd.DataFrame:
    variables = data.schema.variables
    rows = []
    for variable, input_, bits in effects(data, team):
        partners = _interaction_partners(data.factors[variable], input_)
        partner_names = dict.fromkeys(partner.name(variables) for partner in partners)
        rows.append(
            (variables[variable].name, input_.name(variables), bits, ", ".join(partner_names))
        )
    return pd.DataFrame(rows, columns=["column", "input", "bits", "interacts_with"])
