"""What a closed-loop simulation is given: its controller, its signals and its initial state."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from mcesid.base.arrays import Floats
from mcesid.base.checks import as_floats, require_memory, whole_number
from mcesid.base.errors import InputError, listing
from mcesid.gaussian.controllers import PID, Controller
from mcesid.gaussian.initial_state import InitialState, initial_state
from mcesid.gaussian.model_data import GaussianData
from mcesid.gaussian.normal import as_vector
from mcesid.gaussian.policy import LinearPolicy, aligned_policy
from mcesid.gaussian.signals import Channels
from mcesid.gaussian.system import System
from mcesid.specs.channels import as_series, in_channel_order
from mcesid.specs.policies import is_logged


@dataclass(frozen=True)
class LoopSetup:
    """Each series has a row for each observation, so one more than there are steps."""

    system: System
    controller: Controller
    feedforward: Floats  # added to the controller's action
    reference: Floats
    disturbances: Floats  # loads added to the inputs, and then the measured disturbances
    limits: Floats | None  # [2, inputs]
    start: InitialState

    @property
    def steps(self) -> int:
        return len(self.feedforward) - 1

    def held_from(self, row: int, steps: int) -> "LoopSetup":
        """A run of so many steps, in which every signal stays as it is in that row."""
        rows = np.arange(steps + 1).clip(max=row)
        return replace(
            self,
            feedforward=self.feedforward[rows],
            reference=self.reference[rows],
            disturbances=self.disturbances[rows],
        )


def loop_setup(
    data: GaussianData,
    policy: Any,
    horizon: int | None,
    default_steps: int,
    initial: Any,
    reference: Any,
    disturbance: Any,
    limits: Any,
) -> LoopSetup:
    """From the arguments that `GaussianModel.what_if` explains."""
    channels = data.channels
    disturbances = _disturbances(channels, disturbance)
    start = initial_state(data, initial, disturbances)
    controller, feedforward = _controller(data, policy)
    reference = _signal(reference, channels.outputs, "reference")

    if horizon is None:
        signals = feedforward, reference, *disturbances.values()
        lengths = [len(signal) for signal in signals if signal.ndim == 2]
        steps = min(lengths, default=data.system.horizon or default_steps)
    else:
        steps = whole_number(horizon, "horizon", 0)
    data.system.require_within_horizon(steps, "The run")
    require_memory(
        48 * steps * len(channels.names) ** 2, f"A run of {steps:,} steps", "Shorten the horizon."
    )
    loop_states = data.system.realisation.states + len(controller.A)
    require_memory(64 * loop_states**2, "The loop", "Use a smaller controller.")

    # By default there is no load, and a measured disturbance stays as it was before the start.
    disturbance_rows = np.tile(start.exogenous, (steps + 1, 1))
    disturbance_rows[:, : len(channels.inputs)] = 0.0
    for index, signal in disturbances.items():
        disturbance_rows[:, [index]] = _for_each_row(signal, steps, "disturbance")
    return LoopSetup(
        data.system,
        controller,
        _for_each_row(feedforward, steps, "The input sequence"),
        _for_each_row(reference, steps, "reference"),
        disturbance_rows,
        None if limits is None else _limits(limits, channels.inputs),
        start,
    )


def _signal(values: Any, names: Sequence[str], argument: str) -> Floats:
    """A constant [channels], or a series [steps, channels]."""
    array = as_floats(in_channel_order(values, names, argument), argument)
    if array.ndim == 0 or array.shape == (len(names),):
        return as_vector(array, len(names), argument)
    return as_series(array, names, argument)


def _for_each_row(signal: Floats, steps: int, argument: str) -> Floats:
    """[steps + 1, channels]. A series with no row for the last observation holds its last value."""
    if signal.ndim == 1:
        return np.tile(signal, (steps + 1, 1))
    if len(signal) < steps:
        raise InputError(
            f"{argument} has {len(signal):,} steps, but {steps:,} are needed. Extend it, or "
            "shorten the horizon."
        )
    last_row = signal[-1] if len(signal) else np.zeros(signal.shape[1])
    return np.vstack([signal, last_row])[: steps + 1]


def _disturbances(channels: Channels, disturbance: Any) -> dict[int, Floats]:
    """The signals that are given, keyed by index among the exogenous inputs."""
    if disturbance is None:
        return {}
    if isinstance(disturbance, Mapping | pd.DataFrame):
        unknown = [name for name in disturbance if name not in channels.exogenous]
        if unknown:
            raise InputError(
                f"disturbance names {listing(unknown)}. Choose from {listing(channels.exogenous)}."
            )
        return {
            channels.exogenous.index(name): _signal(disturbance[name], [str(name)], "disturbance")
            for name in disturbance
        }
    if not channels.disturbances:
        raise InputError(
            "The model has no measured disturbance. Fit it to logs with covariates=, or give a "
            f"load on an input by name: disturbance={{name: sequence}}, for "
            f"{listing(channels.inputs)}."
        )
    signal = _signal(disturbance, channels.disturbances, "disturbance")
    first = len(channels.inputs)
    return {first + column: signal[..., [column]] for column in range(signal.shape[-1])}


def _limits(limits: Any, names: Sequence[str]) -> Floats:
    """[2, inputs]: the actuators' saturation limits."""
    if isinstance(limits, np.ndarray):
        limits = limits.tolist()
    if not isinstance(limits, tuple | list) or len(limits) != 2:
        raise InputError("limits must be a pair (low, high). Give an infinity for no limit.")
    low, high = (as_floats(in_channel_order(end, names, "limits"), "limits") for end in limits)
    are_shapes_valid = {low.shape, high.shape} <= {(), (len(names),)}
    if not are_shapes_valid or not np.all((low <= high) & (low < np.inf) & (high > -np.inf)):
        raise InputError(
            "limits must have low <= high, each one number or one for each input. Give an "
            "infinity for no limit."
        )
    return np.array([np.broadcast_to(low, len(names)), np.broadcast_to(high, len(names))])


def _controller(data: GaussianData, policy: Any) -> tuple[Controller, Floats]:
    """The controller, and the constant or series that is added to its action."""
    channels = data.channels
    open_loop = Controller.open_loop(channels, len(data.system.realisation.lag_entries))
    no_offset = np.zeros(len(channels.inputs))
    if is_logged(policy):
        if data.logged_controller is not None:
            return open_loop.with_logged(data.logged_controller), data.logged_controller.offset
        policy = data.policy
    if isinstance(policy, LinearPolicy):
        policy = aligned_policy(policy, channels)
        return open_loop.with_policy(policy), policy.offset
    if isinstance(policy, PID):
        return open_loop.with_pid(policy, channels), no_offset
    if hasattr(policy, "isdtime"):
        return open_loop.with_control_system(policy, data.period), no_offset
    if policy is None and not channels.inputs:
        return open_loop, no_offset
    if policy is None or isinstance(policy, str) or callable(policy):
        raise InputError(
            "Give a policy: a sequence of inputs, 'logged', a gaussian.LinearPolicy, a "
            "gaussian.PID or a discrete python-control system."
        )
    return open_loop, as_series(policy, channels.inputs, "The input sequence")
