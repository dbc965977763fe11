"""The plan of a factored model: a regression of each action's value, and a tree for people."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from mcesid.base.arrays import Floats, Ints
from mcesid.base.errors import InputError
from mcesid.base.kernels import make_team
from mcesid.evaluation.plan import Plan
from mcesid.evaluation.plan_record import PlanBrief, PlanEstimate, RuleCost
from mcesid.evaluation.rule_display import action_maps
from mcesid.factored.batch import CodedBatch
from mcesid.factored.inputs import Input
from mcesid.factored.law_storage import read_input, write_input
from mcesid.factored.planning.policy import ValuePolicy
from mcesid.factored.planning.rows import coded_rows
from mcesid.factored.planning.storage import read_policy, read_tree, write_policy, write_tree
from mcesid.factored.planning.tree import Tree, tree_table, tree_text
from mcesid.factored.planning.trials import as_policy
from mcesid.factored.simulation import action_codes
from mcesid.formats.common import Document, array_in, optional
from mcesid.reports.charts import Chart, Scale
from mcesid.spaces.space import Space
from mcesid.specs.given_rows import GivenRows
from mcesid.specs.policies import Policy

_NOTED_SHARE = 0.005  # of the rule's steps


@dataclass(frozen=True)
class TreeRule:
    tree: Tree
    cost: RuleCost
    barred_share: float  # of its steps, at which it takes an action that the plan may not
    mapped: list[Input]  # two inputs, or none
    action_map: Floats  # [2, y, x, A]: over those, under current practice and under the tree


def _translated(batch: CodedBatch, policy: ValuePolicy) -> CodedBatch:
    """Another model's rows, in the codes of the model that made the policy."""
    schema = policy.schema
    translated = CodedBatch(schema, batch.episodes, step=batch.step, memory=batch.memory)
    by_name = {value.name(batch.variables): value for value in batch.codes}
    sources = [
        Input(source) if schema.is_across_columns(input_) else input_
        for input_ in policy.inputs
        for source in schema.sources_of(input_.variable)
    ]
    for input_ in dict.fromkeys(sources):
        name = input_.name(schema.variables)
        value = by_name.get(name)
        if schema.is_step(input_):
            translated.set(input_, batch.step, "The step")
        elif value is not None:
            labels = batch.variables[value.variable].values(batch.read(value))
            translated.set(input_, batch.readings.get(value, labels), "The model")
        elif input_.lag <= batch.step:
            raise InputError(
                f"The plan reads {name!r}, which this model does not simulate. Forecast it on the "
                "model that made it."
            )
    return translated


class FactoredPlan(Plan):
    _kind = "factored plan"

    def __init__(
        self,
        brief: PlanBrief,
        estimate: PlanEstimate | Callable[[], PlanEstimate],
        policy: ValuePolicy,
        rule: TreeRule,
        fingerprint: int | None,
    ) -> None:
        super().__init__(brief, estimate)
        self._policy = policy
        self._rule = rule
        self._fingerprint = fingerprint  # of the logs that it was planned on

    def __repr__(self) -> str:
        return f"<Plan of {self._brief.steps:,} steps on {len(self._policy.inputs):,} inputs>"

    @property
    def _actions(self) -> Space:
        return self._policy.schema.actions

    @cached_property
    def policy(self) -> Policy:
        return as_policy(self._simulated_choices, self._fingerprint)

    def _simulated_choices(self, batch: CodedBatch) -> Ints:
        policy, team = self._policy, make_team()
        if batch.step >= self._brief.steps:
            raise InputError(
                f"The plan covers {self._brief.steps:,} steps. Shorten the horizon, plan for a "
                "longer one, or give plan.table."
            )
        if batch.schema is policy.schema:
            return policy.choices(batch, batch.step, team)
        codes = action_codes(
            policy.schema, policy.choices(_translated(batch, policy), batch.step, team)
        )
        if self._actions.column_names != batch.schema.actions.column_names:
            raise InputError("The plan sets other action columns than this model has.")
        taken = CodedBatch(batch.schema, batch.episodes)
        for variable, other in zip(codes, batch.schema.with_role("action"), strict=True):
            values = policy.schema.variables[variable].values(codes[variable])
            taken.set(Input(other), values, "The plan")
        return taken.action_positions()

    @property
    def table(self) -> pd.DataFrame:
        return tree_table(self._rule.tree, self._policy.schema)

    @property
    def _rule_cost(self) -> RuleCost:
        return self._rule.cost

    @property
    def _rule_text(self) -> str:
        text, share = tree_text(self._rule.tree, self._policy.schema), self._rule.barred_share
        if share > (_NOTED_SHARE if self._policy.support.permissions is None else 0):
            text += (
                f"\nAt {max(share, 0.001):.1%} of its steps this names an action that is not "
                "allowed, or that the logs hardly show there. The full plan never does."
            )
        return text

    def _choices_for(self, rows: GivenRows) -> Ints:
        policy, team = self._policy, make_team()
        steps = rows.steps(self._brief.steps, list(policy.schema.columns))
        batch, is_incomplete = coded_rows(rows, steps, policy.schema, policy.inputs)
        choices = np.full(len(rows), -1)
        steps = np.where(is_incomplete, -1, steps.clip(min=0))
        for step in np.unique(steps[steps >= 0]).tolist():
            chosen = np.flatnonzero(steps == step)
            choices[chosen] = policy.choices(replace(batch.take(chosen), step=step), step, team)
        return choices

    def _charts(self) -> list[Chart]:
        rule, variables = self._rule, self._policy.schema.variables
        if not rule.mapped:
            return []
        scales = []
        for input_ in rule.mapped:
            column = variables[input_.variable]
            scales.append(Scale(input_.name(variables), column.label_text, column.levels))
        caption = (
            "The commonest action in simulated episodes, over the inputs that the rule asks for "
            "first. White cells were not reached."
        )
        panels = [("", rule.action_map[0], rule.action_map[1])]
        return [action_maps(panels, scales[0], scales[1], self._actions, caption)]

    def _document(self) -> Document:
        rule = self._rule
        return write_policy(self._policy) | {
            "fingerprint": self._fingerprint,
            "rule": write_tree(rule.tree),
            "barred_share": rule.barred_share,
            "mapped": list(map(write_input, rule.mapped)),
            "action_map": rule.action_map,
        }

    @classmethod
    def _from_document(
        cls, document: Document, brief: PlanBrief, estimate: PlanEstimate, cost: RuleCost
    ) -> Self:
        policy = read_policy(document, brief.steps)
        schema = policy.schema
        rule = TreeRule(
            read_tree(document["rule"], schema),
            cost,
            float(document["barred_share"]),
            list(map(read_input, document["mapped"])),
            array_in(document, "action_map", (2, None, None, len(schema.actions))),
        )
        # Damage shows now, and not when the plan is first used.
        policy.basis.kernel.predict(
            policy.basis.cells(CodedBatch(schema, np.arange(1))), policy.weights[0], make_team(1)
        )
        policy.support.probabilities(CodedBatch(schema, np.arange(1)), make_team(1))
        return cls(brief, estimate, policy, rule, optional(int, document["fingerprint"]))
