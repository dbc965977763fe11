"""Fits by sweeps, against the dense likelihood of the same features."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import log_softmax

import mcesid
from mcesid.base.kernels import core
from mcesid.logs.logs import transitions_of
from mcesid.spaces.support import as_support, move_codes
from mcesid.tabular.features.affinity import PositionAffinity
from mcesid.tabular.features.automatic import COSTLY_BLOCKS, automatic_terms
from mcesid.tabular.features.classes import StateClasses
from mcesid.tabular.features.feature_map import BaseTerms, make_feature_map
from mcesid.tabular.features.terms import FeatureContext, Term
from mcesid.tabular.fitting.sweeps import SweptLikelihood

STATIONARY = 1e-5  # the largest gradient at an optimum, in counts
DECREMENT = 1e-6  # the gain from a smaller one is lost in the rounding of the loss
ROUNDING = 1e-9
TUNED = 0.002  # nats a held-out transition
VARIANTS = ["plain", "lattice", "positions", "classes", "base", "offsets alone"]


class Case:
    """A walk on a grid with some jumps, its automatic features, and all their values."""

    def __init__(self, rng, shape, actions, variant, steps=400):
        states = int(np.prod(shape))
        source = rng.integers(states - 1, size=steps)  # the last state is never left
        places = np.unravel_index(source, shape)
        moved = np.add(places, rng.integers(-1, 2, (len(shape), steps)))
        reached = np.ravel_multi_index(moved, shape, mode="clip")
        lattice = mcesid.Lattice(shape, list(itertools.product([-1, 0, 1], repeat=len(shape))))
        if variant != "lattice":
            reached = np.where(rng.random(steps) < 0.1, rng.integers(states, size=steps), reached)
        logs = mcesid.Logs.from_arrays(
            np.column_stack([source, reached]),
            rng.integers(actions, size=(steps, 1)),
            state_space=shape if len(shape) > 1 else states,
            action_space=actions,
        )
        self.moves = moves = transitions_of(logs)
        support = as_support(lattice if variant == "lattice" else "full", states, actions)
        context = FeatureContext(moves.states, moves.actions, support, support, moves)
        omitted = COSTLY_BLOCKS if variant == "offsets alone" else ()
        terms = automatic_terms(context, moves, omitted, with_edges=True)

        self.cube = states, actions, states
        self.rows, self.next = np.divmod(np.arange(np.prod(self.cube)), states)
        self.shape = shape
        self.fixed = np.where(support.contains(self.rows, self.next), 0.0, -np.inf)
        self.affinity = None
        base_terms = []
        if variant == "positions":
            self.affinity = PositionAffinity(*rng.normal(size=(2, states, 2)), 0.5)
            self.fixed += self.affinity.log_probabilities[self.rows // actions, self.next]
        elif variant == "classes":
            labels = rng.integers(3, size=(2, states))
            self.affinity = StateClasses.for_links(3, *labels, moves.source, moves.next)
        elif variant == "base":
            for kind, size in (
                ("link", states**2),
                ("listed", self.rows.size),
                ("row", support.rows),
            ):
                keys = np.flatnonzero(rng.random(size) < 0.3)
                base_terms.append(Term("base", kind, rng.normal(size=(len(keys), 1)), keys))
                self.fixed += self._values(base_terms[-1])[:, 0]
        features = make_feature_map(terms, BaseTerms(base_terms), context)
        self.likelihood = SweptLikelihood(features, moves, self.affinity)
        self.terms = self.likelihood.terms
        self.design = np.hstack([self._values(term) for term in self.terms])
        self.sizes = [term.size for term in self.terms]

    def _values(self, term):
        """[every transition, features], from the definitions of the keys."""
        states, actions, _ = self.cube
        source, action = np.divmod(self.rows, actions)
        keys = {
            "row": self.rows,
            "column": self.next * actions + action,
            "offset": move_codes(self.shape, source, self.next) * actions + action,
            "link": source * states + self.next,
            "listed": self.rows * states + self.next,
        }
        term_keys = term.keys
        if isinstance(self.affinity, StateClasses):
            of_source, of_next = self.affinity.of_source[source], self.affinity.of_next[self.next]
            keys["class pair"] = (of_source * 3 + of_next) * actions + action
            keys["source gain"] = source * 3 + of_next
            keys["next gain"] = of_source * states + self.next
            gain_keys = {
                "source gain": self.affinity.source_keys,
                "next gain": self.affinity.next_keys,
            }
            term_keys = gain_keys.get(term.kind, term_keys)
        return (keys[term.kind][:, None] == term_keys).astype(float) @ term.design

    def log_probabilities(self, theta):
        return log_softmax((self.design @ theta + self.fixed).reshape(self.cube), axis=2).ravel()

    def everywhere(self, entry_counts):
        counts = np.zeros(self.rows.size)
        counts[self.moves.entries[0]] = entry_counts
        return counts

    def is_free(self, entry_counts):
        is_logged_only = np.repeat([term.logged_only for term in self.terms], self.sizes)
        return ~is_logged_only | (self.everywhere(entry_counts) @ self.design > 0)

    def penalised_loss(self, theta, entry_counts, penalties):
        """And its gradient."""
        counts = self.everywhere(entry_counts)
        visits = counts.reshape(self.cube).sum(axis=2).repeat(self.cube[0])
        logs = self.log_probabilities(theta)
        pull = np.repeat(penalties, self.sizes) * theta
        value = pull @ theta / 2 - entry_counts @ logs[self.moves.entries[0]]
        gradient = (visits * np.exp(logs) - counts) @ self.design + pull
        return value, gradient * self.is_free(entry_counts)


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize(
    ("shape", "actions", "threads"),
    [((9,), 1, 1), ((3, 4), 2, 2), ((10,), 3, 3), ((7,), 5, 1), ((4,), 33, 2)],
)
def test_a_fit_is_the_penalised_optimum(rng, shape, actions, threads, variant):
    case = Case(rng, shape, actions, variant)
    counts = case.moves.entry_totals(rng.exponential(size=400) * (rng.random(400) < 0.7))
    penalties = np.exp(rng.normal(size=len(case.terms)))
    solution, log_probabilities = case.likelihood.solve(
        counts, penalties, None, DECREMENT, 100, core.Team(threads, grain=1), lambda: None
    )
    value, gradient = case.penalised_loss(solution.x, counts, penalties)
    assert solution.converged
    assert np.abs(gradient).max() < STATIONARY
    assert not solution.x[~case.is_free(counts)].any()
    assert solution.trace[-1, 0] == pytest.approx(value, rel=ROUNDING)
    expected = case.log_probabilities(solution.x)[case.moves.entries[0]]
    assert_allclose(log_probabilities, expected, atol=ROUNDING)


def test_one_state_stands_for_those_with_the_same_offsets(rng):
    """So many states get only the offsets that were used, so most are alike, and jumps are far."""
    case = Case(rng, (180,), 1, "offsets alone", steps=2000)
    assert "displacement at an edge" in [term.name for term in case.terms]
    counts, penalties = case.moves.entry_counts, np.ones(len(case.terms))
    solution, _ = case.likelihood.solve(
        counts, penalties, None, 1e-7, 100, core.Team(1), lambda: None
    )
    assert np.abs(case.penalised_loss(solution.x, counts, penalties)[1]).max() < STATIONARY


@pytest.mark.parametrize("variant", ["plain", "classes"])
def test_tuned_penalties_are_as_good_as_a_search_without_slopes(rng, variant):
    case = Case(rng, (8,), 2, variant, steps=600)
    is_held_out = np.arange(600) < 200
    training, held_out = (
        case.moves.entry_totals(1.0 * part) for part in (~is_held_out, is_held_out)
    )
    fold = case.likelihood.kernel, training, held_out, None, (1e-4, 50, 0.01, 200)
    team = core.Team(1)

    def held_out_nats(penalties, bounds=None):
        found, [(_, logs)], converged = core.fit_folds_by_sweeps(
            [fold], penalties, bounds, team, team, lambda: None
        )
        assert converged
        return -held_out @ logs / 200, found

    start = np.ones(len(case.terms))
    tuned_nats, tuned = held_out_nats(start, (start * 1e-3, start * 1e6))
    searched = minimize(
        lambda logs: held_out_nats(np.exp(logs))[0],
        np.log(tuned),
        method="L-BFGS-B",
        bounds=np.log([[1e-3, 1e6]] * len(start)),
        options={"eps": 0.01, "maxiter": 10},
    )
    assert tuned_nats < held_out_nats(start)[0]
    assert tuned_nats < searched.fun + TUNED


def test_certain_moves_seen_a_billion_times_converge():
    table = {"state": range(50), "next": np.arange(50) * 7 % 50, "times": 1e9}
    logs = mcesid.Logs.from_frame(
        table, observation="state", next_observation="next", count="times"
    )
    model = mcesid.fit(logs)
    assert model.report.converged
    assert model.predict(3)[21] > 1 - 1e-6
