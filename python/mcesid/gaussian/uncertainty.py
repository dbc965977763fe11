"""The sampling error of the coefficients, kept as a root of their covariance."""

import math
from dataclasses import dataclass

import numpy as np

from mcesid.base.arrays import Floats
from mcesid.base.checks import require_memory
from mcesid.gaussian.design import Lags, Units

_TAIL = 0.025  # the probability beyond each end of a 95% band


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """The coefficients' error is a sum of `changes`, each times a standard normal number.

    The covariance of least squares is a Kronecker product: every output has the same changes, and
    `mixing` correlates their multipliers. That takes far less room than a root of the product.
    """

    changes: Floats  # [directions, outputs, regressors + 1], with 1 for outputs if there is mixing
    mixing: Floats | None  # [outputs, outputs]
    samples: float  # the degrees of freedom of the noise's covariance

    def restored(self, lags: Lags, units: Units) -> "Uncertainty":
        """From working units to the readings'."""
        changes = self.changes @ units.to_working(lags.regressor_channel)
        output_scale = units.scale[: lags.outputs, None]
        if self.mixing is None:
            return Uncertainty(output_scale * changes, None, self.samples)
        return Uncertainty(changes, output_scale * self.mixing, self.samples)

    def standard_errors(self) -> Floats:
        """[outputs, regressors + 1]."""
        errors = np.linalg.norm(self.changes, axis=0)
        if self.mixing is None:
            return errors
        return errors * np.linalg.norm(self.mixing, axis=1)[:, None]

    def covariance(self) -> Floats:
        """Of the coefficients, in the order of the outputs."""
        size = self.standard_errors().size
        require_memory(
            16 * size**2, f"The covariance of {size:,} coefficients", "Use standard_errors."
        )
        root = self.changes.reshape(len(self.changes), math.prod(self.changes.shape[1:]))
        if self.mixing is None:
            return root.T @ root
        return np.asarray(np.kron(self.mixing @ self.mixing.T, root.T @ root), dtype=np.float64)

    def coefficient_errors(self, draws: int, rng: np.random.Generator) -> Floats:
        """[draws, outputs, regressors + 1], in antithetic pairs so that their mean is zero."""
        require_memory(
            32 * draws * self.standard_errors().size, "Drawing the coefficients", "Use fewer lags."
        )
        pairs = draws // 2
        directions = len(self.changes)
        if self.mixing is None:
            errors = np.tensordot(rng.standard_normal((pairs, directions)), self.changes, 1)
        else:
            normals = rng.standard_normal((pairs, len(self.mixing), directions))
            errors = self.mixing @ normals @ self.changes[:, 0]
        return np.concatenate([errors, -errors])

    def noise_factors(self, outputs: int, draws: int, rng: np.random.Generator) -> Floats:
        """[draws, outputs, outputs]. A root of the noise times each is a root of a Wishart draw.

        This is the Bartlett decomposition.
        """
        degrees = max(self.samples, outputs)
        below_diagonal = np.tril(rng.standard_normal((draws, outputs, outputs)), -1)
        chi_squares = rng.chisquare(degrees - np.arange(outputs), (draws, outputs))
        diagonal = np.sqrt(chi_squares)[..., None] * np.eye(outputs)
        return (below_diagonal + diagonal) / np.sqrt(degrees)


def percentile_band(draws: Floats) -> Floats:
    """The ends of the 95% percentile band along the first axis.

    A draw that is not finite counts as beyond both ends.
    """
    is_finite = np.isfinite(draws)
    lower = np.quantile(np.where(is_finite, draws, -np.inf), _TAIL, axis=0, method="nearest")
    upper = np.quantile(np.where(is_finite, draws, np.inf), 1 - _TAIL, axis=0, method="nearest")
    return np.array([lower, upper])


def band_union(bands: list[Floats]) -> Floats:
    """The ends of the narrowest band that holds them all."""
    lower = np.min([band[0] for band in bands], axis=0)
    upper = np.max([band[1] for band in bands], axis=0)
    return np.array([lower, upper])
