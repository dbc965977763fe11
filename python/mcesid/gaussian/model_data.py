"""Everything that a Gaussian model knows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mcesid.base.arrays import Floats
from mcesid.base.errors import InputError, warn
from mcesid.base.pickling import Fields
from mcesid.gaussian.diagnostics import DECISIVE_P, Diagnostics
from mcesid.gaussian.history import History
from mcesid.gaussian.logged_controller import LoggedController
from mcesid.gaussian.policy import LinearPolicy
from mcesid.gaussian.signals import Channels, Signals
from mcesid.gaussian.spikes import spike_warnings, without_spikes
from mcesid.gaussian.system import System
from mcesid.gaussian.uncertainty import UncertainSystem, Uncertainty
from mcesid.logs.episodes import Episodes
from mcesid.logs.segments import SamplingPeriod
from mcesid.optimise.report import Report
from mcesid.specs.channels import as_series


@dataclass(frozen=True, eq=False)
class GaussianData(Fields):
    channels: Channels
    system: System
    start: History  # how the logged runs began
    report: Report
    policy: LinearPolicy  # the logging policy, or that of a program
    standard_errors: Floats | None = None  # laid out as the coefficients are
    diagnostics: Diagnostics | None = None
    entropy: float | None = None  # bits an episode
    reading: dict[str, Any] | None = None  # the keywords with which the logs were read
    uncertainty: Uncertainty | None = None
    # A model that predicts better or nearly as well, whose bands this one's must hold.
    rival: UncertainSystem | None = None
    is_rival_white: bool = False
    logged_controller: LoggedController | None = None  # None if `policy` stands for it
    period: SamplingPeriod | None = None
    spikes: pd.DataFrame | None = None  # None if they are kept, in these logs and in any others
    levels: Floats | None = None  # [3, channels]: the least, mean and greatest logged reading

    @property
    def mean_exogenous(self) -> Floats:
        """The logged means of the inputs and disturbances, or zeros if those are not known."""
        lags = self.system.lags
        return np.zeros(lags.inputs) if self.levels is None else self.levels[1, lags.outputs :]

    @property
    def step_length(self) -> float:
        """In the period's units, or 1 if that is not known."""
        return 1.0 if self.period is None else self.period.length

    @property
    def is_identified(self) -> bool:
        return self.standard_errors is None or not np.isinf(self.standard_errors).any()

    @property
    def band_systems(self) -> list[UncertainSystem]:
        """The systems to draw coefficients around. A band spans the bands that they give."""
        if self.uncertainty is None:
            return []
        itself = UncertainSystem(self.system, self.uncertainty)
        return [itself] if self.rival is None else [itself, self.rival]

    @property
    def band_warning(self) -> str | None:
        """Bands rest on white residuals: this model's, or its rival's."""
        if self.uncertainty is None or self.diagnostics is None:
            return None
        is_white = self.is_rival_white or not self.diagnostics.rejects_whiteness(DECISIVE_P)
        if is_white:
            return None
        return (
            "The residuals are far from white noise, so bands and intervals may miss the truth. "
            "Check the model on other logs."
        )

    def signals_of(self, episodes: Episodes) -> Signals:
        """Other logs, taken as the fit took its own."""
        ours, theirs = self.period, episodes.period
        has_same_units = ours and theirs and ours.is_in_seconds == theirs.is_in_seconds
        if ours and theirs and has_same_units and not ours.is_close_to(theirs.length):
            raise InputError(
                f"The logs' sampling period is {theirs}, and the model's is {ours}. Resample the "
                "logs, or read them without step= if a row is one of the model's steps."
            )
        if self.spikes is None:
            return Signals.of(episodes).in_channels(self.channels)
        _, signals, spikes = without_spikes(episodes, self.system.lags.feedthrough)
        if not spikes.equals(self.spikes):
            for warning in spike_warnings(spikes):
                warn(warning)
        return signals.in_channels(self.channels)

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
        observations = as_series(past_observations, self.channels.outputs, "past_observations")
        state, _ = self.history(observations, actions[:-1]).state_of(self.system)
        present_action = actions[-2] if lags.feedthrough else actions[-1]
        matrices = self.system.realisation.state_space()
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

    def history(self, past_observations: Any, actions: Floats) -> History:
        """From the observations up to now and the actions before now.

        With feedthrough the actions go up to now too.
        """
        lags = self.system.lags
        observations = as_series(past_observations, self.channels.outputs, "past_observations")
        if lags.feedthrough and (len(actions) != len(observations) or len(actions) == 0):
            raise InputError(
                "With feedthrough an observation depends on its own row's action. Give an "
                "action for each past observation, and to predict, the next row's too."
            )
        needed_observations = max(lags.na, 1)
        needed_actions = max(lags.past_actions - 1, 0)
        earlier_actions = len(actions) - lags.feedthrough
        if len(observations) < needed_observations or earlier_actions < needed_actions:
            raise InputError(
                f"The model needs the last {needed_observations} observations, and the "
                f"{needed_actions} actions before the present one, but has {len(observations)} and "
                f"{earlier_actions}. Give more, oldest first."
            )
        if not lags.feedthrough:
            actions = np.vstack([actions, actions[-1] if len(actions) else self.mean_exogenous])
        rows = max(min(len(observations), len(actions)), lags.memory)
        parts = (History.known(part).last(rows).mean for part in (observations, actions))
        return History.known(np.hstack(list(parts)))
