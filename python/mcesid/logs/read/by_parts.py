"""Logs larger than memory to Episodes whose runs are their distinct steps, with counts."""

import itertools
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from mcesid.base.arrays import AnyArray, ratio
from mcesid.base.errors import InputError
from mcesid.logs.episodes import Episodes
from mcesid.logs.read.assembly import Assembly, is_present, place_text
from mcesid.logs.read.cadence import Cadence
from mcesid.logs.read.cells import read_names
from mcesid.logs.read.keywords import Keywords, as_list
from mcesid.logs.read.partitions import partitions_of
from mcesid.logs.read.rules import Mark, Rules, has
from mcesid.logs.read.table import Table
from mcesid.logs.read.tallies import REWARD_TOTALS, Tallier, Tally, added
from mcesid.logs.read.typed_columns import read_role
from mcesid.spaces.bins import edges_of
from mcesid.spaces.labels import Label
from mcesid.spaces.space import Axis


def _by_position(keywords: Keywords, header: Table) -> tuple[list[int], Keywords]:
    """The columns that are needed, the episode's first, and the keywords that name them there."""
    if as_list(keywords.covariates):
        raise InputError(
            "Rows with covariates do not reduce to counts. List them in observation=, or use "
            "read_logs."
        )
    if (
        len(as_list(keywords.step)) > 1
        and keywords.step_format is None
        and keywords.gaps == "split"
    ):
        raise InputError("Gaps in several step columns cannot be measured. Give step_format=.")
    named = {role: list(map(header.locate, own)) for role, own in keywords.named().items()}
    needed = list(dict.fromkeys(itertools.chain(named["episode"], *named.values())))
    edges = {}
    for position, bins in keywords.bins_by_position(header).items():
        if isinstance(bins, Integral):
            raise InputError(
                f"Partitions must agree on the bins of {header.title(position)!r}. Give their "
                "edges, not a count."
            )
        edges[needed.index(position)] = edges_of(header.title(position), np.zeros(0), bins)
    named["categorical"] = keywords.categorical_positions(header)
    changes = {role: list(map(needed.index, own)) for role, own in named.items() if own}
    single: dict[str, Any] = {
        role: own[0] if len(own) == 1 else own for role, own in changes.items()
    }
    return needed, replace(keywords, **single, bins=edges or None)


def _episode_ranges(missing: list[Label], frames: Iterable[pd.DataFrame]) -> list[AnyArray]:
    names = (
        Axis(read_names(Table(own.set_axis([""], axis=1)), 0, missing).labels) for own in frames
    )
    return [np.sort(own.values)[[0, -1]] for own in names if len(own)]


def _with(tallies: list[Tally], more: list[Tally]) -> list[Tally]:
    """Adds them up whenever the newer ones outweigh the first, so that the work stays linear."""
    tallies = tallies + more
    is_due = tallies and sum(len(own.rows) for own in tallies[1:]) > len(tallies[0].rows)
    return [_sum(tallies)] if is_due else tallies


def _sum(tallies: list[Tally]) -> Tally:
    return Tally(
        added([own.rows for own in tallies]),
        added([own.gaps for own in tallies]),
        frozenset().union(*(own.step_kinds for own in tallies)),
    )


def _reduce(
    tallier: Tallier, bounds: AnyArray | None, frames: Iterable[pd.DataFrame]
) -> tuple[list[Tally], list[pd.DataFrame]]:
    tallies: list[Tally] = []
    ends = []
    for frame in filter(len, frames):
        tally, own_ends = tallier.batch(frame, bounds)
        tallies = _with(tallies, [tally])
        ends.append(own_ends)
    return tallies, ends


def reduce_to_episodes(source: Any, keywords: Keywords, client: Any) -> Episodes:
    partitions = partitions_of(source)
    header = Table(partitions.header)
    needed, local = _by_position(keywords, header)
    titles = [Table(partitions.header.iloc[:, [index]]).title(0) for index in needed]
    tallier, bounds = Tallier(local, titles), None
    partitions.select(needed)
    if keywords.names_episodes:
        ranges = partitions.map(partial(_episode_ranges, keywords.absent), 1, client)
        bounds = np.sort(np.array([pair for own in ranges for pair in own]).reshape(-1, 2), axis=0)
    tallies: list[Tally] = []
    ends = []
    for own, own_ends in partitions.map(partial(_reduce, tallier, bounds), len(needed), client):
        tallies = _with(tallies, own)
        ends += own_ends
    if any(map(len, ends)):
        tallies.append(tallier.ends(ends))
    if not tallies:
        raise InputError("The data has no rows. Check the path, and any filter.")
    return _assembled(_sum(tallies), keywords, tallier)


