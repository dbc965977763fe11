"""A log's columns as small codes, and back again in the logs' own units."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mcesid.base.arrays import AnyArray, Floats, Ints, ratio, totals
from mcesid.base.errors import InputError, listing
from mcesid.logs.columns import TypedColumn
from mcesid.spaces.bins import bins_of, midpoints
from mcesid.spaces.labels import Label, plain
from mcesid.spaces.space import Axis

# A code is a level, or the number of levels for no value.
Codes = NDArray[np.uint16]

MOST_LABELS = 1000
_MOST_ORDERED_LEVELS = 256  # a longer scale is modelled on bins
_BINS = {"observation": 24, "action": 16, "covariate": 64, "reward": 32}
_FAR = 0.25  # of the logged range


@dataclass(frozen=True, eq=False)
class Variable:
    name: str
    role: str  # "observation", "action", "covariate", "ending" or "reward"
    axis: Axis  # with edges, a label is the reading that stands for its bin
    counts: Floats  # of each level in the logs
    # Where labels have no order, levels go by first appearance, so that names change no result.
    listed: Ints  # the levels in the logs' own order
    drift: float | None = None  # the change each step, if the logs show only one
    is_binned_by_user: bool = False
    final: tuple[int, ...] = ()  # levels at which episodes ended, and from which none went on

    @property
    def levels(self) -> int:
        return len(self.axis)

    @property
    def is_modelled(self) -> bool:
        """Whether a factor draws it. A column that never changes is carried along."""
        return self.role != "covariate" and self.levels > 1 and self.drift is None

    @property
    def is_binned_by_model(self) -> bool:
        return self.axis.edges is not None and not self.is_binned_by_user

    @property
    def is_numeric(self) -> bool:
        return self.axis.is_ordered and self.axis.values.dtype.kind in "iuf"

    @cached_property
    def positions(self) -> Ints:
        """Each code's place in the logs' own order, with -1 for no value."""
        return np.append(np.argsort(self.listed), -1)

    @cached_property
    def _values(self) -> AnyArray:
        values = self.axis.values
        if values.dtype.kind in "iuf":
            return np.append(values, np.nan)
        return np.append(values.astype(object), np.array([None]))

    def values(self, codes: Codes) -> AnyArray:
        return self._values[codes] if (codes == self.levels).any() else self.axis.values[codes]

    def column(self, codes: Codes) -> TypedColumn:
        """As a column of logs."""
        if self.is_binned_by_model:
            return TypedColumn(self.name, self._values[codes])
        return TypedColumn(self.name, self.positions[codes], self.listing)

    @cached_property
    def listing(self) -> Axis:
        if self.axis.is_ordered:
            return self.axis
        return Axis([self.axis.labels[level] for level in self.listed])

    def frame(self, chances: Floats) -> pd.DataFrame:
        """From [rows, levels]."""
        labels = pd.Index(list(self.listing.labels), name=self.name, tupleize_cols=False)
        return pd.DataFrame(chances[:, self.listed], columns=labels)

    def bins(self, numbers: Floats) -> Codes:
        assert self.axis.edges is not None
        bins = bins_of(numbers, self.axis.edges)
        return np.where(bins < 0, self.levels, bins).astype(np.uint16)

    def numbers(self, values: Any, source: str) -> Floats:
        values = np.asarray(values, dtype=object if isinstance(values, list | tuple) else None)
        try:
            is_object = values.dtype == object
            return (np.where(pd.isna(values), np.nan, values) if is_object else values).astype(
                float
            )
        except (TypeError, ValueError):
            raise InputError(
                f"{source} has {listing(values.ravel()[:3].tolist())} for {self.name!r}, which "
                "holds numbers. Give numbers in the logs' units."
            ) from None

    def encode(self, values: Any, source: str) -> Codes:
        """Codes for values in the logs' units. `source` says where they came from."""
        if self.axis.edges is not None:
            return self.bins(self.numbers(values, source))
        values = np.asarray(values, dtype=object if isinstance(values, list | tuple) else None)
        found, labels = pd.factorize(values.ravel())
        levels = [self._level(plain(label), source) for label in labels]
        return np.array([*levels, self.levels], dtype=np.uint16)[found].reshape(values.shape)

    def _level(self, label: Label, source: str) -> int:
        level = self.axis.find(label)
        if level < 0 or (self.role == "covariate" and not self.counts[level]):
            seen = (self.axis.labels[own] for own in self.listed if self.counts[own])
            raise InputError(
                f"{source} has {label!r} for {self.name!r}, a level never seen in the logs that "
                f"the model was fitted to. Use one of {listing(seen)}, or fit to logs that have it."
            )
        return level

    def recode(self, column: TypedColumn) -> Codes:
        """Codes for the same column in any logs."""
        if column.axis is None:
            return self.encode(column.values, "The log")
        if self.is_binned_by_user and column.axis.edges is not None:
            if not np.array_equal(column.axis.edges, np.asarray(self.axis.edges)):
                raise InputError(
                    f"Column {self.name!r} was binned at other edges than the model's. Read the "
                    "logs with model.read_logs(path), or with the same edges in bins=."
                )
            return np.where(column.values < 0, self.levels, column.values).astype(np.uint16)
        used = np.flatnonzero(np.bincount(column.values + 1, minlength=1)[1:])
        levels = np.full(len(column.axis) + 1, self.levels, dtype=np.uint16)
        # A level that the table listed and the fitted rows lacked is scored by its prior.
        lenient = replace(self, counts=np.ones(self.levels))
        levels[used] = lenient.encode(readings_of(column.axis)[used], "The log")
        return levels[column.values]

    def far_values(self, values: Any) -> list[str]:
        """A warning, if any of the values is a number far outside the logged range."""
        if self.axis.edges is None or self.is_binned_by_user:
            return []
        (low, high), numbers = self.axis.edges[[0, -1]], self.numbers(values, "It").ravel()
        beyond = np.nan_to_num(np.maximum(low - numbers, numbers - high))
        if beyond.max(initial=0) <= _FAR * (high - low):
            return []
        return [
            f"{self.name!r} reaches {numbers[beyond.argmax()]:g}, far outside the logged range of "
            f"{low:g} to {high:g}. The model treats it as the nearest logged value."
        ]


