"""What simulated episodes under one policy add up to."""

from dataclasses import dataclass

import numpy as np

from mcesid.base.arrays import AnyArray, Bools, Floats, ratio, totals
from mcesid.base.checks import require_memory
from mcesid.base.progress import ProgressCallback
from mcesid.factored.batch import CodedBatch
from mcesid.factored.inputs import USUAL, Input
from mcesid.factored.population import Population
from mcesid.factored.simulation import Cohort
from mcesid.specs.policies import Policy
from mcesid.specs.rewards import FunctionReward, Reward


@dataclass(frozen=True)
class SimulatedStep:
    """One step of the episodes that reached it."""

    batch: CodedBatch
    is_deferred: Bools  # where the action is the logging policy's own
    paid: Floats  # discounted

    @property
    def draws_on_practice(self) -> Bools:
        """Where the logging policy's choice had a part in the action."""
        return self.is_deferred | any(value.lag == USUAL for value in self.batch.codes)


class RolloutStatistics:
    """Running totals over any number of cohorts.

    Attributes:
        step_totals: What all episodes earned at each step, after a 0 for the start.
        returns: Each episode's total reward, by cohort.
        outcome_counts: The episodes that are still going on, and then those of each outcome.
    """

    def __init__(
        self, population: Population, policy: Policy, reward: Reward | None, discount: float
    ) -> None:
        self._population = population
        self._policy = policy
        self._reward = reward
        self._discount = discount
        schema, steps = population.data.schema, population.steps
        shapes = {
            variable: (steps + 1, schema.variables[variable].levels)
            for variable in schema.with_role("observation")
        }
        cells = sum(rows * levels for rows, levels in shapes.values())
        require_memory(32 * cells, f"A forecast of {steps:,} steps", "Shorten it.")
        self._present = {variable: np.zeros(shape) for variable, shape in shapes.items()}
        self._stopped = {variable: np.zeros(shape) for variable, shape in shapes.items()}
        self.step_totals = np.zeros(steps + 1)
        self.returns: list[Floats] = []
        self.outcome_counts = np.zeros(1 + len(population.endings))
        self._outcome_returns = np.zeros_like(self.outcome_counts)

    @property
    def episodes(self) -> int:
        return sum(map(len, self.returns))

    @property
    def keeps_past(self) -> bool:
        """Whether a user's function may ask for any earlier step."""
        reward = self._reward
        return self._policy.takes_row or (
            isinstance(reward, FunctionReward) and reward.function.takes_row
        )

    @property
    def outcome_stakes(self) -> Floats:
        """By how much the episodes of each outcome earned more than all did."""
        mean = self._outcome_returns.sum() / self.episodes
        return ratio(self._outcome_returns, self.outcome_counts, mean)[1:] - mean

    def marginals(self) -> dict[int, Floats]:
        """[steps + 1, levels] by variable. An episode that has ended stays where it ended."""
        return {
            variable: (self._present[variable] + stopped.cumsum(axis=0) - stopped) / self.episodes
            for variable, stopped in self._stopped.items()
        }

    def _count(self, step: int, variable: int, codes: AnyArray, is_over: Bools) -> None:
        present, stopped = self._present[variable][step], self._stopped[variable][step]
        present += np.bincount(codes, minlength=len(present))
        if is_over.any():
            stopped += np.bincount(codes[is_over], minlength=len(present))

    def add(self, cohort: Cohort, on_progress: ProgressCallback, keep: bool) -> list[SimulatedStep]:
        """Runs a cohort, and gives its steps if they are to be kept."""
        outcomes = self._population.first_outcomes(cohort.starts)
        first = self._population.first_batch(cohort.starts)
        for variable in self._present:
            self._count(0, variable, first.codes[Input(variable)], outcomes > 0)
        returns = np.zeros(len(cohort))
        kept = []
        for batch, is_deferred in cohort.run(self._policy, self.keeps_past):
            on_progress(f"{self.episodes + len(cohort):,} episodes")
            codes = self._population.ending_codes(batch)
            outcomes[batch.episodes] = codes
            for variable in self._present:
                self._count(batch.step + 1, variable, batch.reached(variable), codes > 0)
            paid = np.zeros(len(batch))
            if self._reward is not None:
                paid = self._reward(batch) * self._discount**batch.step
            returns[batch.episodes] += paid
            self.step_totals[batch.step + 1] += paid.sum()
            if keep:
                kept.append(SimulatedStep(batch, is_deferred, paid))
        self.outcome_counts += np.bincount(outcomes, minlength=len(self.outcome_counts))
        self._outcome_returns += totals(outcomes, returns, len(self.outcome_counts))
        self.returns.append(returns)
        return kept