def _place(table: pd.DataFrame, row: int) -> str:
    episode, step = (
        [own.iloc[row] for _, own in table.filter(regex=f"^{role} ").items()]
        for role in ("episode", "step")
    )
    return place_text(episode, step) or "a row of the data"


def _as_table(kinds: pd.DataFrame, tallier: Tallier) -> tuple[Table, Keywords]:
    """The kinds of row as a table of whole transitions, under the source's column names."""
    local, titles, bins, categorical = tallier.keywords, [], {}, []
    names: list[str] = []
    changes: dict[str, Any] = dict.fromkeys(local.named())
    for role in ("observation", "next_observation", "action", "logged_by", "outcome"):
        columns = as_list(local.observation if role == "next_observation" else getattr(local, role))
        positions = list(range(len(names), len(names) + len(columns)))
        changes[role] = positions[0] if len(positions) == 1 else positions or None
        names += [f"{role} {index}" for index in range(len(columns))]
        titles += [tallier.titles[column] for column in columns]
        for position, column in zip(positions, columns, strict=True):
            if role in ("observation", "action") and column in (local.bins or {}):
                bins[position] = local.bins[column]
            if role in ("observation", "action") and column in as_list(local.categorical):
                categorical.append(position)
    return Table(kinds[names].set_axis(titles, axis=1)), replace(
        local,
        **changes,
        bins=bins or None,
        categorical=categorical,
        ending="auto",
        step_format=None,
    )


def _assembled(tally: Tally, keywords: Keywords, tallier: Tallier) -> Episodes:
    kinds, size = tally.rows, len(tally.rows)
    is_gap, counts = np.zeros(size, dtype=bool), kinds["count"].to_numpy()
    if tally.step_kinds:
        kind = max(
            tally.step_kinds
        )  # whole numbers in one batch and fractions in another are times
        elapsed, seen = (tally.gaps[name].to_numpy() for name in ("elapsed", "count"))
        cadence = Cadence.of(elapsed, seen, kind, keywords, partial(_place, tally.gaps))
        if cadence.splits:
            is_gap = cadence.advance(kinds["elapsed"].to_numpy()) > 1
    table, local = _as_table(kinds, tallier)
    states, actions = (read_role(table, local, role) for role in ("state", "action"))
    marks, next_marks = (kinds[name].to_numpy() for name in ("marks", "next marks"))
    has_next_state = is_present(states, 2 * size)[size:]
    rules = Rules(
        keywords, marks, next_marks, is_gap, has_next_state, counts, partial(_place, kinds)
    )
    assembly = Assembly(table, local, np.arange(size), states, actions, rules)

    verdicts, reward, scatter = assembly.verdicts, None, 0.0
    is_kept = verdicts.is_step | verdicts.opens
    if keywords.reward is not None:
        has_final = verdicts.arrives_at_end & (not keywords.has_whole_transitions)
        rewarded, paid, squares = (
            np.where(has_final, kinds[f"{name} with final"], kinds[f"{name} alone"])
            * ~verdicts.is_end
            for name in REWARD_TOTALS
        )
        reward = ratio(paid, rewarded, np.nan)
        is_kept |= verdicts.is_kept & has(marks, Mark.HAS_ACTION) & (rewarded > 0)
        scatter = float(np.nansum((squares - paid * reward)[is_kept].clip(min=0)))
    episodes = assembly.episodes(
        is_kept=is_kept,
        continues=np.zeros(size, dtype=bool),
        reward=reward,
        episode=np.arange(size),
        episode_names=range(size),
        step=1 - verdicts.opens.astype(np.int64),
    )
    return replace(episodes, is_aggregated=True, reward_scatter=scatter)
