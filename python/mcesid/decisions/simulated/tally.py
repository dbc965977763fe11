"""What simulated episodes under one policy add up to."""

from dataclasses import dataclass, field

import numpy as np

from mcesid.base.arrays import Bools, Floats, totals
from mcesid.base.checks import require_memory
from mcesid.base.progress import ProgressCallback
from mcesid.factored.batch import CodedBatch
from mcesid.factored.inputs import Input
from mcesid.factored.policies import Policy
from mcesid.factored.rewards import Payoff
from mcesid.factored.scenario import Scenario
from mcesid.factored.simulation import Cohort


@dataclass(frozen=True)
class Taken:
    """One step of the episodes that reached it."""

    batch: CodedBatch
    is_logged: Bools  # where the logging policy chose
    paid: Floats  # discounted


@dataclass
class Tally:
    scenario: Scenario
    policy: Policy
    payoff: Payoff | None
    discount: float
    totals: list[Floats] = field(default_factory=list)  # of each episode, by cohort

    def __post_init__(self) -> None:
        schema, steps = self.scenario.data.schema, self.scenario.steps
        levels = {own: schema.variables[own].levels for own in schema.with_role("observation")}
        require_memory(
            32 * (steps + 1) * sum(levels.values()), f"A forecast of {steps:,} steps", "Shorten it."
        )
        self._present = {own: np.zeros((steps + 1, size)) for own, size in levels.items()}
        self._stopped = {own: np.zeros((steps + 1, size)) for own, size in levels.items()}
        self.outcomes = np.zeros(1 + len(schema.outcomes or [None]))  # the first is going on

    @property
    def episodes(self) -> int:
        return sum(map(len, self.totals))

    @property
    def mean(self) -> float:
        return float(np.concatenate(self.totals).mean())

    def marginal(self, variable: int) -> Floats:
        """[steps + 1, levels]. An episode that has ended stays where it ended."""
        stopped = self._stopped[variable]
        return (self._present[variable] + stopped.cumsum(axis=0) - stopped) / self.episodes

    def _count(self, step: int, variable: int, codes: np.ndarray, is_over: Bools) -> None:
        present, stopped = self._present[variable][step], self._stopped[variable][step]
        present += np.bincount(codes, minlength=len(present))
        if is_over.any():
            stopped += np.bincount(codes[is_over], minlength=len(present))

    def add(self, cohort: Cohort, on_progress: ProgressCallback, keep: bool) -> list[Taken]:
        """Runs a cohort, and gives its steps if they are to be kept."""
        outcomes, first = (
            self.scenario.first_outcomes(cohort.starts),
            self.scenario.first_batch(cohort.starts),
        )
        for variable in self._present:
            self._count(0, variable, first.codes[Input(variable)], outcomes > 0)
        earned, kept = np.zeros(len(cohort)), []
        for batch, is_logged in cohort.run(self.policy):
            on_progress(f"{self.episodes + len(cohort):,} episodes")
            ended = outcomes[batch.episodes] = batch.outcomes
            for variable in self._present:
                self._count(batch.step + 1, variable, batch.reached(variable), ended > 0)
            paid = np.zeros(len(batch)) if self.payoff is None else self.payoff(batch)
            paid = paid * self.discount**batch.step
            earned[batch.episodes] += paid
            if keep:
                kept.append(Taken(batch, is_logged, paid))
        self.outcomes += totals(outcomes, np.ones(len(cohort)), len(self.outcomes))
        self.totals.append(earned)
        return kept
