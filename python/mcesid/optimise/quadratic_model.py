"""What Newton's method asks of a smooth loss: its quadratic model at a point."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from mcesid.base.arrays import Floats, ratio
from mcesid.base.kernels import core

LinearOperator = Callable[[Floats], Floats]


class QuadraticModel(ABC):
    """A loss at a given θ, without its penalty. It need only be usable until the next is made."""

    value: float  # in nats
    gradient: Floats
    is_exact = True  # if not, the curvature is not the Hessian, and secant pairs correct it
    has_costly_products = False  # if so, steps from the preconditioner alone are tried first
    has_exponential_tails = True  # as a softmax has. If so, a step may be worth repeating
    max_products = 500  # in a linear solve
    team = core.Team(1)  # for the vector work of a solve

    @abstractmethod
    def times(self, direction: Floats) -> Floats:
        """The curvature's product with a direction.

        The curvature is the Hessian, or the Gauss-Newton matrix if that could be indefinite.
        """

    @abstractmethod
    def diagonal(self) -> Floats:
        """The curvature's diagonal. An error in it costs only time."""

    def product(self) -> LinearOperator:
        """`times`, or a `core.Product` that does the same without holding the GIL."""
        return self.times

    def preconditioner(self, penalties: Floats) -> LinearOperator:
        """A rough inverse of curvature + diag(penalties), which is 0 where those are infinite."""
        inverse_diagonal = ratio(1.0, self.diagonal() + penalties)
        return lambda residual: inverse_diagonal * residual

    def shortened(self, step: Floats) -> Floats | None:
        """What to try in place of a Newton step that outruns the quadratic model, if it does."""
        return None

    def solve(self, right_side: Floats, penalties: Floats, accuracy: float) -> Floats:
        """x with (curvature + diag(penalties)) x = right_side, by conjugate gradients.

        It stops once the preconditioned residual has shrunk by the factor `accuracy`.
        """
        preconditioner = self.preconditioner(penalties)
        solution, _ = core.conjugate_gradients(
            self.product(),
            penalties,
            preconditioner,
            right_side,
            accuracy,
            self.max_products,
            self.team,
        )
        return solution


Objective = Callable[[Floats], QuadraticModel]


def finite_part(penalties: Floats) -> Floats:
    """An infinite penalty holds its variable at 0, where it costs nothing."""
    return np.where(penalties < np.inf, penalties, 0.0)


def penalty_at(theta: Floats, penalties: Floats) -> float:
    """½ Σ λ θ²."""
    return float(theta @ (finite_part(penalties) * theta)) / 2


def penalised_loss(objective: Objective, penalties: Floats, theta: Floats) -> float:
    return objective(theta).value + penalty_at(theta, penalties)
