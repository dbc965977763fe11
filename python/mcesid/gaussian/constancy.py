"""Whether one linear model holds throughout the logs, by Chow's and Levene's tests together."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from mcesid.base.arrays import Floats, Ints, ratio
from mcesid.gaussian.least_squares import FILE_PRECISION

_PARTS = 4


class LinearisedFit(NamedTuple):
    """Of one output, with its rows in the order of time."""

    errors: Floats
    jacobian: Floats  # [rows, parameters]
    levels: Floats  # the reading before each row's


def constancy_p(fits: Iterable[LinearisedFit]) -> float:
    """It compares parts of the time, and then ranges of the output, and allows for doing both."""
    tests = [
        [
            _chow(fit, order) + _levene(fit.errors, order)
            for order in (np.arange(len(fit.errors)), np.argsort(fit.levels))
        ]
        for fit in fits
    ]
    statistics, degrees = np.sum(tests, axis=0).T
    return float(2 * chdtrc(degrees, statistics.clip(min=0)).min())


def _chow(fit: LinearisedFit, order: Ints) -> Floats:
    """The chi-square for other parameters in each part, and its degrees of freedom."""
    jacobian = ratio(fit.jacobian, np.linalg.norm(fit.jacobian, axis=0))

    def explained(rows: Ints) -> Floats:
        step, _, rank, _ = np.linalg.lstsq(jacobian[rows], fit.errors[rows], FILE_PRECISION)
        squares = ((jacobian[rows] @ step) ** 2).sum()
        return np.array([ratio(squares, np.mean(fit.errors**2)), rank])

    return np.asarray(sum(map(explained, np.array_split(order, _PARTS))) - explained(order))


def _levene(errors: Floats, order: Ints) -> Floats:
    """The same for another size of the errors in each part."""
    sizes = np.abs(errors) - np.abs(errors).mean()
    between = sum(
        ratio(part.sum() ** 2, len(part)) for part in np.array_split(sizes[order], _PARTS)
    )
    return np.array([ratio(between, sizes.var()), _PARTS - 1])
