"""A whole table to Episodes."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from mcesid.base.arrays import Bools, Floats, Ints
from mcesid.base.errors import InputError, listing
from mcesid.logs.columns import all_present, combinations
from mcesid.logs.episodes import Episodes
from mcesid.logs.read.blanks import require_meant_blanks
from mcesid.logs.read.builder import EpisodeBuilder
from mcesid.logs.read.cells import read_names, read_numbers
from mcesid.logs.read.clock import find_clock
from mcesid.logs.read.endings import read_endings, require_outcomes_of_endings
from mcesid.logs.read.final_outcomes import with_final_outcome
from mcesid.logs.read.keywords import Keywords, as_list
from mcesid.logs.read.periods import checked_period, logged_period, stated_period
from mcesid.logs.read.places import place_text
from mcesid.logs.read.roles import (
    code_uses,
    require_codes_of_one_column,
    require_distinct_roles,
    require_time_order,
)
from mcesid.logs.read.row_flags import RowFlag, SortedRows, has
from mcesid.logs.read.row_order import RowOrder, StepCells
from mcesid.logs.read.rules import EpisodeRules, RowRoles, with_final_reward
from mcesid.logs.read.sampling_interval import Intervals, SamplingInterval
from mcesid.logs.read.shapes import check_shape
from mcesid.logs.read.step_column import (
    read_steps,
    require_no_reshuffling,
    require_ordered_ties,
    require_unpacked_dates,
)
from mcesid.logs.read.suspect_values import require_distinct_spellings
from mcesid.logs.read.table import Table
from mcesid.logs.read.typed_columns import read_counts, read_rewards, read_role, read_truncated
from mcesid.logs.read.uneven_rows import rows_in_periods
from mcesid.logs.read.weights import of_episodes, with_weights
from mcesid.logs.segments import effective_weights
from mcesid.spaces.labels import Label, identity, plain


def to_episodes(table: Table, stated: Keywords) -> Episodes:
    keywords = stated.with_default_columns(table)
    _require_columns(table, keywords)
    table = replace(table, missing=keywords.missing_by_position(table))
    require_distinct_roles(table, keywords)
    require_codes_of_one_column(code_uses(table, keywords))
    row_keywords = _for_rows(keywords)
    cells = StepCells(
        read_role(table, row_keywords, "state"),
        read_role(table, row_keywords, "action"),
        read_rewards(table, row_keywords),
        read_endings(table, row_keywords),
    )
    check_shape(table, row_keywords, cells.states)
    is_blank = cells.is_blank()
    order = _without_padding(_sort_rows(table, keywords, is_blank), is_blank)
    elapsed = None
    if keywords.period is not None:
        order, elapsed = rows_in_periods(table, keywords, order, cells)
    rules, steps_to_next = _rules_for(table, row_keywords, order, cells)
    builder = EpisodeBuilder(
        table, row_keywords, order.positions, cells.states, cells.actions, rules
    )

    roles = builder.roles
    opens_episode = has(rules.flags, RowFlag.FIRST)
    if not row_keywords.names_episodes:
        opens_episode |= roles.opens_episode
    episode, episode_names = _number_episodes(table, row_keywords, order, opens_episode)
    step = _step_in_episode(steps_to_next, opens_episode)
    reward = None
    pays_endings = False
    if cells.rewards is not None:
        reward = cells.rewards[order.positions]
        pays_endings = bool(np.nan_to_num(reward[roles.is_end]).any())
        _pay_endings_on_arrival(reward, row_keywords, roles)
    period = None
    if keywords.period is not None:
        period = stated_period(checked_period(keywords.period))
    elif order.steps is not None:
        period = logged_period(order.steps, (steps_to_next == 1) & ~np.roll(opens_episode, -1))
    del steps_to_next, cells  # on long logs, what follows is the peak of memory
    clock = None
    step_columns = as_list(row_keywords.step)
    if order.steps is not None and len(step_columns) == 1:
        clock = find_clock(table.title(step_columns[0]), order.steps, step, roles.is_kept)
    episodes = builder.build(
        is_kept=roles.is_kept,
        continues=roles.continues & np.roll(roles.is_kept, -1),
        reward=reward,
        episode=episode,
        episode_names=episode_names,
        step=step,
    )
    if elapsed is not None:
        episodes = episodes.with_elapsed(elapsed[roles.is_kept])
    episodes = with_final_outcome(episodes, row_keywords)
    if pays_endings and episodes.final_step is None:
        episodes = episodes.without_last_rewards()  # those may lack what an ending would pay
    require_meant_blanks(episodes, row_keywords, row_keywords.settled_roles(table))
    episodes = _weighted(episodes, table, keywords, order, episode)
    reading = stated.reading(episodes.observations, episodes.actions, builder.by_action)
    return replace(episodes, clock=clock, period=period, reading=reading)


def _for_rows(keywords: Keywords) -> Keywords:
    """As the rules take them. Whole episodes are weighted afterward, and periods beforehand."""
    count = None if keywords.counts_episodes else keywords.weight_column
    keywords = replace(keywords, count=count, weights=None)
    if keywords.period is None:
        return keywords
    return replace(keywords, period=None, gaps="join", ending="state")


def _weighted(
    episodes: Episodes, table: Table, keywords: Keywords, order: RowOrder, episode: Ints
) -> Episodes:
    """`episode` is that of each sorted row."""
    if keywords.weight_column is None:
        return episodes
    if not keywords.counts_episodes:
        if keywords.weights is None:
            return episodes
        return replace(episodes, weight=effective_weights(episodes.weight))
    cells = read_numbers(table, keywords.weight_column)[order.positions]
    weights = np.zeros(episode.max() + 1)
    describe_row = partial(_describe_row, table, keywords, order)
    weights[episode] = of_episodes(cells, episode, keywords.weight_noun, describe_row)
    return with_weights(episodes, weights[episodes.episode], keywords.weights is None)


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


def _read_episodes(table: Table, keywords: Keywords) -> tuple[Ints, list[Label]]:
    """Each row's episode, or -1, and the episodes' names."""
    columns = as_list(keywords.episode)
    if not columns:
        return np.zeros(len(table.frame), dtype=np.int64), [0]
    keys = [read_names(table, column) for column in columns]
    for column, key in zip(columns, keys, strict=True):
        if not keywords.is_categorical(table, column):
            require_distinct_spellings(table.title(column), key.labels, are_ids=True)
    if len(keys) == 1:
        return keys[0].codes, keys[0].labels
    examples, episode = combinations([key.codes for key in keys])
    name_parts = []
    for key in keys:
        name_parts.append([key.labels[code] for code in key.codes[examples].tolist()])
    return episode, list(zip(*name_parts, strict=True))


def _sort_rows(table: Table, keywords: Keywords, is_blank: Bools) -> RowOrder:
    episode, episode_names = _read_episodes(table, keywords)
    is_placed = episode >= 0
    steps = None
    step_columns = as_list(keywords.step)
    if step_columns:
        steps = read_steps(table, step_columns, keywords.step_format)
        is_placed &= steps.is_present
        if keywords.gaps == "auto":
            require_unpacked_dates(steps, table.title(step_columns[0]))
    require_time_order(table, keywords, episode)
    is_lost = ~is_placed & ~is_blank
    if is_lost.any():
        row = int(is_lost.argmax())
        role = "episode" if episode[row] < 0 else "step"
        titles = listing(map(table.title, keywords.named()[role]))
        raise InputError(
            f"The {role} in column {titles} is empty in {table.describe_row(row)}, so that row "
            "cannot be placed. Fill it in, or remove the row."
        )
    positions = np.flatnonzero(is_placed)
    if len(positions) == 0:
        raise InputError("No row has both an episode and a step. Check those two columns.")

    positions = positions[np.argsort(episode[positions], kind="stable")]
    episode = episode[positions]
    if steps is not None:
        steps = steps.take(positions)
        if steps.goes_back(episode):
            if steps.is_guessed and not (steps.is_numeric and keywords.period is not None):
                require_no_reshuffling(steps, episode, table.title(step_columns[0]))
            by_step = np.lexsort((steps.values, episode))
            positions = positions[by_step]
            steps = steps.take(by_step)
            require_ordered_ties(steps, episode, table.title(step_columns[0]))

    return RowOrder(positions, episode, episode_names, steps, np.zeros(len(positions), dtype=bool))


def _without_padding(order: RowOrder, is_blank: Bools) -> RowOrder:
    """Blank rows after an episode's last filled one are padding, as from a wide table.

    Other blank rows are then padding too. Otherwise they are steps of which nothing is known.
    """
    is_blank = is_blank[order.positions]
    if is_blank.all() or not is_blank.any():
        return order
    rows = np.arange(len(is_blank))
    last_filled = np.full(len(order.episode_names), -1)
    last_filled[order.episode[~is_blank]] = rows[~is_blank]
    is_within = rows <= last_filled[order.episode]
    return order if is_within.all() else replace(order, is_absent=is_blank).take(rows[is_within])


def _describe_row(table: Table, keywords: Keywords, order: RowOrder, row: int) -> str:
    position = int(order.positions[row])
    episode = [order.episode_names[order.episode[row]]] if keywords.names_episodes else []
    step_cells = [table.column(column).iloc[position] for column in as_list(keywords.step)]
    step = [identity(plain(cell)) for cell in step_cells]
    return place_text(episode, step, table.describe_row(position))


def _rules_for(
    table: Table, keywords: Keywords, order: RowOrder, cells: StepCells
) -> tuple[EpisodeRules, Ints]:
    """The rules for the sorted rows, and how many steps lie between each row and the next."""
    positions = order.positions
    states = cells.states
    row_count = len(table.frame)
    is_first = order.is_first
    endings = cells.endings.take(positions)
    require_outcomes_of_endings(table, keywords, endings, is_first)
    terminated = endings.terminated
    truncated = read_truncated(table, keywords)[positions]
    counts = read_counts(table, keywords)
    has_state = all_present(states, len(states[0].values))
    if counts is not None:
        counts = counts[positions]
    # Any next states follow the table's rows.
    next_rows = slice(row_count if keywords.has_whole_transitions else 0, None)
    compared_states = states if keywords.has_whole_transitions or terminated.any() else []
    next_states = states if keywords.has_whole_transitions else []
    endings_by_episode = np.bincount(order.episode[terminated], minlength=len(order.episode_names))
    flags = SortedRows(
        is_first=is_first,
        terminated=terminated,
        is_ending_unknown=endings.is_unknown,
        in_terminated_episode=(endings_by_episode > 0)[order.episode],
        truncated=truncated,
        states=[column.values[positions] for column in compared_states],
        next_states=[column.values[next_rows][positions] for column in next_states],
        has_state=has_state[positions],
        has_action=all_present(cells.actions, row_count)[positions],
        counts=counts,
    ).flags(keywords.names_episodes)

    if counts is None:
        counts = np.broadcast_to(1.0, len(positions))
    describe_row = partial(_describe_row, table, keywords, order)
    if order.steps is None:
        steps_to_next = np.ones(len(positions), dtype=np.int64)
    else:
        intervals = Intervals.after(order.steps, flags, keywords)
        sampling = SamplingInterval.of(intervals, counts, order.steps.kind, keywords, describe_row)
        steps_to_next = sampling.steps_in(intervals)
    precedes_gap = steps_to_next > 1
    if order.is_absent.any():
        precedes_gap |= np.roll(order.is_absent, -1)
        counts = counts * ~order.is_absent
    rules = EpisodeRules(
        keywords=keywords,
        flags=flags,
        next_flags=np.roll(flags, -1),
        precedes_gap=precedes_gap,
        has_next_state=has_state[next_rows][positions],
        counts=counts,
        describe_row=describe_row,
    )
    return rules, steps_to_next


def _number_episodes(
    table: Table, keywords: Keywords, order: RowOrder, opens_episode: Bools
) -> tuple[Ints, Sequence[Label]]:
    """Each sorted row's episode, and the episodes' names."""
    if keywords.names_episodes:
        return order.episode, order.episode_names
    if keywords.count is not None:  # each row of a table of counts is named by its line
        return np.arange(len(order.positions)), table.frame.index[order.positions].tolist()
    return np.cumsum(opens_episode) - 1, range(int(opens_episode.sum()))


def _step_in_episode(steps_to_next: Ints, opens_episode: Bools) -> Ints:
    step = np.cumsum(steps_to_next)
    step -= steps_to_next  # now counted from the first row of all
    episode_start = np.where(opens_episode, step, 0)
    np.maximum.accumulate(episode_start, out=episode_start)
    step -= episode_start
    return step


def _pay_endings_on_arrival(reward: Floats, keywords: Keywords, roles: RowRoles) -> None:
    if not keywords.has_whole_transitions:
        arriving = np.flatnonzero(roles.arrives_at_end)
        reward[arriving] = with_final_reward(reward[arriving], reward[arriving + 1])
    reward[roles.is_end] = np.nan
