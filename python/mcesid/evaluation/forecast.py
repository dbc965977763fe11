"""The answer to a what-if question, in every family."""

from abc import abstractmethod
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from numbers import Real
from typing import Any, Generic

import numpy as np
import pandas as pd

from mcesid.base.checks import number_in
from mcesid.base.errors import InputError, holding_warnings, listing, warn
from mcesid.base.progress import working
from mcesid.base.wording import counted, more_or_less, number
from mcesid.evaluation.curves import curves_chart, running_curves
from mcesid.evaluation.estimates import NO_TOTAL, NORMAL_95, Estimates, Interval, Outlook
from mcesid.evaluation.sensitivity import MOST_GAMMA, Sensitivity
from mcesid.logs.read.keywords import as_list
from mcesid.reports.charts import Chart
from mcesid.reports.sections import Fact, Presentable, Section, TableBlock
from mcesid.spaces.labels import Label
from mcesid.specs.descriptions import Description, described

FORECAST_CAPTION = (
    "Where the system will be. Any bands show its own randomness, not uncertainty about the model."
)
_SHOWN_ENDINGS = 8
_SHOWN_EVIDENCE = 5
_JSON_EVIDENCE = 100


def as_endings(probabilities: dict[Label, float]) -> "pd.Series[float]":
    index = pd.Index(list(probabilities), name="outcome", tupleize_cols=False)
    return pd.Series(list(probabilities.values()), index, np.float64, "probability")


def horizon_facts(steps: int | None, discount: float) -> list[Fact]:
    weight = "none" if discount == 1 else f"each step counts {discount:g} times the one before"
    return [
        ("Horizon", "infinite" if steps is None else counted(steps, "step")),
        ("Discount", weight),
    ]


def _with_interval(value: float, interval: Interval | None) -> str:
    if interval is None:
        return number(value)
    return f"{number(value)} (95% interval {number(interval[0])} to {number(interval[1])})"


