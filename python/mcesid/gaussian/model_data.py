"""Everything that a Gaussian model knows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mcesid.base.arrays import Floats
from mcesid.base.errors import InputError
from mcesid.base.pickling import Fields
from mcesid.gaussian.diagnostics import DECISIVE_P, Diagnostics
from mcesid.gaussian.high_order import HighOrderArx
from mcesid.gaussian.policy import LinearPolicy
from mcesid.gaussian.signals import Channels
from mcesid.gaussian.system import System
from mcesid.gaussian.uncertainty import Uncertainty
from mcesid.optimise.report import Report
from mcesid.specs.channels import as_series


@dataclass(frozen=True, eq=False)
class GaussianData(Fields):
    channels: Channels
    system: System
    initial_mean: Floats  # of the state
    initial_covariance: Floats
    report: Report
    policy: LinearPolicy  # the logging policy, or that of a program
    standard_errors: Floats | None = None  # laid out as the coefficients are
    diagnostics: Diagnostics | None = None
    entropy: float | None = None  # bits an episode
    reading: dict[str, Any] | None = None  # the keywords with which the logs were read
    uncertainty: Uncertainty | None = None
    high_order: HighOrderArx | None = None
    levels: Floats | None = None  # [3, channels]: the least, mean and greatest logged reading

    @property
    def mean_exogenous(self) -> Floats:
        """The logged means of the inputs and disturbances, or zeros if those are not known."""
        lags = self.system.lags
        return np.zeros(lags.inputs) if self.levels is None else self.levels[1, lags.outputs :]

    @property
    def is_identified(self) -> bool:
        return self.standard_errors is None or not np.isinf(self.standard_errors).any()

    @property
    def band_systems(self) -> list[tuple[System, Uncertainty]]:
        """The systems to draw coefficients around. A band spans the bands that they give."""
        systems = []
        if self.uncertainty is not None:
            systems.append((self.system, self.uncertainty))
        if self.high_order is not None:
            systems.append((self.high_order.system, self.high_order.uncertainty))
        return systems

    @property
    def band_warning(self) -> str | None:
        """Bands rest on white residuals: the high-order model's, or else this model's."""
        if self.uncertainty is None or self.diagnostics is None:
            return None
        if self.high_order is None:
            is_white = not self.diagnostics.rejects_whiteness(DECISIVE_P)
        else:
            is_white = self.high_order.is_white
        if is_white:
            return None
        return (
            "The residuals are far from white noise, so bands and intervals may miss the truth. "
            "Check the model on other logs."
        )

    def predict(self, past_observations: Any, past_actions: Any) -> Floats:
        """The mean of the next observation. With feedthrough, the last action is the next row's."""
        lags = self.system.lags
        needed = max(lags.past_actions, 1) + 1 if lags.feedthrough else lags.past_actions
        if needed:
            actions = as_series(past_actions, self.channels.exogenous, "past_actions")
        else:
            actions = np.zeros((1, lags.inputs))
        if len(actions) < needed:
            raise InputError(
                f"The model needs the last {needed} actions, not {len(actions)}. Give more, "
                "oldest first."
            )
        state = self.state(past_observations, actions[:-1])
        present_action = actions[-2] if lags.feedthrough else actions[-1]
        matrices = self.system.state_space()
        next_state = (
            matrices.transition @ state + matrices.input_matrix @ present_action + matrices.offset
        )
        return next_state[: lags.outputs] + matrices.direct @ actions[-1]

    def earlier_actions(self, past_observations: Any, past_actions: Any) -> Floats:
        """Those that `state` takes. As in `predict`, one in the last row is the present one."""
        if past_actions is None:
            return np.zeros((0, self.system.lags.inputs))
        observations = as_series(past_observations, self.channels.outputs, "past_observations")
        actions = as_series(past_actions, self.channels.exogenous, "past_actions")
        has_present = len(actions) == len(observations) and not self.system.lags.feedthrough
        return actions[:-1] if has_present else actions

    def state(self, past_observations: Any, actions: Floats) -> Floats:
        """From the observations up to now and the actions before now.

        With feedthrough the actions go up to now too.
        """
        lags = self.system.lags
        observations = as_series(past_observations, self.channels.outputs, "past_observations")
        direct_term = np.zeros(lags.outputs)
        if lags.feedthrough:
            if len(actions) != len(observations) or len(actions) == 0:
                raise InputError(
                    "With feedthrough an observation depends on its own row's action. Give an "
                    "action for each past observation, and to predict, the next row's too."
                )
            direct_term = self.system.plant().direct @ actions[-1]
            actions = actions[:-1]

        needed_observations = max(lags.na, 1)
        needed_actions = max(lags.past_actions - 1, 0)
        if len(observations) < needed_observations or len(actions) < needed_actions:
            raise InputError(
                f"The model needs the last {needed_observations} observations, and the "
                f"{needed_actions} actions before the present one, but has {len(observations)} and "
                f"{len(actions)}. Give more, oldest first."
            )
        state = np.concatenate(
            [observations[::-1][:needed_observations], actions[::-1][:needed_actions]], axis=None
        )
        state[: lags.outputs] -= direct_term
        return state
