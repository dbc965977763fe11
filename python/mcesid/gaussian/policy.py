"""Linear controllers with Gaussian noise: given, or fitted to logs."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mcesid.base.arrays import Floats, read_only
from mcesid.base.checks import as_floats, require_finite
from mcesid.base.errors import InputError, listing
from mcesid.gaussian.signals import Channels, Signals
from mcesid.logs.episodes import Episodes
from mcesid.spaces.labels import Label
from mcesid.spaces.space import Axis
from mcesid.specs.channels import in_channel_order
from mcesid.tabular.importance import Reweighting, temper

_ROUNDING = 1e-9
# Noise below this share of an action's own spread is no noise.
_LEAST_NOISE = 1e-7


def as_vector(values: Any, size: int, name: str) -> Floats:
    """One number stands for all channels."""
    vector = as_floats(values, name)
    if vector.shape not in ((), (size,)):
        raise InputError(f"{name} has shape {vector.shape}; it must be {(size,)}, or one number.")
    require_finite(vector, name)
    return np.broadcast_to(vector, size).copy()


def as_square(values: Any, size: int, name: str) -> Floats:
    """A matrix, or its diagonal."""
    matrix = as_floats(values, name)
    if matrix.ndim < 2:
        return np.diag(as_vector(matrix, size, name))
    if matrix.shape != (size, size):
        raise InputError(
            f"{name} has shape {matrix.shape}; it must be {(size, size)}, its diagonal, or one "
            "number."
        )
    require_finite(matrix, name)
    return matrix


def spreads(covariance: Floats) -> Floats:
    """Standard deviations to divide by: 1 where there is no variance."""
    deviations = np.sqrt(np.abs(np.diagonal(covariance)))
    return np.where(deviations > 0, deviations, 1.0)


def as_covariance(values: Any, size: int, name: str) -> Floats:
    matrix = as_square(values, size, name)
    unit = matrix / spreads(matrix) / spreads(matrix)[:, None]
    if (
        not np.allclose(unit, unit.T, atol=1e-6)
        or np.linalg.eigvalsh(unit).min(initial=0) < -_ROUNDING
    ):
        raise InputError(f"{name} must be symmetric and positive semidefinite. Give a covariance.")
    return (matrix + matrix.T) / 2


def square_root(covariance: Floats) -> Floats:
    """L with L L' = covariance, which may be singular or have channels of very different sizes."""
    scale = spreads(covariance)
    values, vectors = np.linalg.eigh(covariance / scale / scale[:, None])
    return scale[:, None] * vectors * np.sqrt(values.clip(min=0))


def mean_loss(errors_root: Floats, covariance: Floats) -> float:
    """The mean of -log density, for errors whose mean square is root'root."""
    at_zero = log_densities(np.zeros((1, len(covariance))), covariance)[0]
    return float((at_zero - log_densities(errors_root, covariance)).sum() - at_zero)


def log_densities(errors: Floats, covariance: Floats) -> Floats:
    scale = spreads(covariance)
    root = np.linalg.cholesky(covariance / scale / scale[:, None])
    whitened = (errors / scale) @ np.linalg.inv(root).T
    constant = np.log(root.diagonal() * scale * np.sqrt(2 * np.pi)).sum()
    return -0.5 * np.einsum("ij,ij->i", whitened, whitened) - constant


def is_labelled(values: object) -> bool:
    return isinstance(values, pd.DataFrame | pd.Series)


def in_gain_order(values: Any, channels: Channels, name: str) -> Any:
    """A frame by its inputs and outputs, or a Series by its inputs. Anything else is as it was."""
    if isinstance(values, pd.DataFrame):
        if values.shape[1] == len(channels.outputs):
            values = pd.DataFrame(in_channel_order(values, channels.outputs, name), values.index)
        return in_channel_order(values.T, channels.inputs, name).T
    return in_channel_order(values, channels.inputs, name)


