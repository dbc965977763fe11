"""Limits on how often a plan may use some actions."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from mcesid.base.arrays import Floats
from mcesid.base.checks import number_in
from mcesid.base.errors import InputError, listing
from mcesid.spaces.labels import fold_name
from mcesid.spaces.space import Space

BudgetLike = Mapping[Any, float]
"""The most uses that an episode may be expected to make. A key is an action, a tuple of actions
that share one limit, or the name of a numeric action column, whose total is then limited."""


@dataclass(frozen=True)
class Budget:
    names: list[str]
    limits: Floats
    usage: Floats  # [limits, A]: what each action takes from each


def as_budget(budget: object, actions: Space) -> Budget:
    if budget is None:
        budget = {}
    if not isinstance(budget, Mapping):
        raise InputError(
            f'budget must map actions to their uses, as in {{"drug": 2}}, not {budget!r}.'
        )
    limits = [number_in(limit, f"The budget of {key!r}", 0) for key, limit in budget.items()]
    usage = np.reshape([_usage(key, actions) for key in budget], (len(budget), len(actions)))
    names = [", ".join(map(str, _parts(key))) for key in budget]
    return Budget(names, np.array(limits, dtype=np.float64), usage.astype(np.float64))


def _parts(key: object) -> list[Any]:
    if isinstance(key, frozenset):
        return sorted(key, key=str)
    return list(key) if isinstance(key, tuple) else [key]


def _usage(key: object, actions: Space) -> Floats:
    """The command line joins the parts of a key with commas."""
    usage = _usage_of_one(key, actions)
    if usage is not None:
        return usage
    parts = key.split(",") if isinstance(key, str) else _parts(key)
    usage = _usage_of_one(tuple(parts), actions)
    if usage is not None:
        return usage
    usages = [found for part in parts if (found := _usage_of_one(part, actions)) is not None]
    if not parts or len(usages) < len(parts):
        known = listing(actions.label(index) for index in range(len(actions)))
        raise InputError(
            f"budget names {key!r}, which is no action. Choose from {known}, or name a numeric "
            "action column to limit its total."
        )
    return np.asarray(np.max(usages, axis=0))


def _usage_of_one(key: object, actions: Space) -> Floats | None:
    """Of a whole action, of a column's total, or of a label that one column has."""
    everything = np.arange(len(actions))
    if (position := actions.find(key)) >= 0:
        return (everything == position).astype(np.float64)
    columns = [actions.levels(column) for column in range(actions.width)]
    for name, (axis, levels) in zip(actions.names, columns, strict=False):
        if isinstance(key, str) and fold_name(key) == fold_name(name):
            amounts = axis.readings
            if amounts.dtype.kind not in "biuf" or amounts.min() < 0:
                raise InputError(
                    f"budget names the column {name!r}, which holds no amounts of 0 or more. Name "
                    f"the actions to limit, among {listing(axis.labels)}."
                )
            return amounts[levels].astype(np.float64)
    matches = [levels == axis.find(key) for axis, levels in columns if axis.find(key) >= 0]
    return matches[0].astype(np.float64) if len(matches) == 1 else None
