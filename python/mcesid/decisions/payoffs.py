"""What a step is expected to pay."""

import math
from collections.abc import Callable

import numpy as np

from mcesid.base.arrays import Floats, Ints, owners_of, totals
from mcesid.base.errors import InputError
from mcesid.base.kernels import core
from mcesid.specs.reward_tables import Reward, SeparableReward, paid_on_ending
from mcesid.tabular.dynamics.protocol import Flow
from mcesid.tabular.model_data import ModelData

_ENTRIES_AT_ONCE = 1 << 21
_MOST_REWARD_EVALUATIONS = 10**9


def payoff_of_moves(
    data: ModelData, reward: Reward | None, team: "core.Team"
) -> Callable[[int, Flow], float]:
    """A step's expected reward, from the flow of the episodes that it does not end."""
    dynamics = data.dynamics
    if reward is None:
        return lambda step, flow: 0.0
    if isinstance(reward, SeparableReward):
        return lambda step, flow: float(
            np.vdot(flow.mass, reward.for_row) + flow.arrivals @ reward.on_arrival
        )
    support = dynamics.layout.support
    if not dynamics.is_markov:
        by_entry = reward.at(*support.entries())
        return lambda step, flow: float(np.vdot(np.asarray(flow.counts), by_entry))
    by_row = np.full(support.rows, np.nan)

    def expected(step: int, flow: Flow) -> float:
        if dynamics.horizon is not None:
            by_row.fill(np.nan)
        mass = flow.mass.ravel()
        unknown = np.flatnonzero((mass > 0) & np.isnan(by_row))
        by_row[unknown] = expected_by_row(data, reward, step, unknown, team)
        return float(mass[mass > 0] @ by_row[mass > 0])

    return expected


def expected_by_row(
    data: ModelData, reward: Reward, step: int, rows: Ints, team: "core.Team", power: int = 1
) -> Floats:
    """The mean reward of each row's moves, to that power, from every entry of the row."""
    support, means = data.dynamics.layout.support, np.empty(len(rows))
    if support.size > _MOST_REWARD_EVALUATIONS:
        raise InputError(
            f"A reward of both the state and the next state needs {support.size:,} evaluations, "
            f"past the limit of {_MOST_REWARD_EVALUATIONS:,}. Make it depend on the state and "
            "action or on the next state alone, or fit with a Lattice or a sparse support."
        )
    batch = max(_ENTRIES_AT_ONCE // int(support.lengths.max()), 1)
    for first in range(0, len(rows), batch):
        own = rows[first : first + batch]
        starts, next_states, chances = data.dynamics.rows(step, own, team)
        owners = owners_of(np.diff(starts))
        paid = chances * reward.at(own[owners], next_states) ** power
        means[first : first + batch] = totals(owners, paid, len(own))
    return means


def expected_on_ending(data: ModelData, reward: Reward) -> Floats:
    """[S, A]: the reward for ending the episode there, times the chance of that."""
    if data.endings is None:
        return np.zeros((len(data.states), len(data.actions)))
    chances, shape = data.endings.chances, data.endings.going_on.shape
    live = np.flatnonzero(np.repeat(~data.terminal, shape[1]))
    expected = np.zeros(math.prod(shape))
    expected[live] = (
        chances.reshape(len(expected), -1)[live] * paid_on_ending(reward, live, shape[1])
    ).sum(axis=1)
    return expected.reshape(shape)
