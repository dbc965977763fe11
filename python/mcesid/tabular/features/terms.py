"""Feature blocks compiled to plain arrays."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import sparse

from mcesid.base.arrays import AnyArray, Floats, Ints, Matrix, spans, starts_of
from mcesid.base.pickling import Fields
from mcesid.logs.transitions import Transitions
from mcesid.spaces.space import Space
from mcesid.spaces.support import Lattice, Support

# What a term's values depend on, and the key that says so, for a transition from state o under
# action a to state o', among S states and A actions:
#   row       (o, a)         o * A + a
#   column    (a, o')        o' * A + a
#   offset    (a, o' - o)    offset code * A + a
#   link      (o, o')        o * S + o'
#   listed    (o, a, o')     (o * A + a) * S + o'
#   pairwise  (o, a, o')     none: there is a value for every entry of the support
#   bilinear  (o, a, o')     none: row attributes times next-state attributes
# With K classes of states, in which o is of class c and o' of class c':
#   class pair   (c, a, c')  (c * K + c') * A + a
#   source gain  (o, c')     its place among the classes' source keys
#   next gain    (c, o')     its place among their next keys
Kind = Literal[
    "row",
    "column",
    "offset",
    "link",
    "listed",
    "pairwise",
    "bilinear",
    "class pair",
    "source gain",
    "next gain",
]


@dataclass(frozen=True, eq=False)
class Term(Fields):
    """One block of features. A transition whose key is not among `keys` has zeros."""

    name: str
    kind: Kind
    design: Matrix  # [keys, features], [entries, features], or the row attributes
    keys: Ints | None = None
    next_attributes: Floats | None = None
    # Each feature exists only because the logs hold its transition.
    logged_only: bool = False
    is_automatic: bool = False  # if so, it has ascending keys, and values from -1 to 1

    @classmethod
    def of_logged(cls, name: str, kind: Kind, keys: Ints) -> "Term":
        """An indicator for each key that the logs hold."""
        return cls(name, kind, identity(len(keys)), keys, logged_only=True, is_automatic=True)

    @property
    def size(self) -> int:
        """The number of features."""
        width: int = self.design.shape[1]
        return width if self.next_attributes is None else width * self.next_attributes.shape[1]

    @property
    def is_constant(self) -> bool:
        """Whether it is the same at every transition, so that only a lookahead can feel it."""
        return self.kind == "column" and self.size == 1 and self.design.min() == self.design.max()

    @property
    def is_identity(self) -> bool:
        """Whether each key has an indicator of its own."""
        design = self.design
        size = design.shape[0]
        is_square_csr = getattr(design, "format", None) == "csr" and design.shape[1] == size
        if not is_square_csr or design.nnz != size:
            return False
        diagonal = np.arange(size, dtype=design.indices.dtype)
        is_diagonal = (design.indptr[:-1] == diagonal) & (design.indices == diagonal)
        return bool(is_diagonal.all() and (design.data == 1).all())

    @property
    def is_indicators(self) -> bool:
        """Whether every feature is 0 or 1."""
        if not _is_binary(self.design):
            return False
        return self.next_attributes is None or _is_binary(self.next_attributes)


def split_by_term(values: Floats, terms: list[Term]) -> list[tuple[Term, Floats]]:
    """Each term with its own part of a vector that has a value for every feature, such as θ."""
    starts = starts_of(np.array([term.size for term in terms]))
    return list(zip(terms, np.split(values, starts[1:-1]), strict=True))


def _is_binary(matrix: Matrix) -> bool:
    values = matrix.data if sparse.issparse(matrix) else matrix
    return bool(np.all((values == 0) | (values == 1)))


def identity(size: int) -> Matrix:
    starts = np.arange(size + 1, dtype=np.int32)
    return sparse.csr_array((np.ones(size), starts[:-1], starts), (size, size))


def one_hot(columns: Ints, width: int) -> Matrix:
    """A row for each of `columns`, with a 1 there; -1 leaves the row empty."""
    is_set = columns >= 0
    starts = starts_of(is_set)
    return sparse.csr_array((np.ones(starts[-1]), columns[is_set], starts), (len(columns), width))


def action_keys(codes: Ints, actions: int) -> Ints:
    """The key code * actions + action, for each of the codes with every action."""
    return (codes[:, None] * actions + np.arange(actions)).ravel()


def for_all_actions(design: Matrix, actions: int) -> Matrix:
    """Extends a design over codes to their `action_keys`, with features shared by the actions."""
    return _copies_by_action(design, np.zeros((actions, 1), dtype=np.int64))


def for_each_action(design: Matrix, actions: int) -> Matrix:
    """The same, with a copy of the features for each action, action by action."""
    return _copies_by_action(design, np.arange(actions)[:, None])


def with_interactions(design: Matrix, actions: int) -> Matrix:
    """The features as main effects, and then their interactions with any other actions."""
    if actions == 1:
        return for_all_actions(design, actions)
    return _copies_by_action(design, np.outer(np.arange(1, actions + 1), [0, 1]))


def _copies_by_action(design: Matrix, copies: AnyArray) -> Matrix:
    """`copies` [actions, n] names the copies of the features that each action's keys have."""
    codes, width = design.shape
    if sparse.issparse(design):
        design = design.tocsr()
        starts, features, values = design.indptr, design.indices, design.data
    else:
        rows, features = np.nonzero(design)
        starts = np.searchsorted(rows, np.arange(codes + 1))
        values = design[rows, features].astype(np.float64)
    # A run is the values of one code, in one copy for one action.
    run_lengths = np.diff(starts).repeat(copies.size)
    places = spans(starts[:-1].repeat(copies.size), run_lengths)
    first_features = np.tile(copies.ravel() * width, codes).repeat(run_lengths)
    key_starts = starts_of(run_lengths)[:: copies.shape[1]]
    shape = codes * len(copies), width * (int(copies.max()) + 1)
    return sparse.csr_array((values[places], features[places] + first_features, key_starts), shape)


@dataclass(frozen=True)
class FeatureContext:
    """What a block may look at when it compiles."""

    states: Space
    actions: Space
    support: Support
    given_support: Support  # before a base model narrowed it
    transitions: Transitions | None = None  # the logged steps that have a next state
    has_terminal: bool = False

    @property
    def _lattice(self) -> Lattice | None:
        return self.support.lattice or self.given_support.lattice

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the grid that the states lie on."""
        return self.states.shape if self._lattice is None else self._lattice.shape

    @property
    def is_ordered(self) -> bool:
        return self._lattice is not None or self.states.is_ordered
