"""What is known of a system: the mean of its features under a policy, within a slack."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from mcesid.base.checks import as_floats
from mcesid.base.errors import InputError
from mcesid.optimise.balls import Ball
from mcesid.specs.policies import PolicyLike
from mcesid.specs.starts import StartLike

_NORMS = {1: 1.0, 2: 2.0, "inf": np.inf, np.inf: np.inf}


@dataclass(frozen=True, eq=False)
class Constraint:
    """That the features' expected totals under a policy lie within a distance of given means.

    Args:
        policy: The policy that the episodes are run with.
        mean: The expected total of each feature over an episode. NaN leaves that one free.
        epsilon: The distance. With the norm "inf" there may be one for each feature.
        norm: How the distance is measured: 1, 2 or "inf".
        initial: Where this policy's episodes begin, if not where the problem's do.
        name: What messages call this constraint.
    """

    policy: PolicyLike
    mean: ArrayLike
    epsilon: ArrayLike = 0.0
    norm: int | float | str = 2
    initial: StartLike | None = None
    name: Hashable = None


def title_of(constraint: Constraint, index: int) -> str:
    if constraint.name is None:
        return f"constraint {index}"
    return f"constraint {index} ({constraint.name!r})"


def as_ball(constraint: Constraint, features: int, title: str) -> Ball:
    """The set of expected totals that meet the constraint."""
    mean = np.atleast_1d(as_floats(constraint.mean, f"The mean of {title}"))
    if mean.shape != (features,):
        raise InputError(
            f"The mean of {title} has shape {mean.shape}; it must be ({features},), a value for "
            "each feature."
        )
    if np.isinf(mean).any():
        raise InputError(f"The mean of {title} is infinite. Give numbers, or NaN for a free entry.")

    is_scalar = isinstance(constraint.norm, int | float | str | np.number)
    if not is_scalar or constraint.norm not in _NORMS:
        raise InputError(f"The norm of {title} must be 1, 2 or 'inf', not {constraint.norm!r}.")
    norm = _NORMS[constraint.norm]

    epsilon = as_floats(constraint.epsilon, f"The epsilon of {title}")
    has_valid_shape = epsilon.ndim == 0 or (norm == np.inf and epsilon.shape == mean.shape)
    if not has_valid_shape or not (epsilon >= 0).all():
        raise InputError(
            f"The epsilon of {title} must be a number of at least 0, or with norm='inf' one for "
            f"each of the {features} features, not {constraint.epsilon!r}."
        )
    return Ball(mean, epsilon, norm)
