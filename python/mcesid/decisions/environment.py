"""A discrete model as a Gymnasium environment. Imported only where Gymnasium is installed."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from mcesid.base.arrays import Floats
from mcesid.base.errors import InputError
from mcesid.base.kernels import make_team
from mcesid.specs.rewards import Reward
from mcesid.tabular.model_data import ModelData


class Environment(gymnasium.Env[int, int]):
    """Observations and actions are positions in `model.states` and `model.actions`."""

    def __init__(self, data: ModelData, reward: Reward, horizon: int, initial: Floats) -> None:
        self.observation_space = gymnasium.spaces.Discrete(len(data.states))  # type: ignore[assignment]
        self.action_space = gymnasium.spaces.Discrete(len(data.actions))  # type: ignore[assignment]
        self._data, self._reward, self._horizon, self._initial = data, reward, horizon, initial
        self._state: int | None = None

    @classmethod
    def specified(
        cls, data: ModelData, reward: Reward, horizon: int, initial: Floats
    ) -> "Environment":
        """With a spec, so that `gymnasium.make(env.spec)` gives another."""
        environment = cls(data, reward, horizon, initial)
        arguments = {"data": data, "reward": reward, "horizon": horizon, "initial": initial}
        environment.spec = EnvSpec(
            "mcesid/Model-v0", f"{__name__}:{cls.__name__}", kwargs=arguments
        )
        return environment

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self._state = int(self.np_random.choice(len(self._initial), p=self._initial))
        self._step, self._memory = 0, self._data.dynamics.first_memory(np.array([self._state]))
        self._has_ended = bool(self._data.terminal[self._state])
        return self._state, {"state": self._data.states.label(self._state)}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        data, reward = self._data, 0.0
        if self._state is None:
            raise gymnasium.error.ResetNeeded("Call reset before step.")
        if not self.action_space.contains(action):
            raise InputError(
                f"The action must be a position from 0 to {len(data.actions) - 1} in "
                f"model.actions, not {action!r}."
            )
        if not self._has_ended:
            data.require_within_horizon(self._step + 1, "The episode")
            row = np.array([self._state * len(data.actions) + int(action)])
            reached, self._memory = data.dynamics.sample(
                self._step, row, self._memory, self.np_random, make_team(1)
            )
            self._state, reward = int(reached[0]), float(self._reward.at(row, reached)[0])
            self._has_ended = bool(
                self.np_random.random() >= data.survival[action % len(data.survival), self._state]
            )
        self._step += 1
        is_cut_off = self._step >= self._horizon and not self._has_ended
        return (
            self._state,
            reward,
            self._has_ended,
            is_cut_off,
            {"state": data.states.label(self._state)},
        )
