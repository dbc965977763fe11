"""A table's rows to runs of consecutive transitions."""

from dataclasses import dataclass

import numpy as np

from mcesid.base.arrays import Bools, Floats, Ints, totals
from mcesid.base.errors import InputError, warn
from mcesid.logs.read.cells import read_flags, read_labels, read_numbers, read_steps
from mcesid.logs.read.keywords import Columns, as_list
from mcesid.logs.read.table import Table
from mcesid.spaces.labels import Label, plain, sort_key
from mcesid.tabular.record import Record


@dataclass(frozen=True)
class _Rows:
    """The rows that can be placed, sorted by episode and then by step."""

    order: Ints  # positions in the table
    episode: Ints
    names: list[Label]
    step: Ints
    follows: Bools  # the row comes straight after the one before it
    unplaced: int

    @property
    def opens(self) -> Bools:
        return np.diff(self.episode, prepend=-1) != 0

    @property
    def closes(self) -> Bools:
        return np.diff(self.episode, append=-1) != 0


def to_record(table: Table, columns: Columns) -> Record:
    for named in columns.named().values():
        for column in named:
            table.locate(column)
    if len(table.frame) == 0:
        raise InputError("The table has no rows. Give one with a row for each observation.")
    for column in (
        *as_list(columns.observation),
        *as_list(columns.episode),
        *as_list(columns.step),
    ):
        if table.column(column).isna().all():
            raise InputError(
                f"Column {table.title(column)!r} is empty. Fill it in, or name another."
            )
    flags = np.zeros(len(table.frame), dtype=bool)
    if columns.terminated is not None:
        flags = read_flags(table, columns.terminated, columns.absent)
    rows = _sort_rows(table, columns, flags)
    if as_list(columns.next_observation):
        return _from_transition_rows(table, columns, rows, flags[rows.order])
    return _from_observation_rows(table, columns, rows, flags[rows.order])


def _episode_codes(table: Table, columns: Columns) -> tuple[Ints, list[Label]]:
    keys = [read_labels(table, column, columns.absent) for column in as_list(columns.episode)]
    if not keys:
        return np.zeros(len(table.frame), dtype=np.int64), [0]
    if len(keys) == 1:
        return keys[0].codes, keys[0].labels
    codes = np.stack([key.codes for key in keys], axis=1)
    distinct, combined = np.unique(codes, axis=0, return_inverse=True)
    names = [
        tuple(key.labels[code] if code >= 0 else None for key, code in zip(keys, row, strict=True))
        for row in distinct.tolist()
    ]
    return np.where((codes >= 0).all(axis=1), combined.ravel(), -1), names


def _sort_rows(table: Table, columns: Columns, flags: Bools) -> _Rows:
    episode, names = _episode_codes(table, columns)
    times, counts_steps = np.arange(len(episode), dtype=np.float64), False
    if columns.step is not None:
        times, counts_steps = read_steps(table, columns.step, columns.absent)
    is_placed = (episode >= 0) & ~np.isnan(times)
    order = np.flatnonzero(is_placed)
    if len(order) == 0:
        raise InputError("No row has both an episode and a step. Check those two columns.")
    order = order[np.lexsort((times[order], episode[order]))]
    episode, times = episode[order], times[order]
    if columns.count is not None:
        episode, names = np.arange(len(order)), table.frame.index[order].tolist()
    elif not as_list(columns.episode) and not flags.all():
        episode = np.cumsum(flags[order]) - flags[order]
        names = list(range(int(episode[-1]) + 1))

    same = episode[1:] == episode[:-1]
    elapsed = np.diff(times)
    if (repeats := np.flatnonzero(same & (elapsed == 0))).size:
        first, second = order[repeats[0]], order[repeats[0] + 1]
        raise InputError(
            f"Step {plain(table.column(columns.step or 0).iloc[second])!r} is repeated in episode "
            f"{names[episode[repeats[0]]]!r}, in {table.place(first)} and {table.place(second)}. "
            "Remove one row, or name the column that tells their episodes apart."
        )
    if counts_steps:
        stride = max(int(np.gcd.reduce(elapsed[same].astype(np.int64))), 1)
        advance = elapsed.astype(np.int64) // stride
    else:
        # A row that cannot be placed may belong to any episode that it lies within.
        advance = 1 + np.abs(np.diff(np.cumsum(~is_placed)[order]))
    clock = np.concatenate([[0], np.cumsum(advance * same)])
    step = clock - np.maximum.accumulate(np.where(np.append(True, ~same), clock, 0))
    follows = np.append(False, same & (advance == 1))
    return _Rows(order, episode, names, step, follows, int((~is_placed).sum()))


