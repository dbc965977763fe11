"""One array an episode, as a table with a row an observation."""

from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from mcesid.base.arrays import Ints, owners_of, starts_of
from mcesid.base.errors import InputError, warn
from mcesid.logs.read.table import Table

_FEW_CHANNELS = 8


def _is_scalar(value: Any) -> bool:
    return isinstance(value, str) or not np.iterable(value)


def _listed(values: Any, name: str) -> Any:
    if _is_scalar(values):
        raise InputError(f"{name} must be a sequence, not {values!r}.")
    values = values.to_numpy() if isinstance(values, pd.DataFrame | pd.Series) else values
    return values if isinstance(values, np.ndarray) else list(values)


def _joined(episodes: list[Any], name: str, lengths: Ints, rule: str) -> list["pd.Series[Any]"]:
    """The episodes end to end, as one or more columns."""
    if len(episodes) != len(lengths):
        raise InputError(
            f"observations has {len(lengths)} episodes and {name} has {len(episodes)}. "
            "Give one array an episode in each."
        )
    for index, (episode, length) in enumerate(zip(episodes, lengths.tolist(), strict=True)):
        if _is_scalar(episode) or len(episode) != length:
            given = 1 if _is_scalar(episode) else len(episode)
            raise InputError(
                f"Episode {index} has {length + 1} observations and {given} {name}; {rule}."
            )
    filled = [episode for episode in episodes if len(episode)]
    if filled and all(isinstance(e, np.ndarray) and e.dtype.kind in "iuf" for e in filled):
        if len({episode.shape[1:] for episode in filled}) > 1 or filled[0].ndim > 2:
            raise InputError(f"{name} must be [steps] or [steps, columns], alike in every episode.")
        flat = np.concatenate(filled)
        return [pd.Series(column, copy=False) for column in flat.reshape(len(flat), -1).T]
    return [pd.Series(list(chain.from_iterable(filled)), dtype=object)]


def _is_one_record(observations: Any, actions: Any) -> bool:
    """Whether the first axis is time, and not episodes."""
    if _is_scalar(observations[0]) or (actions is not None and any(map(_is_scalar, actions[:1]))):
        return True
    if not isinstance(observations, np.ndarray) or observations.ndim != 2:
        return False
    rows, columns = observations.shape
    if actions is not None:
        return len(actions) == rows - 1
    if 1 < columns <= _FEW_CHANNELS and rows > 1 and observations.dtype.kind == "f":
        warn(
            f"observations has the shape {observations.shape}, and is read as {rows:,} episodes of "
            f"{columns} numbers. If that is right, pass observations[..., None]. If it is one "
            f"record of {columns} channels, pass [observations]."
        )
    return bool(columns == 1)


def to_table(
    observations: Any, actions: Any, rewards: Any, logged_by: Any, terminated: Any
) -> tuple[Table, dict[str, Any]]:
    """The table, and the keywords of Logs.from_frame that read it."""
    episodes = _listed(observations, "observations")
    if len(episodes) == 0:
        raise InputError("observations is empty. Give one array an episode.")
    steps = {"action": actions, "reward": rewards}
    steps = {name: _listed(value, f"{name}s") for name, value in steps.items() if value is not None}
    if _is_one_record(episodes, steps.get("action")):
        episodes, steps = [episodes], {name: [value] for name, value in steps.items()}
    sizes = np.array([0 if _is_scalar(episode) else len(episode) for episode in episodes])
    if not sizes.all():
        raise InputError(f"Episode {sizes.argmin()} has no array of observations. Remove it.")

    episode = owners_of(sizes)
    frame = pd.DataFrame({"episode": episode})
    named: dict[str, Any] = {"episode": "episode"}

    def put(role: str, columns: list["pd.Series[Any]"]) -> None:
        if role == "reward" and len(columns) > 1:
            raise InputError(f"rewards has {len(columns)} numbers a step. Give one.")
        names = [f"{role} {index}" for index in range(len(columns))] if len(columns) > 1 else [role]
        named[role] = names if len(columns) > 1 else role
        for name, column in zip(names, columns, strict=True):
            frame[name] = column

    put("observation", _joined(episodes, "observations", sizes, ""))
    departures = np.delete(np.arange(len(episode)), starts_of(sizes)[1:] - 1)
    for name, values in steps.items():
        columns = _joined(
            values,
            f"{name}s",
            sizes - 1,
            f"H + 1 observations need H {name}s, and several episodes need an array each",
        )
        put(name, [column.set_axis(departures) for column in columns])
    for name, values in (("logged_by", logged_by), ("terminated", terminated)):
        if values is None:
            continue
        listed = [values] * len(sizes) if _is_scalar(values) else _listed(values, name)
        if len(listed) != len(sizes):
            raise InputError(
                f"{name} has {len(listed)} values for {len(sizes)} episodes. Give one an episode."
            )
        if name == "terminated":
            listed = [value if _is_scalar(value) else any(value) for value in listed]
        put(name, [pd.Series(pd.Series(listed).to_numpy()[episode])])
    return Table(frame), named
