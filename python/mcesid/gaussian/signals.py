"""Logs as arrays of numbers, with a row for each observation."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from mcesid.base.arrays import Floats, Ints, spans
from mcesid.base.errors import InputError, listing
from mcesid.base.pickling import Fields
from mcesid.logs.columns import ColumnGroup, TypedColumn
from mcesid.logs.episodes import Episodes
from mcesid.logs.segments import Segments
from mcesid.spaces.space import Space

# The square of a larger reading overflows when summed, and that of its inverse underflows.
_LARGEST_READING = 1e140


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
    """The segments of the logs, end to end.

    Attributes:
        channels: The names of the columns.
        values: [rows, outputs + inputs + disturbances].
        lengths: The number of rows in each segment.
        weight: Of the transition that leaves each row.
        imputed_rows: The last rows of segments that lack an exogenous input there. Such an input
            holds its value from the row before.
    """

    channels: Channels
    values: Floats
    lengths: Ints
    weight: Floats
    imputed_rows: Ints = field(default_factory=lambda: np.zeros(0, dtype=np.int64))

    @classmethod
    def of(cls, episodes: Episodes) -> "Signals":
        episodes = episodes.known_steps().moves()
        episodes.require_transitions()
        departures = episodes.departures
        last_rows = episodes.row_starts[1:] - 1

        outputs, observations = _read_channels(episodes.observations, slice(None))
        for column in episodes.covariates:
            _require_quantity(column)
        inputs, actions = _read_exogenous(episodes.actions, departures, last_rows)
        covariate_group = ColumnGroup("covariate", episodes.covariates)
        disturbances, covariates = _read_exogenous(covariate_group, departures, last_rows)
        values = np.column_stack([*observations, *actions, *covariates])

        is_missing = np.isnan(values[last_rows])
        values[last_rows] = np.where(
            is_missing, np.nan_to_num(values[last_rows - 1]), values[last_rows]
        )
        weight = np.zeros(len(values))
        weight[departures] = episodes.count
        channels = Channels(outputs, inputs, disturbances)
        return cls(channels, values, episodes.rows, weight, last_rows[is_missing.any(axis=1)])

    def as_episodes(self) -> Episodes:
        channels = self.channels
        actions = self.actions.copy()
        actions[self.imputed_rows] = np.nan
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
        """Each channel's values. Exogenous inputs count only in rows that a transition leaves."""
        return [*self.observations.T, *self.exogenous[self.departures()].T]

    def levels(self) -> Floats:
        """[3, channels]: the least, the mean and the greatest reading."""
        return np.transpose(
            [(column.min(), column.mean(), column.max()) for column in self.readings()]
        )

    @cached_property
    def position(self) -> Ints:
        """Each row's index in its segment."""
        return spans(np.zeros_like(self.lengths), self.lengths)

    def departures(self, memory: int = 1) -> Ints:
        """The rows that a transition leaves, and that end `memory` rows of their segment."""
        return np.flatnonzero(self.position[1:] >= memory)

    def reweighted(self, factors: Floats) -> "Signals":
        """With each transition's weight multiplied by its factor."""
        weight = self.weight.copy()
        weight[self.departures()] *= factors
        return replace(self, weight=weight)

    def head(self, rows: int) -> "Signals":
        """The first rows."""
        ends = np.minimum(self.lengths.cumsum(), rows)
        lengths = np.diff(ends, prepend=0)
        return Signals(
            self.channels,
            self.values[:rows],
            lengths[lengths > 0],
            self.weight[:rows],
            self.imputed_rows[self.imputed_rows < rows],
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


def _read_channels(group: ColumnGroup, rows: Ints | slice) -> tuple[tuple[str, ...], list[Floats]]:
    """The names of a group's channels, and their values in these rows."""
    if any(column.axis is not None and column.axis.edges is not None for column in group.columns):
        raise InputError(
            "A Gaussian model needs the readings themselves. Read the logs without bins."
        )
    names = group.names
    if len(set(names)) < len(names):  # they came from a single column of tuples
        names = _numbered_names(group.role, len(names))
    channel_values = []
    for name, column in zip(names, group.columns, strict=True):
        try:
            values = np.asarray(column.take(rows).labels(), dtype=np.float64)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"Channel {name!r} must hold numbers ({str(error).replace('np.str_', '')}). "
                "Correct that cell, or list it in missing= (--missing) if it means no value."
            ) from None
        if not np.abs(values).max(initial=0) <= _LARGEST_READING:
            raise InputError(
                f"Channel {name!r} has a reading beyond {_LARGEST_READING:g}. Correct it, or "
                "change its units."
            )
        if 0 < np.abs(values).max(initial=0) < 1 / _LARGEST_READING:
            raise InputError(
                f"Channel {name!r} has only readings under {1 / _LARGEST_READING:g}. Change its "
                "units."
            )
        channel_values.append(values)
    return names, channel_values


def _read_exogenous(
    group: ColumnGroup, departures: Ints, last_rows: Ints
) -> tuple[tuple[str, ...], list[Floats]]:
    """The same for channels that only a segment's last row may lack. They are NaN there."""
    is_present = np.ones(len(departures) + len(last_rows), dtype=bool)
    for column in group.columns:
        if not column.is_present[departures].all():
            raise InputError(
                f"Channel {column.name!r} has empty cells, and a Gaussian model needs its value at "
                "every step. Fill them in, or read the logs without it."
            )
        is_present &= column.is_present
    names, present_values = _read_channels(group, np.flatnonzero(is_present))
    channel_values = np.full((len(names), len(is_present)), np.nan)
    for values, present in zip(channel_values, present_values, strict=True):
        values[is_present] = present
    return names, list(channel_values)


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
