"""Models as Gymnasium environments. Imported only where Gymnasium is installed."""

from abc import abstractmethod
from typing import Any, Self, TypeVar

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from mcesid.base.arrays import Floats, draw
from mcesid.base.errors import InputError
from mcesid.base.kernels import make_team
from mcesid.specs.reward_tables import Reward, paid_on_ending
from mcesid.tabular.model_data import ModelData

Observation = TypeVar("Observation")


class ModelEnvironment(gymnasium.Env[Observation, int]):
    """Gymnasium's rules, for any family. An action is a position in `model.actions`."""

    def __init__(self, actions: int, horizon: int, render_mode: None) -> None:
        self.render_mode = render_mode
        self.action_space = gymnasium.spaces.Discrete(actions)  # type: ignore[assignment]
        self._actions, self._horizon, self._step = actions, horizon, 0
        self._has_ended: bool | None = None

    @classmethod
    def specified(cls, **arguments: Any) -> Self:
        """With a spec, so that `gymnasium.make(env.spec)` gives another."""
        environment = cls(**arguments)
        environment.spec = EnvSpec(
            "mcesid/Model-v0",
            f"{cls.__module__}:{cls.__name__}",
            max_episode_steps=environment._horizon or None,
            kwargs=arguments,
        )
        return environment

    @abstractmethod
    def _begin(self) -> bool:
        """Draws a start, and tells whether the episode is already over."""

    @abstractmethod
    def _take(self, action: int) -> tuple[float, bool, dict[str, Any]]:
        """The reward, whether the episode ends, and what to add to the info."""

    @abstractmethod
    def _observed(self) -> tuple[Observation, dict[str, Any]]:
        """With the info."""

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        self._step, self._has_ended = 0, self._begin()
        return self._observed()

    def step(self, action: int) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        if self._has_ended is None:
            raise gymnasium.error.ResetNeeded("Call reset before step.")
        if not self.action_space.contains(action):
            raise InputError(
                f"The action must be a position from 0 to {self._actions - 1} in "
                f"model.actions, not {action!r}."
            )
        reward, self._has_ended, added = (
            (0.0, True, {}) if self._has_ended else self._take(int(action))
        )
        self._step += 1
        is_cut_off = self._step >= self._horizon and not self._has_ended
        observation, info = self._observed()
        return observation, reward, self._has_ended, is_cut_off, info | added


class Environment(ModelEnvironment[int]):
    """An observation is a position in `model.states`."""

    def __init__(
        self,
        data: ModelData,
        reward: Reward,
        horizon: int,
        initial: Floats,
        render_mode: None = None,
    ) -> None:
        super().__init__(len(data.actions), horizon, render_mode)
        self.observation_space = gymnasium.spaces.Discrete(len(data.states))  # type: ignore[assignment]
        self._data, self._reward, self._initial = data, reward, initial

    def _begin(self) -> bool:
        self._state = int(self.np_random.choice(len(self._initial), p=self._initial))
        self._memory = self._data.dynamics.first_memory(np.array([self._state]))
        return bool(self._data.terminal[self._state])

    def _take(self, action: int) -> tuple[float, bool, dict[str, Any]]:
        self._data.require_within_horizon(self._step + 1, "The episode")
        self._state, reward, outcome = self._taken(self._state, action)
        names = self._data.outcomes
        info = {} if outcome is None or names is None else {"outcome": names[outcome]}
        return reward, outcome is not None, info

    def _observed(self) -> tuple[int, dict[str, Any]]:
        """A vector environment gives all labels the type of the first, so they must share one."""
        states = self._data.states
        label, kind = states.label(self._state), states.axes[0].values.dtype.kind
        if states.width == 1 and kind in "fO":
            label = float(label) if kind == "f" else str(label)
        return self._state, {"state": label}

    def _taken(self, state: int, action: int) -> tuple[int, float, int | None]:
        """The next state, the reward, and the outcome if the episode ends."""
        data, rng = self._data, self.np_random
        row = np.array([state * len(data.actions) + action])
        if data.endings is not None and (ending := int(draw(data.endings.by_class(row), rng)[0])):
            paid = paid_on_ending(self._reward, row, len(data.actions))[0]
            return state, float(paid[(ending - 1) % len(paid)]), ending - 1
        reached, self._memory = data.dynamics.sample(
            self._step, row, self._memory, rng, make_team(1)
        )
        outcome = None
        if rng.random() >= data.survival[action % len(data.survival), reached[0]]:
            outcome = (
                0
                if data.outcome_shares is None
                else int(draw(data.outcome_shares[reached], rng)[0])
            )
        return int(reached[0]), float(self._reward.at(row, reached)[0]), outcome
