"""A plan's rule for people: its conditions in words, and maps of its actions."""

from collections.abc import Sequence

import numpy as np

from mcesid.base.arrays import Floats
from mcesid.reports.charts import Chart, Plot, Regions, Scale
from mcesid.spaces.space import Axis, Space

PRACTICE, RULE = "current practice", "the plan's rule"
_MOST_COLOURS = 19


def label_text(space: Space, index: int) -> str:
    """A lone word stands by itself. Any other label follows the name of its column."""
    cells = {name: str(column[0]) for name, column in space.columns(np.array([index])).items()}
    if len(cells) == 1 and isinstance(space.label(index), str):
        return next(iter(cells.values()))
    return ", ".join(f"{name} {cell}" for name, cell in cells.items())


def range_text(axis: Axis, first: int, last: int) -> str:
    """Of the positions from one to another on an ordered axis, which are not all of them."""
    is_lowest, is_highest = first == 0, last == len(axis) - 1
    if axis.edges is not None:
        low, high = f"{axis.edges[first]:.6g}", f"{axis.edges[last + 1]:.6g}"
        if is_lowest:
            return f"under {high}"
        return f"from {low}" if is_highest else f"from {low} to under {high}"
    low, high = axis.text(first), axis.text(last)
    if first == last:
        return low
    if is_lowest:
        return f"up to {high}"
    return f"from {low}" if is_highest else f"{low} to {high}"


def action_maps(
    panels: Sequence[tuple[str, Floats, Floats]],
    x: Scale,
    y: Scale,
    actions: Space,
    caption: str,
) -> Chart:
    """A panel has a title, and the uses [y, x, A] under current practice and under the rule."""
    commonest = np.array(
        [
            [np.where(uses.any(axis=2), uses.argmax(axis=2), -1) for uses in both]
            for _, *both in panels
        ]
    )
    cells = np.bincount(commonest.ravel() + 1)[1:]
    shown = np.sort(
        np.argsort(-cells, kind="stable")[: min(np.count_nonzero(cells), _MOST_COLOURS)]
    )
    names = [label_text(actions, action) for action in shown.tolist()]
    colours = np.full(len(cells), len(shown))
    colours[shown] = np.arange(len(shown))
    if np.count_nonzero(cells) > len(shown):
        names.append("another action")
    colours = np.append(colours, -1)
    has_practice = bool((commonest[:, 0] >= 0).any())
    plots = [
        Plot([Regions(colours[chosen], names)], x, y, ", ".join(filter(None, [policy, title])))
        for (title, *_), both in zip(panels, commonest, strict=True)
        for policy, chosen in zip((PRACTICE, RULE), both, strict=True)
        if has_practice or policy == RULE
    ]
    return Chart(plots, caption, columns=1 + has_practice)
