"""A grid on the directions of v, the vector of each policy's probability of a history.

A direction is called a ray. The components of v are the policies, the target first.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mcesid.base.arrays import AnyArray, Floats, Ints, ratio
from mcesid.base.kernels import core
from mcesid.base.pickling import Fields

# A grid's reach is the largest finite log ratio between two components of a ray.
_SHORTEST_REACH = 1e-3
_LONGEST_REACH = 14.0
# Most histories have ratios near 1, so the levels are closer there.
_WARP = 2.5


def count_rays(levels: int, components: int) -> int:
    return int(levels**components - (levels - 1) ** components)


def most_levels(rays: int, components: int) -> int:
    """The most levels that make a grid of at most `rays` rays, for two or three components."""
    if components == 2:
        return (rays + 1) // 2
    # The root of rays = 3 levels² - 3 levels + 1.
    return int(0.5 + math.sqrt(12 * rays - 3) / 6)


@dataclass(frozen=True, eq=False)
class RayGrid(Fields):
    """Each ray's components are among the levels, and its largest is 1."""

    levels: Floats  # rising from 0 to 1
    components: int

    @classmethod
    def spanning(cls, levels: int, components: int, needed_reach: float) -> "RayGrid":
        # With the square root, the reach grows as the spacing shrinks. The bound needs both.
        reach = min(max(needed_reach, _SHORTEST_REACH), math.sqrt(levels), _LONGEST_REACH)
        depths = np.sinh(_WARP * np.linspace(0, 1, levels - 1)) / np.sinh(_WARP)
        return cls(np.append(0.0, np.exp(-reach * depths[::-1])), components)

    @property
    def _cube_shape(self) -> tuple[int, ...]:
        return (len(self.levels),) * self.components

    @cached_property
    def _cells(self) -> Ints:
        """Each ray's flat index in the cube of levels, ascending."""
        top_level = len(self.levels) - 1
        face = np.indices(self._cube_shape[1:]).reshape(self.components - 1, -1)
        faces = [np.insert(face, axis, top_level, axis=0) for axis in range(self.components)]
        indices = np.concatenate(faces, axis=1)
        return np.unique(np.ravel_multi_index(tuple(indices), self._cube_shape))

    def __len__(self) -> int:
        return len(self._cells)

    @property
    def initial_ray(self) -> int:
        """The ray of all ones, at which every episode begins."""
        return len(self) - 1

    @cached_property
    def rays(self) -> Floats:
        """[components, rays], padded with zeros to whole SIMD lanes."""
        indices = np.array(np.unravel_index(self._cells, self._cube_shape))
        padding = -len(self) % core.lanes
        return np.pad(self.levels[indices], ((0, 0), (0, padding)))

    def interpolate(self, factors: Floats) -> tuple[AnyArray, Floats]:
        """Each ray times each of factors [patterns, components], as a sum of weighted rays.

        This is barycentric interpolation on the Kuhn (Freudenthal) triangulation. It gives the
        rays at the corners of the simplex and their weights, both [patterns, corners, rays].
        """
        products = factors[:, :, None] * self.rays
        largest = products.max(axis=1, keepdims=True)
        scaled = ratio(products, largest, 1.0)
        level_below = np.searchsorted(self.levels, scaled, side="right") - 1
        spacings = np.append(np.diff(self.levels), 1.0)
        fractions = (scaled - self.levels[level_below]) / spacings[level_below]
        # From the cell's lowest corner, the simplex steps along the largest fraction first.
        order = np.argsort(-fractions, axis=1, kind="stable")
        fractions = np.take_along_axis(fractions, order, axis=1)
        strides = len(self.levels) ** np.arange(self.components)[::-1]
        moves = strides[order] * (fractions > 0)
        cells = moves.cumsum(axis=1) - moves
        cells += np.einsum("pcr,c->pr", level_below, strides)[:, None]  # the lowest corner
        weights = -np.diff(fractions, axis=1, prepend=1.0) * largest
        return np.searchsorted(self._cells, cells).astype(np.int32), weights


@dataclass(frozen=True, eq=False)
class RaySchedule(Fields):
    """What each row multiplies v by. The first step also brings in the initial probabilities."""

    factors: Floats  # [patterns, components], all different
    row_patterns: AnyArray  # [steps, rows]; the last serves all later steps

    @classmethod
    def of(cls, components: list[tuple[Floats, Floats]]) -> "RaySchedule":
        """From each component's policy and initial weights."""
        policies, initials = zip(*components, strict=True)
        # The first step differs from the others even if no policy varies.
        steps = max(2, *map(len, policies))
        by_step = [np.broadcast_to(policy, (steps, *policy.shape[1:])) for policy in policies]
        factors = np.stack(by_step, axis=-1)
        factors[0] *= np.stack(initials, axis=-1)[:, None]
        distinct_factors, patterns = np.unique(
            factors.reshape(-1, len(components)), axis=0, return_inverse=True
        )
        return cls(distinct_factors, patterns.reshape(steps, -1).astype(np.int32))

    def patterns_at(self, step: int, rows: Ints) -> AnyArray:
        return self.row_patterns[min(step, len(self.row_patterns) - 1), rows]

    def reach(self, horizon: int) -> float:
        """A bound on any finite log ratio of two components of v."""
        smallest = np.where(self.factors > 0, self.factors, np.inf).min(axis=1)
        by_pattern = np.log(np.maximum(self.factors.max(axis=1) / smallest, 1))
        by_step = by_pattern[self.row_patterns].max(axis=1)
        later_steps = max(horizon - len(by_step), 0)
        return float(by_step[:horizon].sum() + later_steps * by_step[-1])
