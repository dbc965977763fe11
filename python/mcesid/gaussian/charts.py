"""How a Gaussian model follows its logs, and its step response, Bode plot and poles."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from mcesid.base.arrays import Floats
from mcesid.base.errors import InputError
from mcesid.evaluation.charts import ModelCharts
from mcesid.gaussian import responses
from mcesid.gaussian.diagnostics import Diagnostics, diagnose
from mcesid.gaussian.model_data import GaussianData
from mcesid.gaussian.process_model import ProcessModel
from mcesid.gaussian.signals import Signals
from mcesid.logs.logs import Logs
from mcesid.logs.segments import rate_unit, time_unit
from mcesid.reports.charts import (
    GREY,
    MOST_PLOTS,
    ORANGE,
    Bars,
    Chart,
    Curve,
    Mark,
    Plot,
    Ribbon,
    Scale,
)
from mcesid.reports.sections import Section

_MOST_INPUTS = 4
_SHOWN_ROWS = 30_000  # of a free run
_NORMAL_99 = 2.58
_FEWEST_STEPS = 10
_MOST_STEPS = 1000
_FREQUENCIES = 200


def _banded(x: Floats, value: Floats, ends: Floats) -> list[Mark]:
    """A band that dwarfs the value is cut short, so that the value can still be seen."""
    finite = value[np.isfinite(value)]
    low, high = (finite.min(), finite.max()) if len(finite) else (0.0, 0.0)
    reach = high - low or 1.0
    lower, upper = ends.clip(low - reach, high + reach)
    return [Curve(x, value), Ribbon(x, lower, upper)]


class GaussianCharts(ModelCharts):
    def __init__(
        self,
        data: GaussianData,
        signals_of: Callable[[Logs | None], Signals | None],
        diagnostics_of: Callable[[Logs | None], Diagnostics],
    ) -> None:
        super().__init__(data.report)
        self._data = data
        self._signals_of = signals_of
        self._diagnostics_of = diagnostics_of
        self._outputs = data.channels.outputs[:MOST_PLOTS]
        self._exogenous = data.channels.exogenous[:_MOST_INPUTS]

    def page_sections(self, logs: Logs | None, forecast: Any) -> list[Section]:
        data, sections = self._data, []
        has_logs = self._signals_of(logs) is not None
        if has_logs or data.diagnostics is not None:
            charts = [self.free_run(logs)] if has_logs else []
            charts.append(self.residuals(logs))
            sections.append(Section("Fit", warnings=data.report.notes, blocks=charts))
        if data.system.horizon is None:
            charts = [self._step_response(), self._bode()] if self._exogenous else []
            if len(data.system.poles):
                charts.append(self._poles())
            warnings = [data.band_warning] if self._exogenous and data.band_warning else []
            sections.append(Section("Dynamics", warnings=warnings, blocks=charts))
            for output, source in product(self._outputs[:_MOST_INPUTS], self._exogenous):
                with suppress(InputError):  # no low order follows that response
                    sections += ProcessModel(data, output, source, None)._sections()
        return sections

    def free_run(self, logs: Logs | None) -> Chart:
        signals = self._signals_of(logs)
        if signals is None:
            raise InputError("This model remembers no logs. Give some to run it on.")
        system, signals = self._data.system, signals.head(_SHOWN_ROWS)
        fits, simulated = diagnose(system, signals).fits, system.free_run(signals)
        samples, plots = np.arange(len(simulated)) * self._data.step_length, []
        for index, name in enumerate(self._outputs):
            is_read = ~np.isnan(signals.observations[:, index])
            measured = signals.observations[is_read, index]
            margin = np.ptp(measured) or 1.0
            shown = simulated[:, index].clip(measured.min() - margin, measured.max() + margin)
            curves = [
                Curve(samples[is_read], measured, "measured", GREY, "thin"),
                Curve(samples, shown, "free run", style="thin"),
            ]
            one_step, free_run, no_change = fits[:, index]
            title = (
                f"Fit: free run {free_run:.4g}%, one step {one_step:.4g}%, "
                f"no change {no_change:.4g}%"
            )
            plots.append(Plot(curves, Scale(time_unit(self._data.period)), Scale(name), title))
        caption = "The model's response to the logged inputs, with no help from measured outputs."
        return Chart(plots, caption, height=2.6)

    def residuals(self, logs: Logs | None) -> Chart:
        diagnostics = self._diagnostics_of(logs)
        with_inputs = diagnostics.input_correlation
        if diagnostics.same_row_correlation is not None:
            with_inputs = np.concatenate([diagnostics.same_row_correlation[None], with_inputs])
        lags = np.arange(len(diagnostics.autocorrelation) + 1)
        reach = np.full(2, _NORMAL_99 / np.sqrt(diagnostics.transitions))
        band = Ribbon(np.array([-0.5, lags[-1] + 0.5]), -reach, reach, colour=ORANGE, opacity=0.15)
        scale, plots = Scale("lag", int, len(lags)), []
        for index, name in enumerate(self._outputs):
            bars = Bars(lags[1:], diagnostics.autocorrelation[:, index])
            plots.append(
                Plot([bars, band], scale, Scale(name), "Correlation with earlier residuals")
            )
            curves = [
                Curve(
                    lags[-len(with_inputs) :], with_inputs[:, index, place], driver, place, "marked"
                )
                for place, driver in enumerate(self._data.channels.exogenous[:MOST_PLOTS])
            ]
            if curves:
                plots.append(Plot([*curves, band], scale, Scale(), "Correlation with the inputs"))
        caption = (
            "The residuals of an adequate model stay within the band. A correlation with the input "
            "at lag 0 means feedthrough, or feedback."
        )
        return Chart(plots, caption, columns=2 if self._exogenous else 1, height=2.4)

    @cached_property
    def _settling_steps(self) -> int:
        """Until every response has come close to where it ends, and a little longer."""
        if np.abs(self._data.system.poles).max(initial=0) >= 1:
            return 10 * _FEWEST_STEPS
        values = responses.step_response(self._data, _MOST_STEPS).value
        return int(np.clip(1.3 * responses.settling_steps(values), _FEWEST_STEPS, _MOST_STEPS))

    def _response_chart(self, plots: list[Plot], caption: str, height: float) -> Chart:
        channels = self._data.channels
        if self._data.uncertainty is not None:
            caption += " The shading is a 95% band."
        if len(channels.exogenous) > _MOST_INPUTS or len(channels.outputs) > MOST_PLOTS:
            caption += f" At most {MOST_PLOTS} outputs and {_MOST_INPUTS} inputs are shown."
        return Chart(plots, caption, len(self._exogenous), height)

    def _step_response(self) -> Chart:
        band = responses.step_response(self._data, self._settling_steps)
        steps = np.arange(len(band.value), dtype=np.float64) * self._data.step_length
        plots = [
            Plot(
                _banded(steps, band.value[:, row, column], band._ends[..., row, column]),
                Scale(f"{time_unit(self._data.period)} after a unit step"),
                Scale(output),
                f"From {driver}",
            )
            for row, output in enumerate(self._outputs)
            for column, driver in enumerate(self._exogenous)
        ]
        caption = "The change in each output after an input rises by 1 and stays there."
        return self._response_chart(plots, caption, 1.2 + 1.6 / len(self._outputs))

    def _bode(self) -> Chart:
        frequencies = np.geomspace(0.3 / self._settling_steps, np.pi, _FREQUENCIES)
        band = responses.frequency_response(self._data, frequencies)
        with np.errstate(divide="ignore"):
            gains, ends = 20 * np.log10(np.abs(band.value)), 20 * np.log10(band._ends)
        phases = np.degrees(np.unwrap(np.angle(band.value), axis=0))
        frequencies /= self._data.step_length
        scale, plots = Scale(f"radians {rate_unit(self._data.period)}", is_log=True), []
        for row, output in enumerate(self._outputs):
            for column, driver in enumerate(self._exogenous):
                marks = _banded(frequencies, gains[:, row, column], ends[..., row, column])
                plots.append(Plot(marks, scale, Scale("gain, dB"), f"From {driver} to {output}"))
            for column in range(len(self._exogenous)):
                curve = Curve(frequencies, phases[:, row, column], colour=ORANGE)
                plots.append(Plot([curve], scale, Scale("phase, °")))
        caption = "The Bode plot: how each output answers a sine wave in an input."
        return self._response_chart(plots, caption, 1.1 + 1.1 / len(self._outputs))

    def _poles(self) -> Chart:
        poles, circle = self._data.system.poles, np.exp(2j * np.pi * np.linspace(0, 1, 200))
        inside, outside = poles[np.abs(poles) < 1], poles[np.abs(poles) >= 1]
        curves = [
            Curve(circle.real, circle.imag, colour=GREY, style="thin"),
            Curve(inside.real, inside.imag, style="crosses"),
            Curve(outside.real, outside.imag, colour=ORANGE, style="crosses"),
        ]
        title = f"The largest pole has size {np.abs(poles).max():.6g}"
        plot = Plot(curves, Scale("real part"), Scale("imaginary part"), title, is_square=True)
        caption = (
            "The model is stable if every pole lies inside the circle. Those near it are slow."
        )
        return Chart([plot], caption, height=3.6)
