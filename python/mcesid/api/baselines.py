"""What people use instead of this package, so that a fit can be set beside it."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import minimize_scalar

from mcesid.api.discrete import DiscreteModel
from mcesid.api.fit import fit
from mcesid.api.logs import Logs, transitions_of
from mcesid.base.arrays import Floats, Ints, totals
from mcesid.base.counting import distinct
from mcesid.logs.folds import held_out_shares
from mcesid.logs.segments import ENDED
from mcesid.logs.transitions import Transitions
from mcesid.tabular.endings import step_classes
from mcesid.tabular.features.blocks import Block
from mcesid.tabular.features.terms import FeatureContext, Term, for_all_actions, for_each_action

_FOLDS = 5
_MOST_WEIGHTS = 2_000_000
_TOLERANCE = 2e-3
_LOG_PSEUDO_COUNTS = math.log(1e-9), math.log(1e3)


class SmoothedCounts:
    """T = (n(o, a, o') + c) / (n(o, a) + c S), with c chosen by cross-validation."""

    def __init__(self, record: Transitions, seed: int = 0, next_states: int | None = None) -> None:
        self._record, self._states = record, next_states or len(record.states)
        folds = [
            (record.count * share, self._seen(record, record.count * (1 - share)))
            for share in held_out_shares(record, _FOLDS, seed)
        ]

        def held_out_loss(log_count: float) -> float:
            return sum(float(w @ self._losses(*seen, math.exp(log_count))) for w, seen in folds)

        best = minimize_scalar(held_out_loss, bounds=_LOG_PSEUDO_COUNTS, method="bounded")
        self.pseudo_count = math.exp(best.x) if folds else 1.0

    def _seen(self, asked: Transitions, weights: Floats) -> tuple[Floats, Floats]:
        """The weighted count of each asked transition, and of its row."""

        def counts(known: Ints, wanted: Ints) -> Floats:
            keys, codes = distinct(np.concatenate([known, wanted]))
            return totals(codes[: len(known)], weights, len(keys))[codes[len(known) :]]

        own = self._record
        entries = (record.row * self._states + record.next for record in (own, asked))
        return counts(*entries), counts(own.row, asked.row)

    def _losses(self, entries: Floats, rows: Floats, pseudo_count: float) -> Floats:
        return np.log(rows + pseudo_count * self._states) - np.log(entries + pseudo_count)

    def losses(self, record: Transitions) -> Floats:
        """-log T for each transition."""
        return self._losses(*self._seen(record, self._record.count), self.pseudo_count)


def counted_losses(train: Transitions, test: Transitions) -> Floats:
    """-log T for each step of `test`, with any endings counted apart from the moves."""
    losses = np.zeros(len(test.source))
    if train.is_move.any():
        losses[test.is_move] = SmoothedCounts(train.moves()).losses(test.moves())
    if train.is_open.any():
        known, asked = (replace(own, next=step_classes(own)) for own in (train, test))
        losses += SmoothedCounts(known, next_states=1 + len(train.outcomes or [ENDED])).losses(
            asked
        )
    return losses


def logistic_regression(
    logs: Logs, most_weights: int = _MOST_WEIGHTS, **options: Any
) -> DiscreteModel:
    """Multinomial, on indicators of the state and of the action, with a cross-validated penalty.

    Past `most_weights` for states and actions together, only logged pairs of states get a weight.
    """
    record = transitions_of(logs).moves()
    states, actions = len(record.states), len(record.actions)
    is_whole = states * states * actions <= most_weights
    links = (
        np.arange(states * states)
        if is_whole
        else distinct(record.source * states + record.next)[0]
    )
    each_state, columns = sparse.eye_array(states, format="csr"), np.arange(states * actions)
    terms = [
        Term("intercept", "column", for_all_actions(each_state, actions), columns),
        Term("action", "column", for_each_action(each_state, actions), columns),
        Term(
            "state",
            "link",
            sparse.eye_array(len(links), format="csr"),
            links,
            logged_only=not is_whole,
        ),
    ]
    blocks = [Block(partial(_given, term)) for term in terms]
    return fit(logs, blocks, lookahead=0, tolerance=_TOLERANCE, **options)


def _given(term: Term, _: FeatureContext) -> Term:
    return term
