"""Linear policies with Gaussian noise, and the covariances that describe such noise."""

from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mcesid.base.arrays import Floats, read_only
from mcesid.base.checks import as_floats, require_finite
from mcesid.base.errors import InputError
from mcesid.gaussian.signals import Channels
from mcesid.specs.channels import in_channel_order

# Both are for a covariance that has been scaled to a correlation.
_SYMMETRY_TOLERANCE = 1e-6
_EIGENVALUE_TOLERANCE = 1e-9


def standard_deviations(covariance: Floats) -> Floats:
    """They are for dividing by, so a channel with no variance gets 1."""
    deviations = np.sqrt(np.abs(np.diagonal(covariance)))
    return np.where(deviations > 0, deviations, 1.0)


def _correlation_and_scale(covariance: Floats) -> tuple[Floats, Floats]:
    """Factorising the correlation is accurate even for channels of very different sizes."""
    scale = standard_deviations(covariance)
    return covariance / scale / scale[:, None], scale


def square_root(covariance: Floats) -> Floats:
    """L with L L' = covariance, which may be singular."""
    correlation, scale = _correlation_and_scale(covariance)
    eigenvalues, eigenvectors = np.linalg.eigh(correlation)
    return scale[:, None] * eigenvectors * np.sqrt(eigenvalues.clip(min=0))


def log_densities(errors: Floats, covariance: Floats) -> Floats:
    """Of each row of errors, under a normal distribution with mean zero."""
    correlation, scale = _correlation_and_scale(covariance)
    root = np.linalg.cholesky(correlation)
    whitened = (errors / scale) @ np.linalg.inv(root).T
    log_normaliser = np.log(root.diagonal() * scale * np.sqrt(2 * np.pi)).sum()
    return -0.5 * np.einsum("ij,ij->i", whitened, whitened) - log_normaliser


def mean_loss(errors_root: Floats, covariance: Floats) -> float:
    """The mean of -log density, for errors whose mean square is root'root."""
    at_zero = log_densities(np.zeros((1, len(covariance))), covariance)[0]
    quadratic_part = (at_zero - log_densities(errors_root, covariance)).sum()
    return float(quadratic_part - at_zero)


def as_vector(values: Any, size: int, argument: str) -> Floats:
    """A single number stands for all channels."""
    vector = as_floats(values, argument)
    if vector.shape not in ((), (size,)):
        raise InputError(
            f"{argument} has shape {vector.shape}; it must be {(size,)}, or one number."
        )
    require_finite(vector, argument)
    return np.broadcast_to(vector, size).copy()


def as_square(values: Any, size: int, argument: str) -> Floats:
    """From a matrix, its diagonal or a single number."""
    matrix = as_floats(values, argument)
    if matrix.ndim < 2:
        return np.diag(as_vector(matrix, size, argument))
    if matrix.shape != (size, size):
        raise InputError(
            f"{argument} has shape {matrix.shape}; it must be {(size, size)}, its diagonal, or one "
            "number."
        )
    require_finite(matrix, argument)
    return matrix


def as_covariance(values: Any, size: int, argument: str) -> Floats:
    matrix = as_square(values, size, argument)
    correlation, _ = _correlation_and_scale(matrix)
    is_symmetric = np.allclose(correlation, correlation.T, atol=_SYMMETRY_TOLERANCE)
    if not is_symmetric or np.linalg.eigvalsh(correlation).min(initial=0) < -_EIGENVALUE_TOLERANCE:
        raise InputError(
            f"{argument} must be symmetric and positive semidefinite. Give a covariance."
        )
    return (matrix + matrix.T) / 2


def is_labelled(values: object) -> bool:
    return isinstance(values, pd.DataFrame | pd.Series)


def in_gain_order(values: Any, channels: Channels, argument: str) -> Any:
    """A frame by its inputs and outputs, or a Series by its inputs. Anything else is as it was."""
    if not isinstance(values, pd.DataFrame):
        return in_channel_order(values, channels.inputs, argument)
    if values.shape[1] == len(channels.outputs):
        values = pd.DataFrame(in_channel_order(values, channels.outputs, argument), values.index)
    return in_channel_order(values.T, channels.inputs, argument).T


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
        inputs = len(matrix)
        vars(self).update(
            gain=read_only(matrix),
            offset=read_only(as_vector(offset, inputs, "offset")),
            covariance=read_only(as_covariance(covariance, inputs, "covariance")),
        )
        arguments = gain, offset, covariance
        if any(map(is_labelled, arguments)):
            vars(self).update(_labelled=deepcopy(arguments))


def aligned_policy(policy: LinearPolicy, channels: Channels) -> LinearPolicy:
    """With any labelled arguments put in the order of a model's channels."""
    if policy._labelled is None:
        return policy
    gain, offset, covariance = policy._labelled
    if isinstance(gain, pd.Series):  # the gains of a single input, labelled by output
        gain = gain.to_frame().T
    return LinearPolicy(
        in_gain_order(gain, channels, "gain"),
        in_channel_order(offset, channels.inputs, "offset"),
        in_channel_order(covariance, channels.inputs, "covariance"),
    )


def checked_policy(policy: Any, channels: Channels, argument: str) -> LinearPolicy:
    """An output-feedback policy for these channels. It may be None if there are no inputs."""
    shape = len(channels.inputs), len(channels.outputs)
    if policy is None and not channels.inputs:
        return LinearPolicy(np.zeros(shape))
    if not isinstance(policy, LinearPolicy):
        raise InputError(
            f"{argument} must be a gaussian.LinearPolicy, not {type(policy).__name__}."
        )
    if policy.gain.shape != shape:
        raise InputError(
            f"{argument}'s gain has shape {policy.gain.shape}; it must be (inputs, outputs) = "
            f"{shape}."
        )
    return aligned_policy(policy, channels)
