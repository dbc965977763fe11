"""Planning on one factored model, at some states and within a budget."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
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
from mcesid.factored.planning.trials import Candidate, Trials, action_counts
from mcesid.factored.schema import Schema
from mcesid.specs.budget import Budget

_STATES = 10_000
# The work grows with the states times the square of the actions.
_MOST_WORK = 4_000_000
_FEWEST_STATES = 1000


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
        paired = transitions.basis.most_informative(weights, states, trials.team)
        return replace(self, paired=paired)

    def search(
        self, trials: Trials, states: CodedBatch, warm_start: Floats | None = None
    ) -> PriceSearch[Candidate[ValuePolicy]]:
        """`warm_start` has the prices of a similar plan."""
        transitions = SimulatedTransitions(trials, states, self.inputs, self.paired, self.support)

        def solve(prices: Floats) -> Candidate[ValuePolicy]:
            by_step = step_prices(self.budget, prices, trials.population.steps, trials.discount)
            policy = transitions.solve(by_step, self.caution)
            return Candidate(policy, policy.chooser(trials.team), trials)

        return PriceSearch(self.budget, solve, action_counts, transitions.reward_scale, warm_start)
