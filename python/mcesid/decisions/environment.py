"""A discrete model as a Gymnasium environment. Imported only where Gymnasium is installed."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from mcesid.base.arrays import Floats, draw
from mcesid.base.errors import InputError
from mcesid.base.kernels import make_team
from mcesid.specs.rewards import Reward, paid_on_ending
from mcesid.tabular.model_data import ModelData


class Environment(gymnasium.Env[int, int]):
    """Observations and actions are positions in `model.states` and `model.actions`."""

    def __init__(
        self,
        data: ModelData,
        reward: Reward,
        horizon: int,
        initial: Floats,
        render_mode: None = None,
    ) -> None:
        self.render_mode = render_mode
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
            "mcesid/Model-v0",
            f"{__name__}:{cls.__name__}",
            max_episode_steps=horizon or None,
            kwargs=arguments,
        )
        return environment

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self._state = int(self.np_random.choice(len(self._initial), p=self._initial))
        self._step, self._memory = 0, self._data.dynamics.first_memory(np.array([self._state]))
        self._has_ended = bool(self._data.terminal[self._state])
        return self._state, self._info()

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        data, reward, info = self._data, 0.0, {}
        if self._state is None:
            raise gymnasium.error.ResetNeeded("Call reset before step.")
        if not self.action_space.contains(action):
            raise InputError(
                f"The action must be a position from 0 to {len(data.actions) - 1} in "
                f"model.actions, not {action!r}."
            )
        if not self._has_ended:
            data.require_within_horizon(self._step + 1, "The episode")
            self._state, reward, outcome = self._taken(self._state, int(action))
            self._has_ended = outcome is not None
            if outcome is not None and data.outcomes is not None:
                info["outcome"] = data.outcomes[outcome]
        self._step += 1
        is_cut_off = self._step >= self._horizon and not self._has_ended
        return self._state, reward, self._has_ended, is_cut_off, self._info() | info

    def _info(self) -> dict[str, Any]:
        """A vector environment gives all labels the type of the first, so they must share one."""
        states = self._data.states
        label, kind = states.label(self._state), states.axes[0].values.dtype.kind
        if states.width == 1 and kind in "fO":
            label = float(label) if kind == "f" else str(label)
        return {"state": label}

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
