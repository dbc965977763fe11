"""Positivity: how readily the logging policy took the actions that a policy takes."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from mcesid.base.arrays import ratio, totals
from mcesid.base.kernels import core
from mcesid.evaluation.estimates import is_decisive
from mcesid.factored.evaluation.rollouts import SimulatedStep
from mcesid.factored.inputs import Input
from mcesid.factored.model_data import FactoredData

_COLUMNS = [
    "column",
    "action",
    "expected_visits",
    "times_logged",
    "logging_probability",
    "thin_visits",
]
_NAMED_ACTIONS = 3


def _least_probability(data: FactoredData) -> float:
    """Longer logs show rarer choices. Under this, an action was as good as never taken."""
    return min(data.transitions**-0.5, 0.05)


def evidence_table(
    data: FactoredData, steps: Sequence[SimulatedStep], episodes: int, team: "core.Team"
) -> pd.DataFrame:
    rows = []
    for variable, factor in data.factors_of("action").items():
        column = data.schema.variables[variable]
        visits, probability_sums, thin_visits = np.zeros((3, column.levels))
        for step in steps:
            codes = step.batch.codes[Input(variable)]
            probabilities = np.exp(factor.log_likelihoods(step.batch.read, team))
            is_thin = (probabilities < _least_probability(data)) & ~step.is_deferred
            visits += np.bincount(codes, minlength=column.levels)
            probability_sums += totals(codes, probabilities, column.levels)
            thin_visits += totals(codes, is_thin, column.levels)
        figures = np.column_stack(
            [
                visits / episodes,
                column.counts,
                ratio(probability_sums, visits),
                thin_visits / episodes,
            ]
        )
        rows += [
            (column.name, column.axis.labels[level], *figures[level])
            for level in column.display_order
            if visits[level]
        ]
    order = ["thin_visits", "logging_probability"]
    table = pd.DataFrame(rows, columns=_COLUMNS)
    return table.sort_values(order, ascending=[False, True], ignore_index=True)


def thin_evidence(data: FactoredData, table: pd.DataFrame, subject: str) -> list[str]:
    """Names the actions that the logging policy hardly took where the policy takes them."""
    if table.empty:
        return []
    steps, thin = table.groupby("column")[["expected_visits", "thin_visits"]].sum().max()
    if not is_decisive(thin, steps):
        return []
    actions = [
        f"{row.column} {row.action!r} ({row.thin_visits:.2g} times an episode)"
        for row in table[table.thin_visits > 0].head(_NAMED_ACTIONS).itertuples()
    ]
    return [
        f"{subject} rests on thin evidence for {thin / steps:.1%} of its steps, where the logging "
        f"policy gave its action a probability under {_least_probability(data):.2g} and the model "
        f"can only extrapolate: {', '.join(actions)}. See the evidence table."
    ]
