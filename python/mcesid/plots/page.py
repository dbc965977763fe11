"""One self-contained HTML page of a model, and of any forecast and plan."""

import base64
import io
import warnings
from typing import Any

from mcesid.base.files import PathLike, replacing
from mcesid.evaluation.forecast import Forecast
from mcesid.evaluation.model import Model
from mcesid.evaluation.plan import Plan
from mcesid.logs.logs import Logs
from mcesid.plots.drawing import draw
from mcesid.plots.figures import require_model
from mcesid.reports.charts import Chart
from mcesid.reports.sections import Section, as_html


def _png(chart: Chart) -> str:
    """In base 64."""
    image = io.BytesIO()
    with warnings.catch_warnings():
        # A label in a script that the font lacks is still spelt out in the page's text.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        draw(chart).savefig(image, format="png", dpi=140)
    return base64.b64encode(image.getvalue()).decode()


def report(
    model: Model[Any, Any],
    path: PathLike,
    *,
    logs: Logs | None = None,
    forecast: Forecast[Any] | None = None,
    plan: Plan | None = None,
    title: str = "mcesid report",
    gamma: float | None = None,
) -> None:
    """Writes every figure that applies into one page, which needs no network and no script.

    Args:
        model: A model of any family.
        path: Where to write the HTML.
        logs: Logs to diagnose the model on; by default, those that it was fitted to.
        forecast: A result of `what_if`, whose answer opens the page.
        plan: A result of `plan`, whose rule is shown beside current practice.
        title: The page's heading.
        gamma: For the forecast's `sensitivity`, which a small discrete model shows anyway.
    """
    require_model(model)
    results = [result for result in (forecast, plan) if result is not None]
    sentences = [result._answer() for result in results]
    if any(result.warnings for result in results):
        sentences.append("Read the warnings below before relying on this.")
    sections = []
    if not model.report.converged:
        sections.append(Section(warnings=[f"The fit did not converge: {model.report.reason}."]))
    sections += [] if forecast is None else forecast._page_sections(gamma)
    sections += [] if plan is None else plan._page_sections()
    sections += model._page_sections(logs, forecast)
    page = as_html(sections, title=title, answer=" ".join(sentences), image_of=_png)
    with replacing(path) as stream:
        stream.write(page.encode())
