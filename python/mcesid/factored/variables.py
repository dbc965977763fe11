"""A log's columns as small codes, and back again in the logs' own units."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mcesid.base.arrays import AnyArray, Bools, Floats, Ints, totals
from mcesid.base.errors import InputError, listing
from mcesid.base.wording import number
from mcesid.factored.binning import ending_limits, quantile_axis
from mcesid.logs.columns import TypedColumn
from mcesid.spaces.bins import bins_of
from mcesid.spaces.labels import Label, plain
from mcesid.spaces.space import Axis

# A code is a level, or the number of levels for no value.
Codes = NDArray[np.uint16]

_MAX_LABELS = 1000
_MAX_ORDERED_LEVELS = 256  # a longer scale is modelled on bins
MAX_BINS = {"observation": 24, "action": 16, "covariate": 64, "reward": 32, "derived": 32}
_EXTRAPOLATION_MARGIN = 0.25  # of the logged range; a value further outside it gets a warning
_DRIFT_TOLERANCE = 1e-6  # relative, so that a clock's rounded readings still count as steady

COLUMN_ROLES = "observation", "action", "covariate"
MODELLED_ROLES = "observation", "action", "ending", "reward"
ROLES = (*COLUMN_ROLES, "ending", "reward", "derived", "emptiness")
RUNNING_KINDS = "step", "total", "since", "first"
KINDS = (*RUNNING_KINDS, "greatest", "sum", "empty")


class Derivation(NamedTuple):
    """How a variable is made from columns."""

    kind: str
    sources: tuple[int, ...] = ()
    level: int | None = None  # that a total counts, where the column holds labels


@dataclass(frozen=True, eq=False)
class Variable:
    """A column of the logs, or something that goes with them, as a finite set of levels."""

    name: str
    role: str
    axis: Axis  # with edges, a label is the reading that stands for its bin
    counts: Floats  # of each level in the logs
    # Where labels have no order, levels go by first appearance, so that names change no result.
    display_order: Ints  # the levels in the logs' own order
    drift: float | None = None  # the change each step, if the logs show only one
    is_binned_by_user: bool = False
    final: tuple[int, ...] = ()  # levels at which episodes ended, and from which none went on
    is_real: bool = False  # whether its bins lose something, so that readings go with them
    is_forecast: bool = False  # whether it is a covariate that has a factor
    direction: int = 0  # 1 if it never fell in the logs, and -1 if it never rose
    is_open_ended: bool = False  # whether it may go further that way than the logs show
    derivation: Derivation | None = None

    @property
    def levels(self) -> int:
        return len(self.axis)

    @property
    def is_modelled(self) -> bool:
        """Whether a factor draws it. A column that never changes is carried along."""
        is_drawn = self.is_forecast or self.role not in ("covariate", "derived")
        return is_drawn and self.levels > 1 and self.drift is None

    @property
    def has_next(self) -> bool:
        """Whether a step takes it to a next value."""
        return self.role == "observation" or self.is_forecast

    @property
    def has_past(self) -> bool:
        """Whether a simulation keeps its earlier values."""
        return self.has_next or self.role == "action"

    @property
    def is_running(self) -> bool:
        """Whether it sums up the episode so far."""
        return self.derivation is not None and self.derivation.kind in RUNNING_KINDS

    @property
    def is_scale(self) -> bool:
        """Whether it has enough ordered levels for some to be nearer than others."""
        return self.axis.is_ordered and self.levels > 2

    @property
    def moves_on_a_scale(self) -> bool:
        """Whether a step takes it up or down by some number of levels."""
        return self.has_next and self.is_modelled and self.is_scale

    @property
    def furthest_level(self) -> int:
        """In its direction, if it has one."""
        return self.levels - 1 if self.direction > 0 else 0

    @property
    def is_binned_by_model(self) -> bool:
        return self.axis.edges is not None and not self.is_binned_by_user

    @property
    def is_numeric(self) -> bool:
        return self.axis.is_ordered and self.axis.values.dtype.kind in "iuf"

    @cached_property
    def is_final(self) -> Bools:
        """For each code."""
        return np.isin(np.arange(self.levels + 1), self.final)

    @property
    def commonest_first(self) -> Ints:
        """The levels, by their counts in the logs."""
        return np.argsort(-self.counts, kind="stable")

    def label_text(self, level: int) -> str:
        label = self.axis.labels[level]
        return number(label) if isinstance(label, float) else str(label)

    @cached_property
    def positions(self) -> Ints:
        """Each code's place in the logs' own order, with -1 for no value."""
        return np.append(np.argsort(self.display_order), -1)

    @cached_property
    def amounts(self) -> Floats:
        """Each code as a number: its label if that is one, or else its level. NaN is no value."""
        return np.append(self.axis.values if self.is_numeric else range(self.levels), np.nan)

    @cached_property
    def _value_of_code(self) -> AnyArray:
        values = self.axis.values
        if values.dtype.kind in "iuf":
            return np.append(values, np.nan)
        return np.append(values.astype(object), np.array([None]))

    def values(self, codes: Codes) -> AnyArray:
        """In the logs' units. They keep the labels' type unless one is missing."""
        if (codes == self.levels).any():
            return self._value_of_code[codes]
        return self.axis.values[codes]

    def column(self, codes: Codes) -> TypedColumn:
        """As a column of logs."""
        if self.is_binned_by_model:
            return TypedColumn(self.name, self._value_of_code[codes])
        return TypedColumn(self.name, self.positions[codes], self.display_axis)

    @cached_property
    def display_axis(self) -> Axis:
        """The axis, in the logs' own order."""
        if self.axis.is_ordered:
            return self.axis
        return Axis([self.axis.labels[level] for level in self.display_order])

    def frame(self, probabilities: Floats) -> pd.DataFrame:
        """From [rows, levels]."""
        labels = pd.Index(list(self.display_axis.labels), name=self.name, tupleize_cols=False)
        return pd.DataFrame(probabilities[:, self.display_order], columns=labels)

    def bins(self, numbers: Floats) -> Codes:
        assert self.axis.edges is not None
        return self._codes_of_bins(bins_of(numbers, self.axis.edges))

    def _codes_of_bins(self, bins: Ints) -> Codes:
        """A negative bin is no value."""
        return np.where(bins < 0, self.levels, bins).astype(np.uint16)

    def numbers(self, values: Any, source: str) -> Floats:
        """A user's values as floats, with NaN for no value. `source` says where they came from."""
        array = _as_array(values)
        try:
            if array.dtype == object:
                return np.where(pd.isna(array), np.nan, array).astype(float)
            return array.astype(float)
        except (TypeError, ValueError):
            raise InputError(
                f"{source} has {listing(array.ravel()[:3].tolist())} for {self.name!r}, which "
                "holds numbers. Give numbers in the logs' units."
            ) from None

    def encode(self, values: Any, source: str) -> Codes:
        """Codes for values in the logs' units. `source` says where they came from."""
        if self.axis.edges is not None:
            return self.bins(self.numbers(values, source))
        array = _as_array(values)
        label_indices, labels = pd.factorize(array.ravel())
        levels = [self._level_of(plain(label), source) for label in labels]
        # A missing value's index is -1, which takes the last of these.
        code_of_label = np.array([*levels, self.levels], dtype=np.uint16)
        return code_of_label[label_indices].reshape(array.shape)

    def _level_of(self, label: Label, source: str) -> int:
        level = self.axis.find(label)
        if level < 0 or (self.role == "covariate" and not self.counts[level]):
            seen = [self.axis.labels[other] for other in self.display_order if self.counts[other]]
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
            return self._codes_of_bins(column.values)
        # The column holds positions on its axis, with -1 for no value.
        position_counts = np.bincount(column.values + 1, minlength=1)[1:]
        used = np.flatnonzero(position_counts)
        code_of_position = np.full(len(column.axis) + 1, self.levels, dtype=np.uint16)
        # A level that the table listed and the fitted rows lacked is scored by its prior.
        lenient = replace(self, counts=np.ones(self.levels))
        code_of_position[used] = lenient.encode(column.axis.readings[used], "The log")
        return code_of_position[column.values]

    def extrapolation_warnings(self, values: Any) -> list[str]:
        """A warning, if any of the values is a number far outside the logged range."""
        if self.axis.edges is None or self.is_binned_by_user:
            return []
        low, high = self.axis.edges[[0, -1]]
        numbers = self.numbers(values, "It").ravel()
        excess = np.nan_to_num(np.maximum(low - numbers, numbers - high))
        if excess.max(initial=0) <= _EXTRAPOLATION_MARGIN * (high - low):
            return []
        return [
            f"{self.name!r} reaches {numbers[excess.argmax()]:g}, far outside the logged range of "
            f"{low:g} to {high:g}. The model can only extrapolate there."
        ]


