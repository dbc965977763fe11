"""Logs larger than memory to Episodes whose segments are their distinct steps, with counts."""

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from mcesid.base.arrays import AnyArray, Bools, Floats, Ints, ratio
from mcesid.base.errors import InputError
from mcesid.logs.columns import all_present
from mcesid.logs.episodes import Episodes
from mcesid.logs.groups import GROUPS, EpisodeGroups, reward_excess
from mcesid.logs.read.blanks import require_meant_blanks
from mcesid.logs.read.builder import EpisodeBuilder
from mcesid.logs.read.cells import read_names
from mcesid.logs.read.counter import PartitionCounter
from mcesid.logs.read.final_outcomes import with_counted_final_outcome
from mcesid.logs.read.keywords import Keywords, as_list, unlisted
from mcesid.logs.read.partition_counts import (
    FINAL_REWARD_MOMENTS,
    GROUP,
    REWARD_MOMENTS,
    PartitionCounts,
    add_counts,
    compacted,
    with_effective_counts,
    with_equal_rows_summed,
)
from mcesid.logs.read.partitions import Partitions, partitions_of
from mcesid.logs.read.places import place_text
from mcesid.logs.read.roles import require_codes_of_one_column, require_distinct_roles, unused_times
from mcesid.logs.read.row_flags import RowFlag, has
from mcesid.logs.read.rules import EpisodeRules, RowRoles
from mcesid.logs.read.sampling_interval import Intervals, SamplingInterval
from mcesid.logs.read.table import Table
from mcesid.logs.read.typed_columns import read_role
from mcesid.logs.segments import Clock
from mcesid.spaces.bins import edges_of
from mcesid.spaces.labels import Label
from mcesid.spaces.space import Axis


def reduce_to_episodes(source: Any, keywords: Keywords, client: Any) -> Episodes:
    partitions = partitions_of(source)
    header = Table(partitions.header)
    stated = keywords
    keywords = keywords.with_default_columns(header)
    _require_reducible(keywords)
    if keywords.weights is not None and not keywords.names_episodes:
        raise InputError("To read weights by parts, name the episodes' column in episode=.")
    require_distinct_roles(header, keywords)
    positions, batch_keywords = _select_columns(keywords, header)
    # A column at a time, since an integer could be taken for another column's name.
    titles = [Table(partitions.header.iloc[:, [position]]).title(0) for position in positions]
    partitions.select(positions)
    counter = PartitionCounter(batch_keywords, titles)
    counts = _count_partitions(partitions, counter, client)
    require_codes_of_one_column(counts.code_uses)
    return _build_episodes(counts, keywords, counter, stated, keywords.settled_roles(header))


def _require_reducible(keywords: Keywords) -> None:
    if keywords.period is not None:
        raise InputError("Rows at uneven times do not reduce to counts. Use read_logs for period=.")
    if as_list(keywords.covariates):
        raise InputError(
            "Rows with covariates do not reduce to counts. List them in observation=, or use "
            "read_logs."
        )


def _select_columns(keywords: Keywords, header: Table) -> tuple[list[int], Keywords]:
    """The columns that are needed, the episode's first, and the keywords that name them there."""
    named = {role: list(map(header.locate, columns)) for role, columns in keywords.named().items()}
    selected = list(
        dict.fromkeys(
            itertools.chain(named["episode"], *named.values(), unused_times(header, keywords))
        )
    )
    edges = {}
    for position, bins in keywords.bins_by_position(header).items():
        title = header.title(position)
        if isinstance(bins, Integral):
            raise InputError(
                f"Partitions must agree on the bins of {title!r}. Give their edges, not a count."
            )
        edges[selected.index(position)] = edges_of(title, np.zeros(0), bins)
    named["categorical"] = keywords.categorical_positions(header)
    renumbered = {}
    for role, positions in named.items():
        if positions:
            renumbered[role] = unlisted([selected.index(position) for position in positions])
    missing = keywords.missing
    if isinstance(missing, Mapping):
        by_position = keywords.missing_by_position(header)
        missing = {selected.index(position): labels for position, labels in by_position.items()}
    return selected, replace(keywords, **renumbered, bins=edges or None, missing=missing)


def _count_partitions(
    partitions: Partitions, counter: PartitionCounter, client: Any
) -> PartitionCounts:
    episode_bounds = None
    if counter.keywords.names_episodes:
        episode_bounds = _episode_bounds(partitions, client)
    task = partial(_count_batches, counter, episode_bounds)
    counts: list[PartitionCounts] = []
    boundaries = []
    for new_counts, new_boundaries in partitions.map(task, len(counter.titles), client):
        counts = compacted(counts + new_counts)
        boundaries += new_boundaries
    if any(map(len, boundaries)):
        counts.append(counter.count_deferred(boundaries))
    if not counts:
        raise InputError("The data has no rows. Check the path, and any filter.")
    return add_counts(counts)


