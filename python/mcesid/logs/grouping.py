"""Dividing logs into groups of episodes, and joining separate logs into one."""

from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np
import pandas as pd

from mcesid.base.arrays import Ints, segment_ids, sum_if_known
from mcesid.base.errors import InputError, listing
from mcesid.logs.columns import TypedColumn
from mcesid.logs.episodes import Episodes
from mcesid.logs.read.keywords import as_list
from mcesid.logs.transitions import Transitions
from mcesid.spaces.labels import Label, plain, sort_key
from mcesid.spaces.space import Axis, Space

# What separate logs must share, and how to say that they do not.
_SHARED_FIELDS = {
    "outcomes": "outcomes",
    "logged_by_names": "logging policies",
    "final_step": "steps for their final outcomes",
    "is_aggregated": "forms, since only some are counts",
    "is_weighted": "forms, since only some have weights",
}


def divided(episodes: Episodes, by: str) -> tuple[Episodes, dict[Label, Ints]]:
    """The whole, without the column `by` if it was a covariate, and each group's segments."""
    covariate = next((column for column in episodes.covariates if column.name == by), None)
    if covariate is None:
        labels, group_of_segment = _groups_by_episode_column(episodes, by)
    else:
        labels, group_of_segment = _groups_by_covariate(episodes, covariate)
        episodes = _without_covariate(episodes, covariate)
    order = np.argsort(group_of_segment, kind="stable")
    ends = np.bincount(group_of_segment, minlength=len(labels)).cumsum()
    groups = zip(labels, np.split(order, ends[:-1]), strict=True)
    return episodes, {label: segments for label, segments in groups if len(segments)}


def part_of(episodes: Episodes, segments: Ints) -> Episodes:
    return episodes.pieces(segments, np.zeros_like(segments), episodes.lengths[segments])


def _groups_by_episode_column(episodes: Episodes, by: str) -> tuple[Sequence[Label], Ints]:
    columns = as_list((episodes.reading or {}).get("episode")) or ["episode"]
    if by not in columns:
        known = [*columns, *(column.name for column in episodes.covariates)]
        raise InputError(
            f"by is {by!r}, which is neither a covariate nor the episodes' column. Choose from "
            f"{listing(known)}, or read the logs with covariates={by!r}."
        )
    if episodes.is_aggregated:
        raise InputError(
            "Counted logs keep no episodes. Read them whole, or count each group apart."
        )
    names = list(episodes.original_names or episodes.episode_names)
    if len(columns) > 1:
        names = [name[columns.index(by)] for name in names]
    codes, labels = pd.factorize(np.fromiter(names, dtype=object, count=len(names)))
    return list(map(plain, labels)), codes[episodes.episode]


def _groups_by_covariate(
    episodes: Episodes, covariate: TypedColumn
) -> tuple[Sequence[Label], Ints]:
    axis, codes = covariate.coded()
    episode_of_row = episodes.episode[segment_ids(episodes.rows)]
    is_present = codes >= 0
    group_of_episode = np.full(len(episodes.episode_names), -1)
    group_of_episode[episode_of_row[is_present]] = codes[is_present]
    group_of_row = group_of_episode[episode_of_row]
    for is_bad, fault in (
        (group_of_row < 0, "has no value of it. Fill that in, or leave the episode out."),
        (is_present & (codes != group_of_row), "has several. Add it to the episodes' columns."),
    ):
        if is_bad.any():
            name = episodes.episode_names[episode_of_row[is_bad.argmax()]]
            raise InputError(f"The groups go by {covariate.name!r}, and episode {name!r} {fault}")
    return axis.labels, group_of_episode[episodes.episode]


def _without_covariate(episodes: Episodes, covariate: TypedColumn) -> Episodes:
    reading = episodes.reading
    if reading is not None:
        others = [
            name for name in as_list(reading.get("covariates")) if str(name) != covariate.name
        ]
        reading = {role: columns for role, columns in reading.items() if role != "covariates"}
        if others:
            reading["covariates"] = others
    covariates = tuple(column for column in episodes.covariates if column is not covariate)
    return replace(episodes, covariates=covariates, reading=reading)


def joined(parts: Sequence[Transitions]) -> Transitions:
    """As separate episodes of one log, in spaces that hold all their labels."""
    first = parts[0]
    for name, noun in _SHARED_FIELDS.items():
        if any(getattr(part, name) != getattr(first, name) for part in parts):
            raise _unlike(noun)
    if len({part.reward is None for part in parts}) > 1:
        raise _unlike("columns, since only some have a reward")
    states = _covering_space([part.states for part in parts])
    actions = _covering_space([part.actions for part in parts])
    parts = [part.in_spaces(states, actions) for part in parts]

    arrays: dict[str, Any] = {
        field.name: np.concatenate([getattr(part, field.name) for part in parts])
        for field in fields(Transitions)
        if isinstance(getattr(first, field.name), np.ndarray) and field.name != "episode_names"
    }
    episode_codes = [np.unique(part.episode, return_inverse=True)[1] for part in parts]
    first_episodes = np.cumsum([0] + [codes.max(initial=-1) + 1 for codes in episode_codes])
    arrays["episode"] = np.concatenate(list(map(np.add, episode_codes, first_episodes)))
    return replace(
        parts[0],
        **arrays,
        episode_names=range(first_episodes[-1]),
        reward_scatter=sum(part.reward_scatter for part in parts),
        ending_scatter=sum_if_known(part.ending_scatter for part in parts),
        groups=None,
    )


def _unlike(noun: str) -> InputError:
    return InputError(
        f"The logs cannot be pooled, since they have different {noun}. Read them as one table, "
        "and name the groups' column in by=."
    )


def _covering_space(spaces: list[Space]) -> Space:
    first = spaces[0]
    if all(space is first for space in spaces):
        return first
    noun = f"{first.role}s"
    if len({(len(space.axes), space.width, space.grid) for space in spaces}) > 1:
        raise _unlike(noun)
    by_column = zip(*(space.axes for space in spaces), strict=True)
    return replace(first, axes=tuple(_covering_axis(axes, noun) for axes in by_column))


def _covering_axis(axes: Sequence[Axis], noun: str) -> Axis:
    first = axes[0]
    if not all(np.array_equal(axis.edges, first.edges) for axis in axes):  # type: ignore[arg-type]
        raise _unlike(f"bins for their {noun}")
    if all(list(axis.labels) == list(first.labels) for axis in axes):
        return first
    labels = sorted({label for axis in axes for label in axis.labels}, key=sort_key)
    if all(isinstance(axis.labels, range) and axis.labels.step == 1 for axis in axes):
        return Axis(range(labels[0], labels[-1] + 1), is_ordered=True)
    # An order that was declared cannot be extended to labels that it lacks.
    if any(
        axis.is_ordered and list(axis.labels) != sorted(axis.labels, key=sort_key) for axis in axes
    ):
        raise _unlike(noun)
    return Axis(labels, is_ordered=all(axis.is_ordered for axis in axes))
