"""A what-if question, asked of a model and of its bootstrap replicates."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from mcesid.base.arrays import Floats
from mcesid.base.errors import InputError, warn
from mcesid.base.kernels import make_team
from mcesid.base.progress import Tick
from mcesid.base.tasks import run_each
from mcesid.decisions.forecast import Forecast
from mcesid.specs.rewards import Reward
from mcesid.tabular.fit.refitting import replicates, settings_of
from mcesid.tabular.model_data import ModelData
from mcesid.tabular.record import Record

FORECAST_STEPS = 120
_REPLICATES_A_TASK = 10
_ENOUGH_REPLICATES = 20


@dataclass(frozen=True)
class WhatIf:
    policy: Any
    baseline: Any
    horizon: int | None
    initial: Any
    reward: Reward | None  # None for the logs' own
    discount: float
    threads: int | None

    def ask(self, data: ModelData, tick: Tick = lambda _: None) -> Forecast:
        reward = self.reward or (data.logged and data.logged.reward)

        def forecast(policy: Any, against: Forecast | None) -> Forecast:
            rollout = data.rollout(policy, self.horizon, self.initial, FORECAST_STEPS)
            return Forecast(
                data,
                rollout,
                reward or None,
                self.discount,
                against,
                make_team(self.threads),
                tick,
            )

        return forecast(
            self.policy, None if self.baseline is None else forecast(self.baseline, None)
        )

    def _of_replicates(
        self, data: ModelData, record: Record, seeds: list[tuple[int, int]]
    ) -> Floats:
        answers = []
        for model, converged in replicates(
            data, record, seeds, self.reward is None, make_team(self.threads)
        ):
            forecast = self.ask(model)
            answers.append([forecast.value, forecast.difference or 0.0, converged])
        return np.array(answers)

    def bootstrap(
        self, data: ModelData, record: Record, count: int, seed: int, client: Any, tick: Tick
    ) -> Floats:
        """[count, 2]: the value and the difference, each from a resample of the episodes."""
        _, logged = settings_of(data)
        record = data.aligned(record)
        if self.reward is None and record.reward is None:
            raise InputError(
                "The logs have no reward column to learn the reward from. Read them with one, or "
                "pass reward=."
            )
        if not np.allclose(record.visits(), logged.visits):
            warn(
                "These are not the logs that the model was fitted to, so the interval need not "
                "lie around its value. Give those logs."
            )
        if count < _ENOUGH_REPLICATES:
            warn(f"{count} replicates are too few for a 95% interval. Use 200 or more.")
        seeds = [(seed, index) for index in range(count)]
        tasks = [
            seeds[first : first + _REPLICATES_A_TASK]
            for first in range(0, count, _REPLICATES_A_TASK)
        ]
        answers: list[Floats] = []
        for found in run_each(partial(self._of_replicates, data, record), tasks, client):
            answers.extend(found)
            tick(f"{len(answers):,} of {count:,} replicates")
        values, converged = np.split(np.array(answers), [2], axis=1)
        if not converged.all():
            warn(
                f"{count - converged.sum():.0f} of {count:,} replicates did not converge, so the "
                "interval may be too narrow. Raise the penalty."
            )
        return values
