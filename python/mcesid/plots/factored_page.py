"""A factored model's sections of the report page."""

from collections.abc import Iterator

from mcesid.api.factored.model import FactoredModel
from mcesid.api.logs import Logs
from mcesid.decisions.simulated.forecast import Forecast
from mcesid.plots import columns, fits
from mcesid.plots.decision_page import diagnosis_sections
from mcesid.plots.markup import figure_html, table_html

_SHOWN_ROWS = 30


def factored_sections(model: FactoredModel, logs: Logs | None, result: object) -> Iterator[str]:
    data, forecast = model._data, result if isinstance(result, Forecast) else None
    if logs is not None:
        yield from diagnosis_sections(model, logs)
    if data.factors_of("action"):
        yield "<h2>Evidence</h2>"
        yield figure_html(
            columns.draw_evidence(data, forecast),
            "Evidence is thin at steps where the logging policy would hardly take that action.",
        )
        if forecast is not None:
            yield table_html(forecast.evidence.head(_SHOWN_ROWS))
    if not any(own.design.held for own in data.dynamics.values()):
        return
    yield "<h2>What matters</h2>"
    yield figure_html(
        columns.effects(model), "The mean prediction if every logged step had each value."
    )
    yield "<p>The bits that are lost at a step without each input, with the strongest first:</p>"
    yield table_html(model.effects().nlargest(_SHOWN_ROWS, "bits").round(4))
    if columns.moving_columns(data):
        yield figure_html(
            columns.draw_transitions(data), "Each column's next level, on average over the logs."
        )
    if logs is not None:
        yield figure_html(
            fits.calibration(model, logs),
            "Calibration over all the columns. Logs that the model was fitted to flatter it.",
        )
