"""Where a simulation starts: as the logs did, after a history or a log, or at rest."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtrc

from mcesid.base.arrays import Floats, shape_of
from mcesid.base.errors import InputError
from mcesid.gaussian.diagnostics import DECISIVE_P
from mcesid.gaussian.history import History
from mcesid.gaussian.model_data import GaussianData
from mcesid.gaussian.normal import as_vector, square_root
from mcesid.gaussian.system import System
from mcesid.logs.logs import Logs, episodes_of
from mcesid.specs.channels import in_channel_order


class SystemStart(NamedTuple):
    mean: Floats  # of the state
    root: Floats  # of its covariance
    exogenous: Floats  # the exogenous inputs in force before the start


@dataclass(frozen=True)
class Rest:
    """The outputs have been held at an observation, by a constant input."""

    observation: Floats
    nominal: Floats  # the exogenous inputs, of which only the actions may change to hold it
    scale: Floats  # of each action: its logged range

    def holding_inputs(self, system: System) -> tuple[Floats, Floats]:
        """For each stage, the exogenous inputs that hold it, and the chi-square of any drift left.

        It is minimum-norm least squares. Of several such inputs it takes the nearest to the
        nominal, and if there is none, the nearest miss.
        """
        lags, actions = system.lags, len(self.scale)
        # [stages, outputs, channels]: each channel's coefficients, summed over its lags.
        by_channel = np.eye(lags.outputs + lags.inputs)[lags.regressor_channel]
        static_weights = system.coefficients[..., :-1] @ by_channel
        drift = self.observation - static_weights @ np.append(self.observation, self.nominal)
        drift -= system.coefficients[..., -1]

        whitening = np.linalg.inv(square_root(system.covariances[0]))
        whitened_drift = whitening @ drift[..., None]
        effects = (
            whitening @ static_weights[..., lags.outputs : lags.outputs + actions] * self.scale
        )
        change = np.linalg.pinv(effects) @ whitened_drift
        exogenous = np.tile(self.nominal, (len(drift), 1))
        exogenous[:, :actions] += self.scale * change[..., 0]
        return exogenous, ((whitened_drift - effects @ change) ** 2).sum(axis=(1, 2))

    def starts(self, system: System) -> Iterator[SystemStart]:
        realisation, outputs = system.realisation, system.lags.outputs
        exogenous, _ = self.holding_inputs(system)
        rows = np.hstack([np.tile(self.observation, (len(exogenous), 1)), exogenous])
        states = np.zeros((len(rows), realisation.states))
        states[:, realisation.lag_entries] = rows[:, system.lags.state.regressor_channel]
        states[:, :outputs] -= (realisation.direct @ exogenous[..., None])[..., 0]
        return map(SystemStart, states, repeat(np.zeros((realisation.states, 0))), exogenous)


@dataclass(frozen=True)
class InitialState:
    history: History
    exogenous: Floats  # the exogenous inputs in force before the start
    rest: Rest | None = None
    is_drifting: bool = False  # it was to be a steady state, and no input holds it

    def starts(self, system: System) -> Iterator[SystemStart]:
        """For each stage. Every drawn system reads the same start in its own way."""
        if self.rest is not None:
            return self.rest.starts(system)
        has_holes = np.isnan(self.history.mean).any()
        if system.noise_filter or system.lags.feedthrough or has_holes:
            states = (self.history.state_of(system, stage) for stage in range(system.stages))
        else:
            states = (state for state in repeat(self.history.state_of(system)))
        return (SystemStart(*state, self.exogenous) for state in states)


def initial_state(
    data: GaussianData, initial: Any, disturbances: dict[int, Floats]
) -> InitialState:
    """`initial` is as in `what_if`. `disturbances` are keyed by index among exogenous inputs."""
    if initial is None:
        return InitialState(data.start, data.mean_exogenous)
    if isinstance(initial, Logs):
        return _after_logs(data, initial)
    if isinstance(initial, tuple) and len(initial) == 2 and shape_of(initial[0]):
        actions = data.earlier_actions(*initial)
        exogenous = actions[-1] if len(actions) else data.mean_exogenous
        return InitialState(data.history(initial[0], actions), exogenous)

    exogenous = data.mean_exogenous.copy()
    for index, signal in disturbances.items():
        is_measured = index >= len(data.channels.inputs)
        if is_measured and signal.size:
            exogenous[index] = signal.flat[0]
    names = data.channels.outputs
    observation = as_vector(in_channel_order(initial, names, "initial"), len(names), "initial")
    return _at_rest(data, observation, exogenous)


def _after_logs(data: GaussianData, logs: Logs) -> InitialState:
    """Their last row is the present one, whose action the policy replaces."""
    if logs.n_episodes > 1:
        raise InputError(
            f"initial has {logs.n_episodes:,} episodes, and a forecast goes on from the end of "
            "one. Choose it with logs.select(episodes=...)."
        )
    signals = data.signals_of(episodes_of(logs))
    rows = signals.values[-signals.lengths[-1] :]
    outputs, lags = len(data.channels.outputs), data.system.lags
    if len(rows) < lags.memory or np.isnan(rows[:, :outputs]).all(axis=0).any():
        raise InputError(
            f"The model looks back {lags.memory} samples, and needs a reading of each output, but "
            f"initial ends with {len(rows)} rows together. Give logs that end with more."
        )
    exogenous = rows[-1, outputs:].copy()
    if not lags.feedthrough and len(rows) > 1:
        actions = len(data.channels.inputs)
        exogenous[:actions] = rows[-2, outputs : outputs + actions]
    return InitialState(History.known(rows), exogenous)


def _at_rest(data: GaussianData, observation: Floats, nominal: Floats) -> InitialState:
    system, actions = data.system, len(data.channels.inputs)
    outputs = system.lags.outputs
    if not observation.any() and not system.coefficients[0, :, -1].any():
        nominal[:actions] = 0.0  # a model of deviations rests at its origin
    rest = Rest(observation, nominal, np.ones(actions))
    if data.levels is not None:
        rest = replace(rest, scale=np.ptp(data.levels[:, outputs : outputs + actions], axis=0))
    exogenous, chi_squares = rest.holding_inputs(system)

    has_history = system.lags.memory > 1
    is_drifting = has_history and actions > 0 and chdtrc(outputs, chi_squares[0]) < DECISIVE_P
    history = History.known(np.append(observation, exogenous[0])[None])
    return InitialState(history, exogenous[0], rest, bool(is_drifting))
