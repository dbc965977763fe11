"""A grid on the directions of v, the vector of each policy's probability of a history."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mcesid.base.arrays import AnyArray, Floats, Ints, ratio
from mcesid.base.kernels import core
from mcesid.base.pickling import Fields

# The reach in log ratio grows as the spacing shrinks, since the bound needs both.
_REACH_FOR_ROOT_LEVELS = 1.0
_LONGEST_REACH = 14.0
# Most histories have ratios near 1, so the levels are closer there.
_WARP = 2.5


def count_rays(levels: int, components: int) -> int:
    return int(levels**components - (levels - 1) ** components)


def most_levels(rays: int, components: int) -> int:
    """The most levels that make a grid of at most `rays` rays."""
    return (rays + 1) // 2 if components == 2 else int(0.5 + math.sqrt(12 * rays - 3) / 6)


@dataclass(frozen=True, eq=False)
class RayGrid(Fields):
    """Each ray's components are among the levels, and its largest is 1."""

    levels: Floats  # rising from 0 to 1
    components: int

    @classmethod
    def spanning(cls, levels: int, components: int, needed_reach: float) -> "RayGrid":
        reach = min(
            max(needed_reach, 1e-3), _REACH_FOR_ROOT_LEVELS * math.sqrt(levels), _LONGEST_REACH
        )
        depths = np.sinh(_WARP * np.linspace(0, 1, levels - 1)) / np.sinh(_WARP)
        return cls(np.append(0.0, np.exp(-reach * depths[::-1])), components)

    @cached_property
    def _cells(self) -> Ints:
        """Each ray's flat index in the cube of levels, ascending. The last is all ones."""
        size, shape = len(self.levels), (len(self.levels),) * self.components
        face = np.indices(shape[1:]).reshape(self.components - 1, -1)
        faces = [np.insert(face, axis, size - 1, axis=0) for axis in range(self.components)]
        return np.unique(np.ravel_multi_index(tuple(np.concatenate(faces, axis=1)), shape))

    def __len__(self) -> int:
        return len(self._cells)

    @cached_property
    def rays(self) -> Floats:
        """[components, rays], padded with zeros to whole lanes."""
        indices = np.unravel_index(self._cells, (len(self.levels),) * self.components)
        return np.pad(self.levels[np.array(indices)], ((0, 0), (0, -len(self) % core.lanes)))

    def split(self, factors: Floats) -> tuple[AnyArray, Floats]:
        """Each ray times each of factors [patterns, components], as a sum of weighted rays.

        Gives rays and weights [patterns, corners, rays], from the Kuhn simplex around the product.
        """
        products = factors[:, :, None] * self.rays
        largest = products.max(axis=1, keepdims=True)
        scaled = ratio(products, largest, 1.0)
        below = np.searchsorted(self.levels, scaled, side="right") - 1
        shares = (scaled - self.levels[below]) / np.append(np.diff(self.levels), 1.0)[below]
        order = np.argsort(-shares, axis=1, kind="stable")
        shares = np.take_along_axis(shares, order, axis=1)
        strides = len(self.levels) ** np.arange(self.components)[::-1]
        moves = strides[order] * (shares > 0)
        cells = np.einsum("pcr,c->pr", below, strides)[:, None] + moves.cumsum(axis=1) - moves
        weights = -np.diff(shares, axis=1, prepend=1.0) * largest
        return np.searchsorted(self._cells, cells).astype(np.int32), weights


@dataclass(frozen=True, eq=False)
class RaySchedule(Fields):
    """What each row multiplies v by. The first step also brings in the initial probabilities."""

    factors: Floats  # [patterns, components], all different
    row_patterns: AnyArray  # [steps, rows]; the last serves all later steps

    @classmethod
    def of(cls, behaviours: list[tuple[Floats, Floats]]) -> "RaySchedule":
        """From each component's policy and initial weights."""
        steps = max(2, *(len(policy) for policy, _ in behaviours))
        factors = np.stack(
            [np.broadcast_to(p, (steps, *p.shape[1:])) for p, _ in behaviours], axis=-1
        )
        factors[0] *= np.stack([initial for _, initial in behaviours], axis=-1)[:, None]
        distinct, codes = np.unique(
            factors.reshape(-1, len(behaviours)), axis=0, return_inverse=True
        )
        return cls(distinct, codes.reshape(steps, -1).astype(np.int32))

    def at(self, step: int, rows: Ints) -> AnyArray:
        return self.row_patterns[min(step, len(self.row_patterns) - 1), rows]

    def reach(self, horizon: int) -> float:
        """A bound on any finite log ratio of two components of v."""
        smallest = np.where(self.factors > 0, self.factors, np.inf).min(axis=1)
        spreads = np.log(np.maximum(self.factors.max(axis=1) / smallest, 1))[self.row_patterns].max(
            axis=1
        )
        return float(spreads[:horizon].sum() + max(horizon - len(spreads), 0) * spreads[-1])
