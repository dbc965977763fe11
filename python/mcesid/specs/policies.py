"""A policy in any form that users give, as one function of a batch."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mcesid.base.arrays import Floats, Ints, shape_of
from mcesid.base.checks import as_floats
from mcesid.base.errors import InputError
from mcesid.base.files import PathLike
from mcesid.spaces.labels import identity
from mcesid.spaces.space import Spaces
from mcesid.specs.actions import (
    ActionResults,
    Actions,
    Usual,
    normalised,
    one_hot,
    probabilities_of,
)
from mcesid.specs.batch import ModelColumns, StepBatch, TableKeys
from mcesid.specs.functions import RowFunction
from mcesid.specs.labelled import aligned_items
from mcesid.specs.table_roles import TableKind
from mcesid.specs.tables import LOGGED, is_table, read_keyed

_FILE_SUFFIX = re.compile(r"\.[A-Za-z]\w*$")


@dataclass(frozen=True)
class HistoryPolicy:
    """A policy that depends on the whole episode so far.

    Args:
        function: It takes the observations `[N, t + 1]` and the actions `[N, t]` of N episodes so
            far, and returns N actions or their probabilities `[N, A]`.
    """

    function: Callable[[Any, Any], Any]


PolicyLike = (
    ArrayLike | Mapping[Any, Any] | Callable[..., Any] | pd.DataFrame | PathLike | HistoryPolicy
)
"""Which action to take: one action, a function of some columns, an action for each state,
probabilities, a table or its path, or `"logged"` for current practice. A function may read the
usual action, or set only some action columns. The page "What if" shows each form."""


def is_logged(policy: object) -> bool:
    return isinstance(policy, str) and policy == LOGGED


class Rule(Protocol):
    """One stated policy, which may leave some rows open."""

    def __call__(self, batch: StepBatch) -> Actions: ...


@dataclass(frozen=True)
class _ConstantRule:
    action: Actions

    def __call__(self, batch: StepBatch) -> Actions:
        return self.action


@dataclass(frozen=True)
class _FunctionRule:
    function: RowFunction

    def __call__(self, batch: StepBatch) -> Actions:
        actions = self.function(batch, ActionResults(batch.columns, self.function.name))
        if actions.values is None:
            return actions
        columns = []
        for name, values in zip(batch.columns.action_columns, actions.values, strict=True):
            if values.dtype == object and (is_usual := values == Usual.VALUE).any():
                self.function.columns_read.add(name)
                values = np.where(is_usual, batch.column(name), values)
            columns.append(values)
        return Actions(columns)


@dataclass(frozen=True)
class _TableRule:
    keys: TableKeys
    probabilities: Floats  # [1 or steps, states, actions]

    def __call__(self, batch: StepBatch) -> Actions:
        step = batch.step if len(self.probabilities) > 1 else 0
        return Actions(probabilities=self.probabilities[step, batch.states_in(self.keys)])


@dataclass(frozen=True)
class Decision:
    """What a policy does with a batch."""

    chosen: list[tuple[Ints, Actions]]  # some of its rows, and their actions
    deferred: Ints  # the rows that are left to current practice


@dataclass(frozen=True)
class Policy:
    """Each rule covers the rows that those before it left open."""

    name: str
    rules: list[Rule]
    defers: bool  # whether current practice covers the rest
    planned_on: int | None = None  # the fingerprint of the logs that made a plan
    # Whether its rules read the usual action, apart from any function's.
    rules_read_usual: bool = False

    @classmethod
    def of(
        cls,
        columns: ModelColumns,
        policy: object,
        otherwise: object = None,
        name: str = "policy",
        steps: int | None = None,
    ) -> "Policy":
        """One that varies with time must last for `steps`."""
        if isinstance(policy, Policy):
            return policy
        if policy is None:
            return cls(name, [_only_action(columns)], defers=False)
        rules: list[Rule] = []
        for role, stated in ((name, policy), ("otherwise", otherwise)):
            if is_logged(stated):
                return cls(name, rules, defers=True)
            if stated is not None:
                rules.append(_rule(columns, stated, role, steps))
        return cls(name, rules, defers=False)

    @property
    def functions(self) -> list[RowFunction]:
        return [rule.function for rule in self.rules if isinstance(rule, _FunctionRule)]

    @property
    def takes_row(self) -> bool:
        """Whether only its calls can show what it reads."""
        return any(function.takes_row for function in self.functions)

    def may_need_usual(self, columns: ModelColumns) -> bool:
        """Whether a batch must hold the action that current practice would take."""
        may_be_partial = bool(self.functions) and len(columns.action_columns) > 1
        return self.defers or self.takes_row or may_be_partial or self.reads_usual(columns)

    def reads_usual(self, columns: ModelColumns) -> bool:
        """Whether its choices so far have depended on that action."""
        read = {name for function in self.functions for name in function.columns_read}
        return self.rules_read_usual or not read.isdisjoint(columns.action_columns)

    @property
    def tabled_steps(self) -> int:
        """The steps that its tables cover, or 1 if none varies with time."""
        lengths = [len(rule.probabilities) for rule in self.rules if isinstance(rule, _TableRule)]
        return min((length for length in lengths if length > 1), default=1)

    def __call__(self, batch: StepBatch) -> Decision:
        chosen = []
        open_rows = np.arange(len(batch))
        for rule in self.rules:
            if not len(open_rows):
                break
            actions = rule(batch if len(open_rows) == len(batch) else batch.take(open_rows))
            is_chosen = actions.is_chosen
            if is_chosen.all():
                chosen.append((open_rows, actions))
                open_rows = open_rows[:0]
            elif is_chosen.any():
                chosen.append((open_rows[is_chosen], actions.take(is_chosen)))
                open_rows = open_rows[~is_chosen]
        if len(open_rows) and not self.defers:
            place = batch.describe(open_rows[0], batch.columns.before_action)
            raise InputError(
                f"{self.name} gives no action for {place}. Cover it and any like it, or give "
                'what_if or simulate otherwise="logged" (--otherwise) for current practice there.'
            )
        return Decision(chosen, open_rows)


def _only_action(columns: ModelColumns) -> Rule:
    count = np.prod(columns.actions.shape, dtype=object)
    if count > 1:
        raise InputError(f'There are {count:,} actions to choose from. Give a policy, or "logged".')
    return _ConstantRule(Actions(probabilities=np.ones((1, 1))))


def _rule(columns: ModelColumns, policy: Any, name: str, steps: int | None) -> Rule:
    _require_unlike_folder(columns, policy, name)
    policy = _from_assignments(columns, policy)
    if _sets_some_columns(columns, policy):
        settings = dict(policy)
        return _rule(columns, lambda row: settings, name, steps)
    if callable(policy):
        return _FunctionRule(RowFunction(policy, columns, name, 1, columns.action_columns))
    values = _constant_values(columns, policy)
    if values is not None:
        return _ConstantRule(Actions([np.array([value]) for value in values]))
    keys = columns.keys_of(policy, name)
    table = _as_table(keys.spaces, policy, name)
    if steps is not None and 1 < len(table) < steps:
        raise InputError(
            f"{name} varies over {len(table)} steps, but {steps} are needed. Extend it, or "
            "shorten the horizon."
        )
    return _TableRule(keys, _checked(keys.spaces, table[:steps], name))


def _require_unlike_folder(columns: ModelColumns, policy: Any, name: str) -> None:
    """Any folder is read as a Parquet table, and actions such as "test" are common folder names."""
    if not isinstance(policy, str | os.PathLike) or not os.path.isdir(policy):
        return
    text = os.fspath(policy)
    if columns.actions.find(text) >= 0:
        assignment = f"{columns.action_columns[0]}={text}"
        raise InputError(
            f"{name} is {text!r}, which is both an action and a folder here. Give the action as "
            f"{assignment!r}, or the table by its full path."
        )


def _from_assignments(columns: ModelColumns, policy: Any) -> Any:
    """The command line's form of a mapping by action column: drug=1,dose=2."""
    if not isinstance(policy, str) or os.path.exists(policy) or columns.actions.find(policy) >= 0:
        return policy
    parts = [part.partition("=") for part in policy.split(",")]
    if not all(sign and name in columns.action_columns for name, sign, _ in parts):
        return policy
    return {name: identity(text) for name, _, text in parts}


