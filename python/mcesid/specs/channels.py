"""Numbers for a Gaussian model's channels, aligned by name wherever they have names."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from mcesid.base.checks import as_floats
from mcesid.base.errors import InputError, listing, warn
from mcesid.logs.read.table import fold_name


def in_channel_order(values: Any, names: Sequence[str], title: str) -> Any:
    """A frame, a Series or a mapping, as an array. Anything else is returned as it is."""
    if isinstance(values, pd.DataFrame):
        order = _order(list(values.columns), names, title)
        rows = (
            _order(list(values.index), names, title)
            if set(values.index) == set(names)
            else slice(None)
        )
        return values.to_numpy()[rows][:, order]
    if isinstance(values, Mapping):
        columns = list(values.values())
        return as_floats([columns[index] for index in _order(list(values), names, title)], title).T
    if isinstance(values, pd.Series) and any(isinstance(own, str) for own in values.index):
        return values.to_numpy()[_order(list(values.index), names, title)]
    return values


def _order(given: list[Any], names: Sequence[str], title: str) -> list[int]:
    """By position only where one side has no names of its own, or there is one channel."""
    spelt, wanted = ([fold_name(name) for name in own] for own in (given, names))
    if set(wanted) <= set(spelt) and len(set(wanted)) == len(wanted):
        return [spelt.index(name) for name in wanted]
    is_unnamed = not any(isinstance(name, str) for name in given) or all(
        re.fullmatch(r"(observation|action|state|column)( \d+)?", name) for name in wanted
    )
    if not is_unnamed and len(names) > 1:
        if set(spelt) & set(wanted) or len(given) != len(names):
            raise InputError(
                f"{title} has {listing(given)}. Name them as the model does: {listing(names)}."
            )
        warn(
            f"{title} has {listing(given)}, which are taken in that order for {listing(names)}. "
            "Give them those names."
        )
    return list(range(len(given)))
