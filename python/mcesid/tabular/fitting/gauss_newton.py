"""The likelihood as Newton's method sees it: its gradient, curvature and preconditioner.

The notation is that of likelihood.py.
"""

from functools import partial

import numpy as np

from mcesid.base.arrays import Floats, ratio
from mcesid.base.kernels import core
from mcesid.optimise.newton import STEP_ACCURACY
from mcesid.optimise.quadratic_model import (
    LinearOperator,
    Objective,
    QuadraticModel,
    penalised_loss,
)
from mcesid.tabular.fitting.few_features import MyopicQuadraticModel, RowMoments
from mcesid.tabular.fitting.likelihood import BackwardPass, Counts, Likelihood

# In nats. A longer step outruns the quadratic model. On listed entries it also makes their rows be
# summed over every state.
_LONGEST_STEP = 10.0
_SHORTENED_STEP = 2.0  # less, since several blocks may each move the same potential
# How hard moving a whole row is resisted, beside changing its predictions. A lookahead feels such
# a move through W, and so its preconditioner must too.
_ROW_STIFFNESS = 0.5
_DIFFERENCE = 1e-6  # the most that a finite difference moves a potential, in nats


def negative_log_likelihood(
    likelihood: Likelihood,
    counts: Counts,
    lookahead: int,
    max_products: int = QuadraticModel.max_products,
) -> Objective:
    """In nats, as a function from θ to the quadratic model there."""
    if lookahead == 0 and likelihood.features.small_dense_designs is not None:
        return partial(_myopic_model, likelihood, counts)
    return partial(_GaussNewtonModel, likelihood, counts, lookahead, max_products=max_products)


def _myopic_model(likelihood: Likelihood, counts: Counts, theta: Floats) -> QuadraticModel:
    moments = RowMoments(likelihood.features, theta, None, counts.visits[0], likelihood.team)
    logged_logits = float(theta @ counts.features) + counts.base
    return MyopicQuadraticModel(moments, logged_logits, counts.features)


def warm_start(
    likelihood: Likelihood,
    lookahead: int,
    myopic_theta: Floats,
    counts: Counts,
    block_penalties: Floats,
) -> Floats:
    """A start for a fit at this lookahead, from the solution at 0.

    There each row's V is arbitrary, so W would be large and would ruin the predictions. A
    linear solve moves every V toward 0, as far as the features can without changing them.
    """
    myopic_model = _GaussNewtonModel(likelihood, counts, 0, myopic_theta, _ROW_STIFFNESS)
    penalties = likelihood.feature_penalties(block_penalties, counts)
    row_values = likelihood.look_ahead(myopic_theta, 0).row_values
    # Only beside a terminal state does V's mean matter.
    if likelihood.policy.any(axis=2).all():
        row_values = row_values - np.average(row_values, weights=counts.visits[0])
    _, weighted_counts = likelihood.passes.forward(counts.visits * row_values, [], 1, counts=True)
    gradient = _ROW_STIFFNESS * likelihood.features.pull_back(weighted_counts[0], likelihood.team)
    levelled_theta = myopic_theta - myopic_model.solve(gradient, penalties, STEP_ACCURACY**2)
    objective = negative_log_likelihood(likelihood, counts, lookahead)
    return min(myopic_theta, levelled_theta, key=partial(penalised_loss, objective, penalties))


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
