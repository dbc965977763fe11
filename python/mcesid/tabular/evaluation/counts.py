"""What the logs show of each row: how often it was taken, where it led and what it paid.

A *result* of a step is a column: s for reaching state s and going on, S + s for reaching it and
ending there, and 2 S + k for ending with outcome k.
"""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from mcesid.base.arrays import AnyArray, Floats, Ints, Matrix, totals
from mcesid.base.counting import distinct
from mcesid.base.errors import InputError
from mcesid.base.kernels import core
from mcesid.base.pickling import Fields
from mcesid.logs.folds import split
from mcesid.logs.transitions import Transitions
from mcesid.specs.reward_tables import RewardTable, paid_for
from mcesid.tabular.endings import ending_codes
from mcesid.tabular.learnt_reward import LoggedRewards, RewardPosterior
from mcesid.tabular.model_data import DiscreteData
from mcesid.tabular.unseen_steps import UnseenSteps

# The pseudo-count of steps from each row that follow the model, in a checked value.
CHECK_PRIOR = 2.0
_POOLED_CHECK_PRIOR = 10.0  # such a model knows far more than its own logs show
_PRIOR_ACTION_USES = 0.5


@dataclass(frozen=True, eq=False)
class RewardEstimate:
    """A stated reward, or the posterior mean of a learnt one."""

    tables: Sequence[RewardTable]  # one for each step, or one for all
    is_learnt: bool = False
    is_noisy: bool = False  # whether steps that were alike paid differently
    final_step: int | None = None  # if it is a final outcome, which only this step and endings pay
    # [S]: paid as well for ending on arrival there. The total is then a probability.
    on_stopping: Floats | None = None

    def first(self, steps: int) -> "RewardEstimate":
        return replace(self, tables=self.tables[: max(steps, 1)])

    def of_results(self, data: DiscreteData, stage: int, rows: Ints, results: Ints) -> Floats:
        table, size = self.tables[stage], len(data.states)
        is_ending = results >= 2 * size
        amounts = np.empty(len(rows))
        amounts[~is_ending] = table.at(rows[~is_ending], results[~is_ending] % size)
        if is_ending.any():
            outcomes = results[is_ending] - 2 * size
            amounts[is_ending] = paid_for(table, rows[is_ending], outcomes, len(data.actions))
        if self.on_stopping is not None:
            is_stop = ~is_ending & (results >= size)
            amounts[is_stop] += self.on_stopping[results[is_stop] - size]
        return amounts


class LoggedResults(NamedTuple):
    """The distinct pairs of a row and a result."""

    rows: AnyArray
    results: Ints  # -1 where it is known only that the episode went on
    survival: Floats  # 1 or 0, or the model's probability where the logs do not say
    counts: Floats
    of_step: Ints  # each logged step's pair


