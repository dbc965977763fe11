"""The sampling error of the coefficients, kept as a root of their covariance."""

import math
from dataclasses import dataclass, replace

import numpy as np

from mcesid.base.arrays import Floats
from mcesid.base.checks import require_memory
from mcesid.gaussian.design import Lags, Units
from mcesid.gaussian.normal import square_root
from mcesid.gaussian.system import System, poles_of

_TAIL = 0.025  # the probability beyond each end of a 95% band
_FEWEST_DEGREES = 10.0  # since even a random walk shows the size of its steps


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """The coefficients' error is a sum of `changes`, each times a standard normal number.

    The covariance of least squares is a Kronecker product: every output has the same changes, and
    `mixing` correlates their multipliers. That takes far less room than a root of the product.
    """

    changes: Floats  # [directions, outputs, regressors + 1], with 1 for outputs if there is mixing
    mixing: Floats | None  # [outputs, outputs]
    samples: float  # the degrees of freedom of the noise's covariance
    filter_changes: Floats | None = None  # [directions, 2, outputs, order], of any noise filter
    degrees: float | None = None  # of freedom, if the multipliers are Student's t and not normal

    def restored(self, lags: Lags, units: Units) -> "Uncertainty":
        """From working units to the readings'."""
        changes = self.changes @ units.to_working(lags.regressor_channel)
        output_scale = units.scale[: lags.outputs, None]
        if self.mixing is None:
            return replace(self, changes=output_scale * changes)
        return replace(self, changes=changes, mixing=output_scale * self.mixing)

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

    def drawn_around(self, system: System, draws: int, rng: np.random.Generator) -> System:
        """With a stage for each draw. They come in antithetic pairs, whose mean is the system."""
        require_memory(
            64 * draws * self.standard_errors().size, "Drawing the coefficients", "Use fewer lags."
        )
        outputs = system.lags.outputs
        shape = (draws // 2,) if self.mixing is None else (draws // 2, outputs)
        normals = rng.standard_normal((*shape, len(self.changes)))
        if normals[0].size <= len(normals):  # match their covariance, so that fewer draws serve
            flat = normals.reshape(len(normals), -1)
            normals = math.sqrt(len(flat)) * np.linalg.qr(flat).Q.reshape(normals.shape)
        if self.degrees is not None:
            spreads = np.sqrt(rng.chisquare(self.degrees, len(normals)) / self.degrees)
            normals = (normals.T / spreads).T
        normals = np.concatenate([normals, -normals])
        if self.mixing is None:
            errors = np.tensordot(normals, self.changes, 1)
        else:
            errors = self.mixing @ normals @ self.changes[:, 0]
        noise_filter = system.noise_filter
        if noise_filter is not None and self.filter_changes is not None:
            polynomials = noise_filter.polynomials + np.tensordot(normals, self.filter_changes, 1)
            noise_filter = replace(noise_filter, polynomials=polynomials)
        roots = square_root(system.covariances[0]) @ self._noise_factors(outputs, draws, rng)
        covariances = roots @ roots.swapaxes(1, 2)
        return System(system.lags, system.coefficients + errors, covariances, None, noise_filter)

    def _noise_factors(self, outputs: int, draws: int, rng: np.random.Generator) -> Floats:
        """[draws, outputs, outputs]. A root of the noise times each is a root of a Wishart draw.

        This is the Bartlett decomposition.
        """
        degrees = max(self.samples, outputs)
        below_diagonal = np.tril(rng.standard_normal((draws, outputs, outputs)), -1)
        chi_squares = rng.chisquare(degrees - np.arange(outputs), (draws, outputs))
        diagonal = np.sqrt(chi_squares)[..., None] * np.eye(outputs)
        return (below_diagonal + diagonal) / np.sqrt(degrees)


@dataclass(frozen=True, eq=False)
class UncertainSystem:
    system: System
    uncertainty: Uncertainty

    @classmethod
    def fitted(cls, system: System, uncertainty: Uncertainty) -> "UncertainSystem":
        """Slow noise shows its own size only once in each of its time constants.

        So the coefficients' errors follow Student's t with about that many degrees of freedom.
        """
        poles = system.poles
        if system.noise_filter is not None:
            poles = np.concatenate([poles_of(row) for row in system.noise_filter.polynomials[0, 0]])
        time_constants = uncertainty.samples * (1 - np.abs(poles).max(initial=0))
        return cls(
            system, replace(uncertainty, degrees=max(float(time_constants), _FEWEST_DEGREES))
        )

    def drawn(self, draws: int, rng: np.random.Generator) -> System:
        return self.uncertainty.drawn_around(self.system, draws, rng)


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
