"""A factored model as a Gymnasium environment. Imported only where Gymnasium is installed."""

from typing import Any

import gymnasium
import numpy as np

from mcesid.base.arrays import Ints
from mcesid.base.kernels import make_team
from mcesid.decisions.environment import ModelEnvironment
from mcesid.factored.inputs import Input
from mcesid.factored.rewards import Payoff
from mcesid.factored.scenario import Scenario
from mcesid.factored.simulation import Cohort


class Environment(ModelEnvironment[Ints]):
    """An observation has a position in `levels` for each observation column and covariate."""

    def __init__(self, scenario: Scenario, payoff: Payoff, render_mode: None = None) -> None:
        schema = scenario.data.schema
        super().__init__(len(schema.actions), scenario.steps, render_mode)
        self._scenario, self._payoff, self._team = scenario, payoff, make_team(1)
        self._shown = {i: schema.variables[i] for i in schema.with_role("observation", "covariate")}
        self.levels = {
            own.name: [*own.listing.labels, *[None] * (own.role == "covariate")]
            for own in self._shown.values()
        }
        self.observation_space = gymnasium.spaces.MultiDiscrete(
            list(map(len, self.levels.values()))
        )
        self._cumulative = scenario.starts.weights.cumsum()

    def _begin(self) -> bool:
        rng, ends = self.np_random, self._cumulative
        start = np.searchsorted(ends[:-1], rng.random(1) * ends[-1], "right")
        self._cohort = Cohort.at(self._scenario, start, rng, self._team)
        self._batch = self._scenario.first_batch(start)
        return bool(self._scenario.first_outcomes(start)[0])

    def _take(self, action: int) -> tuple[float, bool, dict[str, Any]]:
        batch, schema = self._batch, self._batch.schema
        places = np.unravel_index([action], schema.actions.shape)
        for variable, place in zip(schema.with_role("action"), places, strict=False):
            batch.codes[Input(variable)] = (
                schema.variables[variable].listed[place].astype(np.uint16)
            )
        self._cohort.take_step(batch)
        self._batch, outcome = self._cohort.following(batch), int(batch.outcomes[0])
        for variable in schema.with_role("observation"):
            self._batch.codes[Input(variable)] = batch.reached(variable)
        info = {"outcome": schema.outcomes[outcome - 1]} if outcome and schema.outcomes else {}
        return float(self._payoff(batch)[0]), outcome > 0, info

    def _observed(self) -> tuple[Ints, dict[str, Any]]:
        places = [
            own.positions[self._batch.codes[Input(variable)][0]] % (own.levels + 1)
            for variable, own in self._shown.items()
        ]
        return np.array(places, dtype=np.int64), {}
