"""The keywords of `gaussian.fit`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mcesid.base.arrays import shape_of
from mcesid.base.checks import LONGEST_HORIZON, whole_number
from mcesid.base.errors import InputError, listing
from mcesid.gaussian.logging_policies import LoggingPolicy
from mcesid.gaussian.policy import LinearPolicy

METHODS = {"likelihood": "least squares", "moments": "Yule-Walker"}
Delay = int | Sequence[int] | Mapping[str, int]


@dataclass(frozen=True)
class GaussianOptions:
    """The keywords of `gaussian.fit`, which explains them."""

    lags: int | tuple[int, int] | str
    delay: Delay
    select: str
    method: str
    feedthrough: bool | None
    keep_spikes: bool
    intercept: bool
    structure: ArrayLike | None
    lookahead: int | None  # None for "auto"
    penalty: float
    max_iterations: int
    logging_policy: LoggingPolicy
    target: LinearPolicy | None


def as_orders(lags: Any) -> list[int]:
    """[na, nb]."""
    orders = tuple(lags) if isinstance(lags, tuple | list | np.ndarray) else (lags, lags)
    if len(orders) != 2:
        raise InputError(f"lags must be a number, a pair (na, nb) or 'auto', not {lags!r}.")
    return [whole_number(order, "Each of lags, unless 'auto',", 0) for order in orders]


def as_delays(delay: Any, names: tuple[str, ...]) -> list[int]:
    """The delay of each exogenous input."""
    if isinstance(delay, Mapping | pd.Series):
        if set(delay.keys()) != set(names):
            raise InputError(f"delay names {listing(delay.keys())}. Name each of {listing(names)}.")
        delay = [delay[name] for name in names]
    if shape_of(delay) == ():
        return [whole_number(delay, "delay", 0, LONGEST_HORIZON)] * len(names)
    if len(delay) != len(names):
        raise InputError(
            f"delay has {len(delay)} numbers. Give one, or one for each of {listing(names)}."
        )
    return [whole_number(steps, "Each delay", 0, LONGEST_HORIZON) for steps in delay]
