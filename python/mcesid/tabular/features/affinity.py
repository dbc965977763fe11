"""A fixed potential for each pair of states, which all actions share."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mcesid.base.arrays import Floats
from mcesid.base.pickling import Fields

LEAST_LOGIT = -40.0  # so that no move is ruled out, and no factor underflows
BYTES_A_PAIR = 32  # the table, here and twice in the operator, and a copy while it is made


@dataclass(frozen=True, eq=False)
class Affinity(Fields):
    """The logits left @ right.T of a move between two states, with `stay` added on the diagonal."""

    left: Floats  # [S, rank]
    right: Floats  # [S, rank]
    stay: float

    @cached_property
    def logs(self) -> Floats:
        """[S, S]: the log softmax of each row, computed in place."""
        logits: Floats = self.left @ self.right.T
        logits[np.diag_indices_from(logits)] += self.stay
        logits -= logits.max(axis=1, keepdims=True)
        np.maximum(logits, LEAST_LOGIT, out=logits)
        logits -= np.log(np.exp(logits).sum(axis=1, keepdims=True))
        return logits


@dataclass(frozen=True, eq=False)
class Similarity(Fields):
    """What is needed to learn an affinity from logs. See fitting/similarity.py."""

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
