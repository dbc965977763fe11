"""Logs as arrays of numbers, with a row for each observation."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain

import numpy as np
import pandas as pd

from mcesid.base.arrays import Bools, Floats, Ints, segment_ids, spans
from mcesid.base.checks import require_squarable
from mcesid.base.errors import InputError, listing
from mcesid.base.pickling import Fields
from mcesid.gaussian.gaps import bridged_layout, fill_inputs
from mcesid.logs.columns import ColumnGroup, TypedColumn
from mcesid.logs.episodes import Episodes
from mcesid.logs.segments import Segments
from mcesid.spaces.space import Space


@dataclass(frozen=True, eq=False)
class Channels(Fields):
    """The names of a model's signals."""

    outputs: tuple[str, ...]
    inputs: tuple[str, ...]
    disturbances: tuple[str, ...] = ()

    @classmethod
    def numbered(cls, outputs: int, inputs: int) -> "Channels":
        return cls(_numbered_names("observation", outputs), _numbered_names("action", inputs))

    @property
    def exogenous(self) -> tuple[str, ...]:
        """The exogenous inputs. The regression treats inputs and disturbances alike."""
        return self.inputs + self.disturbances

    @property
    def names(self) -> tuple[str, ...]:
        return self.outputs + self.exogenous


@dataclass(frozen=True)
class Signals:
    """The segments of the logs, end to end. A short gap in an episode is bridged.

    Attributes:
        channels: The names of the columns.
        values: [rows, outputs + inputs + disturbances]. An output that is not known is NaN.
        lengths: The number of rows in each segment.
        weight: Of the transition that leaves each row.
        is_imputed: For each row, whether an exogenous input was filled in.
        logged_rows: Where each row of the logs lies.
    """

    channels: Channels
    values: Floats
    lengths: Ints
    weight: Floats
    is_imputed: Bools
    logged_rows: Ints | slice = field(default_factory=lambda: slice(None))

    @classmethod
    def whole(cls, channels: Channels, values: Floats, lengths: Ints) -> "Signals":
        """With every value known, and equal weights."""
        return cls(channels, values, lengths, np.ones(len(values)), np.zeros(len(values), bool))

    @classmethod
    def of(cls, episodes: Episodes) -> "Signals":
        episodes.require_even_steps()
        episodes.require_transitions()
        for column in episodes.covariates:
            _require_quantity(column)
        groups = (
            episodes.observations,
            episodes.actions,
            ColumnGroup("covariate", episodes.covariates),
        )
        channels = Channels(*map(_channel_names, groups))
        columns = chain.from_iterable(group.columns for group in groups)

        logged_rows, lengths, weights = bridged_layout(episodes)
        values = np.full((lengths.sum(), len(channels.names)), np.nan)
        for index, (name, column) in enumerate(zip(channels.names, columns, strict=True)):
            values[logged_rows, index] = _numbers(name, column)
        weight = np.repeat(weights, lengths)
        is_imputed, lengths = fill_inputs(values, len(channels.outputs), lengths)
        return cls(channels, values, lengths, weight, is_imputed, logged_rows)

    def as_episodes(self) -> Episodes:
        channels = self.channels
        actions = np.where(self.is_imputed[:, None], np.nan, self.actions)
        disturbances = self.exogenous[:, len(channels.inputs) :]
        return Episodes(
            **Segments.whole(self.lengths - 1, np.zeros(len(self.lengths), dtype=bool)),
            observations=_as_group("state", channels.outputs, self.observations),
            actions=_as_group("action", channels.inputs, actions),
            covariates=tuple(map(TypedColumn, channels.disturbances, disturbances.T)),
        )

    @property
    def observations(self) -> Floats:
        return self.values[:, : len(self.channels.outputs)]

    @property
    def exogenous(self) -> Floats:
        """The actions and then the measured disturbances."""
        return self.values[:, len(self.channels.outputs) :]

    @property
    def actions(self) -> Floats:
        return self.exogenous[:, : len(self.channels.inputs)]

    def readings(self) -> list[Floats]:
        """Each channel's known values. Exogenous inputs count only in rows that a step leaves."""
        is_left = ~self.is_imputed & np.append(self.position[1:] > 0, False)
        outputs = [column[~np.isnan(column)] for column in self.observations.T]
        readings = [*outputs, *self.exogenous[is_left].T]
        if not all(map(len, readings)):
            raise InputError(
                "The logs hold no step whose inputs are all known, or no reading of some output. "
                "Fill in the empty cells, or read the logs without that column."
            )
        return readings

    def levels(self) -> Floats:
        """[3, channels]: the least, the mean and the greatest reading."""
        return np.transpose(
            [(column.min(), column.mean(), column.max()) for column in self.readings()]
        )

    @cached_property
    def position(self) -> Ints:
        """Each row's index in its segment."""
        return spans(np.zeros_like(self.lengths), self.lengths)

    @cached_property
    def has_outputs(self) -> Bools:
        return np.asarray(~np.isnan(self.observations).any(axis=1))

    @cached_property
    def complete_run(self) -> Ints:
        """For each row, how many complete rows of its segment end there without a break."""
        rows = np.arange(len(self.values))
        is_complete = self.has_outputs & ~self.is_imputed
        last_break = np.maximum.accumulate(np.where(is_complete, -1, rows))
        return np.minimum(rows - last_break, self.position + 1)

    def departures(self, memory: int = 1) -> Ints:
        """The rows that end `memory` complete ones, and that a known observation follows."""
        is_followed = (self.position[1:] > 0) & self.has_outputs[1:]
        return np.flatnonzero(is_followed & (self.complete_run[:-1] >= memory))

    @property
    def is_mostly_complete(self) -> bool:
        """Whether most steps have every reading at both ends, as a regression needs."""
        return 2 * len(self.departures()) >= len(self.values) - len(self.lengths)

    def held(self) -> "Signals":
        """With each output held from its last reading, and before the first at that one."""
        if self.has_outputs.all():
            return self
        segments = segment_ids(self.lengths)
        filled = pd.DataFrame(self.values).groupby(segments).ffill().bfill().ffill()
        return replace(self, values=filled.to_numpy(copy=True))

    def reweighted(self, factors: Floats) -> "Signals":
        """With each transition's weight multiplied by its factor."""
        weight = self.weight.copy()
        weight[self.departures()] *= factors
        return replace(self, weight=weight)

    def head(self, rows: int) -> "Signals":
        """The first rows."""
        if rows >= len(self.values):
            return self
        ends = np.minimum(self.lengths.cumsum(), rows)
        lengths = np.diff(ends, prepend=0)
        return Signals(
            self.channels,
            self.values[:rows],
            lengths[lengths > 0],
            self.weight[:rows],
            self.is_imputed[:rows],
        )

    def in_channels(self, channels: Channels) -> "Signals":
        """Channels are matched by name if they have the same names, and otherwise by position."""
        logged = self.channels
        if len(logged.disturbances) != len(channels.disturbances):
            raise InputError(
                f"The logs have the covariates [{listing(logged.disturbances)}], and the model has "
                f"[{listing(channels.disturbances)}]. Read the same columns."
            )
        logged_sizes = len(logged.outputs), len(logged.inputs)
        if logged_sizes != (len(channels.outputs), len(channels.inputs)):
            raise InputError(
                f"The logs have outputs [{listing(logged.outputs)}] and inputs "
                f"[{listing(logged.inputs)}]; the model has [{listing(channels.outputs)}] and "
                f"[{listing(channels.inputs)}]. Read the same columns."
            )
        has_same_names = sorted(logged.names) == sorted(set(channels.names))
        if logged.names == channels.names or not has_same_names:
            return replace(self, channels=channels)
        order = [logged.names.index(name) for name in channels.names]
        return replace(self, channels=channels, values=self.values[:, order])


