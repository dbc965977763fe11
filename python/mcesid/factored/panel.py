"""Logs in a model's codes, from which each factor takes its rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from mcesid.base.arrays import AnyArray, Bools, Floats, Ints
from mcesid.base.errors import InputError, listing
from mcesid.base.kernels import make_team
from mcesid.factored.derivations import logged_values
from mcesid.factored.inputs import NEXT, RESIDUAL, Input, Rows
from mcesid.factored.reading_law import ReadingLaw
from mcesid.factored.schema import Schema, column_names
from mcesid.factored.variables import Codes, Derivation, Variable, numbers_in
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
    """Every variable at every row of the logs.

    Attributes:
        laws: Of the real-valued columns, which their residuals need.
    """

    def __init__(
        self, schema: Schema, logs: Episodes, laws: Mapping[int, ReadingLaw] | None = None
    ) -> None:
        self.schema = schema
        self.logs = logs
        self.laws = dict(laws or {})
        self._columns = columns_for(schema, logs)
        if schema.reward is not None:
            rewards = np.full(logs.row_starts[-1], np.nan) if logs.reward is None else logs.reward
            self._columns[schema.reward] = TypedColumn("reward", rewards)
        self._codes: dict[int, Codes] = {
            variable: schema.variables[variable].recode(column)
            for variable, column in self._columns.items()
        }
        self._add_endings(schema.action_ending, logs.ends_by_action)
        ends_on_arrival = logs.terminated & ~logs.is_open & (logs.lengths > 0)
        self._add_endings(schema.arrival_ending, ends_on_arrival)
        for covariate, variable in schema.emptiness.items():
            is_empty = self._codes[covariate] == schema.variables[covariate].levels
            self._codes[variable] = np.roll(is_empty, -1).astype(np.uint16)
        self._all_steps = PanelSteps(self, np.arange(len(logs.segment)))

    def codes_of(self, variable: int) -> Codes:
        """A derived variable's are made when first read, since a model uses few."""
        if variable not in self._codes:
            self._codes[variable] = self.schema.variables[variable].bins(self.numbers_of(variable))
        return self._codes[variable]

    def numbers_of(self, variable: int) -> Floats:
        """As for `Rows.numbers`."""
        column = self.schema.variables[variable]
        if column.role == "derived" and column.derivation is not None:
            return self.derived_numbers(column.derivation)
        if column.is_binned_by_model:
            return numbers_in(self._columns[variable])
        return column.amounts[self._codes[variable]]

    def derived_numbers(self, derivation: Derivation) -> Floats:
        logs, variables = self.logs, self.schema.variables
        return logged_values(derivation, variables, logs.first_step, logs.rows, self.numbers_of)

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
        self._codes[variable] = codes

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
        role = schema.variables[variable].role
        if role == "emptiness" or schema.variables[variable].is_forecast:
            is_shown &= self.is_move & ~self.logs.is_last_of(self.logs.terminated)
        if role == "ending":
            is_shown &= ~self.logs.is_last_of(self.logs.may_have_ended)
        is_shown &= self.logs.count > 0
        return self._all_steps if is_shown.all() else PanelSteps(self, np.flatnonzero(is_shown))


@dataclass(frozen=True, eq=False)
class PanelSteps(Rows):
    """Some of a panel's steps."""

    panel: Panel
    indices: Ints
    _codes: dict[Input, Codes] = field(default_factory=dict)  # of the inputs read so far
    _readings: dict[Input, Floats] = field(default_factory=dict)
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

    @property
    def variables(self) -> Sequence[Variable]:
        return self.panel.schema.variables

    def _lagged(self, by_row: AnyArray, lag: int, no_value: float) -> AnyArray:
        """A lag that reaches outside a step's segment gives no value."""
        values = by_row.take(self._rows - lag, mode="clip")
        is_outside = ~self.panel.is_move[self.indices] if lag == NEXT else self._positions < lag
        values[is_outside] = no_value
        return values

    def _codes_at(self, value: Input) -> Codes:
        if value not in self._codes:
            variable, lag, _ = value
            if lag == RESIDUAL:
                codes = self.panel.laws[variable].levels_of(self, make_team(1))
            else:
                no_value = self.variables[variable].levels
                codes = self._lagged(self.panel.codes_of(variable), lag, no_value)
            self._codes[value] = codes
        return self._codes[value]

    def _readings_at(self, value: Input) -> Floats | None:
        if not self.variables[value.variable].is_binned_by_model:
            return None
        if value not in self._readings:
            by_row = self.panel.numbers_of(value.variable)
            self._readings[value] = self._lagged(by_row, value.lag, np.nan)
        return self._readings[value]

    def read(self, input_: Input) -> Codes:
        if input_ not in self._codes:
            self._codes[input_] = super().read(input_)
        return self._codes[input_]