def _as_array(values: Any) -> AnyArray:
    """A list keeps the types of its items, which NumPy would turn into one."""
    return np.asarray(values, dtype=object if isinstance(values, list | tuple) else None)


def numbers_in(column: TypedColumn) -> Floats:
    if column.axis is None:
        return column.values
    return np.append(column.axis.readings, np.nan)[column.values]


def _is_long_numeric(axis: Axis) -> bool:
    return axis.is_ordered and len(axis) > _MAX_ORDERED_LEVELS and axis.values.dtype.kind in "iuf"


def _labelled_axis(column: TypedColumn, axis: Axis) -> tuple[Axis, Ints]:
    """The model's axis for a column that keeps its labels, and its levels in the logs' order."""
    if len(axis) > _MAX_LABELS:
        raise InputError(
            f"Column {column.name!r} has {len(axis):,} labels, past the limit of {_MAX_LABELS:,}. "
            "If it is an id, leave it out; otherwise group its labels or split it into columns."
        )
    if not len(axis):
        return Axis(["no value"]), np.arange(1)
    positions = np.arange(len(axis))
    if axis.edges is not None:
        return Axis.of_bins(axis.edges, "values"), positions
    if axis.is_ordered:
        return axis, positions
    by_appearance = pd.unique(np.append(column.values[column.is_present], positions))
    labels = [axis.labels[position] for position in by_appearance.tolist()]
    return Axis(labels), np.argsort(by_appearance)


