"""Logs as arrays of numbers, with a row an observation."""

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

# The square of a larger reading overflows when summed.
_LARGEST_READING = 1e140


@dataclass(frozen=True, eq=False)
class Channels(Fields):
    outputs: tuple[str, ...]
    inputs: tuple[str, ...]
    disturbances: tuple[str, ...] = ()

    @classmethod
    def numbered(cls, outputs: int, inputs: int) -> "Channels":
        return cls(
            *(
                tuple(f"{role} {i}" for i in range(size))
                for role, size in (("observation", outputs), ("action", inputs))
            )
        )

    @property
    def drivers(self) -> tuple[str, ...]:
        """What a model is given. Its regression treats inputs and disturbances alike."""
        return self.inputs + self.disturbances

    @property
    def names(self) -> tuple[str, ...]:
        return self.outputs + self.drivers


def _numbers(group: ColumnGroup, rows: Ints | slice) -> tuple[tuple[str, ...], list[Floats]]:
    """The names of a group's channels, and their values."""
    if any(own.axis is not None and own.axis.edges is not None for own in group.columns):
        raise InputError(
            "A Gaussian model needs the readings themselves. Read the logs without bins."
        )
    names, numbers = group.names, []
    if len(set(names)) < len(names):  # one column of tuples
        names = tuple(f"{group.role} {index}" for index in range(len(names)))
    for name, column in zip(names, group.columns, strict=True):
        try:
            numbers.append(np.asarray(column.take(rows).labels(), dtype=np.float64))
        except (TypeError, ValueError) as error:
            raise InputError(
                f"Channel {name!r} must hold numbers ({str(error).replace('np.str_', '')}). "
                "Correct that cell, or list it in missing= (--missing) if it means no value."
            ) from None
        if not np.abs(numbers[-1]).max(initial=0) <= _LARGEST_READING:
            raise InputError(
                f"Channel {name!r} has a reading beyond {_LARGEST_READING:g}. Correct it, or "
                "change its units."
            )
    return names, numbers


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


def _given(
    group: ColumnGroup, departures: Ints, lasts: Ints
) -> tuple[tuple[str, ...], list[Floats]]:
    """The channels of a group that each step needs, with NaN in a last row that has no value."""
    is_known = np.ones(len(departures) + len(lasts), dtype=bool)
    for column in group.columns:
        if not column.is_present[departures].all():
            raise InputError(
                f"Channel {column.name!r} has empty cells, and a Gaussian model needs its value at "
                "every step. Fill them in, or read the logs without it."
            )
        is_known &= column.is_present
    names, numbers = _numbers(group, np.flatnonzero(is_known))
    columns = np.full((len(names), len(is_known)), np.nan)
    for own, known in zip(columns, numbers, strict=True):
        own[is_known] = known
    return names, list(columns)


@dataclass(frozen=True)
class Signals:
    """Runs end to end. Where a run's last row has no action, it repeats the one before."""

    channels: Channels
    values: Floats  # [rows, outputs + inputs + disturbances]
    lengths: Ints  # rows in each run
    weight: Floats  # of the transition that leaves each row
    repeats: Ints = field(default_factory=lambda: np.zeros(0, dtype=np.int64))  # those last rows

    @classmethod
    def of(cls, episodes: Episodes) -> "Signals":
        episodes = episodes.moves()
        episodes.require_transitions()
        departures, lasts = episodes.departures, episodes.row_starts[1:] - 1
        outputs, observations = _numbers(episodes.observations, slice(None))
        for column in episodes.covariates:
            _require_quantity(column)
        inputs, actions = _given(episodes.actions, departures, lasts)
        disturbances, covariates = _given(
            ColumnGroup("covariate", episodes.covariates), departures, lasts
        )
        values = np.column_stack([*observations, *actions, *covariates])
        is_absent = np.isnan(values[lasts])
        values[lasts] = np.where(is_absent, np.nan_to_num(values[lasts - 1]), values[lasts])
        weight = np.zeros(len(values))
        weight[departures] = episodes.count
        channels = Channels(outputs, inputs, disturbances)
        return cls(channels, values, episodes.rows, weight, lasts[is_absent.any(axis=1)])

    def as_episodes(self) -> Episodes:
        actions, names = self.actions.copy(), self.channels.disturbances
        actions[self.repeats] = np.nan
        return Episodes(
            **Segments.whole(self.lengths - 1, np.zeros(len(self.lengths), dtype=bool)),
            observations=_as_group("state", self.channels.outputs, self.observations),
            actions=_as_group("action", self.channels.inputs, actions),
            covariates=tuple(map(TypedColumn, names, self.drivers.T[actions.shape[1] :])),
        )

    @property
    def observations(self) -> Floats:
        return self.values[:, : len(self.channels.outputs)]

    @property
    def drivers(self) -> Floats:
        return self.values[:, len(self.channels.outputs) :]

    @property
    def actions(self) -> Floats:
        return self.drivers[:, : len(self.channels.inputs)]

    def levels(self) -> Floats:
        """[3, channels]: the least, the mean and the greatest reading."""
        columns = [*self.observations.T, *self.drivers[self.departures()].T]
        return np.transpose([(own.min(), own.mean(), own.max()) for own in columns])

    @cached_property
    def position(self) -> Ints:
        """Each row's place in its run."""
        return spans(np.zeros_like(self.lengths), self.lengths)

    def departures(self, memory: int = 1) -> Ints:
        """The rows that a transition leaves, and that end `memory` rows of their run."""
        return np.flatnonzero(self.position[1:] >= memory)

    def reweighted(self, factors: Floats) -> "Signals":
        """With a factor for each transition."""
        weight = self.weight.copy()
        weight[self.departures()] *= factors
        return replace(self, weight=weight)

    def head(self, rows: int) -> "Signals":
        ends = np.minimum(self.lengths.cumsum(), rows)
        lengths = np.diff(ends, prepend=0)
        return Signals(
            self.channels,
            self.values[:rows],
            lengths[lengths > 0],
            self.weight[:rows],
            self.repeats[self.repeats < rows],
        )

    def in_channels(self, channels: Channels) -> "Signals":
        """Channels are matched by name if they have the same names, and otherwise by position."""
        own = self.channels
        if len(own.disturbances) != len(channels.disturbances):
            raise InputError(
                f"The logs have the covariates [{listing(own.disturbances)}], and the model has "
                f"[{listing(channels.disturbances)}]. Read the same columns."
            )
        if (len(own.outputs), len(own.inputs)) != (len(channels.outputs), len(channels.inputs)):
            raise InputError(
                f"The logs have outputs [{listing(own.outputs)}] and inputs "
                f"[{listing(own.inputs)}]; the model has [{listing(channels.outputs)}] and "
                f"[{listing(channels.inputs)}]. Read the same columns."
            )
        is_shuffled = own.names != channels.names and sorted(own.names) == sorted(
            set(channels.names)
        )
        order = [own.names.index(name) for name in channels.names] if is_shuffled else slice(None)
        return replace(self, channels=channels, values=self.values[:, order])
