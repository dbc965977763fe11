"""Logs as arrays of numbers, with a row an observation."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mcesid.base.arrays import Floats, Ints, spans
from mcesid.base.errors import InputError, listing
from mcesid.base.pickling import Fields
from mcesid.spaces.space import Axis, Readings, Space
from mcesid.tabular.record import Record

# The square of a larger reading overflows when summed.
_LARGEST_READING = 1e140


@dataclass(frozen=True, eq=False)
class Channels(Fields):
    outputs: tuple[str, ...]
    inputs: tuple[str, ...]

    @classmethod
    def numbered(cls, outputs: int, inputs: int) -> "Channels":
        return cls(
            *(
                tuple(f"{role} {i}" for i in range(size))
                for role, size in (("observation", outputs), ("action", inputs))
            )
        )

    @property
    def names(self) -> tuple[str, ...]:
        return self.outputs + self.inputs


def _numbers(space: Space, indices: Ints) -> tuple[tuple[str, ...], list[Floats]]:
    """The names of a space's channels, and their values."""
    if space.role == "action" and len(space) == 1 and not space.names:
        return (), []
    if any(axis.edges is not None for axis in space.axes):
        raise InputError(
            "A Gaussian model needs the readings themselves. Read the logs without bins."
        )
    values = space.values(indices)
    columns = values if isinstance(values, tuple) else (values,)
    names = (
        space.names
        if len(space.names) == len(columns)
        else tuple(f"{space.role} {i}" for i in range(len(columns)))
    )
    numbers = []
    for name, column in zip(names, columns, strict=True):
        try:
            numbers.append(np.asarray(column, dtype=np.float64))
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


@dataclass(frozen=True)
class Signals:
    """Runs end to end. A run's last row has no action, and holds zeros for it."""

    channels: Channels
    values: Floats  # [rows, outputs + inputs]
    lengths: Ints  # rows in each run
    weight: Floats  # of the transition that leaves each row

    @classmethod
    def of(cls, record: Record) -> "Signals":
        record.require_transitions()
        observed, departures = record.observation_rows()
        outputs, observations = _numbers(record.states, observed)
        inputs, actions = _numbers(record.actions, record.action)
        values = np.zeros((len(observed), len(outputs) + len(inputs)))
        for index, column in enumerate(observations):
            values[:, index] = column
        for index, column in enumerate(actions, len(outputs)):
            values[departures, index] = column
        weight = np.zeros(len(values))
        weight[departures] = record.count
        return cls(Channels(outputs, inputs), values, record.lengths + 1, weight)

    def as_record(self) -> Record:
        actions = Space.of_size("action", 1)
        departures = self.departures()
        if self.channels.inputs:
            actions = Space(
                "action", (Axis(Readings(self.actions)),), None, True, self.channels.inputs
            )
        states = Space(
            "state", (Axis(Readings(self.observations)),), None, True, self.channels.outputs
        )
        moves = departures, departures * bool(self.channels.inputs), departures + 1
        firsts = np.flatnonzero(self.position == 0)
        return Record.of_runs(
            states, actions, moves, self.lengths - 1, firsts, np.zeros(len(firsts), dtype=bool)
        )

    @property
    def observations(self) -> Floats:
        return self.values[:, : len(self.channels.outputs)]

    @property
    def actions(self) -> Floats:
        return self.values[:, len(self.channels.outputs) :]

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
        return Signals(self.channels, self.values[:rows], lengths[lengths > 0], self.weight[:rows])

    def in_channels(self, channels: Channels) -> "Signals":
        """Channels are matched by name if they have the same names, and otherwise by position."""
        own = self.channels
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
