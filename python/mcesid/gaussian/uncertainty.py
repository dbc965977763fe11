"""Doubt about the coefficients, kept as a root of their covariance."""

import math
from dataclasses import dataclass

import numpy as np

from mcesid.base.arrays import Floats
from mcesid.base.checks import require_memory
from mcesid.gaussian.design import Lags, Units

TAIL = 0.025  # beyond each end of a band


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """The coefficients' error is a sum of `changes`, each times a standard normal number.

    Least squares has the same changes for every output, and `mixing` correlates their multipliers.
    That takes far less room than a root of the whole covariance.
    """

    changes: Floats  # [K, outputs, regressors + 1], or [K, 1, regressors + 1] with mixing
    mixing: Floats | None  # [outputs, outputs]
    samples: float  # that the noise's covariance rests on

    def restored(self, lags: Lags, units: Units) -> "Uncertainty":
        """From working units to the readings'."""
        changes = self.changes @ units.to_working(lags.channel[: lags.regressors])
        scale = units.scale[: lags.outputs, None]
        if self.mixing is None:
            return Uncertainty(scale * changes, None, self.samples)
        return Uncertainty(changes, scale * self.mixing, self.samples)

    def standard_errors(self) -> Floats:
        errors = np.linalg.norm(self.changes, axis=0)
        return (
            errors if self.mixing is None else errors * np.linalg.norm(self.mixing, axis=1)[:, None]
        )

    def covariance(self) -> Floats:
        """Of the coefficients, one output's after another's."""
        size = self.standard_errors().size
        require_memory(
            16 * size**2, f"The covariance of {size:,} coefficients", "Use standard_errors."
        )
        root = self.changes.reshape(len(self.changes), math.prod(self.changes.shape[1:]))
        if self.mixing is None:
            return root.T @ root
        return np.asarray(np.kron(self.mixing @ self.mixing.T, root.T @ root), dtype=np.float64)

    def coefficient_errors(self, draws: int, rng: np.random.Generator) -> Floats:
        """[draws, outputs, regressors + 1], in opposite pairs so that they have no mean."""
        require_memory(
            32 * draws * self.standard_errors().size, "Drawing the coefficients", "Use fewer lags."
        )
        pairs, directions = draws // 2, len(self.changes)
        if self.mixing is None:
            errors = np.tensordot(rng.standard_normal((pairs, directions)), self.changes, 1)
        else:
            normals = rng.standard_normal((pairs, len(self.mixing), directions))
            errors = self.mixing @ normals @ self.changes[:, 0]
        return np.concatenate([errors, -errors])

    def noise_factors(self, outputs: int, draws: int, rng: np.random.Generator) -> Floats:
        """[draws, outputs, outputs], to multiply a root of the noise: Bartlett's Wishart draws."""
        freedom = max(self.samples, outputs)
        factors = np.tril(rng.standard_normal((draws, outputs, outputs)), -1)
        squares = rng.chisquare(freedom - np.arange(outputs), (draws, outputs))
        return (factors + np.sqrt(squares)[..., None] * np.eye(outputs)) / np.sqrt(freedom)


def bounds(draws: Floats) -> Floats:
    """The ends of the band of draws along the first axis. One that overflowed is beyond both."""
    is_lost = ~np.isfinite(draws)
    return np.array(
        [
            np.quantile(np.where(is_lost, beyond, draws), share, axis=0, method="nearest")
            for share, beyond in ((TAIL, -np.inf), (1 - TAIL, np.inf))
        ]
    )


def spanned(bands: list[Floats]) -> Floats:
    """The ends of the narrowest band that holds them all."""
    return np.array([np.min(bands, axis=0)[0], np.max(bands, axis=0)[1]])
