"""The plan of a discrete model."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from mcesid.base.arrays import AnyArray, Bools, Floats, ratio, read_only
from mcesid.base.checks import require_memory
from mcesid.base.errors import InputError
from mcesid.base.kernels import make_team
from mcesid.base.progress import ProgressCallback, working
from mcesid.evaluation.plan import Plan, PlanEstimate
from mcesid.reports.charts import Chart, Heatmap, Plot
from mcesid.reports.sections import TableBlock
from mcesid.specs.allowed import as_allowed
from mcesid.specs.question import PlanQuestion, Scenario
from mcesid.specs.reward_tables import calls_user
from mcesid.tabular.charts import pooled_cells, space_scale
from mcesid.tabular.evaluation.diagnosis import CountedLogs
from mcesid.tabular.evaluation.estimates import ForwardPass
from mcesid.tabular.evaluation.planned_policy import PlannedPolicy
from mcesid.tabular.evaluation.planner import PLAN_PRIOR, Planner, logged_visits
from mcesid.tabular.evaluation.posterior import PosteriorMean
from mcesid.tabular.model_data import DiscreteData
from mcesid.tabular.rewards import tabulate_reward

_SHOWN_ROWS = 20
# Steps times pairs. Judging a larger plan takes minutes, so it waits until its value is asked for.
_JUDGED_AT_ONCE = 50_000_000
_NOT_HELD_OUT = (
    "This plan was not judged on held-out logs, so its value is the model's own and probably too "
    "good. Give logs."
)


def _allowed_actions(data: DiscreteData, allowed: object) -> Bools:
    mask = as_allowed(allowed, data)
    is_stuck = ~(mask & data.is_logged_action).any(axis=1) & ~data.terminal
    if is_stuck.any():
        raise InputError(
            f"allowed leaves state {data.states.text(int(is_stuck.argmax()))} no action that "
            "was ever logged. Allow one there."
        )
    return mask


class DiscretePlan(Plan):
    def __init__(
        self,
        data: DiscreteData,
        question: PlanQuestion,
        logs: CountedLogs | None,
        on_progress: ProgressCallback,
    ) -> None:
        steps = data.steps(Scenario(question.horizon))
        super().__init__(question, steps)
        if logs is None and question.caution > 0 and data.settings is not None:
            raise InputError(
                "A plan needs the logs that the model was fitted to, to know what to trust. Give "
                "them (--logs), or say caution=0 to trust the model everywhere."
            )
        require_memory(
            8 * steps * len(data.states), f"A plan of {steps:,} steps", "Shorten the horizon."
        )
        self._data = data
        self._logs = logs
        self._counts = None if logs is None else logs.counts
        allowed = _allowed_actions(data, question.allowed)
        rewards = None if question.reward is None else tabulate_reward(data, question.reward, steps)
        self._initial = data.start(question.initial)
        sign = -1 if question.minimise else 1
        self._planner = Planner(
            rewards,
            steps,
            question.discount,
            sign,
            allowed,
            question.caution,
            None if question.initial is None else self._initial,
            question.threads,
        )
        self._choices = self._planner.choices(data, self._counts, on_progress)
        cannot_wait = calls_user(rewards or [])
        if cannot_wait:
            _ = self._rule
        if cannot_wait or steps * allowed.size <= _JUDGED_AT_ONCE:
            _ = self._estimate

    def __repr__(self) -> str:
        return f"<Plan of {self._steps:,} steps for {len(self._data.states):,} states>"

    def _one_hot(self, choices: AnyArray) -> Floats:
        actions = len(self._data.actions)
        require_memory(
            8 * choices.size * actions, "The plan's policy as probabilities", "Use plan.table."
        )
        return np.eye(actions)[choices.clip(min=0)]

    @cached_property
    def policy(self) -> Floats:
        policy = self._one_hot(self._choices).view(PlannedPolicy)
        policy.fingerprint = None if self._counts is None else self._counts.fingerprint
        return read_only(policy)

    def _find_estimate(self) -> PlanEstimate:
        data = self._data
        if self._logs is not None:
            with working("plan", progress=None) as on_progress:
                counts, seed = self._logs.counts, self._question.seed
                estimate = self._planner.cross_fitted(counts, seed, on_progress)
                warnings = self._logs.memory_warnings(make_team(self._planner.threads))
            return replace(estimate, warnings=tuple(warnings))
        value = self._fitted_value(self._choices)
        if data.practice is None:
            return PlanEstimate(value)
        difference = value - self._fitted_value(data.practice[None])
        return PlanEstimate(
            value, difference, None, () if data.settings is None else (_NOT_HELD_OUT,)
        )

    @cached_property
    def _law(self) -> PosteriorMean:
        return PosteriorMean(self._data, self._counts, PLAN_PRIOR, make_team(self._planner.threads))

    def _visits(self, policy: AnyArray) -> Floats:
        steps, discount = self._steps, self._planner.discount
        return self._law.chain.masses(policy, steps, discount, self._initial)[1]

    def _fitted_value(self, policy: AnyArray) -> float:
        """On the model, with any logs' counts. It flatters the plan."""
        data, planner = self._data, self._planner
        reward = planner.reward(data, self._counts)
        if data.dynamics.horizon is not None:
            probabilities = self._one_hot(policy) if policy.ndim == 2 else policy
            rollout = data.rollout(
                probabilities * ~data.terminal[:, None], self._initial, self._steps
            )
            team = make_team(planner.threads)
            return ForwardPass(data, rollout, reward.tables, planner.discount, team).value
        visits = self._visits(policy)
        rewards = self._law.expected_rewards(reward, visits > 0)
        if len(rewards) == 1:
            return float(visits @ rewards[0])
        values, _ = self._law.chain.values(policy, self._steps, planner.discount, rewards, None)
        return float(self._initial @ values[0])

    @cached_property
    def _rule(self) -> tuple[AnyArray, float]:
        """The better of the first step's choices and each state's commonest, and what it loses."""
        sign, first = self._planner.sign, self._choices[0]
        visits = self._visits(self._choices).reshape(len(first), -1)
        commonest = np.where(visits.max(axis=1) > 0, visits.argmax(axis=1), first)
        rules = [first, commonest]
        worths = [
            sign * self._fitted_value(np.broadcast_to(rule, self._choices.shape)) for rule in rules
        ]
        loss = sign * self._fitted_value(self._choices) - max(worths)
        return rules[int(np.argmax(worths))], loss

    @property
    def table_loss(self) -> float:
        return self._rule[1]

    @property
    def table(self) -> pd.DataFrame:
        data = self._data
        live = np.flatnonzero(~data.terminal)
        chosen = self._rule[0][live]
        columns: dict[str, AnyArray] = {}
        for space, indices in ((data.states, live), (data.actions, chosen)):
            if space.is_plain:
                columns[space.role] = space.column(indices)
            else:
                columns |= space.columns(indices)
        table = pd.DataFrame(columns)
        visits = logged_visits(data, self._counts)[live]
        if not visits.any():
            return table
        usual = visits.argmax(axis=1)
        actions = data.actions
        labels = actions.column(usual) if actions.is_plain else list(map(actions.text, usual))
        is_logged = pd.Series(visits.any(axis=1))
        table["logged_action"] = pd.Series(labels).convert_dtypes().where(is_logged)
        table["times_logged"] = pd.Series(visits[np.arange(len(live)), chosen]).convert_dtypes()
        return table

    def _rule_block(self) -> TableBlock | str:
        rows, caption = self.table, "The rule"
        if "times_logged" in rows:
            live = ~self._data.terminal
            visits = logged_visits(self._data, self._counts)[live]
            differs = (visits.argmax(axis=1) != self._rule[0][live]) & visits.any(axis=1)
            if not differs.any():
                return "The rule is always to take the action that the logs took most often."
            most_logged_first = np.argsort(-visits[differs].sum(axis=1), kind="stable")
            rows = rows[differs].iloc[most_logged_first]
            caption = f"The rule differs from the usual action in {len(rows):,} logged states"
        if len(rows) > _SHOWN_ROWS:
            caption += f", of which these {_SHOWN_ROWS} come first"
        return TableBlock(caption, rows.head(_SHOWN_ROWS).sort_index())

    def _chart(self) -> Chart:
        data = self._data
        logged = logged_visits(data, self._counts)
        uses = {"current practice": logged} if logged.any() else {}
        uses["the plan's rule"] = self._one_hot(self._rule[0]) * ~data.terminal[:, None]
        plots = []
        for title, by_pair in uses.items():
            image = pooled_cells(by_pair)
            shares = ratio(image, image.sum(axis=0), np.nan)
            heatmap = Heatmap(shares, "share of steps", (0, 1), is_log=False, blank="#ddd")
            plots.append(
                Plot([heatmap], space_scale(data.states), space_scale(data.actions), title)
            )
        height = 1.4 + 0.12 * min(len(data.actions), 12)
        return Chart(plots, "Grey states were never logged, or end the episode.", height=height)
