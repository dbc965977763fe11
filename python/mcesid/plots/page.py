"""One self-contained HTML page of a model, and of a forecast if there is one."""

from collections.abc import Iterator
from html import escape
from typing import Any

from mcesid import factored, gaussian
from mcesid.api.discrete import DiscreteModel
from mcesid.api.logs import Logs
from mcesid.base.files import PathLike, replacing
from mcesid.decisions.evidence import readable
from mcesid.decisions.forecast import Forecast
from mcesid.decisions.plan import Plan
from mcesid.plots import fits, forecasts
from mcesid.plots.decision_page import (
    answer_of_forecast,
    answer_of_plan,
    diagnosis_sections,
    plan_sections,
    question_lines,
)
from mcesid.plots.factored_page import factored_sections
from mcesid.plots.gaussian_page import gaussian_sections
from mcesid.plots.markup import facts_html, figure_html, table_html, warnings_html

_EVIDENCE_ROWS = 10
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #222; background: #fff; max-width: 56rem;
       margin: 2rem auto; padding: 0 1rem }
h2 { margin-top: 2.5rem; border-bottom: 1px solid #ddd }
img { width: 100% }
pre { background: #f6f6f6; padding: 1rem; overflow-x: auto; font-size: 13px }
table { border-collapse: collapse; margin: 1rem 0; overflow-wrap: anywhere }
th, td { padding: .2rem .8rem; text-align: right; border-bottom: 1px solid #eee }
figure { margin: 1rem 0 } figcaption { color: #555; font-size: 14px }
.answer { font-size: 20px } .facts th, .facts td { text-align: left }
.warning { background: #fff4e0; border-left: 4px solid #d9730d; padding: .6rem 1rem }
"""


def _forecast_parts(
    model: Any, result: Forecast | factored.Forecast | gaussian.Forecast
) -> Iterator[str]:
    yield "<h2>What if?</h2>"
    yield facts_html([*question_lines(result), *result._lines()])
    yield warnings_html(getattr(result, "warnings", ()))
    yield figure_html(
        forecasts.forecast(result),
        "Where the system will be. Any bands show its own randomness, not doubt about the model.",
    )
    if isinstance(result, Forecast) and model.logging_policy is not None:
        yield "<p>The pairs that the policy leans on most for each time that they were logged:</p>"
        yield table_html(readable(result.evidence.head(_EVIDENCE_ROWS), model._data))


def _discrete_parts(model: DiscreteModel, logs: Logs | None, result: Any) -> Iterator[str]:
    if logs is not None:
        yield from diagnosis_sections(model, logs)
    if model.logging_policy is not None:
        yield "<h2>Evidence</h2>"
        yield figure_html(
            fits.evidence(model, result),
            "White is never. Where the logs are white, the model extrapolates.",
        )
    if model.is_markov:
        yield "<h2>Dynamics</h2>"
        yield figure_html(
            fits.transitions(model), "Each column is the distribution of the next state."
        )
        if logs is not None:
            yield figure_html(
                fits.calibration(model, logs),
                f"Calibration on {logs.n_transitions:,} transitions. Logs that the model was "
                "fitted to flatter it.",
            )


def report(
    model: DiscreteModel | factored.FactoredModel | gaussian.GaussianModel,
    path: PathLike,
    *,
    logs: Logs | None = None,
    forecast: Forecast | factored.Forecast | gaussian.Forecast | None = None,
    plan: Plan | None = None,
    title: str = "mcesid report",
) -> None:
    """Writes every figure that applies into one page, which needs no network and no script.

    Args:
        model: A model of any family.
        path: Where to write the HTML.
        logs: Logs to diagnose the model on.
        forecast: A result of `what_if`, whose answer opens the page.
        plan: A result of `plan`, whose rule is shown beside current practice.
        title: The page's heading.
    """
    answers = [] if forecast is None else [answer_of_forecast(forecast)]
    answers += [] if plan is None else [answer_of_plan(plan)]
    has_doubts = any(getattr(own, "warnings", None) for own in (forecast, plan))
    sections = [f"<h1>{escape(title)}</h1>"]
    if answers:
        answers += ["Read the warnings below before relying on this."] * has_doubts
        sections.append(f'<p class="answer">{escape(" ".join(answers))}</p>')
    if not model.report.converged:
        sections.append(
            f'<p class="warning">The fit did not converge: {escape(model.report.reason)}.</p>'
        )
    if forecast is not None:
        sections += _forecast_parts(model, forecast)
    if plan is not None:
        sections += plan_sections(plan)
    if isinstance(model, DiscreteModel):
        sections += _discrete_parts(model, logs, forecast)
    elif isinstance(model, factored.FactoredModel):
        sections += factored_sections(model, logs, forecast)
    else:
        sections += gaussian_sections(model, logs)
    sections.append(f"<h2>Model</h2><pre>{escape(model.summary())}</pre>")
    if len(model.report.trace):
        sections.append(figure_html(fits.convergence(model), "Convergence of the final fit."))
    head = (
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        f"<title>{escape(title)}</title><style>{_STYLE}</style>"
    )
    with replacing(path) as stream:
        stream.write(
            "\n".join(['<!doctype html><html lang="en">', head, *sections, "</html>"]).encode()
        )
