"""Planning on one factored model, at some states and within a budget."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from mcesid.base.arrays import Floats
from mcesid.evaluation.pricing import PriceSearch, step_prices
from mcesid.factored.batch import CodedBatch
from mcesid.factored.inputs import Input
from mcesid.factored.planning.basis import MOST_PAIRED
from mcesid.factored.planning.iteration import SimulatedTransitions
from mcesid.factored.planning.policy import ValuePolicy
from mcesid.factored.planning.support import ActionSupport
from mcesid.factored.planning.trials import Trial, Trials
from mcesid.factored.schema import Schema
from mcesid.specs.budget import Budget

_STATES = 10_000
# The work grows with the states times the square of the actions.
_MOST_WORK = 4_000_000
_FEWEST_STATES = 1000


@dataclass(frozen=True, eq=False)
class Candidate:
    """A policy, and what it does on the model."""

    policy: ValuePolicy
    trials: Trials

    @cached_property
    def trial(self) -> Trial:
        team = self.trials.team
        return self.trials.run(lambda batch: self.policy.choices(batch, batch.step, team))


def sample_size(schema: Schema) -> int:
    """Of the states from one policy."""
    return int(np.clip(_MOST_WORK / len(schema.actions) ** 2, _FEWEST_STATES, _STATES))


@dataclass(frozen=True)
class FactoredPlanner:
    inputs: Sequence[Input]
    paired: Sequence[Input]
    support: ActionSupport
    budget: Budget
    caution: float

    def with_pairs(self, trials: Trials, states: CodedBatch) -> Self:
        """Of many inputs, those that matter most to a plan that has no pairs."""
        if len(self.inputs) <= MOST_PAIRED:
            return replace(self, paired=self.inputs)
        transitions = SimulatedTransitions(trials, states, self.inputs, [], self.support)
        no_prices = np.zeros((trials.population.steps, len(states.schema.actions)))
        weights = transitions.solve(no_prices, self.caution).weights
        return replace(self, paired=transitions.basis.most_telling(weights, states, trials.team))

    def search(
        self, trials: Trials, states: CodedBatch, like: Floats | None = None
    ) -> PriceSearch[Candidate]:
        """`like` has the prices of a like plan, to start from."""
        transitions = SimulatedTransitions(trials, states, self.inputs, self.paired, self.support)

        def solve(prices: Floats) -> Candidate:
            by_step = step_prices(self.budget, prices, trials.population.steps, trials.discount)
            return Candidate(transitions.solve(by_step, self.caution), trials)

        scale = transitions.reward_scale
        first_prices = scale if like is None else np.where(like > 0, like, scale)
        return PriceSearch(
            self.budget, solve, lambda candidate: candidate.trial.action_counts, first_prices
        )
