"""The linear maps from θ to potentials, one class for each way of storing features.

Each has `apply` (several θ to potentials), `pull_back` (several sets of counts to totals of the
features or their squares) and `at` (the features of given transitions).
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.linalg import multi_dot
from scipy import sparse

from mcesid.base.arrays import Floats, Ints, Matrix
from mcesid.base.kernels import core
from mcesid.spaces.support import Support
from mcesid.tabular.features.layouts import Layout, StructuredLayout
from mcesid.tabular.features.terms import Term, one_hot


def sparse_design(matrix: Matrix) -> "core.SparseDesign":
    """A copy that the kernels can multiply by."""
    matrix = matrix.tocsr() if sparse.issparse(matrix) else sparse.csr_array(matrix)
    return core.SparseDesign(matrix.shape[1], matrix.indptr, matrix.indices, matrix.data)


@dataclass(frozen=True)
class DenseMap:
    """Features that are stored for every entry of the support."""

    support: Support
    design: Floats  # [entries, features], in Fortran order
    _output: "core.RecycledOutput" = field(default_factory=core.RecycledOutput)

    def apply(self, thetas: Floats, team: "core.Team") -> Floats:
        return core.combine(self.design.T, thetas, self._output, team)

    def pull_back(self, counts: Floats, squared: bool, team: "core.Team") -> Floats:
        return core.contract(self.design.T, counts, squared, team)

    def at(self, rows: Ints, next_states: Ints) -> Matrix:
        return self.design[self.support.positions(rows, next_states)]


@dataclass(frozen=True)
class SlotMap:
    """Features that are stored as a sparse matrix over a layout's slots."""

    layout: Layout
    terms: list[Term]  # terms with keys, or for an entry layout a single pairwise term
    # Whether the slots are then added up for each entry of the support.
    expands_to_entries: bool = False
    _output: "core.RecycledOutput" = field(default_factory=core.RecycledOutput)

    def _design(self) -> Matrix:
        """[slots, features]."""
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
        """The matrices to apply in turn: θ to slots, and then any from slots to entries."""
        stages = [sparse_design(self._design())]
        if self.expands_to_entries:
            stages.append(sparse_design(self.layout.incidence(*self.layout.support.entries())))
        return stages

    def apply(self, thetas: Floats, team: "core.Team") -> Floats:
        values = thetas
        for stage in self.stages[:-1]:
            values = stage.combine(values, core.RecycledOutput(), team)
        return self.stages[-1].combine(values, self._output, team)

    def pull_back(self, counts: Floats, squared: bool, team: "core.Team") -> Floats:
        for stage in reversed(self.stages):
            counts = stage.contract(counts, squared, team)
        return counts

    def at(self, rows: Ints, next_states: Ints) -> Matrix:
        return self.layout.incidence(rows, next_states) @ self._design()


@dataclass(frozen=True)
class BilinearMap:
    """The potentials row_attributes @ θ @ next_attributes.T, with θ as a [P, Q] matrix."""

    support: Support
    row_attributes: Floats  # [rows, P]
    next_attributes: Floats  # [S, Q]

    @cached_property
    def _entries(self) -> tuple[Ints, Ints]:
        return self.support.entries()

    def apply(self, thetas: Floats, team: "core.Team") -> Floats:
        matrices = thetas.reshape(len(thetas), self.row_attributes.shape[1], -1)
        if self.support.is_full:
            tables = np.empty((len(thetas), self.support.rows, self.support.states))
            for matrix, table in zip(matrices, tables, strict=True):
                multi_dot([self.row_attributes, matrix, self.next_attributes.T], out=table)
            return tables.reshape(len(thetas), -1)
        row_weights = self.row_attributes @ matrices
        rows, next_states = self._entries
        potentials = np.zeros((len(thetas), len(rows)))
        for column, attribute in enumerate(self.next_attributes.T):
            potentials += row_weights[:, rows, column] * attribute[next_states]
        return potentials

    def pull_back(self, counts: Floats, squared: bool, team: "core.Team") -> Floats:
        shape = self.support.rows, self.support.states
        left = self.row_attributes.T**2 if squared else self.row_attributes.T
        right = self.next_attributes**2 if squared else self.next_attributes

        def feature_totals(entry_counts: Floats) -> Floats:
            if self.support.is_full:
                return multi_dot([left, entry_counts.reshape(shape), right])
            _, next_states = self._entries
            table = sparse.csr_array((entry_counts, next_states, self.support.starts), shape)
            return left @ (table @ right)

        return np.stack([feature_totals(entry_counts).ravel() for entry_counts in counts])

    def at(self, rows: Ints, next_states: Ints) -> Matrix:
        products = self.row_attributes[rows, :, None] * self.next_attributes[next_states, None, :]
        return products.reshape(len(rows), -1)


LinearMap = DenseMap | SlotMap | BilinearMap
