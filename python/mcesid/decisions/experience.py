"""What the logs show of each row: how often it was taken, where it led and what it paid.

A *result* of a step is a column: s for reaching state s and going on, S + s for reaching it and
ending there, and 2 S + k for ending with outcome k.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from mcesid.base.arrays import Floats, Ints, Matrix, ratio, starts_of, totals
from mcesid.base.counting import distinct
from mcesid.base.errors import InputError
from mcesid.base.pickling import Fields
from mcesid.logs.transitions import Transitions
from mcesid.specs.reward_tables import Reward, SeparableReward, paid_on_ending
from mcesid.tabular.endings import step_classes
from mcesid.tabular.learnt_reward import Payments, learn_reward
from mcesid.tabular.model_data import ModelData


@dataclass(frozen=True, eq=False)
class Experience(Fields):
    """A record that is aligned with a model, counted."""

    data: ModelData
    record: Transitions

    @property
    def outcomes(self) -> int:
        return 0 if self.data.endings is None else self.data.endings.chances.shape[2]

    @cached_property
    def visits(self) -> Floats:
        """[rows]."""
        return self.record.visits().ravel()

    @cached_property
    def step_results(self) -> Ints:
        """Each step's result, or -1 where it is known only that the episode went on."""
        record, size = self.record, len(self.data.states)
        results, classes = record.next.copy(), step_classes(record)
        lasts = record.starts[1:][record.terminated & ~record.is_open & (record.lengths > 0)] - 1
        ends = np.append(self.data.terminal, False)[record.next]
        ends[lasts] = True
        results[ends] += size
        results[classes > 0] = 2 * size + classes[classes > 0] - 1
        return results

    @cached_property
    def results(self) -> Matrix:
        """Counts [rows, results]."""
        record, width = self.record, 2 * len(self.data.states) + self.outcomes
        is_known = self.step_results >= 0
        keys, entry = distinct((record.row * width + self.step_results)[is_known])
        rows, columns = np.divmod(keys, width)
        starts = starts_of(np.bincount(rows, minlength=len(self.visits)))
        counts = totals(entry, record.count[is_known], len(keys))
        return sparse.csr_array((counts, columns, starts), (len(self.visits), width))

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

    @cached_property
    def policy(self) -> Floats:
        """Current practice [S, A]: as it was given to the fit, or else as these logs show it."""
        data = self.data
        if self.is_logging_policy_given and data.logged is not None:
            return data.logged.policy
        visits = self.visits.reshape(len(data.states), -1)
        seen = np.where(visits.any(axis=1, keepdims=True), visits, visits.sum(axis=0) + 0.5)
        return seen / seen.sum(axis=1, keepdims=True) * ~data.terminal[:, None]

    @property
    def is_logging_policy_given(self) -> bool:
        return self.data.settings is not None and self.data.settings.is_logging_policy_given

    @cached_property
    def fingerprint(self) -> int:
        """Equal for logs with the same counts."""
        return hash((self.visits.tobytes(), self.results.data.tobytes()))

    @cached_property
    def learnt(self) -> "Payoff":
        """The fitted reward, moved toward each row's own mean."""
        data, paid = self.data, Payments.of(self.record)
        fitted = data.reward(None) or learn_reward(self.record)
        if paid is None or not isinstance(fitted, SeparableReward):
            raise InputError(
                "The logs have no reward column to learn the reward from. Read them with one, or "
                "pass reward=."
            )
        size = len(self.visits)
        # Where the next state is unknown, the row's other steps stand in for what it paid.
        is_move, arrival = paid.next >= 0, fitted.on_arrival[paid.next]
        moved = totals(paid.row, paid.count * is_move, size)
        usual = ratio(totals(paid.row, paid.count * is_move * arrival, size), moved)
        expected = fitted.for_row.ravel()[paid.row] + np.where(is_move, arrival, usual[paid.row])
        if (ends := np.flatnonzero(paid.ending > 0)).size:
            on_ending = paid_on_ending(fitted, paid.row[ends], len(data.actions))
            expected[ends] = on_ending[
                np.arange(len(ends)), (paid.ending[ends] - 1) % on_ending.shape[1]
            ]
        residuals, seen = paid.reward - expected, totals(paid.row, paid.count, size)
        squares = paid.count @ residuals**2 + self.record.reward_scatter
        noise = squares / max(paid.count.sum() - 1, 1)
        is_exact = noise <= 1e-14 * np.abs(paid.reward).max() ** 2
        offsets = totals(paid.row, paid.count * residuals, size) / (seen + CHECK_PRIOR)
        return Payoff(fitted, offsets, 0.0 if is_exact else float(noise), seen)


# Imagined steps from each row that follow the model.
CHECK_PRIOR = 2.0


@dataclass(frozen=True, eq=False)
class Payoff:
    """A reward, with what the logs add to a learnt one and the doubt that they leave."""

    reward: Reward
    offsets: Floats | None = None  # [rows]
    noise: float = 0.0  # the variance of one step's reward
    seen: Floats | float = 0.0  # how many rewards each row logged

    def of_results(self, data: ModelData, rows: Ints, results: Ints) -> Floats:
        size = len(data.states)
        ends, paid = results >= 2 * size, np.empty(len(rows))
        paid[~ends] = self.reward.at(rows[~ends], results[~ends] % size)
        if ends.any():
            on_ending = paid_on_ending(self.reward, rows[ends], len(data.actions))
            paid[ends] = on_ending[
                np.arange(len(on_ending)), (results[ends] - 2 * size) % on_ending.shape[1]
            ]
        return paid if self.offsets is None else paid + self.offsets[rows]
