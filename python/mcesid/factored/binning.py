"""The bins on which a model reads a column of numbers.

They are saved with the model, so no edge or label is a reading that only a few people had.
"""

from collections.abc import Sequence

import numpy as np

from mcesid.base.arrays import Bools, Floats, Ints, ratio, totals
from mcesid.spaces.rounding import roundest
from mcesid.spaces.space import Axis

CROWD = 5  # the fewest readings whose mean gives no one person's away
_FEWEST_BINS = 8
_LABEL_SLACK = 0.05  # of a thin bin's width, by which its label may differ from its mean


def _bin_of_each(values: Floats, mass: Floats, max_bins: int) -> Ints:
    """For distinct values in ascending order, each with its weight in the logs.

    The spacing is a third by weight. It is a third by distinct value, so that a common one does not
    swallow the bins, and a third by size, so that a long tail is not lumped together.
    """
    if len(values) <= max_bins:
        return np.arange(len(values))
    ranks = (mass.cumsum() - mass / 2) / mass.sum()
    ranks += (np.arange(len(values)) + 0.5) / len(values)
    ranks += (values - values[0]) / (values[-1] - values[0])
    ranks /= 3
    _, bins = np.unique((ranks * max_bins).astype(int), return_inverse=True)
    return bins


def _edges_between(highs: Floats, lows: Floats) -> Floats:
    """A round number near the middle of each gap."""
    middles = highs / 2 + lows / 2
    # Between adjacent floats, a mean may round to the lower, which must stay in its bin.
    least = np.maximum(highs / 2 + middles / 2, np.nextafter(highs, np.inf))
    middles = np.maximum(middles, least)
    slack = _LABEL_SLACK * (middles - least)
    return roundest(middles, middles - slack, np.minimum(middles + slack, lows))


def ending_limits(numbers: Floats, is_final: Bools) -> list[float]:
    """Where readings pass a limit past which every episode ended: the first value above each."""
    going_on, final = numbers[~is_final], numbers[is_final]
    if not len(going_on):
        return []
    limits = []
    if np.count_nonzero(final < going_on.min()) >= CROWD:
        limits.append(float(going_on.min()))
    above = final[final > going_on.max()]
    if len(above) >= CROWD:
        limits.append(float(above.min()))
    return limits


def quantile_axis(
    numbers: Floats, weights: Floats, novelty: Floats, max_bins: int, limits: Sequence[float] = ()
) -> Axis:
    """Bins of about equal weight, each labelled by its mean.

    `novelty` is each row's weight, or 0 where it repeats a person's fixed value. A bin begins at
    each of the `limits`.
    """
    values, value_indices = np.unique(numbers, return_inverse=True)
    if not len(values):
        return Axis([0.0], is_ordered=True, edges=np.zeros(2), bin_labels="values")
    mass = totals(value_indices, weights, len(values))
    max_bins = min(max_bins, max(int(novelty.sum()) // CROWD, _FEWEST_BINS))
    bins = _bin_of_each(values, mass, max_bins) + np.searchsorted(limits, values, "right")
    bins = np.unique(bins, return_inverse=True)[1]
    firsts = np.flatnonzero(np.diff(bins, prepend=-1))
    lows = values[firsts]
    highs = values[np.append(firsts[1:], len(values)) - 1]
    means = ratio(totals(bins, mass * values, 0), totals(bins, mass, 0)).clip(lows, highs)
    edges = np.concatenate([values[:1], _edges_between(highs[:-1], lows[1:]), values[-1:]])

    is_thin = totals(bins[value_indices], novelty, len(means)) < CROWD
    slack = is_thin * _LABEL_SLACK * np.diff(edges)
    floors = np.maximum(means - slack, np.append(-np.inf, edges[1:-1]))
    ceilings = np.minimum(means + slack, np.nextafter(np.append(edges[1:-1], np.inf), -np.inf))
    labels = roundest(means, floors, ceilings)

    # The outer edges move inward, so that they stay within the logged range.
    extremes, outer_labels = edges[[0, -1]], labels[[0, -1]]
    is_shared = (lows == highs)[[0, -1]]
    extremes = np.where(is_shared, outer_labels, extremes)
    inward = extremes + (outer_labels - extremes) / 2
    edges[[0, -1]] = roundest(extremes, np.minimum(extremes, inward), np.maximum(extremes, inward))
    return Axis(labels.tolist(), is_ordered=True, edges=edges, bin_labels="values")
