"""What a discrete model has learnt, how much evidence it had, and how a fit converged."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from mcesid import factored, gaussian
from mcesid.api.discrete import DiscreteModel, data_of
from mcesid.api.logs import Logs, transitions_of
from mcesid.base.arrays import Floats, Ints, owners_of, ratio, totals
from mcesid.base.counting import distinct
from mcesid.base.errors import InputError
from mcesid.base.kernels import make_team
from mcesid.decisions.forecast import Forecast
from mcesid.plots import columns as by_column
from mcesid.plots.canvas import (
    BLUE,
    GREY,
    LEAST_SHOWN,
    MOST_PANELS,
    chance_map,
    label_ticks,
    name_of,
    panels,
    text,
    title_of,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_CELLS = 200  # along a side of a map
_MOST_ENTRIES = 10_000_000
_CALIBRATION_EDGES = np.array([0.003, 0.01, 0.03, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9])
_FEWEST_CASES = 10


def _cells(size: int) -> Ints:
    """The cell of a map that each state or action falls in."""
    return np.arange(size) * min(size, _MOST_CELLS) // size


def transitions(model: DiscreteModel | factored.FactoredModel) -> "Figure":
    """T(next | state) for the most used actions. A large space is shown in blocks of states.

    Args:
        model: A discrete model; or a factored one, whose columns are shown one by one.
    """
    if isinstance(model, factored.FactoredModel):
        return by_column.draw_transitions(model._data)
    data = data_of(model, "model")
    dynamics = data.dynamics
    size, actions, cells = len(data.states), len(data.actions), _cells(len(data.states))
    uses = np.zeros(actions) if data.logged is None else data.logged.visits.sum(axis=0)
    shown = np.sort(np.argsort(-uses, kind="stable")[:MOST_PANELS])
    columns, side = min(len(shown), 3), int(cells[-1]) + 1
    figure, axes = panels(
        -(-len(shown) // columns), columns, 3.0 if columns == 3 else 4.0, sharey=True
    )
    sources = np.searchsorted(cells, np.arange(side))
    for own, action in zip(axes.flat, shown, strict=False):
        image = np.full((side, side), np.nan)
        for cell in np.flatnonzero(~data.terminal[sources]):
            _, reached, chances = dynamics.rows(0, sources[[cell]] * actions + action, make_team(1))
            image[:, cell] = totals(cells[reached], chances, side)
        drawn = chance_map(own, image, size)
        own.set(
            title=f"{title_of(data.actions)}: {text(name_of(data.actions, action))}"
            * (actions > 1),
            xlabel=title_of(data.states),
        )
        for axis in (own.xaxis, own.yaxis):
            label_ticks(axis, partial(name_of, data.states), size)
        own.tick_params("x", rotation=45 * (len(name_of(data.states, size - 1)) > 3))
    for own in axes.flat[len(shown) :]:
        own.remove()
    axes[0, 0].set_ylabel(f"next {title_of(data.states)}")
    figure.colorbar(drawn, ax=axes.flat[: len(shown)], label="probability", shrink=0.8)
    return figure


def evidence(
    model: DiscreteModel | factored.FactoredModel,
    forecast: Forecast | factored.Forecast | None = None,
) -> "Figure":
    """How often each pair was logged, above how often a forecast uses it. White is never.

    Args:
        model: A discrete model; or a factored one, for which the actions' shares are shown.
        forecast: What the same model's `what_if` gave.
    """
    if isinstance(model, factored.FactoredModel) and not isinstance(forecast, Forecast):
        return by_column.draw_evidence(model._data, forecast)
    if isinstance(model, factored.FactoredModel) or isinstance(forecast, factored.Forecast):
        raise InputError("The forecast is of another family of model. Give this model's own.")
    data = data_of(model, "model")
    if data.logged is None:
        raise InputError("This model was not fitted to logs, so it has no evidence to show.")
    maps: dict[str, tuple[Floats, float, str]] = {
        "times logged": (data.logged.visits, 1.0, "viridis_r")
    }
    if forecast is not None:
        maps["forecast visits"] = forecast._visits, LEAST_SHOWN, "plasma_r"
    figure, axes = panels(len(maps), height=2.2, sharex=True)
    states, actions = data.logged.visits.shape
    for own, (name, (values, least, colours)) in zip(axes.flat, maps.items(), strict=True):
        image = np.zeros((min(actions, _MOST_CELLS), min(states, _MOST_CELLS)))
        np.add.at(image, (_cells(actions), _cells(states)[:, None]), values)
        drawn = own.imshow(
            np.where(image >= least, image, np.nan),
            colours,
            "log",
            aspect="auto",
            vmin=least,
            vmax=max(image.max(), 10 * least),
            origin="lower",
            extent=(-0.5, states - 0.5, -0.5, actions - 0.5),
            interpolation="nearest",
        )
        figure.colorbar(drawn, label=name)
        own.set_ylabel(title_of(data.actions))
        label_ticks(own.yaxis, partial(name_of, data.actions), actions)
    label_ticks(own.xaxis, partial(name_of, data.states), states)
    own.set_xlabel(title_of(data.states))
    return figure


def _binned(chances: Floats, weights: Floats) -> Floats:
    return totals(np.digitize(chances, _CALIBRATION_EDGES), weights, len(_CALIBRATION_EDGES) + 1)


def reliability(
    model: DiscreteModel | factored.FactoredModel, logs: Logs
) -> tuple[Floats, Floats, Floats]:
    """For bins of predicted probability: its mean, the observed frequency, and the cases."""
    if isinstance(model, factored.FactoredModel):
        hits, cases, expected = np.zeros((3, len(_CALIBRATION_EDGES) + 1))
        for every, logged, counts in by_column.predictions(model, logs):
            hits += _binned(logged, counts)
            cases += _binned(every.ravel(), counts.repeat(every.shape[1]))
            expected += _binned(every.ravel(), (counts[:, None] * every).ravel())
        return ratio(expected, cases), ratio(hits, cases), cases
    data = data_of(model, "model")
    dynamics = data.dynamics
    record = data.aligned(transitions_of(logs)).moves()
    record.require_transitions()
    stages = record.position * (dynamics.horizon is not None)
    predicted = np.exp(dynamics.log_probabilities(record, make_team()))
    # Whole rows are left out of a large problem, so that what is kept stays calibrated.
    keys, codes = distinct(stages * dynamics.layout.support.rows + record.row)
    steps, rows = np.divmod(keys, dynamics.layout.support.rows)
    is_kept = (
        np.arange(len(keys)) % (dynamics.layout.support.lengths[rows].sum() // _MOST_ENTRIES + 1)
        == 0
    )
    visits, size = totals(codes, record.count, len(keys)), len(_CALIBRATION_EDGES) + 1
    hits = _binned(predicted, record.count * is_kept[codes])
    cases, expected = np.zeros((2, size))
    for step in np.unique(steps[is_kept]):
        now = is_kept & (steps == step)
        starts, _, chances = dynamics.rows(int(step), rows[now], make_team())
        weights = visits[now][owners_of(np.diff(starts))]
        cases += _binned(chances, weights)
        expected += _binned(chances, weights * chances)
    return ratio(expected, cases), ratio(hits, cases), cases


def calibration(model: DiscreteModel | factored.FactoredModel, logs: Logs) -> "Figure":
    """How often next states came about, against the probability that the model gave them.

    Args:
        model: A discrete or a factored model.
        logs: Held-out logs, since those that it was fitted to flatter it.
    """
    predicted, observed, cases = reliability(model, logs)
    predicted, observed, cases = (
        own[cases >= _FEWEST_CASES] for own in (predicted, observed, cases)
    )
    figure, axes = panels(1, height=3.8)
    axes[0, 0].plot([0, 1], [0, 1], color=GREY, lw=1, label="calibrated")
    errors = 2 * np.sqrt((predicted * (1 - predicted)).clip(min=0) / cases)
    axes[0, 0].errorbar(
        predicted,
        observed,
        errors,
        fmt="o",
        ms=4,
        color=BLUE,
        label="logs, with two standard errors",
    )
    axes[0, 0].set(xlabel="predicted probability", ylabel="observed frequency")
    axes[0, 0].legend(frameon=False)
    return figure


def convergence(model: DiscreteModel | factored.FactoredModel | gaussian.GaussianModel) -> "Figure":
    """The objective, and the measure that is held to the tolerance, at each final iteration.

    Args:
        model: A fitted model. A factored one shows the column that took the most iterations.
    """
    trace = model.report.trace
    if len(trace) == 0:
        raise InputError(f"There are no iterations to draw: {model.report.reason}.")
    figure, axes = panels(1, 2, 2.8)
    for own, values, name in zip(
        axes.flat, trace.T, ("objective", "stopping measure"), strict=True
    ):
        own.plot(values, color=BLUE, marker="." * (len(trace) < _MOST_CELLS // 4))
        own.set(xlabel="iteration", ylabel=name)
        label_ticks(own.xaxis, int, len(trace))
    axes[0, 0].ticklabel_format(axis="y", useOffset=False)
    axes[0, 1].set_yscale("log" if (trace[:, 1] > 0).any() else "linear")
    return figure
