"""A better policy, a rule that a person can read, and what they are worth."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pandas as pd

from mcesid.base.arrays import Floats
from mcesid.base.errors import warn
from mcesid.base.wording import more_or_less, number
from mcesid.evaluation.forecast import horizon_facts
from mcesid.reports.charts import Chart
from mcesid.reports.sections import Fact, Presentable, Section, TableBlock
from mcesid.specs.descriptions import described, picklable
from mcesid.specs.question import PlanQuestion


@dataclass(frozen=True)
class PlanEstimate:
    """What a plan is worth. With a lower bound, it was cross-fitted on held-out episodes."""

    value: float
    difference: float | None = None
    lower_bound: float | None = None
    warnings: tuple[str, ...] = ()


class Plan(Presentable):
    """A policy that the logs support, and what it is worth. A model's `plan` makes one."""

    def __init__(self, question: PlanQuestion, steps: int) -> None:
        self._question = replace(
            question, reward=picklable(question.reward), allowed=picklable(question.allowed)
        )
        self._steps = steps

    @property
    @abstractmethod
    def policy(self) -> Floats:
        """Probabilities [horizon, S, A] of 0 or 1, which any `what_if` takes."""

    @property
    @abstractmethod
    def table(self) -> pd.DataFrame:
        """A rule that does not vary with time, with a row a state. `what_if` reads it back.

        Beside each state's `action` stand the `logged_action`, which was the commonest there, and
        the `times_logged` of the planned one.
        """

    @property
    @abstractmethod
    def table_loss(self) -> float:
        """What the table's rule loses against the time-varying policy, on the model and logs."""

    @abstractmethod
    def _find_estimate(self) -> PlanEstimate: ...

    @abstractmethod
    def _rule_block(self) -> TableBlock | str:
        """Where the rule departs from current practice."""

    @abstractmethod
    def _chart(self) -> Chart: ...

    @cached_property
    def _estimate(self) -> PlanEstimate:
        """The first use does the work, and gives the warnings."""
        estimate = self._find_estimate()
        if estimate.lower_bound is not None and estimate.lower_bound <= 0:
            unproven = (
                "A gain over current practice is not established: its lower bound is "
                f"{number(estimate.lower_bound)}. Keep current practice, or gather more logs."
            )
            estimate = replace(estimate, warnings=(unproven, *estimate.warnings))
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
    def warnings(self) -> list[str]:
        """Reasons to doubt the plan, among them a gain that is not established."""
        return list(self._estimate.warnings)

    def _facts(self) -> list[Fact]:
        source = "on the model" if self.lower_bound is None else "on held-out episodes"
        facts = horizon_facts(self._steps, self._question.discount)
        facts.append(("Value", f"{number(self.value)}, {source}"))
        if self.difference is not None:
            facts.append(("Difference", f"{number(self.difference)} from current practice"))
        if self.lower_bound is not None:
            noun = "saving" if self._question.minimise else "gain"
            verdict = "established" if self.lower_bound > 0 else "not established"
            bound = f"{number(self.lower_bound)} on the {noun}, which is {verdict}"
            facts.append(("Lower bound", bound))
        loss = number(self.table_loss) if self.table_loss > 0 else "nothing"
        return [*facts, ("The table", f"loses {loss} against the time-varying policy")]

    def _fields(self) -> dict[str, Any]:
        names = "value", "difference", "lower_bound", "table_loss", "table"
        fields = {name: getattr(self, name) for name in names}
        return fields | {"horizon": self._steps, "discount": self._question.discount}

    def _sections(self) -> list[Section]:
        title = f"Plan for the {'least cost' if self._question.minimise else 'most reward'}"
        return [Section(title, self._facts(), self.warnings, [self._rule_block()], self._fields)]

    def _page_sections(self) -> list[Section]:
        (section,) = self._sections()
        reward = self._question.reward
        source = "as learnt from the logs" if reward is None else described(reward)
        facts = [("Reward", source), *section.facts]
        return [replace(section, facts=facts, blocks=[self._chart(), *section.blocks])]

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
