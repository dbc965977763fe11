"""The rows that a user gives a plan, in the model's codes, with their past if the plan reads it."""

from collections.abc import Sequence

import numpy as np

from mcesid.base.arrays import Bools, Floats, Ints, spans, starts_of
from mcesid.base.errors import InputError, listing, warn
from mcesid.factored.batch import CodedBatch
from mcesid.factored.derivations import logged_values
from mcesid.factored.factor import Draw
from mcesid.factored.inputs import Input
from mcesid.factored.schema import Schema
from mcesid.logs.columns import combinations
from mcesid.logs.read.cells import read_labels
from mcesid.logs.read.keywords import as_list
from mcesid.logs.read.step_column import read_steps
from mcesid.specs.given_rows import GivenRows


def _read(rows: GivenRows, name: str, schema: Schema, variable: int) -> Draw:
    column = schema.variables[variable]
    if column.axis.edges is not None:
        numbers = rows.numbers(name)
        for message in column.extrapolation_warnings(numbers):
            warn(message)
        return Draw(column.bins(numbers), numbers)
    levels = rows.positions(name, column.axis)
    return Draw(np.where(levels < 0, column.levels, levels).astype(np.uint16))


def _is_unknown(schema: Schema, variable: int, draw: Draw) -> Bools:
    """The model knows what an empty cell means only where the logs had some."""
    return (draw.codes == schema.variables[variable].levels) & (not schema.may_be_empty(variable))


class _WholeEpisodes:
    """Rows that show every earlier step of their episodes, and the actions that were taken."""

    def __init__(self, rows: GivenRows, schema: Schema, remedy: str) -> None:
        self._remedy = remedy
        self._rows = rows
        self._schema = schema
        names = rows.placing_columns("episode")
        episodes = combinations([read_labels(rows.table, name).codes for name in names])[1]
        if (episodes < 0).any():
            place = rows.table.describe_row(int(episodes.argmin()))
            raise InputError(f"There is no episode in {place}. Fill it in.")
        self._lengths = np.bincount(episodes)
        self._positions = spans(np.zeros_like(self._lengths), self._lengths)
        self._order = np.argsort(episodes, kind="stable")
        step_columns = rows.placing_columns("step")
        if step_columns:
            times = read_steps(rows.table, step_columns, rows.reading.get("step_format"))
            self._order = np.lexsort((times.values, episodes))
            self._require_every_step(times.values[self._order], times.is_numeric)
        self.is_unknown = np.zeros(len(rows), dtype=bool)

    def _require_every_step(self, times: Floats, is_numeric: bool) -> None:
        clock, is_first = self._schema.clock, self._positions == 0
        intervals = np.diff(times, prepend=times[:1])
        is_wrong = ~is_first & (intervals == 0)
        if clock is not None and is_numeric and self._rows.reading.get("gaps") != "join":
            if clock.period is not None:
                is_wrong |= ~is_first & ~np.isclose(intervals, clock.period)
            if clock.first is not None:
                is_wrong |= is_first & ~np.isclose(times, clock.first)
        if is_wrong.any():
            place = self._rows.table.describe_row(int(self._order[is_wrong.argmax()]))
            raise InputError(
                f"The plan reads earlier steps, and those before {place} are missing or repeated. "
                f"Give each episode from its first step, with one row a step, or {self._remedy}."
            )

    def _numbers(self, variable: int) -> Floats:
        """In order. An empty cell leaves the later rows of its episode unknown."""
        schema = self._schema
        column = schema.variables[variable]
        self._rows.require([column.name], "It reads that column's earlier steps.")
        draw = _read(self._rows, column.name, schema, variable)
        is_empty = _is_unknown(schema, variable, draw)[self._order]
        earlier = is_empty.cumsum() - is_empty
        first_rows = starts_of(self._lengths)[:-1].repeat(self._lengths)
        self.is_unknown[self._order] |= earlier > earlier[first_rows]
        numbers = column.amounts[draw.codes] if draw.readings is None else draw.readings
        return numbers[self._order]

    def numbers(self, input_: Input) -> Floats:
        """Of an earlier value or a running input, in the order of the rows."""
        variables = self._schema.variables
        derivation = variables[input_.variable].derivation
        if derivation is None:
            ordered = np.roll(self._numbers(input_.variable), input_.lag)
            ordered[self._positions < input_.lag] = np.nan
        else:
            first_steps = np.zeros_like(self._lengths)
            ordered = logged_values(
                derivation, variables, first_steps, self._lengths, self._numbers
            )
        numbers = np.empty_like(ordered)
        numbers[self._order] = ordered
        return numbers


def _put_numbers(batch: CodedBatch, input_: Input, numbers: Floats) -> None:
    """As `Rows.numbers` gives them."""
    column = batch.variables[input_.variable]
    if column.axis.edges is not None:
        batch.put(input_, Draw(column.bins(numbers), numbers))
    else:  # NaN sorts last, where the code for no value is
        order = np.argsort(column.amounts)
        codes = order[np.searchsorted(column.amounts[order], numbers)]
        batch.put(input_, Draw(codes.astype(np.uint16)))


def _present_columns(schema: Schema, inputs: Sequence[Input]) -> list[int]:
    """Those that are read now, or that a running input follows."""
    sources = {source for input_ in inputs for source in schema.sources_of(input_.variable)}
    return sorted(sources.intersection(schema.with_role("observation", "covariate")))


def coded_rows(
    rows: GivenRows, steps: Ints, schema: Schema, inputs: Sequence[Input]
) -> tuple[CodedBatch, Bools]:
    """And which of them lack a value that is needed."""
    variables = schema.variables
    batch = CodedBatch(schema, np.arange(len(rows)), memory=max([1, *(i.lag for i in inputs)]))
    present = _present_columns(schema, inputs)
    rows.require([variables[variable].name for variable in present])
    is_incomplete = np.zeros(len(rows), dtype=bool)
    for variable in present:
        draw = _read(rows, variables[variable].name, schema, variable)
        batch.put(Input(variable), draw)
        is_incomplete |= _is_unknown(schema, variable, draw)

    absent = []
    for input_ in filter(schema.is_past, inputs):
        name = input_.name(variables)
        if schema.is_step(input_):
            _put_numbers(batch, input_, steps.clip(min=0).astype(np.float64))
        elif rows.find(name) is not None:
            batch.put(input_, _read(rows, name, schema, input_.variable))
        else:
            absent.append(input_)
    columns = f"the columns {listing((input_.name(variables) for input_ in absent), 40)}"
    if absent and rows.placing_columns("episode"):
        episodes = _WholeEpisodes(rows, schema, columns)
        for input_ in absent:
            _put_numbers(batch, input_, episodes.numbers(input_))
        is_incomplete |= episodes.is_unknown
    elif absent and steps.any():
        episode_columns = as_list(rows.reading.get("episode", "episode"))
        whole = f"whole episodes with {listing(episode_columns)}, or " if episode_columns else ""
        raise InputError(
            f"The plan reads earlier steps. Give {whole}{columns}. For an episode's first row, a "
            "'step' of 0 is enough."
        )
    else:
        batch.derive([input_.variable for input_ in absent if not input_.lag])
    return batch, is_incomplete
