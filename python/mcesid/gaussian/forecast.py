"""The forecast of a Gaussian model."""

import math
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from mcesid.base.arrays import Floats
from mcesid.base.errors import InputError, listing
from mcesid.base.progress import blas_held_to
from mcesid.evaluation.estimates import NORMAL_95
from mcesid.evaluation.forecast import FORECAST_CAPTION, Forecast, as_endings
from mcesid.gaussian.estimates import LoopMoments
from mcesid.gaussian.margins import Margins, StepFigures
from mcesid.logs.segments import time_unit
from mcesid.reports.charts import GREY, MOST_PLOTS, ORANGE, Chart, Curve, Mark, Plot, Ribbon, Scale
from mcesid.reports.sections import Fact

_FIELDS = (
    "mean",
    "covariance",
    "action_mean",
    "phase_margin",
    "gain_margin",
    "overshoot",
    "settling_time",
)


def _deviations(covariances: Floats) -> Floats:
    """[rows, channels]."""
    return np.sqrt(covariances.diagonal(0, 1, 2).clip(min=0))


class GaussianForecast(Forecast[LoopMoments]):
    """What a Gaussian model expects of a policy, with the mean and covariance of every step."""

    _amount = "cost"

    def __getstate__(self) -> dict[str, Any]:
        """These figures run the loop again, which a pickle lacks the history for."""
        return vars(self) | {"_margins": self._margins, "_step_figures": self._step_figures}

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

    @cached_property
    def _margins(self) -> Margins | None:
        setup = self._outlook.setup
        with blas_held_to(1):
            return Margins.of(setup) if setup.system.horizon is None else None

    @cached_property
    def _step_figures(self) -> StepFigures | None:
        return StepFigures.of(self._outlook.setup)

    @property
    def phase_margin(self) -> float | None:
        """In degrees. It is negative if the loop is unstable, and None if nothing is fed back.

        With several inputs, each margin is the least of any one loop while the others are closed.
        """
        return None if self._margins is None else self._margins.phase

    @property
    def gain_margin(self) -> float | None:
        """The factor on the loop's gain, nearest to 1, that puts it at the edge of stability."""
        return None if self._margins is None else self._margins.gain

    @property
    def overshoot(self) -> float | None:
        """In percent, after the reference's largest step, with no noise and nothing changed since.

        It is infinite if the run never settles, and None if no output steps.
        """
        return None if self._step_figures is None else self._step_figures.overshoot

    @property
    def settling_time(self) -> float | None:
        """From that step until the outputs stay within 2% of it, in the units of the `period`."""
        if self._step_figures is None:
            return None
        return self._step_figures.settling_steps * self._outlook.data.step_length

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

    def _loop_facts(self) -> list[Fact]:
        facts, margins = [], self._margins
        if margins is not None and not margins.is_stable:
            return [("Margins", "none, since the loop is unstable")]
        if margins is not None:
            facts.append(
                ("Margins", f"phase {margins.phase:.3g} degrees, gain {margins.gain:.3g} times")
            )
        if self.settling_time == math.inf:
            facts.append(("Step", "it never settles"))
        elif self.settling_time is not None:
            settling = f"{self.settling_time:.6g} {time_unit(self._outlook.data.period)}"
            facts.append(
                ("Step", f"overshoots by {self.overshoot:.1f}%, and settles in {settling}")
            )
        return facts

    def _further_facts(self) -> list[Fact]:
        finals = zip(self.outputs, self.mean[-1], _deviations(self.covariance)[-1], strict=True)
        return [
            *(
                (f"Final {name}", f"{mean:.6g}, with standard deviation {deviation:.3g}")
                for name, mean, deviation in finals
            ),
            *self._loop_facts(),
        ]

    def _further_fields(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _FIELDS}

    def _time_axis(self, rows: int) -> tuple[Floats, Scale]:
        data = self._outlook.data
        return np.arange(rows, dtype=np.float64) * data.step_length, Scale(time_unit(data.period))

    def _output_plot(self, index: int) -> Plot:
        steps, scale = self._time_axis(len(self.mean))
        mean = self.mean[:, index]
        reach = NORMAL_95 * _deviations(self.covariance)[:, index]
        marks: list[Mark] = [
            Curve(steps, mean, "mean"),
            Ribbon(steps, mean - reach, mean + reach, "95% of runs"),
        ]
        reference = self._outlook.setup.reference
        if reference.any():
            marks.append(Curve(steps, reference[:, index], "reference", GREY, "steps"))
        return Plot(marks, scale, Scale(self.outputs[index]))

    def _input_plot(self, index: int) -> Plot:
        steps, scale = self._time_axis(len(self.action_mean))
        mean = self.action_mean[:, index]
        reach = NORMAL_95 * _deviations(self.action_covariance)[:, index]
        ends, limits = np.array([mean - reach, mean + reach]), self._outlook.setup.limits
        if limits is not None:
            ends = ends.clip(*limits[:, index])
        marks: list[Mark] = [
            Curve(steps, mean, colour=ORANGE, style="steps"),
            Ribbon(steps, ends[0], ends[1], colour=ORANGE, step="post"),
        ]
        return Plot(marks, scale, Scale(self._outlook.data.channels.inputs[index]))

    def _chart(self) -> Chart:
        outputs = range(min(len(self.outputs), MOST_PLOTS))
        inputs = range(min(self.action_mean.shape[1], MOST_PLOTS))
        plots = [*map(self._output_plot, outputs), *map(self._input_plot, inputs)]
        return Chart(plots, FORECAST_CAPTION, height=2.2)
