"""The penalised optimum at given settings. Fits, refits and endings all find it here."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from mcesid.base.arrays import Floats
from mcesid.base.kernels import core
from mcesid.logs.transitions import Transitions
from mcesid.optimise.newton import minimise, rough_tolerance
from mcesid.optimise.report import Solution
from mcesid.optimise.tuning import FOLD_ITERATIONS
from mcesid.tabular.dynamics.markov import MarkovDynamics
from mcesid.tabular.features.affinity import Affinity, Similarity
from mcesid.tabular.features.classes import ClassAffinity
from mcesid.tabular.features.feature_map import FeatureMap
from mcesid.tabular.features.layouts import StructuredLayout
from mcesid.tabular.features.terms import Term
from mcesid.tabular.fitting.clustering import learn_classes
from mcesid.tabular.fitting.gauss_newton import negative_log_likelihood, warm_start
from mcesid.tabular.fitting.likelihood import Likelihood
from mcesid.tabular.fitting.similarity import learn_affinity, moves_between
from mcesid.tabular.fitting.sweeps import SweptLikelihood, has_swept_features

# In standard errors. It is enough wherever only predictions are read, and not θ itself.
PREDICTION_TOLERANCE = 0.1
MAX_ITERATIONS = 3000
_MANY_ENTRIES = 10**6
_SAMPLED_SHARE = 1 / 16  # of the rows


@dataclass(frozen=True)
class Hyperparameters:
    penalties: Floats  # by block; a block is dropped if its penalty is infinite
    lookahead: int
    similarity: Similarity | None = None  # if positions are learnt
    class_penalties: Floats | None = None  # by block, if classes are learnt


@dataclass(frozen=True)
class Stopping:
    tolerance: float = PREDICTION_TOLERANCE
    max_iterations: int = MAX_ITERATIONS
    on_progress: Callable[[], None] = lambda: None


class StationaryFit(NamedTuple):
    features: FeatureMap  # with any affinity that was learnt
    solution: Solution  # its x has the features' weights, and then those of any classes' blocks
    dynamics: MarkovDynamics
    log_probabilities: Floats  # of each entry of the moves
    class_terms: list[Term]


class StationaryProblem:
    """Features on fixed moves. It compiles either form of their likelihood when that is needed."""

    def __init__(
        self, features: FeatureMap, moves: Transitions, policy: Floats, team: "core.Team"
    ) -> None:
        """`policy` is that of the recursion, [S, A]."""
        self.features = features
        self.moves = moves
        self.team = team
        self._policy = policy
        self._has_swept_features = has_swept_features(features)
        self._general: Likelihood | None = None
        self._swept: SweptLikelihood | None = None

    def can_sweep(self, penalties: Floats | None) -> bool:
        """Without a penalty, the weight of a single transition may have no optimum."""
        return self._has_swept_features and (penalties is None or bool((penalties > 0).all()))

    def general_likelihood(self) -> Likelihood:
        if self._general is None:
            self._general = Likelihood(self.features, self.moves, self._policy, self.team)
        return self._general

    def swept_likelihood(self) -> SweptLikelihood:
        if self._swept is None:
            self._swept = SweptLikelihood(self.features, self.moves, self.features.layout.affinity)
        return self._swept

    def _with_affinity(self, affinity: Affinity) -> "StationaryProblem":
        features = self.features.with_affinity(affinity)
        problem = StationaryProblem(features, self.moves, self._policy, self.team)
        if self._general is not None:
            problem._general = self._general.with_affinity(affinity, self.team)
        return problem

    def solve(
        self, weights: Floats, settings: Hyperparameters, theta: Floats | None, stopping: Stopping
    ) -> StationaryFit:
        """`theta` is any start for the features' weights that suits the lookahead."""
        if settings.similarity is not None:
            moves = moves_between(self.moves, weights)
            affinity = learn_affinity(settings.similarity, moves, stopping.on_progress)
            settings = replace(settings, similarity=None)
            return self._with_affinity(affinity).solve(weights, settings, theta, stopping)
        if settings.lookahead == 0:
            return self._solve_myopic(weights, settings, theta, stopping)
        if theta is not None and settings.class_penalties is None:
            return self._solve_by_newton(weights, settings, theta, stopping)

        # Only lookahead 0 is convex, so its solution is the safe start. Classes keep its weights.
        rough = replace(stopping, tolerance=rough_tolerance(weights.sum()))
        myopic = self._solve_myopic(weights, replace(settings, lookahead=0), None, rough)
        myopic_theta, class_theta = np.split(myopic.solution.x, [self.features.size])
        problem = self
        if myopic.class_terms:
            problem = StationaryProblem(myopic.features, self.moves, self._policy, self.team)
        likelihood = problem.general_likelihood()
        theta = warm_start(
            likelihood,
            settings.lookahead,
            myopic_theta,
            likelihood.counts(weights),
            settings.penalties,
        )
        fitted = problem._solve_by_newton(weights, settings, theta, stopping)
        solution = replace(fitted.solution, x=np.append(fitted.solution.x, class_theta))
        return fitted._replace(solution=solution, class_terms=myopic.class_terms)

    def _solve_myopic(
        self, weights: Floats, settings: Hyperparameters, theta: Floats | None, stopping: Stopping
    ) -> StationaryFit:
        if not self.can_sweep(settings.penalties):
            return self._solve_by_newton(weights, settings, theta, stopping)
        features = self.features
        penalties = settings.penalties
        classes = None
        if settings.class_penalties is None:
            likelihood = self.swept_likelihood()
        else:
            classes = learn_classes(self.moves, weights, self.team, stopping.on_progress)
            likelihood = SweptLikelihood(features, self.moves, classes)
            penalties = np.append(penalties, settings.class_penalties)
        solution, log_probabilities = likelihood.solve(
            self.moves.entry_totals(weights),
            penalties,
            theta,
            stopping.tolerance,
            stopping.max_iterations,
            self.team,
            stopping.on_progress,
        )

        theta, class_theta = np.split(solution.x, [features.size])
        class_terms = likelihood.terms[len(features.terms) :]
        if classes is not None:
            actions = len(self.moves.actions)
            affinity = ClassAffinity.of(classes, actions, class_terms, class_theta)
            features = features.with_affinity(affinity)
        layout = features.layout
        if isinstance(layout, StructuredLayout):
            coefficients = np.append(theta, np.ones(len(features.base_terms)))
            potentials = layout.potentials_of([*features.terms, *features.base_terms], coefficients)
        else:
            potentials = features.potentials(theta, self.team)
        dynamics = MarkovDynamics(layout, potentials, np.zeros((1, len(self.moves.states))))
        return StationaryFit(features, solution, dynamics, log_probabilities, class_terms)

    def _first_guess(
        self, weights: Floats, settings: Hyperparameters, stopping: Stopping
    ) -> Floats:
        """A few stored features are read only in rows with counts, so a sample is quick."""
        theta = np.zeros(self.features.size)
        if self.features.small_dense_designs is None or self.features.layout.size < _MANY_ENTRIES:
            return theta
        is_sampled = (
            np.random.default_rng(0).random(self.features.layout.support.rows) < _SAMPLED_SHARE
        )
        sample = weights * is_sampled[self.moves.row] / _SAMPLED_SHARE
        likelihood = self.general_likelihood()
        counts = likelihood.counts(sample)
        # At least a unit penalty, since a sample may separate where the whole does not.
        penalties = likelihood.feature_penalties(settings.penalties.clip(min=1), counts)
        tolerance = rough_tolerance(sample.sum())
        return minimise(
            negative_log_likelihood(likelihood, counts, 0),
            penalties,
            theta,
            tolerance,
            FOLD_ITERATIONS,
            stopping.on_progress,
        ).x

    def _solve_by_newton(
        self, weights: Floats, settings: Hyperparameters, theta: Floats | None, stopping: Stopping
    ) -> StationaryFit:
        likelihood = self.general_likelihood()
        counts = likelihood.counts(weights)
        if theta is None:
            theta = self._first_guess(weights, settings, stopping)
        solution = minimise(
            negative_log_likelihood(likelihood, counts, settings.lookahead),
            likelihood.feature_penalties(settings.penalties, counts),
            theta,
            stopping.tolerance,
            stopping.max_iterations,
            stopping.on_progress,
        )
        potentials, next_values, _ = likelihood.look_ahead(solution.x, settings.lookahead)
        dynamics = MarkovDynamics(self.features.layout, potentials, next_values[None].copy())
        log_probabilities = likelihood.entry_log_probabilities(solution.x, settings.lookahead)
        return StationaryFit(self.features, solution, dynamics, log_probabilities, [])
