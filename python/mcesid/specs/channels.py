"""Numbers for a Gaussian model's channels, aligned by name wherever they have names."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from mcesid.base.arrays import Floats
from mcesid.base.checks import as_floats, require_finite
from mcesid.base.errors import InputError, listing
from mcesid.spaces.labels import fold_name

# The names that channels get when the logs give them none.
_PLACEHOLDER_NAME = r"(observation|action|state|column)( \d+)?"


def in_channel_order(values: Any, names: Sequence[str], argument: str) -> Any:
    """A frame, a Series or a mapping, as an array. Anything else is returned as it is.

    `argument` is what messages call the values.
    """
    if isinstance(values, pd.DataFrame):
        column_order = _label_order(list(values.columns), names, argument)
        array = values.to_numpy()
        if set(values.index) == set(names):
            array = array[_label_order(list(values.index), names, argument)]
        return array[:, column_order]
    if isinstance(values, Mapping):
        columns = list(values.values())
        column_order = _label_order(list(values), names, argument)
        return as_floats([columns[index] for index in column_order], argument).T
    if isinstance(values, pd.Series) and _has_names(list(values.index)):
        return values.to_numpy()[_label_order(list(values.index), names, argument)]
    return values


def as_series(values: Any, names: Sequence[str], argument: str) -> Floats:
    """[steps, channels]. A flat list is a single channel's series, or else a single step."""
    series = as_floats(in_channel_order(values, names, argument), argument)
    channels = len(names)
    if series.ndim < 2 and (channels == 1 or series.size == channels):
        series = series.reshape(-1 if channels else 0, channels)
    if series.ndim != 2 or series.shape[1] != channels:
        raise InputError(
            f"{argument} has shape {series.shape}; it must be (steps, {channels}), oldest first."
        )
    require_finite(series, argument)
    return series


def _has_names(labels: list[Any]) -> bool:
    return any(isinstance(label, str) for label in labels)


def _label_order(labels: list[Any], names: Sequence[str], argument: str) -> list[int]:
    """Each channel's position among the labels.

    They are taken in order only where either side has no real names.
    """
    folded_labels = [fold_name(label) for label in labels]
    folded_names = [fold_name(name) for name in names]
    are_distinct = len(set(folded_names)) == len(names)
    if are_distinct and set(folded_names) <= set(folded_labels):
        return [folded_labels.index(name) for name in folded_names]

    are_placeholders = all(re.fullmatch(_PLACEHOLDER_NAME, name) for name in folded_names)
    if _has_names(labels) and not are_placeholders:
        raise InputError(
            f"{argument} has {listing(labels)}. Name them as the model does: {listing(names)}."
        )
    return list(range(len(labels)))
