"""A Gaussian model's sections of the report page."""

from collections.abc import Iterator

from mcesid.api.gaussian.model import GaussianModel
from mcesid.api.logs import Logs
from mcesid.plots import gaussian_responses, signals
from mcesid.plots.canvas import MOST_PANELS
from mcesid.plots.markup import figure_html, warnings_html


def _fit_sections(model: GaussianModel, logs: Logs | None) -> Iterator[str]:
    yield "<h2>Fit</h2>"
    yield warnings_html(model.report.notes)
    if logs is not None:
        yield figure_html(
            signals.free_run(model, logs),
            "The model's response to the logged inputs, with no help from measured outputs.",
        )
    yield figure_html(
        signals.residuals(model, logs),
        "The residuals of an adequate model stay within the band. A correlation with the input at "
        "lag 0 means feedthrough, or feedback.",
    )


def _dynamics_sections(model: GaussianModel) -> Iterator[str]:
    yield "<h2>Dynamics</h2>"
    if drivers := model.inputs + model.disturbances:
        yield warnings_html(filter(None, [model._data.band_caution]))
        most = gaussian_responses.MOST_INPUTS
        is_cut = len(drivers) > most or len(model.outputs) > MOST_PANELS
        remark = " The shading is a 95% band." * (model._data.uncertainty is not None)
        remark += f" At most {MOST_PANELS} outputs and {most} inputs are shown." * is_cut
        yield figure_html(
            gaussian_responses.step(model),
            f"The change in each output after an input rises by 1 and stays there.{remark}",
        )
        yield figure_html(
            gaussian_responses.bode(model),
            f"The Bode plot: how each output answers a sine wave in an input.{remark}",
        )
    if len(model.poles):
        yield figure_html(
            gaussian_responses.poles(model),
            "The model is stable if every pole lies inside the circle. Those near it are slow.",
        )


def gaussian_sections(model: GaussianModel, logs: Logs | None) -> Iterator[str]:
    if logs is not None or model._data.diagnostics is not None:
        yield from _fit_sections(model, logs)
    if model.horizon is None:
        yield from _dynamics_sections(model)
