"""The running value of a forecast, beside that of the logs.

The checked value and its interval are found at a few horizons. Between those, the check's
correction and the variance are interpolated along the model's own running value.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mcesid.base.arrays import Floats, ratio, totals
from mcesid.base.errors import InputError
from mcesid.evaluation.estimates import NO_STEPS, Estimates, LoggedPay
from mcesid.reports.charts import GREY, Chart, Curve, Mark, Plot, Ribbon, Scale

_BY_THE_STEP = 1e-9  # a share of the progress, so that it rises even where nothing is paid


def logged_curve(paid: LoggedPay | None, steps: int, discount: float) -> Floats:
    """[steps + 1], by Kaplan and Meier: cut-off episodes would have gone on as others did."""
    if paid is None:
        return np.full(steps + 1, np.nan)

    def mean_by_step(values: Floats) -> Floats:
        is_used = (paid.step < steps) & ~np.isnan(values)
        step, weight = paid.step[is_used], paid.weight[is_used]
        sums = totals(step, weight * values[is_used], steps)
        return ratio(sums, totals(step, weight, steps), np.nan)

    # A step's amount is known more often if it ended the episode, so the two kinds are kept apart.
    hazards = mean_by_step(paid.has_ended)
    amounts = np.zeros(steps)
    for has_ended, shares in ((1, hazards), (0, 1 - hazards)):
        means = mean_by_step(np.where(paid.has_ended == has_ended, paid.amount, np.nan))
        amounts += np.where(shares == 0, 0.0, shares * means)
    going_on = np.cumprod(np.append(paid.live_share, 1 - hazards))[:-1]
    has_none_left = np.logical_or.accumulate(going_on == 0)
    by_step = np.where(has_none_left, 0.0, going_on * discount ** np.arange(steps) * amounts)
    return np.append(0.0, by_step.cumsum())


def _checked_at(estimates: Estimates[Any], steps: int) -> Floats:
    """[policies, 3]: the value and the ends of its interval, at that horizon."""
    question = estimates.repeatable_question
    policies = len(question.policies)
    scenario = replace(question.scenario, horizon=steps)
    shorter = estimates.ask(replace(question, scenario=scenario, contrasts=np.eye(policies)))
    intervals = shorter.intervals or np.full((policies, 2), np.nan)
    return np.column_stack([shorter.required_values, intervals])


def _interpolated(running: Floats, horizons: list[int], checked: Floats) -> Floats:
    """[steps + 1, 3], from one policy's [horizons, 3]."""
    changes = np.diff(running)
    progress = np.append(0.0, np.abs(changes).cumsum())
    progress += _BY_THE_STEP * (progress[-1] or 1.0) * np.arange(len(running))

    def between(at_horizons: Floats) -> Floats:
        return np.interp(progress, np.append(0.0, progress[horizons]), np.append(0.0, at_horizons))

    values = running + between(checked[:, 0] - running[horizons])
    for sign in (1, -1):
        if (sign * changes >= 0).all():  # a total of amounts of one sign cannot turn back
            values = sign * np.maximum.accumulate(sign * values).clip(max=sign * values[-1])
    below, above = (np.sqrt(between((end - checked[:, 0]) ** 2)) for end in checked.T[1:])
    lower, upper = values - below, values + above
    if (checked[:, 1] >= 0).all() and (changes >= 0).all():
        lower = lower.clip(min=0)
    return np.column_stack([values, lower, upper])


def running_curves(estimates: Estimates[Any]) -> list[pd.DataFrame]:
    """One for each policy."""
    steps, values = estimates.steps, estimates.required_values
    if estimates.is_endless:
        raise InputError(NO_STEPS)
    estimates.require_repeatable()
    has_intervals = estimates.intervals is not None
    horizons = [steps]
    if has_intervals and steps:
        spread = np.geomspace(estimates.shortest_horizon, steps, estimates.checked_horizons)
        horizons = np.unique(spread.round().astype(int)).tolist()
    checked = np.full((len(horizons), len(values), 3), np.nan)
    if has_intervals:
        checked[:] = [_checked_at(estimates, horizon) for horizon in horizons]
        checked[-1, 0, 1:] = np.asarray(estimates.intervals)[0]
    checked[-1, :, 0] = values
    logged = logged_curve(estimates.logged_pay(), steps, estimates.question.discount)
    curves = []
    for policy, running in enumerate(estimates.running_values()):
        figures = _interpolated(running, horizons, checked[:, policy])
        table = pd.DataFrame(figures, columns=["value", "lower", "upper"]).assign(logged=logged)
        curves.append(table.rename_axis("step"))
    return curves


def curves_chart(curves: Mapping[str, pd.DataFrame]) -> Chart:
    marks: list[Mark] = []
    for colour, (name, curve) in enumerate(curves.items()):
        steps = curve.index.to_numpy()
        marks.append(Curve(steps, curve.value.to_numpy(), name, colour))
        marks.append(Ribbon(steps, curve.lower.to_numpy(), curve.upper.to_numpy(), colour=colour))
    logged = max(curves.values(), key=len).logged.dropna()
    if len(logged) > 1:
        marks.append(Curve(logged.index.to_numpy(), logged.to_numpy(), "the logs", GREY, "dashed"))
    caption = "The expected total so far, with its 95% interval at each step."
    return Chart([Plot(marks, Scale("step"), Scale("total so far"))], caption, height=3.4)
