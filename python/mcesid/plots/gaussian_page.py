"""A Gaussian model's sections of the report page."""

from collections.abc import Iterator

from mcesid.api.gaussian.model import GaussianModel
from mcesid.api.logs import Logs
from mcesid.plots import signals
from mcesid.plots.markup import figure_html


def gaussian_sections(model: GaussianModel, logs: Logs | None) -> Iterator[str]:
    if logs is None and model._data.diagnostics is None:
        return
    yield "<h2>Fit</h2>"
    if logs is not None:
        yield figure_html(
            signals.free_run(model, logs),
            "The model's response to the logged inputs, with no help from measured outputs.",
        )
    yield figure_html(
        signals.residuals(model, logs), "The residuals of an adequate model stay within the band."
    )
