"""A factored model as a Gymnasium environment. Imported only where Gymnasium is installed."""

from typing import Any

import gymnasium
import numpy as np

from mcesid.base.arrays import Ints
from mcesid.base.kernels import make_team
from mcesid.evaluation.environment import ModelEnvironment
from mcesid.factored.inputs import Input
from mcesid.factored.population import Population
from mcesid.factored.simulation import Cohort, action_codes
from mcesid.specs.rewards import Reward


class FactoredEnvironment(ModelEnvironment[Ints]):
    """An observation has a position in `levels` for each observation column and covariate."""

    def __init__(
        self, population: Population, reward: Reward, sign: int, render_mode: None = None
    ) -> None:
        schema = population.data.schema
        is_logged = np.ones(len(schema.actions), dtype=bool)
        for variable, codes in action_codes(schema, np.arange(len(is_logged))).items():
            is_logged &= schema.variables[variable].counts[codes] > 0
        super().__init__(is_logged, sign, population.steps, render_mode)
        self._population = population
        self._reward = reward
        self._shown = schema.with_role("observation", "covariate")
        self.levels = {}
        for variable in self._shown:
            column = schema.variables[variable]
            self.levels[column.name] = list(column.display_axis.labels)
            if column.role == "covariate":
                self.levels[column.name].append(None)
        sizes = list(map(len, self.levels.values()))
        self.observation_space = gymnasium.spaces.MultiDiscrete(sizes)
        self._cumulative_weights = population.starts.weights.cumsum()

    def _begin(self) -> bool:
        rng, ends = self.np_random, self._cumulative_weights
        start = np.searchsorted(ends[:-1], rng.random(1) * ends[-1], "right")
        self._start = start
        self._streams = Cohort.at(self._population, start, rng, make_team(1)).streams
        self._batch = self._population.first_batch(start)
        return bool(self._population.first_outcomes(start)[0])

    def _take(self, action: int) -> tuple[float, bool, dict[str, Any]]:
        taken, schema = self._batch, self._batch.schema
        for variable, codes in action_codes(schema, np.array([action])).items():
            taken.codes[Input(variable)] = codes
        # A team of threads cannot be copied, so the environment keeps none.
        Cohort(self._population, self._start, self._streams, make_team(1)).take_step(taken)
        self._batch = self._population.following(taken)
        for variable in schema.with_role("observation"):
            self._batch.codes[Input(variable)] = taken.reached(variable)
        code = int(taken.outcome_codes()[0])
        info = {"outcome": schema.outcomes[code - 1]} if code and schema.outcomes else {}
        return float(self._reward(taken)[0]), code > 0, info

    def _observed(self) -> tuple[Ints, dict[str, Any]]:
        places = []
        for variable in self._shown:
            column = self._batch.schema.variables[variable]
            position = column.positions[self._batch.codes[Input(variable)][0]]
            places.append(column.levels if position < 0 else position)
        return np.array(places, dtype=np.int64), {}
