"""What exact and simulated forecasts share: a value, its check against the logs, and a summary."""

import copy
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Self

import pandas as pd

from mcesid.base.errors import InputError
from mcesid.base.wording import aligned, number

NO_INTERVAL = "Interval", "none; give logs= (--logs) to check the value and get one"


@dataclass(frozen=True)
class Check:
    """What the logs make of a question: of the value, and of any difference from the baseline."""

    values: list[float]
    intervals: list[tuple[float, float]]
    warnings: list[str]


class Answer(ABC):
    _steps: int
    _value: float | None
    _unfinished: float
    _baseline: "Answer | None"
    _check: Check | None
    _question: dict[str, str]  # the policy and the reward, in words

    def _with(self, check: Check | None, question: dict[str, str]) -> Self:
        completed = copy.copy(self)
        completed._check, completed._question = check, question
        return completed

    def __repr__(self) -> str:
        value = f"value {self.value:.6g}, " if self._has_value else ""
        return f"<Forecast of {self._steps:,} steps: {value}unfinished {self._unfinished:.4g}>"

    @property
    def _has_value(self) -> bool:
        return self._value is not None or self._check is not None

    def _lines(self) -> list[tuple[str, str]]:
        def amount(value: float, interval: tuple[float, float] | None) -> str:
            return number(value) + (
                ""
                if interval is None
                else " (95% interval {} to {})".format(*map(number, interval))
            )

        lines = [("Steps", f"{self._steps:,}")]
        lines.append(
            (
                "Value",
                amount(self.value, self.interval)
                if self._has_value
                else "none, since there is no reward",
            )
        )
        if self._has_value and (difference := self.difference) is not None:
            lines.append(("Baseline", number(self.value - difference)))
            lines.append(("Difference", amount(difference, self.difference_interval)))
        if self._check is not None and self._value is not None:
            lines.append(
                ("Model alone", f"{number(self._value)}, before the check against the logs")
            )
        return lines + self._notes()

    @abstractmethod
    def _notes(self) -> list[tuple[str, str]]:
        """The summary's last lines."""

    def _endings_line(self) -> tuple[str, str]:
        shares = (f"{name}: {chance:.2%}" for name, chance in self.endings.head(8).items())
        return "Endings", ", ".join(shares)

    def _unfinished_line(self) -> tuple[str, str]:
        return "Unfinished", f"{self._unfinished:.2%} of episodes"

    def summary(self) -> str:
        """The answer in a few lines."""
        return "\n".join(
            [
                "Forecast: the value is the expected total of the reward or cost",
                *aligned(self._lines()),
            ]
        )

    @property
    def value(self) -> float:
        """The expected total discounted reward, checked against the logs if they were given."""
        return self.model_value if self._check is None else self._check.values[0]

    @property
    def model_value(self) -> float:
        """The value under the model alone, which `marginal` and `endings` also describe."""
        if self._value is None:
            raise InputError(
                "There is no reward to add up. Pass reward= to what_if, or fit to logs that have "
                "a reward column."
            )
        return self._value

    @property
    def difference(self) -> float | None:
        """The value minus the baseline's, if there is a baseline."""
        if self._baseline is None:
            return None
        return self.value - self._baseline.value if self._check is None else self._check.values[1]

    @property
    def interval(self) -> tuple[float, float] | None:
        """The value's 95% interval, if logs were given."""
        return None if self._check is None else self._check.intervals[0]

    @property
    def difference_interval(self) -> tuple[float, float] | None:
        """The difference's 95% interval, if there are logs and a baseline."""
        return None if self._check is None or self._baseline is None else self._check.intervals[1]

    @property
    def unfinished(self) -> float:
        """The probability of not having terminated by the horizon."""
        return self._unfinished

    @property
    @abstractmethod
    def endings(self) -> "pd.Series[float]":
        """The probability of each way of ending by the horizon."""
