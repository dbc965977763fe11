"""Masks on E[zz'], and the parameters that they leave."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mcesid.base.arrays import Bools, Floats, Ints
from mcesid.base.checks import as_floats, require_memory
from mcesid.base.errors import InputError

_WORKING_COPIES = 6


def as_mask(structure: Any, outputs: int, plain_places: Ints, plain_size: int) -> Bools:
    """A mask on z. One on the z of a single lag, [o, a, o', 1], applies to every lag.

    `plain_places` is the place there of each entry of z.
    """
    size = len(plain_places)
    if structure is None:
        return np.ones((size, size), dtype=bool)
    mask = as_floats(structure, "structure") != 0
    if mask.shape == (plain_size, plain_size):
        mask = mask[np.ix_(plain_places, plain_places)]
    elif mask.shape != (size, size):
        lagged = "" if size == plain_size else f", or {(size, size)} with every lag"
        raise InputError(
            f"structure has shape {mask.shape}; it must be {(plain_size, plain_size)}, for [o, a, "
            f"o', 1]{lagged}."
        )
    if (mask != mask.T).any():
        raise InputError("structure must be symmetric. Give structure | structure.T.")
    if not mask.diagonal()[-1 - outputs : -1].all():
        raise InputError(
            "structure must include the diagonal of o'o', or the noise has no bound. Set it to "
            "True."
        )
    return mask


@dataclass(frozen=True)
class Basis:
    """Orthonormal coordinates θ for the symmetric matrices that are zero outside a mask."""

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
    def _lengths(self) -> Floats:
        return np.where(self.rows == self.columns, 1.0, np.sqrt(2))

    def matrix(self, theta: Floats) -> Floats:
        """For any leading axes."""
        matrix = np.zeros((*theta.shape[:-1], self.size, self.size))
        matrix[..., self.rows, self.columns] = matrix[..., self.columns, self.rows] = (
            theta / self._lengths
        )
        return matrix

    def coordinates(self, matrix: Floats) -> Floats:
        return matrix[..., self.rows, self.columns] * self._lengths

    def directions(self) -> Floats:
        return self.matrix(np.eye(len(self.rows)))

    def white_noise(self, outputs: int) -> Floats:
        """The θ under which o' is standard normal, whatever came before."""
        diagonal = np.zeros(self.size)
        diagonal[-1 - outputs : -1] = -0.5
        return self.coordinates(np.diag(diagonal))
