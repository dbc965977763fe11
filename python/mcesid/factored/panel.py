"""Logs in a model's codes, from which each factor takes its rows."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from mcesid.base.arrays import Bools, Floats, Ints
from mcesid.base.errors import InputError, listing
from mcesid.factored.inputs import NEXT, Input, with_changes
from mcesid.factored.schema import Schema, column_names
from mcesid.factored.variables import Codes
from mcesid.logs.columns import TypedColumn
from mcesid.logs.episodes import Episodes
from mcesid.logs.folds import resampling_units
from mcesid.logs.segments import ENDED


def columns_for(schema: Schema, logs: Episodes) -> dict[int, TypedColumn]:
    """The logs' column for each of the model's."""
    logged: dict[str, TypedColumn] = {}
    for columns in (logs.observations.columns, logs.actions.columns, logs.covariates):
        logged.update(zip(column_names(columns), columns, strict=True))
    if absent := [name for name in schema.columns if name not in logged]:
        raise InputError(
            f"The logs lack the model's column {listing(absent)}; they have {listing(logged)}. "
            "Read them with model.read_logs(path), or with the same columns."
        )
    return {variable: logged[name] for name, variable in schema.columns.items()}


class Panel:
    """`codes` has, for each variable, a code for every row of the logs."""

    def __init__(self, schema: Schema, logs: Episodes) -> None:
        self.schema = schema
        self.logs = logs
        self.codes: dict[int, Codes] = {
            variable: schema.variables[variable].recode(column)
            for variable, column in columns_for(schema, logs).items()
        }
        self._add_endings(schema.action_ending, logs.ends_by_action)
        ends_on_arrival = logs.terminated & ~logs.is_open & (logs.lengths > 0)
        self._add_endings(schema.arrival_ending, ends_on_arrival)
        if schema.reward is not None:
            rewards = np.full(logs.row_starts[-1], np.nan) if logs.reward is None else logs.reward
            self.codes[schema.reward] = schema.variables[schema.reward].bins(rewards)
        self._all_steps = PanelSteps(self, np.arange(len(logs.segment)))

    def _add_endings(self, variable: int | None, is_ended: Bools) -> None:
        """Codes each ended segment's outcome on the row that its last step leaves."""
        logs = self.logs
        if variable is None:
            if is_ended.any():
                raise InputError(
                    "These logs have endings of a kind that the model's logs lacked. Read them "
                    "with model.read_logs(path), or fit to logs that have such endings."
                )
            return
        outcome_names = np.array(logs.outcomes or [ENDED], dtype=object)
        outcomes = outcome_names[logs.outcome[is_ended]]
        last_steps = logs.starts[1:][is_ended] - 1
        codes = np.zeros(logs.row_starts[-1], dtype=np.uint16)
        codes[logs.departures[last_steps]] = self.schema.variables[variable].encode(
            outcomes, "The log"
        )
        self.codes[variable] = codes

    @cached_property
    def is_move(self) -> Bools:
        return self.logs.is_move

    @cached_property
    def units(self) -> Ints | None:
        """The independent unit that each step is in, or None if steps have counts."""
        pieces, units = resampling_units(self.logs)
        return None if units is None else units[pieces.segment]

    def steps_of(self, variable: int) -> "PanelSteps":
        """The steps that show what a variable did."""
        schema = self.schema
        outcomes = self._all_steps.read(schema.target(variable))
        is_shown = outcomes < schema.variables[variable].levels
        if variable == schema.arrival_ending:
            is_shown &= self.is_move
        if schema.variables[variable].role == "ending":
            is_shown &= ~self.logs.is_last_of(self.logs.may_have_ended)
        is_shown &= self.logs.count > 0
        return self._all_steps if is_shown.all() else PanelSteps(self, np.flatnonzero(is_shown))


@dataclass(frozen=True, eq=False)
class PanelSteps:
    """Some of a panel's steps."""

    panel: Panel
    indices: Ints
    _codes: dict[Input, Codes] = field(default_factory=dict)  # of the inputs read so far
    _samples: dict[int, "PanelSteps"] = field(default_factory=dict)  # by size

    def __len__(self) -> int:
        return len(self.indices)

    def sample(self, max_size: int) -> "PanelSteps":
        """A random sample, which is the same on every call. A small set is its own sample."""
        if len(self) <= max_size:
            return self
        if max_size not in self._samples:
            chosen = np.random.default_rng(0).choice(len(self), max_size, replace=False)
            self._samples[max_size] = PanelSteps(self.panel, self.indices[np.sort(chosen)])
        return self._samples[max_size]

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

    def _read_lagged(self, variable: int, lag: int) -> Codes:
        """A lag that reaches outside a step's segment gives no value."""
        input_ = Input(variable, lag)
        if input_ not in self._codes:
            codes = self.panel.codes[variable].take(self._rows - lag, mode="clip")
            is_outside = ~self.panel.is_move[self.indices] if lag == NEXT else self._positions < lag
            codes[is_outside] = self.panel.schema.variables[variable].levels
            self._codes[input_] = codes
        return self._codes[input_]

    def read(self, input_: Input) -> Codes:
        if input_ not in self._codes:
            read = with_changes(self._read_lagged, self.panel.schema.variables)
            self._codes[input_] = read(input_)
        return self._codes[input_]