def _episode_bounds(partitions: Partitions, client: Any) -> AnyArray:
    """[batches, 2]: the lowest and the highest names of episodes, each column sorted."""
    by_partition = partitions.map(_episode_ranges, width=1, client=client)
    ranges = np.array(list(itertools.chain.from_iterable(by_partition)))
    return np.sort(ranges.reshape(-1, 2), axis=0)


def _episode_ranges(batches: Iterable[pd.DataFrame]) -> list[AnyArray]:
    """The lowest and the highest name in each batch, whose only column names the episodes."""
    ranges = []
    for batch in batches:
        names = read_names(Table(batch.set_axis([""], axis=1)), 0).labels
        if names:
            ranges.append(np.sort(Axis(names).values)[[0, -1]])
    return ranges


def _count_batches(
    counter: PartitionCounter, episode_bounds: AnyArray | None, batches: Iterable[pd.DataFrame]
) -> tuple[list[PartitionCounts], list[pd.DataFrame]]:
    """One partition's counts, and each of its batches' boundary rows."""
    counts: list[PartitionCounts] = []
    boundaries = []
    for batch in filter(len, batches):
        batch_counts, boundary = counter.count_batch(batch, episode_bounds)
        counts = compacted([*counts, batch_counts])
        boundaries.append(boundary)
    return counts, boundaries


def _describe_example(counted: pd.DataFrame, row: int) -> str:
    """The place of the first row that was counted in this one."""

    def cells_of(role: str) -> list[Label]:
        return [column.iloc[row] for _, column in counted.filter(regex=f"^{role} ").items()]

    return place_text(cells_of("episode"), cells_of("step")) or "a row of the data"


def _as_transitions(patterns: pd.DataFrame, counter: PartitionCounter) -> tuple[Table, Keywords]:
    """The patterns as a table of whole transitions, under the source's column names."""
    batch_keywords = counter.keywords
    batch_columns = batch_keywords.named()
    batch_columns["next_observation"] = batch_columns["observation"]
    if "outcome 0" in patterns:  # several columns of endings may have named them
        batch_columns["outcome"] = batch_columns["outcome"] or batch_columns["terminated"][:1]
    settled = batch_keywords.missing if isinstance(batch_keywords.missing, Mapping) else {}
    missing: dict[int, list[Label]] = {}
    batch_bins = batch_keywords.bins or {}
    names: list[str] = []
    titles = []
    positions: dict[str, list[int]] = {role: [] for role in batch_columns}
    bins = {}
    categorical = []
    for role in ("observation", "next_observation", "action", "logged_by", "outcome"):
        for index, column in enumerate(batch_columns[role]):
            position = len(names)
            names.append(f"{role} {index}")
            titles.append(counter.titles[int(column)])
            positions[role].append(position)
            if role in ("observation", "action") and column in batch_bins:
                bins[position] = batch_bins[column]
            if column in as_list(batch_keywords.categorical):
                categorical.append(position)
            if column in settled:  # its cells with no value are empty by now
                missing[position] = []
    keywords = replace(
        batch_keywords,
        **{role: unlisted(columns) for role, columns in positions.items()},
        bins=bins or None,
        categorical=categorical,
        missing=missing,
        ending="auto",
        step_format=None,
    )
    return Table(patterns[names].set_axis(titles, axis=1)), keywords


def _intervals_in(counted: pd.DataFrame) -> Intervals:
    weekdays = counted["weekday"].to_numpy() if "weekday" in counted else None
    return Intervals(counted["elapsed"].to_numpy(), weekdays)


def _precedes_gap(counts: PartitionCounts, keywords: Keywords) -> Bools:
    """For each pattern, whether a gap that splits the episode follows it."""
    if counts.step_kinds:
        sampling = SamplingInterval.of(
            intervals=_intervals_in(counts.intervals),
            counts=counts.intervals["count"].to_numpy(),
            # Whole numbers in one batch and fractions in another are times.
            kind=max(counts.step_kinds),
            keywords=keywords,
            describe_row=partial(_describe_example, counts.intervals),
        )
        if sampling.splits:
            return sampling.steps_in(_intervals_in(counts.patterns)) > 1
    return np.zeros(len(counts.patterns), dtype=bool)


