"""`reduce_logs`: logs larger than memory, as counts of their distinct transitions."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from mcesid.api.logs import Logs
from mcesid.base.arrays import AnyArray, ratio
from mcesid.base.errors import InputError, warn
from mcesid.logs.read.encoding import binned
from mcesid.logs.read.in_memory import to_record
from mcesid.logs.read.keywords import Columns, as_list
from mcesid.logs.read.partitions import partitions_of
from mcesid.logs.read.table import Table
from mcesid.logs.read.tallies import Roles, added, tally_batch, tally_ends

_SEVERAL_COLUMNS = "observation", "action", "episode", "next_observation"


def _roles(columns: Columns, header: Table) -> Roles:
    sources = {
        f"{role} {index}" if role in _SEVERAL_COLUMNS else role: str(header.column(column).name)
        for role, named in columns.named().items()
        for index, column in enumerate(named)
    }
    edges = {}
    for position, bins in columns.bins_by_position(header).items():
        source = str(header.frame.columns[position])
        if isinstance(bins, Integral):
            raise InputError(
                f"Partitions must agree on the bins of {source!r}. Give their edges, not a count."
            )
        for name in (name for name in sources if sources[name] == source):
            edges[name] = edges[f"next_{name}"] = np.asarray(
                binned(source, np.zeros(0), bins).edges
            )
    return Roles(sources, edges, columns.absent)


def _episode_ranges(_: int, frames: Iterable[pd.DataFrame]) -> list[tuple[Any, Any]]:
    keys = (np.asarray(frame.iloc[:, 0].dropna()) for frame in frames)
    return [(own.min(), own.max()) for own in keys if len(own)]


def _reduce(
    roles: Roles, bounds: AnyArray | None, _: int, frames: Iterable[pd.DataFrame]
) -> tuple[list[pd.DataFrame], list[pd.DataFrame]]:
    tallies: list[pd.DataFrame] = []
    ends = []
    for frame in filter(len, frames):
        rows, is_shared = roles.prepare(frame), np.ones(len(frame), dtype=bool)
        if bounds is not None:
            codes, keys = pd.factorize(np.asarray(rows["episode 0"]))
            is_shared = (
                bounds[:, 0].searchsorted(keys, "right") - bounds[:, 1].searchsorted(keys) > 1
            )[codes]
        tally, own_ends = tally_batch(rows, roles, is_shared)
        tallies = _with(tallies, [tally])
        ends.append(own_ends)
    return tallies, ends


def _with(tallies: list[pd.DataFrame], more: list[pd.DataFrame]) -> list[pd.DataFrame]:
    """Adds them up whenever the newer ones outweigh the first, so that the work stays linear."""
    tallies = tallies + more
    return [added(tallies)] if tallies and sum(map(len, tallies[1:])) > len(tallies[0]) else tallies


def _without_gaps(table: pd.DataFrame) -> pd.DataFrame:
    gaps = table.pop("gap").to_numpy()
    if (gaps > 0).all() and len(gaps) and (is_gap := gaps != np.gcd.reduce(gaps)).any():
        warn(
            f"The record was split at {table['count'][is_gap].sum():,.0f} gaps in the steps. No "
            "transition is taken across one."
        )
        table = table[~is_gap]
    return added([table])


def reduce_logs(source: Any, *, client: Any = None, **columns: Any) -> Logs:
    """Logs from a Parquet dataset or a Dask frame, counted partition by partition.

    The keywords are those of `Logs.from_frame`. Episodes may span partitions. The result keeps the
    counts of transitions, and where episodes begin and end, but not the episodes themselves.
    """
    given, partitions = Columns(**columns), partitions_of(source)
    roles = _roles(given, Table(pd.DataFrame(columns=partitions.names)))
    bounds = None
    if as_list(given.episode):
        # An episode outside every other batch's range of names is whole, and needs no joining.
        ranges = partitions.map(_episode_ranges, [roles.sources["episode 0"]], client)
        bounds = np.sort(np.array([pair for own in ranges for pair in own]).reshape(-1, 2), axis=0)
    tallies: list[pd.DataFrame] = []
    ends = []
    for own_tallies, own_ends in partitions.map(
        partial(_reduce, roles, bounds), list(dict.fromkeys(roles.sources.values())), client
    ):
        tallies = _with(tallies, own_tallies)
        ends += own_ends
    if any(map(len, ends)):
        tallies.append(tally_ends(ends, roles))
    if not any(map(len, tallies)):
        raise InputError(
            "The data holds no transition. Check the path, and the episode and step columns."
        )
    table = _without_gaps(added(tallies))
    table["reward"] = ratio(table["paid"], table["rewarded"], np.nan)

    observed = roles.named("observation")
    counted = replace(
        given,
        observation=observed,
        next_observation=[f"next_{name}" for name in observed],
        action=roles.named("action"),
        episode=None,
        step=None,
        reward=None if given.reward is None else "reward",
        logged_by=None if given.logged_by is None else "logged_by",
        terminated="terminated",
        count="count",
        bins={name: edges for name, edges in roles.edges.items() if not name.startswith("next_")}
        or None,
    )
    record = to_record(Table(table), counted)
    states, actions = (
        replace(space, names=tuple(roles.sources[name] for name in space.names))
        for space in (record.states, record.actions)
    )
    opens = table["opens"].to_numpy()[np.array(record.episode_names)[record.episode]]
    return Logs(
        replace(
            record,
            states=states,
            actions=actions,
            first_step=1 - opens,
            is_tallied=True,
            reading=given.reading(states, actions),
        )
    )
