"""The steps whose next occurrence could move a contrast most.

A variance cannot see a rare disaster that a pair has not yet shown, though other pairs have.
"""

from collections.abc import Sequence

import numpy as np

from mcesid.base.arrays import Floats, Ints
from mcesid.tabular.evaluation.counts import RewardEstimate, TransitionCounts
from mcesid.tabular.evaluation.row_sample import Entries, RowSample

_MOST_ROWS = 1024
_MOST_RESULTS = 32  # of each policy's best, and of its worst


def _extremes(worth: Floats, most: int) -> Ints:
    order = np.argsort(worth, kind="stable")
    return np.append(order[:most], order[-most:])


def extreme_entries(
    counts: TransitionCounts,
    reward: RewardEstimate,
    sample: RowSample,
    visits: Sequence[Floats],
    state_values: Sequence[Floats],
) -> Entries:
    """From the rows that weigh most, to the best and the worst results that the logs reached."""
    data, size = counts.data, len(counts.data.states)
    leverage = np.sum(visits, axis=0)[sample.rows] / (counts.visits[sample.rows] + counts.prior + 1)
    places = np.sort(np.argsort(-leverage, kind="stable")[:_MOST_ROWS])
    reached = np.flatnonzero(counts.results.sum(axis=0))
    if len(places):
        usual_row = np.full(len(reached), sample.rows[leverage.argmax()])
        paid = reward.of_results(data, len(reward.tables) - 1, usual_row, reached)
        futures = [np.where(reached < size, values[reached % size], 0.0) for values in state_values]
        chosen = [_extremes(paid + future, _MOST_RESULTS) for future in futures]
        reached = reached[np.unique(np.concatenate(chosen))]
    place, result = np.repeat(places, len(reached)), np.tile(reached, len(places))
    is_possible = result >= 2 * size
    is_possible |= data.dynamics.layout.support.contains(sample.rows[place], result % size)
    return Entries(place[is_possible], result[is_possible], np.zeros(is_possible.sum()))
