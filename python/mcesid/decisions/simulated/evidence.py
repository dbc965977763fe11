"""Whether the logs can tell what a policy will do: how readily the logger took its actions."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from mcesid.base.arrays import ratio, totals
from mcesid.base.kernels import core
from mcesid.decisions.evidence import DECISIVE_SHARE, DECISIVE_VISITS
from mcesid.decisions.simulated.tally import Taken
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
    data: FactoredData, steps: Sequence[Taken], episodes: int, team: "core.Team"
) -> pd.DataFrame:
    rows = []
    for variable, factor in data.factors_of("action").items():
        own = data.schema.variables[variable]
        visits, chances, thin = sums = np.zeros((3, own.levels))
        for step in steps:
            codes = step.batch.codes[Input(variable)]
            chance = np.exp(factor.log_likelihoods(step.batch.read, team))
            is_thin = (chance < _least_probability(data)) & ~step.is_logged
            sums += [totals(codes, one, own.levels) for one in (1 + 0 * chance, chance, is_thin)]
        found = visits / episodes, own.counts, ratio(chances, visits), thin / episodes
        rows += [
            (own.name, own.axis.labels[level], *(one[level] for one in found))
            for level in own.listed
            if visits[level]
        ]
    table = pd.DataFrame(rows, columns=_COLUMNS)
    order = ["thin_visits", "logging_probability"]
    return table.sort_values(order, ascending=[False, True], ignore_index=True)


def thin_evidence(data: FactoredData, table: pd.DataFrame, subject: str) -> list[str]:
    """A message that names the actions that the logger hardly took where the policy does."""
    if table.empty:
        return []
    by_column = table.groupby("column")[["expected_visits", "thin_visits"]].sum()
    steps, thin = by_column.max()
    if thin < min(DECISIVE_VISITS, DECISIVE_SHARE * steps):
        return []
    actions = [
        f"{own.column} {own.action!r} ({own.thin_visits:.2g} times an episode)"
        for own in table[table.thin_visits > 0].head(_NAMED_ACTIONS).itertuples()
    ]
    return [
        f"{subject} rests on thin evidence for {thin / steps:.1%} of its steps, where the logging "
        f"policy gave its action a probability under {_least_probability(data):.2g} and the model "
        f"can only extrapolate: {', '.join(actions)}. See the evidence table."
    ]
