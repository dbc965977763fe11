"""Fitting every factor of a model."""

import math
import time
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from mcesid.base.arrays import Floats, totals
from mcesid.base.errors import warn
from mcesid.base.kernels import core
from mcesid.base.progress import ProgressCallback
from mcesid.factored.batch import CodedBatch
from mcesid.factored.factor import Factor, base_inputs
from mcesid.factored.factor_specs import FactorSpec
from mcesid.factored.model_data import MOST_ENUMERATED, FactoredData, Starts
from mcesid.factored.panel import Panel
from mcesid.factored.schema import Schema
from mcesid.factored.scoring import step_losses
from mcesid.factored.search import search_each
from mcesid.logs.episodes import Episodes
from mcesid.logs.imputation import imputation_notes
from mcesid.optimise.report import Report, Solution

_MAX_EXAMPLES = 2000  # logged steps that the model keeps for each factor, to measure effects on


def starts_in(panel: Panel) -> Starts:
    """The first row of each logged episode."""
    logs = panel.logs
    schema = panel.schema
    segments = logs.first_segments[logs.weight[logs.first_segments] > 0]
    rows = logs.row_starts[segments]
    codes = {}
    readings = {}
    for variable in schema.with_role("observation", "covariate"):
        codes[variable] = panel.codes_of(variable)[rows]
        if schema.has_readings(variable):
            readings[variable] = panel.numbers_of(variable)[rows]
    ends_at_once = logs.terminated[segments] & (logs.lengths[segments] == 0)
    outcomes = np.where(ends_at_once, 1 + logs.outcome[segments], 0).astype(np.uint16)
    return Starts(codes, readings, outcomes, logs.weight[segments], logs.is_start_known)


def _visits_in(panel: Panel) -> Floats | None:
    """[states, actions], or None if there are too many transitions to enumerate."""
    logs = panel.logs
    schema = panel.schema
    state_count, action_count = schema.state_count, schema.action_count
    if state_count * action_count * state_count > MOST_ENUMERATED:
        return None
    cells = np.zeros(len(logs.segment), dtype=np.int64)
    for index in (*schema.with_role("observation"), *schema.with_role("action")):
        variable = schema.variables[index]
        cells = cells * variable.levels + variable.positions[panel.codes_of(index)[logs.departures]]
    visits = totals(cells, logs.count, state_count * action_count)
    return visits.reshape(state_count, action_count)


def _examples_of(panel: Panel, variable: int, factor: Factor) -> CodedBatch:
    sample = panel.steps_of(variable).sample(_MAX_EXAMPLES)
    return CodedBatch.of(panel.schema, sample, base_inputs(factor.inputs))


def _report_of(
    schema: Schema, factors: dict[int, Factor], solutions: dict[int, Solution], threads: int
) -> Report:
    """Without the loss and the time, which are known last."""
    failures = [
        f"for {schema.variables[variable].name!r}, {solution.reason}"
        for variable, solution in solutions.items()
        if not solution.converged
    ]
    reason = "; ".join(failures) or "every column's Newton decrement is within its tolerance"
    traces = [solution.trace for solution in solutions.values()]
    parameter_counts = tuple(
        (schema.variables[variable].name, int(np.count_nonzero(factor.theta)))
        for variable, factor in factors.items()
    )
    return Report(
        method="a maximum-entropy conditional for each column",
        converged=not failures,
        reason=reason,
        iterations=sum(map(len, traces)),
        trace=max(traces, key=len, default=np.zeros((0, 2))),
        kernels=core.level,
        threads=threads,
        blocks=parameter_counts,
    )


def fit_factors(
    schema: Schema,
    logs: Episodes,
    specs: Mapping[int, FactorSpec],
    team: "core.Team",
    on_progress: ProgressCallback,
) -> FactoredData:
    start_time = time.perf_counter()
    panel = Panel(schema, logs)
    factors, solutions = search_each(panel, specs, team, on_progress)
    report = _report_of(schema, factors, solutions, team.threads)
    if not report.converged:
        warn(f"The fit did not converge: {report.reason}.")
    examples = {
        variable: _examples_of(panel, variable, factor) for variable, factor in factors.items()
    }
    parents = {
        variable: spec.parents for variable, spec in specs.items() if spec.parents is not None
    }
    data = FactoredData(
        schema=schema,
        factors=factors,
        examples=examples,
        summaries={},
        starts=starts_in(panel),
        transitions=logs.transitions,
        longest_episode=logs.horizon,
        report=report,
        reading=logs.reading,
        parents=parents,
        visits=_visits_in(panel),
    )
    total_nats = float(logs.count @ step_losses(data, panel, team))
    bits = total_nats / logs.transitions / math.log(2)
    seconds = time.perf_counter() - start_time
    report = replace(report, log_loss=bits, seconds=seconds, notes=imputation_notes(logs))
    return replace(data, report=report)
