"""The report page's answer, and its sections for a plan and a diagnosis."""

from collections.abc import Iterator
from html import escape
from typing import Any

import numpy as np

from mcesid.api.logs import Logs
from mcesid.base.errors import InputError
from mcesid.base.wording import number
from mcesid.decisions.plan import Plan
from mcesid.plots.markup import facts_html, figure_html, table_html, warnings_html
from mcesid.plots.plans import draw_plan, draw_practice

_SHOWN_ROWS = 15
_ROLES = {
    "policy": "Policy",
    "otherwise": "Elsewhere",
    "baseline": "Compared with",
    "reward": "Reward",
    "given": "Given",
}


def _between(interval: tuple[float, float] | None) -> str:
    return "" if interval is None else " (95% interval {} to {})".format(*map(number, interval))


def _more_or_less(difference: float) -> str:
    return f"{number(abs(difference))} {'more' if difference >= 0 else 'less'}"


def answer_of_forecast(result: Any) -> str:
    """For a forecast of any family."""
    if not getattr(result, "_has_value", True):
        return "There is no reward to add up, so this page shows only where the system will be."
    total = number(result.value) + _between(getattr(result, "interval", None))
    sentence = f"Under this policy the expected total is {total}."
    if result.difference is None:
        return sentence
    baseline = getattr(result, "_question", {}).get("baseline", "the baseline")
    sentence += f" That is {_more_or_less(result.difference)} than under {baseline}"
    if (interval := getattr(result, "difference_interval", None)) is not None:
        sentence += "; the difference lies between {} and {}".format(*map(number, interval))
        sentence += ", so its sign is not established" * (interval[0] <= 0 <= interval[1])
    return sentence + "."


def answer_of_plan(plan: Plan) -> str:
    sentence = f"The plan's expected total is {number(plan.value)}"
    if plan.difference is not None:
        sentence += f", which is {_more_or_less(plan.difference)} than under current practice"
    if (bound := plan.lower_bound) is not None:
        sentence += (
            f". It is better by at least {number(bound)}, with 95% confidence"
            if bound > 0
            else ". A gain is not established"
        )
    return sentence + "."


def question_lines(result: Any) -> list[tuple[str, str]]:
    """The policy and the reward that were asked about, where the result knows them."""
    if not hasattr(result, "_question"):
        return []
    asked = {"reward": "as learnt from the logs"} if getattr(result, "_has_value", True) else {}
    asked |= result._question
    return [(heading, asked[role]) for role, heading in _ROLES.items() if role in asked]


def plan_sections(plan: Plan) -> Iterator[str]:
    yield "<h2>Plan</h2>"
    yield facts_html([*question_lines(plan), *plan._lines()])
    yield warnings_html(plan.warnings)
    yield figure_html(draw_plan(plan), "Grey states were never logged, or end the episode.")
    if len(changes := plan._changes()):
        is_compared = "times_logged" in changes
        yield (
            "<p>Where the rule differs from current practice, in the most logged states:</p>"
            * is_compared
        )
        yield table_html(changes.head(_SHOWN_ROWS).sort_index())


def diagnosis_sections(model: Any, logs: Logs) -> Iterator[str]:
    yield "<h2>Is the state enough?</h2>"
    try:
        diagnosis = model.diagnose(logs)
    except InputError as error:
        yield f"<p>{escape(str(error))}</p>"
        return
    yield warnings_html(diagnosis.warnings) or "<p>Nothing in the logs shows that it is not.</p>"
    yield "<p>The bits a transition that are gained on held-out episodes by knowing more:</p>"
    table = diagnosis.table.reset_index()
    yield table_html(table.assign(found=np.where(table.found, "yes", "no")).round(4))
    yield figure_html(
        draw_practice(diagnosis),
        "Current practice, as logged and as forecast. A hidden cause of both the action and its "
        "result may leave no trace here.",
    )
