"""The values of any number of policies, with intervals on their contrasts."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np
from scipy.special import stdtrit

from mcesid.base.arrays import Floats, Ints
from mcesid.base.errors import InputError, holding_warnings, warn
from mcesid.logs.groups import FEWEST_UNITS
from mcesid.logs.segments import Segments
from mcesid.spaces.labels import Label
from mcesid.specs.question import Question

NORMAL_95 = 1.96
THIN_COUNT = 10  # what was logged less often is thin evidence
RULE_OF_THREE = 3
# Thin evidence decides a forecast at this many steps an episode, or at this share of its steps.
DECISIVE_VISITS = 0.2
DECISIVE_SHARE = 0.05
FLATTERING_LOGS = (
    "This policy was planned on these logs, so they flatter it and its interval does not hold. Use "
    "plan.value and plan.lower_bound, which come from held-out episodes, or give other logs."
)
NO_TOTAL = (
    "There is no reward to add up. Pass reward= (--reward), or fit to logs that have a reward "
    "column."
)
NO_STEPS = "An infinite horizon has no figures by step. Give a finite one."
NO_END = (
    "The infinite horizon does not converge, since the logs never show an episode ending, or "
    "reaching what it runs until. Give a discount below 1, until= (--until), or a finite horizon."
)
_SAME = 1e-9
_FOUND_WHEN_READ = "intervals", "outlooks", "model_values"

Interval = tuple[float, float]
Outlook = TypeVar("Outlook")


def is_decisive(thin_visits: float, steps: float) -> bool:
    """Both are counted for one episode."""
    return thin_visits >= min(DECISIVE_VISITS, DECISIVE_SHARE * steps)


def hulls(intervals: Sequence[Interval], others: Sequence[Interval]) -> list[Interval]:
    """The least interval that holds each pair."""
    pairs = zip(intervals, others, strict=True)
    return [(min(first[0], second[0]), max(first[1], second[1])) for first, second in pairs]


def student_widening(units: int) -> float:
    """The factor on a variance that is estimated from so many units, for Student's t."""
    return float(stdtrit(units - 1, 0.975) / NORMAL_95) ** 2


def covariance_between(unit_sums: Floats) -> Floats:
    """Of totals over independent units, from [totals, units]. It is 0 if they are too few."""
    size, units = unit_sums.shape
    if units < FEWEST_UNITS:
        return np.zeros((size, size))
    return np.atleast_2d(np.cov(unit_sums)) * units * student_widening(units)


def variance_between(unit_sums: Floats) -> float:
    return float(covariance_between(unit_sums[None])[0, 0])


class LoggedPay(NamedTuple):
    """What each logged step paid. NaN is unknown."""

    step: Ints  # within its episode
    weight: Floats
    amount: Floats
    has_ended: Floats  # 1 if it ended its episode, and else 0
    live_share: float  # of the episodes, that took any step

    @classmethod
    def of(cls, logs: Segments, amounts: Floats) -> "LoggedPay | None":
        """None where the logs do not show the steps' places in their episodes."""
        if logs.is_aggregated or not logs.is_start_known:
            return None
        has_ended = logs.is_last_of(logs.terminated).astype(np.float64)
        ends_on_arrival = (logs.terminated & ~logs.is_open).any()
        is_unknown = logs.may_have_ended | (logs.is_open & ~logs.terminated & ends_on_arrival)
        has_ended[logs.is_last_of(is_unknown)] = np.nan
        firsts = logs.first_segments
        is_live = ~(logs.terminated & (logs.lengths == 0))[firsts]
        live_share = float(np.average(is_live, weights=logs.weight[firsts]))
        return cls(logs.step, logs.count, amounts, has_ended, live_share)


class EndingQuestion(NamedTuple):
    """The probability of one way of ending, as the value of a reward."""

    reward: Any
    at_once: float  # the probability of ending so before any step, which pays no reward
    variance: float  # that the value's interval leaves out


