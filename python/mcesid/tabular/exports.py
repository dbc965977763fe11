"""A discrete model as QuantEcon's dynamic program."""

from typing import Any

import numpy as np
from scipy import sparse

from mcesid.base.arrays import Floats, Matrix, owners_of, totals
from mcesid.base.errors import InputError
from mcesid.base.extras import require
from mcesid.specs.reward_tables import RewardTable
from mcesid.tabular.model_data import DiscreteData
from mcesid.tabular.rewards import expected_on_ending


def to_quantecon(data: DiscreteData, matrix: Matrix, reward: RewardTable, discount: float) -> Any:
    """`matrix` is CSR [S * A, S]. Endings outside terminal states lead to one more, last state."""
    if data.dynamics.horizon is not None:
        raise InputError(
            "DiscreteDP needs a stationary model. Use one from mcesid.fit, or use to_gymnasium."
        )
    actions, is_live = len(data.actions), data.is_live_row
    rows, next_states = owners_of(np.diff(matrix.indptr)), matrix.indices
    moves = np.where(is_live, data.endings.going_on.ravel(), 1.0)
    of_moves = totals(rows, matrix.data * reward.at(rows, next_states), len(is_live))
    rewards = moves * of_moves * is_live + expected_on_ending(data, reward)
    survival = data.endings.survival_after(rows, next_states)
    goes_on = moves[rows] * np.where(data.terminal[next_states], 1.0, survival)
    if (goes_on < 1).any():
        matrix = _with_ended_state(matrix, goes_on, actions)
        rewards = np.append(rewards, np.zeros(actions))

    program, states = require("quantecon.markov", "quantecon").DiscreteDP, matrix.shape[1]
    if 2 * matrix.nnz > matrix.shape[0] * states:
        dense = matrix.toarray().reshape(states, actions, states)
        return program(rewards.reshape(states, actions), dense, discount)
    pairs = np.divmod(np.arange(len(rewards)), actions)
    return program(rewards, sparse.csr_matrix(matrix), discount, *pairs)


def _with_ended_state(matrix: Matrix, goes_on: Floats, actions: int) -> Matrix:
    kept = sparse.csr_array((matrix.data * goes_on, matrix.indices, matrix.indptr), matrix.shape)
    ended = totals(owners_of(np.diff(matrix.indptr)), matrix.data * (1 - goes_on), matrix.shape[0])
    staying = sparse.csr_array(np.ones((actions, 1)))
    return sparse.block_array([[kept, sparse.csr_array(ended[:, None])], [None, staying]])
