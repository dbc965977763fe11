"""A reward tabulated for a discrete model, and what the model expects a step to pay."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from mcesid.base.arrays import Floats, Ints, segment_ids, totals
from mcesid.base.checks import require_memory
from mcesid.base.errors import InputError
from mcesid.base.kernels import core
from mcesid.specs.batch import OUTCOME
from mcesid.specs.grid import Grid
from mcesid.specs.reward_tables import PairwiseReward, RewardTable, SeparableReward, paid_on_ending
from mcesid.specs.rewards import FunctionReward, StepReward, TableReward, as_reward
from mcesid.tabular.dynamics.protocol import Flow
from mcesid.tabular.model_data import DiscreteData

_ENTRIES_AT_ONCE = 1 << 21
_MOST_REWARD_EVALUATIONS = 10**9


def tabulate_reward(data: DiscreteData, stated: object, steps: int | None) -> list[RewardTable]:
    """A table for each step, or one for all. With no `steps`, it must not vary with time."""
    grid = data.grid
    reward = as_reward(grid, stated)
    if isinstance(reward, StepReward):
        for_row = np.full((len(data.states), len(data.actions)), reward.amount)
        return [SeparableReward(for_row, np.zeros(len(for_row)))]
    if isinstance(reward, TableReward):
        if reward.table.on_ending is not None:
            _require_action_outcomes(data)
        return [reward.table]
    function = reward.function
    first = _tabulated(data, reward, None if steps is None else 0)
    if not steps or not function.reads_step:
        return [first]
    require_memory(
        32 * steps * len(data.states) * len(data.actions),
        f"A reward that varies over {steps:,} steps",
        "Shorten the horizon.",
    )
    return [first, *(_tabulated(data, reward, step) for step in range(1, steps))]


def _require_action_outcomes(data: DiscreteData) -> None:
    if not data.endings.action_outcomes or data.endings.outcome_shares is not None:
        raise InputError(
            "A reward by outcome needs logs in which actions end the episodes. Give the reward "
            "of the terminal states instead, or use forecast.endings."
        )


def _tabulated(data: DiscreteData, reward: FunctionReward, step: int | None) -> RewardTable:
    table = _of_moves(data.grid, reward, step)
    if OUTCOME not in data.grid.after_action or OUTCOME not in reward.function.columns_read:
        return table
    _require_action_outcomes(data)
    by_outcome = [
        reward.on_leaving(replace(data.grid.every_row(step), outcome=outcome))
        for outcome in range(data.endings.action_outcomes)
    ]
    return replace(table, on_ending=np.stack(by_outcome, -1).reshape(data.endings.by_action.shape))


def _of_moves(grid: Grid, reward: FunctionReward, step: int | None) -> RewardTable:
    """As a sum of a row's part and a next state's where it is one, which is far cheaper."""
    function = reward.function
    states, actions = len(grid.spaces.states), len(grid.actions)
    every_row, every_arrival = grid.every_row(step), grid.every_arrival(step)
    if not function.uses(grid.next_observations, every_row):
        for_row = reward.on_leaving(every_row).reshape(states, actions)
        if reward.is_of_state(grid):
            return SeparableReward(for_row, reward.on_terminal_arrival(every_arrival))
        return SeparableReward(for_row, np.zeros(states))
    if not function.uses([*grid.observations, *grid.action_columns], every_arrival):
        return SeparableReward(np.zeros((states, actions)), reward.on_leaving(every_arrival))
    # One table will serve every step unless the step has been read by now.
    step_read = step if function.reads_step else None
    return PairwiseReward(partial(_of_transitions, grid, reward, step_read))


def _of_transitions(
    grid: Grid, reward: FunctionReward, step: int | None, rows: Ints, next_states: Ints
) -> Floats:
    return reward.on_leaving(grid.transitions(rows, next_states, step))


def expected_step_reward(
    data: DiscreteData, reward: RewardTable, team: "core.Team"
) -> Callable[[int, Floats, Flow], float]:
    """A function of the step, its probabilities [S, A], and the flow of those that move on."""
    of_moves = _expected_of_moves(data, reward, team)
    if not data.endings.action_outcomes:
        return lambda step, mass, flow: of_moves(step, flow)
    on_ending = expected_on_ending(data, reward)
    return lambda step, mass, flow: of_moves(step, flow) + float(np.vdot(mass, on_ending))


def _expected_of_moves(
    data: DiscreteData, reward: RewardTable, team: "core.Team"
) -> Callable[[int, Flow], float]:
    dynamics = data.dynamics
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
    data: DiscreteData,
    reward: RewardTable,
    step: int,
    rows: Ints,
    team: "core.Team",
    power: int = 1,
) -> Floats:
    """The mean reward of each row's moves, to that power, from every entry of the row."""
    support = data.dynamics.layout.support
    if support.size > _MOST_REWARD_EVALUATIONS:
        raise InputError(
            f"A reward of both the state and the next state needs {support.size:,} evaluations, "
            f"past the limit of {_MOST_REWARD_EVALUATIONS:,}. Make it depend on the state and "
            "action or on the next state alone, or fit with a Lattice or a sparse support."
        )
    means = np.empty(len(rows))
    batch_size = max(_ENTRIES_AT_ONCE // int(support.lengths.max()), 1)
    for first in range(0, len(rows), batch_size):
        batch = rows[first : first + batch_size]
        starts, next_states, probabilities = data.dynamics.rows(step, batch, team)
        owners = segment_ids(np.diff(starts))
        amounts = reward.at(batch[owners], next_states) ** power
        means[first : first + batch_size] = totals(owners, probabilities * amounts, len(batch))
    return means


def expected_on_ending(data: DiscreteData, reward: RewardTable) -> Floats:
    """[rows]: the reward for ending the episode there, times the probability of that."""
    expected = np.zeros(len(data.states) * len(data.actions))
    if data.endings.action_outcomes:
        live = np.flatnonzero(data.is_live_row)
        amounts = paid_on_ending(reward, live, len(data.actions))
        expected[live] = (data.endings.by_row[live] * amounts).sum(axis=1)
    return expected