def readings_of(axis: Axis) -> AnyArray:
    """An axis's labels in the logs' units."""
    return axis.values if axis.edges is None else midpoints(axis.edges)


def _quantile_axis(numbers: Floats, weights: Floats, most: int) -> Axis:
    """Bins of about equal weight, each labelled by its mean. The outer edges are the extremes."""
    values, places = np.unique(numbers, return_inverse=True)
    if not len(values):
        return Axis([0.0], True, np.zeros(2), "values")
    mass = totals(places, weights, len(values))
    groups = np.arange(len(values))
    if len(values) > most:
        # The spacing is partly by distinct value, so that a common one does not swallow the bins,
        # and partly by size, so that a long tail is not lumped together.
        ranks = (mass.cumsum() - mass / 2) / mass.sum() + (groups + 0.5) / len(values)
        ranks = (ranks + (values - values[0]) / (values[-1] - values[0])) / 3
        groups = np.unique((ranks * most).astype(int), return_inverse=True)[1]
    firsts = np.flatnonzero(np.diff(groups, prepend=-1))
    lows, highs = values[firsts], values[np.append(firsts[1:], 0) - 1]
    means = ratio(totals(groups, mass * values, 0), totals(groups, mass, 0)).clip(lows, highs)
    inner = np.maximum(highs[:-1] / 2 + lows[1:] / 2, np.nextafter(highs[:-1], np.inf))
    edges = np.concatenate([values[:1], inner, values[-1:]])
    return Axis(means.tolist(), True, edges, "values")


def variable_of(column: TypedColumn, role: str, weights: Floats, moves: Ints) -> Variable:
    """`weights` has one number a row, and `moves` lists the rows that another follows."""
    axis, is_present = column.axis, column.is_present
    numbers = column.values if axis is None else None
    is_long = axis is not None and axis.is_ordered and len(axis) > _MOST_ORDERED_LEVELS
    if axis is not None and is_long and axis.values.dtype.kind in "iuf":
        numbers = np.append(readings_of(axis), np.nan)[column.values]
    is_binned = numbers is None and axis is not None and axis.edges is not None
    listed = None
    if numbers is not None or axis is None:
        assert numbers is not None
        axis = _quantile_axis(numbers[is_present], weights[is_present], _BINS[role])
    elif len(axis) > MOST_LABELS:
        raise InputError(
            f"Column {column.name!r} has {len(axis):,} labels, past the limit of {MOST_LABELS:,}. "
            "If it is an id, leave it out; otherwise group its labels or split it into columns."
        )
    elif axis.edges is not None:
        axis = Axis.of_bins(axis.edges, "values")
    elif not axis.is_ordered:
        order = pd.unique(np.append(column.values[is_present], np.arange(len(axis))))
        axis, listed = Axis([axis.labels[level] for level in order.tolist()]), np.argsort(order)
    if not len(axis):
        axis, listed = Axis(["no value"]), None
    levels = len(axis)
    made = Variable(
        column.name,
        role,
        axis,
        np.ones(levels),
        np.arange(levels) if listed is None else listed,
        _drift(column, role, moves),
        is_binned,
    )
    return replace(made, counts=totals(made.recode(column), weights, levels + 1)[:levels])


def _drift(column: TypedColumn, role: str, moves: Ints) -> float | None:
    if role not in ("observation", "covariate"):
        return None
    is_present = column.is_present
    moves = moves[is_present[moves] & is_present[moves + 1]]
    changes = column.values[moves + 1] - column.values[moves]
    if not changes.any():
        return 0.0
    is_steady = role == "covariate" and column.axis is None
    if is_steady and np.allclose(changes, changes[0], rtol=1e-6, atol=0):
        return float(np.median(changes))
    return None
