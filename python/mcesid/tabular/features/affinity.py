"""A fixed potential for each transition, which says how alike its two states are."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mcesid.base.arrays import Floats, Ints
from mcesid.base.kernels import core
from mcesid.base.pickling import Fields
from mcesid.tabular.features.classes import ClassAffinity

LEAST_LOGIT = -40.0  # so that no move is ruled out, and no factor underflows
BYTES_A_PAIR = 32  # the table, here and twice in the operator, and a copy while it is made


@dataclass(frozen=True, eq=False)
class PositionAffinity(Fields):
    """The logits left @ right.T of a move between two states, with `stay` added on the diagonal."""

    left: Floats  # [S, rank]
    right: Floats  # [S, rank]
    stay: float

    @cached_property
    def log_probabilities(self) -> Floats:
        """[S, S]: the log softmax of each row, computed in place."""
        logits: Floats = self.left @ self.right.T
        logits[np.diag_indices_from(logits)] += self.stay
        logits -= logits.max(axis=1, keepdims=True)
        np.maximum(logits, LEAST_LOGIT, out=logits)
        logits -= np.log(np.exp(logits).sum(axis=1, keepdims=True))
        return logits

    @cached_property
    def kernel(self) -> "core.TableAffinity":
        return core.TableAffinity(self.log_probabilities)

    def potentials_at(self, sources: Ints, actions: Ints, next_states: Ints) -> Floats:
        return self.log_probabilities[sources, next_states]


Affinity = PositionAffinity | ClassAffinity


@dataclass(frozen=True, eq=False)
class Similarity(Fields):
    """What is needed to learn positions from logs. See fitting/similarity.py."""

    attributes: Floats  # [S, d], standardised; d may be 0
    position_penalty: float = 4.0
    bilinear_penalty: float = 250.0

    @classmethod
    def of(cls, attributes: Floats) -> "Similarity":
        """Attributes that never vary are left out."""
        varying = attributes[:, attributes.max(axis=0) > attributes.min(axis=0)]
        # Scaling first keeps the squares in the standard deviation from overflowing.
        varying = varying / np.abs(varying).max(axis=0)
        return cls((varying - varying.mean(axis=0)) / varying.std(axis=0))
