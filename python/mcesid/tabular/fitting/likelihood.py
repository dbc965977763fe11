"""The stationary model's likelihood: the first step of a horizon of lookahead + 1.

A row is a pair of a state and an action, and an entry is a distinct logged transition. Potentials
and expected counts have an item for each of the layout's slots. V is a row's log normaliser, and W
is the value of a next state.
"""

import copy
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from mcesid.base.arrays import Bools, Floats, ratio, totals
from mcesid.base.kernels import core
from mcesid.logs.transitions import Transitions
from mcesid.optimise.newton import STEP_ACCURACY
from mcesid.optimise.quadratic_model import (
    LinearOperator,
    Objective,
    QuadraticModel,
    penalised_loss,
)
from mcesid.tabular.features.affinity import Affinity
from mcesid.tabular.features.feature_map import FeatureMap
from mcesid.tabular.features.layouts import StructuredLayout, affinity_at
from mcesid.tabular.features.linear import sparse_design
from mcesid.tabular.fitting.few_features import MyopicQuadraticModel, RowMoments

# In nats. A longer step outruns the quadratic model. On listed entries it also makes their rows be
# summed over every state.
_LONGEST_STEP = 10.0
_SHORTENED_STEP = 2.0  # less, since several blocks may each move the same potential
# Potentials and rows, past which a single fit keeps several threads busy and its arrays are large.
_WORK_FOR_A_TEAM = 500_000
# How hard moving a whole row is resisted, beside changing its predictions. A lookahead feels such
# a move through W, and so its preconditioner must too.
_ROW_STIFFNESS = 0.5
_DIFFERENCE = 1e-6  # the most that a finite difference moves a potential, in nats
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

    def objective(
        self, counts: Counts, lookahead: int, max_products: int = QuadraticModel.max_products
    ) -> Objective:
        """The negative log likelihood, in nats."""
        if lookahead == 0 and self.features.small_dense_designs is not None:
            return partial(self._myopic_model, counts)
        return partial(_GaussNewtonModel, self, counts, lookahead, max_products=max_products)

    def _myopic_model(self, counts: Counts, theta: Floats) -> QuadraticModel:
        moments = RowMoments(self.features, theta, None, counts.visits[0], self.team)
        logged_logits = float(theta @ counts.features) + counts.base
        return MyopicQuadraticModel(moments, logged_logits, counts.features)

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

    def warm_start(
        self, lookahead: int, myopic_theta: Floats, counts: Counts, block_penalties: Floats
    ) -> Floats:
        """A start for a fit at this lookahead, from the solution at 0.

        There each row's V is arbitrary, so W would be large and would ruin the predictions. A
        linear solve moves every V toward 0, as far as the features can without changing them.
        """
        myopic_model = _GaussNewtonModel(self, counts, 0, myopic_theta, _ROW_STIFFNESS)
        penalties = self.feature_penalties(block_penalties, counts)
        row_values = self.look_ahead(myopic_theta, 0).row_values
        if self.policy.any(axis=2).all():  # only beside a terminal state does V's mean matter
            row_values = row_values - np.average(row_values, weights=counts.visits[0])
        weighted_counts = self.passes.forward(counts.visits * row_values, [], 1, counts=True)[1][0]
        gradient = _ROW_STIFFNESS * self.features.pull_back(weighted_counts, self.team)
        levelled_theta = myopic_theta - myopic_model.solve(gradient, penalties, STEP_ACCURACY**2)
        objective = self.objective(counts, lookahead)
        return min(myopic_theta, levelled_theta, key=partial(penalised_loss, objective, penalties))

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


def _differenced_product(
    likelihood: Likelihood, counts: Counts, lookahead: int, theta: Floats
) -> LinearOperator:
    """The Gauss-Newton product, with a finite difference in place of a tangent pass.

    On a bare band a plain pass is several times as quick. The first step's flows are differenced,
    and the change in their arrivals is then carried through the later steps at θ.
    """

    def first_flows(of: Likelihood, at: Floats) -> tuple[Floats, Floats]:
        of.look_ahead(at, lookahead)
        arrivals, by_slot = of.passes.forward(counts.visits, [], 1, arrivals=True, counts=True)
        return arrivals[0], by_slot[0]

    arrivals, by_slot = first_flows(likelihood, theta)
    moved = likelihood.copy_for(likelihood.team)
    no_visits = np.zeros_like(counts.visits)

    def product(direction: Floats) -> Floats:
        longest = np.abs(likelihood.features.apply(direction[None], likelihood.team)).max()
        if longest == 0:
            return np.zeros_like(direction)
        step = _DIFFERENCE / longest
        moved_arrivals, moved_by_slot = first_flows(moved, theta + step * direction)
        likelihood.look_ahead(theta, lookahead)
        _, later = likelihood.passes.forward(
            no_visits,
            [likelihood.policy],
            lookahead + 1,
            inflow=moved_arrivals - arrivals,
            counts=True,
        )
        return (
            likelihood.features.pull_back(moved_by_slot - by_slot + later[0], likelihood.team)
            / step
        )

    return product


