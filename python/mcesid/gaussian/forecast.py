"""The forecast of a Gaussian model."""

from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from mcesid.base.arrays import Floats
from mcesid.base.errors import InputError, listing
from mcesid.evaluation.estimates import NORMAL_95
from mcesid.evaluation.forecast import FORECAST_CAPTION, Forecast, as_endings
from mcesid.gaussian.estimates import LoopMoments
from mcesid.reports.charts import GREY, MOST_PLOTS, ORANGE, Chart, Curve, Mark, Plot, Ribbon, Scale
from mcesid.reports.sections import Fact


def _deviations(covariances: Floats) -> Floats:
    """[rows, channels]."""
    return np.sqrt(covariances.diagonal(0, 1, 2).clip(min=0))


class GaussianForecast(Forecast[LoopMoments]):
    """What a Gaussian model expects of a policy, with the mean and covariance of every step."""

    _amount = "cost"

    @property
    def outputs(self) -> tuple[str, ...]:
        """The outputs' names."""
        return self._outlook.data.channels.outputs

    @property
    def mean(self) -> Floats:
        """Of the observations, [horizon + 1, outputs]."""
        return self._outlook.mean[:, : len(self.outputs)]

    @property
    def covariance(self) -> Floats:
        """Of the observations under the system's noise, [horizon + 1, outputs, outputs]."""
        return self._outlook.covariance[:, : len(self.outputs), : len(self.outputs)]

    @property
    def action_mean(self) -> Floats:
        """[horizon, inputs]."""
        return self._outlook.mean[:-1, len(self.outputs) :]

    @property
    def action_covariance(self) -> Floats:
        """[horizon, inputs, inputs]."""
        return self._outlook.covariance[:-1, len(self.outputs) :, len(self.outputs) :]

    @property
    def unfinished(self) -> float:
        return 1.0

    @property
    def endings(self) -> "pd.Series[float]":
        return as_endings({})

    def marginal(self, column: str | int = 0) -> pd.DataFrame:
        """The `mean` and `standard_deviation` of one output, with a row a step.

        Args:
            column: Its name or position.
        """
        position = self.outputs.index(column) if column in self.outputs else column
        if not isinstance(position, Integral) or not 0 <= position < len(self.outputs):
            raise InputError(f"There is no output {column!r}. Choose from {listing(self.outputs)}.")
        columns = {"mean": self.mean, "standard_deviation": _deviations(self.covariance)}
        table = pd.DataFrame({name: values[:, int(position)] for name, values in columns.items()})
        return table.rename_axis("step")

    @property
    def evidence(self) -> pd.DataFrame:
        """The range of each channel's mean beside its logged range, the farthest outside first."""
        outlook = self._outlook
        means = outlook.channel_means()
        lowest, highest = means.min(axis=0), means.max(axis=0)
        low, _, high = (
            np.full((3, len(lowest)), np.nan) if outlook.levels is None else outlook.levels
        )
        table = pd.DataFrame(
            {
                "channel": outlook.data.channels.names,
                "least": lowest,
                "greatest": highest,
                "least_logged": low,
                "greatest_logged": high,
            }
        )
        excess = np.maximum(low - lowest, highest - high) / np.where(high > low, high - low, 1.0)
        return table.iloc[np.argsort(-excess, kind="stable")].reset_index(drop=True)

    def _further_facts(self) -> list[Fact]:
        finals = zip(self.outputs, self.mean[-1], _deviations(self.covariance)[-1], strict=True)
        return [
            (f"Final {name}", f"{mean:.6g}, with standard deviation {deviation:.3g}")
            for name, mean, deviation in finals
        ]

    def _further_fields(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("mean", "covariance", "action_mean")}

    def _output_plot(self, index: int) -> Plot:
        steps, mean = np.arange(len(self.mean)), self.mean[:, index]
        reach = NORMAL_95 * _deviations(self.covariance)[:, index]
        marks: list[Mark] = [
            Curve(steps, mean, "mean"),
            Ribbon(steps, mean - reach, mean + reach, "95% of runs"),
        ]
        reference = self._outlook.setup.reference
        if reference.any():
            marks.append(Curve(steps, reference[:, index], "reference", GREY, "steps"))
        return Plot(marks, Scale("step"), Scale(self.outputs[index]))

    def _input_plot(self, index: int) -> Plot:
        steps, mean = np.arange(len(self.action_mean)), self.action_mean[:, index]
        reach = NORMAL_95 * _deviations(self.action_covariance)[:, index]
        ends, limits = np.array([mean - reach, mean + reach]), self._outlook.setup.limits
        if limits is not None:
            ends = ends.clip(*limits[:, index])
        marks: list[Mark] = [
            Curve(steps, mean, colour=ORANGE, style="steps"),
            Ribbon(steps, ends[0], ends[1], colour=ORANGE, step="post"),
        ]
        return Plot(marks, Scale("step"), Scale(self._outlook.data.channels.inputs[index]))

    def _chart(self) -> Chart:
        outputs = range(min(len(self.outputs), MOST_PLOTS))
        inputs = range(min(self.action_mean.shape[1], MOST_PLOTS))
        plots = [*map(self._output_plot, outputs), *map(self._input_plot, inputs)]
        return Chart(plots, FORECAST_CAPTION, height=2.2)
