"""Exact answers to what-if questions."""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pandas as pd

from mcesid.base.arrays import Floats, read_only, totals
from mcesid.base.checks import require_memory
from mcesid.base.kernels import core, make_team
from mcesid.base.progress import ProgressCallback
from mcesid.decisions.answer import NO_INTERVAL, Answer
from mcesid.decisions.evidence import evidence_table, thin_evidence
from mcesid.decisions.payoffs import expected_on_ending, payoff_of_moves
from mcesid.logs.segments import ENDED
from mcesid.spaces.labels import Label
from mcesid.specs.reward_tables import PairwiseReward, Reward
from mcesid.tabular.dynamics.protocol import Rollout, follow
from mcesid.tabular.model_data import ModelData


class Forecast(Answer):
    """What a model expects of a policy. `DiscreteModel.what_if` makes one."""

    _baseline: "Forecast | None"

    def __init__(
        self,
        data: ModelData,
        rollout: Rollout,
        reward: Reward | None,
        discount: float,
        baseline: "Forecast | None",
        team: "core.Team",
        on_progress: ProgressCallback,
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
            on_progress("forecasting")
            paid = payoff(step, flow) + (0.0 if on_ending is None else np.vdot(mass, on_ending))
            value += discount**step * float(paid)
            self._visits += mass
            self._stopped += flow.arrivals - flow.alive
            alive = flow.alive
        self._steps, self._check, self._question = rollout.steps, None, {}
        self._value = None if reward is None else value
        self._unfinished = min(float(alive.sum()), 1.0)

    def _notes(self) -> list[tuple[str, str]]:
        lines = []
        if self._check is None and self._value is not None and self._data.settings is not None:
            lines.append(NO_INTERVAL)
        if self._data.outcomes is not None:
            lines.append(self._endings_line())
        if (self._data.survival < 1).any() or self._data.endings is not None:
            lines.append(self._unfinished_line())
        return lines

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
