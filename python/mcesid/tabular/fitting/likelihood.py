"""The stationary model's likelihood: the first step of a horizon of lookahead + 1."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from mcesid.base.arrays import Bools, Floats, ratio, totals
from mcesid.base.kernels import core
from mcesid.logs.transitions import Transitions
from mcesid.optimise.penalised import STEP_ACCURACY
from mcesid.optimise.quadratic_model import Objective, QuadraticModel, finite_part
from mcesid.tabular.features.affinity import Affinity
from mcesid.tabular.features.feature_map import FeatureMap
from mcesid.tabular.features.layouts import StructuredLayout, affinity_at
from mcesid.tabular.features.linear import compiled
from mcesid.tabular.fitting.few_features import Moments, MyopicQuadraticModel

# In nats. A longer step outruns the quadratic model, and one on listed entries makes their rows be
# summed over every state.
_LONGEST_MOVE = 10.0
_SHORTENED_MOVE = 2.0  # less, since several blocks may each move the same potential
_NEGLIGIBLE_GAIN = 2e-4  # nats a transition
# Potentials and rows, past which one fit keeps several threads busy and its arrays are large.
_WORK_FOR_A_TEAM = 500_000
# How hard moving a whole row is resisted, beside changing its predictions. A lookahead feels such
# a move through W, and so its preconditioner must too.
_ROW_STIFFNESS = 0.5


def side_by_side(features: FeatureMap, team: "core.Team") -> int:
    """How many fits are best run at once, each on one thread."""
    layout = features.layout
    return 1 if layout.size + layout.support.rows > _WORK_FOR_A_TEAM else team.threads


@dataclass(frozen=True)
class Counts:
    """All that the likelihood needs to know of weighted logs."""

    by_entry: Floats  # for each distinct logged transition
    visits: Floats  # n(o, a), as [1, S, A]
    departures: Floats  # -n_to(o'), as [1, S]
    features: Floats  # Σ n g
    base: float  # Σ n log q

    @property
    def rough_tolerance(self) -> float:
        """For a fit that is only compared or built on. A Newton step of length d gains d² / 2."""
        return math.sqrt(2 * _NEGLIGIBLE_GAIN * self.by_entry.sum())


class Likelihood:
    def __init__(
        self, features: FeatureMap, record: Transitions, policy: Floats, team: "core.Team"
    ) -> None:
        """`record` holds only moves. `policy` is the one in the recursion, [S, A]."""
        self._record, self.policy = record, policy[None]
        self._work_with(features, team)
        keys, self._entry = record.entries
        self.rows, self.next = np.divmod(keys, len(record.states))
        self.incidence = compiled(features.layout.incidence(self.rows, self.next))
        self.nested = None
        if features.keyed is not None:
            slots, design = features.keyed[1].layout, features.keyed[1].stages[0]
            assert isinstance(slots, StructuredLayout)
            incidence = self.incidence
            if features.keyed[1].spreads:
                incidence = compiled(slots.incidence(self.rows, self.next))
            self.nested = core.NestedBlocks(
                design, incidence, self.rows, len(record.actions), slots.bounds
            )

    def _work_with(self, features: FeatureMap, team: "core.Team") -> None:
        self.features, self.team = features, team
        self.passes = core.Passes(self.features.layout.operator, team, has_tangent=True)
        self._last: tuple[int, Floats, tuple[Floats, Floats, Floats]] | None = None

    def apart(self, team: "core.Team") -> "Likelihood":
        """The same likelihood with working arrays of its own, for another thread."""
        other = copy.copy(self)
        other._work_with(self.features, team)
        return other

    def with_affinity(self, affinity: Affinity, team: "core.Team") -> "Likelihood":
        features = self.features.with_affinity(affinity)
        if features.layout.size != self.features.layout.size:
            return Likelihood(features, self._record, self.policy[0], team)
        other = copy.copy(self)
        other._work_with(features, team)
        return other

    def to_slots(self, by_entry: Floats) -> Floats:
        slots: Floats = self.incidence.contract(by_entry[None], False, self.team)[0]
        return slots

    def counts(self, weights: Floats) -> Counts:
        """From a weight for each of the record's transitions."""
        _, states, actions = self.policy.shape
        by_entry = totals(self._entry, weights, len(self.rows))
        slots, base = self.to_slots(by_entry), self.features.base
        added = np.sum(by_entry * affinity_at(self.features.layout, self.rows, self.next))
        return Counts(
            by_entry,
            totals(self.rows, by_entry, states * actions).reshape(1, states, actions),
            -totals(self.next, by_entry, states)[None],
            self.features.pull_back(slots, self.team),
            float(added if base is None else added + base @ slots),
        )

    def is_free(self, counts: Counts) -> Bools:
        """False for features of transitions that these counts lack, as if never compiled."""
        logged_only = np.repeat(
            [term.logged_only for term in self.features.terms], self.features.sizes
        )
        return ~logged_only | (counts.features > 0)

    def penalties(self, by_block: Floats, counts: Counts) -> Floats:
        """One for each feature. An infinite one holds its feature at 0."""
        return np.where(self.is_free(counts), np.repeat(by_block, self.features.sizes), np.inf)

    def objective(
        self, counts: Counts, lookahead: int, most_products: int = QuadraticModel.most_products
    ) -> Objective:
        """The negative log likelihood, in nats."""
        if lookahead == 0 and self.features.few_designs is not None:
            return lambda theta: MyopicQuadraticModel(
                Moments(self.features, theta, None, counts.visits[0], self.team),
                float(theta @ counts.features) + counts.base,
                counts.features,
            )
        return partial(_QuadraticModel, self, counts, lookahead, most_products=most_products)

    def look_ahead(self, theta: Floats, lookahead: int) -> tuple[Floats, Floats, Floats]:
        """The potentials, W^L and V^L. Asked again with the very same θ, it repeats nothing."""
        if self._last is None or self._last[0] != lookahead or self._last[1] is not theta:
            self._last = None
            potentials = self.features.potentials(theta, self.team)
            w, values = self.passes.backward(potentials, self.policy, lookahead + 1)
            self._last = lookahead, theta, (potentials, w[1], values)
        return self._last[2]

    def start_of(self, lookahead: int, theta: Floats, counts: Counts, by_block: Floats) -> Floats:
        """A start for a fit at this lookahead, from the solution at 0.

        There each row's V is arbitrary, so W would be large and would ruin the predictions. One
        linear solve moves every V toward 0, as far as the features can without changing them.
        """
        here, penalties = (
            _QuadraticModel(self, counts, 0, theta, _ROW_STIFFNESS),
            self.penalties(by_block, counts),
        )
        values = self.look_ahead(theta, 0)[2]
        if self.policy.any(axis=2).all():  # only beside a terminal state does V's mean matter
            values = values - np.average(values, weights=counts.visits[0])
        flows = self.passes.forward(counts.visits * values, [], 1, counts=True)[1][0]
        pull = _ROW_STIFFNESS * self.features.pull_back(flows, self.team)
        levelled = theta - here.solve(pull, penalties, STEP_ACCURACY**2)
        objective, finite = self.objective(counts, lookahead), finite_part(penalties)
        return min(theta, levelled, key=lambda x: objective(x).value + x @ (finite * x) / 2)

    def entry_logs(self, theta: Floats, lookahead: int) -> Floats:
        """log T for each distinct logged transition."""
        potentials, w, values = self.look_ahead(theta, lookahead)
        logs: Floats = self.incidence.combine(potentials[None], core.RecycledOutput(), self.team)[0]
        logs -= values.ravel()[self.rows]
        if self.features.layout.affinity is not None:
            logs += affinity_at(self.features.layout, self.rows, self.next)
        if lookahead > 0:
            logs += w[self.next]
        return logs

    def transition_losses(self, theta: Floats, lookahead: int) -> Floats:
        """-log T for each of the record's transitions."""
        losses: Floats = -self.entry_logs(theta, lookahead)[self._entry]
        return losses


