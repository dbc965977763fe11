"""A plan: a better policy, a rule that a person can read, and what they are worth."""

import os
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from mcesid.base.arrays import AnyArray, Floats, read_only
from mcesid.base.checks import require_memory
from mcesid.base.errors import warn
from mcesid.base.kernels import make_team
from mcesid.base.progress import ProgressCallback, working
from mcesid.base.wording import aligned, number
from mcesid.decisions.blend import Blend
from mcesid.decisions.checked import Course
from mcesid.decisions.experience import Experience
from mcesid.decisions.memory_tests import findings_for, warnings_of
from mcesid.decisions.planner import PLAN_PRIOR, Planner, Verdict, held_out_verdict, logged_visits
from mcesid.decisions.what_if import WhatIf
from mcesid.logs.read.cells import read_readings
from mcesid.specs.tables import is_table, opened_table
from mcesid.specs.wording import described
from mcesid.tabular.model_data import ModelData

_SHOWN_ROWS = 20


class PlannedPolicy(np.ndarray[Any, np.dtype[np.float64]]):
    """Probabilities that remember which logs they were planned on."""

    fingerprint: int | None = None

    def __array_finalize__(self, source: Any) -> None:
        self.fingerprint = getattr(source, "fingerprint", None)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        """What is computed from it is an ordinary array."""
        return array[()] if return_scalar else np.asarray(array)


def is_planned_on(policy: Any, experience: Experience) -> bool:
    """Whether it is a plan's policy or its table, made from these logs."""
    if isinstance(policy, PlannedPolicy):
        return policy.fingerprint == experience.fingerprint
    if not is_table(policy) or (isinstance(policy, str) and not os.path.exists(policy)):
        return False
    table, _ = opened_table(policy, "policy")
    if "times_logged" not in table.frame:
        return False
    counts = read_readings(table, "times_logged", ())
    return counts is not None and bool(np.isin(counts, experience.visits).all())


