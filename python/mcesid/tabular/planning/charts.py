"""A discrete plan's rule beside current practice."""

import numpy as np

from mcesid.base.arrays import AnyArray, Floats, ratio, totals
from mcesid.evaluation.rule_display import PRACTICE, RULE, action_maps
from mcesid.logs.columns import combinations
from mcesid.reports.charts import Chart, Heatmap, Plot, Scale
from mcesid.spaces.space import Spaces
from mcesid.tabular.charts import map_cells, pooled_cells, space_scale
from mcesid.tabular.planning.ranges import named_columns

_MOST_PANELS = 4


def rule_chart(spaces: Spaces, rule: AnyArray, logged: Floats) -> Chart:
    """`logged` [S, A] are the logs' steps."""
    planned = np.zeros_like(logged)
    live = np.flatnonzero(~spaces.terminal)
    planned[live, rule[live]] = 1
    if np.count_nonzero([len(axis) > 1 for _, axis, _ in named_columns(spaces.states)]) > 1:
        return _panels(spaces, logged, planned)
    plots = []
    for title, by_pair in ((PRACTICE, logged), (RULE, planned)):
        if by_pair.any():
            image = pooled_cells(by_pair)
            shares = ratio(image, image.sum(axis=0), np.nan)
            heatmap = Heatmap(shares, "share of steps", (0, 1), is_log=False, blank="#ddd")
            scales = space_scale(spaces.states), space_scale(spaces.actions)
            plots.append(Plot([heatmap], *scales, title))
    height = 1.4 + 0.12 * min(len(spaces.actions), 12)
    return Chart(plots, "Grey states were never logged, or end the episode.", height=height)


def _panels(spaces: Spaces, logged: Floats, planned: Floats) -> Chart:
    """Over the two longest columns, with a panel for the most logged values of the others."""
    columns = sorted(named_columns(spaces.states), key=lambda column: -len(column[1]))
    across, up, others = columns[0], columns[1], columns[2:]
    x, y = (map_cells(len(axis))[levels] for _, axis, levels in (across, up))
    examples, panel_of_state = combinations([np.zeros_like(x), *(levels for *_, levels in others)])
    weights = totals(panel_of_state, (logged if logged.any() else planned).sum(axis=1), 0)
    shown = np.argsort(-weights, kind="stable")[: min(np.count_nonzero(weights), _MOST_PANELS)]
    panels = []
    for panel in np.sort(shown):
        states = np.flatnonzero(panel_of_state == panel)
        uses = np.zeros((2, y.max() + 1, x.max() + 1, len(spaces.actions)))
        for image, by_pair in zip(uses, (logged, planned), strict=True):
            np.add.at(image, (y[states], x[states]), by_pair[states])
        values = [f"{name} {axis.text(levels[examples[panel]])}" for name, axis, levels in others]
        panels.append((", ".join(values), uses[0], uses[1]))
    caption = "The commonest action. White states were never logged, or end the episode."
    if len(shown) < np.count_nonzero(weights):
        caption += f" These are the {len(shown)} most logged of {len(weights):,} panels."
    x_scale, y_scale = (Scale(name, axis.text, len(axis)) for name, axis, _ in (across, up))
    return action_maps(panels, x_scale, y_scale, spaces.actions, caption)
