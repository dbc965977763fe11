"""A policy's occupancy and values, over some steps or over an infinite horizon.

An infinite horizon is one step of the same passes. It starts from the total occupancy, and ends on
the stationary values, which both solve a linear system.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order
from scipy.sparse.linalg import LinearOperator, gmres

from mcesid.base.arrays import AnyArray, Bools, Floats, Matrix
from mcesid.base.errors import InputError
from mcesid.tabular.evaluation.long_run import chain_matrices, leaving_matrix, solve_left
from mcesid.tabular.evaluation.posterior import PosteriorMean

_MOST_FACTORISED = 5_000_000  # entries of the rows that a policy takes
_ACCURACY = 1e-10
_KRYLOV_CELLS = 20_000_000  # states times the vectors that are kept
_MOST_PRODUCTS = 3000
_TOO_SLOW = (
    "The infinite horizon does not converge, since episodes last too long for a model this large. "
    "Give a lower discount, or a finite horizon."
)


def _reachable(moves: Matrix, is_source: Bools) -> Bools:
    size = len(is_source)
    with_source = sparse.block_array(
        [[moves, sparse.csr_array((size, 1))], [sparse.csr_array(is_source[None]), None]],
        format="csr",
    )
    is_reached = np.zeros(size + 1, dtype=bool)
    is_reached[breadth_first_order(with_source, size, return_predecessors=False)] = True
    return is_reached[:-1]


def _iterated(product: Callable[[Floats], Floats], vector: Floats) -> Floats:
    """x with x = vector + product(x), by GMRES."""
    size = len(vector)
    kept = int(np.clip(_KRYLOV_CELLS // size, 10, 200))
    operator = LinearOperator((size, size), lambda x: x - product(x), dtype=np.float64)
    solution, failure = gmres(
        operator, vector, rtol=_ACCURACY, restart=kept, maxiter=_MOST_PRODUCTS // kept
    )
    if failure:
        raise InputError(_TOO_SLOW)
    return np.asarray(solution)


class StationaryChain:
    """One policy [1, S, A] under one law. With no discount, it leaves out what can never end."""

    def __init__(self, law: PosteriorMean, policy: Floats, discount: float) -> None:
        self._law = law
        self._policy = policy
        self._discount = discount
        self._moves: Matrix | None = None
        lengths = law.data.dynamics.layout.support.lengths
        if lengths[policy.ravel() > 0].sum() <= _MOST_FACTORISED:
            self._moves, ending = chain_matrices(law, policy[0])
            ends = discount * ending.sum(axis=1) + (1 - discount)
            self._can_end = _reachable(self._moves.T, ends > 0)
            leaving = leaving_matrix(discount * self._moves, ends)
            self._leaving = leaving[self._can_end][:, self._can_end]

    def _solved(self, matrix: Matrix, vector: Floats) -> Floats:
        solution = np.zeros(len(vector))
        if self._can_end.any():
            solution[self._can_end] = solve_left(matrix, vector[self._can_end])
        return solution

    def require_ending(self, initial: Floats) -> None:
        if self._moves is None:
            return  # its solve will fail
        is_endless = _reachable(self._moves, initial > 0) & ~self._can_end
        if is_endless.any():
            state = self._law.data.states.text(int(is_endless.argmax()))
            raise InputError(
                f"The infinite horizon does not converge: an episode may reach state {state}, and "
                "then never ends. Give a discount below 1, until= (--until), or a finite horizon."
            )

    def pushed(self, occupancy: Floats) -> Floats:
        """[S]: what goes on after a step, discounted."""
        return self._law.chain.masses(self._policy, 2, self._discount, occupancy)[0][1]

    def occupancy(self, initial: Floats) -> Floats:
        """[S]: the discounted steps that begin in each state."""
        if self._moves is None:
            return _iterated(self.pushed, initial).clip(min=0)
        return self._solved(self._leaving, initial).clip(min=0)

    def _backed_up(self, paid: Floats, values: Floats) -> Floats:
        return self._law.chain.values(self._policy, 1, self._discount, paid, None, values)[0][0]

    def values(self, paid: Floats) -> Floats:
        """[S], if the rows pay `paid` [1, rows]."""
        of_one_step = self._backed_up(paid, np.zeros(self._policy.shape[1]))
        if self._moves is None:
            return _iterated(partial(self._backed_up, 0 * paid), of_one_step)
        return self._solved(self._leaving.T, of_one_step)


class ValuePasses:
    def __init__(self, law: PosteriorMean, steps: int, discount: float, is_endless: bool) -> None:
        self.law = law
        self.steps = steps
        self.discount = discount
        self._is_endless = is_endless

    def masses(self, policy: AnyArray, initial: Floats) -> tuple[Floats, Floats]:
        """The discounted occupancy [steps, S], and its sum [rows]."""
        if self._is_endless:
            chain = StationaryChain(self.law, policy, self.discount)
            chain.require_ending(initial)
            initial = chain.occupancy(initial)
        return self.law.chain.masses(policy, self.steps, self.discount, initial)

    def final_values(self, policy: AnyArray, paid: Floats) -> Floats | None:
        """V after the last step, unless it is 0."""
        if not self._is_endless:
            return None
        return StationaryChain(self.law, policy, self.discount).values(paid)
