"""What all the figures share."""

from typing import Any

import numpy as np

from mcesid.base.extras import require
from mcesid.spaces.space import Space

BLUE, ORANGE, GREY = "#1f6fb2", "#d9730d", "#6b6b6b"
MOST_PANELS = 6
_WIDTH = 9.0  # inches
_LONGEST_LABEL = 36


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


def name_of(space: Space, index: int) -> str:
    """A state or an action for an axis that is titled with its columns."""
    return ", ".join(str(cells[0]) for cells in space.columns(np.array([index])).values())
