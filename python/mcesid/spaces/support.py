"""Which next states each row allows. Row o * actions + a is the pair (o, a)."""

import math
import operator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy  # which imports its parts when they are first used

from mcesid.base.arrays import AnyArray, Bools, Ints, find, segment_ids, shape_of, starts_of
from mcesid.base.checks import MOST_PAIRS, require_memory, whole_number
from mcesid.base.errors import InputError
from mcesid.base.pickling import Fields
from mcesid.spaces.space import Space

# Indices, potentials, their exponentials and counts, with room for temporaries.
BYTES_AN_ENTRY = 80
_BYTES_AN_OFFSET = 100  # as a tuple in a list
_BYTES_A_LATTICE_STEP = 24  # its next state and whether it is allowed, with temporaries
_BYTES_A_CSR_ITEM = 32  # a value or a row, while a matrix is converted
_USE_FEWER_ENTRIES = (
    "Give a sparse support or a Lattice, or use features that do not need a value for every "
    "transition: the default ones, displacements, or indicators of the action and next state."
)


@dataclass(frozen=True, eq=False)
class Lattice(Fields):
    """A support in which states lie on a grid, in C order, and move by one of `offsets`.

    A step off the edge is not allowed.

    Args:
        shape: The number of levels along each axis. For a line it may be one integer.
        offsets: The possible steps, each with a whole number for every axis.
    """

    shape: Any
    offsets: Any

    def __post_init__(self) -> None:
        try:
            size = _BYTES_AN_OFFSET * operator.length_hint(self.offsets)
            require_memory(size, "That many offsets", "Give fewer.")
            shape = np.atleast_1d(self.shape)
            offsets = np.array(list(self.offsets))
        except (TypeError, ValueError, OverflowError) as error:
            raise InputError(f"A lattice needs a shape and a list of offsets: {error}") from None
        if len(shape) == 1 and offsets.ndim == 1:
            offsets = offsets[:, None]
        if shape.ndim != 1 or shape.dtype.kind not in "iu" or not shape.size or shape.min() < 1:
            raise InputError(f"A lattice's shape must be positive integers, not {self.shape!r}.")
        if offsets.dtype.kind not in "iu" or offsets.shape[1:] != shape.shape:
            raise InputError(
                f"A lattice of shape {tuple(shape.tolist())} needs integer offsets of shape "
                f"[count, {len(shape)}], not {offsets.shape}."
            )
        whole_number(math.prod(shape.tolist()), "The number of states in a lattice", 1, MOST_PAIRS)
        possible = offsets[(np.abs(offsets) < shape).all(axis=1)].astype(np.int64)
        object.__setattr__(self, "shape", tuple(shape.tolist()))
        object.__setattr__(self, "offsets", np.unique(possible, axis=0))


def lattice_steps(lattice: Lattice, states: Ints) -> tuple[Bools, Ints]:
    """[states, offsets]: whether each step stays on the grid, and where it leads."""
    allowed = np.ones((len(states), len(lattice.offsets)), dtype=bool)
    jumps = np.zeros(len(lattice.offsets), dtype=np.int64)
    for axis, position in enumerate(np.unravel_index(states, lattice.shape)):
        moves = lattice.offsets[:, axis]
        size = lattice.shape[axis]
        allowed &= (position[:, None] >= -moves) & (position[:, None] < size - moves)
        jumps = jumps * size + moves
    return allowed, states[:, None] + jumps


def offset_codes(shape: tuple[int, ...], offsets: Ints) -> Ints:
    """One integer an offset, in the offsets' lexicographic order."""
    sizes = np.array(shape)
    return np.asarray(np.ravel_multi_index(tuple((offsets + sizes - 1).T), 2 * sizes - 1))