class Forecast(Presentable, Generic[Outlook]):
    """What a model expects of a policy. `what_if` makes one, and each family adds a few members."""

    _amount = "of the reward or cost"

    def __init__(self, estimates: Estimates[Outlook]) -> None:
        """Of the first policy. Any second one is its baseline."""
        self._estimates = estimates
        self._has_baseline = len(estimates.question.policies) > 1

    def __repr__(self) -> str:
        value = f": value {self.value:.6g}" if self._has_value else ""
        steps = "endless" if self._steps is None else f"{self._steps:,}"
        return f"<Forecast of {steps} steps{value}>"

    @property
    def _steps(self) -> int | None:
        return None if self._estimates.is_endless else self._estimates.steps

    @property
    def _has_value(self) -> bool:
        return self._estimates.values is not None

    @property
    def _outlook(self) -> Outlook:
        return self._estimates.outlooks[0]

    @property
    def _baseline_outlook(self) -> Outlook | None:
        return self._estimates.outlooks[1] if self._has_baseline else None

    @property
    def value(self) -> float:
        """The expected total discounted reward or cost, checked against any logs."""
        return float(self._estimates.required_values[0])

    @property
    def model_value(self) -> float:
        """The value under the model alone, which `marginal` and `endings` also describe."""
        model_values = self._estimates.model_values
        if model_values is None:
            raise InputError(NO_TOTAL)
        return float(model_values[0])

    @property
    def difference(self) -> float | None:
        """The value minus the baseline's, if there is a baseline."""
        if not self._has_baseline:
            return None
        return self.value - float(self._estimates.required_values[1])

    @property
    def interval(self) -> Interval | None:
        """The value's 95% interval, found when first read. None if no logs stand behind it."""
        intervals = self._estimates.intervals
        return None if intervals is None else intervals[0]

    @property
    def difference_interval(self) -> Interval | None:
        """The same for the difference, if there is a baseline."""
        intervals = self._estimates.intervals if self._has_baseline else None
        return None if intervals is None else intervals[1]

    @property
    def warnings(self) -> list[str]:
        """The reasons to doubt the answer, among them those that come with the interval."""
        with holding_warnings():
            _ = self._estimates.intervals
        return list(self._estimates.warnings)

    @cached_property
    def _curves(self) -> list[pd.DataFrame]:
        with working("curve", self._estimates.question.progress):
            return running_curves(self._estimates)

    @property
    def curve(self) -> pd.DataFrame:
        """The expected total so far, with a row a step. It is found when first read.

        Beside the `value` stand the `lower` and `upper` ends of its 95% interval. `logged` is what
        the logs' episodes had earned by then, allowing for those that were cut off.
        """
        return self._curves[0].copy()

    def sensitivity(self, gamma: float = 2.0) -> Sensitivity:
        """How far a hidden cause of both the action and its result could move the difference.

        It needs a baseline, and a discrete model that was fitted to logs.

        Args:
            gamma: The greatest factor by which that cause changes the odds between two actions.
        """
        gamma = number_in(gamma, "gamma", 1, MOST_GAMMA)
        if not self._has_baseline:
            raise InputError('The bounds are on a difference. Give baseline="logged" (--baseline).')
        self._estimates.require_repeatable()
        bounds: Sensitivity = self._estimates.sensitivity(gamma)
        for message in bounds.warnings:
            warn(message)
        return bounds

    def _ending_interval(self, ending: Label, probability: float) -> Interval:
        estimates = self._estimates
        asked, question = estimates.ending_question(ending), estimates.repeatable_question
        first_policy = dict([next(iter(question.policies.items()))])
        question = replace(question, policies=first_policy, contrasts=np.ones((1, 1)))
        answer = estimates.ask(replace(question, reward=asked.reward, discount=1.0))
        value = float(answer.required_values[0])
        reaches = np.subtract(np.asarray(answer.intervals)[0], value)
        below, above = np.sqrt(reaches**2 + NORMAL_95**2 * asked.variance)
        lower, upper = value + asked.at_once - below, value + asked.at_once + above
        return max(min(lower, probability), 0.0), min(max(upper, probability), 1.0)

    @cached_property
    def ending_intervals(self) -> pd.DataFrame | None:
        """The `lower` and `upper` ends of a 95% interval for each of `endings`.

        They are found when first read. None if no logs stand behind them.
        """
        endings = self.endings
        if len(endings) and not self._estimates.has_logs:
            return None
        if len(endings):
            self._estimates.require_repeatable()
        with working("ending_intervals", self._estimates.question.progress):
            rows = [self._ending_interval(*ending) for ending in endings.items()]
        return pd.DataFrame(rows, endings.index, ["lower", "upper"], np.float64)

    @property
    @abstractmethod
    def unfinished(self) -> float:
        """The probability of not having ended by the horizon."""

    @property
    @abstractmethod
    def endings(self) -> "pd.Series[float]":
        """The probability of each way of ending by the horizon. With `unfinished` they sum to 1."""

    @property
    @abstractmethod
    def evidence(self) -> pd.DataFrame:
        """What the policy does beside what the logs show, with the least supported first."""

    @abstractmethod
    def marginal(self, column: str | int = 0) -> pd.DataFrame:
        """The distribution of one observation column, with a row a step.

        Args:
            column: Its name or position.
        """

    @abstractmethod
    def _chart(self) -> Chart:
        """Where the system will be at each step."""

    def _further_facts(self) -> list[Fact]:
        return []

    def _further_fields(self) -> dict[str, Any]:
        return {}

    def _shown_evidence(self) -> pd.DataFrame:
        return self.evidence

    def _value_facts(self) -> list[Fact]:
        if not self._has_value:
            return [("Value", "none, since there is no reward")]
        facts = [("Value", _with_interval(self.value, self.interval))]
        if self.difference is not None:
            facts.append(("Baseline", number(self.value - self.difference)))
            facts.append(("Difference", _with_interval(self.difference, self.difference_interval)))
        if self._estimates.is_checked and self._estimates.model_values is not None:
            unchecked = f"{number(self.model_value)}, before the check against the logs"
            facts.append(("Model alone", unchecked))
        if self.interval is None:
            facts.append(("Interval", "none, since the model has no logs; give logs= (--logs)"))
        return facts

    def _ending_facts(self) -> list[Fact]:
        endings = self.endings.head(_SHOWN_ENDINGS)
        if endings.empty:
            return []
        shares = ", ".join(f"{name}: {probability:.2%}" for name, probability in endings.items())
        return [("Endings", shares), ("Unfinished", f"{self.unfinished:.2%} of episodes")]

    def _fields(self) -> dict[str, Any]:
        names = "value", "interval", "difference", "difference_interval"
        fields = {name: getattr(self, name) if self._has_value else None for name in names}
        model_values = self._estimates.model_values
        return fields | {
            "horizon": self._steps,
            "discount": self._estimates.question.discount,
            "model_value": None if model_values is None else model_values[0],
            "unfinished": self.unfinished,
            "endings": self.endings.reset_index(),
            "evidence": self.evidence.head(_JSON_EVIDENCE),
            **self._further_fields(),
        }

    def _sections(self) -> list[Section]:
        warnings = self.warnings
        facts = [
            *horizon_facts(self._steps, self._estimates.question.discount),
            *self._value_facts(),
            *self._ending_facts(),
            *self._further_facts(),
        ]
        title = f"Forecast: the value is the expected total {self._amount}"
        return [Section(title, facts, warnings, fields=self._fields)]

    def _evidence_section(self) -> Section:
        shown = self._shown_evidence().head(_SHOWN_EVIDENCE)
        return Section(blocks=[TableBlock("Thinnest evidence", shown)] if len(shown) else [])

    def _curve_chart(self) -> Chart:
        return curves_chart(dict(zip(("the policy", "the baseline"), self._curves, strict=False)))

    def _endings_block(self) -> TableBlock:
        table = pd.concat([self.endings, self.ending_intervals], axis=1)
        return TableBlock("Endings, with 95% intervals", table.reset_index())

    def _curve_section(self) -> Section:
        """What takes further forecasts to find."""
        blocks = {}
        if self._has_value and self._steps is not None:
            blocks["curve"] = TableBlock("The total so far", self.curve.reset_index())
        if len(self.endings) and self.ending_intervals is not None:
            blocks["ending_intervals"] = self._endings_block()
        fields = {name: block.frame for name, block in blocks.items()}
        return Section(blocks=list(blocks.values()), fields=lambda: fields)

    def _question_facts(self) -> list[Fact]:
        question = self._estimates.question
        until = question.scenario.until
        stated = {
            "Policy": question.policies["policy"],
            "Elsewhere": question.otherwise,
            "Compared with": question.policies.get("baseline"),
            "Reward": question.reward,
            "Until": until,
            "Given": question.scenario.given,
        }
        if isinstance(question.reward, Real):
            stated["Reward"] = Description(f"{question.reward} for each step")
        if np.isscalar(until) or isinstance(until, list):
            stated["Until"] = Description(listing(as_list(until)))
        return [(name, described(value)) for name, value in stated.items() if value is not None]

    def _further_blocks(self) -> list[Chart | TableBlock]:
        """Those that take further forecasts, which a pickled one cannot make."""
        blocks: list[Chart | TableBlock] = []
        with suppress(InputError):
            if 0 < len(self.endings) <= _SHOWN_ENDINGS and self.ending_intervals is not None:
                blocks.append(self._endings_block())
        with suppress(InputError):
            blocks.append(self._curve_chart())
        return blocks

    def _page_sections(self, gamma: float | None = None) -> list[Section]:
        (section,) = self._sections()
        facts = [*self._question_facts(), *section.facts]
        blocks = self._further_blocks() + ([] if self._steps is None else [self._chart()])
        sections = [replace(section, title="What if?", facts=facts, blocks=blocks)]
        sections.append(self._evidence_section())
        if gamma is not None:
            sections += self.sensitivity(gamma)._page_sections()
        elif self._estimates.has_cheap_bounds:
            with suppress(InputError), holding_warnings():
                sections += self.sensitivity()._page_sections()
        return sections

    def _answer(self) -> str:
        """The result in a sentence or two."""
        if not self._has_value:
            return "There is no reward to add up, so this page shows only where the system will be."
        total = _with_interval(self.value, self.interval)
        answer = f"Under this policy the expected total is {total}."
        if self.difference is None:
            return answer
        baseline = described(self._estimates.question.policies["baseline"])
        answer += f" That is {more_or_less(self.difference)} than under {baseline}"
        if self.difference_interval is not None:
            lower, upper = self.difference_interval
            answer += f"; the difference lies between {number(lower)} and {number(upper)}"
            if lower <= 0 <= upper:
                answer += ", so its sign is not established"
        return answer + "."
