"""What people use instead of a discrete model, so that a fit can be set beside it."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import minimize_scalar

from mcesid.base.arrays import Floats, Ints, totals
from mcesid.base.counting import distinct
from mcesid.logs.episodes import Episodes
from mcesid.logs.folds import held_out_shares
from mcesid.logs.logs import Logs, episodes_of, transitions_of, transitions_to_fit
from mcesid.logs.segments import ENDED
from mcesid.logs.transitions import Transitions
from mcesid.tabular.endings import ending_codes, require_no_dead_ends, terminal_states
from mcesid.tabular.features.blocks import Block
from mcesid.tabular.features.terms import FeatureContext, Term, for_all_actions, for_each_action
from mcesid.tabular.fitting.fit import fit
from mcesid.tabular.model import DiscreteModel
from mcesid.tabular.probabilities import score

_FOLDS = 5
_MOST_WEIGHTS = 2_000_000
_TOLERANCE = 2e-3
_LOG_PSEUDO_COUNTS = math.log(1e-9), math.log(1e3)


def prepare_folds(logs: Logs, options: dict[str, Any]) -> tuple[Episodes, dict[str, Any]]:
    """The terminal states are found once, so that every fold has the same."""
    whole = transitions_to_fit(logs)
    stated = options.get("terminal")
    terminal = terminal_states(whole, stated)
    if stated is None:
        require_no_dead_ends(whole, terminal)
    padding = whole.lengths - whole.stopped_at(terminal).lengths
    return episodes_of(logs).shortened(padding), options | {"terminal": terminal}


def held_out_losses(options: dict[str, Any], train: Episodes, test: Episodes) -> dict[str, Floats]:
    """Nats for each held-out step, by method."""
    logs = Logs(train)
    held_out = Transitions.of(test)
    shared = {name: options[name] for name in ("terminal", "threads", "progress")}

    def losses_of(model: DiscreteModel) -> Floats:
        # A base may have changed the spaces. Every step is kept, so that the methods line up.
        data = model._data
        transitions = held_out.in_spaces(data.states, data.actions)
        transitions.require_within(data.dynamics.layout.support)
        return -score(data, transitions, options["threads"])

    return {
        "mcesid": losses_of(fit(logs, **options)),
        "smoothed counts": counted_losses(transitions_of(logs), held_out),
        "logistic regression": losses_of(logistic_regression(logs, **shared)),
    }


class SmoothedCounts:
    """Additive smoothing, T = (n(s, a, s') + c) / (n(s, a) + c S), with c cross-validated."""

    def __init__(self, train: Transitions, seed: int = 0, next_states: int | None = None) -> None:
        self._train = train
        self._next_states = next_states or len(train.states)
        folds = [
            (train.count * share, self._counts(train, train.count * (1 - share)))
            for share in held_out_shares(train, _FOLDS, seed)
        ]

        def held_out_loss(log_count: float) -> float:
            pseudo_count = math.exp(log_count)
            losses = [weights @ self._losses(*counts, pseudo_count) for weights, counts in folds]
            return float(np.sum(losses))

        best = minimize_scalar(held_out_loss, bounds=_LOG_PSEUDO_COUNTS, method="bounded")
        self.pseudo_count = math.exp(best.x) if folds else 1.0

    def _counts(self, asked: Transitions, weights: Floats) -> tuple[Floats, Floats]:
        """The weighted count of each asked transition, and of its row."""

        def count(known: Ints, wanted: Ints) -> Floats:
            keys, codes = distinct(np.concatenate([known, wanted]))
            return totals(codes[: len(known)], weights, len(keys))[codes[len(known) :]]

        train = self._train
        width = self._next_states
        of_entries = count(train.row * width + train.next, asked.row * width + asked.next)
        return of_entries, count(train.row, asked.row)

    def _losses(self, entries: Floats, rows: Floats, pseudo_count: float) -> Floats:
        return np.log(rows + pseudo_count * self._next_states) - np.log(entries + pseudo_count)

    def losses(self, test: Transitions) -> Floats:
        """-log T for each transition."""
        return self._losses(*self._counts(test, self._train.count), self.pseudo_count)


def counted_losses(train: Transitions, test: Transitions) -> Floats:
    """-log T for each step of `test`, with any endings counted apart from the moves."""
    losses = np.zeros(len(test.source))
    if train.is_move.any():
        losses[test.is_move] = SmoothedCounts(train.moves()).losses(test.moves())
    if train.is_open.any():
        codes = 1 + len(train.outcomes or [ENDED])
        endings = SmoothedCounts(replace(train, next=ending_codes(train)), next_states=codes)
        losses += endings.losses(replace(test, next=ending_codes(test)))
    return losses


def logistic_regression(
    logs: Logs, most_weights: int = _MOST_WEIGHTS, **options: Any
) -> DiscreteModel:
    """Multinomial, on indicators of the state and of the action, with a cross-validated penalty.

    Past `most_weights` for states and actions together, only logged pairs of states get a weight.
    """
    moves = transitions_of(logs).moves()
    states, actions = len(moves.states), len(moves.actions)
    is_whole = states * states * actions <= most_weights
    links = np.arange(states**2) if is_whole else distinct(moves.source * states + moves.next)[0]
    each_state = sparse.eye_array(states, format="csr")
    each_link = sparse.eye_array(len(links), format="csr")
    columns = np.arange(states * actions)
    terms = [
        Term("intercept", "column", for_all_actions(each_state, actions), columns),
        Term("action", "column", for_each_action(each_state, actions), columns),
        Term("state", "link", each_link, links, logged_only=not is_whole),
    ]
    blocks = [Block(partial(_given, term)) for term in terms]
    return fit(logs, blocks, lookahead=0, tolerance=_TOLERANCE, **options)


def _given(term: Term, _: FeatureContext) -> Term:
    return term