@dataclass(frozen=True, eq=False)
class TransitionCounts(Fields):
    """Transitions that are aligned with a model, counted."""

    data: DiscreteData
    transitions: Transitions
    unstopped: "TransitionCounts | None" = field(default=None, kw_only=True)
    # If the counts are those expected between uneven visits, which are no real counts.
    unseen: UnseenSteps | None = field(default=None, kw_only=True)

    def require_seen_steps(self, purpose: str) -> None:
        if self.unseen is not None:
            raise InputError(
                f"{purpose} needs logs that show every step, and these are visits at uneven times. "
                "Use what_if or compare, whose intervals allow for that."
            )

    def halves(self, seed: int) -> Sequence[Transitions]:
        """Two parts with no episode in common, for cross-fitting."""
        return split(self.transitions, 0.5, seed)

    @property
    def prior(self) -> float:
        """The model's pseudo-count in a checked value."""
        logged = self.data.logged
        return _POOLED_CHECK_PRIOR if logged is not None and logged.is_pooled else CHECK_PRIOR

    @cached_property
    def visits(self) -> Floats:
        """[rows]."""
        return self.transitions.visits().ravel()

    @property
    def visit_table(self) -> Floats:
        """[S, A]."""
        return self.visits.reshape(len(self.data.states), -1)

    @cached_property
    def step_results(self) -> Ints:
        """Each step's result, or -1 where it is known only that the episode went on."""
        transitions, size = self.transitions, len(self.data.states)
        ends_on_arrival = np.append(self.data.terminal, False)[transitions.next]
        ends_on_arrival |= transitions.is_last_of(transitions.terminated & ~transitions.is_open)
        results = transitions.next.copy()
        results[ends_on_arrival] += size
        codes = ending_codes(transitions)
        results[codes > 0] = 2 * size + codes[codes > 0] - 1
        return results

    @cached_property
    def logged_results(self) -> LoggedResults:
        transitions, size = self.transitions, len(self.data.states)
        results = self.step_results
        may_have_ended = transitions.is_last_of(transitions.may_have_ended) & (results < size)
        # With room for -1 below, and above for the arrivals that may have ended.
        width = self._width + size + 1
        keys = (
            transitions.row * width + 1 + results + (may_have_ended & (results >= 0)) * self._width
        )
        keys, of_step = distinct(keys)
        rows, results = np.divmod(keys, width)
        results -= 1
        uncertain = np.flatnonzero(results >= self._width)
        results[uncertain] -= self._width
        survival = (results < size).astype(np.float64)
        survival[uncertain] = self.data.endings.survival_after(rows[uncertain], results[uncertain])
        counts = totals(of_step, transitions.count, len(keys))
        return LoggedResults(rows.astype(np.int32), results, survival, counts, of_step)

    @property
    def _width(self) -> int:
        return 2 * len(self.data.states) + self.data.endings.action_outcomes

    @cached_property
    def results(self) -> Matrix:
        """Counts [rows, results]. The model shares out an arrival that may have ended."""
        rows, results, survival, counts, _ = self.logged_results
        size = len(self.data.states)
        ended = counts * (1 - survival) * (results < size)
        is_known, is_shared = results >= 0, ended > 0
        entries = np.append((counts - ended)[is_known], ended[is_shared])
        rows = np.append(rows[is_known], rows[is_shared])
        columns = np.append(results[is_known], results[is_shared] + size).astype(np.int32)
        return sparse.csr_array((entries, (rows, columns)), (len(self.visits), self._width))

    @cached_property
    def live_start(self) -> Floats:
        """[S]: the share of the episodes that begin in each state and are not over at once."""
        return self.data.live_part(self.transitions.initial())

    @cached_property
    def pooled(self) -> Matrix:
        """Counts [S + 1, results]: each state's over all actions, and last those of all states."""
        counts, actions = self.results, len(self.data.actions)
        shape = len(self.data.states), counts.shape[1]
        by_state = sparse.csr_array(
            (counts.data, counts.indices, counts.indptr[::actions]), shape, copy=True
        )
        by_state.sum_duplicates()
        return sparse.vstack([by_state, sparse.csr_array(counts.sum(axis=0)[None])], format="csr")

    @property
    def is_practice_given(self) -> bool:
        return self.data.settings is not None and self.data.settings.is_logging_policy_given

    @cached_property
    def practice(self) -> Floats:
        """The logging policy [S, A]: as it was given to the fit, or else as these logs show it."""
        if self.is_practice_given and self.data.practice is not None:
            return self.data.practice
        visits = self.visit_table
        overall = visits.sum(axis=0) + _PRIOR_ACTION_USES
        uses = np.where(visits.any(axis=1, keepdims=True), visits, overall)
        return uses / uses.sum(axis=1, keepdims=True) * ~self.data.terminal[:, None]

    def about_practice(self, slopes: Floats) -> Floats:
        """[S, A]: a value's slopes in current practice, about each state's mean."""
        slopes = slopes.reshape(self.practice.shape)
        return slopes - (self.practice * slopes).sum(axis=1, keepdims=True)

    def practice_variance(self, slopes: Floats) -> float:
        """Of a value with those slopes, from the estimate of current practice."""
        between_actions = (self.practice * self.about_practice(slopes) ** 2).sum(axis=1)
        choices = self.visit_table.sum(axis=1) / (
            1 if self.unseen is None else self.unseen.mean_periods
        )
        return float(between_actions @ (1 / (choices + 1)))

    def start_variance(self, values: Floats) -> float:
        """Of the mean of those values [S] over the logged starts."""
        start = self.live_start
        mean = start @ values
        # An episode that is over at once earns nothing.
        between_starts = start @ (values - mean) ** 2 + (1 - start.sum()) * mean**2
        return max(float(between_starts), 0.0) / max(self.transitions.episodes, 1)

    def of_stopped(self, data: DiscreteData) -> Self:
        """For the same model, with some states made to stop an episode."""
        return replace(self, data=data, unstopped=self)

    @cached_property
    def fingerprint(self) -> int:
        """Equal for logs with the same counts, in any process."""
        return zlib.crc32(self.results.data.tobytes(), zlib.crc32(self.visits.tobytes()))

    def learnt_reward(self, steps: int, team: "core.Team") -> RewardEstimate:
        posterior = self.reward_posterior(team)
        tables = self.data.learnt_rewards(posterior.mean, steps)
        return RewardEstimate(tables, True, posterior.is_noisy, self.data.final_step)

    @cached_property
    def _reward_posteriors(self) -> dict[int, RewardPosterior]:
        """By the number of threads that they use."""
        return {}

    def reward_posterior(self, team: "core.Team") -> RewardPosterior:
        if self.unstopped is not None:
            return self.unstopped.reward_posterior(team)
        if team.threads not in self._reward_posteriors:
            paid, logged = LoggedRewards.of(self.transitions), self.data.logged
            if paid is None:
                raise InputError(
                    "The logs have no reward column to learn the reward from. Read them with one, "
                    "or pass reward=."
                )
            prior = None if logged is None else logged.shared_reward
            self._reward_posteriors[team.threads] = RewardPosterior(paid, self.data, prior, team)
        return self._reward_posteriors[team.threads]
