"""The reward of all the groups together, which is the prior for each group's own.

A reward often moves with the next state, as sales do with the stock that is left. A group's law is
shrunk toward the shared one, so its reward must follow its law. Otherwise a shop with a lucky run
would keep all of its extra sales, and only part of the orders that paid for them.
"""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from mcesid.base.arrays import Floats, ratio, totals
from mcesid.base.kernels import core
from mcesid.logs.transitions import Transitions
from mcesid.spaces.space import Spaces
from mcesid.specs.reward_tables import SeparableReward
from mcesid.tabular.learnt_reward import LoggedRewards, RewardPosterior

_PRIOR_ARRIVALS = 1.0  # at each state, which had no effect
_ACCURACY = 1e-10


def _arrival_effects(moves: LoggedRewards, states: int, rows: int) -> Floats:
    """[S]: by ridge regression with a fixed effect for each row.

    Only steps of one row are compared, so the state left is never mistaken for the state reached.
    """
    counts = sparse.csr_array((moves.count, (moves.row, moves.next)), shape=(rows, states))
    visits = counts.sum(axis=1)
    arrivals = counts.sum(axis=0) + _PRIOR_ARRIVALS
    row_means = ratio(totals(moves.row, moves.count * moves.reward, rows), visits)
    deviations = totals(moves.next, moves.count * (moves.reward - row_means[moves.row]), states)

    def normal_product(effects: Floats) -> Floats:
        return np.asarray(arrivals * effects - counts.T @ ratio(counts @ effects, visits))

    normal_matrix = LinearOperator((states, states), normal_product, dtype=np.float64)
    effects, _ = cg(normal_matrix, deviations, rtol=_ACCURACY, M=sparse.diags_array(1 / arrivals))
    return np.asarray(effects)


def learn_shared_reward(
    transitions: Transitions, spaces: Spaces, team: "core.Team"
) -> SeparableReward | None:
    logged = LoggedRewards.of(transitions)
    if logged is None:
        return None
    states, actions = len(spaces.states), len(spaces.actions)
    moves = logged.where(logged.next >= 0)
    prior = SeparableReward(
        for_row=np.zeros((states, actions)),
        on_arrival=_arrival_effects(moves, states, states * actions),
        on_ending=np.zeros((states, actions, 1)) if logged.ending.any() else None,
    )
    return RewardPosterior(logged, spaces, prior, team).mean
