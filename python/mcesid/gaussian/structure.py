"""Masks on the moments E[zz'], and the parameters that they leave."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mcesid.base.arrays import Bools, Floats, Ints
from mcesid.base.checks import as_floats, require_memory
from mcesid.base.errors import InputError
from mcesid.gaussian.design import Lags

_WORKING_COPIES = 6  # of the basis matrices, that a Newton step holds at once


def as_mask(structure: Any, lags: Lags) -> Bools:
    """A mask on zz'. A mask for a single lag, with z = [o, a, o', 1], applies to every lag."""
    size = len(lags.channel) + 1
    if structure is None:
        return np.ones((size, size), dtype=bool)
    mask = as_floats(structure, "structure") != 0

    channels = lags.outputs + lags.inputs
    one_lag_size = channels + lags.outputs + 1
    if mask.shape == (one_lag_size, one_lag_size):
        one_lag_index = np.append(lags.regressor_channel, np.arange(channels, one_lag_size))
        mask = mask[np.ix_(one_lag_index, one_lag_index)]
    elif mask.shape != (size, size):
        alternative = "" if size == one_lag_size else f", or {(size, size)} with every lag"
        raise InputError(
            f"structure has shape {mask.shape}; it must be {(one_lag_size, one_lag_size)}, for "
            f"[o, a, o', 1]{alternative}."
        )
    if (mask != mask.T).any():
        raise InputError("structure must be symmetric. Give structure | structure.T.")
    if not mask.diagonal()[lags.regressors : -1].all():
        raise InputError(
            "structure must include the diagonal of o'o', or the noise has no bound. Set it to "
            "True."
        )
    return mask


@dataclass(frozen=True)
class Basis:
    """Orthonormal coordinates θ for the symmetric matrices that are zero outside a mask.

    Each coordinate belongs to an entry of the upper triangle, at `rows` and `columns`.
    """

    rows: Ints
    columns: Ints
    size: int

    @classmethod
    def of(cls, mask: Bools) -> "Basis":
        rows, columns = np.nonzero(np.triu(mask))
        require_memory(
            8 * _WORKING_COPIES * len(rows) * mask.size,
            f"Matching {len(rows):,} moments",
            "Use fewer lags or a sparser structure.",
        )
        return cls(rows, columns, len(mask))

    @property
    def _norms(self) -> Floats:
        """An entry off the diagonal occurs twice in the matrix."""
        return np.where(self.rows == self.columns, 1.0, np.sqrt(2))

    def matrix(self, theta: Floats) -> Floats:
        """The matrix with these coordinates, for any leading axes."""
        entries = theta / self._norms
        matrix = np.zeros((*theta.shape[:-1], self.size, self.size))
        matrix[..., self.rows, self.columns] = entries
        matrix[..., self.columns, self.rows] = entries
        return matrix

    def coordinates(self, matrix: Floats) -> Floats:
        return matrix[..., self.rows, self.columns] * self._norms

    def directions(self) -> Floats:
        """[coordinates, size, size]: the basis matrices."""
        return self.matrix(np.eye(len(self.rows)))

    def white_noise(self, outputs: int) -> Floats:
        """The θ under which o' is standard normal, whatever came before."""
        diagonal = np.zeros(self.size)
        diagonal[-1 - outputs : -1] = -0.5
        return self.coordinates(np.diag(diagonal))