def _reward_moments(patterns: pd.DataFrame, roles: RowRoles, keywords: Keywords) -> list[Floats]:
    """For each pattern: how many rewards were seen, their sum, and the sum of their squares."""
    # Where a last observation pays, a row that leads nowhere lacks that part of its reward.
    pays_endings = patterns[REWARD_MOMENTS[-1]].to_numpy()[roles.is_end].any()
    is_left_out = ~roles.is_step if pays_endings else roles.is_end
    moments = []
    for name, final_name in zip(REWARD_MOMENTS, FINAL_REWARD_MOMENTS, strict=True):
        moment = patterns[name].to_numpy()
        if not keywords.has_whole_transitions:
            moment = np.where(roles.arrives_at_end, patterns[final_name], moment)
        moments.append(np.where(is_left_out, 0.0, moment))
    return moments


def _episode_groups(by_group: pd.DataFrame, patterns: Ints, size: int) -> EpisodeGroups:
    groups = by_group[GROUP].to_numpy(np.int64)
    excess = np.zeros(GROUPS)
    if REWARD_MOMENTS[0] in by_group:
        counts, sums = (by_group[name].to_numpy() for name in REWARD_MOMENTS[:2])
        excess = reward_excess(patterns, groups, counts, sums, GROUPS)
    return EpisodeGroups.of(patterns, groups, by_group["count"].to_numpy(), size, excess)


def _build_episodes(
    counts: PartitionCounts,
    keywords: Keywords,
    counter: PartitionCounter,
    stated: Keywords,
    settled: set[str],
) -> Episodes:
    by_group = counts.patterns
    if keywords.weights is not None:
        by_group = with_effective_counts(by_group)
    patterns, pattern_of_row = with_equal_rows_summed(by_group.drop(columns=GROUP))
    counts = replace(counts, patterns=patterns)
    size = len(patterns)
    precedes_gap = _precedes_gap(counts, keywords)
    table, table_keywords = _as_transitions(patterns, counter)
    states = read_role(table, table_keywords, "state")
    actions = read_role(table, table_keywords, "action")
    rules = EpisodeRules(
        keywords=keywords,
        flags=patterns["flags"].to_numpy(),
        next_flags=patterns["next flags"].to_numpy(),
        precedes_gap=precedes_gap,
        has_next_state=all_present(states, 2 * size)[size:],
        counts=patterns["count"].to_numpy(),
        describe_row=partial(_describe_example, patterns),
    )
    builder = EpisodeBuilder(table, table_keywords, np.arange(size), states, actions, rules)

    roles = builder.roles
    if "next outcome" in patterns:  # an ending on arrival has its outcome in the row after
        outcomes = patterns["outcome 0"].mask(roles.arrives_at_end, patterns["next outcome"])
        table.frame.isetitem(table.locate(table_keywords.outcome), outcomes.array)  # type: ignore[arg-type]
    is_kept = roles.is_step | roles.opens_episode
    mean_reward = None
    squared_deviations = np.zeros(size)
    if keywords.reward is not None:
        reward_count, reward_sum, reward_squares = _reward_moments(patterns, roles, keywords)
        mean_reward = ratio(reward_sum, reward_count, np.nan)
        mean_reward = with_counted_final_outcome(mean_reward, reward_squares, rules, roles)
        # A row that leads nowhere still shows what its action pays.
        is_kept |= roles.is_kept & has(rules.flags, RowFlag.HAS_ACTION) & (reward_count > 0)
        squared_deviations = np.nan_to_num(reward_squares - reward_sum * mean_reward).clip(min=0)
    episodes = builder.build(
        is_kept=is_kept,
        continues=np.zeros(size, dtype=bool),
        reward=mean_reward,
        episode=np.arange(size),
        episode_names=range(size),
        step=np.where(roles.opens_episode, 0, 1),
    )
    # The counts keep only the intervals between steps, and not the steps' values.
    step_columns = as_list(counter.keywords.step)
    clock = Clock(counter.titles[step_columns[0]]) if len(step_columns) == 1 else None
    require_meant_blanks(episodes, keywords, settled)
    reading = stated.reading(episodes.observations, episodes.actions, builder.by_action)
    return replace(
        episodes,
        clock=clock,
        reading=reading,
        is_aggregated=True,
        groups=_episode_groups(by_group, pattern_of_row, size).take(np.flatnonzero(is_kept)),
        longest_episode=counts.longest_episode,
        reward_scatter=float(squared_deviations[is_kept].sum()),
        ending_scatter=float(squared_deviations[is_kept] @ episodes.ends_by_action),
    )
