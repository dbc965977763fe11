"""What a factored model has learnt, a column at a time."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from mcesid.base.arrays import ratio
from mcesid.base.errors import InputError
from mcesid.base.kernels import make_team
from mcesid.evaluation.charts import ModelCharts, Predictions, probability_map
from mcesid.factored.effects import effects, effects_table, summary_of
from mcesid.factored.evaluation.diagnosis import CodedLogs
from mcesid.factored.evaluation.forecast import FactoredForecast, level_scale
from mcesid.factored.inputs import Input
from mcesid.factored.model_data import FactoredData
from mcesid.factored.variables import MODELLED_ROLES
from mcesid.logs.logs import Logs
from mcesid.reports.charts import GREY, MOST_PLOTS, ORANGE, Bars, Chart, Curve, Plot, Scale
from mcesid.reports.sections import Section, TableBlock

_MOST_EFFECTS = 9
_MOST_CURVES = 4
_MOST_STEPS = 20_000
_SHOWN_ROWS = 30
_BAR_SHIFT = 0.2


class FactoredCharts(ModelCharts):
    def __init__(
        self, data: FactoredData, coded: Callable[[Logs | None], CodedLogs | None]
    ) -> None:
        super().__init__(data.report)
        self._data = data
        self._coded = coded
        self._team = make_team()

    def page_sections(self, logs: Logs | None, forecast: Any) -> list[Section]:
        data, sections = self._data, []
        if data.factors_of("action"):
            sections.append(Section("Evidence", blocks=[self.evidence(forecast)]))
        if not any(factor.found_inputs for factor in data.dynamics.values()):
            return sections
        strongest = effects_table(data, self._team).nlargest(_SHOWN_ROWS, "bits").round(4)
        caption = "The bits that are lost at a step without each input, with the strongest first"
        blocks: list[Chart | TableBlock] = [self.effects(None), TableBlock(caption, strongest)]
        if self._moving_columns():
            blocks.append(self.transitions())
        if self._coded(logs) is not None:
            blocks.append(self.calibration(logs))
        return [*sections, Section("What matters", blocks=blocks)]

    def _effect_plot(self, variable: int, cause: Input, bits: float) -> Plot:
        variables = self._data.schema.variables
        target, source = variables[variable], variables[cause.variable]
        response = summary_of(self._data, variable, self._team).responses[cause]
        has_value = response.codes < source.levels
        scale, places = level_scale(source, cause.name(variables))
        x = places[response.codes[has_value]]
        probabilities = response.probabilities[has_value]
        style: Any = "marked" if source.axis.is_ordered else "points"
        name = self._data.schema.target(variable).name(variables)
        if target.is_numeric:
            label = f"mean {name}"
            curves = [Curve(x, probabilities @ target.axis.values, style=style)]
        else:
            label = f"probability of {name}"
            levels = target.commonest_first
            if target.role == "ending":
                levels = levels[levels != 0]  # going on
            curves = [
                Curve(x, probabilities[:, level], target.axis.text(level), colour, style)
                for colour, level in enumerate(levels[:_MOST_CURVES])
            ]
        return Plot(curves, scale, Scale(label), f"{bits:.2g} bits")

    def effects(self, column: str | None) -> Chart:
        shown = list(self._data.dynamics)
        if column is not None:
            shown = [self._data.schema.index_of(column, "column", *MODELLED_ROLES)]
        # A column's own level nearly always comes first, and says least.
        ranked = sorted(
            (cause == Input(variable), -bits, variable, cause)
            for variable, cause, bits in effects(self._data, self._team)
            if variable in shown
        )
        if not ranked:
            raise InputError("No input was found to matter there, so there is nothing to draw.")
        plots = [
            self._effect_plot(variable, cause, -negated_bits)
            for _, negated_bits, variable, cause in ranked[:_MOST_EFFECTS]
        ]
        caption = "The mean prediction if every logged step had each value."
        return Chart(plots, caption, columns=min(len(plots), 3), height=2.7)

    def _moving_columns(self) -> list[int]:
        factors = self._data.factors_of("observation")
        return [
            variable for variable in factors if Input(variable) in factors[variable].found_inputs
        ]

    def _transition_plot(self, variable: int) -> Plot:
        data, column = self._data, self._data.schema.variables[variable]
        shares = np.asarray(summary_of(data, variable, self._team).transitions)
        matrix = np.where(shares.any(axis=1, keepdims=True), shares, np.nan)
        return Plot(
            [probability_map(matrix[np.ix_(column.display_order, column.display_order)].T)],
            Scale(column.name, column.display_axis.text, column.levels),
            Scale(f"next {column.name}", column.display_axis.text, column.levels),
            is_square=True,
        )

    def transitions(self) -> Chart:
        plots = list(map(self._transition_plot, self._moving_columns()[:MOST_PLOTS]))
        if not plots:
            raise InputError("No column moves from its own level, so there is nothing to draw.")
        caption = "Each column's next level, on average over the logs."
        return Chart(plots, caption, columns=min(len(plots), 3), height=3.2)

    def _evidence_plot(self, variable: int, forecast: FactoredForecast | None) -> Plot:
        column = self._data.schema.variables[variable]
        x = np.arange(column.levels)
        logged = column.counts[column.display_order] / column.counts.sum()
        bars = [Bars(x, logged, "logged", GREY)]
        if forecast is not None:
            rows = forecast.evidence[forecast.evidence.column == column.name]
            places = column.positions[column.encode(rows.action.tolist(), "The forecast")]
            visits = np.zeros((2, column.levels))
            visits[:, places] = rows[["expected_visits", "thin_visits"]].T
            shares, thin_shares = ratio(visits, visits[0].sum())
            bars = [
                Bars(x - _BAR_SHIFT, logged, "logged", GREY),
                Bars(x + _BAR_SHIFT, shares, "forecast"),
                Bars(x + _BAR_SHIFT, thin_shares, "on thin evidence", ORANGE),
            ]
        scale = Scale(column.name, column.display_axis.text, column.levels)
        return Plot(bars, scale, Scale("share of steps"))

    def evidence(self, forecast: Any) -> Chart:
        if not isinstance(forecast, FactoredForecast | None):
            raise InputError("The forecast is of another family of model. Give this model's own.")
        shown = list(self._data.factors_of("action"))[:MOST_PLOTS]
        if not shown:
            raise InputError("This model has one action, so there is no evidence to compare.")
        caption = (
            "Evidence is thin at steps where the logging policy would hardly take that action."
        )
        return Chart(
            [self._evidence_plot(variable, forecast) for variable in shown], caption, height=2.6
        )

    def predictions(self, logs: Logs | None) -> Iterator[Predictions]:
        coded = self._coded(logs)
        if coded is None:
            raise InputError("This model remembers no logs. Give some to calibrate it on.")
        for variable, factor in self._data.dynamics.items():
            steps = coded.panel.steps_of(variable).sample(_MOST_STEPS)
            offered = factor.probabilities(steps, self._team)
            realised = offered[np.arange(len(steps)), steps.read(factor.target)]
            offered_counts = steps.weights.repeat(offered.shape[1])
            yield Predictions(offered.ravel(), offered_counts, realised, steps.weights)
