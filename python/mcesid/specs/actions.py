"""What a policy chooses for a batch: each row's action, or its probabilities of the actions."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum
from typing import Any

import numpy as np
import pandas as pd

from mcesid.base.arrays import AnyArray, Bools, Floats, Ints, ratio
from mcesid.base.checks import ROUNDING, as_floats
from mcesid.base.errors import InputError
from mcesid.spaces.labels import plain
from mcesid.spaces.space import Space
from mcesid.specs.batch import ModelColumns
from mcesid.specs.labelled import amounts_in, positions_of_index
from mcesid.specs.results import ResultForm


class Usual(Enum):
    """In place of an action column's value, for the one that current practice would give it."""

    VALUE = "usual"


@dataclass(frozen=True)
class Actions:
    """One of the two is given, with a row for each of a batch's or one for all.

    A row with no value, or with no probability, is left open.
    """

    values: list[AnyArray] | None = None  # for each action column, in the logs' units
    probabilities: Floats | None = None  # [rows, actions]

    @property
    def is_chosen(self) -> Bools:
        if self.values is None:
            return np.any(self.probabilities, axis=1)
        return ~np.any([pd.isna(column) for column in self.values], axis=0)

    def take(self, rows: AnyArray) -> "Actions":
        if self.values is None:
            return Actions(probabilities=np.asarray(self.probabilities)[rows])
        return Actions([column[rows] for column in self.values])

    def as_probabilities(self, actions: Space) -> Floats:
        if self.values is None:
            return np.asarray(self.probabilities)
        if len(self.values) == 1:
            return one_hot(actions, self.values[0])
        labels = zip(self.is_chosen, *self.values, strict=True)
        return one_hot(
            actions, (tuple(parts) if is_chosen else None for is_chosen, *parts in labels)
        )


def one_hot(actions: Space, labels: Any) -> Floats:
    """A row for each label, which is empty for None or NaN."""
    if not isinstance(labels, np.ndarray) or labels.ndim > 1:
        plain_labels = (label if label is None else plain(label) for label in labels)
        labels = np.fromiter(plain_labels, dtype=object)
    codes, distinct = pd.factorize(labels)
    positions = np.append(actions.indices(distinct), -1)[codes]
    return np.eye(len(actions) + 1, len(actions))[positions]


def probabilities_of(actions: Space, choice: Any, name: str) -> Floats:
    """One row's probabilities, from an action, probabilities, or nothing."""
    if isinstance(choice, Mapping | pd.Series):
        return amounts_in(choice, actions, name)
    row = np.zeros(len(actions))
    if isinstance(choice, np.ndarray) and choice.ndim == 0:
        choice = choice.item()
    if isinstance(choice, tuple) and actions.find(choice) >= 0:
        row[actions.index(choice)] = 1.0
    elif np.ndim(choice) == 0:
        if not pd.isna(choice):
            row[actions.index(choice)] = 1.0
    elif np.shape(choice) in (row.shape, (1, *row.shape)):
        row[:] = as_floats(choice, name)
    else:
        raise InputError(
            f"{name} gives shape {np.shape(choice)} for one row; it must give an action, or "
            f"probabilities of shape {row.shape}."
        )
    return row


def normalised(
    rows: Floats, place: Callable[[tuple[int, ...]], str], is_needed: Bools | bool = True
) -> Floats:
    """Distributions along the last axis, made exact if they sum to 1 within rounding."""
    sums = rows.sum(axis=-1)
    sums_to_one = np.abs(sums - 1) <= ROUNDING
    is_bad = ~(sums_to_one & (rows >= -1e-12).all(axis=-1)) & is_needed
    if is_bad.any():
        index = tuple(np.argwhere(np.atleast_1d(is_bad))[0].tolist())[: sums.ndim]
        fault = "has a negative value" if sums_to_one[index] else f"sums to {sums[index]:g}"
        raise InputError(
            f"{place(index)} {fault}. Give probabilities that are 0 or more and sum to 1."
        )
    return ratio(rows.clip(min=0), sums[..., None])


@dataclass(frozen=True)
class ActionResults(ResultForm[Actions]):
    """A policy function's results."""

    columns: ModelColumns
    name: str

    def _by_column(self, result: Any) -> tuple[Any, ...] | None:
        """Its part for each action column, if it has that form."""
        names = self.columns.action_columns
        if isinstance(result, Mapping | pd.DataFrame):
            if not set(result) or not set(result) <= set(names):
                return None
            return tuple(result.get(name, Usual.VALUE) for name in names)
        if len(names) == 1:
            return (result,)
        if result is None:
            return (None,) * len(names)
        return result if isinstance(result, tuple) and len(result) == len(names) else None

    def _checked(self, probabilities: Floats) -> Floats:
        is_chosen = np.asarray(probabilities.any(axis=-1))
        return normalised(probabilities, lambda _: f"A row of {self.name}'s result", is_chosen)

    def of_batch(self, result: Any, count: int) -> Actions:
        actions = self.columns.actions
        parts = self._by_column(result)
        if parts is not None and {np.shape(part) for part in parts} <= {(), (count,)}:
            return Actions([np.broadcast_to(part, count) for part in parts])
        if isinstance(result, Mapping):
            result = pd.DataFrame(result, index=range(count))
        if isinstance(result, pd.DataFrame):
            order = positions_of_index(result.columns, actions)
            if order is None:
                order = actions.indices(result.columns)
            result = result.to_numpy(np.float64) @ np.eye(len(actions))[order]
        if isinstance(result, np.ndarray | list) and np.shape(result) == (count, len(actions)):
            return Actions(probabilities=self._checked(as_floats(result, self.name)))
        if len(result) == count and isinstance(result[0], tuple):  # a label for each row
            return Actions(probabilities=one_hot(actions, list(result)))
        raise InputError(f"{self.name} must give an action for each row, or probabilities.")

    def of_row(self, result: Any) -> tuple[Any, ...] | Floats:
        """A value for each action column, or else probabilities."""
        if isinstance(result, str | int | float) and len(self.columns.action_columns) == 1:
            return (result,)
        parts = None if isinstance(result, pd.Series) else self._by_column(result)
        if parts is not None and not any(map(np.ndim, parts)):
            return tuple(np.asarray(part).item() for part in parts)
        return self._checked(probabilities_of(self.columns.actions, result, self.name))

    def stacked(self, results: list[Any], places: Ints) -> Actions:
        if all(isinstance(result, tuple) for result in results):
            columns = zip(*results, strict=True)
            return Actions([np.array(column, dtype=object)[places] for column in columns])
        return Actions(probabilities=np.array(list(map(self._as_probabilities, results)))[places])

    def _as_probabilities(self, result: tuple[Any, ...] | Floats) -> Floats:
        if not isinstance(result, tuple):
            return result
        single = Actions([np.array([value], dtype=object) for value in result])
        return single.as_probabilities(self.columns.actions)[0]
