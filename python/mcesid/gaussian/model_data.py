"""Everything that a Gaussian model knows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mcesid.base.arrays import Floats
from mcesid.base.checks import as_floats, require_finite, require_memory, whole_number
from mcesid.base.errors import InputError
from mcesid.base.pickling import Fields
from mcesid.gaussian.diagnostics import Diagnostics
from mcesid.gaussian.policy import LinearPolicy, as_vector, checked_policy
from mcesid.gaussian.signals import Channels
from mcesid.gaussian.system import System, state_layout
from mcesid.optimise.report import Report
from mcesid.specs.channels import in_channel_order


@dataclass(frozen=True)
class Rollout:
    """a_t = gain @ o_t + offsets[t] + noise, from a Gaussian state."""

    policy: LinearPolicy
    offsets: Floats  # [steps, inputs]
    mean: Floats
    covariance: Floats


def as_series(values: Any, names: Sequence[str], name: str) -> Floats:
    series, channels = as_floats(in_channel_order(values, names, name), name), len(names)
    if series.ndim < 2 and (channels == 1 or series.size == channels):
        series = series.reshape(-1 if channels else 0, channels)
    if series.ndim != 2 or series.shape[1] != channels:
        raise InputError(
            f"{name} has shape {series.shape}; it must be (steps, {channels}), oldest first."
        )
    require_finite(series, name)
    return series


@dataclass(frozen=True, eq=False)
class GaussianData(Fields):
    channels: Channels
    system: System
    initial_mean: Floats  # of the stacked state
    initial_covariance: Floats
    report: Report
    policy: LinearPolicy  # the logs', or a program's own
    standard_errors: Floats | None = None  # laid out as the coefficients are
    diagnostics: Diagnostics | None = None
    entropy: float | None = None  # bits an episode
    reading: dict[str, Any] | None = None

    def state(self, past_observations: Any, past_actions: Any) -> Floats:
        """The stacked state, from the observations up to now and the actions before now."""
        lags = self.system.lags
        channel, age = state_layout(lags)
        observations = as_series(past_observations, self.channels.outputs, "past_observations")
        actions = as_series(
            np.zeros((0, lags.inputs)) if past_actions is None else past_actions,
            self.channels.inputs,
            "past_actions",
        )
        needed = max(lags.na, 1), max(lags.past_actions - 1, 0)
        if len(observations) < needed[0] or len(actions) < needed[1]:
            raise InputError(
                f"The model needs the last {needed[0]} observations, and the {needed[1]} actions "
                f"before the present one, but has {len(observations)} and {len(actions)}. Give "
                "more, oldest first."
            )
        return np.array(
            [
                observations[-1 - t, c] if c < lags.outputs else actions[-t, c - lags.outputs]
                for c, t in zip(channel, age, strict=True)
            ]
        )

    def rollout(
        self, policy: Any, horizon: int | None, initial: Any, default_steps: int
    ) -> Rollout:
        lags, inputs = self.system.lags, None
        if isinstance(policy, str) and policy == "logged":
            policy = self.policy
        elif policy is not None and not isinstance(policy, LinearPolicy):
            inputs = as_series(policy, self.channels.inputs, "The input sequence")
            policy, default_steps = LinearPolicy(np.zeros((lags.inputs, lags.outputs))), len(inputs)
        policy = checked_policy(policy, self.channels, "policy")
        usual = default_steps if inputs is not None else self.system.horizon or default_steps
        steps = usual if horizon is None else whole_number(horizon, "horizon", 0)
        self.system.require_within_horizon(steps, "The run")
        require_memory(
            24 * steps * len(self.channels.names) ** 2,
            f"A run of {steps:,} steps",
            "Shorten the horizon.",
        )
        if inputs is not None and len(inputs) < steps:
            raise InputError(
                f"The input sequence has {len(inputs):,} steps, but {steps:,} are needed. Extend "
                "it, or shorten the horizon."
            )
        offsets = np.tile(policy.offset, (steps, 1)) if inputs is None else inputs[:steps]
        if initial is None:
            return Rollout(policy, offsets, self.initial_mean, self.initial_covariance)
        if isinstance(initial, tuple) and len(initial) == 2 and np.ndim(initial[0]) > 0:
            mean = self.state(*initial)
        else:
            # At rest: the observation has been held, and so has the first action.
            held = as_vector(
                in_channel_order(initial, self.channels.outputs, "initial"), lags.outputs, "initial"
            )
            action = policy.gain @ held + (offsets[0] if steps else policy.offset)
            mean = np.append(held, action)[state_layout(lags)[0]]
        return Rollout(policy, offsets, mean, np.zeros_like(self.initial_covariance))
