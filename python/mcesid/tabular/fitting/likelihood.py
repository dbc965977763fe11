"""The stationary model's likelihood: the first step of a horizon of lookahead + 1.

A row is a pair of a state and an action, and an entry is a distinct logged transition. Potentials
and expected counts have an item for each of the layout's slots. V is a row's log normaliser, and W
is the value of a next state.
"""

import copy
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mcesid.base.arrays import Bools, Floats, totals
from mcesid.base.kernels import core
from mcesid.logs.transitions import Transitions
from mcesid.tabular.features.affinity import Affinity
from mcesid.tabular.features.feature_map import FeatureMap
from mcesid.tabular.features.layouts import StructuredLayout, affinity_at
from mcesid.tabular.features.linear import sparse_design

# Potentials and rows, past which a single fit keeps several threads busy and its arrays are large.
_WORK_FOR_A_TEAM = 500_000
_PICKING_COST = 16  # of a stored value from anywhere, in values that are read in order


def concurrent_fits(features: FeatureMap, team: "core.Team") -> int:
    """How many fits are best run at once, each on a single thread."""
    layout = features.layout
    return 1 if layout.size + layout.support.rows > _WORK_FOR_A_TEAM else team.threads


@dataclass(frozen=True)
class Counts:
    """The sufficient statistics of weighted logs."""

    by_entry: Floats
    visits: Floats  # n(o, a), as [1, S, A]
    negated_arrivals: Floats  # -n_to(o'), as [1, S]
    features: Floats  # Σ n g
    base: float  # Σ n log q


class BackwardPass(NamedTuple):
    """What the recursion gives for the first step."""

    potentials: Floats
    next_values: Floats  # W
    row_values: Floats  # V


