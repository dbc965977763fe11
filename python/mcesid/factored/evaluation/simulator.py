"""A question, simulated until the Monte Carlo error is small beside the logs' sampling error.

Episodes come in twins that share a start. That tells the variance between starts from the variance
of the draws.
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from mcesid.base.arrays import Floats
from mcesid.base.kernels import make_team
from mcesid.base.progress import ProgressCallback
from mcesid.evaluation.estimates import NORMAL_95
from mcesid.factored.batch import CodedBatch
from mcesid.factored.columns import FactoredColumns
from mcesid.factored.evaluation.diagnosis import CodedLogs
from mcesid.factored.evaluation.influence import Influence, influence_of
from mcesid.factored.evaluation.logged_returns import LoggedMean, logged_mean
from mcesid.factored.evaluation.rollouts import RolloutStatistics, SimulatedStep
from mcesid.factored.inputs import Input
from mcesid.factored.population import Population
from mcesid.factored.schema import Schema
from mcesid.factored.simulation import Cohort, spread_starts
from mcesid.specs.final_outcomes import require_final_step
from mcesid.specs.policies import Policy
from mcesid.specs.question import Question
from mcesid.specs.rewards import BatchReward, Reward, as_reward
from mcesid.specs.tables import LOGGED

_ERROR_SHARE = 0.25  # of the standard error, which then widens an interval by 3%
# A system with no noise leaves no sampling error, yet its fit is approximate. So an interval is at
# most this many times narrower than that of a mean over as many steps as were logged.
_MOST_GAIN = 4
_COHORT = 10_000
_FEWEST_EPISODES = 200
# A cell is one variable at one step of one episode.
_CELLS_KEPT = 4e7
_MOST_CELLS = 3e8


def _drawn_reward(variable: int, batch: CodedBatch) -> Floats:
    return np.nan_to_num(batch.numbers(Input(variable)))


def reward_of(schema: Schema, stated: object, steps: int) -> Reward | None:
    """By default it is the logs' own reward, if they had one."""
    if isinstance(stated, BatchReward):
        return stated.pay
    if stated is not None:
        return as_reward(FactoredColumns.of(schema), stated)
    require_final_step(schema.final_step, steps)
    return None if schema.reward is None else partial(_drawn_reward, schema.reward)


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


@dataclass(frozen=True)
class _Anchor:
    """The logs' own mean takes the place of the model's value of current practice.

    A policy that leaves a share of its steps to current practice moves by that share as much.
    """

    logged: LoggedMean
    practice: int  # its place among the policies
    deferred_shares: Floats

    def moved(self, values: Floats) -> Floats:
        return values + self.deferred_shares * (self.logged.value - values[self.practice])

    def simulated_part(self, weights: Floats) -> Floats:
        """The weights on the model's values that are left in a contrast."""
        is_practice = np.arange(len(weights)) == self.practice
        return weights - (weights @ self.deferred_shares) * is_practice

    def added_variance(self, weights: Floats, of_practice: float, values: Floats) -> float:
        """An efficient estimate is uncorrelated with its gap to another (Hausman's lemma)."""
        excess = max(self.logged.variance - of_practice, 0.0)
        if self.simulated_part(weights).any():
            # The other policies may share the model's error on current practice.
            excess = max(excess, ((self.logged.value - values[self.practice]) / NORMAL_95) ** 2)
        return float(weights @ self.deferred_shares) ** 2 * excess


