"""A question, simulated until the Monte Carlo error is small beside the logs' sampling error.

Episodes come in twins that share a start. That tells the variance between starts from the variance
of the draws.
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import ndtri

from mcesid.base.arrays import Floats
from mcesid.base.checks import whole_number
from mcesid.base.kernels import make_team
from mcesid.base.progress import ProgressCallback
from mcesid.evaluation.estimates import Estimates, Interval
from mcesid.evaluation.memory_tests import memory_warnings
from mcesid.factored.batch import CodedBatch
from mcesid.factored.columns import FactoredColumns
from mcesid.factored.evaluation.diagnosis import REMEDIES, CodedLogs
from mcesid.factored.evaluation.evidence import evidence_table, thin_evidence
from mcesid.factored.evaluation.influence import Influence, influence_of
from mcesid.factored.evaluation.rollouts import RolloutStatistics, SimulatedStep
from mcesid.factored.inputs import Input
from mcesid.factored.model_data import FactoredData
from mcesid.factored.population import Population
from mcesid.factored.schema import Schema
from mcesid.factored.simulation import Cohort, spread_starts
from mcesid.specs.final_outcomes import require_final_step
from mcesid.specs.policies import Policy
from mcesid.specs.question import Question
from mcesid.specs.rewards import Reward, as_reward

_Z = float(ndtri(0.975))
_ERROR_SHARE = 0.25  # of the standard error, which then widens an interval by 3%
_COHORT = 10_000
_FEWEST_EPISODES = 200
_MOST_EPISODES = 100_000_000
# A cell is one variable at one step of one episode.
_CELLS_KEPT = 4e7
_MOST_CELLS = 3e8
_IDLE_REWARD = (
    "The reward added up to 0 in every simulated episode. Check the labels that it compares with, "
    "and read 'next_' and a column's name to pay on reaching a level."
)


def _drawn_reward(variable: int, batch: CodedBatch) -> Floats:
    return np.nan_to_num(batch.numbers(Input(variable)))


def reward_of(schema: Schema, stated: object, steps: int) -> Reward | None:
    """By default it is the logs' own reward, if they had one."""
    if stated is not None:
        return as_reward(FactoredColumns.of(schema), stated)
    require_final_step(schema.final_step, steps)
    return None if schema.reward is None else partial(_drawn_reward, schema.reward)


@dataclass(frozen=True)
class SimulatedOutlook:
    """What the episodes under one policy did."""

    schema: Schema
    episodes: int
    marginals: dict[int, Floats]  # [steps + 1, levels], by variable
    outcome_shares: Floats  # going on, and then each outcome
    evidence: pd.DataFrame


@dataclass(frozen=True)
class _ReturnVariance:
    """Of one contrast of the episodes' returns."""

    between_starts: float
    of_an_episode: float
    of_the_mean: float  # the Monte Carlo variance

    @classmethod
    def of(cls, cohorts: list[Floats], starts: int) -> "_ReturnVariance":
        twins = np.concatenate(cohorts).reshape(-1, 2)
        within = float(np.mean(np.diff(twins) ** 2)) / 2
        between = max(float(twins.mean(axis=1).var()) - within / 2, 0.0)
        # In one cohort, how often a start is used has a variance of at most a quarter.
        uneven = sum(min(len(cohort) / 2, starts / 4) for cohort in cohorts)
        of_the_mean = within / twins.size + between * uneven / len(twins) ** 2
        return cls(between, between + within, of_the_mean)


def _wilson_interval(value: float, error: float, returns: Floats) -> Interval:
    """Over the range of the returns, so that it leans away from a near bound."""
    least, span = float(returns.min()), float(np.ptp(returns))
    if not span or not error:
        return value - _Z * error, value + _Z * error
    share = (value - least) / span
    model_share = (float(returns.mean()) - least) / span
    pull = (_Z * error / span) ** 2 / (model_share * (1 - model_share))
    centre = least + span * (share + pull / 2) / (1 + pull)
    reach = span * math.sqrt(pull * max(share * (1 - share), 0) + pull**2 / 4) / (1 + pull)
    return min(centre - reach, value), max(centre + reach, value)


