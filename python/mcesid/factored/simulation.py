"""Running many episodes side by side. The kernels loop over them, a column at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from mcesid.base.arrays import AnyArray, Bools, Floats, Ints
from mcesid.base.kernels import core
from mcesid.factored.batch import CodedBatch
from mcesid.factored.factor import Draw
from mcesid.factored.inputs import NEXT, STOPPED, USUAL, Input
from mcesid.factored.past import Past
from mcesid.factored.population import Population
from mcesid.factored.schema import Schema
from mcesid.factored.variables import Codes
from mcesid.logs.columns import ColumnGroup, TypedColumn
from mcesid.logs.episodes import Episodes
from mcesid.specs.policies import Policy

_POLICY_DRAW = -1  # in place of a variable, to key the policy's random numbers
_INTERPOLATION = 2**48  # added to an action's key, since its usual value has drawn on that


def spread_starts(weights: Floats, count: int, rng: np.random.Generator) -> Ints:
    """Systematic sampling: each start is used within one of its expected number of times."""
    order = rng.permutation(len(weights))
    ends = weights[order].cumsum()
    return order[np.searchsorted(ends[:-1], (np.arange(count) + rng.random()) * ends[-1] / count)]


def action_codes(schema: Schema, positions: Ints) -> dict[int, Codes]:
    """Each action column's codes, from positions in the space of actions."""
    places = np.unravel_index(positions, schema.actions.shape)
    return {
        variable: schema.variables[variable].display_order[place].astype(np.uint16)
        for variable, place in zip(schema.with_role("action"), places, strict=False)
    }


@dataclass(frozen=True, eq=False)
class Cohort:
    """Episodes with their starts and common random numbers, which every policy shares."""

    population: Population
    starts: Ints
    streams: AnyArray
    team: "core.Team"

    @classmethod
    def at(
        cls, population: Population, starts: Ints, rng: np.random.Generator, team: "core.Team"
    ) -> "Cohort":
        return cls(population, starts, rng.integers(2**64, size=len(starts), dtype=np.uint64), team)

    def __len__(self) -> int:
        return len(self.starts)

    def run(self, policy: Policy, keeps_past: bool = False) -> Iterator[tuple[CodedBatch, Bools]]:
        """Each step once it is taken, and its rows whose actions are the logging policy's own."""
        past = Past() if keeps_past or policy.takes_row else None
        batch = replace(self.population.first_batch(self.starts), past=past)
        is_over = self.population.first_outcomes(self.starts) > 0
        while batch.step < self.population.steps and not is_over.all():
            if is_over.any():
                batch = batch.take(np.flatnonzero(~is_over))
            is_deferred = self._act(batch, policy)
            self.take_step(batch)
            batch.add_to_past()
            after = self.population.following(batch)
            self._mark_stops(batch, after)
            yield batch, is_deferred
            is_over = self.population.ending_codes(batch) > 0
            batch = after

    def _mark_stops(self, batch: CodedBatch, after: CodedBatch) -> None:
        until = self.population.until
        action_ending = batch.schema.action_ending
        if until is None:
            return
        arrivals = np.arange(len(batch))
        if action_ending is not None:
            arrivals = np.flatnonzero(batch.codes[Input(action_ending)] == 0)
        is_stopped = np.zeros(len(batch), dtype=np.uint16)
        batch.codes[STOPPED] = is_stopped
        if len(arrivals):
            is_stopped[arrivals] = until(after.take(arrivals))

    def _key(self, batch: CodedBatch, variable: int) -> int:
        return batch.step * (len(batch.schema.variables) + 1) + variable + 1

    def _draw(self, batch: CodedBatch, variable: int) -> Draw:
        factor = self.population.data.factors.get(variable)
        if factor is None:
            return Draw(np.zeros(len(batch), dtype=np.uint16))
        streams = self.streams[batch.episodes]
        return factor.draw(batch, streams, self._key(batch, variable), self.team)

    def _drawn_actions(
        self, batch: CodedBatch, rows: Ints, probabilities: Floats
    ) -> list[AnyArray]:
        """A value for each action column."""
        streams = self.streams[batch.episodes[rows]]
        uniforms = core.keyed_uniforms(streams, self._key(batch, _POLICY_DRAW))
        positions = (probabilities.cumsum(axis=1)[:, :-1] <= uniforms[:, None]).sum(axis=1)
        codes = action_codes(batch.schema, positions)
        return [batch.schema.variables[variable].values(codes[variable]) for variable in codes]

    def _act(self, batch: CodedBatch, policy: Policy) -> Bools:
        """Sets the actions, and tells which rows took the logging policy's own."""
        variables = batch.schema.with_role("action")
        usual = {}
        if policy.may_need_usual(batch.columns):
            for variable in variables:
                usual[variable] = self._draw(batch, variable)
                batch.put(Input(variable), usual[variable])
        decision = policy(batch)
        usual_numbers = [batch.numbers(Input(variable)) for variable in usual]
        for rows, actions in decision.chosen:
            columns = actions.values
            if columns is None:
                columns = self._drawn_actions(batch, rows, np.asarray(actions.probabilities))
            for variable, values in zip(variables, columns, strict=True):
                batch.set(Input(variable), values, policy.name, rows)

        is_deferred = np.zeros(len(batch), dtype=bool)
        is_deferred[decision.deferred] = True
        if policy.reads_usual(batch.columns):
            taken = [batch.numbers(Input(variable)) for variable in usual]
            is_deferred[:] = np.equal(taken, usual_numbers).all(axis=0)
            batch.codes.update(
                {Input(variable, USUAL): usual[variable].codes for variable in usual}
            )
        for variable in variables:
            if decision.chosen and batch.variables[variable].is_real:
                codes = self._interpolated(batch, variable)
                if usual:
                    codes[is_deferred] = usual[variable].codes[is_deferred]
                batch.codes[Input(variable)] = codes
        return is_deferred

    def _interpolated(self, batch: CodedBatch, variable: int) -> Codes:
        """A number between two bins' labels takes either at random, and so acts as itself."""
        labels = batch.variables[variable].amounts[:-1]
        readings = np.nan_to_num(batch.numbers(Input(variable)))
        places = np.interp(readings, labels, np.arange(len(labels)))
        key = _INTERPOLATION + self._key(batch, variable)
        uniforms = core.keyed_uniforms(self.streams[batch.episodes], key)
        return np.asarray(places + uniforms).astype(np.uint16)

    def take_step(self, batch: CodedBatch) -> None:
        """Fills in all that follows the actions."""
        schema = batch.schema
        has_ended = np.zeros(len(batch), dtype=bool)
        if schema.action_ending is not None:
            has_ended = self._fill(batch, schema.action_ending) > 0
        for variable in schema.with_role("observation"):
            self._fill(batch, variable)
            batch.blank(Input(variable, NEXT), has_ended)
        if schema.arrival_ending is not None:
            self._fill_arrival(batch, schema.arrival_ending, has_ended)
        if schema.reward is not None:
            self._fill_reward(batch, schema.reward)
        for variable in self.population.forecast_covariates:
            self._fill(batch, variable)
            if variable in schema.emptiness:
                is_empty = self._fill(batch, schema.emptiness[variable]) > 0
                batch.blank(Input(variable, NEXT), is_empty)

    def _fill(self, batch: CodedBatch, variable: int) -> Codes:
        target, column = batch.schema.target(variable), batch.variables[variable]
        if column.role == "observation" and not column.is_modelled:
            batch.carry(variable)
        else:
            batch.put(target, self._draw(batch, variable))
        return batch.codes[target]

    def _fill_reward(self, batch: CodedBatch, variable: int) -> None:
        """A final outcome has no value at the steps that do not pay it."""
        self._fill(batch, variable)
        final_step = batch.schema.final_step
        if final_step is not None and batch.step != final_step:
            is_paid = (batch.outcome_codes() > 0) & (batch.step < final_step)
            batch.blank(Input(variable), ~is_paid)

    def _fill_arrival(self, batch: CodedBatch, variable: int, has_ended: Bools) -> None:
        """An episode that reaches a final level must end, so it takes the likeliest outcome."""
        outcomes = self._fill(batch, variable)
        outcomes[has_ended] = 0
        rows = np.flatnonzero(batch.reaches_final_level() & (outcomes == 0))
        if len(rows):
            outcomes[rows] = self.population.data.likeliest_outcomes(batch.take(rows), self.team)


