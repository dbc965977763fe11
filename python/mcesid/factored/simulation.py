"""Running many episodes side by side. The kernels loop over them, a column at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from mcesid.base.arrays import AnyArray, Bools, Floats, Ints
from mcesid.base.kernels import core
from mcesid.factored.inputs import NEXT, Input
from mcesid.factored.moment import Moment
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

    def run(self, policy: Policy) -> Iterator[tuple[Moment, Bools]]:
        """Each step once it is taken, and its rows whose actions the logging policy chose."""
        moment = self.scenario.first_moment(self.starts)
        if (outcomes := self.scenario.first_outcomes(self.starts)).any():
            moment = moment.take(np.flatnonzero(outcomes == 0))
        while len(moment) and moment.step < self.scenario.steps:
            is_logged = self._act(moment, policy)
            self.take_step(moment)
            yield moment, is_logged
            is_over = moment.outcomes > 0
            moment = self.following(moment)
            if is_over.any():
                moment = moment.take(np.flatnonzero(~is_over))

    def _key(self, moment: Moment, variable: int) -> int:
        return moment.step * (len(moment.schema.variables) + 1) + variable + 1

    def _draw(self, moment: Moment, variable: int) -> Codes:
        factor = self.scenario.data.factors.get(variable)
        if factor is None:
            return np.zeros(len(moment), dtype=np.uint16)
        rows, streams = factor.form.rows(moment.read, len(moment)), self.streams[moment.episodes]
        return factor.kernel.draw(rows, streams, self._key(moment, variable), self.team)

    def _act(self, moment: Moment, policy: Policy) -> Bools:
        uniforms = core.keyed_uniforms(self.streams[moment.episodes], self._key(moment, -1))
        is_logged = policy.choose(moment, uniforms)
        for variable in moment.schema.with_role("action") if is_logged.any() else ():
            drawn = self._draw(moment, variable)[is_logged]
            moment.codes[Input(variable)][is_logged] = drawn
            if variable in moment.readings:
                values = moment.schema.variables[variable].values(drawn)
                moment.readings[variable][is_logged] = values
        return is_logged

    def take_step(self, moment: Moment) -> None:
        """Fills in all that follows the actions."""
        data, schema, codes = self.scenario.data, moment.schema, moment.codes
        observations, is_ended = schema.with_role("observation"), np.zeros(len(moment), dtype=bool)
        if schema.ending is not None:
            codes[Input(schema.ending)] = self._draw(moment, schema.ending)
            is_ended = codes[Input(schema.ending)] > 0
        for variable in observations:
            is_drawn = variable in data.factors
            drawn = self._draw(moment, variable) if is_drawn else codes[Input(variable)].copy()
            drawn[is_ended] = schema.variables[variable].levels
            codes[Input(variable, NEXT)] = drawn
        if schema.arrival is not None:
            drawn = codes[Input(schema.arrival)] = self._draw(moment, schema.arrival) * ~is_ended
            if len(rows := np.flatnonzero(is_at_final_level(moment) & (drawn == 0))):
                factor = data.factors[schema.arrival]
                chances = factor.probabilities(moment.take(rows).read, len(rows), self.team)
                drawn[rows] = 1 + chances[:, 1:].argmax(axis=1)
        if schema.reward is not None:
            codes[Input(schema.reward)] = self._draw(moment, schema.reward)

    def following(self, moment: Moment) -> Moment:
        """The next step of the same episodes, before its actions are chosen."""
        data, schema = self.scenario.data, moment.schema
        codes, readings = {}, {}
        for own, held in moment.codes.items():
            role = schema.variables[own.variable].role
            if role == "covariate":
                codes[own] = held
            elif role in ("observation", "action") and own.lag < data.kept_steps:
                codes[own._replace(lag=own.lag + 1)] = held
        for variable, numbers in moment.readings.items():
            if schema.is_known_in_advance(variable):
                readings[variable] = numbers
        after = replace(moment, codes=codes, readings=readings, step=moment.step + 1)
        self.scenario.move_covariates(after)
        return after


def is_at_final_level(moment: Moment) -> Bools:
    """Whether a step reached a level from which no logged episode went on."""
    is_final = np.zeros(len(moment), dtype=bool)
    for variable in moment.schema.with_role("observation"):
        if final := moment.schema.variables[variable].final:
            is_final |= np.isin(moment.codes[Input(variable, NEXT)], final)
    return is_final
