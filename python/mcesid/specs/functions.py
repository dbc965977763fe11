"""Calling a user's vectorised function of (observation, action, next observation)."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mcesid.base.arrays import AnyArray, Ints
from mcesid.base.errors import InputError
from mcesid.spaces.space import Space

TransitionFunction = Callable[[Any, Any, Any], Any]


def _flattened(result: Any) -> list[AnyArray]:
    if isinstance(result, tuple | list):
        return [column for part in result for column in _flattened(part)]
    return [np.asarray(result)]


def call(
    function: TransitionFunction, states: Space, actions: Space, o: Ints, a: Ints, n: Ints
) -> list[AnyArray]:
    """The function's columns at broadcastable indices, each with as many axes as the indices."""
    try:
        result = function(states.values(o), actions.values(a), states.values(n))
        columns = _flattened(result)
        if len(columns) == 1 and columns[0].ndim == o.ndim + 1:
            columns = list(np.moveaxis(columns[0], -1, 0))
        shape = np.broadcast_shapes(o.shape, a.shape, n.shape)
        for column in columns:
            np.broadcast_to(column, shape)
    except (TypeError, ValueError, KeyError) as error:
        raise InputError(
            f"A function of (observation, action, next observation) failed on arrays of labels: "
            f"{error}. It must be vectorised, and return one value or one row for each "
            "transition: use np.where in place of `if`, or wrap it in np.vectorize."
        ) from error
    return [column.reshape((1,) * (o.ndim - column.ndim) + column.shape) for column in columns]


def arguments_used(function: TransitionFunction, states: Space, actions: Space) -> tuple[bool, ...]:
    """Whether the result depends on each argument, read from how it broadcasts."""
    axes = np.ix_(
        *(np.arange(size) % len(space) for size, space in ((2, states), (3, actions), (5, states)))
    )
    try:
        columns = call(function, states, actions, *axes)
    except (InputError, IndexError):
        # It may need arguments of one shape, as np.stack does.
        return True, True, True
    return tuple(any(column.shape[axis] > 1 for column in columns) for axis in range(3))
