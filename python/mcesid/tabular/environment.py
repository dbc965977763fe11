"""A discrete model as a Gymnasium environment. Imported only where Gymnasium is installed."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np

from mcesid.base.arrays import Floats
from mcesid.base.errors import InputError
from mcesid.base.kernels import make_team
from mcesid.evaluation.environment import ModelEnvironment
from mcesid.specs.reward_tables import RewardTable, paid_on_ending
from mcesid.tabular.model_data import DiscreteData
from mcesid.tabular.policy_tables import at_step


class DiscreteEnvironment(ModelEnvironment[int]):
    """An observation is a position in `model.states`."""

    def __init__(
        self,
        data: DiscreteData,
        rewards: Sequence[RewardTable],
        sign: int,
        horizon: int,
        initial: Floats,
        render_mode: None = None,
    ) -> None:
        super().__init__(data.is_logged_action, sign, horizon, render_mode)
        self.observation_space = gymnasium.spaces.Discrete(len(data.states))  # type: ignore[assignment]
        self._data = data
        self._rewards = rewards
        self._initial = initial

    def _begin(self) -> bool:
        states, is_over = self._data.draw_starts(self._initial, 1, self.np_random)
        self._state = int(states[0])
        self._memory = self._data.dynamics.first_memory(states)
        return bool(is_over[0])

    def _take(self, action: int) -> tuple[float, bool, dict[str, Any]]:
        self._data.require_within_horizon(self._step + 1, "The episode")
        if 1 < len(self._rewards) <= self._step:
            raise InputError("The reward varies with time, and ends at the horizon. Call reset.")
        amount, outcome = self._move(action, at_step(self._rewards, self._step))
        names = self._data.outcomes
        info = {} if outcome is None or names is None else {"outcome": names[outcome]}
        return amount, outcome is not None, info

    def _observed(self) -> tuple[int, dict[str, Any]]:
        """A vector environment gives all labels the type of the first, so they must share one."""
        states = self._data.states
        label = states.label(self._state)
        kind = states.axes[0].values.dtype.kind
        if states.width == 1 and kind in "fO":
            label = float(label) if kind == "f" else str(label)
        return self._state, {"state": label}

    def _move(self, action: int, reward: RewardTable) -> tuple[float, int | None]:
        """What the step pays, and the outcome if the episode ends."""
        data, endings, rng = self._data, self._data.endings, self.np_random
        row = np.array([self._state * len(data.actions) + action])
        code = int(endings.draw_codes(row, rng)[0])
        if code:
            amounts = paid_on_ending(reward, row, len(data.actions))[0]
            return float(amounts[(code - 1) % len(amounts)]), code - 1
        reached, self._memory = data.dynamics.sample(
            self._step, row, self._memory, rng, make_team(1)
        )
        self._state = int(reached[0])
        amount = float(reward.at(row, reached)[0])
        if endings.draw_survival(row, reached, rng)[0]:
            return amount, None
        return amount, int(endings.draw_outcomes(reached, rng)[0])
