"""Empty cells that seem to mean "none" or 0, and not an unknown value."""

import numpy as np

from mcesid.base.arrays import AnyArray, Bools, Floats, totals
from mcesid.base.errors import InputError
from mcesid.logs.episodes import Episodes
from mcesid.logs.read.keywords import Keywords

_LEAST_STEPS = 10  # with an empty cell, for a pattern to show


def _ambiguous_blanks(name: object, symptom: str, usual: str) -> InputError:
    return InputError(
        f"Column {name!r} {symptom}, so an empty cell may mean {usual}. If it does, write that in. "
        f"If it means unknown, say missing={{{name!r}: ''}} (--missing {name}=)."
    )


def _has_one_value(values: AnyArray, is_present: Bools, counts: Floats) -> bool:
    filled = values[is_present]
    return bool(counts[~is_present].sum() >= _LEAST_STEPS and len(filled) and not np.ptp(filled))


def _is_mostly_empty(is_present: Bools, counts: Floats) -> bool:
    return bool(counts[~is_present].sum() > max(counts[is_present].sum(), _LEAST_STEPS))


def _has_blank_step(episodes: Episodes, is_present: Bools) -> bool:
    """A segment's last row often begins no step. This needs no array of the steps."""
    is_blank = ~is_present
    is_blank[episodes.last_rows[~episodes.is_open]] = False
    return bool(is_blank.any())


def require_meant_blanks(episodes: Episodes, keywords: Keywords, settled: set[str]) -> None:
    """`settled` has the roles of the columns that `missing` names."""
    for role, group in (("observation", episodes.observations), ("action", episodes.actions)):
        if role in settled:
            continue
        for column in group.columns:
            if not _has_blank_step(episodes, column.is_present):
                continue
            of_steps = column.take(episodes.departures)
            if _has_one_value(of_steps.values, of_steps.is_present, episodes.count):
                raise _ambiguous_blanks(
                    column.name, "has only one value, and empty cells", "a second value"
                )
            if role == "action" and _is_mostly_empty(of_steps.is_present, episodes.count):
                raise _ambiguous_blanks(column.name, "is mostly empty", "doing nothing")
    if episodes.reward is not None and episodes.final_step is None and "reward" not in settled:
        _require_meant_rewards(episodes, episodes.reward, keywords.reward)


def _require_meant_rewards(episodes: Episodes, by_row: Floats, name: object) -> None:
    if not _has_blank_step(episodes, ~np.isnan(by_row)):
        return
    rewards = by_row[episodes.departures]
    counts = episodes.count
    is_present = ~np.isnan(rewards)
    if (rewards == 0).any() or not is_present.any():
        return
    if _is_mostly_empty(is_present, counts) or _has_one_value(rewards, is_present, counts):
        raise _ambiguous_blanks(name, "has many empty cells and no 0", "0")
    for column in episodes.actions.columns:
        if column.axis is not None:
            codes = column.values[episodes.departures] + 1
            is_unpaid = totals(codes, counts * is_present, 0) == 0
            if (totals(codes, counts, 0) * is_unpaid)[1:].max(initial=0) >= _LEAST_STEPS:
                raise _ambiguous_blanks(
                    name, f"is always empty for some value of {column.name!r}", "0"
                )
