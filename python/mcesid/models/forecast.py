"""Exact answers to what-if questions."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import pandas as pd

from mcesid.arrays import Floats, owners_of, read_only, totals
from mcesid.checks import require_memory
from mcesid.data.logs import label_column
from mcesid.data.rewards import PairwiseReward, Reward, SeparableReward
from mcesid.errors import InputError, warn
from mcesid.kernels import core, make_team
from mcesid.models.dynamics import Flow, Rollout
from mcesid.models.markov import MarkovDynamics
from mcesid.models.parts import Parts
from mcesid.solvers.progress import Tick

_ENTRIES_AT_ONCE = 1 << 21
_MOST_REWARD_EVALUATIONS = 10**9
# A forecast rests on a pair that it visits this often, or for this share of its steps.
_RELIED_ON_VISITS, _RELIED_ON_SHARE = 0.5, 0.05
_THIN_PAIR, _THIN_ACTION = 1, 3  # times logged


class Forecast:
    """What a model expects of a policy. `DiscreteModel.what_if` makes one."""

    def __init__(
        self,
        parts: Parts,
        rollout: Rollout,
        reward: Reward | None,
        discount: float,
        baseline: "Forecast | None",
        team: "core.Team",
        tick: Tick,
    ) -> None:
        self._parts, self._rollout, self._baseline, self._threads = (
            parts,
            rollout,
            baseline,
            team.threads,
        )
        self._visits = np.zeros((len(parts.states), len(parts.actions)))
        payoff = _payoff(parts, reward, team)
        needs_counts = isinstance(reward, PairwiseReward) and not isinstance(
            parts.dynamics, MarkovDynamics
        )
        value, alive = 0.0, rollout.initial * ~parts.terminal
        for step, flow in enumerate(parts.dynamics.flows(rollout, team, needs_counts)):
            tick("forecasting")
            value += discount**step * payoff(step, flow)
            self._visits += flow.mass
            alive = flow.alive
        self._value = None if reward is None else value
        self._unfinished = min(float(alive.sum()), 1.0)

    def __repr__(self) -> str:
        value = "" if self._value is None else f"value {self._value:.6g}, "
        return (
            f"<Forecast of {self._rollout.steps:,} steps: {value}unfinished {self._unfinished:.4g}>"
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

    @property
    def unfinished(self) -> float:
        """The probability of not having terminated by the horizon."""
        return self._unfinished

    @cached_property
    def occupancy(self) -> Floats:
        """[horizon + 1, S]. An episode that has ended stays where it ended, so rows sum to 1."""
        parts, rollout = self._parts, self._rollout
        shape = rollout.steps + 1, len(parts.states)
        require_memory(
            8 * shape[0] * shape[1], f"An occupancy of shape {shape}", "Shorten the horizon."
        )
        occupancy = np.empty(shape)
        occupancy[0], ended = rollout.initial, rollout.initial * parts.terminal
        for step, flow in enumerate(parts.dynamics.flows(rollout, make_team(self._threads)), 1):
            occupancy[step] = ended + flow.arrivals
            ended = ended + (flow.arrivals - flow.alive)
        return read_only(occupancy)

    @property
    def evidence(self) -> pd.DataFrame:
        """The pairs that the policy visits, with the fewest logged uses for each visit first."""
        parts = self._parts
        states, actions = np.nonzero(self._visits > 0)
        visits = self._visits[states, actions]
        logged = (
            np.zeros(len(visits)) if parts.logged is None else parts.logged.visits[states, actions]
        )
        table = pd.DataFrame(
            {
                "state": label_column(parts.states, states),
                "action": label_column(parts.actions, actions),
                "expected_visits": visits,
                "times_logged": logged,
            }
        )
        return table.iloc[np.argsort(-visits / (logged + 1), kind="stable")].reset_index(drop=True)

    def _warn_if_thin(self) -> None:
        parts, visits = self._parts, self._visits
        if parts.logged is None or not visits.any():
            return
        logged = parts.logged.visits
        least = min(_RELIED_ON_VISITS, _RELIED_ON_SHARE * visits.sum())
        rare_action = (logged.sum(axis=0) <= _THIN_ACTION) & (visits.sum(axis=0) >= least / 10)
        is_thin = ((logged <= _THIN_PAIR) & (visits >= least)) | (rare_action & (visits > 0))
        if not is_thin.any():
            return
        is_named = is_thin & rare_action if rare_action.any() else is_thin
        state, action = np.unravel_index(np.argmax(visits * is_named), visits.shape)
        warn(
            "The forecast rests on thin evidence: it expects action "
            f"{parts.actions.label(action)!r} "
            f"in state {parts.states.label(state)!r} {visits[state, action]:.2g} times an episode. "
            f"Times logged: {logged[state, action]:g} in that state, {logged[:, action].sum():g} "
            "in "
            "any. See forecast.evidence."
        )


def _payoff(parts: Parts, reward: Reward | None, team: "core.Team") -> Callable[[int, Flow], float]:
    """A step's expected reward."""
    dynamics = parts.dynamics
    if reward is None:
        return lambda step, flow: 0.0
    if isinstance(reward, SeparableReward):
        return lambda step, flow: float(
            np.vdot(flow.mass, reward.for_row) + flow.arrivals @ reward.on_arrival
        )
    support = dynamics.layout.support
    if not isinstance(dynamics, MarkovDynamics):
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
