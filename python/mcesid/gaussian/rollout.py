"""What a run is given: its controller, its signals and its start."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from mcesid.base.arrays import Floats, shape_of
from mcesid.base.checks import as_floats, require_memory, whole_number
from mcesid.base.errors import InputError, listing
from mcesid.gaussian.controllers import PID, Controller
from mcesid.gaussian.diagnostics import CERTAIN
from mcesid.gaussian.model_data import GaussianData, as_series
from mcesid.gaussian.policy import LinearPolicy, as_vector, square_root
from mcesid.gaussian.system import state_layout
from mcesid.specs.channels import in_channel_order


@dataclass(frozen=True)
class Start:
    mean: Floats
    covariance: Floats
    drivers: Floats  # those in force before it
    is_drifting: bool = False  # it was to be a rest, and no input holds it


@dataclass(frozen=True)
class Rollout:
    """Each series has a row for each observation, so one more than there are steps."""

    controller: Controller
    offsets: Floats  # added to the controller's action
    reference: Floats
    pushes: Floats  # loads added to the inputs, and then the measured disturbances
    limits: Floats | None  # [2, inputs]
    start: Start

    @property
    def steps(self) -> int:
        return len(self.offsets) - 1

    def for_high_order(self, history: Floats, places: list[int]) -> "Rollout":
        """For the state history @ [this state, 1], which holds this one at `places`."""
        on_state, start = np.zeros((len(self.controller.D), len(history))), self.start
        on_state[:, places], weights = self.controller.on_state, history[:, :-1]
        start = replace(
            start,
            mean=weights @ start.mean + history[:, -1],
            covariance=weights @ start.covariance @ weights.T,
        )
        return replace(self, start=start, controller=replace(self.controller, on_state=on_state))


def _rest(data: GaussianData, held: Floats, usual: Floats) -> Start:
    """The observation has been held, and so has the input that holds it.

    Of several such inputs it is the nearest to the logged mean, and of none the nearest miss.
    """
    system, n, m = data.system, len(held), len(data.channels.inputs)
    lags, drivers, packed = system.lags, usual.copy(), system.coefficients[0]
    if not held.any() and not packed[:, -1].any():
        drivers[:m] = 0.0  # a model of deviations rests at its origin
    sums = packed[:, :-1] @ np.eye(n + lags.inputs)[lags.channel[: lags.regressors]]
    noise = square_root(system.covariances[0])
    scale = np.ones(m) if data.levels is None else np.ptp(data.levels[:, n : n + m], axis=0)
    gap = np.linalg.solve(noise, held - sums @ np.append(held, drivers) - packed[:, -1])
    effects = np.linalg.solve(noise, sums[:, n : n + m] * scale)
    change = np.linalg.lstsq(effects, gap)[0]
    drivers[:m] += scale * change
    state = np.append(held - system.plant().direct @ drivers, drivers)[state_layout(lags)[0]]
    state[n : n * lags.na] = np.tile(held, max(lags.na - 1, 0))
    is_drifting = (
        len(state) > n and m > 0 and chdtrc(n, ((gap - effects @ change) ** 2).sum()) < CERTAIN
    )
    return Start(state, np.zeros_like(data.initial_covariance), drivers, bool(is_drifting))


def _start(data: GaussianData, initial: Any, disturbances: dict[int, Floats]) -> Start:
    if initial is None:
        return Start(data.initial_mean, data.initial_covariance, data.usual_drivers)
    if isinstance(initial, tuple) and len(initial) == 2 and shape_of(initial[0]):
        state, drivers = data.state(*initial), data.usual_drivers
        if initial[1] is not None:
            drivers = np.vstack(
                [drivers, as_series(initial[1], data.channels.drivers, "past_actions")]
            )[-1]
        return Start(state, np.zeros_like(data.initial_covariance), drivers)
    names, usual = data.channels.outputs, data.usual_drivers.copy()
    for place, signal in disturbances.items():
        if place >= len(data.channels.inputs) and signal.size:
            usual[place] = signal.flat[0]
    held = as_vector(in_channel_order(initial, names, "initial"), len(names), "initial")
    return _rest(data, held, usual)


def _signal(values: Any, names: Sequence[str], title: str) -> Floats:
    """A constant [channels], or a series [steps, channels]."""
    array = as_floats(in_channel_order(values, names, title), title)
    if array.ndim == 0 or array.shape == (len(names),):
        return as_vector(array, len(names), title)
    return as_series(array, names, title)


def _disturbances(data: GaussianData, given: Any) -> dict[int, Floats]:
    """Each one that is given, by its place among the drivers."""
    channels = data.channels
    if given is None:
        return {}
    if isinstance(given, Mapping | pd.DataFrame):
        if unknown := [name for name in given if name not in channels.drivers]:
            raise InputError(
                f"disturbance names {listing(unknown)}. Choose from {listing(channels.drivers)}."
            )
        return {
            channels.drivers.index(name): _signal(given[name], [str(name)], "disturbance")
            for name in given
        }
    if not channels.disturbances:
        raise InputError(
            "The model has no measured disturbance. Fit it to logs with covariates=, or give a "
            f"load on an input by name: disturbance={{name: sequence}}, for "
            f"{listing(channels.inputs)}."
        )
    signal = _signal(given, channels.disturbances, "disturbance")
    return {len(channels.inputs) + i: signal[..., [i]] for i in range(signal.shape[-1])}


def _limits(limits: Any, names: Sequence[str]) -> Floats:
    if isinstance(limits, np.ndarray):
        limits = limits.tolist()
    if not isinstance(limits, tuple | list) or len(limits) != 2:
        raise InputError("limits must be a pair (low, high). Give an infinity for no limit.")
    ends = [as_floats(in_channel_order(end, names, "limits"), "limits") for end in limits]
    if any(end.shape not in ((), (len(names),)) for end in ends) or not np.all(
        (ends[0] <= ends[1]) & (ends[0] < np.inf) & (ends[1] > -np.inf)
    ):
        raise InputError(
            "limits must have low <= high, each one number or one for each input. Give an "
            "infinity for no limit."
        )
    return np.array([np.broadcast_to(end, len(names)) for end in ends])


def _controller(data: GaussianData, policy: Any, start: Start) -> tuple[Controller, Floats]:
    """And the constant or series that is added to its action."""
    inputs = data.channels.inputs
    idle = Controller.idle(len(inputs), len(data.channels.outputs), len(start.mean))
    if isinstance(policy, str) and policy == "logged":
        policy = data.policy
    if isinstance(policy, LinearPolicy):
        policy = policy._for(data.channels)
        return idle.as_policy(policy), policy.offset
    if isinstance(policy, PID):
        return idle.as_pid(policy, data.channels), start.drivers[: len(inputs)]
    if hasattr(policy, "isdtime"):
        return idle.as_system(policy), start.drivers[: len(inputs)]
    if policy is None and not inputs:
        return idle, np.zeros(0)
    if policy is None or isinstance(policy, str) or callable(policy):
        raise InputError(
            "Give a policy: a sequence of inputs, 'logged', a gaussian.LinearPolicy, a "
            "gaussian.PID or a discrete python-control system."
        )
    return idle, as_series(policy, inputs, "The input sequence")


def _over(signal: Floats, steps: int, title: str) -> Floats:
    """A series that has no row for the last observation holds its last value."""
    if signal.ndim == 1:
        return np.tile(signal, (steps + 1, 1))
    if len(signal) < steps:
        raise InputError(
            f"{title} has {len(signal):,} steps, but {steps:,} are needed. Extend it, or shorten "
            "the horizon."
        )
    return np.vstack([signal, signal[-1:] if len(signal) else np.zeros(signal.shape[1])])[
        : steps + 1
    ]


def rollout_of(
    data: GaussianData,
    policy: Any,
    horizon: int | None,
    default_steps: int,
    initial: Any,
    reference: Any,
    disturbance: Any,
    limits: Any,
) -> Rollout:
    channels, given = data.channels, _disturbances(data, disturbance)
    start = _start(data, initial, given)
    controller, offsets = _controller(data, policy, start)
    target = _signal(reference, channels.outputs, "reference")
    lengths = [len(own) for own in (offsets, target, *given.values()) if own.ndim == 2]
    usual = min(lengths, default=data.system.horizon or default_steps)
    steps = usual if horizon is None else whole_number(horizon, "horizon", 0)
    data.system.require_within_horizon(steps, "The run")
    require_memory(
        48 * steps * len(channels.names) ** 2, f"A run of {steps:,} steps", "Shorten the horizon."
    )
    require_memory(
        64 * (len(start.mean) + len(controller.A)) ** 2, "The loop", "Use a smaller controller."
    )
    pushes = np.tile(start.drivers, (steps + 1, 1))
    pushes[:, : len(channels.inputs)] = 0.0
    for place, signal in given.items():
        pushes[:, [place]] = _over(signal, steps, "disturbance")
    return Rollout(
        controller,
        _over(offsets, steps, "The input sequence"),
        _over(target, steps, "reference"),
        pushes,
        None if limits is None else _limits(limits, channels.inputs),
        start,
    )
