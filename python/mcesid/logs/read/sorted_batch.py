"""A batch of rows in order of episode and step, and the rows that other batches may join."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from mcesid.base.arrays import AnyArray, Bools, Ints
from mcesid.base.errors import InputError
from mcesid.logs.groups import GROUPS
from mcesid.logs.read.cells import Cells, read_names
from mcesid.logs.read.keywords import Keywords, as_list
from mcesid.logs.read.partition_counts import group_rows
from mcesid.logs.read.roles import require_time_order
from mcesid.logs.read.step_column import StepColumn, StepKind, read_steps, require_unpacked_dates
from mcesid.logs.read.table import Column, Table
from mcesid.spaces.space import Axis

# A row's pattern depends on the row before it and the two after. In an episode that batches share,
# the rows that lack such neighbours are deferred. They are set aside, with the neighbours that they
# have, as boundary rows.
_ROWS_BEFORE = 1
_ROWS_AFTER = 2
_BOUNDARY_ROWS = _ROWS_BEFORE + _ROWS_AFTER  # at each end


@dataclass(frozen=True)
class SortedBatch:
    """Rows in order of episode and step."""

    table: Table
    episode: Ints
    group: Ints  # of episodes, which is the same in every batch
    is_first: Bools
    steps: StepColumn | None
    carried: dict[str, AnyArray]  # further columns, sorted with the rows


def sort_batch(
    table: Table, keywords: Keywords, episode_keys: list[Cells], carried: dict[str, AnyArray]
) -> SortedBatch:
    if not episode_keys:
        episode = np.zeros(len(table.frame), dtype=np.int64)
    elif len(episode_keys) == 1:
        episode = episode_keys[0].codes
    else:
        _, episode = group_rows([key.codes for key in episode_keys])
    group = _groups_of(episode_keys, len(episode))
    steps = _read_steps(table, keywords)
    require_time_order(table, keywords, episode)
    if not _is_sorted(episode, steps):
        order = np.lexsort([episode] if steps is None else [steps.values, episode])
        table = replace(table, frame=table.frame.take(order).reset_index(drop=True))
        episode = episode[order]
        group = group[order]
        steps = None if steps is None else steps.take(order)
        carried = {name: values[order] for name, values in carried.items()}
    if keywords.logged_by is not None:
        table = _fill_within_episodes(table, int(keywords.logged_by), episode)
    is_first = np.diff(episode, prepend=-1) != 0
    return SortedBatch(table, is_first.cumsum() - 1, group, is_first, steps, carried)


def _require_filled(table: Table, column: Column, is_filled: Bools) -> None:
    if not is_filled.all():
        raise InputError(
            f"Column {table.title(column)!r} has an empty cell, so that row cannot be "
            "placed. Fill it in, or use read_logs."
        )


def read_episode_keys(table: Table, keywords: Keywords) -> list[Cells]:
    keys = []
    for column in as_list(keywords.episode):
        key = read_names(table, column)
        _require_filled(table, column, key.codes >= 0)
        keys.append(key)
    return keys


def _read_steps(table: Table, keywords: Keywords) -> StepColumn | None:
    columns = as_list(keywords.step)
    if not columns:
        return None
    steps = read_steps(table, columns, keywords.step_format)
    _require_filled(table, columns[0], steps.is_present)
    if steps.is_guessed and steps.kind == StepKind.DATE:
        raise InputError(
            f"Partitions must agree on the dates in column {table.title(columns[0])!r}. Give "
            "their format as step_format=."
        )
    if steps.kind == StepKind.ORDER and keywords.gaps != "join":
        raise InputError(
            "Gaps in these step columns cannot be measured by parts. Give step_format=, or say "
            'gaps="join" (--gaps) to count each row as a step.'
        )
    if keywords.gaps == "auto":
        require_unpacked_dates(steps, table.title(columns[0]))
    return steps


def _groups_of(episode_keys: list[Cells], rows: int) -> Ints:
    """By a hash of each episode's name."""
    hashes = np.zeros(rows, dtype=np.uint64)
    for key in episode_keys:
        names = Axis(key.labels).values
        names = names.astype(np.float64) if names.dtype.kind in "iuf" else names.astype(str)
        name_hashes = pd.util.hash_pandas_object(pd.Index(names)).to_numpy()
        hashes <<= 1  # so that the order of the columns matters
        hashes += name_hashes[key.codes]
    return (hashes % GROUPS).astype(np.int8)


def may_be_shared(episode_key: Cells, episode_bounds: AnyArray) -> Bools:
    """For each row. An episode outside every other batch's range of names is whole."""
    names = Axis(episode_key.labels).values
    ranges_begun = episode_bounds[:, 0].searchsorted(names, "right")
    ranges_ended = episode_bounds[:, 1].searchsorted(names, "left")
    return (ranges_begun - ranges_ended > 1)[episode_key.codes]


def find_boundaries(batch: SortedBatch) -> tuple[Bools, Ints]:
    """Whether each row is deferred, and the boundary rows."""
    is_shared = batch.carried["is_shared"]
    episode_starts = np.flatnonzero(batch.is_first)
    episode_sizes = np.bincount(batch.episode)
    rows_before = np.arange(len(batch.episode)) - episode_starts[batch.episode]
    rows_after = episode_sizes[batch.episode] - 1 - rows_before
    is_deferred = is_shared & ((rows_before < _ROWS_BEFORE) | (rows_after < _ROWS_AFTER))
    is_boundary = is_shared & (np.minimum(rows_before, rows_after) < _BOUNDARY_ROWS)
    return is_deferred, np.flatnonzero(is_boundary)


def _is_sorted(episode: Ints, steps: StepColumn | None) -> bool:
    if (episode[1:] < episode[:-1]).any():
        return False
    return steps is None or not steps.goes_back(episode)


def _fill_within_episodes(table: Table, position: int, episode: Ints) -> Table:
    """With each empty cell of a column given its episode's first value."""
    cells = table.column(position)
    filled = cells.fillna(cells.groupby(episode).transform("first"))
    frame = table.frame.copy(deep=False)
    frame.isetitem(position, filled)  # type: ignore[arg-type]
    return replace(table, frame=frame)
