"""A reward in any form that users give, as one function of a batch whose step has been taken."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, Protocol

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mcesid.base.arrays import Floats
from mcesid.base.checks import LARGEST_AMOUNT, require_squarable
from mcesid.base.errors import InputError
from mcesid.base.files import PathLike
from mcesid.spaces.labels import fold_name
from mcesid.specs.batch import ModelColumns, StepBatch, TableKeys
from mcesid.specs.functions import RowFunction
from mcesid.specs.results import Numbers
from mcesid.specs.reward_tables import (
    RewardTable,
    SeparableReward,
    as_reward_table,
    reads_next_state,
)
from mcesid.specs.tables import is_table, open_table

RewardLike = ArrayLike | Mapping[Any, Any] | Callable[..., Any] | pd.DataFrame | PathLike
"""What a step pays: one number, a function of some columns, an array, a mapping, or a table or its
path. The page "What if" says when each is paid."""

NO_REWARD = "There is no reward. Pass reward=, or fit to logs that have a reward column."


class Reward(Protocol):
    def __call__(self, batch: Any) -> Floats:
        """What each row's step pays."""


@dataclass(frozen=True)
class FunctionReward:
    function: RowFunction

    def __call__(self, batch: StepBatch) -> Floats:
        amounts = self.on_leaving(batch)
        if self.is_of_state(batch.columns):
            amounts += self.on_terminal_arrival(batch)
        return amounts

    def is_of_state(self, columns: ModelColumns) -> bool:
        """Whether it has read the state, and nothing that follows an action."""
        names = self.function.columns_read
        reads_state = not names.isdisjoint(columns.observations)
        return reads_state and names.isdisjoint(columns.after_action)

    def on_terminal_arrival(self, batch: StepBatch) -> Floats:
        """No step leaves a terminal state, so a reward of the state pays it on arrival."""
        rows, arrived = batch.terminal_arrivals()
        amounts = np.zeros(len(batch))
        amounts[rows] = self.on_leaving(arrived)
        return amounts

    def on_leaving(self, batch: StepBatch) -> Floats:
        """The function's own results."""
        if not len(batch):
            return np.zeros(0)
        amounts = self.function(batch, Numbers())
        is_usable = np.abs(amounts) <= LARGEST_AMOUNT
        if not is_usable.all():
            row = int(is_usable.argmin())
            place = batch.describe(row, sorted(self.function.columns_read))
            raise InputError(
                f"{self.function.name} gives {amounts[row]} for {place}. Give finite numbers of "
                f"at most {LARGEST_AMOUNT:g} in size, also where a covariate is empty or there is "
                "no earlier step."
            )
        return amounts


@dataclass(frozen=True)
class TableReward:
    keys: TableKeys
    table: RewardTable

    def __call__(self, batch: StepBatch) -> Floats:
        states = batch.states_in(self.keys)
        actions = batch.action_positions()
        rows = states * len(self.keys.spaces.actions) + actions
        reached = batch.states_in(self.keys, is_next=True)
        amounts = self.table.at(rows, reached)
        if isinstance(self.table, SeparableReward) and self.table.is_of_state:
            is_unpaid = batch.is_stopped & ~self.keys.spaces.terminal[reached]
            amounts += is_unpaid * self.table.for_row[reached, 0]
        if self.table.on_ending is not None:
            outcomes = batch.outcome_codes()
            ended = np.flatnonzero(outcomes)
            amounts[ended] = self.table.on_ending[
                states[ended], actions[ended], outcomes[ended] - 1
            ]
        return amounts


@dataclass(frozen=True)
class StepReward:
    """The same amount for each step that is taken."""

    amount: float

    def __call__(self, batch: StepBatch) -> Floats:
        return np.full(len(batch), self.amount)


@dataclass(frozen=True)
class BatchReward:
    """One that the package made itself, so that it needs no reading."""

    pay: Reward


def reads_arrival(reward: Reward, columns: ModelColumns) -> bool:
    """Whether it needs the next observations, as far as its calls have shown."""
    if isinstance(reward, FunctionReward):
        return not reward.function.columns_read.isdisjoint(columns.next_observations)
    if isinstance(reward, TableReward):
        return reads_next_state(reward.table)
    return not isinstance(reward, StepReward)


def sign_of(minimise: bool | None, reward: object, reading: Mapping[str, Any] | None) -> int:
    """-1 for a cost. Amounts from a column that is not named `reward` could be either."""
    if minimise is not None:
        if not isinstance(minimise, bool | np.bool_):
            raise InputError(f"minimise must be True or False, not {minimise!r}.")
        return -1 if minimise else 1
    titles: list[object] = []
    if reward is None and (reading or {}).get("reward") is not None:
        titles = [(reading or {})["reward"]]
    elif isinstance(reward, pd.Series) and reward.name is not None:
        titles = [reward.name]
    elif is_table(reward):
        titles = list(open_table(reward, "The reward table")[0].frame.columns)
    if titles and {"reward", "rewards"}.isdisjoint(map(fold_name, titles)):
        raise InputError(
            f"The amounts in {titles[-1]!r} could be costs or gains. Say minimise=True "
            "(--minimise) if less is better, or minimise=False (--maximise) if more is."
        )
    return 1


def as_reward(columns: ModelColumns, reward: object) -> FunctionReward | TableReward | StepReward:
    if isinstance(reward, Real):
        if not math.isfinite(reward):
            raise InputError(f"reward must be finite, not {reward!r}.")
        require_squarable(np.array(float(reward)), "reward")
        return StepReward(float(reward))
    if callable(reward):
        return FunctionReward(RowFunction(reward, columns, "The reward function", labels=None))
    keys = columns.keys_of(reward, "The reward table")
    return TableReward(keys, as_reward_table(reward, keys.spaces))
