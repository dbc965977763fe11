"""The inputs that the search is offered beside the columns.

Running inputs sum up an episode so far. Columns that share a scale have a greatest and a sum.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from mcesid.base.arrays import Floats, Ints, totals
from mcesid.factored.binning import quantile_axis
from mcesid.factored.derivations import addends
from mcesid.factored.panel import Panel
from mcesid.factored.schema import Schema
from mcesid.factored.variables import MAX_BINS, Derivation, Variable
from mcesid.spaces.space import Axis

_MOST_COUNTED_LABELS = 4  # of a column whose labels each have a total
_FEWEST_SHARING = 3  # columns, since an interaction serves for two
_SHARED_RANGE = 0.6  # of the span of two columns, for them to share a scale
_SAMPLED_ROWS = 2**15
_FURTHER_BINS = 8
_SAME_CORRELATION = 1 - 1e-9
_SHORTEST_EPISODE = 3  # steps, for a running input to say more than the last step does


def _running(schema: Schema) -> Iterator[tuple[str, Derivation]]:
    yield "step", Derivation("step")
    for index in schema.changing_columns:
        column = schema.variables[index]
        if schema.may_be_empty(index):
            continue
        if column.is_numeric or column.is_scale:
            yield f"{column.name}[total]", Derivation("total", (index,))
        elif column.levels <= _MOST_COUNTED_LABELS:
            # The commonest label's total follows from the others and the step.
            for level in column.commonest_first[1:].tolist():
                name = f"{column.name}[total of {column.axis.text(level)}]"
                yield name, Derivation("total", (index,), level)
        if not column.is_real:
            yield f"{column.name}[since]", Derivation("since", (index,))
        if column.axis.is_ordered or column.levels == 2:
            yield f"{column.name}[first]", Derivation("first", (index,))


def _share_a_scale(first: Variable, second: Variable) -> bool:
    lows, highs = np.transpose([column.amounts[[0, -2]] for column in (first, second)])
    is_alike = (first.is_real, first.is_numeric) == (second.is_real, second.is_numeric)
    return is_alike and highs.min() - lows.max() >= _SHARED_RANGE * (highs.max() - lows.min())


def _across_columns(schema: Schema) -> Iterator[tuple[str, Derivation]]:
    columns = schema.variables
    ungrouped = [
        index
        for index in schema.with_role("observation")
        if columns[index].is_modelled and columns[index].axis.is_ordered
    ]
    while ungrouped:
        first = columns[ungrouped[0]]
        group = tuple(index for index in ungrouped if _share_a_scale(first, columns[index]))
        ungrouped = [index for index in ungrouped[1:] if index not in group]
        if len(group) >= _FEWEST_SHARING:
            for kind in ("greatest", "sum"):
                name = f"{kind} of {first.name} to {columns[group[-1]].name}"
                yield name, Derivation(kind, group)


def _extended(axis: Axis, least: float, most: float) -> Axis:
    """With further bins out to those values, so that a trend can be followed past the logs."""
    labels, edges = axis.values.astype(np.float64), np.asarray(axis.edges)
    spacing = np.diff(labels).mean()

    def further(start: float, reach: float) -> Floats:
        count = min(int(np.abs(reach - start) / spacing), _FURTHER_BINS)
        return np.linspace(start, reach, count + 1)[1:]

    below = further(edges[0], min(least, edges[0]))[::-1]
    above = further(edges[-1], max(most, edges[-1]))
    labels = np.concatenate([below, labels, above])
    further_edges = np.concatenate([labels[:1], labels[:-1] / 2 + labels[1:] / 2, labels[-1:]])
    further_edges[len(below) + 1 : len(below) + len(axis)] = edges[1:-1]
    return Axis(labels.tolist(), is_ordered=True, edges=further_edges, bin_labels="values")


class _Builder:
    """Bins come from a sample of the rows that a step leaves."""

    def __init__(self, panel: Panel) -> None:
        logs = panel.logs
        steps: Ints = np.arange(len(logs.segment))
        if len(steps) > _SAMPLED_ROWS:
            steps = np.random.default_rng(0).choice(steps, _SAMPLED_ROWS, replace=False)
        self._panel = panel
        self._rows = logs.departures[steps]
        self._weights = logs.count[steps] * (len(logs.segment) / len(steps))
        self._is_first = logs.position[steps] == 0
        self._patterns: list[Floats] = []  # of the inputs so far, centred and of length 1
        for variable in panel.schema.with_role("observation", "covariate"):
            self._add_if_new(panel.numbers_of(variable)[self._rows])

    def _add_if_new(self, numbers: Floats) -> bool:
        """Notes an input if it varies and is no earlier one in other units, and says whether."""
        known = numbers[~np.isnan(numbers)]
        if not len(known) or not np.ptp(known):
            return False
        pattern = np.nan_to_num((numbers - known.mean()) / np.ptp(known))
        pattern /= np.linalg.norm(pattern)
        if any(abs(pattern @ other) > _SAME_CORRELATION for other in self._patterns):
            return False
        self._patterns.append(pattern)
        return True

    def variable(self, name: str, derivation: Derivation) -> Variable | None:
        panel = self._panel
        variables = panel.schema.variables
        numbers = panel.derived_numbers(derivation)[self._rows]
        if not self._add_if_new(numbers):
            return None
        is_known = ~np.isnan(numbers)
        numbers, weights = numbers[is_known], self._weights[is_known]
        novelty = weights * self._is_first[is_known] if derivation.kind == "first" else weights
        axis = quantile_axis(numbers, weights, novelty, MAX_BINS["derived"])
        if derivation.kind == "total" and variables[derivation.sources[0]].role == "action":
            added = addends(derivation, variables[derivation.sources[0]].amounts[:-1])
            longest = panel.logs.lengths.max() - 1
            axis = _extended(axis, longest * added.min(), longest * added.max())
        levels = len(axis)
        uncounted = Variable(name, "derived", axis, np.ones(levels), np.arange(levels))
        counts = totals(uncounted.bins(numbers), weights, levels)
        return replace(uncounted, counts=counts, derivation=derivation)


def derived_variables(panel: Panel, has_running_inputs: bool) -> list[Variable]:
    logs = panel.logs
    wanted = list(_across_columns(panel.schema))
    has_episodes = logs.is_start_known and not logs.is_aggregated
    if has_running_inputs and has_episodes and logs.lengths.max() >= _SHORTEST_EPISODE:
        wanted += _running(panel.schema)
    builder = _Builder(panel)
    made = (builder.variable(name, derivation) for name, derivation in wanted)
    return [variable for variable in made if variable is not None]
