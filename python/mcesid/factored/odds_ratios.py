"""The odds ratios between an input's levels or quartiles, with the other inputs as logged."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from mcesid.base.arrays import Bools, Floats
from mcesid.base.kernels import core
from mcesid.evaluation.estimates import NORMAL_95
from mcesid.factored.bases import ExpansionCache
from mcesid.factored.batch import CodedBatch
from mcesid.factored.evaluation.influence import Linearisation, checked_factor
from mcesid.factored.factor import Draw, Factor, base_inputs
from mcesid.factored.inputs import Input
from mcesid.factored.model_data import FactoredData
from mcesid.factored.panel import Panel, PanelSteps
from mcesid.factored.schema import Schema
from mcesid.factored.variables import Variable
from mcesid.specs.ranges import EMPTY

_SAMPLED_CELLS = 20_000  # steps times the target's levels
_MOST_LABELS = 6  # of an unordered column, that are set against its commonest
_LEAST_PROBABILITY = 1e-300
_COLUMNS = ["column", "input", "odds_of", "comparing", "odds_ratio", "lower", "upper"]


class _Event(NamedTuple):
    """Some levels of the target, against some others."""

    text: str
    is_event: Bools
    is_reference: Bools


def _level_pairs(column: Variable) -> list[tuple[int, int]]:
    """Each is a level and the one that it is set against."""
    if column.levels == 2:
        low, high = column.display_order.tolist()
        return [(high, low)]
    if not column.axis.is_ordered:
        commonest = column.commonest_first[:_MOST_LABELS]
        reference, *others = commonest[column.counts[commonest] > 0].tolist()
        return [(level, reference) for level in others]
    shares = column.counts.cumsum() / column.counts.sum()
    low, high = np.searchsorted(shares, [0.25, 0.75]).tolist()
    if low == high:
        low, high = np.flatnonzero(column.counts)[[0, -1]].tolist()
    return [(high, low)]


def _comparisons(schema: Schema, variable: int) -> Iterator[tuple[int, int, str]]:
    """Each is a code of an input, the code that it is set against, and their description."""
    column = schema.variables[variable]
    if schema.may_be_empty(variable) and np.count_nonzero(column.counts) == 1:
        # A box that is ticked or left blank has no second level.
        level = int(column.counts.argmax())
        yield level, column.levels, f"{column.label_text(level)} against {EMPTY}"
        return
    for level, reference in _level_pairs(column):
        yield level, reference, f"{column.label_text(level)} against {column.label_text(reference)}"


def _events(column: Variable) -> Iterator[_Event]:
    levels = np.arange(column.levels)
    if column.is_scale:
        shares = column.counts.cumsum() / column.counts.sum()
        cut = int(np.abs(shares[:-1] - 0.5).argmin()) + 1
        yield _Event(f"{column.label_text(cut)} or more", levels >= cut, levels < cut)
        return
    for level, reference in _level_pairs(column):
        text = column.label_text(level)
        if column.levels > 2:
            text += f" against {column.label_text(reference)}"
        yield _Event(text, levels == level, levels == reference)


def _log_odds(
    factor: Factor, batch: CodedBatch, event: _Event, team: "core.Team"
) -> tuple[float, Floats]:
    """Their mean over the rows, and its gradient in the factor's parameters."""
    probabilities = factor.probabilities(batch, team).clip(min=_LEAST_PROBABILITY)
    sides = probabilities * event.is_event, probabilities * event.is_reference
    of_event, of_reference = (side.sum(axis=1, keepdims=True) for side in sides)
    weights = (sides[0] / of_event - sides[1] / of_reference) / len(batch)
    rows, levels = np.nonzero(weights)
    outcomes = batch.take(rows)
    outcomes.put(factor.target, Draw(levels.astype(np.uint16)))
    loss = factor.design.objective(outcomes, weights[rows, levels], team)(factor.theta)
    gradient = np.where(factor.penalties < np.inf, -loss.gradient, 0.0)
    return float(np.log(of_event / of_reference).mean()), gradient


def _sample(panel: Panel, variable: int, factor: Factor) -> CodedBatch:
    steps = panel.steps_of(variable)
    size = _SAMPLED_CELLS // panel.schema.variables[variable].levels
    shares = steps.weights / steps.weights.sum()
    chosen = np.random.default_rng(0).choice(steps.indices, size, p=shares)
    values = base_inputs([*factor.design.inputs, factor.design.target])
    return CodedBatch.of(panel.schema, PanelSteps(panel, chosen), values)


def _rows_of(
    data: FactoredData, panel: Panel, variable: int, team: "core.Team"
) -> Iterator[tuple[object, ...]]:
    variables = data.schema.variables
    factor = checked_factor(data, variable, ExpansionCache(variables))
    sample = _sample(panel, variable, factor)

    def log_odds_at(input_: Input, code: int, event: _Event) -> tuple[float, Floats]:
        return _log_odds(factor, sample.held_at(input_, code), event, team)

    texts, log_ratios, gradients = [], [], []
    for input_ in data.factors[variable].found_inputs:
        for level, reference, comparing in _comparisons(data.schema, input_.variable):
            for event in _events(variables[variable]):
                log_odds, gradient = log_odds_at(input_, level, event)
                reference_log_odds, reference_gradient = log_odds_at(input_, reference, event)
                texts.append((input_.name(variables), event.text, comparing))
                log_ratios.append(log_odds - reference_log_odds)
                gradients.append(gradient - reference_gradient)
    if not texts:
        return
    linearisation = Linearisation(panel, len(texts), team)
    linearisation.add(variable, factor, np.array(gradients), are_alike=False)
    influence = linearisation.influence()
    errors = np.sqrt(panel.logs.variance_inflation * influence.covariance.diagonal().clip(min=0))
    for text, centre, error in zip(texts, log_ratios + influence.corrections, errors, strict=True):
        with np.errstate(over="ignore"):
            figures = np.exp(centre + NORMAL_95 * error * np.array([0, -1, 1]))
        yield variables[variable].name, *text, *figures


def odds_ratios(data: FactoredData, panel: Panel, team: "core.Team") -> pd.DataFrame:
    """A column of readings has a mean and no odds, so it has no row."""
    rows = [
        row
        for variable, factor in data.factors.items()
        if factor.law is None and len(panel.steps_of(variable))
        for row in _rows_of(data, panel, variable, team)
    ]
    return pd.DataFrame(rows, columns=_COLUMNS)