def _sets_some_columns(columns: ModelColumns, policy: Any) -> bool:
    if not isinstance(policy, Mapping) or not policy or any(map(columns.is_state, policy)):
        return False
    return set(policy) < set(columns.action_columns)


def _constant_values(columns: ModelColumns, policy: Any) -> tuple[Any, ...] | None:
    """A value for each action column, if the policy is one action."""
    names = columns.action_columns
    if isinstance(policy, Mapping) and set(policy) == set(names):
        if any(map(columns.is_state, policy)):
            return None
        policy = tuple(policy[name] for name in names)
    if isinstance(policy, str):
        is_missing_file = _FILE_SUFFIX.search(policy) and columns.actions.find(policy) < 0
        if os.path.exists(policy) or is_missing_file:
            return None
    values = policy if isinstance(policy, tuple) else (policy,)
    return values if len(values) == len(names) and all(map(np.isscalar, values)) else None


def _as_table(spaces: Spaces, policy: Any, name: str) -> Floats:
    """[1 or steps, states, actions], from a table, a mapping or an array."""
    states, actions = spaces.states, spaces.actions
    table = np.zeros((1, len(states), len(actions)))
    if isinstance(policy, pd.Series) and policy.index.nlevels == states.width + actions.width:
        policy = policy.to_frame("probability")
    if is_table(policy):
        roles = {"state": states, "action": actions}
        keyed = read_keyed(policy, TableKind(name, roles, ("probability", "chance"), tuple(roles)))
        probabilities = 1.0 if keyed.values is None else keyed.values
        np.add.at(table[0], (keyed.keys["state"], keyed.keys["action"]), probabilities)
    elif isinstance(policy, Mapping | pd.Series):
        for state, choice in zip(*aligned_items(policy, states), strict=True):
            table[0, state] = probabilities_of(actions, choice, name)
    else:
        return _from_array(spaces, policy, name)
    return table


def _from_array(spaces: Spaces, policy: Any, name: str) -> Floats:
    shape = shape_of(policy)
    states, actions = len(spaces.states), len(spaces.actions)
    if shape[-2:] == (states, actions) and len(shape) <= 3 and 0 not in shape:
        return as_floats(policy, name).reshape(-1, states, actions)
    width = spaces.actions.width
    if shape == ((states,) if width == 1 else (states, width)):
        return one_hot(spaces.actions, policy)[None]
    raise InputError(
        f"{name} has shape {shape}; it must be {(states, actions)}, (steps, {states}, "
        f"{actions}), an action for each state, a mapping, a function or a table."
    )


def _checked(spaces: Spaces, table: Floats, name: str) -> Floats:
    """A terminal state's row may hold anything, and an empty row is left open."""

    def place(index: tuple[int, ...]) -> str:
        step, state = index
        when = f" at step {step}" if len(table) > 1 else ""
        return f"{name}'s row {state} (state {spaces.states.text(state)}){when}"

    table[:, spaces.terminal] = 0.0
    return normalised(table, place, np.asarray(table.any(axis=2)))
