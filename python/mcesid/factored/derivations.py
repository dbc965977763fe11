"""The values of derived variables: in whole logs at once, and a step at a time in a simulation.

A total is over the earlier steps. The other running inputs follow a column's latest known value,
which for an action is that of the step before.
"""

from collections.abc import Callable, Sequence

import numpy as np

from mcesid.base.arrays import Floats, Ints, spans, starts_of
from mcesid.factored.inputs import Input, Rows
from mcesid.factored.variables import Derivation, Variable

_ACROSS_COLUMNS = {"greatest": np.maximum.reduce, "sum": np.add.reduce}


def addends(derivation: Derivation, numbers: Floats) -> Floats:
    """What each value of its column adds to a total."""
    if derivation.level is None:
        return numbers
    return np.where(np.isnan(numbers), np.nan, numbers == derivation.level)


def _latest(derivation: Derivation, variables: Sequence[Variable]) -> Input:
    source = derivation.sources[0]
    return Input(source, int(variables[source].role == "action"))


def logged_values(
    derivation: Derivation,
    variables: Sequence[Variable],
    first_steps: Ints,
    row_counts: Ints,
    numbers_of: Callable[[int], Floats],
) -> Floats:
    """At each row of some segments. After a gap in an episode, only the step is known."""
    kind = derivation.kind
    if kind in _ACROSS_COLUMNS:
        return np.asarray(_ACROSS_COLUMNS[kind](list(map(numbers_of, derivation.sources))))
    if kind == "step":
        return spans(first_steps, row_counts).astype(np.float64)
    latest = _latest(derivation, variables)
    numbers = numbers_of(latest.variable)
    rows = np.arange(len(numbers))
    first_rows = np.repeat(starts_of(row_counts)[:-1], row_counts)
    if kind == "total":
        added = np.nan_to_num(addends(derivation, numbers))
        sums = added.cumsum() - added
        values = sums - sums[first_rows]
    elif kind == "first":
        values = np.where(rows - first_rows < latest.lag, np.nan, numbers[first_rows])
    else:
        known = np.roll(numbers, latest.lag)
        is_new = (known != np.roll(known, 1)) | (rows - first_rows <= latest.lag)
        values = (rows - np.maximum.accumulate(rows * is_new)).astype(np.float64)
    return np.where(np.repeat(first_steps > 0, row_counts), np.nan, values)


def present_values(variable: int, now: Rows, before: Rows | None) -> Floats:
    """`before` has the same episodes a step earlier, or is None at their first."""
    derivation = now.variables[variable].derivation
    assert derivation is not None
    kind = derivation.kind
    if kind in _ACROSS_COLUMNS:
        columns = [now.numbers(Input(source)) for source in derivation.sources]
        return np.asarray(_ACROSS_COLUMNS[kind](columns))
    if before is None:
        is_copy = kind == "first"
        return now.numbers(_latest(derivation, now.variables)) if is_copy else np.zeros(len(now))
    earlier = before.numbers(Input(variable))
    if kind == "step":
        return earlier + 1
    latest = _latest(derivation, now.variables)
    if kind == "total":
        return earlier + addends(derivation, before.numbers(Input(latest.variable)))
    if kind == "first":
        return np.where(np.isnan(earlier), now.numbers(latest), earlier)
    return np.where(now.numbers(latest) == before.numbers(latest), earlier + 1, 0.0)