def _cells(batch: CodedBatch, variable: int) -> AnyArray:
    column = batch.schema.variables[variable]
    if column.is_binned_by_model:
        return batch.numbers(Input(variable))
    return column.column(batch.read(Input(variable))).values


def sampled_logs(cohort: Cohort, steps: list[CodedBatch]) -> Episodes:
    """From the steps that the cohort took."""
    population, schema = cohort.population, cohort.population.data.schema
    outcomes = population.first_outcomes(cohort.starts).astype(np.int64)
    lengths = np.zeros_like(outcomes)
    is_open = np.zeros(len(cohort), dtype=bool)
    takes_no_step = (outcomes > 0) | (population.steps == 0)
    batches = [population.first_batch(cohort.starts).take(np.flatnonzero(takes_no_step))]
    for batch in steps:
        lengths[batch.episodes] += 1
        outcomes[batch.episodes] = batch.outcome_codes()
        if schema.action_ending is not None:
            is_open[batch.episodes] = batch.codes[Input(schema.action_ending)] > 0
        is_last = (outcomes[batch.episodes] > 0) | (batch.step + 1 == population.steps)
        last_steps = batch.take(np.flatnonzero(is_last & ~is_open[batch.episodes]))
        batches += [batch, population.following(last_steps)]
    order = np.argsort(np.concatenate([batch.episodes for batch in batches]), kind="stable")

    def column(variable: int) -> TypedColumn:
        empty = schema.variables[variable].column(np.zeros(0, dtype=np.uint16))
        values = np.concatenate([_cells(batch, variable) for batch in batches])
        return replace(empty, values=values[order])

    def columns(role: str) -> tuple[TypedColumn, ...]:
        return tuple(map(column, schema.with_role(role)))

    actions = ColumnGroup("action", columns("action"))
    if not actions.columns:
        actions = ColumnGroup.in_space(schema.actions, np.zeros(len(order), dtype=np.int64))
    segments = Episodes.whole(lengths, outcomes > 0)
    segments.update(is_open=is_open, outcome=(outcomes - 1).clip(min=0))
    return Episodes(
        **segments,
        outcomes=schema.outcomes,
        final_step=schema.final_step,
        observations=ColumnGroup("state", columns("observation")),
        actions=actions,
        covariates=columns("covariate"),
        reward=None if schema.reward is None else column(schema.reward).values,
    )
