"""The plan of a discrete model: an action for each step and state."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from mcesid.base.arrays import AnyArray, Floats, Ints, read_only, shape_of
from mcesid.base.checks import require_memory
from mcesid.base.errors import InputError
from mcesid.evaluation.plan import RULE_OVER_BUDGET, Plan
from mcesid.evaluation.plan_record import PlanBrief, PlanEstimate, RuleCost
from mcesid.formats.common import Document, array_in, optional
from mcesid.reports.charts import Chart
from mcesid.spaces.space import Space, Spaces
from mcesid.specs.given_rows import NO_STEP, GivenRows
from mcesid.tabular.evaluation.planned_policy import PlannedPolicy
from mcesid.tabular.planning.charts import rule_chart
from mcesid.tabular.planning.ranges import ranges_text
from mcesid.tabular.storage import read_space, write_space


def one_hot_choices(choices: AnyArray, actions: int) -> Floats:
    require_memory(
        8 * choices.size * actions, "The plan's policy as probabilities", "Use plan.table."
    )
    return np.eye(actions)[choices.clip(min=0)]


@dataclass(frozen=True)
class StationaryRule:
    choices: AnyArray  # [S]
    cost: RuleCost


@dataclass(frozen=True)
class PlannedChoices:
    spaces: Spaces
    by_step: AnyArray  # [steps, S], with -1 in a terminal state
    logged: Floats  # [S, A]: the steps in the logs
    fingerprint: int | None  # of the counts that it was planned on


class DiscretePlan(Plan):
    _kind = "discrete plan"

    def __init__(
        self,
        brief: PlanBrief,
        estimate: PlanEstimate | Callable[[], PlanEstimate],
        choices: PlannedChoices,
        find_rule: Callable[[], StationaryRule],
    ) -> None:
        super().__init__(brief, estimate)
        self._choices = choices
        self._spaces = choices.spaces
        self._find_rule = find_rule

    def __repr__(self) -> str:
        return f"<Plan of {self._brief.steps:,} steps for {len(self._spaces.states):,} states>"

    @cached_property
    def _rule(self) -> StationaryRule:
        return self._find_rule()

    @property
    def _actions(self) -> Space:
        return self._spaces.actions

    @cached_property
    def policy(self) -> Floats:
        policy = one_hot_choices(self._choices.by_step, len(self._actions)).view(PlannedPolicy)
        policy.fingerprint = self._choices.fingerprint
        return read_only(policy)

    @property
    def _rule_cost(self) -> RuleCost:
        return self._rule.cost

    @property
    def table(self) -> pd.DataFrame:
        states, actions = self._spaces.states, self._actions
        live = np.flatnonzero(~self._spaces.terminal)
        chosen = self._rule.choices[live]
        columns: dict[str, AnyArray] = {}
        for space, indices in ((states, live), (actions, chosen)):
            if space.is_plain:
                columns[space.role] = space.column(indices)
            else:
                columns |= space.columns(indices)
        table = pd.DataFrame(columns)
        visits = self._choices.logged[live]
        if not visits.any():
            return table
        usual = visits.argmax(axis=1)
        labels = actions.column(usual) if actions.is_plain else list(map(actions.text, usual))
        is_logged = pd.Series(visits.any(axis=1))
        table["logged_action"] = pd.Series(labels).convert_dtypes().where(is_logged)
        table["times_logged"] = pd.Series(visits[np.arange(len(live)), chosen]).convert_dtypes()
        return table

    @cached_property
    def _rule_text(self) -> str:
        return ranges_text(self._spaces, self._rule.choices, self._choices.logged)

    def _charts(self) -> list[Chart]:
        return [rule_chart(self._spaces, self._rule.choices, self._choices.logged)]

    @property
    def _choices_at_any_step(self) -> AnyArray:
        if not self._rule.cost.keeps_budget:
            raise InputError(RULE_OVER_BUDGET)
        return self._rule.choices

    def _states_in(self, rows: GivenRows) -> Ints:
        """-1 where a cell is empty."""
        space = self._spaces.states
        names = list(space.column_names)
        if len(names) == 1 and rows.find(names[0]) is None and rows.find(space.role) is not None:
            names = [space.role]  # as in the plan's table
        rows.require(names)
        axes = space.axes
        if len(axes) < len(names):
            axes = tuple(space.levels(column)[0] for column in range(len(names)))
        levels = np.array(list(map(rows.positions, names, axes)))
        is_known = (levels >= 0).all(axis=0)
        states = np.full(len(rows), -1)
        if axes is space.axes:
            states[is_known] = np.ravel_multi_index(levels[:, is_known], tuple(map(len, axes)))
        else:
            labels = [
                axis.values[level[is_known]] for axis, level in zip(axes, levels, strict=True)
            ]
            states[is_known] = space.indices_of_columns([column.tolist() for column in labels])
        return states

    def _choices_for(self, rows: GivenRows) -> Ints:
        states = self._states_in(rows)
        steps = rows.steps(self._brief.steps, list(self._spaces.states.column_names))
        choices = self._choices.by_step[steps, states].astype(np.int64)
        is_timeless = steps == NO_STEP
        if is_timeless.any():
            choices[is_timeless] = self._choices_at_any_step[states[is_timeless]]
        return np.where(states < 0, -1, choices)

    def _labels_for(self, states: Any) -> Any:
        space = self._spaces.states
        if isinstance(states, tuple) and any(map(shape_of, states)):
            states = list(zip(*states, strict=True))  # as a policy's function is given them
        if isinstance(states, tuple) or not shape_of(states):
            choice = self._choices_at_any_step[space.index(states)]
            return None if choice < 0 else self._actions.label(choice)
        choices = self._choices_at_any_step[space.indices(states)]
        labels = self._actions.column(choices.clip(min=0))
        if (choices >= 0).all():
            return labels
        return np.where(choices >= 0, labels.astype(object), np.array(None))

    def _document(self) -> Document:
        spaces = self._spaces
        return {
            "states": write_space(spaces.states),
            "actions": write_space(spaces.actions),
            "choices": self._choices.by_step,
            "logged": self._choices.logged,
            "fingerprint": self._choices.fingerprint,
            "rule": self._rule.choices,
        }

    @classmethod
    def _from_document(
        cls, document: Document, brief: PlanBrief, estimate: PlanEstimate, cost: RuleCost
    ) -> Self:
        states = read_space(document["states"], "state")
        actions = read_space(document["actions"], "action")
        by_step = array_in(document, "choices", (brief.steps, len(states)), np.int32)
        of_rule = array_in(document, "rule", (len(states),), np.int32)
        for stored in (by_step, of_rule):
            if stored.min() < -1 or stored.max() >= len(actions):
                raise ValueError("a choice is no action")
        choices = PlannedChoices(
            Spaces(states, actions, of_rule < 0),
            by_step,
            array_in(document, "logged", (len(states), len(actions))),
            optional(int, document["fingerprint"]),
        )
        return cls(brief, estimate, choices, lambda: StationaryRule(of_rule, cost))