def move_codes(shape: tuple[int, ...], source: Ints, next_states: Ints) -> Ints:
    """The offset code of each transition's displacement, without an array for each axis."""
    # A state's number has the radix `size` on each axis, and a code has 2 * size - 1. So start
    # from the difference of the numbers, and widen one radix at a time, innermost first.
    codes = next_states - source
    state_stride = 1
    code_stride = 1
    for size in reversed(shape[1:]):
        state_stride *= size
        widening = (size - 1) * code_stride
        codes += (next_states // state_stride - source // state_stride) * widening
        code_stride *= 2 * size - 1
    code_count = code_stride * (2 * shape[0] - 1)
    codes += code_count // 2  # the code of staying put
    return codes


def decode_offsets(shape: tuple[int, ...], codes: Ints) -> Ints:
    sizes = np.array(shape)
    offsets: Ints = np.stack(np.unravel_index(codes, 2 * sizes - 1), axis=1) - (sizes - 1)
    return offsets


@dataclass(frozen=True, eq=False)
class Support(Fields):
    """Every transition, a lattice's, or those of a CSR pattern. Entries are in CSR order."""

    states: int
    actions: int
    lattice: Lattice | None = None
    pattern: tuple[Ints, AnyArray] | None = None  # row starts and next states

    @classmethod
    def from_entries(cls, states: int, actions: int, rows: Ints, next_states: Ints) -> "Support":
        """From entries in CSR order."""
        if len(rows) == states * actions * states:
            return cls(states, actions)
        starts = starts_of(np.bincount(rows, minlength=states * actions))
        return cls(states, actions, pattern=(starts, next_states.astype(np.int32)))

    @property
    def rows(self) -> int:
        return self.states * self.actions

    @property
    def is_full(self) -> bool:
        return self.lattice is None and self.pattern is None

    @cached_property
    def starts(self) -> Ints:
        if self.pattern is not None:
            return self.pattern[0]
        if self.lattice is None:
            return np.arange(self.rows + 1) * self.states
        require_memory(
            _BYTES_A_LATTICE_STEP * self.states * len(self.lattice.offsets),
            "A lattice of that size",
            "Give it fewer offsets.",
        )
        allowed, _ = lattice_steps(self.lattice, np.arange(self.states))
        return starts_of(np.repeat(allowed.sum(axis=1), self.actions))

    @cached_property
    def lengths(self) -> Ints:
        return np.diff(self.starts)

    @property
    def size(self) -> int:
        return int(self.starts[-1])

    def require_room(self, bytes_an_entry: int = BYTES_AN_ENTRY) -> None:
        purpose = f"Working with each of {self.size:,} possible transitions"
        require_memory(self.size * bytes_an_entry, purpose, _USE_FEWER_ENTRIES)

    def next_states(self) -> Ints:
        self.require_room()
        if self.pattern is not None:
            return self.pattern[1].astype(np.int64)
        if self.lattice is None:
            return np.tile(np.arange(self.states), self.rows)
        allowed, reached = lattice_steps(self.lattice, np.arange(self.rows) // self.actions)
        return reached[allowed]

    def entries(self) -> tuple[Ints, Ints]:
        """The row and the next state of every entry."""
        next_states = self.next_states()
        return segment_ids(self.lengths), next_states

    @cached_property
    def _keys(self) -> Ints:
        rows, next_states = self.entries()
        return rows * self.states + next_states

    def positions(self, rows: Ints, next_states: Ints) -> Ints:
        """Each transition's entry, or -1."""
        keys = rows * self.states + next_states
        return keys if self.is_full else find(self._keys, keys)

    def contains(self, rows: Ints, next_states: Ints) -> Bools:
        if self.lattice is None:
            return self.positions(rows, next_states) >= 0
        shape = self.lattice.shape
        moves = move_codes(shape, rows // self.actions, next_states)
        return np.isin(moves, offset_codes(shape, self.lattice.offsets))

    def intersection(self, other: "Support") -> "Support":
        if other.is_full:
            return self
        if self.is_full:
            return other
        rows, next_states = self.entries()
        is_shared = other.contains(rows, next_states)
        if is_shared.all():
            return self
        return Support.from_entries(
            self.states, self.actions, rows[is_shared], next_states[is_shared]
        )

    def require_successors(self, terminal: Bools, states: Space, actions: Space) -> None:
        is_stuck = (self.lengths.reshape(self.states, self.actions) == 0) & ~terminal[:, None]
        if is_stuck.any():
            state, action = np.argwhere(is_stuck)[0]
            raise InputError(
                f"The support allows no next state from state {states.text(state)} under action "
                f"{actions.text(action)}. Allow one, such as staying put, or make the state "
                "terminal."
            )


def as_support(support: Any, states: int, actions: int) -> Support:
    if isinstance(support, str):
        if support not in ("auto", "full"):
            raise InputError(
                f"support must be 'auto', 'full', a boolean array, a sparse pattern or a Lattice, "
                f"not {support!r}."
            )
        return Support(states, actions)
    if isinstance(support, Lattice):
        if math.prod(support.shape) != states:
            raise InputError(
                f"The lattice has shape {support.shape}, but there are {states:,} states. Match "
                "the two, declaring state_space if some states were never logged."
            )
        return Support(states, actions, lattice=support)
    pattern = as_rows(support, states, actions, "support")
    return Support.from_entries(
        states, actions, segment_ids(np.diff(pattern.indptr)), pattern.indices
    )


def as_rows(values: Any, states: int, actions: int, name: str) -> Any:
    """[S, A, S] or sparse [S * A, S], as a canonical CSR copy with no stored zeros."""
    shape = shape_of(values)
    if shape not in ((states, actions, states), (states * actions, states)):
        raise InputError(
            f"{name} has shape {shape}; it must be {(states, actions, states)}, or sparse with "
            f"shape {(states * actions, states)}."
        )
    value_count = values.nnz if scipy.sparse.issparse(values) else math.prod(shape)
    size = _BYTES_A_CSR_ITEM * (value_count + states * actions)
    require_memory(size, f"A copy of {name}", "Give a sparse one.")
    if not scipy.sparse.issparse(values):
        values = np.asarray(values)
        if values.dtype.kind not in "biuf":
            raise InputError(f"{name} must hold numbers or booleans, not {values.dtype}.")
    matrix = scipy.sparse.csr_array(
        values.reshape(states * actions, states), dtype=np.float64, copy=True
    )
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix
