"""A plan's rule beside current practice."""

from functools import partial
from typing import Any

import numpy as np

from mcesid.base.arrays import ratio, totals
from mcesid.decisions.diagnosis import Diagnosis
from mcesid.decisions.plan import Plan
from mcesid.decisions.planner import logged_visits
from mcesid.plots.canvas import BLUE, GREY, finished, label_ticks, name_of, panels, text, title_of

_MOST_CELLS = 200


def draw_plan(result: Plan) -> Any:
    """The share of each action in each state. A large space is shown in blocks of states."""
    data = result._data
    states, actions = len(data.states), len(data.actions)
    logged = logged_visits(data, result._experience)
    maps = {"current practice": logged} if logged.any() else {}
    maps["the plan's rule"] = np.eye(actions)[result._rule[0]] * ~data.terminal[:, None]
    figure, axes = panels(len(maps), height=1.4 + 0.12 * min(actions, 12), sharex=True)
    cells = np.arange(states) * min(states, _MOST_CELLS) // states
    for own, (name, weights) in zip(axes.flat, maps.items(), strict=True):
        image = np.stack([totals(cells, column, 0) for column in weights.T])
        drawn = own.imshow(
            ratio(image, image.sum(axis=0), np.nan),
            "Blues",
            aspect="auto",
            vmin=0,
            vmax=1,
            origin="lower",
            extent=(-0.5, states - 0.5, -0.5, actions - 0.5),
            interpolation="nearest",
        )
        own.set(facecolor="#ddd", ylabel=title_of(data.actions))
        own.set_title(name, loc="left", fontsize="medium")
        label_ticks(own.yaxis, partial(name_of, data.actions), actions)
    label_ticks(own.xaxis, partial(name_of, data.states), states)
    own.set_xlabel(title_of(data.states))
    figure.colorbar(drawn, ax=axes, label="share of steps")
    return figure


def draw_practice(diagnosis: Diagnosis) -> Any:
    """What the logs did at each step, beside the forecast of current practice."""
    groups = list(diagnosis.steps.groupby("quantity", sort=False))
    figure, axes = panels(len(groups), height=2.4, sharex=True)
    for own, (name, rows) in zip(axes.flat, groups, strict=True):
        band = rows.logged - 2 * rows.standard_error, rows.logged + 2 * rows.standard_error
        own.plot(rows.step, rows.logged, color=GREY, label="logged")
        own.fill_between(rows.step, *band, color=GREY, alpha=0.2, lw=0, label="two standard errors")
        own.plot(rows.step, rows.forecast, color=BLUE, label="forecast")
        own.set_ylabel(text(name))
    return finished(figure, axes)
