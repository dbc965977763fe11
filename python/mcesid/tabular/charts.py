"""What a discrete model has learnt, and how much evidence it had."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from mcesid.base.arrays import Floats, Ints, segment_ids, totals
from mcesid.base.counting import distinct
from mcesid.base.errors import InputError
from mcesid.base.kernels import make_team
from mcesid.evaluation.charts import LEAST_SHOWN, ModelCharts, Predictions, probability_map
from mcesid.logs.logs import Logs
from mcesid.reports.charts import MOST_PLOTS, Chart, Heatmap, Plot, Scale
from mcesid.reports.sections import Section
from mcesid.spaces.space import Space
from mcesid.tabular.evaluation.diagnosis import CountedLogs
from mcesid.tabular.evaluation.forecast import DiscreteForecast
from mcesid.tabular.model_data import DiscreteData

_MOST_CELLS = 200  # along a side of a map
_MOST_ENTRIES = 10_000_000


def map_cells(size: int) -> Ints:
    """The cell of a map that each state or action falls in."""
    return np.arange(size) * min(size, _MOST_CELLS) // size


def pooled_cells(by_pair: Floats) -> Floats:
    """From [S, A] to a map [actions, states], in which a large space is summed in blocks."""
    states, actions = by_pair.shape
    image = np.zeros((min(actions, _MOST_CELLS), min(states, _MOST_CELLS)))
    np.add.at(image, (map_cells(actions), map_cells(states)[:, None]), by_pair)
    return image


def _cell_name(space: Space, index: int) -> str:
    return ", ".join(str(cells[0]) for cells in space.columns(np.array([index])).values())


def space_scale(space: Space, prefix: str = "") -> Scale:
    label = prefix + (", ".join(space.names) or space.role)
    return Scale(label, partial(_cell_name, space), len(space))


class DiscreteCharts(ModelCharts):
    def __init__(
        self, data: DiscreteData, counted: Callable[[Logs | None], CountedLogs | None]
    ) -> None:
        super().__init__(data.report)
        self._data = data
        self._counted = counted

    def page_sections(self, logs: Logs | None, forecast: Any) -> list[Section]:
        sections = []
        if self._data.logged is not None:
            sections.append(Section("Evidence", blocks=[self.evidence(forecast)]))
        if self._data.dynamics.is_markov:
            charts = [self.transitions()]
            if self._counted(logs) is not None:
                charts.append(self.calibration(logs))
            sections.append(Section("Dynamics", blocks=charts))
        return sections

    def _transition_plot(self, action: int) -> Plot:
        """Each block of states is drawn from its first."""
        data = self._data
        team = make_team(1)
        cells = map_cells(len(data.states))
        side = int(cells[-1]) + 1
        sources = np.searchsorted(cells, np.arange(side))
        image = np.full((side, side), np.nan)
        for cell in np.flatnonzero(~data.terminal[sources]):
            row = sources[[cell]] * len(data.actions) + action
            _, reached, probabilities = data.dynamics.rows(0, row, team)
            image[:, cell] = totals(cells[reached], probabilities, side)
        title = f"{space_scale(data.actions).label}: {_cell_name(data.actions, action)}"
        return Plot(
            [probability_map(image)],
            space_scale(data.states),
            space_scale(data.states, "next "),
            title if len(data.actions) > 1 else "",
            is_square=True,
        )

    def transitions(self) -> Chart:
        logged = self._data.logged
        uses = np.zeros(len(self._data.actions)) if logged is None else logged.visits.sum(axis=0)
        shown = np.sort(np.argsort(-uses, kind="stable")[:MOST_PLOTS]).tolist()
        return Chart(
            list(map(self._transition_plot, shown)),
            "Each column is the distribution of the next state.",
            columns=min(len(shown), 3),
            height=3.0 if len(shown) >= 3 else 4.0,
        )

    def _visits_plot(self, visits: Floats, label: str, least: float, palette: str) -> Plot:
        image = pooled_cells(visits)
        limits = least, max(image.max(), 10 * least)
        heatmap = Heatmap(np.where(image >= least, image, np.nan), label, limits, palette=palette)
        return Plot([heatmap], space_scale(self._data.states), space_scale(self._data.actions))

    def evidence(self, forecast: Any) -> Chart:
        logged = self._data.logged
        if logged is None:
            raise InputError("This model was not fitted to logs, so it has no evidence to show.")
        plots = [self._visits_plot(logged.visits, "times logged", 1.0, "viridis_r")]
        if forecast is not None:
            if not isinstance(forecast, DiscreteForecast):
                raise InputError(
                    "The forecast is of another family of model. Give this model's own."
                )
            visits = forecast._outlook.visits
            plots.append(self._visits_plot(visits, "forecast visits", LEAST_SHOWN, "plasma_r"))
        caption = "White is never. Where the logs are white, the model extrapolates."
        return Chart(plots, caption, height=2.2)

    def predictions(self, logs: Logs | None) -> Iterator[Predictions]:
        counted = self._counted(logs)
        if counted is None:
            raise InputError("This model remembers no logs. Give some to calibrate it on.")
        dynamics = self._data.dynamics
        team = make_team()
        support = dynamics.layout.support
        moves = counted.counts.transitions.moves()
        moves.require_transitions()
        realised = np.exp(dynamics.log_probabilities(moves, team))
        stages = np.zeros_like(moves.position) if dynamics.horizon is None else moves.position
        keys, places = distinct(stages * support.rows + moves.row)
        steps, rows = np.divmod(keys, support.rows)
        visits = totals(places, moves.count, len(keys))
        # Whole rows are left out of a large problem, so that what is kept stays calibrated.
        stride = support.lengths[rows].sum() // _MOST_ENTRIES + 1
        is_kept = np.arange(len(keys)) % stride == 0
        for step in np.unique(steps[is_kept]).tolist():
            is_shown = is_kept & (steps == step)
            starts, _, offered = dynamics.rows(step, rows[is_shown], team)
            offered_counts = visits[is_shown][segment_ids(np.diff(starts))]
            shown_moves = is_shown[places]
            yield Predictions(
                offered, offered_counts, realised[shown_moves], moves.count[shown_moves]
            )
