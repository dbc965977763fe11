"""What all the figures share."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mcesid.base.arrays import AnyArray, Floats
from mcesid.base.extras import require
from mcesid.spaces.space import Space

BLUE, ORANGE, GREY = "#1f6fb2", "#d9730d", "#6b6b6b"
MOST_PANELS = 6
_WIDTH = 9.0  # inches
_LONGEST_LABEL = 36
LEAST_SHOWN = 1e-3
_BANDS = {"90% of runs": (0.05, 0.95, 0.15), "50% of runs": (0.25, 0.75, 0.3)}


def panels(rows: int, columns: int = 1, height: float = 3.0, **options: Any) -> tuple[Any, Any]:
    """A figure that pyplot does not hold, and its axes [rows, columns]."""
    figure = require("matplotlib.figure", "plots").Figure(
        (_WIDTH, height * rows), layout="constrained"
    )
    axes = figure.subplots(rows, columns, squeeze=False, **options)
    for own in axes.flat:
        own.spines[["top", "right"]].set_visible(False)
    return figure, axes


def text(label: object) -> str:
    """A user's label, which matplotlib must not take for mathematics or a hidden legend entry."""
    shown = str(label)
    shown = shown if len(shown) <= _LONGEST_LABEL else shown[: _LONGEST_LABEL - 3] + "..."
    return " " * shown.startswith("_") + shown.replace("$", r"\$")


def title_of(space: Space) -> str:
    return text(", ".join(space.names) or space.role)


def label_ticks(axis: Any, labels: Any, size: int) -> None:
    """`labels(position)` at a few whole positions."""
    ticker = require("matplotlib.ticker", "plots")
    axis.set_major_locator(ticker.MaxNLocator(6, integer=True, min_n_ticks=1))
    axis.set_major_formatter(lambda at, _: text(labels(int(at))) if 0 <= at < size else "")


def finished(figure: Any, axes: Any) -> Any:
    axes[-1, 0].set_xlabel("step")
    figure.legend(
        *axes[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False
    )
    return figure


def draw_bands(axes: Any, chances: Floats, baseline: Floats | None, places: AnyArray) -> None:
    """From the probabilities [steps, levels] of an ordered column."""
    axes.plot(chances @ places, color=BLUE, label="mean")
    for name, (low, high, alpha) in _BANDS.items():
        bounds = [places[(chances.cumsum(axis=1) < share).sum(axis=1)] for share in (low, high)]
        axes.fill_between(
            range(len(chances)), *bounds, color=BLUE, alpha=alpha, lw=0, step="mid", label=name
        )
    if baseline is not None:
        axes.plot(baseline @ places, color=ORANGE, ls="--", label="baseline's mean")


def draw_likeliest(
    axes: Any, chances: Floats, baseline: Floats | None, name: Callable[[int], str]
) -> None:
    """From the probabilities [steps, levels] of labels with no order."""
    for level in np.argsort(-chances[1:].sum(axis=0))[:MOST_PANELS]:
        (line,) = axes.plot(chances[:, level], label=text(name(level)))
        if baseline is not None:
            axes.plot(baseline[:, level], color=line.get_color(), ls="--", lw=1)
    axes.set(ylabel="probability" + " (dashed: baseline)" * (baseline is not None), ylim=(0, None))


def chance_map(axes: Any, image: Floats, size: int) -> Any:
    """A square of probabilities, over `size` positions each way."""
    return axes.imshow(
        image.clip(min=LEAST_SHOWN),
        "Blues",
        "log",
        vmin=LEAST_SHOWN,
        vmax=1,
        origin="lower",
        extent=(-0.5, size - 0.5) * 2,
        interpolation="nearest",
    )


def name_of(space: Space, index: int) -> str:
    """A state or an action for an axis that is titled with its columns."""
    return ", ".join(str(cells[0]) for cells in space.columns(np.array([index])).values())
