"""The charts that a model of any family may offer, and the parts that families share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from mcesid.base.arrays import AnyArray, Floats, ratio, totals
from mcesid.base.errors import InputError
from mcesid.logs.logs import Logs
from mcesid.optimise.report import Report
from mcesid.reports.charts import (
    GREY,
    MOST_PLOTS,
    ORANGE,
    Chart,
    Curve,
    Heatmap,
    Mark,
    Plot,
    Ribbon,
    Scale,
)
from mcesid.reports.sections import Section

LEAST_SHOWN = 1e-3  # probability
_CALIBRATION_EDGES = np.array([0.003, 0.01, 0.03, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9])
_FEWEST_CASES = 10
_MOST_MARKED_ITERATIONS = 50
# The share of runs in each band, and how strongly it is drawn.
_BAND_OPACITIES = {0.9: 0.15, 0.5: 0.3}


@dataclass(frozen=True)
class Predictions:
    """The probabilities that a model gave at some logged steps, each with its step's count."""

    offered: Floats  # of every possible result
    offered_counts: Floats
    realised: Floats  # of the result that came about
    realised_counts: Floats


class ModelCharts(ABC):
    """A family refuses the charts that it lacks here, so that no caller asks which it is."""

    def __init__(self, report: Report) -> None:
        self._report = report

    @abstractmethod
    def page_sections(self, logs: Logs | None, forecast: Any) -> list[Section]:
        """Every chart that applies, for the report page."""

    def transitions(self) -> Chart:
        raise InputError("Transitions need a discrete or a factored model. Use plots.free_run.")

    def evidence(self, forecast: Any) -> Chart:
        raise InputError("This figure needs a discrete or a factored model. Use forecast.evidence.")

    def effects(self, column: str | None) -> Chart:
        raise InputError('Effects need a model from factored.fit, or fit(family="factored").')

    def free_run(self, logs: Logs | None) -> Chart:
        raise InputError("This figure is for a Gaussian model. Use plots.calibration.")

    def residuals(self, logs: Logs | None) -> Chart:
        raise InputError("This figure is for a Gaussian model. Use plots.calibration.")

    def predictions(self, logs: Logs | None) -> Iterator[Predictions]:
        raise InputError("Calibration needs a discrete or a factored model. Use plots.residuals.")

    def reliability(self, logs: Logs | None) -> tuple[Floats, Floats, Floats]:
        """For bins of predicted probability: its mean, the observed frequency, and the cases."""

        def binned(probabilities: Floats, weights: Floats) -> Floats:
            bins = np.digitize(probabilities, _CALIBRATION_EDGES)
            return totals(bins, weights, len(_CALIBRATION_EDGES) + 1)

        hits, cases, expected = np.zeros((3, len(_CALIBRATION_EDGES) + 1))
        for part in self.predictions(logs):
            hits += binned(part.realised, part.realised_counts)
            cases += binned(part.offered, part.offered_counts)
            expected += binned(part.offered, part.offered_counts * part.offered)
        return ratio(expected, cases), ratio(hits, cases), cases

    def calibration(self, logs: Logs | None) -> Chart:
        columns = np.array(self.reliability(logs))
        predicted, observed, cases = columns[:, columns[2] >= _FEWEST_CASES]
        errors = 2 * np.sqrt((predicted * (1 - predicted)).clip(min=0) / cases)
        diagonal = np.array([0.0, 1.0])
        curves = [
            Curve(diagonal, diagonal, "calibrated", GREY, "thin"),
            Curve(
                predicted, observed, "logs, with two standard errors", style="points", errors=errors
            ),
        ]
        plot = Plot(curves, Scale("predicted probability"), Scale("observed frequency"))
        return Chart(
            [plot], "Calibration. Logs that the model was fitted to flatter it.", height=3.8
        )

    def convergence(self) -> Chart:
        trace = self._report.trace
        if len(trace) == 0:
            raise InputError(f"There are no iterations to draw: {self._report.reason}.")
        iterations = np.arange(len(trace))
        scales = Scale("objective"), Scale("stopping measure", is_log=bool((trace[:, 1] > 0).any()))
        is_marked = len(trace) < _MOST_MARKED_ITERATIONS
        plots = [
            Plot(
                [Curve(iterations, values, style="marked" if is_marked else "line")],
                Scale("iteration", int, len(trace)),
                scale,
            )
            for values, scale in zip(trace.T, scales, strict=True)
        ]
        return Chart(plots, "Convergence of the final fit.", columns=2, height=2.8)


def probability_map(values: Floats) -> Heatmap:
    return Heatmap(values.clip(min=LEAST_SHOWN), "probability", (LEAST_SHOWN, 1.0))


def ordered_plot(
    probabilities: Floats, baseline: Floats | None, places: AnyArray, scale: Scale
) -> Plot:
    """The mean and bands of an ordered column, from its probabilities [steps, levels]."""
    steps = np.arange(len(probabilities))
    cumulative = probabilities.cumsum(axis=1)
    marks: list[Mark] = [Curve(steps, probabilities @ places, "mean")]
    for share, opacity in _BAND_OPACITIES.items():
        lower = places[(cumulative < (1 - share) / 2).sum(axis=1)]
        upper = places[(cumulative < (1 + share) / 2).sum(axis=1)]
        marks.append(
            Ribbon(steps, lower, upper, f"{share:.0%} of runs", opacity=opacity, step="mid")
        )
    if baseline is not None:
        marks.append(Curve(steps, baseline @ places, "baseline's mean", ORANGE, "dashed"))
    return Plot(marks, Scale("step"), scale)


def likeliest_plot(
    probabilities: Floats, baseline: Floats | None, name_of: Callable[[int], str], title: str = ""
) -> Plot:
    """The likeliest labels of a column with no order, from its probabilities [steps, levels]."""
    steps = np.arange(len(probabilities))
    likeliest = np.argsort(-probabilities[1:].sum(axis=0))[:MOST_PLOTS]
    curves = []
    for colour, level in enumerate(likeliest):
        curves.append(Curve(steps, probabilities[:, level], name_of(level), colour))
        if baseline is not None:
            curves.append(Curve(steps, baseline[:, level], colour=colour, style="dashed"))
    label = "probability" if baseline is None else "probability (dashed: baseline)"
    return Plot(curves, Scale("step"), Scale(label, limits=(0, None)), title)
