"""Whether the logs can tell what a policy will do."""

import numpy as np
import pandas as pd

from mcesid.base.arrays import Bools, Floats
from mcesid.tabular.model_data import ModelData

# A forecast rests on a pair that it visits this often, or for this share of its steps.
_RELIED_ON_VISITS, _RELIED_ON_SHARE = 0.5, 0.05
_THIN_PAIR, _THIN_ACTION = 1, 3  # times logged
# Pairs logged fewer times than this add up, if the policy uses each this many times more.
_SCARCE, _OVERUSE = 10, 10
_NAMED_PAIRS = 3


def evidence_table(data: ModelData, visits: Floats) -> pd.DataFrame:
    states, actions = np.nonzero(visits > 0)
    expected = visits[states, actions]
    logged = np.zeros(len(states)) if data.logged is None else data.logged.visits[states, actions]
    table = pd.DataFrame(
        {
            "state": data.states.column(states),
            "action": data.actions.column(actions),
            "expected_visits": expected,
            "times_logged": logged,
        }
    )
    for space, indices in ((data.states, states), (data.actions, actions)):
        for name, cells in () if space.is_plain else space.columns(indices).items():
            table[f"{space.role} {name}" if name in table else name] = cells
    return table.iloc[np.argsort(-expected / (logged + 1), kind="stable")].reset_index(drop=True)


def readable(table: pd.DataFrame, data: ModelData) -> pd.DataFrame:
    """An evidence table with named columns and edges in place of tuples and bin numbers."""
    spelt_out = list(table.columns[4:])
    states = ["state"] if data.states.is_plain else spelt_out[: data.states.width]
    actions = ["action"] if data.actions.is_plain else spelt_out[-data.actions.width :]
    return table[[*states, *actions, *table.columns[2:4]]]


def _thin_pairs(visits: Floats, logged: Floats) -> Bools:
    steps = visits.sum()
    least = min(_RELIED_ON_VISITS, _RELIED_ON_SHARE * steps)
    is_rare_action = (logged.sum(axis=0) <= _THIN_ACTION) & (visits.sum(axis=0) >= least / 10)
    if is_rare_action.any():
        return is_rare_action & (visits > 0)
    is_overused = (logged < _SCARCE) & (visits * logged.sum() > _OVERUSE * (logged + 1) * steps)
    is_thin: Bools = (logged <= _THIN_PAIR) & (visits >= least)
    return is_thin | (is_overused & (visits[is_overused].sum() >= least))


def thin_evidence(data: ModelData, visits: Floats, subject: str) -> list[str]:
    """A message that names what the forecast leans on and the logs hardly show, if anything."""
    if data.logged is None or not visits.any():
        return []
    logged = data.logged.visits
    thin = np.argwhere(_thin_pairs(visits, logged))
    if len(thin) == 0:
        return []
    expected = visits[thin[:, 0], thin[:, 1]]
    pairs = [
        f"action {data.actions.text(a)} in state {data.states.text(s)} "
        f"({visits[s, a]:.2g} times an episode; logged {logged[s, a]:g} times there, "
        f"{logged[:, a].sum():,.0f} anywhere)"
        for s, a in thin[np.argsort(-expected, kind="stable")[:_NAMED_PAIRS]]
    ]
    others = f", and {len(thin) - len(pairs):,} more pairs" * (len(thin) > len(pairs))
    return [
        f"{subject} rests on thin evidence, where the model can only extrapolate: "
        f"{', '.join(pairs)}{others}. No interval covers that. See the evidence table."
    ]
