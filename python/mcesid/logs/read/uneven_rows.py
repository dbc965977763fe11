"""Rows at uneven times, which are either visits or a row for each change."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mcesid.base.arrays import Bools, Floats, Ints, segment_ids, segment_positions
from mcesid.base.checks import require_memory
from mcesid.base.errors import InputError
from mcesid.logs.columns import TypedColumn, all_present
from mcesid.logs.read.keywords import Keywords
from mcesid.logs.read.periods import (
    JITTER,
    MOST_TIME_ERROR,
    TIME_TOLERANCE,
    checked_period,
    in_periods,
)
from mcesid.logs.read.row_order import RowOrder, StepCells
from mcesid.logs.read.step_column import StepColumn, StepKind
from mcesid.logs.read.table import Table
from mcesid.logs.read.typed_columns import read_truncated

_MOST_PERIODS = 100_000  # in one gap
_FEWEST_CHANGES = 30  # that show a log to have a row for each
_BYTES_A_ROW = 300


def _gaps_after(times: Floats, is_last: Bools) -> Floats:
    """To each row's next, with NaN after an episode's last."""
    gaps = np.where(is_last, np.nan, np.diff(times, append=times[-1]))
    if (gaps > _MOST_PERIODS).any():
        raise InputError(
            f"A gap between two rows is {np.nanmax(gaps):,.0f} periods, past the limit of "
            f"{_MOST_PERIODS:,}. Give a longer period."
        )
    return gaps


def _are_regular(gaps: Floats) -> bool:
    """About one period each, with errors that cancel."""
    errors = gaps - 1
    return not (np.abs(errors) > JITTER).any() and abs(errors.sum()) <= MOST_TIME_ERROR * len(gaps)


def _are_changes(changes_nothing: Bools, is_first: Bools) -> bool:
    """Whether no row repeats the one before it, unless to mark the end of an episode's log."""
    is_inner = ~is_first & ~np.roll(is_first, -1)
    if not changes_nothing.any():
        return True
    return not (changes_nothing & is_inner).any() and bool(is_inner.sum() >= _FEWEST_CHANGES)


def _held_rows(times: Floats, is_first: Bools, has_ended: Bools, is_cut_off: Bools) -> Ints:
    """The row in force at the start of each period of each episode.

    A last row holds until the latest time of all, unless it ends the episode or cuts it off. An
    ending is rounded up, and a period that the logs do not see out is left off.
    """
    firsts = np.flatnonzero(is_first)
    lasts = np.flatnonzero(np.roll(is_first, -1))
    episode = is_first.cumsum() - 1
    first_periods = np.ceil(times - times[firsts][episode] - TIME_TOLERANCE)
    followed = np.where(is_cut_off[lasts], times[lasts], times.max()) - times[firsts]
    periods = np.floor(followed + TIME_TOLERANCE)
    periods = np.where(has_ended[lasts], np.minimum(periods, first_periods[lasts]), periods)
    require_memory(
        _BYTES_A_ROW * (periods + 1).sum(), "A row for each period", "Give a longer period."
    )
    # A row holds from its own first period up to that of the next.
    ends = np.roll(first_periods, -1)
    ends[lasts] = np.inf
    lengths = np.minimum(ends, periods[episode] + 1) - first_periods
    return segment_ids(lengths.clip(min=0).astype(np.int64))


def _counted_steps(episode: Ints) -> StepColumn:
    """From 0 in each episode of some sorted rows."""
    lengths = np.bincount(episode)
    steps = segment_positions(lengths)
    return StepColumn(steps, np.ones(len(steps), dtype=bool), StepKind.COUNT)


def _repeats(columns: Sequence[TypedColumn], order: RowOrder) -> Bools:
    """Whether each row has the values of the one before it in its episode."""
    repeats = ~order.is_first
    for column in columns:
        values = column.values[order.positions]
        repeats &= values == np.roll(values, 1)
    return repeats


def rows_in_periods(
    table: Table, keywords: Keywords, order: RowOrder, cells: StepCells
) -> tuple[RowOrder, Floats | None]:
    """The rows to read as steps, and for visits the periods from each to the next."""
    terminated = cells.endings.terminated
    if order.steps is None or (terminated.any() and not keywords.names_episodes):
        raise InputError("period needs the columns of times and episodes. Give step= and episode=.")
    times = in_periods(order.steps, checked_period(keywords.period))
    if keywords.gaps != "held" and _are_regular(np.diff(times)[~order.is_first[1:]]):
        return order, None
    if cells.rewards is not None:
        raise InputError(
            "Rows at uneven times do not show what each period paid. Omit reward=, and state the "
            "reward of a period when you ask a question."
        )
    # A visit with no reading shows nothing.
    shown = np.flatnonzero(
        (all_present(cells.states, len(terminated)) | terminated)[order.positions]
    )
    if not len(shown):
        raise InputError("No row has an observation with no empty cell. Fill those in.")
    order = replace(order, is_absent=np.zeros_like(order.is_absent)).take(shown)
    times = times[shown]
    is_first = order.is_first
    has_ended = terminated[order.positions]
    repeats_state = _repeats(cells.states, order) & ~has_ended
    acts = all_present(cells.actions, len(terminated))[order.positions]
    changes_nothing = repeats_state & (_repeats(cells.actions, order) | ~acts)

    is_held = keywords.gaps == "held"
    if keywords.gaps == "auto":
        if any(column.axis is None and (column.values % 1 > 0).any() for column in cells.states):
            raise InputError(
                'Readings at uneven times may be visits or changes. Say gaps="held" (--gaps) if '
                "each holds until the next, or else give bins=."
            )
        is_held = _are_changes(changes_nothing, is_first)
    if not is_held:
        return order, _gaps_after(times, np.roll(is_first, -1))
    is_cut_off = (changes_nothing | read_truncated(table, keywords)[order.positions]) & ~has_ended
    order = order.take(_held_rows(times, is_first, has_ended, is_cut_off))
    return replace(order, steps=_counted_steps(order.episode)), None