class Simulator:
    """Every policy of a question, run on the same cohorts.

    Current practice follows the question's own policies, if only the anchor needs it.
    """

    def __init__(
        self, population: Population, question: Question, on_progress: ProgressCallback
    ) -> None:
        data = population.data
        self.population = population
        self.warnings = population.check()
        self._variance_inflation = 1.0
        self._columns = FactoredColumns.of(data.schema)
        steps = population.steps
        policies = [
            Policy.of(self._columns, policy, question.otherwise, name, steps)
            for name, policy in question.policies.items()
        ]
        self._reward = reward_of(data.schema, question.reward, steps)
        self.has_reward = self._reward is not None
        self._question = question
        self.rollouts = list(map(self._rollout_of, policies))
        self.team = make_team(question.threads)
        self.influence: Influence | None = None
        self.anchor: _Anchor | None = None
        self._data = data
        self._rng = np.random.default_rng(question.seed)
        self._on_progress = on_progress

    def _rollout_of(self, policy: Policy) -> RolloutStatistics:
        return RolloutStatistics(self.population, policy, self._reward, self._question.discount)

    @property
    def episodes(self) -> int:
        return self.rollouts[0].episodes

    @property
    def contrasts(self) -> Floats:
        asked = self._question.contrasts
        return np.pad(asked, [(0, 0), (0, len(self.rollouts) - asked.shape[1])])

    @property
    def _cells_a_step(self) -> int:
        schema = self._data.schema
        unused = len(schema.with_role("derived")) - len(self._data.derived_in_use)
        return (len(schema.variables) - unused) * len(self.rollouts)

    @property
    def _episodes_kept(self) -> float:
        """The most whose steps can all be held."""
        steps = self.population.usual_steps or self.population.steps
        affordable = _CELLS_KEPT / self._cells_a_step / max(steps, 1)
        return max(affordable, _FEWEST_EPISODES)

    def _cohort(self, episodes: float) -> Cohort:
        weights = self.population.starts.weights
        starts = spread_starts(weights, math.ceil(episodes / 2), self._rng).repeat(2)
        return Cohort.at(self.population, starts, self._rng, self.team)

    def run_first(self, episodes: int | None, logs: CodedLogs | None) -> list[list[SimulatedStep]]:
        """The one cohort whose steps are kept. It gives the influence and the evidence."""
        cohort = self._cohort(min(episodes or math.inf, _COHORT, self._episodes_kept))
        runs = [rollout.add(cohort, self._on_progress, keep=True) for rollout in self.rollouts]
        self._mean_length = max(sum(len(step.batch) for step in runs[0]) / self.episodes, 1)
        if logs is not None and self.has_reward:
            self._variance_inflation = logs.panel.logs.variance_inflation
            further_runs = self._find_anchor(logs, cohort, runs)
            self.influence = influence_of(
                self._data,
                logs.panel,
                runs + further_runs,
                self.episodes,
                self.team,
                self._on_progress,
            )
        return runs

    def _find_anchor(
        self, logs: CodedLogs, cohort: Cohort, runs: list[list[SimulatedStep]]
    ) -> list[list[SimulatedStep]]:
        """Gives the steps of current practice, if it had to be added."""
        shares = list(map(self._deferred_share, runs))
        if not any(shares) or self._reward is None:
            return []
        question = self._question
        is_learnt = question.reward is None
        logged = logged_mean(
            self.population, logs.panel, self._reward, is_learnt, question.discount
        )
        if logged is None:
            return []
        further_runs = []
        if 1 not in shares:
            self.rollouts.append(self._rollout_of(Policy.of(self._columns, LOGGED)))
            further_runs.append(self.rollouts[-1].add(cohort, self._on_progress, keep=True))
            shares.append(1.0)
        self.anchor = _Anchor(logged, shares.index(1), np.array(shares))
        return further_runs

    def _deferred_share(self, steps: list[SimulatedStep]) -> float:
        if not steps:
            return 0.0
        if not self._data.factors_of("action"):  # there is no other way to act
            return 1.0
        return float(np.concatenate([step.is_deferred for step in steps]).mean())

    def run_rest(self, episodes: int | None) -> None:
        while True:
            missing = (episodes or self._episodes_wanted()) - self.episodes
            if missing <= 0:
                return
            size = missing if episodes else max(missing, _COHORT / 4)
            if any(rollout.keeps_past for rollout in self.rollouts):
                size = min(size, self._episodes_kept * len(self.rollouts))
            cohort = self._cohort(min(size, 4 * _COHORT))
            for rollout in self.rollouts:
                rollout.add(cohort, self._on_progress, keep=False)

    def _episodes_wanted(self) -> float:
        """Those that make the Monte Carlo error small enough, if they are affordable."""
        multiples = [
            simulated / (_ERROR_SHARE**2 * logged) if logged else 0
            for simulated, logged in zip(*self.variances(), strict=True)
        ]
        wanted = max(self.episodes * max(multiples), _COHORT)
        return min(wanted, _MOST_CELLS / self._cells_a_step / self._mean_length)

    def variances(self) -> tuple[Floats, Floats]:
        """For each contrast, the Monte Carlo variance and the one that the logs leave.

        Without logs, that of a mean over as many steps as were fitted stands in for the second.
        """
        simulated, logged = [], []
        for weights in self.contrasts:
            part = weights if self.anchor is None else self.anchor.simulated_part(weights)
            variance = self._return_variance(part)
            simulated.append(variance.of_the_mean)
            if self.population.starts.are_drawn:
                simulated[-1] += variance.between_starts / len(self.population.starts.weights)
            logged.append(self._sampling_variance(weights))
            if self.anchor is not None:
                of_practice = self._sampling_variance(np.eye(len(weights))[self.anchor.practice])
                logged[-1] += self.anchor.added_variance(
                    weights, of_practice, self.corrected_values
                )
        return np.array(simulated), self._variance_inflation * np.array(logged)

    @property
    def returns(self) -> Floats:
        """[policies, episodes]."""
        return np.array([np.concatenate(rollout.returns) for rollout in self.rollouts])

    @property
    def corrected_values(self) -> Floats:
        """Before the anchor."""
        means = self.returns.mean(axis=1)
        return means if self.influence is None else means + self.influence.corrections

    @property
    def checked_values(self) -> Floats:
        """Corrected, anchored, and within what the episodes earned."""
        values = self.corrected_values
        if self.anchor is not None:
            values = self.anchor.moved(values)
        returns = self.returns
        return np.asarray(values.clip(returns.min(axis=1), returns.max(axis=1)))

    def _return_variance(self, weights: Floats) -> _ReturnVariance:
        cohorts = zip(*(rollout.returns for rollout in self.rollouts), strict=True)
        starts = len(self.population.starts.weights)
        return _ReturnVariance.of([weights @ returns for returns in cohorts], starts)

    def _sampling_variance(self, weights: Floats) -> float:
        variance = self._return_variance(weights)
        of_a_mean = variance.of_an_episode * self._mean_length / self._data.transitions
        if self.influence is None:
            return of_a_mean
        of_starts = variance.between_starts / self.population.starts.weights.sum()
        of_parameters = weights @ self.influence.covariance @ weights
        return max(float(of_parameters + of_starts), of_a_mean / _MOST_GAIN**2)
