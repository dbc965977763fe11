"""Spikes: brief readings far from their neighbours, which the other channels do not bear out."""

from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import ndtri

from mcesid.base.arrays import Bools, Floats, Ints, spans, starts_of
from mcesid.base.errors import listing
from mcesid.base.kernels import core
from mcesid.base.wording import counted
from mcesid.gaussian.signals import Signals
from mcesid.logs.columns import ColumnGroup
from mcesid.logs.episodes import Episodes

# The least jump, in robust standard deviations of a channel's changes. Real noise has heavy tails.
_DEVIATIONS = 8
_LONGEST_SPIKE = 20  # readings
_EFFECT_LAGS = 24  # within which an input's jump shows in the outputs
_ROWS_PER_LAG = 10
_MOST_ROWS = 20_000  # of a regression or a quantile, and in one long spike
_REWEIGHTINGS = 8
_UNEXPLAINED_SHARE = 1 / 3  # of a jump
_RANGE_MARGIN = 0.25  # of the range, beyond either end
_UNUSUAL = 0.05  # the share of an input's values that lie beyond each end of its usual range
_SHOWN_ROWS = 8


def without_spikes(episodes: Episodes, feedthrough: bool) -> tuple[Episodes, Signals, pd.DataFrame]:
    """The logs with each spike's cell emptied, their signals, and a table of the spikes."""
    signals = Signals.of(episodes)
    is_spike = _find_spikes(signals, feedthrough)[signals.logged_rows]
    rows, channels = np.nonzero(is_spike)
    names = np.array(signals.channels.names)[channels]
    table = spike_table(rows, names, signals.values[signals.logged_rows][rows, channels])
    if table.empty:
        return episodes, signals, table

    is_kept = iter(~is_spike.T)
    observations, actions, covariates = (
        tuple(column.only(next(is_kept)) for column in columns)
        for columns in (
            episodes.observations.columns,
            episodes.actions.columns,
            episodes.covariates,
        )
    )
    episodes = replace(
        episodes,
        observations=ColumnGroup("state", observations),
        actions=ColumnGroup("action", actions) if actions else episodes.actions,
        covariates=covariates,
    )
    return episodes, Signals.of(episodes), table


def spike_table(rows: ArrayLike, channels: ArrayLike, readings: ArrayLike) -> pd.DataFrame:
    table = pd.DataFrame({"row": rows, "channel": channels, "reading": readings})
    return table.astype({"row": np.int64, "channel": str, "reading": np.float64})


def spike_warnings(spikes: pd.DataFrame) -> list[str]:
    return [
        f"{name!r} has {counted(len(rows), 'spike')}, far from the readings on both sides, in "
        f"{'row' if len(rows) == 1 else 'rows'} {listing(rows, _SHOWN_ROWS)} (counting from 0). "
        "A spike is taken as an empty cell. If it is real, give keep_spikes=True (--keep-spikes)."
        for name, rows in spikes.groupby("channel", sort=False).row.agg(list).items()
    ]


def _find_spikes(signals: Signals, feedthrough: bool) -> Bools:
    """[rows, channels]. The inputs come first, since they must explain the outputs."""
    outputs = len(signals.channels.outputs)
    values = signals.values
    is_spike = np.zeros(values.shape, dtype=bool)
    for channel in range(outputs, values.shape[1]):
        known = np.flatnonzero(~signals.is_imputed)
        firsts, ends, _ = _excursions(signals, channel, known)
        if len(firsts):  # an input may switch at will within its usual range
            low, high = np.quantile(values[known, channel], [_UNUSUAL, 1 - _UNUSUAL])
            distances = np.abs(values[known[firsts], channel] - (low + high) / 2)
            is_far = distances > _DEVIATIONS * (high - low)
            firsts, ends = firsts[is_far], ends[is_far]
        if not len(firsts):
            continue
        values = values.copy()
        rows = np.unique(known[spans(firsts, ends - firsts)])
        smooth = np.setdiff1d(known, rows, assume_unique=True)
        pulses = np.zeros(len(values))
        pulses[rows] = values[rows, channel] - np.interp(rows, smooth, values[smooth, channel])
        if not _outputs_answer(signals, channel, pulses):
            is_spike[rows, channel] = True
            values[:, channel] -= pulses

    for channel in range(outputs):
        known = np.flatnonzero(~np.isnan(values[:, channel]))
        firsts, ends, deviation = _excursions(signals, channel, known)
        if not len(firsts):
            continue
        # An excursion that opens the logs has no jump into it.
        jumps = np.where(firsts > 0, firsts, ends) - 1
        changes = np.diff(values[known, channel])
        explained = _explained_changes(
            values[:, outputs:], known[1:], changes, jumps, deviation, feedthrough
        )
        is_unexplained = np.abs(changes[jumps] - explained) > _UNEXPLAINED_SHARE * np.abs(
            changes[jumps]
        )
        is_unexplained &= _can_be_judged(signals, channel, known, firsts, ends)
        is_spike[known[spans(firsts[is_unexplained], (ends - firsts)[is_unexplained])], channel] = (
            True
        )
    return is_spike


