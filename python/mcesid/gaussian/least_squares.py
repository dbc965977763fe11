"""The fit with every moment free, which is least squares at any lookahead."""

import math
from dataclasses import dataclass

import numpy as np

from mcesid.base.arrays import Floats, triangle_of
from mcesid.gaussian.design import Lags, Units
from mcesid.gaussian.system import System
from mcesid.gaussian.uncertainty import Uncertainty

# Both are in working units, where each channel has variance 1.
VARIANCE_FLOOR = 1e-18
_CORRELATION_FLOOR = 1e-10


@dataclass(frozen=True)
class Estimate:
    """In working units."""

    coefficients: Floats  # [outputs, regressors + 1]
    covariance: Floats
    uncertainty: Uncertainty

    def system(self, lags: Lags, units: Units) -> System:
        """In the readings' units."""
        covariance = units.restore_covariance(floored(self.covariance))
        return System(lags, units.restore(lags, self.coefficients)[None], covariance[None])


def floored(covariance: Floats) -> Floats:
    """The nearest covariance that can be inverted, or the same array if it can be already."""
    scale = np.sqrt(covariance.diagonal().clip(min=VARIANCE_FLOOR))
    correlation = covariance / scale / scale[:, None]
    np.fill_diagonal(correlation, 1.0)
    values, vectors = np.linalg.eigh(correlation)
    if values[0] >= _CORRELATION_FLOOR and covariance.diagonal().min() >= VARIANCE_FLOOR:
        return covariance
    root = scale[:, None] * vectors * np.sqrt(values.clip(min=_CORRELATION_FLOOR))
    return root @ root.T


def split(root: Floats, lags: Lags, intercept: bool) -> tuple[Floats, Floats]:
    """A factor's columns for u, and for o'."""
    known = np.column_stack([root[:, : lags.regressors], root[:, -1] * intercept])
    return known, root[:, lags.regressors : -1]


def solve(root: Floats, lags: Lags, intercept: bool, samples: float, tolerance: float) -> Estimate:
    """root'root is E[zz']. What the logs do not determine gets the solution of least norm."""
    known, new = split(root, lags, intercept)
    left, values, right = np.linalg.svd(known, full_matrices=False)
    is_kept = values > tolerance * max(values[0], 1.0)
    inverse = right[is_kept].T / values[is_kept]
    coefficients = (inverse @ (left[:, is_kept].T @ new)).T
    errors = new - known @ coefficients.T
    covariance = errors.T @ errors
    freedom = max(samples - int(is_kept.sum()), 1.0)
    mixing = triangle_of(errors).T / math.sqrt(freedom)
    return Estimate(coefficients, covariance, Uncertainty(inverse.T[:, None], mixing, freedom))
