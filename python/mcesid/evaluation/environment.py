"""Models as Gymnasium environments. Imported only where Gymnasium is installed."""

from abc import abstractmethod
from typing import Any, Self, TypeVar

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from mcesid.base.arrays import Bools
from mcesid.base.errors import InputError

Observation = TypeVar("Observation")


class ModelEnvironment(gymnasium.Env[Observation, int]):
    """Gymnasium's rules, for any family. An action is a position in `model.actions`."""

    def __init__(self, is_logged: Bools, sign: int, horizon: int, render_mode: None) -> None:
        """`is_logged` has a value for each action, and `sign` is -1 if the reward is a cost."""
        actions = len(is_logged)
        self.render_mode = render_mode
        self.action_space = gymnasium.spaces.Discrete(actions)  # type: ignore[assignment]
        self._actions = actions
        self._is_logged = is_logged
        self._mask = {} if is_logged.all() else {"action_mask": is_logged.astype(np.int8)}
        self._sign = sign
        self._horizon = horizon
        self._step = 0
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
        self._step = 0
        self._has_ended = self._begin()
        observation, info = self._observed()
        return observation, info | self._mask

    def step(self, action: int) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        if self._has_ended is None:
            raise gymnasium.error.ResetNeeded("Call reset before step.")
        if not self.action_space.contains(action):
            raise InputError(
                f"The action must be a position from 0 to {self._actions - 1} in "
                f"model.actions, not {action!r}."
            )
        if not self._is_logged[action]:
            raise InputError(
                f"Action {action} was never logged, so its effect is unknown. Choose one that "
                'info["action_mask"] allows.'
            )
        reward = 0.0
        added: dict[str, Any] = {}
        if not self._has_ended:
            reward, self._has_ended, added = self._take(int(action))
        self._step += 1
        is_cut_off = self._step >= self._horizon and not self._has_ended
        observation, info = self._observed()
        return (
            observation,
            self._sign * reward,
            self._has_ended,
            is_cut_off,
            info | added | self._mask,
        )