def _from_observation_rows(table: Table, columns: Columns, rows: _Rows, flags: Bools) -> Record:
    used = np.zeros(len(table.frame), dtype=bool)
    used[rows.order[~rows.closes]] = True
    states, observed = columns.read_space(table, "state")
    actions, taken = columns.read_space(table, "action", used if used.any() else None)
    observed, taken = observed[rows.order], taken[rows.order]
    is_seen = observed >= 0
    moves = np.append(rows.follows[1:] & is_seen[1:], False) & is_seen & (taken >= 0)
    faults = ~is_seen | ((taken < 0) & ~rows.closes) | (~rows.follows & ~rows.opens)
    _warn_of_splits(max(int(faults.sum()), rows.unplaced), int((~moves & ~rows.closes).sum()))

    firsts = np.flatnonzero(is_seen & ~np.append(False, moves[:-1]))
    lasts = np.flatnonzero(is_seen & ~moves)
    ended = totals(rows.episode, flags, len(rows.names)) > 0
    terminated = ended[rows.episode[lasts]] & rows.closes[lasts]
    reward = None
    if columns.reward is not None:
        reward = read_numbers(table, columns.reward, columns.absent)[rows.order].copy()
        # What a finished episode's last row pays is for the transition that reached it.
        paid = lasts[terminated & (lasts > firsts) & ~np.isnan(reward[lasts])]
        reward[paid - 1] = np.nan_to_num(reward[paid - 1]) + reward[paid]
        reward = _checked_rewards(reward[moves])
    loggers, logger_names = _loggers(table, columns, rows)
    return Record(
        states=states,
        actions=actions,
        source=observed[moves],
        action=taken[moves],
        next=observed[np.flatnonzero(moves) + 1],
        reward=reward,
        lengths=lasts - firsts,
        first_state=observed[firsts],
        first_step=rows.step[firsts],
        episode=rows.episode[firsts],
        terminated=terminated,
        logger=loggers[firsts],
        weight=np.ones(len(firsts)),
        episode_names=rows.names,
        logger_names=logger_names,
        reading=columns.reading(states, actions),
    )


def _from_transition_rows(table: Table, columns: Columns, rows: _Rows, flags: Bools) -> Record:
    states, observed = columns.read_space(table, "state")
    actions, taken = columns.read_space(table, "action")
    source, reached = observed.reshape(2, -1)[:, rows.order]
    taken = taken[rows.order]
    weight = _counts(table, columns)[rows.order]
    is_whole = (source >= 0) & (reached >= 0) & (taken >= 0) & ~np.isnan(weight)
    has_gap = ~rows.follows & ~rows.opens
    faults = max(int((~is_whole | has_gap).sum()), rows.unplaced)
    _warn_of_splits(faults, int((~is_whole).sum()) + rows.unplaced)

    is_kept = is_whole & (weight > 0)
    continues = (
        rows.follows & is_kept & np.append(False, is_kept[:-1] & (reached[:-1] == source[1:]))
    )
    firsts = np.flatnonzero(is_kept & ~continues)
    lasts = np.flatnonzero(is_kept & ~np.append(continues[1:], False))
    episode, names, first_step = rows.episode[firsts], rows.names, rows.step[firsts]
    terminated = (totals(rows.episode, flags, len(names)) > 0)[episode] & rows.closes[lasts]
    if not as_list(columns.episode) and columns.count is None:
        # With no episode column, each unbroken chain of transitions is an episode.
        episode, first_step = np.arange(len(firsts)), np.zeros_like(firsts)
        names = list(range(len(firsts)))
    reward = None
    if columns.reward is not None:
        reward = read_numbers(table, columns.reward, columns.absent)[rows.order]
        reward = _checked_rewards(reward[is_kept])
    loggers, logger_names = _loggers(table, columns, rows)
    return Record(
        states=states,
        actions=actions,
        source=source[is_kept],
        action=taken[is_kept],
        next=reached[is_kept],
        reward=reward,
        lengths=lasts - firsts + 1,
        first_state=source[firsts],
        first_step=first_step,
        episode=episode,
        terminated=terminated,
        logger=loggers[firsts],
        weight=weight[firsts],
        episode_names=names,
        logger_names=logger_names,
        reading=columns.reading(states, actions),
    )


def _counts(table: Table, columns: Columns) -> Floats:
    if columns.count is None:
        return np.ones(len(table.frame))
    counts = read_numbers(table, columns.count, columns.absent)
    if (counts < 0).any():
        position = int((counts < 0).argmax())
        raise InputError(
            f"The count in {table.place(position)} is {counts[position]:g}. It must be 0 or more."
        )
    return counts


def _loggers(table: Table, columns: Columns, rows: _Rows) -> tuple[Ints, list[Label]]:
    """Each row's logging policy. It need be written only once in an episode."""
    if columns.logged_by is None:
        return np.zeros_like(rows.episode), [None]
    cells = read_labels(table, columns.logged_by, columns.absent)
    codes = cells.codes[rows.order]
    by_episode = np.full(len(rows.names), -1)
    by_episode[rows.episode[codes >= 0]] = codes[codes >= 0]
    loggers = by_episode[rows.episode]
    is_bad = (loggers < 0) | ((codes >= 0) & (codes != loggers))
    if is_bad.any():
        index = int(is_bad.argmax())
        raise InputError(
            f"Episode {rows.names[rows.episode[index]]!r} has "
            f"{'no' if loggers[index] < 0 else 'more than one'} logging policy "
            f"({table.place(rows.order[index])}). Name exactly one for each episode; if the policy "
            "changes, add its column to `episode`."
        )
    # Sorted, so that the order of the episodes does not matter.
    ranked = sorted(range(len(cells.labels)), key=lambda code: sort_key(cells.labels[code]))
    return np.argsort(ranked)[loggers], [cells.labels[code] for code in ranked]


def _checked_rewards(rewards: Floats) -> Floats:
    if unknown := int(np.isnan(rewards).sum()):
        warn(f"{unknown:,} transitions have no reward. They are used for the dynamics alone.")
    return rewards


def _warn_of_splits(faults: int, lost: int) -> None:
    if faults:
        warn(
            f"The record was split at {faults:,} empty "
            f"cell{'s or gaps' if faults > 1 else ' or gap'} "
            f"in the steps. No transition is taken across one, which leaves out {lost:,}."
        )
