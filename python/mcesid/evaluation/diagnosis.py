"""What `diagnose` gives in every family: tests of whether the state is enough."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from mcesid.base.arrays import Floats, Ints, ratio, totals
from mcesid.evaluation.memory_tests import Finding, memory_warnings
from mcesid.reports.charts import GREY, Chart, Curve, Plot, Ribbon, Scale
from mcesid.reports.sections import Presentable, Section, TableBlock
from mcesid.spaces.bins import midpoints
from mcesid.spaces.space import Axis

MOST_COMPARED_STEPS = 200
_SHOWN_STEPS = 6
_STEP_COLUMNS = ["step", "quantity", "logged", "standard_error", "forecast"]
_HIDDEN_CAUSE = (
    "A hidden cause of both the action and its result may leave no trace in these tests."
)


class Diagnosis(Presentable):
    """Whether a model's state is enough to predict the logs. `diagnose` makes one.

    A hidden cause of both the action and its result may leave no trace here.
    """

    def __init__(
        self,
        table: pd.DataFrame,
        caption: str,
        warnings: Sequence[str],
        compare_steps: Callable[[], pd.DataFrame] | None = None,
    ) -> None:
        self._table = table
        self._caption = caption
        self._warnings = warnings
        self._compare_steps = compare_steps

    def __repr__(self) -> str:
        return self.summary()

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the comparison, and not the logs that it is made from."""
        return vars(self) | {"steps": self.steps, "_compare_steps": None}

    def __getitem__(self, column: str) -> "pd.Series[Any]":
        """A column of `table`."""
        return self.table[column]

    @property
    def table(self) -> pd.DataFrame:
        """The tests.

        For a discrete or a factored model, a row gives the held-out `bits_gained` a transition by
        also knowing one more thing, its `standard_error`, and whether it is `found` to be real.

        For a Gaussian model, a row gives an output's fits and residual tests. A fit is
        100 (1 - |error| / |o - mean|) percent. `one_step_fit` predicts each row from the measured
        rows before it, `free_run_fit` from the inputs alone, and `no_change_fit` repeats the row
        before. `whiteness_p` is Ljung and Box's test of the residuals at 20 lags.
        `input_correlation_p` tests them against the same row's inputs and 20 earlier ones.
        """
        return self._table.copy()

    @property
    def warnings(self) -> list[str]:
        """What was found, and how to mend it."""
        return list(self._warnings)

    @cached_property
    def steps(self) -> pd.DataFrame:
        """For each step, a mean over the logged episodes that reach it, beside its forecast.

        The `quantity` is the mean of a numeric column, or else the share of its commonest label.
        It is empty for a Gaussian model, whose `free_run` makes that comparison.
        """
        if self._compare_steps is None:
            return pd.DataFrame(columns=_STEP_COLUMNS)
        return self._compare_steps()

    def _fields(self) -> dict[str, Any]:
        return {"table": self.table.reset_index(), "steps": self.steps, "findings": self.warnings}

    def _tests_block(self) -> TableBlock:
        return TableBlock(self._caption, self._table.reset_index().round(4), "{:z.4g}".format)

    def _conclusion(self) -> list[str]:
        return [*(self._warnings or ["Nothing shows that the state is not enough."]), _HIDDEN_CAUSE]

    def _sections(self) -> list[Section]:
        tables = [self._tests_block()]
        steps = self.steps
        if len(steps):
            shown = np.linspace(0, steps.step.max(), _SHOWN_STEPS).round()
            caption = "Current practice, as logged and as forecast"
            tables.append(TableBlock(caption, steps[steps.step.isin(shown)]))
        return [Section(blocks=[*tables, *self._conclusion()], fields=self._fields)]

    def _page_sections(self) -> list[Section]:
        section = Section("Is the state enough?", warnings=self._warnings)
        charts = [_practice_chart(self.steps)] if len(self.steps) else []
        conclusion = self._conclusion()[len(self._warnings) :]
        return [replace(section, blocks=[self._tests_block(), *charts, *conclusion])]


def memory_diagnosis(
    findings: Sequence[Finding],
    remedies: Mapping[str, str],
    compare_steps: Callable[[], pd.DataFrame],
) -> Diagnosis:
    table = pd.DataFrame(
        [(finding.bits, finding.standard_error, finding.is_found) for finding in findings],
        pd.Index([finding.knowing for finding in findings], name="also_knowing"),
        ["bits_gained", "standard_error", "found"],
    )
    caption = "The bits a transition that are gained on held-out episodes by knowing more"
    return Diagnosis(table, caption, memory_warnings(findings, remedies), compare_steps)


def quantity_of(name: str, axis: Axis, counts: Floats) -> tuple[str, Floats]:
    """What to compare of a column, and its value at each level."""
    if axis.edges is not None and axis.bin_labels != "values":
        return f"mean {name}", midpoints(axis.edges)
    if axis.is_ordered and axis.values.dtype.kind in "iuf":
        return f"mean {name}", axis.values.astype(np.float64)
    commonest = int(counts.argmax())
    return f"share of {name} {axis.text(commonest)}", np.eye(1, len(axis), commonest)[0]


def logged_means(quantities: Mapping[str, Floats], step: Ints, weights: Floats) -> pd.DataFrame:
    """A row for each quantity and early step, from the quantities' values at every logged step."""
    tables = []
    for name, values in quantities.items():
        is_used = (step < MOST_COMPARED_STEPS) & ~np.isnan(values)
        steps, places, sizes = np.unique(step[is_used], return_inverse=True, return_counts=True)
        shares = weights[is_used] / totals(places, weights[is_used], 0)[places]
        means = totals(places, shares * values[is_used], 0)
        squares = totals(places, (shares * (values[is_used] - means[places])) ** 2, 0)
        errors = np.sqrt(ratio(squares * sizes, sizes - 1, np.nan))
        columns = {"step": steps, "quantity": name, "logged": means, "standard_error": errors}
        tables.append(pd.DataFrame(columns))
    return pd.concat(tables, ignore_index=True)


def beside_forecasts(means: pd.DataFrame, forecasts: pd.DataFrame) -> pd.DataFrame:
    """`forecasts` has a row for each step and a column for each quantity."""
    columns = forecasts.columns.get_indexer(pd.Index(means.quantity))
    return means.assign(forecast=forecasts.to_numpy()[means.step, columns])


def _practice_chart(steps: pd.DataFrame) -> Chart:
    plots = []
    for name, rows in steps.groupby("quantity", sort=False):
        step, logged, error, forecast = (
            rows[column].to_numpy() for column in ("step", "logged", "standard_error", "forecast")
        )
        marks = [
            Curve(step, logged, "logged", GREY),
            Ribbon(step, logged - 2 * error, logged + 2 * error, "two standard errors", GREY),
            Curve(step, forecast, "forecast"),
        ]
        plots.append(Plot(marks, Scale("step"), Scale(str(name))))  # type: ignore[arg-type]
    return Chart(plots, "Current practice, as logged and as forecast.", height=2.4)