@dataclass(frozen=True, eq=False, init=False)
class LinearPolicy:
    """A controller with no memory: the input is gain @ observation + offset, plus normal noise.

    Args:
        gain: [inputs, outputs], or [inputs, states] to act on the whole state of `to_control`. The
            sign is not that of u = -K x, so for an LQR gain K give -K. On a model with feedthrough
            it sees the observation as it is before that row's input has acted.
        offset: One number, or one for each input.
        covariance: Of the noise added to the input: a matrix, its diagonal or one number.

    Attributes:
        gain: As a matrix.
        offset: [inputs].
        covariance: [inputs, inputs].
    """

    gain: Floats
    offset: Floats
    covariance: Floats
    _labelled = None  # the arguments, if pandas labels on them await a model's names

    def __init__(
        self, gain: ArrayLike, offset: ArrayLike = 0.0, covariance: ArrayLike = 0.0
    ) -> None:
        matrix = np.atleast_2d(as_floats(gain, "gain"))
        if matrix.ndim > 2:
            raise InputError(f"gain has shape {matrix.shape}; it must be (inputs, outputs).")
        require_finite(matrix, "gain")
        vars(self).update(
            gain=read_only(matrix),
            offset=read_only(as_vector(offset, len(matrix), "offset")),
            covariance=read_only(as_covariance(covariance, len(matrix), "covariance")),
        )
        if any(map(is_labelled, (gain, offset, covariance))):
            vars(self).update(_labelled=deepcopy((gain, offset, covariance)))

    def _for(self, channels: Channels) -> "LinearPolicy":
        if self._labelled is None:
            return self
        gain, offset, covariance = self._labelled
        return LinearPolicy(
            in_gain_order(
                gain.to_frame().T if isinstance(gain, pd.Series) else gain, channels, "gain"
            ),
            in_channel_order(offset, channels.inputs, "offset"),
            in_channel_order(covariance, channels.inputs, "covariance"),
        )


LoggingPolicy = LinearPolicy | Mapping[Label, LinearPolicy | None] | None


def checked_policy(policy: Any, channels: Channels, name: str) -> LinearPolicy:
    shape = len(channels.inputs), len(channels.outputs)
    if policy is None and not channels.inputs:
        return LinearPolicy(np.zeros(shape))
    if not isinstance(policy, LinearPolicy):
        raise InputError(f"{name} must be a gaussian.LinearPolicy, not {type(policy).__name__}.")
    if policy.gain.shape != shape:
        raise InputError(
            f"{name}'s gain has shape {policy.gain.shape}; it must be (inputs, outputs) = {shape}."
        )
    return policy._for(channels)


def _log_chances(policy: LinearPolicy, observations: Floats, actions: Floats, name: str) -> Floats:
    spread = np.where(actions.std(axis=0) > 0, actions.std(axis=0), 1.0)
    if np.linalg.eigvalsh(policy.covariance / spread / spread[:, None]).min() < _LEAST_NOISE**2:
        raise InputError(
            f"Reweighting needs noise in every action, and {name} has none in some. Give it a "
            "covariance, or fit without target."
        )
    return log_densities(actions - observations @ policy.gain.T - policy.offset, policy.covariance)


def regress_policy(
    observations: Floats, actions: Floats, weights: Floats | None = None
) -> LinearPolicy:
    """The policy under which these pairs are most likely."""
    outputs, pairs = observations.shape[1], np.column_stack([observations, actions])
    mean = np.average(pairs, axis=0, weights=weights)
    pairs -= mean
    if weights is not None:
        pairs *= np.sqrt(weights / weights.mean())[:, None]
    moments = pairs.T @ pairs / len(pairs)
    scale = spreads(moments)[:outputs]
    gain = (
        np.linalg.lstsq(
            moments[:outputs, :outputs] / scale / scale[:, None],
            moments[:outputs, outputs:] / scale[:, None],
            rcond=1e-12,
        )[0].T
        / scale
    )
    errors = pairs[:, outputs:] - pairs[:, :outputs] @ gain.T
    return LinearPolicy(
        gain, mean[outputs:] - gain @ mean[:outputs], errors.T @ errors / len(errors)
    )


def given_policies(
    record: Episodes, given: Any, channels: Channels
) -> dict[int, LinearPolicy | None]:
    """For each logger, its policy, or None where that is to be estimated."""
    loggers = np.unique(record.logged_by).tolist()
    policies = dict.fromkeys(loggers, given)
    if isinstance(given, Mapping):
        names = Axis(record.logged_by_names)
        policies = {names.find(name): policy for name, policy in given.items()}
        if absent := [names.labels[code] for code in loggers if code not in policies]:
            raise InputError(
                f"logging_policy names {listing(given)}, but the logs' logged_by has "
                f"{listing(absent)}. Give a policy, or None to estimate it, for each."
            )
    return {
        code: None
        if policies[code] is None
        else checked_policy(policies[code], channels, "logging_policy")
        for code in loggers
    }


def reweight(
    record: Episodes,
    signals: Signals,
    loggers: dict[int, LinearPolicy | None],
    target: LinearPolicy,
) -> Reweighting:
    if not signals.channels.inputs:
        raise InputError(
            "These logs have no actions, so there is no policy to reweight. Omit target."
        )
    rows = signals.departures()
    observations, actions = signals.observations[rows], signals.actions[rows]
    log_ratios = _log_chances(target, observations, actions, "target")
    for code, policy in loggers.items():
        if (own := record.logged_by[record.segment] == code).any():
            pairs = observations[own], actions[own]
            log_ratios[own] -= _log_chances(
                policy or regress_policy(*pairs), *pairs, "a logging policy"
            )
    return temper(record, log_ratios)
