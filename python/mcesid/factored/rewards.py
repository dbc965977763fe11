"""A reward in any form that users give, as a function of a step that has been taken."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mcesid.base.arrays import Floats
from mcesid.base.checks import as_floats
from mcesid.base.errors import InputError
from mcesid.base.files import PathLike
from mcesid.factored.batch import CodedBatch, Row
from mcesid.factored.inputs import Input
from mcesid.factored.keys import Keys
from mcesid.factored.model_data import FactoredData
from mcesid.factored.row_functions import RowFunction, call
from mcesid.specs import reward_tables as rewards

RowReward = ArrayLike | Mapping[Any, Any] | RowFunction | pd.DataFrame | PathLike
Payoff = Callable[[CodedBatch], Floats]

_NAME = "The reward"


def _as_rows(result: Any, count: int) -> Floats:
    amounts = as_floats(result, f"{_NAME} function's result")
    if amounts.shape not in ((), (count,)):
        raise InputError(
            f"{_NAME} function gave shape {amounts.shape} for {count:,} rows. Give a number a row."
        )
    if not np.isfinite(amounts).all():
        raise InputError(
            f"{_NAME} function gave {amounts[~np.isfinite(amounts)][0]}. Give finite numbers, also "
            "where a covariate is empty or there is no earlier step."
        )
    return np.full(count, amounts)


def _by_function(function: RowFunction, memory: int, batch: CodedBatch) -> Floats:
    return call(function, Row(batch, True, memory, _NAME), len(batch), _NAME, _as_rows)


def _by_table(keys: Keys, reward: rewards.Reward, batch: CodedBatch) -> Floats:
    schema, states = batch.schema, keys.states(batch)
    rows = states.clip(min=0)
    for variable in schema.with_role("action"):
        own = schema.variables[variable]
        rows = rows * own.levels + own.positions[batch.codes[Input(variable)]]
    paid = reward.at(rows, keys.states(batch, is_next=True).clip(min=0))
    if reward.on_ending is not None:
        ended, actions = np.flatnonzero(outcomes := batch.outcomes), len(keys.spaces.actions)
        paid[ended] = reward.on_ending[(*np.divmod(rows[ended], actions), outcomes[ended] - 1)]
    return paid * (states >= 0)


def _as_learnt(variable: int, batch: CodedBatch) -> Floats:
    return batch.schema.variables[variable].values(batch.codes[Input(variable)])


def as_payoff(data: FactoredData, reward: object) -> Payoff | None:
    """By default it is the logs' own reward, if they had one."""
    if reward is None:
        return None if data.schema.reward is None else partial(_as_learnt, data.schema.reward)
    if callable(reward):
        return partial(_by_function, reward, data.kept_steps)
    keys = Keys.of(data.schema, reward, f"{_NAME} table")
    return partial(_by_table, keys, rewards.as_reward(reward, keys.spaces))
