"""The closed loop of a system and a controller: its exact moments, and its simulation."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mcesid.base.arrays import AnyArray, Floats
from mcesid.base.checks import require_memory
from mcesid.base.errors import InputError
from mcesid.gaussian.controllers import Controller
from mcesid.gaussian.loop_setup import LoopSetup
from mcesid.gaussian.model_data import GaussianData
from mcesid.gaussian.normal import square_root
from mcesid.gaussian.signals import Signals
from mcesid.gaussian.system import Plant, System

OVERFLOW = "The run overflows, since the loop is unstable. Shorten the horizon, or change the gain."
_ILL_POSED = (
    "The controller and the feedthrough form a loop within one step, which may have no single "
    "solution. Lower the controller's gain, or delay it by a step."
)
# For the Jacobi iteration that solves an algebraic loop under saturation.
_MAX_CONTRACTION_RATE = 0.9
_JACOBI_TOLERANCE = 1e-10


@dataclass(frozen=True)
class LoopMatrices:
    """A linear function of the loop's state, the policy's unit noise and the given signals.

    Those signals are the feedforward, the reference and the disturbances.
    """

    on_state: Floats
    on_noise: Floats
    on_signals: Floats


@dataclass(frozen=True)
class ClosedLoop:
    """A closed loop. Its state is the plant's and then the controller's, a column an episode.

    With feedthrough an action changes the error that it answers, which is an algebraic loop.
    """

    plant: Plant
    controller: Controller
    limits: Floats | None = None

    @cached_property
    def _return_difference(self) -> Floats:
        """I + D_controller D_plant."""
        inputs = len(self.controller.D)
        return np.eye(inputs) + self.controller.D @ self.plant.direct[..., :inputs]

    @cached_property
    def _inverse_return_difference(self) -> Floats:
        if (np.linalg.slogdet(self._return_difference).sign == 0).any():
            raise InputError(_ILL_POSED)
        return np.asarray(np.linalg.inv(self._return_difference), dtype=np.float64)

    @cached_property
    def _crosstalk(self) -> Floats:
        """How an input's saturation moves the others. It is NaN where the loop is ill-posed."""
        diagonal = np.diagonal(self._return_difference, axis1=-2, axis2=-1)[..., None]
        identity = np.eye(len(self.controller.D))
        return self._return_difference / np.where(diagonal > 0, diagonal, np.nan) - identity

    @cached_property
    def _jacobi_sweeps(self) -> int:
        """How many the crosstalk needs to settle. Among draws, the first is the fitted model."""
        crosstalk = self._crosstalk if self._crosstalk.ndim == 2 else self._crosstalk[0]
        if np.isnan(crosstalk).any():
            raise InputError(_ILL_POSED)
        if not crosstalk.any():
            return 0
        rate = np.abs(np.linalg.eigvals(np.abs(crosstalk))).max()
        if rate > _MAX_CONTRACTION_RATE:
            raise InputError(_ILL_POSED)
        if rate == 0:  # nilpotent, so each sweep settles another input
            return len(crosstalk)
        return math.ceil(math.log(_JACOBI_TOLERANCE) / math.log(rate))

    def _saturate(self, unlimited: Floats) -> tuple[Floats, Floats]:
        """What the controller commands once the limits have had their effect, and the action."""
        if self.limits is None:
            return unlimited, unlimited
        low, high = self.limits[..., None]
        command = unlimited
        for _ in range(self._jacobi_sweeps):
            command = unlimited - self._crosstalk @ (command.clip(low, high) - unlimited)
        return command, command.clip(low, high)

    def _next_controller_state(self, state: Floats, error: Floats, excess: Floats) -> Floats:
        """With anti-windup by conditional integration. `excess` is the command less the action."""
        controller = self.controller
        next_state = controller.A @ state + controller.B @ error
        integrals = np.s_[..., : len(controller.integrated_inputs), :]
        increments = (next_state - state)[integrals]
        is_winding_up = excess[..., controller.integrated_inputs, :] * increments > 0
        next_state[integrals] = np.where(is_winding_up, state[integrals], next_state[integrals])
        return next_state

    def step(
        self, state: Floats, feedforward: Floats, reference: Floats, disturbance: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """The observation, the action, and the next state without the plant's offset and noise."""
        controller = self.controller
        plant = self.plant
        inputs, outputs = controller.D.shape
        plant_state, controller_state = np.split(state, [controller.state_gain.shape[1]], axis=-2)

        observation_before_action = plant_state[..., :outputs, :] + plant.direct @ disturbance
        demand = (
            controller.state_gain @ plant_state
            + controller.C @ controller_state
            + controller.D @ (reference - observation_before_action)
            + feedforward
        )
        command, action = self._saturate(self._inverse_return_difference @ demand)
        observation = observation_before_action + plant.direct[..., :inputs] @ action

        exogenous = np.eye(len(disturbance), inputs) @ action + disturbance
        next_plant_state = plant.advance(plant_state, exogenous)
        next_controller_state = self._next_controller_state(
            controller_state, reference - observation, command - action
        )
        next_state = np.concatenate([next_plant_state, next_controller_state], axis=-2)
        return observation, action, next_state

    def matrices(self) -> tuple[LoopMatrices, LoopMatrices]:
        """What `step` does without limits: to [observation, action], and to the next state."""
        controller = self.controller
        inputs, outputs = controller.D.shape
        states = controller.state_gain.shape[1] + len(controller.A)
        disturbances = self.plant.direct.shape[1]
        # The step is linear, so its matrix is its response to the identity.
        ends = np.cumsum([states, inputs, inputs, outputs, disturbances])
        state, noise, feedforward, reference, disturbance = np.split(np.eye(ends[-1]), ends[:-1])
        observation, action, next_state = replace(self, limits=None).step(
            state, controller.noise_root @ noise + feedforward, reference, disturbance
        )
        row = np.vstack([observation, action])
        splits = [states, states + inputs]
        return LoopMatrices(*np.hsplit(row, splits)), LoopMatrices(*np.hsplit(next_state, splits))

    def poles(self) -> AnyArray:
        _, transition = self.matrices()
        return np.linalg.eigvals(transition.on_state)


def exact_moments(system: System, setup: LoopSetup) -> Iterator[tuple[Floats, Floats]]:
    """The mean and covariance of each row's [observation, action], by the Lyapunov recursion."""
    outputs = system.lags.outputs
    controller_states = len(setup.controller.A)
    mean = np.pad(setup.start.mean, (0, controller_states))
    covariance = np.pad(setup.start.covariance, (0, controller_states))
    given_signals = np.hstack([setup.feedforward, setup.reference, setup.disturbances])
    for step, signals in enumerate(given_signals):
        if step < len(system.coefficients):  # a new stage
            plant = system.plant(step)
            readout, transition = ClosedLoop(plant, setup.controller).matrices()
            readout_noise = readout.on_noise @ readout.on_noise.T
            process_noise = transition.on_noise @ transition.on_noise.T
            process_noise[:outputs, :outputs] += system.covariances[step]
        yield (
            readout.on_state @ mean + readout.on_signals @ signals,
            readout.on_state @ covariance @ readout.on_state.T + readout_noise,
        )
        mean = transition.on_state @ mean + transition.on_signals @ signals
        mean[:outputs] += plant.offset[:, 0]
        covariance = transition.on_state @ covariance @ transition.on_state.T + process_noise


def sampled_rows(
    system: System,
    setup: LoopSetup,
    episodes: int,
    seed: int,
    is_paired: bool = False,
    drawn: tuple[Floats, Floats] | None = None,
) -> Iterator[Floats]:
    """Each row's observation and action, [channels, episodes].

    Paired episodes have antithetic noise, so the mean is exact wherever no limit is reached.
    `drawn` holds coefficients and noise roots to use instead of the system's. They add a leading
    axis, with common random numbers along it.
    """
    rng = np.random.default_rng(seed)
    controller = setup.controller
    independent_episodes = episodes // 2 if is_paired else episodes

    def noise(root: Floats) -> Floats:
        normals = rng.standard_normal((independent_episodes, root.shape[-1])).T
        return root @ (np.hstack([normals, -normals]) if is_paired else normals)

    state = setup.start.mean[:, None] + noise(square_root(setup.start.covariance))
    state = np.vstack([state, np.zeros((len(controller.A), episodes))])
    if drawn is not None:
        coefficients, noise_root = drawn
        state = np.broadcast_to(state, (len(coefficients), *state.shape))
    for step in range(setup.steps + 1):
        if step < len(system.coefficients):  # a new stage
            if drawn is None:
                coefficients = system.coefficients[step]
                noise_root = square_root(system.covariances[step])
            loop = ClosedLoop(Plant.of(system.lags, coefficients), controller, setup.limits)
        observation, action, state = loop.step(
            state,
            setup.feedforward[step, :, None] + noise(controller.noise_root),
            setup.reference[step, :, None],
            setup.disturbances[step, :, None],
        )
        yield np.concatenate([observation, action], axis=-2)
        state[..., : system.lags.outputs, :] += loop.plant.offset + noise(noise_root)


def simulate(data: GaussianData, setup: LoopSetup, episodes: int, seed: int) -> Signals:
    rows = setup.steps + 1
    channels = len(data.channels.names)
    require_memory(
        8 * episodes * (rows * (channels + 8) + 5 * len(setup.start.mean)),
        f"Simulating {episodes:,} episodes of {setup.steps:,} steps",
        "Simulate fewer at a time, or use what_if, which does not sample.",
    )
    values = np.empty((episodes, rows, channels))
    # The measured disturbances stay. The actions overwrite the loads.
    values[..., len(data.channels.outputs) :] = setup.disturbances
    with np.errstate(over="ignore", invalid="ignore"):
        for step, row in enumerate(sampled_rows(data.system, setup, episodes, seed)):
            values[:, step, : len(row)] = row.T
    if not np.isfinite(values).all():
        raise InputError(OVERFLOW)

    lengths = np.full(episodes, rows)
    weight = np.ones(episodes * rows)
    signals = Signals(data.channels, values.reshape(-1, channels), lengths, weight)
    if data.system.lags.feedthrough:
        return signals
    # The last action reaches no observation, so it does not count as logged.
    return replace(signals, imputed_rows=lengths.cumsum() - 1)
