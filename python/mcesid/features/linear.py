"""The linear maps from θ to potentials, one class for each way of storing features.

Each has `apply` (θ to potentials), `pull_back` (counts to feature totals), `at` (the features of
given transitions) and `squared` (the same map with each feature squared).
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from mcesid.arrays import Floats, Ints, Matrix, owners_of
from mcesid.data.support import Support
from mcesid.features.layouts import EntryLayout, StructuredLayout
from mcesid.features.terms import Term, one_hot


def _narrow(matrix: Matrix) -> Matrix:
    """32-bit indices where they fit: the products are bound by memory traffic."""
    matrix = sparse.csr_array(matrix)
    if max(matrix.nnz, *matrix.shape) < np.iinfo(np.int32).max:
        matrix.indices, matrix.indptr = (
            a.astype(np.int32) for a in (matrix.indices, matrix.indptr)
        )
    return matrix


@dataclass(frozen=True)
class SlotMap:
    """θ to a layout's slots, which `spread` adds into entries unless the operator takes them."""

    layout: EntryLayout | StructuredLayout
    design: Matrix
    spread: Matrix | None = None

    @classmethod
    def of_keyed(cls, terms: list[Term], layout: StructuredLayout, by_entry: bool) -> "SlotMap":
        blocks = [
            one_hot(layout.slots(term.kind, term.keys), layout.size).T
            @ sparse.csr_array(term.design)
            for term in terms
            if term.keys is not None
        ]
        spread = None
        if by_entry:
            spread = _narrow(
                layout.incidence(*layout.support.entries(), {term.kind for term in terms})
            )
        return cls(layout, _narrow(sparse.hstack(blocks)), spread)

    @cached_property
    def _transposes(self) -> tuple[Matrix, Matrix | None]:
        return self.design.T, None if self.spread is None else self.spread.T

    def apply(self, theta: Floats) -> Floats:
        slots: Floats = self.design @ theta
        return slots if self.spread is None else self.spread @ slots

    def pull_back(self, counts: Floats) -> Floats:
        design, spread = self._transposes
        sums: Floats = design @ (counts if spread is None else spread @ counts)
        return sums

    def at(self, rows: Ints, next_states: Ints) -> Matrix:
        return self.layout.incidence(rows, next_states) @ self.design

    def squared(self) -> "SlotMap":
        return replace(self, design=self.design * self.design)


@dataclass(frozen=True)
class BilinearMap:
    support: Support
    left: Floats
    right: Floats

    @cached_property
    def _entries(self) -> tuple[Ints, Ints]:
        return owners_of(self.support.lengths), self.support.next_states()

    def apply(self, theta: Floats) -> Floats:
        by_row = self.left @ theta.reshape(self.left.shape[1], -1)
        if self.support.is_full:
            return (by_row @ self.right.T).ravel()
        rows, next_states = self._entries
        potentials = np.zeros(len(rows))
        for first, second in zip(by_row.T, self.right.T, strict=True):
            potentials += first[rows] * second[next_states]
        return potentials

    def pull_back(self, counts: Floats) -> Floats:
        shape = self.support.rows, self.support.states
        if self.support.is_full:
            table = counts.reshape(shape)
        else:
            table = sparse.csr_array((counts, self._entries[1], self.support.starts), shape)
        return (self.left.T @ (table @ self.right)).ravel()

    def at(self, rows: Ints, next_states: Ints) -> Matrix:
        products = self.left[rows, :, None] * self.right[next_states, None, :]
        return products.reshape(len(rows), -1)

    def squared(self) -> "BilinearMap":
        return BilinearMap(self.support, self.left**2, self.right**2)


LinearMap = SlotMap | BilinearMap
