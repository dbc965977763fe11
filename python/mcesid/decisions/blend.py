"""The transition law (N + k M) / (n + k): the logged counts, with the model as their prior."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from scipy import sparse

from mcesid.base.arrays import Bools, Floats, Ints, ratio, totals
from mcesid.base.kernels import core
from mcesid.decisions.experience import Experience, Payoff
from mcesid.decisions.payoffs import expected_by_row
from mcesid.specs.reward_tables import Reward, SeparableReward, paid_on_ending
from mcesid.tabular.model_data import ModelData


class Blend:
    """With no experience it is the model alone. Nothing in it has the size S * A * S."""

    def __init__(
        self,
        data: ModelData,
        experience: Experience | None,
        prior: float,
        team: "core.Team",
        step: int = 0,
    ) -> None:
        self.data, self.team, self._step = data, team, step
        size, rows = len(data.states), len(data.states) * len(data.actions)
        is_live = np.repeat(~data.terminal, len(data.actions))
        endings = (
            np.zeros((rows, 0)) if data.endings is None else data.endings.chances.reshape(rows, -1)
        )
        going_on = (1 - endings.sum(axis=1)).clip(min=0)
        self.listed = sparse.csr_array((rows, 2 * size))
        self.model_weights, self.ending_chances = going_on * is_live, endings * is_live[:, None]
        # A step whose next state was not logged counts toward going on, but not toward where.
        self.move_doubt = np.ones(rows)
        if experience is not None:
            counts, visits = experience.results, experience.visits
            moves = counts[:, : 2 * size] if experience.outcomes else counts
            ended, moved = counts[:, 2 * size :].toarray(), moves.sum(axis=1)
            went_on = visits - ended.sum(axis=1)
            self.ending_chances = (ended + prior * self.ending_chances) / (visits + prior)[:, None]
            share = ratio((went_on + prior * going_on) / (visits + prior), moved + prior * going_on)
            self.model_weights = share * prior * self.model_weights
            weights = moves.data * np.repeat(share, np.diff(moves.indptr))
            self.listed = sparse.csr_array((weights, moves.indices, moves.indptr), moves.shape)
            self.move_doubt = (went_on + 1) / (moved + 1)
        self.chain = data.dynamics.chain(step, self.model_weights, data.survival, team)
        if self.listed.nnz:
            self.chain.add(self.listed.indptr, self.listed.indices, self.listed.data)

    @contextmanager
    def changed_by(self, starts: Ints, next_states: Ints, changes: Floats) -> Iterator[None]:
        """With these added to the chances of going on, which are given as CSR."""
        self.chain.add(starts, next_states, changes)
        try:
            yield
        finally:
            self.chain.remove_last()

    def ending_values(self, reward: Reward) -> Floats:
        """[rows, outcomes]."""
        values = np.zeros_like(self.ending_chances)
        if len(rows := np.flatnonzero(self.ending_chances.any(axis=1))):
            values[rows] = paid_on_ending(reward, rows, len(self.data.actions))
        return values

    def of_moves(self, reward: Reward, is_needed: Bools, power: int = 1) -> Floats:
        """[rows]: the reward of each move, to that power, times the move's chance."""
        size = len(self.data.states)
        if isinstance(reward, SeparableReward) and power == 1:
            moving = self.model_weights + self.listed.sum(axis=1)
            return moving * reward.for_row.ravel() + self.chain.expect(
                np.tile(reward.on_arrival, (2, 1))
            )
        rows, expected = np.flatnonzero(is_needed), np.zeros(len(is_needed))
        by_model = expected_by_row(self.data, reward, self._step, rows, self.team, power)
        listed = self.listed[rows].tocoo()
        paid = listed.data * reward.at(rows[listed.row], listed.col % size) ** power
        expected[rows] = self.model_weights[rows] * by_model + totals(listed.row, paid, len(rows))
        return expected

    def paid(self, payoff: Payoff, is_needed: Bools) -> Floats:
        """[rows]: what a step is expected to pay."""
        on_ending = (self.ending_chances * self.ending_values(payoff.reward)).sum(axis=1)
        paid = self.of_moves(payoff.reward, is_needed) + on_ending
        return paid if payoff.offsets is None else paid + payoff.offsets