def _numbered_names(role: str, count: int) -> tuple[str, ...]:
    return tuple(f"{role} {index}" for index in range(count))


def _channel_names(group: ColumnGroup) -> tuple[str, ...]:
    if len(set(group.names)) < len(group.names):  # they came from a single column of tuples
        return _numbered_names(group.role, len(group.names))
    return group.names


def _numbers(name: str, column: TypedColumn) -> Floats:
    """With NaN for an empty cell."""
    if column.axis is not None and column.axis.edges is not None:
        raise InputError(
            "A Gaussian model needs the readings themselves. Read the logs without bins."
        )
    try:
        values = np.asarray(column.labels(), dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"Channel {name!r} must hold numbers ({str(error).replace('np.str_', '')}). "
            "Correct that cell, or list it in missing= (--missing) if it means no value."
        ) from None
    require_squarable(values, f"Channel {name!r}")
    return values


def _require_quantity(column: TypedColumn) -> None:
    axis = column.axis
    if axis is not None and not axis.is_ordered and len(axis.labels) > 2:
        raise InputError(
            f"The covariate {column.name!r} holds names, and a Gaussian model needs a quantity. "
            "Give a column of 0 and 1 for each name but one, as pandas.get_dummies does."
        )


def _as_group(role: str, names: tuple[str, ...], values: Floats) -> ColumnGroup:
    if not names:
        return ColumnGroup.in_space(Space.of_size(role, 1), np.zeros(len(values), dtype=np.int64))
    return ColumnGroup(role, tuple(map(TypedColumn, names, values.T)))
