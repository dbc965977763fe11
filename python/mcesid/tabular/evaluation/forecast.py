"""The forecast of a discrete model."""

from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from mcesid.base.arrays import Floats, read_only, totals
from mcesid.base.checks import require_memory
from mcesid.evaluation.charts import likeliest_plot, ordered_plot
from mcesid.evaluation.forecast import FORECAST_CAPTION, Forecast, as_endings
from mcesid.reports.charts import MOST_PLOTS, Chart, Plot, Scale
from mcesid.reports.sections import Fact
from mcesid.spaces.space import Space
from mcesid.tabular.evaluation.estimates import DiscreteEstimates, Outlook
from mcesid.tabular.evaluation.evidence import evidence_table, readable


def _by_step(outlook: Outlook, rows: Iterator[Floats], width: int) -> Floats:
    shape = outlook.steps + 1, width
    require_memory(8 * shape[0] * width, f"An occupancy of shape {shape}", "Shorten the horizon.")
    return np.fromiter(rows, (np.float64, (width,)), shape[0])


def _marginal(outlook: Outlook, levels: np.ndarray, width: int) -> Floats:
    """[steps + 1, width], given each state's level."""
    rows = (totals(levels, occupancy, width) for occupancy in outlook.occupancies())
    return _by_step(outlook, rows, width)


def _state_name(states: Space, index: int) -> str:
    return str(states.label(index)) if states.is_plain else states.text(index)[1:-1]


class DiscreteForecast(Forecast[Outlook]):
    """What a discrete model expects of a policy, with the probability of every state."""

    _estimates: DiscreteEstimates

    @property
    def unfinished(self) -> float:
        return self._outlook.unfinished

    @property
    def endings(self) -> "pd.Series[float]":
        return as_endings(self._outlook.endings())

    @cached_property
    def occupancy(self) -> Floats:
        """[horizon + 1, S]. An episode that has ended stays where it ended, so rows sum to 1."""
        outlook = self._outlook
        return read_only(_by_step(outlook, outlook.occupancies(), len(outlook.data.states)))

    def marginal(self, column: str | int = 0) -> pd.DataFrame:
        """The probability of each level of one column of the state, with a row a step.

        Args:
            column: Its name or position. A bin is headed by its label.
        """
        states = self._outlook.data.states
        axis, levels = states.levels(states.axis_named(column))
        labels = list(axis.labels)
        table = _marginal(self._outlook, levels, len(axis))
        return pd.DataFrame(table, columns=pd.Index(labels, tupleize_cols=False)).rename_axis(
            "step"
        )

    @property
    def evidence(self) -> pd.DataFrame:
        """The pairs that the policy visits, with the fewest logged uses for each visit first."""
        return evidence_table(self._outlook.data, self._outlook.visits)

    @property
    def answered_by(self) -> str:
        """Its family: "factored" if the state is not enough and that changes the answer."""
        return "discrete" if self._estimates.second_opinion is None else "factored"

    def _further_facts(self) -> list[Fact]:
        reason = self._estimates.second_opinion
        return [] if reason is None else [("Answered by", reason)]

    def _further_fields(self) -> dict[str, Any]:
        return {"answered_by": self.answered_by}

    def _shown_evidence(self) -> pd.DataFrame:
        data = self._outlook.data
        return pd.DataFrame() if data.logged is None else readable(self.evidence, data)

    def _axis_plot(self, axis: int) -> Plot:
        states, baseline = self._outlook.data.states, self._baseline_outlook
        size = states.shape[axis]
        levels = np.unravel_index(np.arange(len(states)), states.shape)[axis]
        if len(states.shape) == 1:
            label = ", ".join(states.names) or states.role
        else:
            label = states.names[axis] if len(states.names) == len(states.shape) else f"axis {axis}"
        scale = Scale(label, states.axes[axis].text if states.grid is None else None, size)
        return ordered_plot(
            _marginal(self._outlook, levels, size),
            None if baseline is None else _marginal(baseline, levels, size),
            np.arange(size),
            scale,
        )

    def _chart(self) -> Chart:
        data, baseline = self._outlook.data, self._baseline_outlook
        if data.states.is_ordered and not data.terminal.any():
            axes = range(min(len(data.states.shape), MOST_PLOTS))
            return Chart(list(map(self._axis_plot, axes)), FORECAST_CAPTION, height=3.4)
        size = len(data.states)
        compared = None if baseline is None else _by_step(baseline, baseline.occupancies(), size)
        plot = likeliest_plot(self.occupancy, compared, partial(_state_name, data.states))
        return Chart([plot], FORECAST_CAPTION, height=3.8)
