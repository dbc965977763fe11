"""One array an episode, as a table with a row an observation."""

from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from mcesid.arrays import Ints, owners_of, starts_of
from mcesid.data.table import Table
from mcesid.errors import InputError


def _is_scalar(value: Any) -> bool:
    return isinstance(value, str) or not np.iterable(value)


def _listed(values: Any, name: str) -> list[Any]:
    if _is_scalar(values):
        raise InputError(f"{name} must be a sequence, not {values!r}.")
    return list(values.to_numpy() if isinstance(values, pd.DataFrame) else values)


def _joined(episodes: list[Any], name: str, lengths: Ints, rule: str) -> "pd.Series[Any]":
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
        if flat.size == len(flat):
            return pd.Series(flat.ravel())
        return pd.Series(list(map(tuple, flat.tolist())), dtype=object)
    return pd.Series(list(chain.from_iterable(filled)), dtype=object)


def to_table(
    observations: Any, actions: Any, rewards: Any, logged_by: Any, terminated: Any
) -> Table:
    """Columns are named after the keywords of Logs.from_frame, where there is anything to hold."""
    episodes = _listed(observations, "observations")
    if not episodes:
        raise InputError("observations is empty. Give one array an episode.")
    steps = {"action": actions, "reward": rewards}
    steps = {name: _listed(value, f"{name}s") for name, value in steps.items() if value is not None}
    if _is_scalar(episodes[0]) or any(map(_is_scalar, steps.get("action", [])[:1])):
        episodes, steps = [observations], {name: [value] for name, value in steps.items()}
    sizes = np.array([0 if _is_scalar(episode) else len(episode) for episode in episodes])
    if not sizes.all():
        raise InputError(f"Episode {sizes.argmin()} has no array of observations. Remove it.")

    episode = owners_of(sizes)
    frame = pd.DataFrame({"observation": _joined(episodes, "observations", sizes, "")})
    frame["episode"] = episode
    departures = np.delete(np.arange(len(episode)), starts_of(sizes)[1:] - 1)
    for name, values in steps.items():
        column = _joined(values, f"{name}s", sizes - 1, f"H + 1 observations need H {name}s")
        frame[name] = column.set_axis(departures)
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
        frame[name] = pd.Series(listed).to_numpy()[episode]
    return Table(frame)
