"""The ARX fit by least squares. With no mask and no penalty, every lookahead gives this fit."""

import math
from dataclasses import dataclass

import numpy as np

from mcesid.base.arrays import Floats, triangle_of
from mcesid.gaussian.design import Lags, Units
from mcesid.gaussian.system import System
from mcesid.gaussian.uncertainty import UncertainSystem, Uncertainty

# All four are in working units, where each channel has variance 1.
RANK_TOLERANCE = 1e-10
FILE_PRECISION = 1e-5  # to which readings are usually written
VARIANCE_FLOOR = 1e-18
_CORRELATION_FLOOR = 1e-10  # on the eigenvalues of a correlation matrix


@dataclass(frozen=True)
class ArxEstimate:
    """A fitted ARX model, in working units."""

    coefficients: Floats  # [outputs, regressors + 1]
    covariance: Floats  # of the noise
    uncertainty: Uncertainty

    def restored(self, lags: Lags, units: Units) -> UncertainSystem:
        """In the readings' units."""
        coefficients = units.restore(lags, self.coefficients)
        covariance = units.restore_covariance(floored(self.covariance))
        system = System(lags, coefficients[None], covariance[None])
        return UncertainSystem.fitted(system, self.uncertainty.restored(lags, units))


def floored_spectrum(covariance: Floats) -> tuple[Floats, Floats, Floats]:
    """The scales, and the correlation's eigenvalues and eigenvectors, for any leading axes."""
    scale = np.sqrt(covariance.diagonal(0, -2, -1).clip(min=VARIANCE_FLOOR))
    correlation = covariance / scale[..., None, :] / scale[..., None]
    is_diagonal = np.eye(scale.shape[-1], dtype=bool)
    eigenvalues, eigenvectors = np.linalg.eigh(np.where(is_diagonal, 1.0, correlation))
    return scale, eigenvalues.clip(min=_CORRELATION_FLOOR), eigenvectors


def floored(covariance: Floats) -> Floats:
    """The nearest covariance that can be inverted, or the same array if it can be already."""
    scale, eigenvalues, eigenvectors = floored_spectrum(covariance)
    if eigenvalues[0] > _CORRELATION_FLOOR and covariance.diagonal().min() >= VARIANCE_FLOOR:
        return covariance
    root = scale[:, None] * eigenvectors * np.sqrt(eigenvalues)
    return root @ root.T


def design_and_targets(root: Floats, lags: Lags, intercept: bool) -> tuple[Floats, Floats]:
    """A root's columns for [regressors, 1], and for o'. With no intercept the 1's is zero."""
    constant = root[:, -1] if intercept else np.zeros(len(root))
    design = np.column_stack([root[:, : lags.regressors], constant])
    return design, root[:, lags.regressors : -1]


def solve(
    root: Floats, lags: Lags, intercept: bool, samples: float, tolerance: float
) -> ArxEstimate:
    """Minimum-norm least squares by truncated SVD, where root'root is E[zz']."""
    design, targets = design_and_targets(root, lags, intercept)
    left, singular_values, right = np.linalg.svd(design, full_matrices=False)
    is_kept = singular_values > tolerance * max(singular_values[0], 1.0)
    inverse_root = right[is_kept].T / singular_values[is_kept]
    coefficients = (inverse_root @ (left[:, is_kept].T @ targets)).T

    residuals = targets - design @ coefficients.T
    degrees_of_freedom = max(samples - int(is_kept.sum()), 1.0)
    mixing = triangle_of(residuals).T / math.sqrt(degrees_of_freedom)
    uncertainty = Uncertainty(inverse_root.T[:, None], mixing, degrees_of_freedom)
    return ArxEstimate(coefficients, residuals.T @ residuals, uncertainty)
