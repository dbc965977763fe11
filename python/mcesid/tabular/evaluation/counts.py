"""What the logs show of each row: how often it was taken, where it led and what it paid.

A *result* of a step is a column: s for reaching state s and going on, S + s for reaching it and
ending there, and 2 S + k for ending with outcome k.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from mcesid.base.arrays import AnyArray, Floats, Ints, Matrix, totals
from mcesid.base.counting import distinct
from mcesid.base.errors import InputError
from mcesid.base.pickling import Fields
from mcesid.logs.folds import split
from mcesid.logs.transitions import Transitions
from mcesid.specs.reward_tables import RewardTable, SeparableReward, paid_for
from mcesid.tabular.endings import ending_codes
from mcesid.tabular.learnt_reward import LoggedRewards, learn_reward
from mcesid.tabular.model_data import DiscreteData

# The pseudo-count of steps from each row that follow the model, in a checked value.
CHECK_PRIOR = 2.0
_POOLED_CHECK_PRIOR = 10.0  # such a model knows far more than its own logs show
_PRIOR_ACTION_USES = 0.5


@dataclass(frozen=True, eq=False)
class RewardEstimate:
    """A reward, with the variance that the logs leave in a learnt one."""

    tables: Sequence[RewardTable]  # one for each step, or one for all
    noise: float = 0.0  # the variance of one step's reward
    counts: Floats | float = 0.0  # how many rewards each row logged
    residuals: LoggedRewards | None = None  # what the logged steps paid beyond a noisy learnt one
    final_step: int | None = None  # if it is a final outcome, which only this step and endings pay

    def of_results(self, data: DiscreteData, stage: int, rows: Ints, results: Ints) -> Floats:
        table, size = self.tables[stage], len(data.states)
        is_ending = results >= 2 * size
        amounts = np.empty(len(rows))
        amounts[~is_ending] = table.at(rows[~is_ending], results[~is_ending] % size)
        if is_ending.any():
            outcomes = results[is_ending] - 2 * size
            amounts[is_ending] = paid_for(table, rows[is_ending], outcomes, len(data.actions))
        return amounts

    def paid_shares(self, data: DiscreteData, step: int) -> Floats | float:
        """[rows]: the probability that a step is one of those that pay."""
        if self.final_step is None or step == self.final_step:
            return 1.0
        return (1 - data.endings.going_on.ravel()) * (step < self.final_step)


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
        is_doubtful = transitions.is_last_of(transitions.may_have_ended) & (results < size)
        # With room for -1 below, and for the doubtful arrivals above.
        width = self._width + size + 1
        keys = transitions.row * width + 1 + results + (is_doubtful & (results >= 0)) * self._width
        keys, of_step = distinct(keys)
        rows, results = np.divmod(keys, width)
        results -= 1
        doubtful = np.flatnonzero(results >= self._width)
        results[doubtful] -= self._width
        survival = (results < size).astype(np.float64)
        survival[doubtful] = self.data.endings.survival_after(rows[doubtful], results[doubtful])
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

    @cached_property
    def fingerprint(self) -> int:
        """Equal for logs with the same counts."""
        return hash((self.visits.tobytes(), self.results.data.tobytes()))

    def learnt_reward(self, steps: int) -> RewardEstimate:
        table, noise, counts, residuals = self._learnt_reward
        tables = self.data.learnt_rewards(table, steps)
        return RewardEstimate(tables, noise, counts, residuals, self.data.final_step)

    @cached_property
    def _learnt_reward(self) -> tuple[SeparableReward, float, Floats, LoggedRewards | None]:
        """The fitted reward moved toward each row's own mean, its noise, and each row's count."""
        paid = LoggedRewards.of(self.transitions)
        fitted = self.data.learnt_reward or learn_reward(self.transitions)
        if paid is None or fitted is None:
            raise InputError(
                "The logs have no reward column to learn the reward from. Read them with one, or "
                "pass reward=."
            )
        rows = len(self.visits)
        residuals = paid.reward - paid.amounts_of(fitted)
        counts = totals(paid.row, paid.count, rows)
        offsets = totals(paid.row, paid.count * residuals, rows) / (counts + self.prior)
        squares = paid.count @ residuals**2 + self.transitions.reward_scatter
        noise = float(squares / max(paid.count.sum() - 1, 1))
        is_exact = noise <= 1e-14 * np.abs(paid.reward).max() ** 2
        if is_exact:
            return fitted.shifted(offsets), 0.0, counts, None
        left_over = replace(paid, reward=residuals - offsets[paid.row])
        return fitted.shifted(offsets), noise, counts, left_over
