"""The probabilities of the next states from each logged pair, with intervals."""

import numpy as np
import pandas as pd
from scipy import sparse

from mcesid.base.arrays import Floats, Ints, Matrix, ratio
from mcesid.base.checks import require_memory
from mcesid.base.errors import InputError
from mcesid.base.kernels import core
from mcesid.evaluation.estimates import NORMAL_95
from mcesid.spaces.support import BYTES_AN_ENTRY
from mcesid.tabular.evaluation.counts import TransitionCounts
from mcesid.tabular.unseen_steps import UnseenSteps

_LEAST_LISTED = 1e-3  # the probability of a next state that was never logged there
_MOST_UNSEEN = 1000  # rows, since each takes a solve
_ENTRIES_AT_ONCE = 1 << 22


def _wilson_interval(shares: Floats, trials: Floats) -> tuple[Floats, Floats]:
    pull = NORMAL_95**2 / trials
    centre = (shares + pull / 2) / (1 + pull)
    reach = np.sqrt(pull * shares * (1 - shares) + pull**2 / 4) / (1 + pull)
    return centre - reach, centre + reach


def _posterior_means(counts: TransitionCounts, moves: Matrix, team: "core.Team") -> Matrix:
    """[logged rows, S], without the unlogged entries that are too small to list."""
    dynamics = counts.data.dynamics
    logged = moves.sum(axis=1)
    rows = np.flatnonzero(logged)
    at_once = max(_ENTRIES_AT_ONCE // int(dynamics.layout.support.lengths[rows].max()), 1)
    parts = []
    entries = 0
    for chosen in np.split(rows, np.arange(at_once, len(rows), at_once)):
        starts, next_states, probabilities = dynamics.rows(0, chosen, team)
        model = sparse.csr_array(
            (probabilities, next_states, starts), (len(chosen), moves.shape[1])
        )
        weights = sparse.diags_array(1 / (logged[chosen] + counts.prior))
        means = sparse.csr_array(weights @ (moves[chosen] + counts.prior * model))
        parts.append(means * ((means >= _LEAST_LISTED) + (moves[chosen] > 0)))
        entries += parts[-1].nnz
        require_memory(4 * BYTES_AN_ENTRY * entries, "This table", "Use predict for some states.")
    return sparse.vstack(parts, format="csr")


def _unseen_inflations(unseen: UnseenSteps, keys: Ints, team: "core.Team") -> Floats:
    if len(keys) > _MOST_UNSEEN:
        raise InputError(
            f"From uneven visits this table is limited to {_MOST_UNSEEN:,} rows, and it has "
            f"{len(keys):,}. Use what_if with initial= and a horizon of 1."
        )
    return np.array([unseen.inflation(key[None], np.ones(1), team) for key in keys])


def transition_table(counts: TransitionCounts, team: "core.Team") -> pd.DataFrame:
    data = counts.data
    size = len(counts.data.states)
    moves = sparse.csr_array(counts.results[:, :size] + counts.results[:, size : 2 * size])
    logged = moves.sum(axis=1)
    means = _posterior_means(counts, moves, team).sorted_indices().tocoo()
    rows = np.flatnonzero(logged)[means.row]
    times = moves[rows, means.col]
    trials = logged[rows] / counts.transitions.variance_inflation
    if counts.unseen is not None:
        trials /= _unseen_inflations(counts.unseen, rows * size + means.col, team)
    lower, upper = _wilson_interval(ratio(times, logged[rows]), trials)
    states, actions = np.divmod(rows, len(data.actions))
    return pd.DataFrame(
        {
            "state": data.states.column(states),
            "action": data.actions.column(actions),
            "next_state": data.states.column(means.col),
            "probability": means.data,
            "lower": np.minimum(lower, means.data).clip(min=0),
            "upper": np.maximum(upper, means.data).clip(max=1),
            "times_logged": pd.Series(times).convert_dtypes().to_numpy(),
        }
    )
