"""One array an episode, as a table with a row an observation."""

from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from mcesid.base.arrays import AnyArray, Ints, segment_ids, starts_of
from mcesid.base.errors import InputError
from mcesid.logs.read.keywords import unlisted
from mcesid.logs.read.table import Table

_FEW_CHANNELS = 8  # a matrix of floats this narrow may be one episode, with a column a channel


def _is_scalar(value: Any) -> bool:
    return isinstance(value, str) or not np.iterable(value)


def _as_sequence(values: Any, name: str) -> Any:
    if _is_scalar(values):
        raise InputError(f"{name} must be a sequence, not {values!r}.")
    values = values.to_numpy() if isinstance(values, pd.DataFrame | pd.Series) else values
    return values if isinstance(values, np.ndarray) else list(values)


def _require_lengths(episodes: list[Any], name: str, lengths: Ints) -> None:
    """`lengths` are the numbers of steps that the observations show."""
    if len(episodes) != len(lengths):
        raise InputError(
            f"observations has {len(lengths)} episodes and {name} has {len(episodes)}. "
            "Give one array an episode in each."
        )
    for index, (episode, length) in enumerate(zip(episodes, lengths.tolist(), strict=True)):
        if _is_scalar(episode) or len(episode) != length:
            given = 1 if _is_scalar(episode) else len(episode)
            raise InputError(
                f"Episode {index} has {length + 1} observations and {given} {name}; H + 1 "
                f"observations need H {name}, and several episodes need an array each."
            )


def _is_numeric_array(values: Any) -> bool:
    return isinstance(values, np.ndarray) and values.dtype.kind in "iuf"


def _end_to_end(episodes: list[Any], name: str) -> list["pd.Series[Any]"]:
    """The episodes as one or more columns."""
    filled = [episode for episode in episodes if len(episode)]
    if not filled or not all(map(_is_numeric_array, filled)):
        return [pd.Series(list(chain.from_iterable(filled)), dtype=object)]
    if len({episode.shape[1:] for episode in filled}) > 1 or filled[0].ndim > 2:
        raise InputError(f"{name} must be [steps] or [steps, columns], alike in every episode.")
    flat = np.concatenate(filled)
    return [pd.Series(column, copy=False) for column in flat.reshape(len(flat), -1).T]


def _is_single_episode(observations: Any, actions: Any) -> bool:
    """Whether the first axis is time, and not episodes."""
    if _is_scalar(observations[0]):
        return True
    if actions is not None and len(actions) > 0 and _is_scalar(actions[0]):
        return True
    if not isinstance(observations, np.ndarray) or observations.ndim != 2:
        return False
    rows, columns = observations.shape
    if actions is not None:
        return len(actions) == rows - 1
    if 1 < columns <= _FEW_CHANNELS and rows > 1 and observations.dtype.kind == "f":
        raise InputError(
            f"observations has the shape {observations.shape}. If that is {rows:,} episodes of "
            f"{columns} numbers, pass observations[..., None]. If it is one record of {columns} "
            "channels, pass [observations]."
        )
    return bool(columns == 1)


def _value_by_episode(values: Any, role: str, episode_count: int) -> AnyArray:
    """From a value for each episode, or one for all."""
    listed = [values] * episode_count if _is_scalar(values) else _as_sequence(values, role)
    if len(listed) != episode_count:
        raise InputError(
            f"{role} has {len(listed)} values for {episode_count} episodes. Give one an episode."
        )
    if role == "terminated":  # it may be given for each step
        listed = [value if _is_scalar(value) else any(value) for value in listed]
    return pd.Series(listed).to_numpy()


def to_table(
    observations: Any, actions: Any, rewards: Any, logged_by: Any, terminated: Any
) -> tuple[Table, dict[str, Any]]:
    """The table, and the keywords of Logs.from_frame that read it."""
    episodes = _as_sequence(observations, "observations")
    if len(episodes) == 0:
        raise InputError("observations is empty. Give one array an episode.")
    step_values = {}
    for role, values in (("action", actions), ("reward", rewards)):
        if values is not None:
            step_values[role] = _as_sequence(values, f"{role}s")
    if _is_single_episode(episodes, step_values.get("action")):
        episodes = [episodes]
        step_values = {role: [values] for role, values in step_values.items()}
    sizes = np.array([0 if _is_scalar(episode) else len(episode) for episode in episodes])
    if not sizes.all():
        raise InputError(f"Episode {sizes.argmin()} has no array of observations. Remove it.")

    episode_of_row = segment_ids(sizes)
    frame = pd.DataFrame({"episode": episode_of_row})
    keywords: dict[str, Any] = {"episode": "episode"}

    def add_columns(role: str, columns: list["pd.Series[Any]"]) -> None:
        numbered_names = [f"{role} {index}" for index in range(len(columns))]
        names = numbered_names if len(columns) > 1 else [role]
        keywords[role] = unlisted(names)
        for name, column in zip(names, columns, strict=True):
            frame[name] = column

    add_columns("observation", _end_to_end(episodes, "observations"))
    last_rows = starts_of(sizes)[1:] - 1
    departures = np.delete(np.arange(len(frame)), last_rows)
    for role, values in step_values.items():
        _require_lengths(values, f"{role}s", sizes - 1)
        columns = _end_to_end(values, f"{role}s")
        if role == "reward" and len(columns) > 1:
            raise InputError(f"rewards has {len(columns)} numbers a step. Give one.")
        add_columns(role, [column.set_axis(departures) for column in columns])
    for role, values in (("logged_by", logged_by), ("terminated", terminated)):
        if values is not None:
            by_episode = _value_by_episode(values, role, len(sizes))
            add_columns(role, [pd.Series(by_episode[episode_of_row])])
    return Table(frame), keywords
