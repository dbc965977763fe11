"""Logs in a model's codes, from which each factor takes its rows."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from mcesid.base.arrays import Floats, Ints
from mcesid.base.errors import InputError, listing
from mcesid.factored.inputs import NEXT, Input, Reader, with_changes
from mcesid.factored.schema import Schema, column_names
from mcesid.factored.variables import Codes
from mcesid.logs.columns import TypedColumn
from mcesid.logs.episodes import Episodes
from mcesid.logs.folds import resampling_units
from mcesid.logs.segments import ENDED


def columns_for(schema: Schema, logs: Episodes) -> dict[int, TypedColumn]:
    """The logs' column for each of the model's."""
    found: dict[str, TypedColumn] = {}
    for columns in (logs.observations.columns, logs.actions.columns, logs.covariates):
        found |= dict(zip(column_names(columns), columns, strict=True))
    if absent := [name for name in schema.columns if name not in found]:
        raise InputError(
            f"The logs lack the model's column {listing(absent)}; they have {listing(found)}. "
            "Read them with model.read_logs(path), or with the same columns."
        )
    return {index: found[name] for name, index in schema.columns.items()}


class Panel:
    def __init__(self, schema: Schema, logs: Episodes) -> None:
        self.schema, self.logs = schema, logs
        self.codes: dict[int, Codes] = {
            index: schema.variables[index].recode(column)
            for index, column in columns_for(schema, logs).items()
        }
        self._add_endings(schema.ending, logs.ends_by_action)
        self._add_endings(schema.arrival, logs.terminated & ~logs.is_open & (logs.lengths > 0))
        if schema.reward is not None:
            paid = np.full(logs.row_starts[-1], np.nan) if logs.reward is None else logs.reward
            self.codes[schema.reward] = schema.variables[schema.reward].bins(paid)
        self._everything = Steps(self, np.arange(len(logs.segment)))

    def _add_endings(self, variable: int | None, is_ended: np.ndarray) -> None:
        logs = self.logs
        if variable is None:
            if is_ended.any():
                raise InputError(
                    "These logs have endings of a kind that the model's logs lacked. Read them "
                    "with model.read_logs(path), or fit to logs that have such endings."
                )
            return
        names = np.array(logs.outcomes or [ENDED], dtype=object)[logs.outcome[is_ended]]
        codes = self.codes[variable] = np.zeros(logs.row_starts[-1], dtype=np.uint16)
        lasts = logs.departures[logs.starts[1:][is_ended] - 1]
        codes[lasts] = self.schema.variables[variable].encode(names, "The log")

    @cached_property
    def is_move(self) -> np.ndarray:
        return self.logs.is_move

    @cached_property
    def units(self) -> Ints | None:
        """The independent unit that each step is in, or None if steps have counts."""
        pieces, units = resampling_units(self.logs)
        return None if units is None else units[pieces.segment]

    def steps_of(self, variable: int) -> "Steps":
        """The steps that show what a variable did."""
        schema, every = self.schema, self._everything
        is_shown = every.read(schema.target(variable)) < schema.variables[variable].levels
        if variable == schema.arrival:
            is_shown &= self.is_move
        is_shown &= self.logs.count > 0
        return every if is_shown.all() else Steps(self, np.flatnonzero(is_shown))


@dataclass(frozen=True, eq=False)
class Steps:
    """Some of a panel's steps."""

    panel: Panel
    indices: Ints
    _read: dict[Input, Codes] = field(default_factory=dict)
    _samples: dict[int, "Steps"] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.indices)

    def spread(self, most: int) -> "Steps":
        """At most so many, drawn at random but alike on every call."""
        if len(self) <= most:
            return self
        if most not in self._samples:
            chosen = np.random.default_rng(0).choice(len(self), most, replace=False)
            self._samples[most] = Steps(self.panel, self.indices[np.sort(chosen)])
        return self._samples[most]

    @cached_property
    def weights(self) -> Floats:
        return self.panel.logs.count[self.indices]

    @cached_property
    def units(self) -> Ints | None:
        return None if self.panel.units is None else self.panel.units[self.indices]

    @cached_property
    def _rows(self) -> Ints:
        return self.panel.logs.departures[self.indices]

    @cached_property
    def _positions(self) -> Ints:
        return self.panel.logs.position[self.indices]

    def _lagged(self, variable: int, lag: int) -> Codes:
        if (codes := self._read.get(Input(variable, lag))) is None:
            codes = self.panel.codes[variable].take(self._rows - lag, mode="clip")
            is_absent = ~self.panel.is_move[self.indices] if lag == NEXT else self._positions < lag
            codes[is_absent] = self.panel.schema.variables[variable].levels
            self._read[Input(variable, lag)] = codes
        return codes

    def read(self, own: Input) -> Codes:
        if own not in self._read:
            reader: Reader = with_changes(self._lagged, self.panel.schema.variables)
            self._read[own] = reader(own)
        return self._read[own]
