"""The normal distribution: its densities, and the means and covariances that users give."""

from typing import Any

import numpy as np

from mcesid.base.arrays import Floats
from mcesid.base.checks import as_floats, require_finite
from mcesid.base.errors import InputError

# These are for a covariance that has been scaled to a correlation.
_SYMMETRY_TOLERANCE = 1e-6
_EIGENVALUE_TOLERANCE = 1e-9
_NEGLIGIBLE_EIGENVALUE = 1e-14


def standard_deviations(covariance: Floats) -> Floats:
    """They are for dividing by, so a channel with no variance gets 1."""
    deviations = np.sqrt(np.abs(np.diagonal(covariance, 0, -2, -1)))
    return np.where(deviations > 0, deviations, 1.0)


def correlation_and_scale(covariance: Floats) -> tuple[Floats, Floats]:
    """Factorising the correlation is accurate even for channels of very different sizes."""
    scale = standard_deviations(covariance)
    return covariance / scale[..., None, :] / scale[..., None], scale


def square_root(covariance: Floats) -> Floats:
    """L with L L' = covariance, which may be singular, for any leading axes."""
    correlation, scale = correlation_and_scale(covariance)
    eigenvalues, eigenvectors = np.linalg.eigh(correlation)
    return scale[..., None] * eigenvectors * np.sqrt(eigenvalues.clip(min=0))[..., None, :]


def thin_root(covariance: Floats) -> Floats:
    """`square_root` without the columns that are only rounding."""
    if not covariance.any():
        return covariance[:, :0]
    root = square_root(covariance)
    shares = ((root / standard_deviations(covariance)[:, None]) ** 2).sum(axis=0)
    return root[:, shares > _NEGLIGIBLE_EIGENVALUE]


def log_densities(errors: Floats, covariance: Floats) -> Floats:
    """Of each row of errors, under a normal distribution with mean zero."""
    correlation, scale = correlation_and_scale(covariance)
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
    correlation, _ = correlation_and_scale(matrix)
    is_symmetric = np.allclose(correlation, correlation.T, atol=_SYMMETRY_TOLERANCE)
    if not is_symmetric or np.linalg.eigvalsh(correlation).min(initial=0) < -_EIGENVALUE_TOLERANCE:
        raise InputError(
            f"{argument} must be symmetric and positive semidefinite. Give a covariance."
        )
    return (matrix + matrix.T) / 2