class _GaussNewtonModel(QuadraticModel):
    """With a lookahead the Hessian can be indefinite, so the curvature is Gauss-Newton's."""

    def __init__(
        self,
        likelihood: Likelihood,
        counts: Counts,
        lookahead: int,
        theta: Floats,
        row_stiffness: float = 0.0,
        max_products: int = QuadraticModel.max_products,
    ) -> None:
        self._likelihood = likelihood
        self._features = likelihood.features
        self._counts = counts
        self._lookahead = lookahead
        self._theta = theta
        self._row_stiffness = row_stiffness
        self.max_products = max_products
        self.team = likelihood.team
        self.is_exact = lookahead == 0
        # A product then costs two evaluations. Features of single transitions need them anyway.
        self.has_costly_products = lookahead > 0 and not self._features.has_logged_only

        _, next_values, row_values = self._backward_pass()
        recursion_terms = (
            np.vdot(counts.visits, row_values) + counts.negated_arrivals[0] @ next_values
        )
        self.value = float(recursion_terms - theta @ counts.features) - counts.base
        # These are computed when first needed. In Python 3.11, cached_property would make the
        # threads of different folds wait for one another.
        self._gradient: Floats | None = None
        self._first_counts: Floats | None = None
        self._product: LinearOperator | None = None

    def _backward_pass(self) -> BackwardPass:
        """Also brings the likelihood's passes back to this θ, if they have moved on."""
        return self._likelihood.look_ahead(self._theta, self._lookahead)

    def _expected_counts(self, steps: int) -> Floats:
        self._backward_pass()
        _, by_slot = self._likelihood.passes.forward(
            self._counts.visits,
            [self._likelihood.policy],
            steps,
            inflow=self._counts.negated_arrivals,
            counts=True,
        )
        return by_slot[0]

    def _first_step_counts(self) -> Floats:
        if self._first_counts is None:
            self._first_counts = self._expected_counts(1)
        return self._first_counts

    @property
    def gradient(self) -> Floats:  # type: ignore[override]
        if self._gradient is None:
            if self._lookahead == 0:
                expected = self._first_step_counts()
            else:
                expected = self._expected_counts(self._lookahead + 1)
            self._gradient = self._features.pull_back(expected, self.team)
            self._gradient -= self._counts.features
        return self._gradient

    def product(self) -> LinearOperator:
        if self._product is None:
            self._product = self._make_product()
        return self._product

    def _make_product(self) -> LinearOperator:
        if self._lookahead > 0 and not self._likelihood.passes.has_tangent:
            return _differenced_product(
                self._likelihood, self._counts, self._lookahead, self._theta
            )
        # The closure must not hold self, or a cycle would keep its arrays alive.
        features = self._features
        team = self.team
        passes = self._likelihood.passes_with_tangent(self._theta, self._lookahead)
        visits = self._counts.visits[0]
        if features.keyed is not None:
            keyed, slot_map = features.keyed
            if isinstance(keyed, slice):  # every feature is keyed, so the core can do it all
                return core.Curvature(passes, visits, slot_map.stages, self._row_stiffness)
        in_slots = core.Curvature(passes, visits, [], self._row_stiffness)

        def in_features(direction: Floats) -> Floats:
            return features.pull_back(in_slots(features.apply(direction[None], team)[0]), team)

        return in_features

    def times(self, direction: Floats) -> Floats:
        return self.product()(direction)

    def _entry_predictions(self) -> tuple[Floats, Floats]:
        """The probability of each entry, and its expected count."""
        probabilities = self._likelihood.entry_log_probabilities(self._theta, self._lookahead)
        np.minimum(probabilities, 0, out=probabilities)
        np.exp(probabilities, out=probabilities)
        expected = probabilities * self._counts.visits.ravel()[self._likelihood.entry_rows]
        return probabilities, expected

    def diagonal(self) -> Floats:
        probabilities, expected = self._entry_predictions()
        variances = self._first_step_counts() - self._likelihood.to_slots(expected * probabilities)
        return self._features.pull_back(variances.clip(min=0), self.team, squared=True)

    def preconditioner(self, penalties: Floats) -> LinearOperator:
        row_stiffness = _ROW_STIFFNESS if self._lookahead > 0 else self._row_stiffness
        if self._features.small_dense_designs is not None:
            next_values = self._backward_pass().next_values
            visits = self._counts.visits[0]
            moments = RowMoments(self._features, self._theta, next_values, visits, self.team)
            return moments.inverse(penalties, row_stiffness)
        if self._features.keyed is not None:
            return self._nested_preconditioner(penalties, row_stiffness)
        return super().preconditioner(penalties)

    def _nested_preconditioner(self, penalties: Floats, row_stiffness: float) -> LinearOperator:
        """The nested blocks' inverse for the keyed features, and the diagonal's for any others."""
        blocks = self._likelihood.nested_blocks
        assert blocks is not None
        assert self._features.keyed is not None
        keyed, slot_map = self._features.keyed
        expected = self._first_step_counts()
        if slot_map.expands_to_entries:
            expected = slot_map.stages[1].contract(expected[None], False, self.team)[0]
        keyed_inverse = core.NestedInverse(
            blocks, *self._entry_predictions(), expected, penalties[keyed], row_stiffness, self.team
        )
        if isinstance(keyed, slice):
            return keyed_inverse
        inverse_diagonal = ratio(1.0, self.diagonal() + penalties)

        def block_inverse(residual: Floats) -> Floats:
            result = inverse_diagonal * residual
            result[keyed] = keyed_inverse(residual[keyed])
            return result

        return block_inverse

    def shortened(self, step: Floats) -> Floats | None:
        if self._likelihood.nested_blocks is None or max(step.max(), -step.min()) <= _LONGEST_STEP:
            return None
        # A count that is d times too small asks for a step of d, and needs only log d.
        compressed: Floats = np.arcsinh(step)
        return compressed * (_SHORTENED_STEP / np.abs(compressed).max())
