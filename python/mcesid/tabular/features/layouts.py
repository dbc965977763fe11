"""Where each transition's potential lies in the flat array that an operator takes.

A potential is an unnormalised log probability, and a slot is a position in that array.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from mcesid.base.arrays import Floats, Ints, Matrix, find, starts_of
from mcesid.base.counting import distinct
from mcesid.base.kernels import core
from mcesid.base.pickling import Fields
from mcesid.spaces.support import (
    Lattice,
    Support,
    decode_offsets,
    lattice_steps,
    move_codes,
    offset_codes,
)
from mcesid.tabular.features.affinity import Affinity
from mcesid.tabular.features.terms import Kind, Term, action_keys, one_hot, split_by_term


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


@dataclass(frozen=True)
class _SlotRange:
    """The consecutive slots that hold one kind of potential."""

    start: int
    size: int
    keys: Ints | None  # ascending; None stands for every key below `size`


@dataclass(frozen=True, eq=False)
class StructuredLayout(Fields):
    """A transition's potential is the sum of at most one slot of each kind.

    The kinds are columns, offsets, rows, links and listed entries. Their keys are defined in
    terms.py, and their order in structured_operator.hpp.
    """

    support: Support
    shape: tuple[int, ...]
    offsets: Ints  # codes
    links: Ints  # keys
    listed: Ints  # keys
    has_columns: bool
    has_rows: bool
    affinity: Affinity | None = None  # added to the potentials by the operator

    name = "structured"

    @classmethod
    def for_terms(
        cls, terms: list[Term], support: Support, shape: tuple[int, ...]
    ) -> "StructuredLayout":
        """The layout with a slot for each of the terms' keys that the support allows."""
        offsets = band_of(terms, support, shape)
        links = _distinct_keys(terms, "link")
        listed = _distinct_keys(terms, "listed")
        if support.lattice is not None:
            sources, next_states = np.divmod(links, support.states)
            links = links[support.contains(sources * support.actions, next_states)]
            listed = listed[support.contains(*np.divmod(listed, support.states))]
        kinds = {term.kind for term in terms}
        has_columns = "column" in kinds
        has_rows = "row" in kinds
        return cls(support, shape, offsets, links, listed, has_columns, has_rows)

    def with_affinity(self, affinity: Affinity) -> "StructuredLayout":
        """The operator then needs a link under each step of the band and each listed entry."""
        if self.affinity is not None:
            return replace(self, affinity=affinity)
        states = self.support.states
        rows, next_states = np.divmod(self.listed, states)
        link_keys = [self.links, rows // self.support.actions * states + next_states]
        if len(self.offsets):
            band = Lattice(self.shape, decode_offsets(self.shape, self.offsets))
            is_allowed, next_states = lattice_steps(band, np.arange(states))
            link_keys.append(np.nonzero(is_allowed)[0] * states + next_states[is_allowed])
        return replace(self, links=distinct(np.concatenate(link_keys))[0], affinity=affinity)

    @cached_property
    def _slot_ranges(self) -> dict[Kind, _SlotRange]:
        no_keys = np.zeros(0, dtype=np.int64)
        keys_by_kind: dict[Kind, Ints | None] = {
            "column": None if self.has_columns else no_keys,
            "offset": action_keys(self.offsets, self.support.actions),
            "row": None if self.has_rows else no_keys,
            "link": self.links,
            "listed": self.listed,
        }
        slot_ranges = {}
        start = 0
        for kind, keys in keys_by_kind.items():
            size = self.support.rows if keys is None else len(keys)
            slot_ranges[kind] = _SlotRange(start, size, keys)
            start += size
        return slot_ranges

    @property
    def size(self) -> int:
        return self._slot_ranges["listed"].start + len(self.listed)

    @property
    def bounds(self) -> list[int]:
        """Where each kind of slot begins, and where the last ends."""
        starts = [slot_range.start for slot_range in self._slot_ranges.values()]
        return [*starts, self.size]

    @cached_property
    def operator(self) -> "core.Operator":
        return core.StructuredOperator(
            self.shape,
            self.support.actions,
            decode_offsets(self.shape, self.offsets),
            (self.support.is_full, self.has_columns, self.has_rows),
            self.links,
            self.listed,
            None if self.affinity is None else self.affinity.kernel,
        )

    def slots(self, kind: Kind, keys: Ints) -> Ints:
        """Each key's slot, or -1."""
        slot_range = self._slot_ranges[kind]
        if slot_range.keys is None:
            return slot_range.start + keys
        positions = find(slot_range.keys, keys)
        return np.add(positions, slot_range.start, out=positions, where=positions >= 0)

    def potentials_of(self, terms: list[Term], theta: Floats) -> Floats:
        """θ·g for terms with keys, without compiling a map as many evaluations would."""
        potentials = np.zeros(self.size + 1)  # the last takes the keys that have no slot
        for term, block_theta in split_by_term(theta, terms):
            assert term.keys is not None
            potentials[self.slots(term.kind, term.keys)] += term.design @ block_theta
        return potentials[:-1]

    def as_terms(self, potentials: Floats, name: str) -> list[Term]:
        """Single-feature terms that add up to these potentials."""
        terms = []
        for kind, slot_range in self._slot_ranges.items():
            keys = np.arange(slot_range.size) if slot_range.keys is None else slot_range.keys
            values = potentials[slot_range.start : slot_range.start + slot_range.size]
            terms.append(Term(name, kind, values[:, None], keys))
        return terms

    def incidence(self, rows: Ints, next_states: Ints) -> Matrix:
        """[transitions, size]: the potentials that add up to each transition's."""
        states = self.support.states
        actions = self.support.actions
        source = rows // actions
        # There may be very many transitions: hence narrow types, and one kind's keys at a time.
        action = (rows - source * actions).astype(np.min_scalar_type(-actions))
        slot_type = np.int32 if self.size < 2**31 else np.int64
        make_keys: dict[Kind, Callable[[], Ints]] = {
            "column": lambda: next_states * actions + action,
            "offset": lambda: move_codes(self.shape, source, next_states) * actions + action,
            "row": lambda: rows,
            "link": lambda: source * states + next_states,
            "listed": lambda: rows * states + next_states,
        }
        kinds = [kind for kind, slot_range in self._slot_ranges.items() if slot_range.size]
        slots = np.empty((len(rows), len(kinds)), dtype=slot_type)
        for column, kind in enumerate(kinds):
            slots[:, column] = self.slots(kind, make_keys[kind]())
        has_slot = slots >= 0
        starts = starts_of(has_slot.sum(axis=1))
        return sparse.csr_array(
            (np.ones(starts[-1]), slots[has_slot], starts), (len(rows), self.size)
        )


def band_of(terms: list[Term], support: Support, shape: tuple[int, ...]) -> Ints:
    """The codes of the offsets that have slots."""
    if support.lattice is not None:
        return offset_codes(shape, support.lattice.offsets)
    return np.unique(_distinct_keys(terms, "offset") // support.actions)


def _distinct_keys(terms: list[Term], kind: Kind) -> Ints:
    keys = [term.keys for term in terms if term.kind == kind and term.keys is not None]
    no_keys = np.zeros(0, dtype=np.int64)
    return distinct(np.concatenate([no_keys, *keys]))[0]


Layout = EntryLayout | StructuredLayout


def affinity_at(layout: Layout, rows: Ints, next_states: Ints) -> Floats | float:
    """What the operator adds to each of these transitions' potentials."""
    if layout.affinity is None:
        return 0.0
    sources, actions = np.divmod(rows, layout.support.actions)
    return layout.affinity.potentials_at(sources, actions, next_states)