def _can_be_judged(signals: Signals, channel: int, known: Ints, firsts: Ints, ends: Ints) -> Bools:
    """Where the logs hide what led up to an excursion, it must leave the other readings' range."""
    series = signals.values[known, channel]
    others = np.delete(series, spans(firsts, ends - firsts))
    margin = _RANGE_MARGIN * np.ptp(others)
    is_outside = (series[firsts] < others.min() - margin) | (series[firsts] > others.max() + margin)
    is_hidden = signals.is_imputed | np.isnan(signals.values[:, channel]) | (signals.position == 0)
    hidden_so_far = np.append(0, np.cumsum(is_hidden))
    rows = known[firsts]
    recently_hidden = hidden_so_far[rows + 1] - hidden_so_far[(rows - _EFFECT_LAGS).clip(min=0)]
    return is_outside | (recently_hidden == 0)


def _excursions(signals: Signals, channel: int, known: Ints) -> tuple[Ints, Ints, float]:
    """Where each begins and ends among the known rows, and the robust deviation of a change."""
    series = signals.values[known, channel]
    sizes = np.abs(np.diff(series))
    sizes = sizes[sizes > 0]  # or else a coarse sensor that rests would have no spread
    if not len(sizes):
        return known[:0], known[:0], 0.0
    # An input may change so seldom that a spike makes half of its changes.
    share = 0.5 if channel < len(signals.channels.outputs) else 0.25
    usual = np.quantile(sizes[:: len(sizes) // _MOST_ROWS + 1], share, method="lower")
    deviation = float(usual / ndtri((1 + share) / 2))
    starts = np.searchsorted(known, starts_of(signals.lengths))
    found = core.excursions(series, starts, _DEVIATIONS * deviation, _LONGEST_SPIKE)
    # A sensor that fails may stick for long at a value far beyond the usual range.
    spread = float(np.ptp(np.quantile(series[:: len(series) // _MOST_ROWS + 1], [0.25, 0.75])))
    least_jump = _DEVIATIONS * max(spread, deviation)
    found += core.excursions(series, starts, least_jump, min(len(series) // 4 + 1, _MOST_ROWS))
    firsts, ends = np.array(sorted(set(found)), dtype=np.int64).reshape(-1, 2).T
    return firsts, ends, deviation


def _lagged(series: Floats, rows: Ints, lags: range) -> Floats:
    """[rows, lags * columns]. Before the logs a series holds its first value."""
    lagged = series[(rows[:, None] - np.array(lags, dtype=np.int64)).clip(min=0)]
    return lagged.reshape(len(rows), -1)


def _explained_changes(
    inputs: Floats, rows: Ints, changes: Floats, wanted: Ints, deviation: float, feedthrough: bool
) -> Floats:
    """What the inputs' earlier changes predict of some of an output's, by Huber's regression.

    A controller answers a spike within its row, so that row counts only with feedthrough.
    """
    input_changes = np.diff(inputs, axis=0, prepend=inputs[:1])
    # A single step would explain whatever happened to follow it.
    input_changes = input_changes[:, np.count_nonzero(input_changes, axis=0) > 1]
    if not input_changes.size:
        return np.zeros(len(wanted))
    fitted = np.union1d(np.arange(min(len(rows), _MOST_ROWS)), wanted[:_MOST_ROWS])
    affordable = len(fitted) // (_ROWS_PER_LAG * input_changes.shape[1])
    lags = range(0 if feedthrough else 1, min(max(affordable, 1), _EFFECT_LAGS) + 1)
    input_changes /= np.abs(input_changes).max(axis=0)
    design, targets = _lagged(input_changes, rows[fitted], lags), changes[fitted]

    weights = np.ones(len(fitted))
    for _ in range(_REWEIGHTINGS):
        weighted = design.T * weights
        coefficients = np.linalg.lstsq(weighted @ design, weighted @ targets)[0]
        weights = 1 / np.maximum(np.abs(targets - design @ coefficients), deviation)
    return _lagged(input_changes, rows[wanted], lags) @ coefficients


def _outputs_answer(signals: Signals, channel: int, pulses: Floats) -> bool:
    """Whether an input predicts the outputs as well with its pulses as it does without them."""
    outputs = len(signals.channels.outputs)
    values = signals.held().values
    first = max(int(np.flatnonzero(pulses)[0]) - _MOST_ROWS // 2, 0)
    rows = np.arange(first, min(first + _MOST_ROWS, len(values)))
    rows = rows[signals.position[rows] > 0]
    affordable = len(rows) // (_ROWS_PER_LAG * values.shape[1])
    lags = range(1, min(max(affordable, 1), _EFFECT_LAGS) + 1)

    def log_misfit(input_series: Floats) -> float:
        table = values.copy()
        table[:, channel] = input_series
        table -= table.mean(axis=0)
        table /= np.abs(table).max(axis=0).clip(min=np.finfo(float).tiny)
        design = np.column_stack([_lagged(table, rows, lags), np.ones(len(rows))])
        targets = table[rows, :outputs]
        residuals = targets - design @ np.linalg.lstsq(design, targets)[0]
        return float(np.log((residuals**2).mean(axis=0) + np.finfo(float).eps).sum())

    gain = log_misfit(values[:, channel]) - log_misfit(values[:, channel] - pulses)
    return bool(len(rows) * gain < _DEVIATIONS**2)
