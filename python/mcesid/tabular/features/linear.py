"""The linear maps from θ to potentials, one class for each way of storing features.

Each has `apply` (several θ to potentials), `pull_back` (several sets of counts to totals of the
features or their squares) and `at` (the features of given transitions).
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.linalg import multi_dot
from scipy import sparse

from mcesid.base.arrays import Floats, Ints, Matrix, owners_of
from mcesid.base.kernels import core
from mcesid.spaces.support import Support
from mcesid.tabular.features.layouts import Layout, StructuredLayout
from mcesid.tabular.features.terms import Term, one_hot


def compiled(matrix: Matrix) -> "core.SparseDesign":
    matrix = sparse.csr_array(matrix)
    return core.SparseDesign(matrix.shape[1], matrix.indptr, matrix.indices, matrix.data)


@dataclass(frozen=True)
class DenseMap:
    support: Support
    design: Floats  # [entries, features], in Fortran order
    _spare: "core.RecycledOutput" = field(default_factory=core.RecycledOutput)

    def apply(self, thetas: Floats, team: "core.Team") -> Floats:
        return core.combine(self.design.T, thetas, self._spare, team)

    def pull_back(self, counts: Floats, squared: bool, team: "core.Team") -> Floats:
        return core.contract(self.design.T, counts, squared, team)

    def at(self, rows: Ints, next_states: Ints) -> Matrix:
        return self.design[self.support.positions(rows, next_states)]


@dataclass(frozen=True)
class SlotMap:
    """θ to a layout's slots, which are then added into entries if the operator needs those."""

    layout: Layout
    terms: list[Term]
    spreads: bool = False
    _spare: "core.RecycledOutput" = field(default_factory=core.RecycledOutput)

    def _design(self) -> Matrix:
        layout = self.layout
        if not isinstance(layout, StructuredLayout):
            return self.terms[0].design
        blocks = [
            one_hot(layout.slots(term.kind, term.keys), layout.size).T
            @ sparse.csc_array(term.design)
            for term in self.terms
            if term.keys is not None
        ]
        return sparse.hstack(blocks, format="csc")

    @cached_property
    def stages(self) -> list["core.SparseDesign"]:
        stages = [compiled(self._design())]
        if self.spreads and isinstance(self.layout, StructuredLayout):
            stages.append(compiled(self.layout.incidence(*self.layout.support.entries())))
        return stages

    def apply(self, thetas: Floats, team: "core.Team") -> Floats:
        *first, last = self.stages
        for stage in first:
            thetas = stage.combine(thetas, core.RecycledOutput(), team)
        return last.combine(thetas, self._spare, team)

    def pull_back(self, counts: Floats, squared: bool, team: "core.Team") -> Floats:
        for stage in reversed(self.stages):
            counts = stage.contract(counts, squared, team)
        return counts

    def at(self, rows: Ints, next_states: Ints) -> Matrix:
        return self.layout.incidence(rows, next_states) @ self._design()


@dataclass(frozen=True)
class BilinearMap:
    support: Support
    left: Floats
    right: Floats

    @cached_property
    def _entries(self) -> tuple[Ints, Ints]:
        return owners_of(self.support.lengths), self.support.next_states()

    def apply(self, thetas: Floats, team: "core.Team") -> Floats:
        forms = thetas.reshape(len(thetas), self.left.shape[1], -1)
        if self.support.is_full:
            return np.stack([multi_dot([self.left, own, self.right.T]).ravel() for own in forms])
        by_row, (rows, next_states) = self.left @ forms, self._entries
        potentials = np.zeros((len(thetas), len(rows)))
        for column, attribute in enumerate(self.right.T):
            potentials += by_row[:, rows, column] * attribute[next_states]
        return potentials

    def pull_back(self, counts: Floats, squared: bool, team: "core.Team") -> Floats:
        shape = self.support.rows, self.support.states
        left, right = (own**2 if squared else own for own in (self.left.T, self.right))

        def pulled(own: Floats) -> Floats:
            if self.support.is_full:
                return multi_dot([left, own.reshape(shape), right])
            table = sparse.csr_array((own, self._entries[1], self.support.starts), shape)
            return left @ (table @ right)

        return np.stack([pulled(own).ravel() for own in counts])

    def at(self, rows: Ints, next_states: Ints) -> Matrix:
        products = self.left[rows, :, None] * self.right[next_states, None, :]
        return products.reshape(len(rows), -1)


LinearMap = DenseMap | SlotMap | BilinearMap
