"""The values of any number of policies, with intervals on their contrasts."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, Generic, TypeVar

import numpy as np
from scipy.special import stdtrit

from mcesid.base.arrays import Floats
from mcesid.base.errors import holding_warnings, warn
from mcesid.logs.groups import FEWEST_UNITS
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
_FOUND_WHEN_READ = "intervals", "outlooks", "model_values"

Interval = tuple[float, float]
Outlook = TypeVar("Outlook")


def is_decisive(thin_visits: float, steps: float) -> bool:
    """Both are counted for one episode."""
    return thin_visits >= min(DECISIVE_VISITS, DECISIVE_SHARE * steps)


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


class Estimates(ABC, Generic[Outlook]):
    """A family's answer to a question. Each family has its own method for the intervals.

    Attributes:
        question: What was asked.
        steps: The horizon.
        values: Of each policy, or None if there is no reward.
        is_checked: Whether the logs corrected those values.
        model_values: The same under the model alone.
        outlooks: What the model alone expects of each policy, step by step.
        warnings: The reasons for doubt that have been found so far.
    """

    values: Floats | None
    model_values: Floats | None
    outlooks: Sequence[Outlook]

    def __init__(self, question: Question, steps: int) -> None:
        self.question = question
        self.steps = steps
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

    def _warn(self, messages: Iterable[str]) -> None:
        for message in messages:
            if message not in self.warnings:
                self.warnings.append(message)
                warn(message)
