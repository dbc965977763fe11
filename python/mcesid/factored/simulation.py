"""Running many episodes side by side. The kernels loop over them, a column at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from mcesid.base.arrays import AnyArray, Bools, Floats, Ints
from mcesid.base.kernels import core
from mcesid.factored.batch import CodedBatch
from mcesid.factored.inputs import NEXT, Input
from mcesid.factored.policies import Policy
from mcesid.factored.scenario import Scenario
from mcesid.factored.variables import Codes


def spread_starts(weights: Floats, count: int, rng: np.random.Generator) -> Ints:
    """Systematic sampling: each start is used within one of its expected number of times."""
    order = rng.permutation(len(weights))
    ends = weights[order].cumsum()
    return order[np.searchsorted(ends[:-1], (np.arange(count) + rng.random()) * ends[-1] / count)]


@dataclass(frozen=True, eq=False)
class Cohort:
    """Episodes with their starts and random numbers, which every policy run on them shares."""

    scenario: Scenario
    starts: Ints
    streams: AnyArray
    team: "core.Team"

    @classmethod
    def at(
        cls, scenario: Scenario, starts: Ints, rng: np.random.Generator, team: "core.Team"
    ) -> "Cohort":
        return cls(scenario, starts, rng.integers(2**64, size=len(starts), dtype=np.uint64), team)

    def __len__(self) -> int:
        return len(self.starts)

    def run(self, policy: Policy) -> Iterator[tuple[CodedBatch, Bools]]:
        """Each step once it is taken, and its rows whose actions the logging policy chose."""
        batch = self.scenario.first_batch(self.starts)
        if (outcomes := self.scenario.first_outcomes(self.starts)).any():
            batch = batch.take(np.flatnonzero(outcomes == 0))
        while len(batch) and batch.step < self.scenario.steps:
            is_logged = self._act(batch, policy)
            self.take_step(batch)
            yield batch, is_logged
            is_over = batch.outcomes > 0
            batch = self.following(batch)
            if is_over.any():
                batch = batch.take(np.flatnonzero(~is_over))

    def _key(self, batch: CodedBatch, variable: int) -> int:
        return batch.step * (len(batch.schema.variables) + 1) + variable + 1

    def _draw(self, batch: CodedBatch, variable: int) -> Codes:
        factor = self.scenario.data.factors.get(variable)
        if factor is None:
            return np.zeros(len(batch), dtype=np.uint16)
        rows, streams = factor.design.rows(batch.read, len(batch)), self.streams[batch.episodes]
        return factor.kernel.draw(rows, streams, self._key(batch, variable), self.team)

    def _act(self, batch: CodedBatch, policy: Policy) -> Bools:
        uniforms = core.keyed_uniforms(self.streams[batch.episodes], self._key(batch, -1))
        is_logged = policy.choose(batch, uniforms)
        for variable in batch.schema.with_role("action") if is_logged.any() else ():
            drawn = self._draw(batch, variable)[is_logged]
            batch.codes[Input(variable)][is_logged] = drawn
            if variable in batch.readings:
                values = batch.schema.variables[variable].values(drawn)
                batch.readings[variable][is_logged] = values
        return is_logged

    def take_step(self, batch: CodedBatch) -> None:
        """Fills in all that follows the actions."""
        data, schema, codes = self.scenario.data, batch.schema, batch.codes
        observations, is_ended = schema.with_role("observation"), np.zeros(len(batch), dtype=bool)
        if schema.ending is not None:
            codes[Input(schema.ending)] = self._draw(batch, schema.ending)
            is_ended = codes[Input(schema.ending)] > 0
        for variable in observations:
            is_drawn = variable in data.factors
            drawn = self._draw(batch, variable) if is_drawn else codes[Input(variable)].copy()
            drawn[is_ended] = schema.variables[variable].levels
            codes[Input(variable, NEXT)] = drawn
        if schema.arrival is not None:
            drawn = codes[Input(schema.arrival)] = self._draw(batch, schema.arrival) * ~is_ended
            if len(rows := np.flatnonzero(is_at_final_level(batch) & (drawn == 0))):
                factor = data.factors[schema.arrival]
                chances = factor.probabilities(batch.take(rows).read, len(rows), self.team)
                drawn[rows] = 1 + chances[:, 1:].argmax(axis=1)
        if schema.reward is not None:
            codes[Input(schema.reward)] = self._draw(batch, schema.reward)

    def following(self, batch: CodedBatch) -> CodedBatch:
        """The next step of the same episodes, before its actions are chosen."""
        data, schema = self.scenario.data, batch.schema
        codes, readings = {}, {}
        for own, held in batch.codes.items():
            role = schema.variables[own.variable].role
            if role == "covariate":
                codes[own] = held
            elif role in ("observation", "action") and own.lag < data.kept_steps:
                codes[own._replace(lag=own.lag + 1)] = held
        for variable, numbers in batch.readings.items():
            if schema.is_known_in_advance(variable):
                readings[variable] = numbers
        after = replace(batch, codes=codes, readings=readings, step=batch.step + 1)
        self.scenario.move_covariates(after)
        return after


def is_at_final_level(batch: CodedBatch) -> Bools:
    """Whether a step reached a level from which no logged episode went on."""
    is_final = np.zeros(len(batch), dtype=bool)
    for variable in batch.schema.with_role("observation"):
        if final := batch.schema.variables[variable].final:
            is_final |= np.isin(batch.codes[Input(variable, NEXT)], final)
    return is_final
