"""Running a system under a controller: by its exact moments, or by sampling."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag

from mcesid.base.arrays import AnyArray, Floats
from mcesid.base.checks import require_memory
from mcesid.base.errors import InputError
from mcesid.gaussian.controllers import Controller
from mcesid.gaussian.model_data import GaussianData
from mcesid.gaussian.policy import square_root
from mcesid.gaussian.rollout import Rollout
from mcesid.gaussian.signals import Signals
from mcesid.gaussian.system import Plant, System

OVERFLOW = "The run overflows, since the loop is unstable. Shorten the horizon, or change the gain."


@dataclass(frozen=True)
class Loop:
    """Its state is the plant's and then the controller's, with a column for each episode."""

    plant: Plant
    controller: Controller
    limits: Floats | None = None

    @cached_property
    def _resolvent(self) -> Floats:
        """With feedthrough an action changes the error that it answers, within the step."""
        inputs = len(self.controller.D)
        coupling = np.eye(inputs) + self.controller.D @ self.plant.direct[..., :inputs]
        # Clipping solves the loop only where each input answers to itself alone.
        is_separate = np.array_equal(coupling, np.abs(coupling) * np.eye(inputs))
        if (np.linalg.det(coupling) == 0).any() or not (
            self.limits is None or is_separate or coupling.ndim > 2
        ):
            raise InputError(
                "The controller and the feedthrough form a loop within one step, which has no "
                "single solution here. Delay the controller by a step, or omit the limits."
            )
        return np.asarray(np.linalg.inv(coupling), dtype=np.float64)

    def step(
        self, state: Floats, offset: Floats, reference: Floats, push: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """The observation, the action, and the next state without the plant's offset and noise."""
        own, plant, (m, n) = self.controller, self.plant, self.controller.D.shape
        x, c = np.split(state, [own.on_state.shape[1]], axis=-2)
        free = x[..., :n, :] + plant.direct @ push
        wanted = self._resolvent @ (
            own.on_state @ x + own.C @ c + own.D @ (reference - free) + offset
        )
        action = wanted if self.limits is None else wanted.clip(*self.limits[..., None])
        observation = free + plant.direct[..., :m] @ action
        memory, sums = (
            own.A @ c + own.B @ (reference - observation),
            np.s_[..., : len(own.integrated), :],
        )
        is_winding = (wanted - action)[..., own.integrated, :] * (memory - c)[sums] > 0
        memory[sums] = np.where(is_winding, c[sums], memory[sums])
        drivers = np.eye(len(push), m) @ action + push
        return observation, action, np.concatenate([plant.advance(x, drivers), memory], axis=-2)

    def matrices(self) -> tuple[Floats, Floats, Floats]:
        """What `step` gives without limits, as maps of the state and then the policy's noise."""
        own, (n, drivers) = self.controller, self.plant.direct.shape
        size = own.on_state.shape[1] + len(own.A)
        state, noise = np.split(np.eye(size + len(own.D)), [size])
        return replace(self, limits=None).step(
            state, own.noise_root @ noise, np.zeros((n, 1)), np.zeros((drivers, 1))
        )

    def poles(self) -> AnyArray:
        onward = self.matrices()[2]
        return np.linalg.eigvals(onward[:, : len(onward)])


def _given(rollout: Rollout, step: int) -> list[Floats]:
    return [own[step, :, None] for own in (rollout.offsets, rollout.reference, rollout.pushes)]


def exact_moments(system: System, rollout: Rollout) -> Iterator[tuple[Floats, Floats]]:
    """The mean and covariance of each row's observation and action together."""
    n, memory, inputs = system.lags.outputs, len(rollout.controller.A), len(rollout.controller.D)
    mean = np.append(rollout.start.mean, np.zeros(memory))[:, None]
    # The controller's unit noise follows the state.
    covariance = block_diag(rollout.start.covariance, np.zeros((memory, memory)), np.eye(inputs))
    for step in range(rollout.steps + 1):
        if step < (system.horizon or 1):
            loop, noise = Loop(system.plant(step), rollout.controller), system.covariances[step]
            *shown, onward = loop.matrices()
            seen = np.vstack(shown)
        observation, action, mean = loop.step(mean, *_given(rollout, step))
        yield np.append(observation, action), seen @ covariance @ seen.T
        covariance[: len(mean), : len(mean)] = onward @ covariance @ onward.T
        mean[:n] += loop.plant.offset
        covariance[:n, :n] += noise


def sampled_rows(
    system: System,
    rollout: Rollout,
    episodes: int,
    seed: int,
    is_paired: bool = False,
    drawn: tuple[Floats, Floats] | None = None,
) -> Iterator[Floats]:
    """Each row's observation and action, [channels, episodes].

    Paired episodes have opposite noise, so the mean is exact wherever no limit is reached.
    `drawn` holds coefficients and noise roots to use instead. They add a leading axis, along which
    the random numbers are the same.
    """
    rng, n, own = np.random.default_rng(seed), system.lags.outputs, rollout.controller

    def noise(root: Floats) -> Floats:
        normals = rng.standard_normal((episodes // (1 + is_paired), root.shape[-1])).T
        return root @ (np.hstack([normals, -normals]) if is_paired else normals)

    state = rollout.start.mean[:, None] + noise(square_root(rollout.start.covariance))
    state = np.vstack([state, np.zeros((len(own.A), episodes))])
    if drawn is not None:
        state = np.broadcast_to(state, (len(drawn[0]), *state.shape))
    for step in range(rollout.steps + 1):
        if step < (system.horizon or 1):
            packed, root = drawn or (
                system.coefficients[step],
                square_root(system.covariances[step]),
            )
            loop = Loop(Plant.of(system.lags, packed), own, rollout.limits)
        offset, reference, push = _given(rollout, step)
        observation, action, state = loop.step(
            state, offset + noise(own.noise_root), reference, push
        )
        yield np.concatenate([observation, action], axis=-2)
        state[..., :n, :] += loop.plant.offset + noise(root)


def simulate(data: GaussianData, rollout: Rollout, episodes: int, seed: int) -> Signals:
    rows, width = rollout.steps + 1, len(data.channels.names)
    require_memory(
        8 * episodes * (rows * (width + 8) + 5 * len(rollout.start.mean)),
        f"Simulating {episodes:,} episodes of {rollout.steps:,} steps",
        "Simulate fewer at a time, or use what_if, which does not sample.",
    )
    values = np.empty((episodes, rows, width))
    values[..., len(data.channels.outputs) :] = rollout.pushes
    with np.errstate(over="ignore", invalid="ignore"):
        for step, row in enumerate(sampled_rows(data.system, rollout, episodes, seed)):
            values[:, step, : len(row)] = row.T
    if not np.isfinite(values).all():
        raise InputError(OVERFLOW)
    lengths = np.full(episodes, rows)
    # The last action matters only where it reaches the last observation.
    lasts = (lengths.cumsum() - 1)[: 0 if data.system.lags.feedthrough else None]
    return Signals(
        data.channels, values.reshape(-1, width), lengths, np.ones(episodes * rows), lasts
    )
