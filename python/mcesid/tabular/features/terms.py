"""Feature blocks compiled to plain arrays."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import sparse

from mcesid.base.arrays import Floats, Ints, Matrix, starts_of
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
Kind = Literal["row", "column", "offset", "link", "listed", "pairwise", "bilinear"]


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
    def is_indicators(self) -> bool:
        """Whether every feature is 0 or 1."""
        if not _is_binary(self.design):
            return False
        return self.next_attributes is None or _is_binary(self.next_attributes)


def _is_binary(matrix: Matrix) -> bool:
    values = matrix.data if sparse.issparse(matrix) else matrix
    return bool(np.all((values == 0) | (values == 1)))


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
    every_action = sparse.csr_array(np.ones((actions, 1)))
    return sparse.csr_array(sparse.kron(sparse.csr_array(design), every_action, format="csr"))


def for_each_action(design: Matrix, actions: int) -> Matrix:
    """The same, with a copy of the features for each action, action by action."""
    copies = sparse.kron(sparse.eye_array(actions), sparse.csr_array(design), format="csr")
    key_order = np.arange(copies.shape[0]).reshape(actions, -1).T.ravel()
    return sparse.csr_array(copies)[key_order]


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