class Likelihood:
    """The likelihood of fixed transitions, under any weights on them."""

    def __init__(
        self, features: FeatureMap, moves: Transitions, policy: Floats, team: "core.Team"
    ) -> None:
        """`policy` is that of the recursion, [S, A]."""
        self._moves = moves
        self.policy = policy[None]
        self._allocate(features, team)
        entry_keys, self._entry_of_move = moves.entries
        self.entry_rows, self.entry_next = np.divmod(entry_keys, len(moves.states))
        self._incidence = sparse_design(features.layout.incidence(self.entry_rows, self.entry_next))
        self.nested_blocks = self._find_nested_blocks()

    def _allocate(self, features: FeatureMap, team: "core.Team") -> None:
        self.features = features
        self.team = team
        self.passes = core.Passes(features.layout.operator, team)
        self._last_pass: BackwardPass | None = None
        self._last_theta: Floats | None = None
        self._last_lookahead = 0

    def _find_nested_blocks(self) -> "core.NestedBlocks | None":
        """How the keyed features overlap, for the preconditioner."""
        if self.features.keyed is None:
            return None
        _, slot_map = self.features.keyed
        layout = slot_map.layout
        assert isinstance(layout, StructuredLayout)
        incidence = self._incidence
        if slot_map.expands_to_entries:
            incidence = sparse_design(layout.incidence(self.entry_rows, self.entry_next))
        return core.NestedBlocks(
            slot_map.stages[0], incidence, self.entry_rows, len(self._moves.actions), layout.bounds
        )

    def _copy_with(self, features: FeatureMap, team: "core.Team") -> "Likelihood":
        duplicate = copy.copy(self)
        duplicate._allocate(features, team)
        return duplicate

    def copy_for(self, team: "core.Team") -> "Likelihood":
        """The same likelihood with separate working arrays, for another thread."""
        return self._copy_with(self.features, team)

    def with_affinity(self, affinity: Affinity, team: "core.Team") -> "Likelihood":
        features = self.features.with_affinity(affinity)
        if features.layout.size != self.features.layout.size:
            return Likelihood(features, self._moves, self.policy[0], team)
        return self._copy_with(features, team)

    def to_slots(self, by_entry: Floats) -> Floats:
        by_slot: Floats = self._incidence.contract(by_entry[None], False, self.team)[0]
        return by_slot

    def counts(self, weights: Floats) -> Counts:
        """From a weight for each move."""
        _, states, actions = self.policy.shape
        by_entry = totals(self._entry_of_move, weights, len(self.entry_rows))
        by_slot = self.to_slots(by_entry)
        affinities = affinity_at(self.features.layout, self.entry_rows, self.entry_next)
        base = float(np.sum(by_entry * affinities))
        if self.features.base is not None:
            base += float(self.features.base @ by_slot)
        return Counts(
            by_entry=by_entry,
            visits=totals(self.entry_rows, by_entry, states * actions).reshape(1, states, actions),
            negated_arrivals=-totals(self.entry_next, by_entry, states)[None],
            features=self._feature_totals(by_entry, by_slot),
            base=base,
        )

    def _feature_totals(self, by_entry: Floats, by_slot: Floats) -> Floats:
        """Logs may reach so few of the stored entries that it pays to pick theirs out."""
        designs = self.features.small_dense_designs
        is_counted = by_entry != 0
        if designs is None or np.count_nonzero(is_counted) * _PICKING_COST > len(by_slot):
            return self.features.pull_back(by_slot, self.team)
        support = self.features.layout.support
        slots = support.positions(self.entry_rows[is_counted], self.entry_next[is_counted])
        return np.concatenate([design[:, slots] @ by_entry[is_counted] for design in designs])

    def is_free(self, counts: Counts) -> Bools:
        """False for features of transitions that these counts lack, as if never compiled."""
        is_logged_only = np.repeat(
            [term.logged_only for term in self.features.terms], self.features.sizes
        )
        return ~is_logged_only | (counts.features > 0)

    def feature_penalties(self, block_penalties: Floats, counts: Counts) -> Floats:
        """A penalty for each feature. It is infinite for those that are held at 0."""
        penalties = np.repeat(block_penalties, self.features.sizes)
        return np.where(self.is_free(counts), penalties, np.inf)

    def look_ahead(self, theta: Floats, lookahead: int) -> BackwardPass:
        """Leaves `passes` at this θ. Asked again with the very same array, it repeats nothing."""
        is_repeat = theta is self._last_theta and lookahead == self._last_lookahead
        if self._last_pass is None or not is_repeat:
            # Its arrays are large, so they are freed before the next are made.
            self._last_pass = None
            self._last_theta = theta
            self._last_lookahead = lookahead
            potentials = self.features.potentials(theta, self.team)
            state_values, row_values = self.passes.backward(potentials, self.policy, lookahead + 1)
            self._last_pass = BackwardPass(potentials, state_values[1], row_values)
        return self._last_pass

    def passes_with_tangent(self, theta: Floats, lookahead: int) -> "core.Passes":
        """At this θ. A bare band has quicker passes without a tangent, so it gets others here."""
        potentials, _, _ = self.look_ahead(theta, lookahead)
        if self.passes.has_tangent:
            return self.passes
        passes = core.Passes(self.features.layout.operator, self.team, has_tangent=True)
        passes.backward(potentials, self.policy, lookahead + 1)
        return passes

    def entry_log_probabilities(self, theta: Floats, lookahead: int) -> Floats:
        potentials, next_values, row_values = self.look_ahead(theta, lookahead)
        log_probabilities: Floats = self._incidence.combine(
            potentials[None], core.RecycledOutput(), self.team
        )[0]
        log_probabilities -= row_values.ravel()[self.entry_rows]
        if self.features.layout.affinity is not None:
            log_probabilities += affinity_at(self.features.layout, self.entry_rows, self.entry_next)
        if lookahead > 0:
            log_probabilities += next_values[self.entry_next]
        return log_probabilities

    def transition_losses(self, theta: Floats, lookahead: int) -> Floats:
        """-log T for each move."""
        losses: Floats = -self.entry_log_probabilities(theta, lookahead)[self._entry_of_move]
        return losses
