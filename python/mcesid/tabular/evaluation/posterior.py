"""The transition law (N + k M) / (n + k): the posterior mean under the model as a prior."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from scipy import sparse

from mcesid.base.arrays import Bools, Floats, Ints, Matrix, ratio, totals
from mcesid.base.kernels import core
from mcesid.specs.reward_tables import RewardTable, SeparableReward, paid_on_ending
from mcesid.tabular.evaluation.counts import RewardEstimate, TransitionCounts
from mcesid.tabular.model_data import DiscreteData
from mcesid.tabular.rewards import expected_by_row


class PosteriorMean:
    """With no counts it is the model alone. Nothing in it has the size S * A * S.

    Attributes:
        model_weights: [rows]: the probability of a move that follows the model.
        logged_moves: [rows, 2 S]: the probabilities of the moves that follow the logs.
        ending_probabilities: [rows, outcomes].
        move_inflation: [rows]: the factor on the variance of where a move leads. A step whose next
            state was not logged counts toward going on, but not toward where.
    """

    def __init__(
        self,
        data: DiscreteData,
        counts: TransitionCounts | None,
        prior: float,
        team: "core.Team",
        step: int = 0,
    ) -> None:
        self.data = data
        self.team = team
        self._step = step
        self._changes: tuple[Floats, Ints, Ints] | None = None
        is_live = data.is_live_row
        self.model_weights = data.endings.going_on.ravel() * is_live
        self.logged_moves = sparse.csr_array((len(is_live), 2 * len(data.states)))
        self.ending_probabilities = data.endings.by_row * is_live[:, None]
        self.move_inflation = np.ones(len(is_live))
        if counts is not None:
            self._update(counts, prior)
        self.chain = data.dynamics.chain(step, self.model_weights, data.endings.survival, team)
        moves = self.logged_moves
        if moves.nnz:
            self.chain.add(moves.indptr, moves.indices, moves.data)

    def _update(self, counts: TransitionCounts, prior: float) -> None:
        results, visits = counts.results, counts.visits
        width = self.logged_moves.shape[1]
        moves = results[:, :width] if self.data.endings.action_outcomes else results
        ended = results[:, width:].toarray()
        moved = moves.sum(axis=1)
        went_on = visits - ended.sum(axis=1)
        prior_moves = prior * self.data.endings.going_on.ravel()
        weight_a_move = ratio((went_on + prior_moves) / (visits + prior), moved + prior_moves)

        prior_endings = prior * self.ending_probabilities
        self.ending_probabilities = (ended + prior_endings) / (visits + prior)[:, None]
        self.model_weights = weight_a_move * prior * self.model_weights
        weights = moves.data * np.repeat(weight_a_move, np.diff(moves.indptr))
        self.logged_moves = sparse.csr_array((weights, moves.indices, moves.indptr), moves.shape)
        self.move_inflation = (went_on + 1) / (moved + 1)

    @contextmanager
    def changed_by(self, starts: Ints, next_states: Ints, changes: Floats) -> Iterator[None]:
        """With these added to the probabilities of going on, which are given as CSR."""
        self.chain.add(starts, next_states, changes)
        self._changes = changes, next_states, starts
        try:
            yield
        finally:
            self._changes = None
            self.chain.remove_last()

    @property
    def listed_moves(self) -> Matrix:
        """The logged moves, with any changes. What goes on the more ends the less."""
        if self._changes is None:
            return self.logged_moves
        shape = self.logged_moves.shape
        changes = sparse.csr_array(self._changes, shape, copy=True)
        places = np.arange(shape[0]), np.full(shape[0], shape[1] - 1)
        return self.logged_moves + changes - sparse.csr_array((changes.sum(axis=1), places), shape)

    def ending_values(self, reward: RewardTable) -> Floats:
        """[rows, outcomes]."""
        values = np.zeros_like(self.ending_probabilities)
        rows = np.flatnonzero(self.ending_probabilities.any(axis=1))
        if len(rows):
            values[rows] = paid_on_ending(reward, rows, len(self.data.actions))
        return values

    def reward_of_moves(self, reward: RewardTable, is_needed: Bools, power: int = 1) -> Floats:
        """[rows]: the reward of each move, to that power, times the move's probability."""
        if isinstance(reward, SeparableReward) and power == 1:
            moving = self.model_weights + self.logged_moves.sum(axis=1)
            on_arrival = self.chain.expect(np.tile(reward.on_arrival, (2, 1)))
            return moving * reward.for_row.ravel() + on_arrival
        rows = np.flatnonzero(is_needed)
        by_model = expected_by_row(self.data, reward, self._step, rows, self.team, power)
        moves = self.logged_moves[rows].tocoo()
        amounts = reward.at(rows[moves.row], moves.col % len(self.data.states)) ** power
        by_logs = totals(moves.row, moves.data * amounts, len(rows))
        expected = np.zeros(len(is_needed))
        expected[rows] = self.model_weights[rows] * by_model + by_logs
        return expected

    def expected_rewards(self, reward: RewardEstimate, is_needed: Bools) -> Floats:
        """[1 or steps, rows]: what a step is expected to pay."""
        expected = np.empty((len(reward.tables), len(is_needed)))
        for stage, table in enumerate(reward.tables):
            on_ending = (self.ending_probabilities * self.ending_values(table)).sum(axis=1)
            expected[stage] = self.reward_of_moves(table, is_needed) + on_ending
        if reward.on_stopping is not None:
            expected += self.chain.expect(np.outer([0, 1], reward.on_stopping))
        return expected
