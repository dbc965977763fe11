"""A fixed potential for each pair of states, which all actions share."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mcesid.base.arrays import Floats
from mcesid.base.pickling import Fields

LEAST_LOG = -40.0  # so that no move is ruled out, and no factor underflows
BYTES_A_PAIR = 32  # the table, here and twice in the operator, and a copy while it is made


@dataclass(frozen=True, eq=False)
class Affinity(Fields):
    """left @ right.T, with `stay` added on the diagonal."""

    left: Floats  # [S, rank]
    right: Floats
    stay: float

    @cached_property
    def logs(self) -> Floats:
        """[S, S]: each row as the logs of a distribution."""
        logs: Floats = self.left @ self.right.T
        logs.ravel()[:: len(logs) + 1] += self.stay
        logs -= logs.max(axis=1, keepdims=True)
        np.maximum(logs, LEAST_LOG, out=logs)
        logs -= np.log(np.exp(logs).sum(axis=1, keepdims=True))
        return logs


@dataclass(frozen=True, eq=False)
class Similarity(Fields):
    """What is needed to learn an affinity from logs. See fit/similarity.py."""

    attributes: Floats  # [S, d], standardised; d may be 0
    position_penalty: float = 4.0
    bilinear_penalty: float = 250.0

    @classmethod
    def of(cls, attributes: Floats) -> "Similarity":
        """Attributes that never vary are left out."""
        varying = attributes[:, attributes.max(axis=0) > attributes.min(axis=0)]
        varying = varying / np.abs(varying).max(axis=0)
        return cls((varying - varying.mean(axis=0)) / varying.std(axis=0))
