"""A better policy, a rule that a person can read, and what they are worth."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from functools import cached_property
from pkgutil import resolve_name
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mcesid.base.arrays import AnyArray, Ints
from mcesid.base.errors import InputError, warn
from mcesid.base.files import PathLike
from mcesid.base.wording import more_or_less, number
from mcesid.evaluation.forecast import horizon_facts
from mcesid.evaluation.plan_record import BudgetUse, PlanBrief, PlanEstimate, RuleCost
from mcesid.formats import documents
from mcesid.formats.common import Document
from mcesid.reports.charts import Chart
from mcesid.reports.sections import Fact, Listing, Presentable, Section
from mcesid.spaces.labels import plain
from mcesid.spaces.space import Space
from mcesid.specs.given_rows import GivenRows, is_tabular

PLAN_TYPES = {
    "discrete plan": "tabular.planning.plan:DiscretePlan",
    "factored plan": "factored.planning.plan:FactoredPlan",
}
NEEDS_LOGS = (
    "A plan needs the logs that the model was fitted to, to know what to trust. Give them "
    "(--logs), or say caution=0 to trust the model everywhere."
)
NOT_HELD_OUT = (
    "This plan was not judged on held-out logs, so its value is the model's own and probably too "
    "good. Give logs."
)
NOTHING_PAID = (
    "Every logged reward is 0, so the logs show nothing to plan for. State the reward with "
    "reward= (--reward), or gather logs in which something is earned."
)
RULE_OVER_BUDGET = (
    "The rule uses more than the budget, which only a plan that varies with the step was found to "
    "meet. Give act a column 'step'."
)
_NO_HIDDEN_CAUSE = (
    "that nothing outside the columns drove both the logged actions and their results"
)
_LARGEST_REWARD = 1e15  # its square must fit in single precision


def require_moderate(largest_reward: float) -> None:
    if not largest_reward <= _LARGEST_REWARD:
        raise InputError(
            f"A step's reward is past the limit of {_LARGEST_REWARD:g} in size. Use larger units, "
            "and rule an action out with allowed= (--allowed) in place of a penalty."
        )


def _unproven(estimate: PlanEstimate) -> tuple[str, ...]:
    if estimate.lower_bound is None or estimate.lower_bound > 0:
        return ()
    is_over_budget = any(use.logged is not None and use.logged > use.limit for use in estimate.uses)
    advice = "Keep current practice, or gather more logs."
    if is_over_budget:
        advice = "Current practice uses more than the budget allows."
    return (
        "A gain over current practice is not established: its lower bound is "
        f"{number(estimate.lower_bound)}. {advice}",
    )


def _budget_fact(use: BudgetUse, of_rule: float) -> Fact:
    text = f"{number(use.limit)} an episode for {use.name!r}. On the model the plan uses "
    text += f"{number(use.planned)}, the rule {number(of_rule)}"
    if use.logged is not None:
        text += f", and current practice {number(use.logged)}"
    return "Budget", text


class Plan(Presentable):
    """A policy that the logs support, and what it is worth.

    A model's `plan` makes one, and `mcesid.load` opens one that was saved.
    """

    _kind: ClassVar[str]  # in a file

    def __init__(
        self, brief: PlanBrief, estimate: PlanEstimate | Callable[[], PlanEstimate]
    ) -> None:
        """An estimate that is still to be found is a function."""
        self._brief = brief
        self._found_or_finder = estimate

    @property
    @abstractmethod
    def policy(self) -> Any:
        """What `what_if` and `simulate` take, as they take the plan itself.

        For a discrete model it is probabilities `[horizon, S, A]` of 0 or 1.
        """

    @property
    @abstractmethod
    def table(self) -> pd.DataFrame:
        """The rule as a table, which `what_if` reads back.

        A discrete model's has a row a state. Beside each `action` stand the `logged_action`, which
        was the commonest there, and the `times_logged` of the planned one. A factored model's has
        a row of ranges for each branch of the rule.
        """

    @property
    @abstractmethod
    def _rule_text(self) -> str: ...

    @property
    @abstractmethod
    def _rule_cost(self) -> RuleCost: ...

    @property
    @abstractmethod
    def _actions(self) -> Space: ...

    @abstractmethod
    def _choices_for(self, rows: GivenRows) -> Ints:
        """Positions among the actions, with -1 where there is none to take."""

    def _labels_for(self, states: Any) -> Any:
        raise InputError(
            "act takes a mapping from columns to values, or a frame, and not "
            f"{type(states).__name__}."
        )

    @abstractmethod
    def _charts(self) -> list[Chart]: ...

    @abstractmethod
    def _document(self) -> Document:
        """The family's part of a file."""

    @classmethod
    @abstractmethod
    def _from_document(
        cls, document: Document, brief: PlanBrief, estimate: PlanEstimate, cost: RuleCost
    ) -> Self: ...

    @cached_property
    def _estimate(self) -> PlanEstimate:
        """The first use does the work, and gives the warnings."""
        if isinstance(self._found_or_finder, PlanEstimate):
            return self._found_or_finder
        estimate = self._found_or_finder()
        estimate = replace(estimate, warnings=(*_unproven(estimate), *estimate.warnings))
        self._found_or_finder = estimate
        for message in estimate.warnings:
            warn(message)
        return estimate

    @property
    def value(self) -> float:
        """The expected total on episodes held out from planning; with no logs, the model's."""
        return self._estimate.value

    @property
    def difference(self) -> float | None:
        """That value minus current practice's. None for a model that has no logging policy."""
        return self._estimate.difference

    @property
    def lower_bound(self) -> float | None:
        """A 95% lower bound on the gain over current practice; for costs, on the saving.

        None without logs.
        """
        return self._estimate.lower_bound

    @property
    def uses(self) -> dict[str, float]:
        """For each limit of the budget, the uses that an episode is expected to make."""
        return {use.name: use.planned for use in self._estimate.uses}

    @property
    def rule(self) -> str:
        """Text that a person can follow: ranges of states, or a small tree.

        It does not vary with time, and `table_loss` is its price.
        """
        if self._rule_cost.keeps_budget:
            return self._rule_text
        return f"{self._rule_text}\n{RULE_OVER_BUDGET}"

    @property
    def table_loss(self) -> float:
        """What the rule loses against the full plan, on the model."""
        return self._rule_cost.loss

    @property
    def warnings(self) -> list[str]:
        """Reasons to doubt the plan: a gain that is not established, and those of a forecast."""
        return list(self._estimate.warnings)

    def act(self, rows: "Mapping[str, Any] | pd.DataFrame | pd.Series[Any] | ArrayLike") -> Any:
        """The action to take in each row, in the logs' units.

        One row gives one action, a mapping of arrays gives an array, and a frame gives a Series.
        With several action columns, they give a mapping or a frame of those. A row has no action
        if a cell that is needed is empty, or if it is a terminal state of a discrete model.

        Args:
            rows: The observations, and any covariates that the plan reads. A column "step" counts
                the steps taken so far. Without it, or past the horizon, the plan acts as if no end
                were near. A discrete model's plan also takes the labels of states. One that reads
                earlier steps takes whole episodes, or columns such as "dose[-1]".
        """
        if not is_tabular(rows):
            return self._labels_for(rows)
        given, is_single = GivenRows.of(rows, self._brief.reading)
        columns = self._action_columns(given)
        actions: dict[str, Any] | pd.DataFrame = columns
        if is_single:
            actions = {name: plain(values[0]) for name, values in columns.items()}
        elif isinstance(rows, pd.DataFrame):
            actions = pd.DataFrame(columns, index=rows.index)
        return actions if len(columns) > 1 else actions[next(iter(columns))]

    def _action_columns(self, rows: GivenRows) -> dict[str, AnyArray]:
        choices = self._choices_for(rows)
        columns = self._actions.readings(choices.clip(min=0))
        if (choices >= 0).all():
            return columns
        return {
            name: np.where(choices >= 0, values.astype(object), np.array(None))
            for name, values in columns.items()
        }

    def save(self, path: PathLike) -> None:
        """Writes the plan to a file that `mcesid.load` opens. It needs no model to act.

        Args:
            path: Where to write it, by custom with the suffix `.mcesid`.
        """
        documents.write(self._whole_document(), path)

    def _whole_document(self) -> Document:
        shared = {"brief": self._brief.document(), "estimate": self._estimate.document()}
        shared |= self._rule_cost.document()
        return documents.with_header(self._kind, self._document() | shared, [])

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore_plan, (self._whole_document(),)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def _facts(self) -> list[Fact]:
        source = "on the model" if self.lower_bound is None else "on held-out episodes"
        facts = horizon_facts(self._brief.steps, self._brief.discount)
        facts.append(("Value", f"{number(self.value)}, {source}"))
        if self.difference is not None:
            facts.append(("Difference", f"{number(self.difference)} from current practice"))
        if self.lower_bound is not None:
            noun = "saving" if self._brief.minimise else "gain"
            verdict = "established" if self.lower_bound > 0 else "not established"
            bound = f"{number(self.lower_bound)} on the {noun}, which is {verdict}"
            facts.append(("Lower bound", bound))
        facts += map(_budget_fact, self._estimate.uses, self._rule_cost.uses)
        loss = number(self.table_loss) if self.table_loss > 0 else "nothing"
        facts.append(("The rule", f"loses {loss} against the full plan"))
        if self.difference is not None:
            facts.append(("It assumes", f"no hidden cause: {_NO_HIDDEN_CAUSE}"))
        return facts

    def _fields(self) -> dict[str, Any]:
        names = "value", "difference", "lower_bound", "table_loss", "table", "rule"
        fields = {name: getattr(self, name) for name in names}
        uses = zip(self._estimate.uses, self._rule_cost.uses, strict=True)
        fields["budget"] = [asdict(use) | {"rule": of_rule} for use, of_rule in uses]
        return fields | {"horizon": self._brief.steps, "discount": self._brief.discount}

    def _sections(self) -> list[Section]:
        title = f"Plan for the {'least cost' if self._brief.minimise else 'most reward'}"
        rule = Listing("The rule", self.rule)
        return [Section(title, self._facts(), self.warnings, [rule], self._fields)]

    def _page_sections(self) -> list[Section]:
        (section,) = self._sections()
        facts = [("Reward", self._brief.reward), *section.facts]
        return [replace(section, facts=facts, blocks=[*section.blocks, *self._charts()])]

    def _answer(self) -> str:
        """The result in a sentence or two."""
        answer = f"The plan's expected total is {number(self.value)}"
        if self.difference is not None:
            answer += f", which is {more_or_less(self.difference)} than under current practice"
        if self.lower_bound is None:
            return answer + "."
        if self.lower_bound <= 0:
            return answer + ". A gain is not established."
        return (
            answer + f". It is better by at least {number(self.lower_bound)}, with 95% confidence."
        )


def _restore_plan(document: Document, title: str = "The pickle") -> Plan:
    """Pickles name this as a member of `mcesid` itself, so that it may move."""
    kind, content = documents.opened(document, title, PLAN_TYPES)
    plan_type: type[Plan] = resolve_name(f"mcesid.{PLAN_TYPES[kind]}")
    brief = PlanBrief.from_document(content["brief"])
    estimate = PlanEstimate.from_document(content["estimate"])
    cost = RuleCost.from_document(content, estimate.uses)
    return plan_type._from_document(content, brief, estimate, cost)


_restore_plan.__module__ = "mcesid"
