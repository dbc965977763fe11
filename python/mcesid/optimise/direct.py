"""Direct inner solves for Newton's method, where the curvature is small and has a known root."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from mcesid.base.arrays import Floats
from mcesid.optimise.newton import NewtonCG, Secant
from mcesid.optimise.quadratic_model import QuadraticModel, finite_part

_RANK_TOLERANCE = 1e-10  # as a share of the largest singular value
# A step cut this short has met curvature that the model lacks, so the next is damped.
_SHORT_STEP = 0.1
_MIN_DAMPING = 1e-5
_DAMPING_FACTOR = 10.0


def inverse_root(root: Floats, penalties: Floats, damping: float = 0.0) -> Floats:
    """X, where X X' is a generalised inverse of root'root + diag(penalties).

    Damping multiplies that matrix's diagonal by 1 + damping². X is 0 where a penalty is infinite.
    """
    finite_penalties = finite_part(penalties)
    root = np.vstack([root, np.diag(np.sqrt(finite_penalties))[finite_penalties > 0]])
    # Columns of equal norm make the rank independent of the variables' units.
    norms = np.linalg.norm(root, axis=0)
    is_held = np.isinf(penalties) | (norms <= _RANK_TOLERANCE**2 * norms.max())
    norms[is_held] = np.inf
    _, singular_values, directions = np.linalg.svd(root / norms, full_matrices=False)
    is_kept = singular_values > _RANK_TOLERANCE * singular_values[0]
    return directions[is_kept].T / np.hypot(singular_values[is_kept], damping) / norms[:, None]


class SquareRootModel(QuadraticModel):
    """Its curvature is root'root. Solving from the root avoids squaring the condition number.

    Outside the loss's domain the value is infinite, and nothing else is read.
    """

    has_exponential_tails = False

    def __init__(self, value: float, gradient: Floats, make_root: Callable[[], Floats]) -> None:
        self.value = value
        self.gradient = gradient
        self._make_root = make_root
        self._root: Floats | None = None

    def root(self) -> Floats:
        if self._root is None:
            self._root = self._make_root()
        return self._root

    def times(self, direction: Floats) -> Floats:
        return (self.root() @ direction) @ self.root()

    def diagonal(self) -> Floats:
        return (self.root() ** 2).sum(axis=0)

    def solve(
        self, right_side: Floats, penalties: Floats, accuracy: float = 0.0, damping: float = 0.0
    ) -> Floats:
        """By the singular value decomposition, which meets any accuracy."""
        inverse = inverse_root(self.root(), penalties, damping)
        return inverse @ (right_side @ inverse)


class DirectNewton(NewtonCG):
    """With exact inner solves, and Levenberg-Marquardt damping if the loss is not convex."""

    model: SquareRootModel
    takes_last_step = False  # the decrement is exact

    def __init__(
        self, objective: Callable[[Floats], SquareRootModel], theta: Floats, *, is_convex: bool
    ) -> None:
        super().__init__(objective, theta)
        self._is_convex = is_convex
        self._damping = 0.0

    def newton_step(
        self, penalties: Floats, secants: Sequence[Secant] = ()
    ) -> tuple[Floats, float]:
        """The decrement is the undamped step's, so that damping cannot pass for convergence."""
        downhill = -self._gradient(penalties)
        step = self.model.solve(downhill, penalties)
        decrement = math.sqrt(abs(downhill @ step))
        if self._damping > 0:
            step = self.model.solve(downhill, penalties, damping=self._damping)
        return step, decrement

    def search_along(self, step: Floats, decrement: float, penalties: Floats) -> bool:
        has_moved = super().search_along(step, decrement, penalties)
        if self._step_length >= 1:
            self._damping /= _DAMPING_FACTOR
        elif self._step_length < _SHORT_STEP and not self._is_convex:
            self._damping = max(self._damping * _DAMPING_FACTOR, _MIN_DAMPING)
        return has_moved