def _drift(column: TypedColumn, role: str, move_rows: Ints) -> float | None:
    """0 for a column that never changes, the step of a steady numeric covariate, or else None."""
    if role not in ("observation", "covariate"):
        return None
    is_present = column.is_present
    rows = move_rows[is_present[move_rows] & is_present[move_rows + 1]]
    changes = column.values[rows + 1] - column.values[rows]
    if not changes.any():
        return 0.0
    is_numeric_covariate = role == "covariate" and column.axis is None
    if is_numeric_covariate and np.allclose(changes, changes[0], rtol=_DRIFT_TOLERANCE, atol=0):
        return float(np.median(changes))
    return None


def variable_of(
    column: TypedColumn,
    role: str,
    weights: Floats,
    move_rows: Ints,
    is_final: Bools | None = None,
) -> Variable:
    """`move_rows` lists the rows that another follows, and `is_final` marks those that end."""
    drift = _drift(column, role, move_rows)
    is_real = False
    if column.axis is None or _is_long_numeric(column.axis):
        is_present = column.is_present
        numbers = numbers_in(column)[is_present]
        novelty = weights.copy()
        if role == "covariate" or drift == 0:
            is_repeated = column.values[move_rows] == column.values[move_rows + 1]
            novelty[move_rows[is_repeated] + 1] = 0
        limits = () if is_final is None else ending_limits(numbers, is_final[is_present])
        axis = quantile_axis(
            numbers, weights[is_present], novelty[is_present], MAX_BINS[role], limits
        )
        is_real = drift is None and len(pd.unique(numbers)) > len(axis)
        display_order = np.arange(len(axis))
        is_binned_by_user = False
    else:
        axis, display_order = _labelled_axis(column, column.axis)
        is_binned_by_user = column.axis.edges is not None
    levels = len(axis)
    # The counts need the codes, which need a variable.
    uncounted = Variable(
        name=column.name,
        role=role,
        axis=axis,
        counts=np.ones(levels),
        display_order=display_order,
        drift=drift,
        is_binned_by_user=is_binned_by_user,
        is_real=is_real,
    )
    code_counts = totals(uncounted.recode(column), weights, levels + 1)
    return replace(uncounted, counts=code_counts[:levels])
