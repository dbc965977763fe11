"""Short gaps in a record, which are bridged so that the plant's state carries across them."""

import numpy as np

from mcesid.base.arrays import Bools, Floats, Ints, segment_ids, spans, starts_of
from mcesid.logs.episodes import Episodes

_LONGEST_GAP = 20  # rows without an input. After more, the record starts afresh
_MOST_PERSISTENCE = 1 - 1e-6


def bridged_layout(episodes: Episodes) -> tuple[Ints | slice, Ints, Floats]:
    """With a row for each dropped sample: the logged rows' places, and the lengths and weights."""
    rows = episodes.rows
    dropped = episodes.first_step[1:] - (episodes.first_step + rows)[:-1]
    is_bridged = (dropped > 0) & (dropped <= _LONGEST_GAP) & (not episodes.is_aggregated)
    is_bridged &= (np.diff(episodes.episode) == 0) & (np.diff(episodes.weight) == 0)
    if not is_bridged.any():
        return slice(None), rows, episodes.weight
    starts = starts_of(rows + np.append(dropped * is_bridged, 0))
    is_first = np.append(True, ~is_bridged)
    lengths = np.diff(starts[np.append(is_first, True)])
    return spans(starts[:-1], rows), lengths, episodes.weight[is_first]


def fill_inputs(values: Floats, outputs: int, lengths: Ints) -> tuple[Bools, Ints]:
    """Fills the inputs' NaN in place. Returns which rows had any, and the segments' new lengths.

    Where a gap cannot be bridged the segment ends, and the outputs within the gap are forgotten.
    """
    segment = segment_ids(lengths)
    is_imputed = np.zeros(len(values), dtype=bool)
    is_lost = is_imputed.copy()
    for series in values[:, outputs:].T:
        is_missing = np.isnan(series)
        is_imputed |= is_missing
        is_lost[_fill(series, is_missing, segment)] = True

    is_first = np.diff(segment, prepend=-1) != 0
    follows_lost = np.roll(is_lost, 1) & ~is_first
    values[follows_lost & is_lost, :outputs] = np.nan
    is_first |= follows_lost & ~(is_lost & np.roll(follows_lost, 1))
    return is_imputed, np.diff(np.flatnonzero(is_first), append=len(values))


def _fill(series: Floats, is_missing: Bools, segment: Ints) -> Ints:
    """Returns the rows that could not be bridged. They hold the last known value."""
    missing, known = np.flatnonzero(is_missing), np.flatnonzero(~is_missing)
    if not len(known):
        series[:] = 0.0
        return missing
    following = np.searchsorted(known, missing)
    before, after = known.take(following - 1, mode="clip"), known.take(following, mode="clip")
    series[missing] = series[before]

    is_bridged = (before < missing) & (missing < after) & (segment[before] == segment[after])
    is_bridged &= after - before <= _LONGEST_GAP + 1
    if is_bridged.any():
        rows = missing[is_bridged]
        series[rows] = _ar1_bridge(series, known, before[is_bridged], rows, after[is_bridged])
    return missing[~is_bridged]


def _ar1_bridge(series: Floats, known: Ints, before: Ints, rows: Ints, after: Ints) -> Floats:
    """The mean of an AR(1) process between two known values.

    That is a straight line for a smooth input, and the overall mean for white noise. Unlike a held
    value, it leaves an error that is uncorrelated with it, and so does not bias the plant.
    """
    mean, variance = series[known].mean(), series[known].var()
    if variance == 0:
        return np.full(len(rows), mean)
    spacings = np.diff(known)
    usual = np.quantile(spacings, 0.5, method="lower")
    correlation = 1 - np.mean(np.diff(series[known])[spacings == usual] ** 2) / (2 * variance)
    persistence = min(max(correlation, 0.0) ** (1 / usual), _MOST_PERSISTENCE)

    from_before, from_after = persistence ** (rows - before), persistence ** (after - rows)
    deviations = from_before * (1 - from_after**2) * (series[before] - mean)
    deviations += from_after * (1 - from_before**2) * (series[after] - mean)
    return np.asarray(mean + deviations / (1 - (from_before * from_after) ** 2))