class _QuadraticModel(QuadraticModel):
    """With a lookahead the Hessian can be indefinite, so the curvature is Gauss-Newton's."""

    def __init__(
        self,
        likelihood: Likelihood,
        counts: Counts,
        lookahead: int,
        theta: Floats,
        row_stiffness: float = 0.0,
        most_products: int = QuadraticModel.most_products,
    ) -> None:
        self._row_stiffness, self.most_products = row_stiffness, most_products
        self._likelihood, self._counts, self._lookahead = likelihood, counts, lookahead
        self._theta, self.team, self.is_exact = theta, likelihood.team, lookahead == 0
        # A product then costs two evaluations. Features of single transitions need them anyway.
        self.has_dear_products = lookahead > 0 and not likelihood.features.has_logged_only
        _, w, values = likelihood.look_ahead(theta, lookahead)
        value = np.vdot(counts.visits, values) + counts.departures[0] @ w - theta @ counts.features
        self.value = float(value) - counts.base
        self._gradient: Floats | None = None
        self._expected: Floats | None = None
        self._curvature: Callable[[Floats], Floats] | None = None

    def _flows(self, steps: int) -> Floats:
        likelihood, counts = self._likelihood, self._counts
        likelihood.look_ahead(self._theta, self._lookahead)
        slots: Floats = likelihood.passes.forward(
            counts.visits, [likelihood.policy], steps, inflow=counts.departures, counts=True
        )[1][0]
        return slots

    def _first_flows(self) -> Floats:
        if self._expected is None:
            self._expected = self._flows(1)
        return self._expected

    @property
    def gradient(self) -> Floats:  # type: ignore[override]
        """Left until it is asked for, since a rejected step needs none."""
        if self._gradient is None:
            flows = self._flows(self._lookahead + 1) if self._lookahead else self._first_flows()
            self._gradient = self._likelihood.features.pull_back(flows, self.team)
            self._gradient -= self._counts.features
        return self._gradient

    def product(self) -> Callable[[Floats], Floats]:
        if self._curvature is not None:
            return self._curvature
        likelihood, features, team = self._likelihood, self._likelihood.features, self.team
        likelihood.look_ahead(self._theta, self._lookahead)
        is_compiled = features.keyed is not None and isinstance(features.keyed[0], slice)
        designs = features.keyed[1].stages if features.keyed and is_compiled else []
        curvature = core.Curvature(
            likelihood.passes, self._counts.visits[0], designs, self._row_stiffness
        )

        def through_features(direction: Floats) -> Floats:
            return features.pull_back(curvature(features.apply(direction[None], team)[0]), team)

        self._curvature = curvature if is_compiled else through_features
        return self._curvature

    def times(self, direction: Floats) -> Floats:
        return self.product()(direction)

    def _logged(self) -> tuple[Floats, Floats]:
        """The chance of each logged transition, and how often the model expects it."""
        chances = self._likelihood.entry_logs(self._theta, self._lookahead)
        np.exp(np.minimum(chances, 0, out=chances), out=chances)
        return chances, chances * self._counts.visits.ravel()[self._likelihood.rows]

    def diagonal(self) -> Floats:
        chances, flows = self._logged()
        weights = self._first_flows() - self._likelihood.to_slots(flows * chances)
        return self._likelihood.features.pull_back(weights.clip(min=0), self.team, squared=True)

    def preconditioner(self, penalties: Floats) -> Callable[[Floats], Floats]:
        features, nested = self._likelihood.features, self._likelihood.nested
        keyed, stiffness = (
            features.keyed,
            _ROW_STIFFNESS if self._lookahead else self._row_stiffness,
        )
        if features.few_designs is not None:
            w = self._likelihood.look_ahead(self._theta, self._lookahead)[1]
            moments = Moments(features, self._theta, w, self._counts.visits[0], self.team)
            return moments.inverse(penalties, stiffness)
        if keyed is None or nested is None:
            return super().preconditioner(penalties)
        (own, linear), expected = keyed, self._first_flows()
        if linear.spreads:
            expected = linear.stages[1].contract(expected[None], False, self.team)[0]
        inverse = core.NestedInverse(
            nested, *self._logged(), expected, penalties[own], stiffness, self.team
        )
        if isinstance(own, slice):
            return inverse
        scale = ratio(1.0, self.diagonal() + penalties)

        def by_parts(residual: Floats) -> Floats:
            result = scale * residual
            result[own] = inverse(residual[own])
            return result

        return by_parts

    def shortened(self, step: Floats) -> Floats | None:
        if self._likelihood.nested is None or max(step.max(), -step.min()) <= _LONGEST_MOVE:
            return None
        # A count that is d times too small asks for a step of d, and needs one of log d.
        compressed: Floats = np.arcsinh(step)
        return compressed * (_SHORTENED_MOVE / np.abs(compressed).max())
