"""Fitting every factor of a model."""

import math
import time
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from mcesid.base.arrays import Floats, totals
from mcesid.base.errors import warn
from mcesid.base.executor import Executor
from mcesid.base.kernels import core, make_team
from mcesid.base.progress import ProgressCallback
from mcesid.factored.factor import Factor
from mcesid.factored.factor_specs import FactorSpec
from mcesid.factored.model_data import MOST_ENUMERATED, FactoredData, Starts
from mcesid.factored.panel import Panel, columns_for
from mcesid.factored.schema import Schema
from mcesid.factored.scoring import step_losses
from mcesid.factored.search import Search
from mcesid.logs.episodes import Episodes
from mcesid.optimise.report import Report, Solution

METHOD = "a maximum-entropy conditional for each column"
_EXAMPLES = 2000


def starts_in(panel: Panel) -> Starts:
    logs, schema = panel.logs, panel.schema
    runs = logs.first_segments[logs.weight[logs.first_segments] > 0]
    rows, columns = logs.row_starts[runs], columns_for(schema, logs)
    given = schema.with_role("observation", "covariate")
    is_over = logs.terminated[runs] & (logs.lengths[runs] == 0)
    return Starts(
        {index: panel.codes[index][rows] for index in given},
        {
            index: columns[index].values[rows]
            for index in given
            if schema.is_known_in_advance(index) and columns[index].axis is None
        },
        ((1 + logs.outcome[runs]) * is_over).astype(np.uint16),
        logs.weight[runs],
        logs.is_start_known,
    )


def _visits_in(panel: Panel) -> Floats | None:
    schema, logs = panel.schema, panel.logs
    observations, actions = schema.with_role("observation"), schema.with_role("action")
    shape = schema.count(observations), schema.count(actions)
    if shape[0] * math.prod(shape) > MOST_ENUMERATED:
        return None
    rows = np.zeros(len(logs.segment), dtype=np.int64)
    for variable in (*observations, *actions):
        own = schema.variables[variable]
        rows = rows * own.levels + own.positions[panel.codes[variable][logs.departures]]
    return totals(rows, logs.count, math.prod(shape)).reshape(shape)


def _searched(
    panel: Panel, specs: Mapping[int, FactorSpec], team: "core.Team", on_progress: ProgressCallback
) -> dict[int, tuple[Factor, Solution]]:
    """With a factor for every thread, they are fitted side by side. Otherwise each has them all."""
    schema = panel.schema
    is_parallel = 1 < team.threads <= len(schema.order)
    search_team = make_team(1) if is_parallel else team
    with Executor(team.threads if is_parallel else 1) as executor:
        on_step = executor.thread_safe(on_progress)

        def search(variable: int) -> tuple[Factor, Solution]:
            steps = panel.steps_of(variable)
            on_progress = partial(on_step, schema.variables[variable].name)
            return Search(steps, variable, specs[variable], search_team, on_progress).run()

        longest_first = sorted(schema.order, key=lambda index: -schema.variables[index].levels)
        results = dict(zip(longest_first, executor.map(search, longest_first), strict=True))
    return {variable: results[variable] for variable in schema.order}


def fit_factors(
    schema: Schema,
    logs: Episodes,
    specs: Mapping[int, FactorSpec],
    team: "core.Team",
    on_progress: ProgressCallback,
) -> FactoredData:
    began, panel = time.perf_counter(), Panel(schema, logs)
    factors, examples, solutions = {}, {}, {}
    for variable, (factor, solution) in _searched(panel, specs, team, on_progress).items():
        factors[variable], solutions[schema.variables[variable].name] = factor, solution
        sample, inputs = panel.steps_of(variable).spread(_EXAMPLES), factor.design.held
        codes = np.array(list(map(sample.read, inputs)), dtype=np.uint16)
        examples[variable] = codes.reshape(len(inputs), len(sample))

    failures = [
        f"for {name!r}, {own.reason}" for name, own in solutions.items() if not own.converged
    ]
    reason = "; ".join(failures) or "every column's Newton decrement is within its tolerance"
    if failures:
        warn(f"The fit did not converge: {reason}.")
    longest = max(solutions.values(), key=lambda own: len(own.trace), default=None)
    report = Report(
        METHOD,
        not failures,
        reason,
        iterations=sum(len(own.trace) for own in solutions.values()),
        trace=np.zeros((0, 2)) if longest is None else longest.trace,
        kernels=core.level,
        threads=team.threads,
        blocks=tuple(
            (schema.variables[index].name, int(np.count_nonzero(own.theta)))
            for index, own in factors.items()
        ),
    )
    data = FactoredData(
        schema,
        factors,
        examples,
        starts_in(panel),
        logs.transitions,
        report,
        logs.reading,
        {variable: own.parents for variable, own in specs.items() if own.parents is not None},
        _visits_in(panel),
    )
    bits = float(logs.count @ step_losses(data, panel, team)) / logs.transitions / math.log(2)
    return replace(data, report=replace(report, log_loss=bits, seconds=time.perf_counter() - began))
