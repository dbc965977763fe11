"""A discrete model as QuantEcon's dynamic program."""

from typing import Any

import numpy as np
from scipy import sparse

from mcesid.base.arrays import Floats, Matrix, segment_ids, totals
from mcesid.base.errors import InputError
from mcesid.base.extras import require
from mcesid.specs.reward_tables import RewardTable
from mcesid.tabular.model_data import DiscreteData
from mcesid.tabular.rewards import expected_on_ending


def to_quantecon(
    data: DiscreteData, matrix: Matrix, reward: RewardTable, sign: int, discount: float
) -> Any:
    """`matrix` is CSR [S * A, S]. Endings outside terminal states lead to one more, last state."""
    if data.dynamics.horizon is not None:
        raise InputError(
            "DiscreteDP needs a stationary model. Use one from mcesid.fit, or use to_gymnasium."
        )
    action_count = len(data.actions)
    is_live = data.is_live_row
    rows = segment_ids(np.diff(matrix.indptr))
    next_states = matrix.indices
    move_probability = np.where(is_live, data.endings.going_on.ravel(), 1.0)
    move_reward = totals(rows, matrix.data * reward.at(rows, next_states), len(is_live))
    rewards = move_probability * move_reward * is_live + expected_on_ending(data, reward)
    rewards = np.where(
        is_live & ~np.tile(data.is_logged_action, len(data.states)), -np.inf, sign * rewards
    )
    survival = data.endings.survival_after(rows, next_states)
    continuation = move_probability[rows] * np.where(data.terminal[next_states], 1.0, survival)
    if (continuation < 1).any():
        matrix = _with_absorbing_state(matrix, continuation, action_count)
        rewards = np.append(rewards, np.zeros(action_count))

    markov = require("quantecon.markov", "quantecon")
    state_count = matrix.shape[1]
    is_mostly_filled = 2 * matrix.nnz > matrix.shape[0] * state_count
    if is_mostly_filled:
        dense = matrix.toarray().reshape(state_count, action_count, state_count)
        return markov.DiscreteDP(rewards.reshape(state_count, action_count), dense, discount)
    row_states, row_actions = np.divmod(np.arange(len(rewards)), action_count)
    return markov.DiscreteDP(rewards, sparse.csr_matrix(matrix), discount, row_states, row_actions)


def _with_absorbing_state(matrix: Matrix, continuation: Floats, action_count: int) -> Matrix:
    """Each entry keeps the share `continuation` of its probability. A new state takes the rest."""
    entries = matrix.data * continuation, matrix.indices, matrix.indptr
    continuing = sparse.csr_array(entries, matrix.shape)
    rows = segment_ids(np.diff(matrix.indptr))
    ending_probability = totals(rows, matrix.data * (1 - continuation), matrix.shape[0])
    ending = sparse.csr_array(ending_probability[:, None])
    staying = sparse.csr_array(np.ones((action_count, 1)))
    return sparse.block_array([[continuing, ending], [None, staying]])
