"""The stationary model's likelihood: the first step of a horizon of lookahead + 1."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from mcesid.base.arrays import Bools, Floats, totals
from mcesid.base.kernels import core
from mcesid.optimise.ridge import Loss
from mcesid.tabular.features.feature_map import FeatureMap
from mcesid.tabular.record import Record


@dataclass(frozen=True)
class Counts:
    """All that the likelihood needs to know of weighted logs."""

    by_entry: Floats  # for each distinct logged transition
    visits: Floats  # n(o, a), as [1, S, A]
    departures: Floats  # -n_to(o'), as [1, S]
    slots: Floats  # n, in the layout of the potentials
    features: Floats  # Σ n g
    base: float  # Σ n log q

    @property
    def total(self) -> float:
        return float(self.by_entry.sum())


class Likelihood:
    def __init__(
        self, features: FeatureMap, record: Record, policy: Floats, team: "core.Team"
    ) -> None:
        """`record` holds only moves. `policy` is the one in the recursion, [S, A]."""
        self.features, self.team = features, team
        self._policy = policy[None]
        self._passes = core.Passes(features.layout.operator, team)
        self._last: tuple[int, Floats, tuple[Floats, Floats, Floats]] | None = None
        states = len(record.states)
        keys, self._entry = record.entries
        self._rows, self._next = np.divmod(keys, states)
        self._incidence = features.layout.incidence(self._rows, self._next)

    def counts(self, weights: Floats) -> Counts:
        """From a weight for each of the record's transitions."""
        _, states, actions = self._policy.shape
        by_entry = totals(self._entry, weights, len(self._rows))
        slots = self._incidence.T @ by_entry
        base = self.features.base
        return Counts(
            by_entry,
            totals(self._rows, by_entry, states * actions).reshape(1, states, actions),
            -totals(self._next, by_entry, states)[None],
            slots,
            self.features.pull_back(slots, self.team),
            0.0 if base is None else float(base @ slots),
        )

    def is_free(self, counts: Counts) -> Bools:
        """False for features of transitions that these counts lack, as if never compiled."""
        logged_only = np.repeat(
            [term.logged_only for term in self.features.terms], self.features.sizes
        )
        return ~logged_only | (counts.features > 0)

    def look_ahead(self, theta: Floats, lookahead: int) -> tuple[Floats, Floats, Floats]:
        """The potentials, W^L and V^L. Asked again for the same θ, it repeats nothing."""
        if (
            self._last is None
            or self._last[0] != lookahead
            or not np.array_equal(self._last[1], theta)
        ):
            self._last = None
            potentials = self.features.potentials(theta, self.team)
            w, values = self._passes.backward(potentials, self._policy, lookahead + 1)
            self._last = lookahead, theta.copy(), (potentials, w[1], values)
        return self._last[2]

    def _expected(self, counts: Counts, lookahead: int) -> Floats:
        _, expected = self._passes.forward(
            counts.visits, [self._policy], lookahead + 1, inflow=counts.departures, counts=True
        )
        slots: Floats = expected[0]
        return slots

    def loss(self, theta: Floats, counts: Counts, lookahead: int) -> tuple[float, Floats]:
        """The negative log likelihood in nats, and its gradient."""
        _, w, values = self.look_ahead(theta, lookahead)
        value = np.vdot(counts.visits, values) + counts.departures[0] @ w - theta @ counts.features
        gradient = self.features.pull_back(self._expected(counts, lookahead), self.team)
        gradient -= counts.features
        return float(value) - counts.base, gradient

    def transition_losses(self, theta: Floats, lookahead: int) -> Floats:
        """-log T for each of the record's transitions."""
        losses: Floats = self._entry_losses(theta, lookahead)[self._entry]
        return losses

    def _entry_losses(self, theta: Floats, lookahead: int) -> Floats:
        potentials, w, values = self.look_ahead(theta, lookahead)
        losses: Floats = values.ravel()[self._rows] - w[self._next] - self._incidence @ potentials
        return losses

    def curvature(self, theta: Floats, counts: Counts, lookahead: int) -> Floats:
        """An estimate of the Hessian's diagonal, for scaling θ."""
        doubt = -np.expm1(-self._entry_losses(theta, lookahead).clip(min=0))
        # Where the model expects more than was seen, that surplus has curvature too.
        weights = self._passes.forward(counts.visits, [], 1, counts=True)[1][0]
        weights -= counts.slots
        np.maximum(weights, 0, out=weights)
        weights += self._incidence.T @ (counts.by_entry * doubt)
        return self.features.pull_back(weights, self.team, squared=True)


# In nats. A wild trial step on listed entries makes their rows be summed over every state.
_LONGEST_LISTED_MOVE = 10.0


def as_loss(likelihood: Likelihood, counts: Counts, lookahead: int) -> Loss:
    is_listed = any(term.kind == "listed" or term.logged_only for term in likelihood.features.terms)
    return Loss(
        partial(likelihood.loss, counts=counts, lookahead=lookahead),
        partial(likelihood.curvature, counts=counts, lookahead=lookahead),
        likelihood.is_free(counts),
        _LONGEST_LISTED_MOVE if is_listed else math.inf,
    )
