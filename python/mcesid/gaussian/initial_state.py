"""Where a simulation starts: as the logs did, after a given history, or at rest."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import chdtrc

from mcesid.base.arrays import Floats, shape_of
from mcesid.gaussian.diagnostics import DECISIVE_P
from mcesid.gaussian.model_data import GaussianData
from mcesid.gaussian.normal import as_vector, square_root
from mcesid.gaussian.system import state_layout
from mcesid.specs.channels import in_channel_order


@dataclass(frozen=True)
class InitialState:
    mean: Floats
    covariance: Floats
    exogenous: Floats  # the exogenous inputs in force before the start
    is_drifting: bool = False  # it was to be a steady state, and no input holds it


def initial_state(
    data: GaussianData, initial: Any, disturbances: dict[int, Floats]
) -> InitialState:
    """`initial` is as in `what_if`. `disturbances` are keyed by index among exogenous inputs."""
    if initial is None:
        return InitialState(data.initial_mean, data.initial_covariance, data.mean_exogenous)
    if isinstance(initial, tuple) and len(initial) == 2 and shape_of(initial[0]):
        return _after_history(data, *initial)

    exogenous = data.mean_exogenous.copy()
    for index, signal in disturbances.items():
        is_measured = index >= len(data.channels.inputs)
        if is_measured and signal.size:
            exogenous[index] = signal.flat[0]
    names = data.channels.outputs
    observation = as_vector(in_channel_order(initial, names, "initial"), len(names), "initial")
    return _at_rest(data, observation, exogenous)


def _after_history(data: GaussianData, past_observations: Any, past_actions: Any) -> InitialState:
    actions = data.earlier_actions(past_observations, past_actions)
    exogenous = actions[-1] if len(actions) else data.mean_exogenous
    state = data.state(past_observations, actions)
    return InitialState(state, np.zeros_like(data.initial_covariance), exogenous)


def _at_rest(data: GaussianData, observation: Floats, nominal: Floats) -> InitialState:
    """The steady state in which the observation has been held, by a constant input."""
    system = data.system
    outputs = system.lags.outputs
    exogenous, chi_square = _holding_inputs(data, observation, nominal)

    channel, _ = state_layout(system.lags)
    state = np.append(observation, exogenous)[channel]
    state[:outputs] -= system.plant().direct @ exogenous

    has_history = len(state) > outputs
    is_drifting = has_history and data.channels.inputs and chdtrc(outputs, chi_square) < DECISIVE_P
    return InitialState(state, np.zeros_like(data.initial_covariance), exogenous, bool(is_drifting))


def _holding_inputs(
    data: GaussianData, observation: Floats, nominal: Floats
) -> tuple[Floats, float]:
    """The exogenous inputs that hold the observation, and the chi-square of the drift left over.

    It is minimum-norm least squares. Of several such inputs it takes the nearest to the nominal,
    and if there is none, the nearest miss. The disturbances stay at their nominal values.
    """
    lags = data.system.lags
    inputs = len(data.channels.inputs)
    input_channels = slice(lags.outputs, lags.outputs + inputs)
    weights = data.system.coefficients[0, :, :-1]
    offset = data.system.coefficients[0, :, -1]

    exogenous = nominal.copy()
    if not observation.any() and not offset.any():
        exogenous[:inputs] = 0.0  # a model of deviations rests at its origin
    # [outputs, channels]: each channel's coefficients, summed over its lags.
    static_weights = weights @ np.eye(lags.outputs + lags.inputs)[lags.regressor_channel]
    drift = observation - static_weights @ np.append(observation, exogenous) - offset

    # The drift is measured against the noise, and each input against its logged range.
    noise_root = square_root(data.system.covariances[0])
    scale = np.ones(inputs)
    if data.levels is not None:
        scale = np.ptp(data.levels[:, input_channels], axis=0)
    whitened_drift = np.linalg.solve(noise_root, drift)
    effects = np.linalg.solve(noise_root, static_weights[:, input_channels] * scale)
    change = np.linalg.lstsq(effects, whitened_drift)[0]
    exogenous[:inputs] += scale * change
    return exogenous, float(((whitened_drift - effects @ change) ** 2).sum())