class Plan:
    """A policy that the logs support, and what it is worth. `DiscreteModel.plan` makes one."""

    def __init__(
        self,
        data: ModelData,
        experience: Experience | None,
        planner: Planner,
        seed: int,
        on_progress: ProgressCallback,
        reward: Any,
    ) -> None:
        self._data, self._experience, self._planner, self._seed = data, experience, planner, seed
        self._choices = planner.choices(data, experience, on_progress)
        self._question = {} if reward is None else {"reward": described(reward)}
        self._verdict: Verdict | None = None

    def __repr__(self) -> str:
        return f"<Plan of {self._planner.steps:,} steps for {len(self._data.states):,} states>"

    def _one_hot(self, choices: AnyArray) -> Floats:
        actions = len(self._data.actions)
        require_memory(
            8 * choices.size * actions, "The plan's policy as probabilities", "Use plan.table."
        )
        return np.eye(actions)[choices.clip(min=0)]

    @cached_property
    def policy(self) -> Floats:
        """Probabilities [horizon, S, A] of 0 or 1, which any `what_if` takes."""
        policy = self._one_hot(self._choices).view(PlannedPolicy)
        policy.fingerprint = None if self._experience is None else self._experience.fingerprint
        return read_only(policy)

    def _judge(self) -> Verdict:
        """The first call does the work, and gives the warnings."""
        if self._verdict is None:
            self._verdict = self._find_verdict()
            for message in self.warnings:
                warn(message)
        return self._verdict

    def _find_verdict(self) -> Verdict:
        data, planner = self._data, self._planner
        if self._experience is not None:
            with working("plan", progress=None) as on_progress:
                return held_out_verdict(planner, self._experience, self._seed, on_progress)
        value = self._model_value(self._choices)
        if data.logged is None:
            return Verdict(value)
        return Verdict(value, value - self._model_value(data.logged.policy[None]))

    def _model_value(self, policy: AnyArray) -> float:
        """On the model, with any logs' counts. It flatters the plan."""
        data, planner = self._data, self._planner
        payoff = planner.payoff(data, self._experience)
        if data.dynamics.horizon is not None:
            chances = self._one_hot(policy) if policy.ndim == 2 else policy
            courses = [Course(chances * ~data.terminal[:, None])]
            question = WhatIf(
                courses, payoff.reward, planner.steps, planner.discount, None, planner.threads
            )
            return question.of_model(data).value
        _, visits = self._blend.chain.masses(policy, planner.steps, planner.discount, data.initial)
        return float(visits @ self._blend.paid(payoff, visits > 0))

    @cached_property
    def _blend(self) -> Blend:
        return Blend(self._data, self._experience, PLAN_PRIOR, make_team(self._planner.threads))

    @property
    def value(self) -> float:
        """The expected total on episodes held out from planning; with no logs, the model's."""
        return self._judge().value

    @property
    def difference(self) -> float | None:
        """That value minus current practice's. None for a model that has no logging policy."""
        return self._judge().difference

    @property
    def lower_bound(self) -> float | None:
        """A 95% lower bound on the gain over current practice; for costs, on the saving.

        None without logs.
        """
        return self._judge().least_gain

    @cached_property
    def _rule(self) -> tuple[AnyArray, float]:
        """The better of the first step's choices and each state's commonest, and what it loses."""
        data, planner, first = self._data, self._planner, self._choices[0]
        _, visits = self._blend.chain.masses(
            self._choices, planner.steps, planner.discount, data.initial
        )
        by_state = visits.reshape(len(first), -1)
        commonest = np.where(by_state.max(axis=1) > 0, by_state.argmax(axis=1), first)
        rules = [first, commonest]
        worths = [
            planner.sign * self._model_value(np.broadcast_to(own, self._choices.shape))
            for own in rules
        ]
        loss = planner.sign * self._model_value(self._choices) - max(worths)
        return rules[int(np.argmax(worths))], loss

    @property
    def table_loss(self) -> float:
        """What the table's rule loses against the time-varying policy, on the model and logs."""
        return self._rule[1]

    @property
    def table(self) -> pd.DataFrame:
        """A rule that does not vary with time, with a row a state. `what_if` reads it back.

        Beside each state's `action` stand the `logged_action`, which was the commonest there, and
        the `times_logged` of the planned one.
        """
        data, live = self._data, np.flatnonzero(~self._data.terminal)
        chosen = self._rule[0][live]
        columns: dict[str, AnyArray] = {}
        for space, indices in ((data.states, live), (data.actions, chosen)):
            columns |= (
                {space.role: space.column(indices)} if space.is_plain else space.columns(indices)
            )
        table = pd.DataFrame(columns)
        if not (visits := logged_visits(data, self._experience)[live]).any():
            return table
        usual = visits.argmax(axis=1)
        labels = (
            data.actions.column(usual)
            if data.actions.is_plain
            else list(map(data.actions.text, usual))
        )
        table["logged_action"] = pd.Series(labels).convert_dtypes().where(visits.sum(axis=1) > 0)
        table["times_logged"] = pd.Series(visits[np.arange(len(live)), chosen]).convert_dtypes()
        return table

    @property
    def warnings(self) -> list[str]:
        """Reasons to doubt the plan, among them a gain that is not established."""
        if self._experience is None:
            return [
                "This plan was not judged on held-out logs, so its value is the model's own and "
                "probably too good. Give logs."
            ] * (self._data.logged is not None and self._data.settings is not None)
        doubts = warnings_of(findings_for(self._experience, make_team(self._planner.threads)))
        if (bound := self.lower_bound) is not None and bound <= 0:
            doubts.insert(
                0,
                "A gain over current practice is not established: its lower bound is "
                f"{number(bound)}. Keep current practice, or gather more logs.",
            )
        return doubts

    def _lines(self) -> list[tuple[str, str]]:
        source = "on the model" if self._experience is None else "on held-out episodes"
        lines = [
            ("Steps", f"{self._planner.steps:,}"),
            ("Value", f"{number(self.value)}, {source}"),
        ]
        if self.difference is not None:
            lines.append(("Difference", f"{number(self.difference)} from current practice"))
        if (bound := self.lower_bound) is not None:
            noun = "gain" if self._planner.sign > 0 else "saving"
            lines.append(
                (
                    "Lower bound",
                    f"{number(bound)} on the {noun}, which is {'not ' * (bound <= 0)}established",
                )
            )
        loss = number(self.table_loss) if self.table_loss > 0 else "nothing"
        return [*lines, ("The table", f"loses {loss} against the time-varying policy")]

    def _changes(self) -> pd.DataFrame:
        """The rows of the table that differ from current practice, the best known first."""
        table = self.table
        if "times_logged" not in table:
            return table
        live = ~self._data.terminal
        by_state = logged_visits(self._data, self._experience)[live]
        differs = (by_state.argmax(axis=1) != self._rule[0][live]) & by_state.any(axis=1)
        return table[differs].iloc[np.argsort(-by_state[differs].sum(axis=1), kind="stable")]

    def summary(self) -> str:
        """The plan's worth, and where its table departs from current practice."""
        changes, aim = self._changes(), "most reward" if self._planner.sign > 0 else "least cost"
        heading = "The rule"
        if "times_logged" in changes:
            heading = (
                f"The rule differs from the usual action in {len(changes):,} logged states"
                if len(changes)
                else "The rule is always to take the action that the logs took most often"
            )
        shown = changes.head(_SHOWN_ROWS).sort_index().to_string(index=False) * (len(changes) > 0)
        cut = f", of which these {_SHOWN_ROWS} come first" * (len(changes) > _SHOWN_ROWS)
        return "\n".join([f"Plan for the {aim}", *aligned(self._lines()), "", heading + cut, shown])
