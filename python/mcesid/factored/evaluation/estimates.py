"""A question asked of a factored model, and checked against its logs."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mcesid.base.arrays import Floats
from mcesid.base.checks import whole_number
from mcesid.base.kernels import make_team
from mcesid.base.progress import ProgressCallback
from mcesid.evaluation.estimates import (
    FLATTERING_LOGS,
    NORMAL_95,
    EndingQuestion,
    Estimates,
    Interval,
    LoggedPay,
)
from mcesid.evaluation.memory_tests import memory_warnings
from mcesid.factored.evaluation.diagnosis import REMEDIES, CodedLogs
from mcesid.factored.evaluation.endless import with_enough_steps
from mcesid.factored.evaluation.evidence import (
    beyond_the_logs,
    evidence_table,
    rare_event,
    thin_evidence,
)
from mcesid.factored.evaluation.logged_returns import logged_pay
from mcesid.factored.evaluation.simulator import Simulator, reward_of
from mcesid.factored.model_data import FactoredData
from mcesid.factored.population import Population
from mcesid.factored.schema import Schema
from mcesid.spaces.labels import Label
from mcesid.specs.question import Question
from mcesid.specs.rewards import BatchReward

_MOST_EPISODES = 100_000_000
_IDLE_REWARD = (
    "The reward added up to 0 in every simulated episode. Check the labels that it compares with, "
    "and read 'next_' and a column's name to pay on reaching a level."
)


@dataclass(frozen=True)
class SimulatedOutlook:
    """What the episodes under one policy did."""

    schema: Schema
    episodes: int
    marginals: dict[int, Floats]  # [steps + 1, levels], by variable
    endings: list[Label]
    outcome_shares: Floats  # going on, and then each of those
    evidence: pd.DataFrame
    running: Floats  # [steps + 1]: the mean total so far


def _wilson_interval(value: float, error: float, returns: Floats) -> Interval:
    """Over the range of the returns, so that it leans away from a near bound."""
    least = float(returns.min())
    span = float(np.ptp(returns))
    if not span or not error:
        return value - NORMAL_95 * error, value + NORMAL_95 * error
    share = (value - least) / span
    model_share = (float(returns.mean()) - least) / span
    # Wilson's z² / n, for the n trials that would give this standard error.
    pull = (NORMAL_95 * error / span) ** 2 / (model_share * (1 - model_share))
    centre = least + span * (share + pull / 2) / (1 + pull)
    half_width = span * math.sqrt(pull * max(share * (1 - share), 0) + pull**2 / 4) / (1 + pull)
    return min(centre - half_width, value), max(centre + half_width, value)


class FactoredEstimates(Estimates[SimulatedOutlook]):
    """The intervals decide how many episodes are simulated, so they are found at once.

    Attributes:
        monte_carlo_errors: Of each contrast.
    """

    def __init__(
        self,
        data: FactoredData,
        question: Question,
        logs: CodedLogs | None,
        on_progress: ProgressCallback,
    ) -> None:
        population = Population.of(data, question.scenario, None if logs is None else logs.starts)
        if question.scenario.is_endless:
            panel = None if logs is None else logs.panel
            population = with_enough_steps(population, question, panel, on_progress)
        simulator = Simulator(population, question, on_progress)
        super().__init__(question, population.steps)
        self._population = population
        self._logs = logs
        self.has_logs = logs is not None
        if question.reward is None and data.schema.final_step is not None:
            self.shortest_horizon = data.schema.final_step + 1
        episodes = question.episodes
        if episodes is not None:
            episodes = whole_number(episodes, "episodes", 100, _MOST_EPISODES)
        runs = simulator.run_first(episodes, logs)
        evidence = []
        warnings = []
        for subject, steps in zip(question.subjects, runs, strict=True):
            taken = [(step.batch, step.is_deferred) for step in steps]
            evidence.append(evidence_table(data, taken, simulator.episodes, simulator.team))
            warnings += thin_evidence(data, evidence[-1], subject)
            warnings += beyond_the_logs(data, [step.batch for step in steps], subject)
        del runs
        simulator.run_rest(episodes)

        count = simulator.episodes
        self.outlooks = [
            SimulatedOutlook(
                schema=data.schema,
                episodes=count,
                marginals=rollout.marginals(),
                endings=population.endings,
                outcome_shares=rollout.outcome_counts / count,
                evidence=table,
                running=rollout.step_totals.cumsum() / count,
            )
            for rollout, table in zip(simulator.rollouts, evidence, strict=False)
        ]
        returns = simulator.returns
        means = returns[: len(evidence)].mean(axis=1)
        self.values = self.model_values = means if simulator.has_reward else None
        simulated, logged = simulator.variances()
        self.monte_carlo_errors = np.sqrt(simulated)
        self._intervals: list[Interval] | None = None
        if simulator.influence is not None:
            self._check(simulator, returns, np.sqrt(simulated + logged))

        planned_on = {getattr(policy, "planned_on", None) for policy in question.policies.values()}
        if logs is not None and planned_on != {None} and logs.fingerprint in planned_on:
            warnings.insert(0, FLATTERING_LOGS)
        self._warn([*simulator.warnings, *warnings])
        if simulator.has_reward and self.steps and not returns.any():
            self._warn([_IDLE_REWARD])
        self._outcome_stakes = simulator.rollouts[0].outcome_stakes
        if logs is not None and self._intervals is not None:
            self.warn_of_logs(logs, float(np.ptp(self._intervals[0])) / 2, on_progress)

    def fingerprint(self) -> Floats:
        return np.append(super().fingerprint(), self.outlooks[0].outcome_shares)

    def running_values(self) -> Floats:
        return np.array([outlook.running for outlook in self.outlooks])

    def logged_pay(self) -> LoggedPay | None:
        if self._logs is None:
            return None
        population = self._population
        stated = self.question.reward
        reward = None if stated is None else reward_of(population.data.schema, stated, self.steps)
        return logged_pay(population, self._logs.panel, reward)

    def ending_question(self, ending: Label) -> EndingQuestion:
        population = self._population
        weights = population.starts.weights
        code = 1 + population.endings.index(ending)
        is_at_once = population.first_outcomes(np.arange(len(weights))) == code
        at_once = float(np.average(is_at_once, weights=weights))
        reward = BatchReward(lambda batch: 1.0 * (population.ending_codes(batch) == code))
        return EndingQuestion(reward, at_once, at_once * (1 - at_once) / weights.sum())

    def warn_of_logs(
        self, logs: CodedLogs, half_width: float, on_progress: ProgressCallback
    ) -> None:
        """Warns of memory, and of a rare event that rivals an interval of that half-width."""
        is_learnt = self.question.reward is None
        self._warn(rare_event(logs.data, self._outcome_stakes, is_learnt, half_width))
        on_progress("testing for memory")
        self._warn(memory_warnings(logs.findings(make_team(self.question.threads)), REMEDIES))

    def _check(self, simulator: Simulator, returns: Floats, errors: Floats) -> None:
        self.is_checked = True
        values = simulator.checked_values
        self.values = values[: len(self.outlooks)]
        self._intervals = []
        for weights, error in zip(simulator.contrasts, errors.tolist(), strict=True):
            value = float(weights @ values)
            if np.count_nonzero(weights) == 1:
                self._intervals.append(_wilson_interval(value, error, weights @ returns))
            else:
                self._intervals.append((value - NORMAL_95 * error, value + NORMAL_95 * error))

    def _find_intervals(self) -> list[Interval] | None:
        return self._intervals
