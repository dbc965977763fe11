"""What the solver asks of a smooth loss: its quadratic expansion at a point."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from mcesid.base.arrays import Floats, ratio

MOST_PRODUCTS = 500  # in one linear solve


class Expansion(ABC):
    """A loss at one θ, without its penalty. It need only be usable until the next is made."""

    value: float  # in nats
    gradient: Floats

    @abstractmethod
    def times(self, direction: Floats) -> Floats:
        """The curvature's product with a direction.

        The curvature is the Hessian, or the Gauss-Newton matrix if that could be indefinite.
        """

    @abstractmethod
    def diagonal(self) -> Floats:
        """The curvature's diagonal. A rough one costs only time."""

    def preconditioner(self, penalties: Floats) -> Callable[[Floats], Floats]:
        """A rough inverse of curvature + diag(penalties), which is 0 where those are infinite."""
        inverse = ratio(1.0, self.diagonal() + penalties)
        return lambda residual: inverse * residual

    def solve(self, right: Floats, penalties: Floats, accuracy: float) -> Floats:
        """x with (curvature + diag(penalties)) x = right, by conjugate gradients.

        It stops once the preconditioned residual has shrunk by the factor `accuracy`.
        """
        precondition, finite = self.preconditioner(penalties), finite_part(penalties)
        x, residual = np.zeros_like(right), right.copy()
        direction = precondition(residual)
        size = first = float(residual @ direction)
        for _ in range(MOST_PRODUCTS):
            if size <= accuracy**2 * first:
                break
            product = self.times(direction) + finite * direction
            if not (curvature := float(direction @ product)) > 0:
                return x if x.any() else direction
            x += size / curvature * direction
            residual -= size / curvature * product
            scaled, previous = precondition(residual), size
            size = float(residual @ scaled)
            direction = scaled + size / previous * direction
        return x


Objective = Callable[[Floats], Expansion]


def finite_part(penalties: Floats) -> Floats:
    """An infinite penalty holds its variable at 0, where it costs nothing."""
    return np.where(penalties < np.inf, penalties, 0.0)
