"""Everything that a Gaussian model knows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mcesid.base.arrays import Floats
from mcesid.base.checks import as_floats, require_finite
from mcesid.base.errors import InputError
from mcesid.base.pickling import Fields
from mcesid.gaussian.diagnostics import CERTAIN, Diagnostics
from mcesid.gaussian.high_order import HighOrderArx
from mcesid.gaussian.policy import LinearPolicy
from mcesid.gaussian.signals import Channels
from mcesid.gaussian.system import System, state_layout
from mcesid.gaussian.uncertainty import Uncertainty
from mcesid.optimise.report import Report
from mcesid.specs.channels import in_channel_order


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
    uncertainty: Uncertainty | None = None
    high_order: HighOrderArx | None = None
    levels: Floats | None = None  # [3, channels]: the least, mean and greatest logged reading

    @property
    def usual_drivers(self) -> Floats:
        """The logged means, or zeros where those are not known."""
        lags = self.system.lags
        return np.zeros(lags.inputs) if self.levels is None else self.levels[1, lags.outputs :]

    @property
    def is_identified(self) -> bool:
        return self.standard_errors is None or not np.isinf(self.standard_errors).any()

    @property
    def doubts(self) -> list[tuple[System, Uncertainty]]:
        """A band spans those that each of these gives."""
        own = [] if self.uncertainty is None else [(self.system, self.uncertainty)]
        return own + (
            []
            if self.high_order is None
            else [(self.high_order.system, self.high_order.uncertainty)]
        )

    @property
    def band_caution(self) -> str | None:
        """Bands rest on white residuals: the model's own, or else the longer model's."""
        if self.uncertainty is None or self.diagnostics is None:
            return None
        is_white = not (self.diagnostics.p_values[0] < CERTAIN).any()
        if is_white if self.high_order is None else self.high_order.is_white:
            return None
        return (
            "The residuals are far from white noise, so bands and intervals may miss the truth. "
            "Check the model on other logs."
        )

    def predict(self, past_observations: Any, past_actions: Any) -> Floats:
        lags, form = self.system.lags, self.system.state_space()
        needed = max(lags.past_actions, lags.feedthrough) + lags.feedthrough
        actions = (
            as_series(past_actions, self.channels.drivers, "past_actions")
            if needed
            else np.zeros((1, lags.inputs))
        )
        if len(actions) < needed:
            raise InputError(
                f"The model needs the last {needed} actions, not {len(actions)}. Give more, "
                "oldest first."
            )
        state, present = self.state(past_observations, actions[:-1]), actions[-1 - lags.feedthrough]
        ahead = form.transition @ state + form.drive @ present + form.offset
        return ahead[: lags.outputs] + form.direct @ actions[-1]

    def state(self, past_observations: Any, past_actions: Any) -> Floats:
        """The stacked state, from the observations up to now and the actions before now."""
        lags = self.system.lags
        channel, age = state_layout(lags)
        observations = as_series(past_observations, self.channels.outputs, "past_observations")
        actions = as_series(
            np.zeros((0, lags.inputs)) if past_actions is None else past_actions,
            self.channels.drivers,
            "past_actions",
        )
        direct = np.zeros(len(channel))
        if lags.feedthrough:
            if len(actions) != len(observations) or not len(actions):
                raise InputError(
                    "With feedthrough an observation depends on its own row's action. Give an "
                    "action for each past observation, and to predict, the next row's too."
                )
            direct[: lags.outputs], actions = self.system.plant().direct @ actions[-1], actions[:-1]
        needed = max(lags.na, 1), max(lags.past_actions - 1, 0)
        if len(observations) < needed[0] or len(actions) < needed[1]:
            raise InputError(
                f"The model needs the last {needed[0]} observations, and the {needed[1]} actions "
                f"before the present one, but has {len(observations)} and {len(actions)}. Give "
                "more, oldest first."
            )
        return -direct + np.array(
            [
                observations[-1 - t, c] if c < lags.outputs else actions[-t, c - lags.outputs]
                for c, t in zip(channel, age, strict=True)
            ]
        )
