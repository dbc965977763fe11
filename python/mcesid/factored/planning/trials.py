"""Running candidate policies on the model: the states that they reach, and what they earn."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Generic, TypeVar

import numpy as np

from mcesid.base.arrays import Floats, Ints
from mcesid.base.errors import InputError
from mcesid.base.kernels import core
from mcesid.base.progress import ProgressCallback
from mcesid.factored.batch import CodedBatch
from mcesid.factored.population import Population
from mcesid.factored.simulation import Cohort, action_codes, spread_starts
from mcesid.specs.actions import Actions
from mcesid.specs.batch import StepBatch
from mcesid.specs.policies import Policy
from mcesid.specs.rewards import Reward

Chooser = Callable[[CodedBatch], Ints]
"""A position among the actions for each row."""

Chosen = TypeVar("Chosen")

_STEPS = 50_000  # of a trial, roughly
_FEWEST_EPISODES = 300
_MOST_EPISODES = 10_000


@dataclass(frozen=True)
class _ChoosingRule:
    choose: Chooser

    def __call__(self, batch: StepBatch) -> Actions:
        if not isinstance(batch, CodedBatch):
            raise InputError("A factored model's plan runs on a factored model. Give plan.table.")
        codes = action_codes(batch.schema, self.choose(batch))
        return Actions([batch.variables[variable].values(codes[variable]) for variable in codes])


def as_policy(choose: Chooser | None, planned_on: int | None = None) -> Policy:
    """None is current practice."""
    if choose is None:
        return Policy("practice", [], defers=True)
    return Policy("plan", [_ChoosingRule(choose)], defers=False, planned_on=planned_on)


@dataclass(frozen=True, eq=False)
class Trial:
    """The episodes of one policy."""

    steps: list[CodedBatch]
    episodes: int
    paid: Callable[[CodedBatch], Floats]  # discounted, and with the sign that makes more better

    @cached_property
    def returns(self) -> Floats:
        returns = np.zeros(self.episodes)
        for batch in self.steps:
            returns[batch.episodes] += self.paid(batch)
        return returns

    @cached_property
    def action_counts(self) -> Floats:
        """[A], in an episode."""
        taken = np.concatenate([batch.action_positions() for batch in self.steps])
        return np.bincount(taken, minlength=len(self.steps[0].schema.actions)) / self.episodes

    @property
    def value(self) -> float:
        return float(self.returns.mean())


class Trials:
    """Every policy meets the same starts and the same random numbers."""

    def __init__(
        self,
        population: Population,
        reward: Reward,
        is_reward_learnt: bool,
        discount: float,
        sign: int,
        rng: np.random.Generator,
        team: "core.Team",
        on_progress: ProgressCallback,
    ) -> None:
        self.is_reward_learnt = is_reward_learnt
        self.population = population
        self.reward = reward
        self.discount = discount
        self.sign = sign
        self.rng = rng
        self.team = team
        self.on_progress = on_progress
        data = population.data
        length = np.clip(data.transitions / population.starts.weights.sum(), 1, population.steps)
        # A plan's episodes may last to the horizon where the logged ones did not.
        length = math.sqrt(length * population.steps)
        episodes = int(np.clip(_STEPS / length, _FEWEST_EPISODES, _MOST_EPISODES))
        starts = spread_starts(population.starts.weights, episodes, rng)
        self._cohort = Cohort.at(population, starts, rng, team)

    def _paid(self, batch: CodedBatch) -> Floats:
        return self.sign * self.discount**batch.step * self.reward(batch)

    def run(self, choose: Chooser | None) -> Trial:
        steps = []
        for batch, _ in self._cohort.run(as_policy(choose)):
            self.on_progress("simulating")
            steps.append(batch)
        if not steps:
            raise InputError("Every episode is over before its first step. Give initial=.")
        return Trial(steps, len(self._cohort), self._paid)

    def sample(self, trial: Trial, size: int) -> list[CodedBatch]:
        """About so many of its steps, in a batch for each step of the horizon that has any."""
        share = size / sum(map(len, trial.steps))
        kept = [np.flatnonzero(self.rng.random(len(batch)) < share) for batch in trial.steps]
        return [
            batch.take(rows) for batch, rows in zip(trial.steps, kept, strict=True) if len(rows)
        ]


@dataclass(frozen=True, eq=False)
class Candidate(Generic[Chosen]):
    """A policy, and what it does on the model."""

    policy: Chosen
    choose: Chooser
    trials: Trials

    @cached_property
    def trial(self) -> Trial:
        return self.trials.run(self.choose)


def action_counts(candidate: Candidate[Chosen]) -> Floats:
    return candidate.trial.action_counts


def before_action(batches: Sequence[CodedBatch]) -> CodedBatch:
    """All their rows as one batch, with only what was known when the actions were chosen."""
    schema = batches[0].schema
    values = dict.fromkeys(value for batch in batches for value in batch.codes)
    # Only some of the batches may have been given one that is across columns.
    across = list(filter(schema.is_across_columns, values))
    known = schema.with_role("observation", "covariate", "derived")
    kept = [
        value for value in values if value.lag > 0 or (not value.lag and value.variable in known)
    ]
    kept = [value for value in kept if value not in across]
    exact = [value for value in kept if any(value in batch.readings for batch in batches)]
    joined = CodedBatch(
        schema,
        np.arange(sum(map(len, batches))),
        {value: np.concatenate([batch.read(value) for batch in batches]) for value in kept},
        {value: np.concatenate([batch.numbers(value) for batch in batches]) for value in exact},
        memory=batches[0].memory,
    )
    joined.derive_across_columns(across)
    return joined
