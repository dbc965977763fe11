"""Drawing a chart with matplotlib."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from mcesid.base.extras import require
from mcesid.reports.charts import Bars, Chart, Curve, Heatmap, Mark, Plot, Regions, Ribbon, Scale

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_WIDTH = 9.0  # inches
_LONGEST_LABEL = 36
_LONGEST_TITLE = 80
_LONGEST_LEVEL_TICK = 3  # characters, past which a square plot's ticks are turned
_BAR_WIDTH = 0.4
_CURVE_STYLES: dict[str, dict[str, Any]] = {
    "line": {},
    "thin": {"linewidth": 1},
    "dashed": {"linestyle": "--", "linewidth": 1.2},
    "steps": {"drawstyle": "steps-post", "linewidth": 1.2},
    "marked": {"marker": "o", "markersize": 3, "linewidth": 1},
    "points": {"marker": "o", "markersize": 4, "linestyle": "none"},
    "crosses": {"marker": "x", "linestyle": "none"},
}


def _text(label: object, longest: int = _LONGEST_LABEL) -> str:
    """A user's label, which matplotlib must not take for mathematics or a hidden legend entry."""
    shown = str(label)
    if len(shown) > longest:
        shown = shown[: longest - 3] + "..."
    if shown.startswith("_"):
        shown = " " + shown
    return shown.replace("$", r"\$")


def _stretched_over(plot: Plot) -> dict[str, Any]:
    extent = -0.5, plot.x.size - 0.5, -0.5, plot.y.size - 0.5
    return {"extent": extent, "aspect": "auto", "origin": "lower", "interpolation": "nearest"}


def _draw_regions(axes: Any, regions: Regions, plot: Plot) -> None:
    """The palette has each hue dark and then light, and the dark ones are taken first."""
    paired = require("matplotlib", "plots").colormaps["tab20"].colors
    colours = np.array([*paired[::2], *paired[1::2], (1.0, 1.0, 1.0)])
    axes.imshow(colours[regions.values], **_stretched_over(plot))
    for name, colour in zip(regions.names, colours, strict=False):
        axes.plot([], [], "s", color=colour, label=_text(name))


def _colour(mark: Curve | Ribbon) -> str:
    return mark.colour if isinstance(mark.colour, str) else f"C{mark.colour}"


def _draw_mark(axes: Any, mark: Mark, plot: Plot) -> None:
    if isinstance(mark, Regions):
        _draw_regions(axes, mark, plot)
        return
    label = _text(mark.label) or None
    match mark:
        case Curve():
            style = {"color": _colour(mark), "label": label, **_CURVE_STYLES[mark.style]}
            if mark.errors is None:
                axes.plot(mark.x, mark.y, **style)
            else:
                axes.errorbar(mark.x, mark.y, mark.errors, **style)
        case Ribbon():
            style = {"color": _colour(mark), "alpha": mark.opacity, "linewidth": 0, "label": label}
            axes.fill_between(mark.x, mark.lower, mark.upper, step=mark.step, **style)
        case Bars():
            axes.bar(mark.x, mark.heights, _BAR_WIDTH, color=mark.colour, label=label)
        case Heatmap():
            axes.set_facecolor(mark.blank)
            axes.imshow(
                mark.values,
                mark.palette,
                "log" if mark.is_log else "linear",
                vmin=mark.limits[0],
                vmax=mark.limits[1],
                **_stretched_over(plot),
            )


def _draw_scale(axes: Any, name: str, scale: Scale) -> None:
    """`name` is "x" or "y"."""
    axes.set(**{f"{name}label": _text(scale.label)})
    if scale.is_log:
        axes.set(**{f"{name}scale": "log"})
    elif scale.name_of is None:
        axes.ticklabel_format(axis=name, useOffset=False)
    if scale.limits != (None, None):
        axes.set(**{f"{name}lim": scale.limits})
    name_of = scale.name_of
    if name_of is not None:
        axis, ticker = getattr(axes, f"{name}axis"), require("matplotlib.ticker", "plots")
        axis.set_major_locator(ticker.MaxNLocator(6, integer=True, min_n_ticks=1))
        axis.set_major_formatter(
            lambda place, _: _text(name_of(int(place))) if 0 <= place < scale.size else ""
        )


def _draw_plot(axes: Any, plot: Plot) -> None:
    for mark in plot.marks:
        _draw_mark(axes, mark, plot)
    _draw_scale(axes, "x", plot.x)
    _draw_scale(axes, "y", plot.y)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_title(_text(plot.title, _LONGEST_TITLE), loc="left", fontsize="medium")
    if plot.is_square:
        axes.set_aspect("equal")
        name_of = plot.x.name_of
        if name_of is not None and len(str(name_of(plot.x.size - 1))) > _LONGEST_LEVEL_TICK:
            axes.tick_params("x", rotation=45)


def _add_keys(figure: Any, all_axes: Sequence[Any], plots: Sequence[Plot]) -> None:
    """A colour bar for each kind of heatmap, and one legend if every plot would have the same."""
    by_label: dict[str, list[Any]] = {}
    for axes, plot in zip(all_axes, plots, strict=True):
        for mark in plot.marks:
            if isinstance(mark, Heatmap):
                by_label.setdefault(mark.label, []).append(axes)
    for label, mapped in by_label.items():
        figure.colorbar(mapped[0].images[0], ax=mapped, label=label, shrink=0.9)

    legends = {axes: axes.get_legend_handles_labels() for axes in all_axes}
    legends = {axes: legend for axes, legend in legends.items() if legend[1]}
    if len({tuple(labels) for _, labels in legends.values()}) == 1:
        handles, labels = next(iter(legends.values()))
        figure.legend(handles, labels, loc="outside upper center", ncols=4, frameon=False)
    else:
        for axes in legends:
            axes.legend(frameon=False, fontsize="x-small", ncols=2)


def draw(chart: Chart) -> "Figure":
    """A figure that pyplot does not hold."""
    rows = -(-len(chart.plots) // chart.columns)
    size = _WIDTH, chart.height * rows
    figure = require("matplotlib.figure", "plots").Figure(size, layout="constrained")
    shares_x = chart.columns == 1 and len({plot.x.label for plot in chart.plots}) == 1
    grid = list(figure.subplots(rows, chart.columns, squeeze=False, sharex=shares_x).flat)
    all_axes = grid[: len(chart.plots)]
    for spare in grid[len(chart.plots) :]:
        spare.remove()
    for axes, plot in zip(all_axes, chart.plots, strict=True):
        _draw_plot(axes, plot)
        if shares_x:
            axes.label_outer()
    _add_keys(figure, all_axes, chart.plots)
    return figure
