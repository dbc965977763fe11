"""The tests for memory, and current practice beside the logs, for a model of each column."""

from functools import cached_property

import numpy as np
import pandas as pd

from mcesid.base.arrays import Floats, Ints, totals
from mcesid.base.counting import distinct
from mcesid.base.errors import warn
from mcesid.base.kernels import core
from mcesid.decisions import memory_tests
from mcesid.decisions.diagnosis import MOST_COLUMNS, MOST_COMPARED_STEPS, quantity_of, side_by_side
from mcesid.decisions.memory_tests import CLASSES, Finding, Tested, View
from mcesid.factored.fitting import starts_in
from mcesid.factored.inputs import Input
from mcesid.factored.model_data import FactoredData
from mcesid.factored.panel import Panel, Steps, columns_for
from mcesid.factored.policies import as_policy
from mcesid.factored.scenario import Scenario
from mcesid.factored.simulation import Cohort, spread_starts
from mcesid.logs.columns import combinations
from mcesid.logs.episodes import Episodes

REMEDIES = {
    "previous state": 'fit with a longer history, or with history="auto"',
    "previous action": "fit with a longer history, since the action acts with a delay",
    "step number": "list the step column in covariates=",
    "half of the log": "list the date in covariates=, or fit to the later part of the logs",
    "past residuals": "list what sets the episodes apart in covariates=, or lengthen the history",
}
_MOST_STEPS, _MOST_TESTED = 25_000, 150_000  # the second is over all the columns
_STEPS_A_STATE = 20
_EPISODES = 10_000


class CodedLogs:
    """Logs in one model's codes."""

    def __init__(self, data: FactoredData, logs: Episodes, team: "core.Team") -> None:
        logs.require_transitions()
        self.data, self.panel, self._team = data, Panel(data.schema, logs), team
        for variable, column in columns_for(data.schema, logs).items():
            if column.axis is None:
                for message in data.schema.variables[variable].far_values(column.values):
                    warn(message)

    @cached_property
    def findings(self) -> list[Finding]:
        """Empty for logs that keep no episodes, or too few steps to hold any out."""
        data, logs, units = self.data, self.panel.logs, self.panel.units
        if units is None or logs.is_aggregated or not logs.is_start_known or not data.dynamics:
            return []
        most = min(_MOST_STEPS, _MOST_TESTED // len(data.dynamics))
        steps = Steps(self.panel, np.flatnonzero(units % -(-len(units) // most) == 0)[:most])

        def joint(role: str) -> Ints:
            codes = [steps.read(Input(own)).astype(np.int64) for own in data.schema.with_role(role)]
            return combinations([0 * steps.indices, *codes])[1]

        at, action, state = steps.indices, joint("action"), joint("observation")
        has_past = np.append(False, np.diff(at) == 1) & (logs.position[at] > 0)
        views = []
        for variable in data.dynamics:
            is_column = data.schema.variables[variable].role == "observation"
            source = state
            if state.max() * _STEPS_A_STATE > len(steps):
                source = steps.read(Input(variable)).astype(np.int64) * is_column
            row = combinations([source, action])[1]
            tested = Tested(distinct(units[at])[1], has_past, logs.step[at], action, source, row)
            views.append((self._view(variable, steps), tested))
        return memory_tests.findings_in(views)

    def _view(self, variable: int, steps: Steps) -> View:
        """By the change of a long scale, and else by the level."""
        own, factor = self.data.schema.variables[variable], self.data.factors[variable]
        chances = factor.probabilities(steps.read, len(steps), self._team)
        levels, reached = np.arange(own.levels), steps.read(factor.design.target)
        if own.levels <= CLASSES:
            classes = levels[None]
        elif own.axis.is_ordered:
            origins = steps.read(Input(variable)).astype(np.int64)
            classes = memory_tests.change(levels, origins[:, None], levels)
        else:
            classes = np.argsort(np.argsort(-own.counts, kind="stable")).clip(max=CLASSES - 1)[None]
        classes, rows = np.broadcast_to(classes, chances.shape), np.arange(len(steps))
        width = int(classes.max()) + 1
        by_class = totals(
            (rows[:, None] * width + classes).ravel(), chances.ravel(), len(rows) * width
        )
        is_possible = np.eye(width, dtype=bool)[classes[rows, reached.clip(max=own.levels - 1)]]
        is_possible[reached == own.levels] = True
        if variable == self.data.schema.arrival:
            is_possible[~self.panel.is_move[steps.indices]] = True
        return View(by_class.reshape(-1, width).clip(min=1e-9), is_possible)

    def practice_beside_logs(self) -> pd.DataFrame:
        data, panel, logs = self.data, self.panel, self.panel.logs
        steps, rng = min(int(logs.step.max()) + 1, MOST_COMPARED_STEPS), np.random.default_rng(0)
        scenario = Scenario(data, starts_in(panel), steps, {}, {})
        starts = spread_starts(scenario.starts.weights, _EPISODES, rng)
        shown, logged = {}, {}
        for variable in data.schema.with_role("observation")[:MOST_COLUMNS]:
            own = data.schema.variables[variable]
            name, shown[variable] = quantity_of(own.name, own.axis, own.counts)
            logged[name] = shown[variable][panel.codes[variable][logs.departures]]
        forecasts: Floats = np.full((steps, len(shown)), np.nan)
        cohort = Cohort.at(scenario, starts, rng, self._team)
        for batch, _ in cohort.run(as_policy(data, "logged", None, "policy")):
            forecasts[batch.step] = [own[batch.read(Input(i))].mean() for i, own in shown.items()]
        return side_by_side(logged, logs.step, forecasts)
