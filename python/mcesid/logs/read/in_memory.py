"""A whole table to Episodes."""

from collections.abc import Sequence

import numpy as np

from mcesid.base.arrays import Bools, Ints
from mcesid.base.errors import InputError, warn
from mcesid.logs.columns import combinations
from mcesid.logs.episodes import Episodes
from mcesid.logs.read.assembly import Assembly, is_present, place_text, read_counts, read_flagged
from mcesid.logs.read.cadence import Cadence, elapsed_after
from mcesid.logs.read.cells import read_names, read_numbers, warn_of_lookalikes
from mcesid.logs.read.keywords import Keywords, as_list
from mcesid.logs.read.rules import Mark, Rules, SortedRows, has, with_final_reward
from mcesid.logs.read.shapes import check_shape
from mcesid.logs.read.steps import Steps, doubt_a_reshuffle, read_steps
from mcesid.logs.read.table import Table
from mcesid.logs.read.typed_columns import read_role
from mcesid.spaces.labels import Label, identity, plain


def to_episodes(table: Table, keywords: Keywords) -> Episodes:
    _require_columns(table, keywords)
    size, named = len(table.frame), keywords.names_episodes
    order, episode, names, steps, is_hole = _sorted(table, keywords)

    def place(row: int) -> str:
        position = int(order[row])
        cells = [table.column(column).iloc[position] for column in as_list(keywords.step)]
        step = [identity(plain(cell)) for cell in cells]
        return place_text([names[episode[row]]] * named, step, table.place(position))

    states, actions = (read_role(table, keywords, role) for role in ("state", "action"))
    check_shape(table, keywords, states)
    has_state = is_present(states, len(states[0].values))
    flagged, truncated = (own[order] for own in read_flagged(table, keywords))
    counts = None if (counted := read_counts(table, keywords)) is None else counted[order]
    is_whole = keywords.has_whole_transitions
    marks = SortedRows(
        is_first=np.diff(episode, prepend=-1) != 0,
        flagged=flagged,
        in_flagged_episode=(np.bincount(episode[flagged], minlength=len(names)) > 0)[episode],
        truncated=truncated,
        states=[own.values[order] for own in states if is_whole or flagged.any()],
        next_states=[own.values[order + size] for own in states if is_whole],
        has_state=has_state[order],
        has_action=is_present(actions, size)[order],
        counts=counts,
    ).marks(named)
    counts = np.broadcast_to(1.0, len(order)) if counts is None else counts

    advance = np.ones(len(order), dtype=np.int64)
    if steps is not None:
        elapsed = elapsed_after(steps, marks, keywords)
        advance = Cadence.of(elapsed, counts, steps.kind, keywords, place).advance(elapsed)
    advance += is_hole
    has_next_state = has_state[order + size * is_whole]
    rules = Rules(keywords, marks, np.roll(marks, -1), advance > 1, has_next_state, counts, place)
    assembly = Assembly(table, keywords, order, states, actions, rules)

    verdicts = assembly.verdicts
    continues = verdicts.continues & np.roll(verdicts.is_kept, -1)
    opens = has(marks, Mark.FIRST) if named else verdicts.opens | has(marks, Mark.FIRST)
    owner, owner_names = (episode, names) if named else _unnamed(table, keywords, order, opens)
    clock = np.subtract(np.cumsum(advance), advance, out=advance)
    clock -= np.maximum.accumulate(clock * opens)
    reward = None
    if keywords.reward is not None:
        reward = read_numbers(table, keywords.reward, keywords.absent)[order]
        arriving = np.flatnonzero(verdicts.arrives_at_end & (not is_whole))
        reward[arriving] = with_final_reward(reward[arriving], reward[arriving + 1])
        reward[verdicts.is_end] = np.nan
    return assembly.episodes(
        is_kept=verdicts.is_kept,
        continues=continues,
        reward=reward,
        episode=owner,
        episode_names=owner_names,
        step=clock,
    )


def _require_columns(table: Table, keywords: Keywords) -> None:
    named = keywords.named()
    for columns in named.values():
        for column in columns:
            table.locate(column)
    if len(table.frame) == 0:
        raise InputError("The table has no rows. Give one with a row for each observation.")
    for column in (*named["observation"], *named["episode"], *named["step"]):
        if table.column(column).isna().all():
            raise InputError(
                f"Column {table.title(column)!r} is empty. Fill it in, or name another."
            )


def _episode_codes(table: Table, keywords: Keywords) -> tuple[Ints, list[Label]]:
    columns = as_list(keywords.episode)
    keys = [read_names(table, column, keywords.absent) for column in columns]
    for column, cells in zip(columns, keys, strict=True):
        warn_of_lookalikes(cells, table.title(column))
    if not keys:
        return np.zeros(len(table.frame), dtype=np.int64), [0]
    if len(keys) == 1:
        return keys[0].codes, keys[0].labels
    examples, codes = combinations([key.codes for key in keys])
    parts = ([key.labels[code] for code in key.codes[examples].tolist()] for key in keys)
    return codes, list(zip(*parts, strict=True))


def _sorted(
    table: Table, keywords: Keywords
) -> tuple[Ints, Ints, list[Label], Steps | None, Bools]:
    """The rows that can be placed, by episode and step, and which precede one that cannot."""
    (episode, names), steps = _episode_codes(table, keywords), None
    is_placed, columns = episode >= 0, as_list(keywords.step)
    if columns:
        steps = read_steps(table, columns, keywords.absent, keywords.step_format)
        is_placed &= steps.is_present
    order = np.flatnonzero(is_placed)
    if len(order) == 0:
        raise InputError("No row has both an episode and a step. Check those two columns.")
    order = order[np.argsort(episode[order], kind="stable")]
    episode = episode[order]
    if steps is not None:
        steps = steps.take(order)
        if ((steps.values[1:] < steps.values[:-1]) & (episode[1:] == episode[:-1])).any():
            if steps.is_guessed:
                doubt_a_reshuffle(steps, episode, table.title(columns[0]))
            by_step = np.lexsort((steps.values, episode))
            order, steps = order[by_step], steps.take(by_step)
    is_hole = np.zeros(len(order), dtype=bool)
    if unplaced := len(is_placed) - len(order):
        warn(
            f"The record was split at {unplaced:,} row{'s' * (unplaced > 1)} with no episode or "
            f"step, the first in {table.place(int(is_placed.argmin()))}. Fill them in."
        )
        # Such a row may belong to any episode that it lies within, unless the steps count on.
        is_hole[:-1] = np.diff(np.cumsum(~is_placed)[order]) != 0
        is_hole &= steps is None or steps.kind != "count"
    return order, episode, names, steps, is_hole


def _unnamed(
    table: Table, keywords: Keywords, order: Ints, opens: Bools
) -> tuple[Ints, Sequence[Label]]:
    """With no episode column, episodes are numbered; the rows of a table of counts keep theirs."""
    if keywords.count is not None:
        return np.arange(len(order)), table.frame.index[order].tolist()
    return np.cumsum(opens) - 1, range(int(opens.sum()))
