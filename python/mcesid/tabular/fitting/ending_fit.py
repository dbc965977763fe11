"""Fitting a model of how episodes end.

An ending by the action is a multinomial regression on the state and the action. It is fitted as a
small system in its own right, whose states are the logged pairs of a state and an action, and whose
next states are going on and each way of ending. An ending on arrival is a smoothed rate.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import sparse
from scipy.special import softmax

from mcesid.base.arrays import Bools, Floats, Matrix, ratio, totals
from mcesid.base.checks import require_memory
from mcesid.base.counting import distinct
from mcesid.base.errors import warn
from mcesid.base.kernels import core
from mcesid.base.progress import ProgressCallback
from mcesid.logs.segments import ENDED
from mcesid.logs.transitions import Transitions
from mcesid.optimise.report import Solution
from mcesid.spaces.space import Space
from mcesid.spaces.support import BYTES_AN_ENTRY, Support
from mcesid.tabular.endings import EndingModel, ending_at_start, ending_codes
from mcesid.tabular.features.automatic import KNOTS_AN_AXIS, position_basis
from mcesid.tabular.features.feature_map import FeatureMap
from mcesid.tabular.features.layouts import EntryLayout
from mcesid.tabular.features.terms import Term, for_all_actions, for_each_action
from mcesid.tabular.fitting.folds import Folds
from mcesid.tabular.fitting.selection import Options, choose
from mcesid.tabular.fitting.solving import Hyperparameters, StationaryProblem, Stopping

# Pseudo-counts that pull a thinly seen rate toward a broader one.
_PRIOR_ENDINGS = 0.5
_PRIOR_ARRIVALS = 2.0


def fit_endings(
    transitions: Transitions,
    terminal: Bools,
    weights: Floats,
    seed: int,
    team: "core.Team",
    on_progress: ProgressCallback,
    survival_by_action: bool = True,
) -> EndingModel:
    by_action = np.zeros((len(transitions.states), len(transitions.actions), 0))
    penalties: dict[str, float] = {}
    if transitions.is_open.any():
        regression = EndingRegression(transitions, team)
        penalties = regression.choose_penalties(weights, seed, on_progress)
        on_iteration = partial(on_progress, "fitting the endings")
        by_action, solution = regression.solve(weights, penalties, on_iteration)
        if not solution.converged:
            warn(f"The fit of the endings did not converge: {solution.reason}. Use fewer states.")
    survival = fit_survival(transitions, terminal, survival_by_action)
    at_start = ending_at_start(transitions, terminal)
    shares = _outcome_shares(transitions)
    return EndingModel(by_action, survival, shares, penalties, at_start if at_start.any() else None)


def arrivals_and_endings(transitions: Transitions, terminal: Bools) -> tuple[Floats, Floats]:
    """[A, S] each: the arrivals that could have gone on, and those that ended their episodes."""
    moves = transitions.moves()
    could_go_on = ~terminal[moves.next] & ~moves.is_last_of(moves.may_have_ended)
    has_ended = could_go_on & moves.is_last_of(moves.terminated)
    shape = len(moves.actions), len(moves.states)
    keys = moves.action * shape[1] + moves.next
    arrivals = totals(keys, moves.count * could_go_on, math.prod(shape)).reshape(shape)
    endings = totals(keys, moves.count * has_ended, math.prod(shape)).reshape(shape)
    return arrivals, endings


def fit_survival(transitions: Transitions, terminal: Bools, by_action: bool = True) -> Floats:
    """[A or 1, S]: the probability that an episode goes on after arriving at a state."""
    always_going_on = np.where(terminal[None], 0.0, 1.0)
    if not transitions.terminated.any():
        return always_going_on
    arrivals, endings = arrivals_and_endings(transitions, terminal)
    if not endings.any():
        return always_going_on
    if by_action:
        action_rate = ratio(endings.sum(axis=1), arrivals.sum(axis=1))
        expected = action_rate @ arrivals
        state_risk = (endings.sum(axis=0) + _PRIOR_ENDINGS) / (expected + _PRIOR_ENDINGS)
        prior = np.minimum(np.outer(action_rate, state_risk), 1.0)
        hazard = (endings + _PRIOR_ARRIVALS * prior) / (arrivals + _PRIOR_ARRIVALS)
    else:
        hazard = endings.sum(axis=0, keepdims=True) / (arrivals.sum(axis=0) + _PRIOR_ENDINGS)
    return np.where(terminal, 0.0, 1.0 - hazard)


def _outcome_shares(transitions: Transitions) -> Floats | None:
    """A state at which none ended gets the shares of all states together."""
    has_ended = transitions.terminated & ~transitions.is_open
    if transitions.outcomes is None or not has_ended.any():
        return None
    shape = len(transitions.states), len(transitions.outcomes)
    keys = transitions.last_state * shape[1] + transitions.outcome
    counts = totals(keys[has_ended], transitions.weight[has_ended], math.prod(shape)).reshape(shape)
    counts = np.where(counts.any(axis=1, keepdims=True), counts, counts.sum(axis=0))
    return counts / counts.sum(axis=1, keepdims=True)


def _designs(states: Space, actions: int) -> dict[str, Matrix]:
    """[S * A, features] for each block, from broad effects to single pairs."""
    by_state = {
        "any state": np.ones((len(states), 1)),
        "state": sparse.eye_array(len(states), format="csr"),
    }
    if len(states.shape) > 1 or (states.is_ordered and len(states) > KNOTS_AN_AXIS):
        by_state["position on each axis"] = position_basis(states, states.shape)
    designs = {name: for_all_actions(design, actions) for name, design in by_state.items()}
    if actions > 1:
        for name, design in by_state.items():
            designs[f"action and {name}"] = for_each_action(design, actions)
    return designs


class EndingRegression:
    """The probability that a step's action ends the episode in each way."""

    def __init__(self, transitions: Transitions, team: "core.Team") -> None:
        self._shape = len(transitions.states), len(transitions.actions)
        self._codes = codes = 1 + len(transitions.outcomes or [ENDED])
        require_memory(
            BYTES_AN_ENTRY * math.prod(self._shape) * codes,
            f"A probability for each of {codes - 1:,} outcomes in every state",
            "Name a column with fewer outcomes, or use fewer states.",
        )
        rows, pairs = distinct(transitions.row)
        rows = np.resize(rows, max(len(rows), codes))  # the next states must be states too
        self._designs = {
            name: design[:, np.unique(design[rows].indices)]
            for name, design in _designs(transitions.states, self._shape[1]).items()
        }
        segments = transitions.segment_fields()
        segments["is_open"] = np.zeros_like(transitions.is_open)
        self._steps = Transitions(
            **segments,
            states=Space.of_size("state", len(rows)),
            actions=Space.of_size("action", 1),
            source=pairs,
            action=np.zeros_like(pairs),
            next=ending_codes(transitions),
            first_state=np.zeros_like(transitions.first_state),
        )
        each_code = sparse.eye_array(codes)
        terms = [
            Term(name, "pairwise", sparse.kron(design[rows], each_code, format="csr"))
            for name, design in self._designs.items()
        ]
        entries = np.divmod(np.arange(len(rows) * codes), codes)
        layout = EntryLayout(Support.from_entries(len(rows), 1, *entries))
        features = FeatureMap(layout, (len(rows),), terms, [])
        self._problem = StationaryProblem(features, self._steps, np.ones((len(rows), 1)), team)
        self._theta = np.zeros(features.size)

    def choose_penalties(
        self, weights: Floats, seed: int, on_progress: ProgressCallback
    ) -> dict[str, float]:
        folds = Folds(self._steps, weights, seed)
        choice = choose(self._problem, folds, Options(lookahead=0), on_progress)
        if choice.theta is not None:
            self._theta = choice.theta
        return dict(zip(self._designs, choice.settings.penalties.tolist(), strict=True))

    def solve(
        self,
        weights: Floats,
        penalties: dict[str, float],
        on_progress: Callable[[], None] = lambda: None,
    ) -> tuple[Floats, Solution]:
        """The probabilities [S, A, outcomes]."""
        by_block = np.array([penalties.get(name, 1.0) for name in self._designs])
        settings = Hyperparameters(by_block, lookahead=0)
        stopping = Stopping(on_progress=on_progress)
        solution = self._problem.solve(weights, settings, self._theta, stopping).solution
        design = sparse.hstack(list(self._designs.values()), format="csr")
        probabilities = softmax(design @ solution.x.reshape(-1, self._codes), axis=1)
        return probabilities[:, 1:].reshape(*self._shape, -1), solution
