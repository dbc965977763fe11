"""The chance that a step ends its episode: a multinomial model of the state and the action.

It is fitted as a small system in its own right, whose states are the logged pairs of a state and
an action, and whose next states are going on and each way of ending.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import sparse
from scipy.special import softmax

from mcesid.base.arrays import Floats, Matrix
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
from mcesid.tabular.endings import ActionEndings, step_classes
from mcesid.tabular.features.automatic import KNOTS_AN_AXIS, positions
from mcesid.tabular.features.feature_map import FeatureMap
from mcesid.tabular.features.layouts import EntryLayout
from mcesid.tabular.features.terms import Term, for_all_actions, for_each_action
from mcesid.tabular.fitting.likelihood import Likelihood
from mcesid.tabular.fitting.selection import choose
from mcesid.tabular.fitting.solving import solve


def _designs(record: Transitions) -> dict[str, Matrix]:
    """[S * A, features] for each block, from broad effects to single pairs."""
    states, actions = len(record.states), len(record.actions)
    everywhere, each_state = np.ones((states, 1)), sparse.eye_array(states, format="csr")
    by_state = {"any state": everywhere, "state": each_state}
    if len(record.states.shape) > 1 or (record.states.is_ordered and states > KNOTS_AN_AXIS):
        by_state["position on each axis"] = positions(record.states, record.states.shape)
    designs = {name: for_all_actions(own, actions) for name, own in by_state.items()}
    if actions > 1:
        designs |= {
            f"action and {name}": for_each_action(own, actions) for name, own in by_state.items()
        }
    return designs


class EndingsFit:
    def __init__(self, record: Transitions, team: "core.Team") -> None:
        self._shape = len(record.states), len(record.actions)
        self._classes = classes = 1 + len(record.outcomes or [ENDED])
        require_memory(
            BYTES_AN_ENTRY * math.prod(self._shape) * classes,
            f"A chance for each of {classes - 1:,} outcomes in every state",
            "Name a column with fewer outcomes, or use fewer states.",
        )
        rows, pairs = distinct(record.row)
        rows = np.resize(rows, max(len(rows), classes))  # the next states must be states too
        self._designs = {
            name: own[:, np.unique(own[rows].indices)] for name, own in _designs(record).items()
        }
        runs = record.structure()
        runs["is_open"] = np.zeros_like(record.is_open)
        self._record = Transitions(
            **runs,
            states=Space.of_size("state", len(rows)),
            actions=Space.of_size("action", 1),
            source=pairs,
            action=np.zeros_like(pairs),
            next=step_classes(record),
            first_state=np.zeros_like(record.first_state),
        )
        entries = np.divmod(np.arange(len(rows) * classes), classes)
        terms = [
            Term(name, "pairwise", sparse.kron(own[rows], sparse.eye_array(classes), format="csr"))
            for name, own in self._designs.items()
        ]
        layout = EntryLayout(Support.listing(len(rows), 1, *entries))
        features = FeatureMap(layout, (len(rows),), terms, [])
        self._likelihood = Likelihood(features, self._record, np.ones((len(rows), 1)), team)
        self._theta = np.zeros(features.size)

    def tuned(self, weights: Floats, seed: int, on_progress: ProgressCallback) -> ActionEndings:
        choice = choose(self._likelihood, self._record, weights, None, 0, seed, on_progress)
        self._theta = self._theta if choice.theta is None else choice.theta
        penalties = dict(zip(self._designs, choice.penalties.tolist(), strict=True))
        endings, solution = self.solved(
            weights, penalties, partial(on_progress, "fitting the endings")
        )
        if not solution.converged:
            warn(f"The fit of the endings did not converge: {solution.reason}. Use fewer states.")
        return endings

    def solved(
        self,
        weights: Floats,
        penalties: dict[str, float],
        on_progress: Callable[[], None] = lambda: None,
    ) -> tuple[ActionEndings, Solution]:
        by_block = np.array([penalties.get(name, 1.0) for name in self._designs])
        solution = solve(
            self._likelihood, weights, by_block, 0, self._theta, on_progress=on_progress
        )
        design = sparse.hstack(list(self._designs.values()), format="csr")
        chances = softmax(design @ solution.x.reshape(-1, self._classes), axis=1)
        return ActionEndings(chances[:, 1:].reshape(*self._shape, -1), penalties), solution


def fit_endings(
    record: Transitions,
    weights: Floats,
    seed: int,
    team: "core.Team",
    on_progress: ProgressCallback,
) -> ActionEndings | None:
    """None for logs in which no action could have ended an episode."""
    return (
        EndingsFit(record, team).tuned(weights, seed, on_progress) if record.is_open.any() else None
    )
