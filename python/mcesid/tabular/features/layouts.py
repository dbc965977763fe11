"""Where each transition's potential lies in the flat array that an operator takes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from mcesid.base.arrays import Floats, Ints, Matrix, find, starts_of
from mcesid.base.counting import distinct
from mcesid.base.kernels import core
from mcesid.base.pickling import Fields
from mcesid.spaces.support import Lattice, Support, decode_offsets, move_codes, offset_codes
from mcesid.tabular.features.affinity import Affinity
from mcesid.tabular.features.terms import Kind, Term, action_keys, one_hot


def sparse_operator(support: Support) -> "core.SparseOperator":
    return core.SparseOperator(
        support.states, support.actions, support.starts, support.next_states()
    )


@dataclass(frozen=True, eq=False)
class EntryLayout(Fields):
    """One potential for each entry of the support."""

    support: Support

    affinity = None

    @property
    def name(self) -> str:
        return "dense" if self.support.is_full else "sparse"

    @property
    def size(self) -> int:
        return self.support.size

    @cached_property
    def operator(self) -> "core.Operator":
        if self.support.is_full:
            return core.DenseOperator(self.support.states, self.support.actions)
        return sparse_operator(self.support)

    def incidence(self, rows: Ints, next_states: Ints) -> Matrix:
        """[transitions, size]: the potentials that add up to each transition's."""
        return one_hot(self.support.positions(rows, next_states), self.size)


@dataclass(frozen=True, eq=False)
class StructuredLayout(Fields):
    """Columns, offsets, rows, links and listed entries, as in structured_operator.hpp."""

    support: Support
    shape: tuple[int, ...]
    offsets: Ints  # codes
    links: Ints
    listed: Ints
    has_columns: bool
    has_rows: bool
    affinity: Affinity | None = None  # added to the potentials by the operator

    name = "structured"

    @classmethod
    def holding(
        cls, terms: list[Term], support: Support, shape: tuple[int, ...]
    ) -> "StructuredLayout":
        def keys(kind: Kind) -> Ints:
            found = [term.keys for term in terms if term.kind == kind and term.keys is not None]
            return distinct(np.concatenate([np.zeros(0, dtype=np.int64), *found]))[0]

        offsets, links, listed = (
            np.unique(keys("offset") // support.actions),
            keys("link"),
            keys("listed"),
        )
        if support.lattice is not None:
            offsets = offset_codes(shape, support.lattice.offsets)
            sources, reached = np.divmod(links, support.states)
            links = links[support.contains(sources * support.actions, reached)]
            listed = listed[support.contains(*np.divmod(listed, support.states))]
        kinds = {term.kind for term in terms}
        return cls(support, shape, offsets, links, listed, "column" in kinds, "row" in kinds)

    def with_affinity(self, affinity: Affinity) -> "StructuredLayout":
        """The operator then needs a link under each step of the band and each listed entry."""
        if self.affinity is not None:
            return replace(self, affinity=affinity)
        states = self.support.states
        rows, reached = np.divmod(self.listed, states)
        keys = [self.links, rows // self.support.actions * states + reached]
        if len(self.offsets):
            band = Lattice(self.shape, decode_offsets(self.shape, self.offsets))
            allowed, reached = band.steps(np.arange(states))
            keys.append(np.nonzero(allowed)[0] * states + reached[allowed])
        return replace(self, links=distinct(np.concatenate(keys))[0], affinity=affinity)

    @cached_property
    def _sections(self) -> dict[Kind, tuple[int, Ints | None]]:
        """Each kind's first slot, and its keys unless it has them all."""
        keys: dict[Kind, Ints | None] = {
            "column": None if self.has_columns else self.links[:0],
            "offset": action_keys(self.offsets, self.support.actions),
            "row": None if self.has_rows else self.links[:0],
            "link": self.links,
            "listed": self.listed,
        }
        sizes = [self.support.rows if own is None else len(own) for own in keys.values()]
        firsts = starts_of(np.array(sizes)).tolist()
        return {kind: (firsts[index], own) for index, (kind, own) in enumerate(keys.items())}

    @property
    def size(self) -> int:
        return self._sections["listed"][0] + len(self.listed)

    @property
    def bounds(self) -> list[int]:
        """Where each kind of slot begins, and where the last ends."""
        return [*(first for first, _ in self._sections.values()), self.size]

    @cached_property
    def operator(self) -> "core.Operator":
        offsets, support = decode_offsets(self.shape, self.offsets), self.support
        parts = support.is_full, self.has_columns, self.has_rows
        logs = None if self.affinity is None else self.affinity.logs
        return core.StructuredOperator(
            self.shape, support.actions, offsets, parts, self.links, self.listed, logs
        )

    def slots(self, kind: Kind, keys: Ints) -> Ints:
        """Each key's place among the potentials, or -1."""
        first, own = self._sections[kind]
        if own is None:
            return first + keys
        positions = find(own, keys)
        return np.add(positions, first, out=positions, where=positions >= 0)

    def terms_of(self, potentials: Floats, name: str) -> list[Term]:
        """Single-feature terms that add up to these potentials."""
        terms = []
        for kind, (first, own) in self._sections.items():
            keys = np.arange(self.support.rows) if own is None else own
            terms.append(Term(name, kind, potentials[first : first + len(keys), None], keys))
        return terms

    def incidence(self, rows: Ints, next_states: Ints) -> Matrix:
        """[transitions, size]: the potentials that add up to each transition's."""
        states, actions = self.support.states, self.support.actions
        source = rows // actions
        action = (rows - source * actions).astype(np.min_scalar_type(-actions))
        keys: dict[Kind, Callable[[], Ints]] = {
            "column": lambda: next_states * actions + action,
            "offset": lambda: move_codes(self.shape, source, next_states) * actions + action,
            "row": lambda: rows,
            "link": lambda: source * states + next_states,
            "listed": lambda: rows * states + next_states,
        }
        held = [kind for kind, (_, own) in self._sections.items() if own is None or len(own)]
        slots = np.empty((len(rows), len(held)), dtype=np.int32 if self.size < 2**31 else np.int64)
        for column, kind in zip(slots.T, held, strict=True):
            column[:] = self.slots(kind, keys[kind]())
        is_held = slots >= 0
        starts = starts_of(is_held.sum(axis=1))
        return sparse.csr_array(
            (np.ones(starts[-1]), slots[is_held], starts), (len(rows), self.size)
        )


Layout = EntryLayout | StructuredLayout


def affinity_at(layout: Layout, rows: Ints, next_states: Ints) -> Floats | float:
    """What the operator adds to each of these transitions' potentials."""
    if layout.affinity is None:
        return 0.0
    return layout.affinity.logs[rows // layout.support.actions, next_states]
