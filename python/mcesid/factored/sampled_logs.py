"""Simulated episodes as logs."""

from dataclasses import replace

import numpy as np

from mcesid.base.arrays import AnyArray
from mcesid.base.progress import ProgressCallback
from mcesid.factored.batch import CodedBatch
from mcesid.factored.inputs import Input
from mcesid.factored.policies import Policy
from mcesid.factored.simulation import Cohort
from mcesid.logs.columns import ColumnGroup, TypedColumn
from mcesid.logs.episodes import Episodes


def _cells(batch: CodedBatch, variable: int) -> AnyArray:
    own = batch.schema.variables[variable]
    if variable in batch.readings and own.is_binned_by_model:
        return batch.readings[variable]
    return own.column(batch.read(Input(variable))).values


def sampled_logs(cohort: Cohort, policy: Policy, on_progress: ProgressCallback) -> Episodes:
    scenario, schema = cohort.scenario, cohort.scenario.data.schema
    outcomes = scenario.first_outcomes(cohort.starts).astype(np.int64)
    lengths, is_open = np.zeros_like(outcomes), np.zeros(len(cohort), dtype=bool)
    first = scenario.first_batch(cohort.starts)
    rows = [first.take(np.flatnonzero((outcomes > 0) | (scenario.steps == 0)))]
    for batch, _ in cohort.run(policy):
        on_progress("simulating")
        lengths[batch.episodes] += 1
        outcomes[batch.episodes] = batch.outcomes
        if schema.ending is not None:
            is_open[batch.episodes] = batch.codes[Input(schema.ending)] > 0
        is_last = (batch.outcomes > 0) | (batch.step + 1 == scenario.steps)
        last = batch.take(np.flatnonzero(is_last & ~is_open[batch.episodes]))
        rows += batch, cohort.following(last)
    order = np.argsort(np.concatenate([own.episodes for own in rows]), kind="stable")

    def columns(role: str) -> tuple[TypedColumn, ...]:
        return tuple(
            replace(
                schema.variables[variable].column(np.zeros(0, dtype=np.uint16)),
                values=np.concatenate([_cells(own, variable) for own in rows])[order],
            )
            for variable in schema.with_role(role)
        )

    actions = ColumnGroup("action", columns("action"))
    if not actions.columns:
        actions = ColumnGroup.in_space(schema.actions, np.zeros(len(order), dtype=np.int64))
    runs = Episodes.whole(lengths, outcomes > 0)
    runs.update(is_open=is_open, outcome=(outcomes - 1).clip(min=0))
    return Episodes(
        **runs,
        outcomes=schema.outcomes,
        observations=ColumnGroup("state", columns("observation")),
        actions=actions,
        covariates=columns("covariate"),
        reward=next((own.values for own in columns("reward")), None),
    )
