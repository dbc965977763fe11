"""What a factored model has learnt, a column at a time."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from mcesid.api.factored.model import FactoredModel
from mcesid.api.logs import Logs
from mcesid.base.arrays import Floats, ratio
from mcesid.base.errors import InputError
from mcesid.base.kernels import make_team
from mcesid.decisions.simulated.forecast import Forecast
from mcesid.factored import effects as measures
from mcesid.factored.inputs import Input
from mcesid.factored.model_data import FactoredData
from mcesid.factored.variables import Variable
from mcesid.plots.canvas import (
    BLUE,
    GREY,
    MOST_PANELS,
    ORANGE,
    chance_map,
    draw_bands,
    draw_likeliest,
    finished,
    label_ticks,
    panels,
    text,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_EFFECTS, _MOST_LINES = 9, 4
_MOST_STEPS = 20_000


def _grid(count: int, height: float) -> tuple[Any, list[Any]]:
    columns = min(count, 3)
    figure, axes = panels(-(-count // columns), columns, height)
    for own in axes.flat[count:]:
        own.remove()
    return figure, list(axes.flat[:count])


def _places(variable: Variable, axis: Any) -> Floats:
    """Where each level goes along an axis, which is labelled to match."""
    if variable.is_numeric:
        return variable.axis.values.astype(np.float64)
    label_ticks(axis, variable.listing.text, variable.levels)
    return variable.positions[:-1].astype(np.float64)


def _draw_effect(data: FactoredData, variable: int, cause: Input, axes: Any) -> None:
    target, source = data.schema.variables[variable], data.schema.variables[cause.variable]
    found = [
        (code, chances.mean(axis=0))
        for code, _, chances in measures.responses(data, variable, cause, make_team())
        if code < source.levels
    ]
    places = _places(source, axes.xaxis)[[code for code, _ in found]]
    chances = np.reshape([own for _, own in found], (-1, target.levels))
    style = "o-" if source.axis.is_ordered else "o"
    name = text(data.schema.target(variable).name(data.schema.variables))
    if target.is_numeric:
        axes.plot(places, chances @ target.axis.values, style, color=BLUE, ms=3)
    else:
        likeliest = np.argsort(-target.counts, kind="stable")
        for level in likeliest[int(target.role == "ending") :][:_MOST_LINES]:
            axes.plot(places, chances[:, level], style, ms=3, label=text(target.axis.text(level)))
        axes.legend(frameon=False, fontsize="x-small")
    axes.set(
        xlabel=text(cause.name(data.schema.variables)),
        ylabel=f"mean {name}" if target.is_numeric else f"chance of {name}",
    )


def effects(model: FactoredModel, column: str | None = None) -> "Figure":
    """What the strongest inputs do: the mean prediction if every logged step had each value.

    Args:
        model: A model from `factored.fit`.
        column: The column whose inputs to show; by default, any observation's or the ending's.
    """
    if not isinstance(model, FactoredModel):
        raise InputError(f"Effects need a model from factored.fit, not {type(model).__name__}.")
    data, roles = model._data, ("observation", "action", "ending", "reward")
    shown = data.dynamics if column is None else [data.schema.column(column, "column", *roles)]
    found = [own for own in measures.effects(data, make_team()) if own[0] in shown]
    if not found:
        raise InputError("No input was found to matter there, so there is nothing to draw.")
    # A column's own level nearly always comes first, and says least.
    found.sort(key=lambda own: (own[1] == Input(own[0]), -own[2]))
    figure, axes = _grid(min(len(found), _MOST_EFFECTS), 2.7)
    for own, (variable, cause, bits) in zip(axes, found, strict=False):
        _draw_effect(data, variable, cause, own)
        own.set_title(f"{bits:.2g} bits", loc="left", fontsize="medium")
    return figure


def moving_columns(data: FactoredData) -> list[int]:
    moving = data.factors_of("observation").items()
    return [variable for variable, own in moving if Input(variable) in own.design.held][
        :MOST_PANELS
    ]


def draw_transitions(data: FactoredData) -> "Figure":
    if not (shown := moving_columns(data)):
        raise InputError("No column moves from its own level, so there is nothing to draw.")
    figure, axes = _grid(len(shown), 3.2)
    for own, variable in zip(axes, shown, strict=True):
        column, factor = data.schema.variables[variable], data.factors[variable]
        origins = data.examples[variable][factor.design.held.index(Input(variable))]
        image = np.zeros((column.levels, column.levels))
        np.add.at(image, origins, measures.probabilities_at(data, variable, {}, make_team()))
        image = ratio(image, image.sum(axis=1, keepdims=True), np.nan)
        drawn = chance_map(own, image[np.ix_(column.listed, column.listed)].T, column.levels)
        own.set(xlabel=text(column.name), ylabel=text(f"next {column.name}"))
        for axis in (own.xaxis, own.yaxis):
            label_ticks(axis, column.listing.text, column.levels)
        own.tick_params("x", rotation=45 * (len(column.listing.text(0)) > 3))
    figure.colorbar(drawn, ax=axes, label="probability", shrink=0.8)
    return figure


def draw_evidence(data: FactoredData, forecast: Forecast | None) -> "Figure":
    if not (shown := list(data.factors_of("action"))[:MOST_PANELS]):
        raise InputError("This model has one action, so there is no evidence to compare.")
    figure, axes = panels(len(shown), height=2.6)
    for own, variable in zip(axes.flat, shown, strict=True):
        column = data.schema.variables[variable]
        bars = [("logged", column.counts[column.listed] / column.counts.sum(), GREY)]
        if forecast is not None:
            rows = forecast.evidence[forecast.evidence.column == column.name]
            places = column.positions[column.encode(rows.action.tolist(), "The forecast")]
            shares = np.zeros((2, column.levels))
            shares[:, places] = rows[["expected_visits", "thin_visits"]].T
            shares = ratio(shares, shares[0].sum())
            bars += ("forecast", shares[0], BLUE), ("on thin evidence", shares[1], ORANGE)
        for index, (name, heights, colour) in enumerate(bars):
            shift = 0.2 * (len(bars) > 1) * (1 if index else -1)
            own.bar(np.arange(column.levels) + shift, heights, 0.4, color=colour, label=name)
        label_ticks(own.xaxis, column.listing.text, column.levels)
        own.set(xlabel=text(column.name), ylabel="share of steps")
    axes[0, 0].legend(frameon=False)
    return figure


def draw_forecast(result: Forecast) -> "Figure":
    shown, baseline = list(result._marginals)[:MOST_PANELS], result._baseline
    figure, axes = panels(len(shown), height=max(5 / len(shown), 2.0), sharex=True)
    is_legend_shared = all(result._schema.variables[own].axis.is_ordered for own in shown)
    for own, variable in zip(axes.flat, shown, strict=True):
        column, chances = result._schema.variables[variable], result._marginals[variable]
        other = None if baseline is None else baseline._marginals[variable]
        if column.axis.is_ordered:
            draw_bands(own, chances, other, _places(column, own.yaxis))
        else:
            draw_likeliest(own, chances, other, column.axis.text)
        own.set_ylabel(text(column.name) + "\n" + own.get_ylabel())
        if not is_legend_shared:
            own.legend(frameon=False, fontsize="x-small", ncols=4)
    axes[-1, 0].set_xlabel("step")
    return finished(figure, axes) if is_legend_shared else figure


def predictions(model: FactoredModel, logs: Logs) -> Iterator[tuple[Floats, Floats, Floats]]:
    """For each column at some steps: every level's chance, the logged one's, and weights."""
    panel = model._coded(logs, None).panel
    for variable, factor in model._data.dynamics.items():
        steps = panel.steps_of(variable).spread(_MOST_STEPS)
        chances = factor.probabilities(steps.read, len(steps), make_team())
        yield (
            chances,
            chances[np.arange(len(steps)), steps.read(factor.design.target)],
            steps.weights,
        )