class _Simulation:
    """Every policy of a question, run on the same cohorts."""

    def __init__(
        self, population: Population, question: Question, on_progress: ProgressCallback
    ) -> None:
        data = population.data
        self.population = population
        self.warnings = self.population.check()
        self._inflation = 1.0
        columns, steps = FactoredColumns.of(data.schema), self.population.steps
        policies = [
            Policy.of(columns, policy, question.otherwise, name, steps)
            for name, policy in question.policies.items()
        ]
        reward = reward_of(data.schema, question.reward, steps)
        self.has_reward = reward is not None
        self.rollouts = [
            RolloutStatistics(self.population, policy, reward, question.discount)
            for policy in policies
        ]
        self.team = make_team(question.threads)
        self.influence: Influence | None = None
        self._data = data
        self._contrasts = question.contrasts
        self._rng = np.random.default_rng(question.seed)
        self._on_progress = on_progress
        self._cells_a_step = (
            len(data.schema.order) + len(data.schema.with_role("covariate")) + 1
        ) * len(policies)

    @property
    def episodes(self) -> int:
        return self.rollouts[0].episodes

    def _run(self, episodes: float, keep: bool = False) -> list[list[SimulatedStep]]:
        weights = self.population.starts.weights
        starts = spread_starts(weights, math.ceil(episodes / 2), self._rng).repeat(2)
        cohort = Cohort.at(self.population, starts, self._rng, self.team)
        return [rollout.add(cohort, self._on_progress, keep) for rollout in self.rollouts]

    def run_first(self, episodes: int | None, logs: CodedLogs | None) -> list[pd.DataFrame]:
        """The one cohort whose steps are kept. It gives the influence and the evidence."""
        affordable = _CELLS_KEPT / self._cells_a_step / max(self.population.steps, 1)
        size = min(episodes or math.inf, _COHORT, max(affordable, _FEWEST_EPISODES))
        runs = self._run(size, keep=True)
        self._mean_length = max(sum(len(step.batch) for step in runs[0]) / self.episodes, 1)
        if logs is not None and self.has_reward:
            self._inflation = logs.panel.logs.variance_inflation
            self.influence = influence_of(
                self._data, logs.panel, runs, self.episodes, self.team, self._on_progress
            )
        taken = [[(step.batch, step.is_deferred) for step in steps] for steps in runs]
        return [evidence_table(self._data, steps, self.episodes, self.team) for steps in taken]

    def run_rest(self, episodes: int | None) -> None:
        while True:
            missing = (episodes or self._episodes_wanted()) - self.episodes
            if missing <= 0:
                return
            size = missing if episodes else max(missing, _COHORT / 4)
            self._run(min(size, 4 * _COHORT))

    def _episodes_wanted(self) -> float:
        """Those that make the Monte Carlo error small enough, if they are affordable."""
        factors = [
            simulated / (_ERROR_SHARE**2 * logged) if logged else 0
            for simulated, logged in zip(*self.variances(), strict=True)
        ]
        wanted = max(self.episodes * max(factors), _COHORT)
        return min(wanted, _MOST_CELLS / self._cells_a_step / self._mean_length)

    def variances(self) -> tuple[Floats, Floats]:
        """For each contrast, the Monte Carlo variance and the one that the logs leave.

        Without logs, that of a mean over as many steps as were fitted stands in for the second.
        """
        cohorts = list(zip(*(rollout.returns for rollout in self.rollouts), strict=True))
        starts = self.population.starts.weights
        simulated, logged = [], []
        for weights in self._contrasts:
            variance = _ReturnVariance.of([weights @ returns for returns in cohorts], len(starts))
            simulated.append(variance.of_the_mean)
            if self.population.starts.are_drawn:
                simulated[-1] += variance.between_starts / len(starts)
            if self.influence is None:
                logged.append(variance.of_an_episode * self._mean_length / self._data.transitions)
            else:
                of_parameters = weights @ self.influence.covariance @ weights
                logged.append(of_parameters + variance.between_starts / starts.sum())
        return np.array(simulated), self._inflation * np.array(logged)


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
        simulation = _Simulation(population, question, on_progress)
        super().__init__(question, simulation.population.steps)
        episodes = question.episodes
        if episodes is not None:
            episodes = whole_number(episodes, "episodes", 100, _MOST_EPISODES)
        evidence = simulation.run_first(episodes, logs)
        simulation.run_rest(episodes)

        count = simulation.episodes
        self.outlooks = [
            SimulatedOutlook(
                data.schema, count, rollout.marginals(), rollout.outcome_counts / count, table
            )
            for rollout, table in zip(simulation.rollouts, evidence, strict=True)
        ]
        returns = np.array([np.concatenate(rollout.returns) for rollout in simulation.rollouts])
        self.values = self.model_values = returns.mean(axis=1) if simulation.has_reward else None
        simulated, logged = simulation.variances()
        self.monte_carlo_errors = np.sqrt(simulated)
        self._intervals: list[Interval] | None = None
        if simulation.influence is not None:
            self._check(returns, simulation.influence, np.sqrt(simulated + logged))

        self._warn(simulation.warnings)
        for subject, table in zip(question.subjects, evidence, strict=True):
            self._warn(thin_evidence(data, table, subject))
        if simulation.has_reward and self.steps and not returns.any():
            self._warn([_IDLE_REWARD])
        if logs is not None and self.is_checked:
            on_progress("testing for memory")
            self._warn(memory_warnings(logs.findings(simulation.team), REMEDIES))

    def _check(self, returns: Floats, influence: Influence, errors: Floats) -> None:
        self.is_checked = True
        corrected = returns.mean(axis=1) + influence.corrections
        self.values = values = corrected.clip(returns.min(axis=1), returns.max(axis=1))
        self._intervals = []
        for weights, error in zip(self.question.contrasts, errors.tolist(), strict=True):
            value = float(weights @ values)
            if np.count_nonzero(weights) == 1:
                self._intervals.append(_wilson_interval(value, error, weights @ returns))
            else:
                self._intervals.append((value - _Z * error, value + _Z * error))

    def _find_intervals(self) -> list[Interval] | None:
        return self._intervals
