"""A discrete model in the forms that other tools take."""

from typing import Any

import numpy as np
from scipy import sparse

from mcesid.base.arrays import owners_of, totals
from mcesid.base.errors import InputError
from mcesid.base.extras import require
from mcesid.decisions.payoffs import expected_on_ending
from mcesid.specs.reward_tables import Reward
from mcesid.tabular.model_data import ModelData


def to_quantecon(data: ModelData, matrix: Any, reward: Reward, discount: float) -> Any:
    """`matrix` is CSR [S * A, S]. Endings outside terminal states lead to one more, last state."""
    if data.dynamics.horizon is not None:
        raise InputError(
            "DiscreteDP needs a stationary model. Use one from mcesid.fit, or use to_gymnasium."
        )
    actions, rows = len(data.actions), owners_of(np.diff(matrix.indptr))
    is_live = np.repeat(~data.terminal, actions)
    expected = totals(rows, matrix.data * reward.at(rows, matrix.indices), len(is_live)) * is_live
    goes_on = np.where(data.terminal, 1.0, data.survival)[
        rows % actions % len(data.survival), matrix.indices
    ]
    if data.endings is not None:
        moves = np.where(is_live, data.endings.going_on.ravel(), 1.0)
        expected = moves * expected + expected_on_ending(data, reward).ravel()
        goes_on *= moves[rows]
    if (goes_on < 1).any():
        ended = totals(rows, matrix.data * (1 - goes_on), len(is_live))
        kept = sparse.csr_array(
            (matrix.data * goes_on, matrix.indices, matrix.indptr), matrix.shape
        )
        matrix = sparse.block_array(
            [
                [kept, sparse.csr_array(ended[:, None])],
                [None, sparse.csr_array(np.ones((actions, 1)))],
            ]
        )
        expected = np.append(expected, np.zeros(actions))
    program, states = require("quantecon.markov", "quantecon").DiscreteDP, matrix.shape[1]
    if 2 * matrix.nnz > matrix.shape[0] * states:
        return program(
            expected.reshape(states, actions),
            matrix.toarray().reshape(states, actions, states),
            discount,
        )
    return program(
        expected, sparse.csr_matrix(matrix), discount, *np.divmod(np.arange(len(expected)), actions)
    )


def to_gymnasium(data: ModelData, reward: Reward, horizon: int, initial: Any) -> Any:
    require("gymnasium", "gymnasium")
    from mcesid.decisions.environment import Environment

    return Environment.specified(data=data, reward=reward, horizon=horizon, initial=initial)
