"""What is known of a system: the mean of its features under a policy, within a slack."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mcesid.base.checks import as_floats
from mcesid.base.errors import InputError
from mcesid.optimise.balls import Ball

_NORMS = {1: 1.0, 2: 2.0, "inf": np.inf, np.inf: np.inf}


@dataclass(frozen=True, eq=False)
class Constraint:
    """‖E[f] - mean‖ ≤ epsilon, where f sums the features over an episode run by `policy`.

    NaN in `mean` leaves that entry free. `norm` is 1, 2 or "inf", which may have one epsilon a
    feature. `initial` is where this policy's episodes begin, if not as in the problem.
    """

    policy: Any
    mean: Any
    epsilon: Any = 0.0
    norm: int | float | str = 2
    initial: Any = None
    name: Any = None


def title_of(constraint: Constraint, index: int) -> str:
    return f"constraint {index}" + ("" if constraint.name is None else f" ({constraint.name!r})")


def as_ball(constraint: Constraint, features: int, title: str) -> Ball:
    mean = np.atleast_1d(as_floats(constraint.mean, f"The mean of {title}"))
    if mean.shape != (features,):
        raise InputError(
            f"The mean of {title} has shape {mean.shape}; it must be ({features},), a value for "
            "each feature."
        )
    if np.isinf(mean).any():
        raise InputError(f"The mean of {title} is infinite. Give numbers, or NaN for a free entry.")
    if (
        not isinstance(constraint.norm, int | float | str | np.number)
        or constraint.norm not in _NORMS
    ):
        raise InputError(f"The norm of {title} must be 1, 2 or 'inf', not {constraint.norm!r}.")
    norm, epsilon = (
        _NORMS[constraint.norm],
        as_floats(constraint.epsilon, f"The epsilon of {title}"),
    )
    if (
        epsilon.shape not in ([(), mean.shape] if norm == np.inf else [()])
        or not (epsilon >= 0).all()
    ):
        raise InputError(
            f"The epsilon of {title} must be a number of at least 0, or with norm='inf' one for "
            f"each of the {features} features, not {constraint.epsilon!r}."
        )
    return Ball(mean, epsilon, norm)
