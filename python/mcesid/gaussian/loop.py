"""Running a system under a controller: by its exact moments, or by sampling."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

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
_NO_SOLUTION = (
    "The controller and the feedthrough form a loop within one step, which may have no single "
    "solution. Lower the controller's gain, or delay it by a step."
)
_SLOWEST_RATE, _SETTLED = 0.9, 1e-10


@dataclass(frozen=True)
class Loop:
    """Its state is the plant's and then the controller's, with a column for each episode."""

    plant: Plant
    controller: Controller
    limits: Floats | None = None

    @cached_property
    def _coupling(self) -> Floats:
        """With feedthrough an action changes the error that it answers, within the step."""
        inputs = len(self.controller.D)
        return np.eye(inputs) + self.controller.D @ self.plant.direct[..., :inputs]

    @cached_property
    def _resolvent(self) -> Floats:
        if (np.linalg.slogdet(self._coupling)[0] == 0).any():
            raise InputError(_NO_SOLUTION)
        return np.asarray(np.linalg.inv(self._coupling), dtype=np.float64)

    @cached_property
    def _crosstalk(self) -> tuple[Floats, int]:
        """How one input's clipping moves the others, and the sweeps in which that settles."""
        own = np.diagonal(self._coupling, axis1=-2, axis2=-1)[..., None]
        crosstalk = self._coupling / np.where(own > 0, own, np.nan) - np.eye(own.shape[-2])
        model = crosstalk[(0,) * (crosstalk.ndim - 2)]  # which leads any draws
        rate = (
            np.inf
            if np.isnan(model).any()
            else np.abs(np.linalg.eigvals(np.abs(model))).max(initial=0)
        )
        if rate > _SLOWEST_RATE:
            raise InputError(_NO_SOLUTION)
        sweeps = math.ceil(math.log(_SETTLED) / math.log(rate)) if rate else len(model)
        return crosstalk, sweeps * bool(model.any())

    def _clipped(self, unlimited: Floats) -> tuple[Floats, Floats]:
        """What the controller asks for once the limits have had their effect, and what it gets."""
        if self.limits is None:
            return unlimited, unlimited
        (crosstalk, sweeps), wanted, ends = self._crosstalk, unlimited, self.limits[..., None]
        for _ in range(sweeps):
            wanted = unlimited - crosstalk @ (wanted.clip(*ends) - unlimited)
        return wanted, wanted.clip(*ends)

    def step(
        self, state: Floats, offset: Floats, reference: Floats, push: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """The observation, the action, and the next state without the plant's offset and noise."""
        own, plant, (m, n) = self.controller, self.plant, self.controller.D.shape
        x, c = np.split(state, [own.on_state.shape[1]], axis=-2)
        free = x[..., :n, :] + plant.direct @ push
        demand = own.on_state @ x + own.C @ c + own.D @ (reference - free) + offset
        wanted, action = self._clipped(self._resolvent @ demand)
        observation = free + plant.direct[..., :m] @ action
        memory, sums = (
            own.A @ c + own.B @ (reference - observation),
            np.s_[..., : len(own.integrated), :],
        )
        is_winding = (wanted - action)[..., own.integrated, :] * (memory - c)[sums] > 0
        memory[sums] = np.where(is_winding, c[sums], memory[sums])
        drivers = np.eye(len(push), m) @ action + push
        return observation, action, np.concatenate([plant.advance(x, drivers), memory], axis=-2)

    def matrices(self) -> tuple[list[Floats], list[Floats]]:
        """What `step` does without limits, for the observation with the action and the next state.

        Each is a map of the state, one of the policy's unit noise, and one of the given signals.
        """
        own, (n, drivers) = self.controller, self.plant.direct.shape
        size, m = own.on_state.shape[1] + len(own.A), len(own.D)
        cuts = np.cumsum([size, m, m, n])
        state, noise, offset, reference, push = np.split(np.eye(cuts[-1] + drivers), cuts)
        *shown, onward = replace(self, limits=None).step(
            state, own.noise_root @ noise + offset, reference, push
        )
        return np.hsplit(np.vstack(shown), cuts[:2]), np.hsplit(onward, cuts[:2])

    def poles(self) -> AnyArray:
        return np.linalg.eigvals(self.matrices()[1][0])


def exact_moments(system: System, rollout: Rollout) -> Iterator[tuple[Floats, Floats]]:
    """The mean and covariance of each row's observation and action together."""
    n, memory = system.lags.outputs, len(rollout.controller.A)
    mean, covariance = (
        np.pad(own, (0, memory)) for own in (rollout.start.mean, rollout.start.covariance)
    )
    for step, given in enumerate(np.hstack([rollout.offsets, rollout.reference, rollout.pushes])):
        if step < (system.horizon or 1):
            loop = Loop(system.plant(step), rollout.controller)
            (seen, seen_noise, seen_given), (onward, noise, driven) = loop.matrices()
            seen_noise, noise = seen_noise @ seen_noise.T, noise @ noise.T
            noise[:n, :n] += system.covariances[step]
        yield seen @ mean + seen_given @ given, seen @ covariance @ seen.T + seen_noise
        mean, covariance = onward @ mean + driven @ given, onward @ covariance @ onward.T + noise
        mean[:n] += loop.plant.offset[:, 0]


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
        offset, reference, push = (
            signal[step, :, None] for signal in (rollout.offsets, rollout.reference, rollout.pushes)
        )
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
