"""Exact answers to what-if questions."""

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from mcesid.base.arrays import Floats, read_only, totals
from mcesid.base.checks import require_memory
from mcesid.base.errors import InputError
from mcesid.base.kernels import core, make_team
from mcesid.base.progress import Tick
from mcesid.decisions.evidence import evidence_table, thin_evidence
from mcesid.decisions.payoffs import expected_on_ending, payoff_of_moves
from mcesid.logs.runs import ENDED
from mcesid.optimise.report import aligned, number
from mcesid.spaces.labels import Label
from mcesid.specs.rewards import PairwiseReward, Reward
from mcesid.tabular.dynamics.protocol import Rollout, follow
from mcesid.tabular.model_data import ModelData


@dataclass(frozen=True)
class Check:
    """What the logs make of a question: of the value, and of any difference from the baseline."""

    values: list[float]
    intervals: list[tuple[float, float]]
    warnings: list[str]


class Forecast:
    """What a model expects of a policy. `DiscreteModel.what_if` makes one."""

    def __init__(
        self,
        data: ModelData,
        rollout: Rollout,
        reward: Reward | None,
        discount: float,
        baseline: "Forecast | None",
        team: "core.Team",
        tick: Tick,
    ) -> None:
        self._data, self._rollout, self._baseline, self._threads = (
            data,
            rollout,
            baseline,
            team.threads,
        )
        self._visits = np.zeros((len(data.states), len(data.actions)))
        payoff = payoff_of_moves(data, reward, team)
        needs_counts = isinstance(reward, PairwiseReward) and not data.dynamics.is_markov
        value, alive = 0.0, rollout.initial * ~data.terminal
        on_ending = (
            None if reward is None or data.endings is None else expected_on_ending(data, reward)
        )
        self._stopped = rollout.initial * data.terminal  # on arrival, by state
        for step, (mass, flow) in enumerate(follow(data.dynamics, rollout, team, needs_counts)):
            tick("forecasting")
            paid = payoff(step, flow) + (0.0 if on_ending is None else np.vdot(mass, on_ending))
            value += discount**step * float(paid)
            self._visits += mass
            self._stopped += flow.arrivals - flow.alive
            alive = flow.alive
        self._check: Check | None = None
        self._question: dict[str, str] = {}  # the policy and the reward, in words
        self._value = None if reward is None else value
        self._unfinished = min(float(alive.sum()), 1.0)

    def _with(self, check: Check | None, question: dict[str, str]) -> "Forecast":
        completed = copy.copy(self)
        completed._check, completed._question = check, question
        return completed

    def __repr__(self) -> str:
        value = f"value {self.value:.6g}, " if self._has_value else ""
        return (
            f"<Forecast of {self._rollout.steps:,} steps: {value}unfinished {self._unfinished:.4g}>"
        )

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

        lines = [("Steps", f"{self._rollout.steps:,}")]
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
        elif self._value is not None and self._data.settings is not None:
            lines.append(("Interval", "none; give logs= (--logs) to check the value and get one"))
        if self._data.outcomes is not None:
            shares = (f"{name}: {chance:.2%}" for name, chance in self.endings.head(8).items())
            lines.append(("Endings", ", ".join(shares)))
        if (self._data.survival < 1).any() or self._data.endings is not None:
            lines.append(("Unfinished", f"{self._unfinished:.2%} of episodes"))
        return lines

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
        """The value under the model alone, which `occupancy` and `endings` also describe."""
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
    def endings(self) -> "pd.Series[float]":
        """The probability of each way of ending by the horizon. With `unfinished` they sum to 1.

        The ways are the logs' outcomes, or else the terminal states, and "ended" for all others.
        """
        data, stopped = self._data, self._stopped.clip(min=0)
        chances: dict[Label, float] = {}
        if data.outcome_shares is None:
            chances = {data.states.label(s): stopped[s] for s in np.flatnonzero(data.terminal)}
            if (data.survival[:, ~data.terminal] < 1).any():
                chances[ENDED] = chances.get(ENDED, 0.0) + stopped[~data.terminal].sum()
        named = [] if data.outcome_shares is None else [stopped @ data.outcome_shares]
        if data.endings is not None:
            named.append(np.tensordot(self._visits, data.endings.chances, 2))
        for name, chance in zip(
            data.outcomes or [ENDED], np.sum(named, axis=0) if named else (), strict=False
        ):
            chances[name] = chances.get(name, 0.0) + chance
        index = pd.Index(list(chances), name="outcome", tupleize_cols=False)
        return pd.Series(list(chances.values()), index, np.float64, "probability")

    def _occupancies(self) -> Iterator[Floats]:
        data, rollout = self._data, self._rollout
        yield rollout.initial
        ended = rollout.initial * data.terminal
        for mass, flow in follow(data.dynamics, rollout, make_team(self._threads)):
            ended = ended + (mass - flow.mass).sum(axis=1)
            yield ended + flow.arrivals
            ended = ended + (flow.arrivals - flow.alive)

    def _stacked(self, rows: Iterator[Floats], width: int) -> Floats:
        shape = self._rollout.steps + 1, width
        require_memory(
            8 * math.prod(shape), f"An occupancy of shape {shape}", "Shorten the horizon."
        )
        return np.fromiter(rows, (np.float64, (width,)), shape[0])

    @cached_property
    def occupancy(self) -> Floats:
        """[horizon + 1, S]. An episode that has ended stays where it ended, so rows sum to 1."""
        return read_only(self._stacked(self._occupancies(), len(self._data.states)))

    def marginal(self, column: str | int = 0) -> pd.DataFrame:
        """The probability of each level of one column of the state, with a row a step.

        Args:
            column: Its name or position. Bins are headed by their edges, unless the logs were read
                with `bin_labels`.
        """
        states = self._data.states
        axis, levels = states.levels(states.axis_named(column))
        table = self._stacked(
            (totals(levels, own, len(axis)) for own in self._occupancies()), len(axis)
        )
        is_unlabelled = axis.edges is not None and axis.bin_labels is None
        labels = list(map(axis.text, range(len(axis))) if is_unlabelled else axis.labels)
        return pd.DataFrame(table, columns=pd.Index(labels, tupleize_cols=False)).rename_axis(
            "step"
        )

    @property
    def evidence(self) -> pd.DataFrame:
        """The pairs that the policy visits, with the fewest logged uses for each visit first."""
        return evidence_table(self._data, self._visits)

    @cached_property
    def warnings(self) -> list[str]:
        """Reasons to doubt the answer: thin evidence, and with logs rare events and memory too."""
        if self._check is not None:
            return list(self._check.warnings)
        if (logged := self._data.logged) is None:
            return []
        subjects = {"The forecast": self, "The baseline": self._baseline}
        return [
            message
            for subject, own in subjects.items()
            if own is not None
            for message in thin_evidence(self._data, logged.visits, own._visits, subject)
        ]
