"""A weight or a count for each whole episode."""

from dataclasses import replace

import numpy as np

from mcesid.base.arrays import Floats, Ints, segment_ids, segment_positions
from mcesid.base.errors import InputError
from mcesid.logs.episodes import Episodes
from mcesid.logs.read.places import DescribeRow

_MOST_COPIED_ROWS = 2_000_000


def of_episodes(cells: Floats, episode: Ints, noun: str, describe_row: DescribeRow) -> Floats:
    """Each row's, from a column that has it at least once an episode."""
    is_written = ~np.isnan(cells)
    by_episode = np.full(episode.max() + 1, np.nan)
    by_episode[episode[is_written][::-1]] = cells[is_written][::-1]
    weights = by_episode[episode]
    faults = {
        "is negative": cells < 0,
        "is empty": np.isnan(weights),
        "changes within the episode": is_written & (cells != weights),
    }
    for fault, is_bad in faults.items():
        if is_bad.any():
            raise InputError(
                f"The {noun} {fault} in {describe_row(int(is_bad.argmax()))}. Give each episode "
                "one number of 0 or more."
            )
    return weights


def _copied(episodes: Episodes, copies: Ints) -> Episodes:
    """With so many of each segment, as if the table had them all."""
    segments = segment_ids(copies)
    copy = segment_positions(copies)
    radix = int(copies.max())
    keys, episode = np.unique(episodes.episode[segments] * radix + copy, return_inverse=True)
    # A table of counts is in no order of time, and its sorting would pass for a drift.
    shuffled = np.random.default_rng(0).permutation(len(keys))
    episode = np.argsort(shuffled)[episode]
    originals, copy_numbers = np.divmod(keys[shuffled], radix)
    original_names = [episodes.episode_names[original] for original in originals.tolist()]
    numbered = zip(original_names, copy_numbers.tolist(), strict=True)
    order = np.argsort(episode, kind="stable")
    return replace(
        episodes.take(segments[order]),
        episode=episode[order],
        episode_names=[f"{name}#{number + 1}" for name, number in numbered],
        original_names=original_names,
    )


def with_weights(episodes: Episodes, weights: Floats, are_counts: bool) -> Episodes:
    """`weights` has one for each segment."""
    if not weights.any():
        raise InputError("Every episode has a weight or a count of 0. Give some more than that.")
    episodes = episodes.take(weights > 0)
    weights = weights[weights > 0]
    if not are_counts:
        return replace(episodes, weight=weights, is_weighted=True)
    if (weights == 1).all():
        return episodes
    if weights @ episodes.rows <= _MOST_COPIED_ROWS and not (weights % 1).any():
        return _copied(episodes, weights.astype(np.int64))
    return replace(episodes, weight=weights, longest_episode=episodes.horizon)
