"""The tests for memory, and current practice beside the logs, for a model of each column."""

import zlib
from functools import cached_property

import numpy as np
import pandas as pd

from mcesid.base.arrays import Ints, ranks_by_count, totals
from mcesid.base.counting import distinct
from mcesid.base.errors import warn
from mcesid.base.kernels import core
from mcesid.evaluation.diagnosis import beside_forecasts, logged_means, quantity_of
from mcesid.evaluation.memory_tests import (
    CLASSES,
    LEAST_PROBABILITY,
    ClassPredictions,
    Finding,
    StepContext,
    class_of_change,
    find_memory,
)
from mcesid.factored.columns import FactoredColumns
from mcesid.factored.fitting import starts_in
from mcesid.factored.inputs import Input
from mcesid.factored.model_data import FactoredData
from mcesid.factored.panel import Panel, PanelSteps, columns_for
from mcesid.factored.population import Population
from mcesid.factored.simulation import Cohort, spread_starts
from mcesid.logs.columns import combinations
from mcesid.logs.episodes import Episodes
from mcesid.reports.charts import MOST_PLOTS
from mcesid.specs.policies import Policy
from mcesid.specs.tables import LOGGED

REMEDIES = {
    "previous state": 'fit with a longer history, or with history="auto"',
    "previous action": "fit with a longer history, since the action acts with a delay",
    "step number": "list the step column in covariates=",
    "half of the log": "list the date in covariates=, or fit to the later part of the logs",
    "past residuals": "list what sets the episodes apart in covariates=, or lengthen the history",
    "running total": 'list the total so far as a covariate, or fit with history="auto"',
}
_MOST_STEPS = 25_000
_MOST_TESTED = 150_000  # over all the columns
_STEPS_A_STATE = 20
_EPISODES = 10_000


class CodedLogs:
    """Logs in one model's codes."""

    def __init__(self, data: FactoredData, logs: Episodes) -> None:
        logs.require_transitions()
        self.data = data
        self.panel = Panel(data.schema, logs, data.laws)
        self.starts = starts_in(self.panel)
        self._findings: list[Finding] | None = None
        for variable, column in columns_for(data.schema, logs).items():
            if column.axis is None:
                fitted_column = data.schema.variables[variable]
                for message in fitted_column.extrapolation_warnings(column.values):
                    warn(message)

    @cached_property
    def fingerprint(self) -> int:
        """Equal for logs that hold each observation and action as often."""
        variables = self.data.schema.with_role("observation", "action")
        counts = [np.bincount(self.panel.codes_of(variable)) for variable in variables]
        return zlib.crc32(np.concatenate(counts).tobytes())

    def findings(self, team: "core.Team") -> list[Finding]:
        """Empty for logs that keep no episodes, or too few steps to hold any out."""
        if self._findings is None:
            self._findings = self._find_memory(team)
        return self._findings

    def _joint_codes(self, steps: PanelSteps, role: str) -> Ints:
        variables = self.data.schema.with_role(role)
        codes = [steps.read(Input(variable)).astype(np.int64) for variable in variables]
        return combinations([np.zeros_like(steps.indices), *codes])[1]

    def _find_memory(self, team: "core.Team") -> list[Finding]:
        data, logs, units = self.data, self.panel.logs, self.panel.units
        if units is None or logs.is_aggregated or not logs.is_start_known or not data.dynamics:
            return []
        most = min(_MOST_STEPS, _MOST_TESTED // len(data.dynamics))
        stride = -(-len(units) // most)
        indices = np.flatnonzero(units % stride == 0)[:most]
        steps = PanelSteps(self.panel, indices)
        unit = distinct(units[indices])[1]
        has_past = np.append(False, np.diff(indices) == 1) & (logs.position[indices] > 0)
        action = self._joint_codes(steps, "action")
        state = self._joint_codes(steps, "observation")
        tests = []
        for variable in data.factors_of("observation", "ending", "reward"):
            if state.max() * _STEPS_A_STATE <= len(steps):
                source = state
            elif data.schema.variables[variable].role == "observation":
                source = steps.read(Input(variable)).astype(np.int64)
            else:
                source = np.zeros_like(state)
            row = combinations([source, action])[1]
            context = StepContext(unit, has_past, logs.step[indices], action, source, row)
            tests.append((self._class_predictions(variable, steps, team), context))
        return find_memory(tests)

    def _classes(self, variable: int, steps: PanelSteps) -> Ints:
        """[steps or 1, levels]: by the change of a long scale, and else by the level."""
        column = self.data.schema.variables[variable]
        levels = np.arange(column.levels)
        if column.levels <= CLASSES:
            return levels[None]
        if column.role == "reward":
            ranks = (column.counts.cumsum() - column.counts / 2) / column.counts.sum()
            return (ranks * CLASSES).astype(np.int64).clip(max=CLASSES - 1)[None]
        if column.axis.is_ordered:
            origins = steps.read(Input(variable)).astype(np.int64)
            return class_of_change(levels, origins[:, None], levels)
        return ranks_by_count(column.counts).clip(max=CLASSES - 1)[None]

    def _class_predictions(
        self, variable: int, steps: PanelSteps, team: "core.Team"
    ) -> ClassPredictions:
        schema, factor = self.data.schema, self.data.factors[variable]
        probabilities = factor.probabilities(steps, team)
        classes = np.broadcast_to(self._classes(variable, steps), probabilities.shape)
        rows = np.arange(len(steps))
        width = int(classes.max()) + 1
        keys = rows[:, None] * width + classes
        by_class = totals(keys.ravel(), probabilities.ravel(), len(rows) * width).reshape(-1, width)

        reached = steps.read(factor.target)
        levels = schema.variables[variable].levels
        is_possible = np.eye(width, dtype=bool)[classes[rows, reached.clip(max=levels - 1)]]
        is_possible[reached == levels] = True
        if variable == schema.arrival_ending:
            is_possible[~self.panel.is_move[steps.indices]] = True
        return ClassPredictions(by_class.clip(min=LEAST_PROBABILITY), is_possible)

    def practice_beside_logs(self, team: "core.Team") -> pd.DataFrame:
        schema, panel, logs = self.data.schema, self.panel, self.panel.logs
        quantities, logged = {}, {}
        for variable in schema.with_role("observation")[:MOST_PLOTS]:
            column = schema.variables[variable]
            name, by_level = quantity_of(column.name, column.axis, column.counts)
            quantities[Input(variable)] = by_level
            logged[name] = by_level[panel.codes_of(variable)[logs.departures]]
        means = logged_means(logged, logs.step, logs.count)

        steps = int(means.step.max()) + 1
        population = Population(self.data, self.starts, steps, first_values={}, schedules={})
        rng = np.random.default_rng(0)
        starts = spread_starts(population.starts.weights, _EPISODES, rng)
        practice = Policy.of(FactoredColumns.of(schema), LOGGED)
        forecasts = np.full((population.steps, len(quantities)), np.nan)
        for batch, _ in Cohort.at(population, starts, rng, team).run(practice):
            forecasts[batch.step] = [
                by_level[batch.read(input_)].mean() for input_, by_level in quantities.items()
            ]
        return beside_forecasts(means, pd.DataFrame(forecasts, columns=list(logged)))
