"""Exact answers to what-if questions."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import pandas as pd

from mcesid.base.arrays import Floats, owners_of, read_only, totals
from mcesid.base.checks import require_memory
from mcesid.base.errors import InputError
from mcesid.base.kernels import core, make_team
from mcesid.base.progress import Tick
from mcesid.decisions.evidence import evidence_table, thin_evidence
from mcesid.optimise.report import aligned, number
from mcesid.specs.rewards import PairwiseReward, Reward, SeparableReward
from mcesid.tabular.dynamics.protocol import Flow, Rollout
from mcesid.tabular.model_data import ModelData

_INTERVAL = 0.025, 0.975
_ENTRIES_AT_ONCE = 1 << 21
_MOST_REWARD_EVALUATIONS = 10**9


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
        payoff = _payoff(data, reward, team)
        needs_counts = isinstance(reward, PairwiseReward) and not data.dynamics.is_markov
        value, alive = 0.0, rollout.initial * ~data.terminal
        for step, flow in enumerate(data.dynamics.flows(rollout, team, needs_counts)):
            tick("forecasting")
            value += discount**step * payoff(step, flow)
            self._visits += flow.mass
            alive = flow.alive
        self._replicates: Floats | None = None  # of the value and the difference
        self._value = None if reward is None else value
        self._unfinished = min(float(alive.sum()), 1.0)

    def __repr__(self) -> str:
        value = "" if self._value is None else f"value {self._value:.6g}, "
        return (
            f"<Forecast of {self._rollout.steps:,} steps: {value}unfinished {self._unfinished:.4g}>"
        )

    @property
    def _has_value(self) -> bool:
        return self._value is not None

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
        if self._has_value and self._baseline is not None:
            lines.append(("Baseline", number(self._baseline.value)))
            lines.append(
                ("Difference", amount(self.value - self._baseline.value, self.difference_interval))
            )
        if (self._data.survival < 1).any():
            lines.append(("Unfinished", f"{self._unfinished:.2%} of episodes"))
        return lines

    def summary(self) -> str:
        return "\n".join(
            [
                "Forecast: the value is the expected total of the reward or cost",
                *aligned(self._lines()),
            ]
        )

    @property
    def value(self) -> float:
        """The expected total discounted reward."""
        if self._value is None:
            raise InputError(
                "There is no reward to add up. Pass reward= to what_if, or fit to logs that have "
                "a reward column."
            )
        return self._value

    @property
    def difference(self) -> float | None:
        """The value minus the baseline's, if there is a baseline."""
        return None if self._baseline is None else self.value - self._baseline.value

    def _interval(self, column: int) -> tuple[float, float] | None:
        if self._replicates is None:
            return None
        low, high = np.quantile(self._replicates[:, column], _INTERVAL, method="weibull")
        return float(low), float(high)

    @property
    def interval(self) -> tuple[float, float] | None:
        """The value's 95% interval, if a bootstrap was asked for."""
        return self._interval(0)

    @property
    def difference_interval(self) -> tuple[float, float] | None:
        return None if self._baseline is None else self._interval(1)

    @property
    def unfinished(self) -> float:
        """The probability of not having terminated by the horizon."""
        return self._unfinished

    @cached_property
    def occupancy(self) -> Floats:
        """[horizon + 1, S]. An episode that has ended stays where it ended, so rows sum to 1."""
        data, rollout = self._data, self._rollout
        shape = rollout.steps + 1, len(data.states)
        require_memory(
            8 * shape[0] * shape[1], f"An occupancy of shape {shape}", "Shorten the horizon."
        )
        occupancy = np.empty(shape)
        occupancy[0], ended = rollout.initial, rollout.initial * data.terminal
        for step, flow in enumerate(data.dynamics.flows(rollout, make_team(self._threads)), 1):
            occupancy[step] = ended + flow.arrivals
            ended = ended + (flow.arrivals - flow.alive)
        return read_only(occupancy)

    @property
    def evidence(self) -> pd.DataFrame:
        """The pairs that the policy visits, with the fewest logged uses for each visit first."""
        return evidence_table(self._data, self._visits)

    @cached_property
    def warnings(self) -> list[str]:
        """What the forecast, or its baseline, leans on that the logs hardly show."""
        own = thin_evidence(self._data, self._visits, "The forecast")
        return own + (
            []
            if self._baseline is None
            else thin_evidence(self._data, self._baseline._visits, "The baseline")
        )


def _payoff(
    data: ModelData, reward: Reward | None, team: "core.Team"
) -> Callable[[int, Flow], float]:
    """A step's expected reward."""
    dynamics = data.dynamics
    if reward is None:
        return lambda step, flow: 0.0
    if isinstance(reward, SeparableReward):
        return lambda step, flow: float(
            np.vdot(flow.mass, reward.for_row) + flow.arrivals @ reward.on_arrival
        )
    support = dynamics.layout.support
    if not dynamics.is_markov:
        by_entry = reward.at(*support.entries())
        return lambda step, flow: float(np.vdot(np.asarray(flow.counts), by_entry))
    if support.size > _MOST_REWARD_EVALUATIONS:
        raise InputError(
            f"A reward of both the state and the next state needs {support.size:,} evaluations, "
            f"past the limit of {_MOST_REWARD_EVALUATIONS:,}. Make it depend on the state and "
            "action or on the next state alone, or fit with a Lattice or a sparse support."
        )
    by_row = np.full(support.rows, np.nan)
    batch = max(_ENTRIES_AT_ONCE // int(support.lengths.max()), 1)

    def expected(step: int, flow: Flow) -> float:
        if dynamics.horizon is not None:
            by_row.fill(np.nan)
        mass = flow.mass.ravel()
        unknown = np.flatnonzero((mass > 0) & np.isnan(by_row))
        for first in range(0, len(unknown), batch):
            rows = unknown[first : first + batch]
            starts, next_states, chances = dynamics.rows(step, rows, team)
            owners = owners_of(np.diff(starts))
            by_row[rows] = totals(owners, chances * reward.at(rows[owners], next_states), len(rows))
        return float(mass[mass > 0] @ by_row[mass > 0])

    return expected
