"""Linear policies with Gaussian noise."""

from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mcesid.base.arrays import Floats, read_only
from mcesid.base.checks import as_floats, require_finite
from mcesid.base.errors import InputError
from mcesid.gaussian.normal import as_covariance, as_vector
from mcesid.gaussian.signals import Channels
from mcesid.specs.channels import in_channel_order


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
