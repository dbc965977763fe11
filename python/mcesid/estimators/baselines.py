"""What people use instead of this package, so that a fit can be set beside it."""

import math

import numpy as np
from scipy.optimize import minimize_scalar

from mcesid.arrays import Floats, Ints, totals
from mcesid.data.folds import held_out_shares
from mcesid.data.record import Record

_FOLDS = 5
_LOG_PSEUDO_COUNTS = math.log(1e-9), math.log(1e3)


class SmoothedCounts:
    """T = (n(o, a, o') + c) / (n(o, a) + c S), with c chosen by cross-validation."""

    def __init__(self, record: Record, seed: int = 0) -> None:
        self._record, self._states = record, len(record.states)
        folds = [
            (record.count * share, self._seen(record, record.count * (1 - share)))
            for share in held_out_shares(record, _FOLDS, seed)
        ]

        def held_out_loss(log_count: float) -> float:
            return sum(float(w @ self._losses(*seen, math.exp(log_count))) for w, seen in folds)

        best = minimize_scalar(held_out_loss, bounds=_LOG_PSEUDO_COUNTS, method="bounded")
        self.pseudo_count = math.exp(best.x) if folds else 1.0

    def _seen(self, asked: Record, weights: Floats) -> tuple[Floats, Floats]:
        """The weighted count of each asked transition, and of its row."""

        def counts(known: Ints, wanted: Ints) -> Floats:
            keys, codes = np.unique(np.concatenate([known, wanted]), return_inverse=True)
            return totals(codes[: len(known)], weights, len(keys))[codes[len(known) :]]

        own = self._record
        entries = (record.row * self._states + record.next for record in (own, asked))
        return counts(*entries), counts(own.row, asked.row)

    def _losses(self, entries: Floats, rows: Floats, pseudo_count: float) -> Floats:
        return np.log(rows + pseudo_count * self._states) - np.log(entries + pseudo_count)

    def losses(self, record: Record) -> Floats:
        """-log T for each transition."""
        return self._losses(*self._seen(record, self._record.count), self.pseudo_count)