class Estimates(ABC, Generic[Outlook]):
    """A family's answer to a question. Each family has its own method for the intervals.

    Attributes:
        question: What was asked.
        steps: The horizon, unless it is endless.
        values: Of each policy, or None if there is no reward.
        has_logs: Whether any were at hand to check an answer against.
        is_checked: Whether the logs corrected those values.
        model_values: The same under the model alone.
        outlooks: What the model alone expects of each policy, step by step.
        warnings: Those that have been found so far.
    """

    values: Floats | None
    model_values: Floats | None
    outlooks: Sequence[Outlook]
    checked_horizons: ClassVar[int] = 4  # the most at which a curve's interval is found
    shortest_horizon = 1  # that the reward allows
    has_cheap_bounds = False  # on a hidden cause, which a page then shows without being asked to
    _evaluate: "Callable[[Question], Estimates[Outlook]] | None" = None

    def __init__(self, question: Question, steps: int) -> None:
        self.question = question
        self.steps = steps
        self.is_endless = question.scenario.is_endless
        self.has_logs = False
        self.is_checked = False
        self.warnings: list[str] = []

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the answers, and neither the logs nor the user's functions."""
        with holding_warnings():
            answers = {name: getattr(self, name) for name in _FOUND_WHEN_READ}
        public = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        return public | answers | {"question": self.question.for_the_record()}

    @abstractmethod
    def _find_intervals(self) -> list[Interval] | None:
        """One for each of the question's contrasts, or None if there can be none."""

    @cached_property
    def intervals(self) -> list[Interval] | None:
        """They are found when first read, so that a search over policies does not pay for them."""
        return None if self.values is None else self._find_intervals()

    @property
    def required_values(self) -> Floats:
        if self.values is None:
            raise InputError(NO_TOTAL)
        return self.values

    @abstractmethod
    def running_values(self) -> Floats:
        """[policies, steps + 1]: the total so far, under the model alone."""

    def logged_pay(self) -> LoggedPay | None:
        return None

    def sensitivity(self, gamma: float) -> Any:
        """The bounds on the first policy's difference from the second."""
        raise InputError(
            'Bounds on a hidden cause need a discrete model. Fit with family="discrete" '
            "(--family), and with bins= for any readings."
        )

    def ending_question(self, ending: Label) -> EndingQuestion:
        raise NotImplementedError

    def answer_with(self, evaluate: "Callable[[Question], Estimates[Outlook]]") -> None:
        """The model's way to answer further questions from the same logs."""
        self._evaluate = evaluate

    @property
    def repeatable_question(self) -> Question:
        """With whatever the family has worked out that no longer calls the user."""
        return replace(self.question, bootstrap=0, client=None)

    def _evaluator(self) -> "Callable[[Question], Estimates[Outlook]]":
        if self._evaluate is None:
            raise InputError("A pickled forecast keeps only what was read before. Ask again.")
        return self._evaluate

    def ask(self, question: Question) -> "Estimates[Outlook]":
        """A further question, whose warnings would only repeat this one's."""
        with holding_warnings():
            estimates = self._evaluator()(question)
            _ = estimates.intervals
        return estimates

    @property
    def _may_have_changed(self) -> bool:
        """Whether the repeatable question still has anything that the user can alter."""
        return True

    @cached_property
    def _is_repeatable(self) -> bool:
        evaluate = self._evaluator()
        if not self._may_have_changed:
            return True
        with holding_warnings():
            again = evaluate(self.repeatable_question)
        return bool(np.allclose(again.fingerprint(), self.fingerprint(), _SAME, 0))

    def fingerprint(self) -> Floats:
        """Figures that would change if the question came to mean something else."""
        return np.zeros(0) if self.model_values is None else self.model_values

    def require_repeatable(self) -> None:
        if not self._is_repeatable:
            raise InputError(
                "The policy or the reward has changed since this forecast was made, as a function "
                "does that reads a loop's variable. Read this straight after what_if."
            )

    def _warn(self, messages: Iterable[str]) -> None:
        for message in messages:
            if message not in self.warnings:
                self.warnings.append(message)
                warn(message)
