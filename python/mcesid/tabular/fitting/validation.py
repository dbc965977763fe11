"""Fitting a model to each cross-validation fold, at given penalties or at the best."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Self

import numpy as np

from mcesid.base.arrays import Floats
from mcesid.base.executor import Executor
from mcesid.base.kernels import make_team
from mcesid.optimise.newton import rough_tolerance
from mcesid.optimise.tuning import FOLD_PRODUCTS, Fold, tune_penalties
from mcesid.tabular.features.affinity import Affinity
from mcesid.tabular.features.classes import StateClasses
from mcesid.tabular.features.terms import Term, split_by_term
from mcesid.tabular.fitting.folds import FoldFits, Folds
from mcesid.tabular.fitting.gauss_newton import negative_log_likelihood, warm_start
from mcesid.tabular.fitting.likelihood import Likelihood, concurrent_fits
from mcesid.tabular.fitting.solving import StationaryProblem
from mcesid.tabular.fitting.sweeps import SweptFold, SweptLikelihood, fit_swept_folds

# How far tuning may take a penalty from where it started.
_MIN_PENALTY_FACTOR = 1e-3
_MAX_PENALTY_FACTOR = 1e6


def penalty_bounds(terms: list[Term], initial: Floats) -> tuple[Floats, Floats]:
    is_fixed = [term.is_constant for term in terms]
    lowest = initial * np.where(is_fixed, 1.0, _MIN_PENALTY_FACTOR)
    return lowest, initial * np.where(is_fixed, 1.0, _MAX_PENALTY_FACTOR)


class Validation(ABC):
    """Fits folds by one form of the likelihood."""

    def __init__(self, problem: StationaryProblem, folds: Folds) -> None:
        self._features = problem.features
        self.folds = folds
        # How many folds are fitted at once. If that is several, each has a single thread.
        self.threads = min(concurrent_fits(problem.features, problem.team), max(len(folds), 1))
        self.fold_team = make_team(1) if self.threads > 1 else problem.team

    @abstractmethod
    def initial_penalties(self) -> Floats:
        """A prior under which each feature moves a potential by about a nat."""

    @abstractmethod
    def with_affinities(self, affinities: Sequence[Affinity]) -> Self:
        """The same folds, each with an affinity that was learnt without its held-out part."""

    @abstractmethod
    def fit(
        self,
        penalties: Floats,
        start: FoldFits | None,
        executor: Executor,
        on_progress: Callable[[], None],
        *,
        tune: bool,
    ) -> FoldFits:
        """Fits the folds at lookahead 0, with these penalties or the best found from them."""


class SweptValidation(Validation):
    def __init__(self, problem: StationaryProblem, folds: Folds) -> None:
        super().__init__(problem, folds)
        self._terms = problem.features.terms
        self._problem = problem
        self._with_affinities: list[SweptLikelihood] = []

    def initial_penalties(self) -> Floats:
        return np.ones(len(self._terms))

    def with_affinities(self, affinities: Sequence[Affinity | StateClasses]) -> Self:
        """Classes add blocks, whose penalties and weights follow the others'."""
        duplicate = copy.copy(self)
        duplicate._with_affinities = [
            SweptLikelihood(self._features, self.folds.moves, affinity) for affinity in affinities
        ]
        duplicate._terms = duplicate._with_affinities[0].terms
        return duplicate

    def fit(
        self,
        penalties: Floats,
        start: FoldFits | None,
        executor: Executor,
        on_progress: Callable[[], None],
        *,
        tune: bool,
    ) -> FoldFits:
        likelihoods = self._with_affinities or [self._problem.swept_likelihood()] * len(self.folds)
        moves = self.folds.moves
        folds = [
            SweptFold(
                likelihood,
                moves.entry_totals(self.folds.training_weights(fold)),
                moves.entry_totals(self.folds.held_out_weights[fold]),
                None if start is None else start.thetas[fold],
            )
            for fold, likelihood in enumerate(likelihoods)
        ]
        bounds = penalty_bounds(self._terms, self.initial_penalties()) if tune else None
        on_progress()
        penalties, fits, converged = fit_swept_folds(
            folds, penalties, bounds, self.threads, self.fold_team, on_progress
        )
        thetas, log_probabilities = zip(*fits, strict=True)
        losses = -np.array(log_probabilities)[:, moves.entries[1]]
        return FoldFits(penalties, 0, list(thetas), losses, converged)


class NewtonValidation(Validation):
    """For any features, and at any lookahead."""

    def __init__(self, problem: StationaryProblem, folds: Folds) -> None:
        super().__init__(problem, folds)
        likelihood = problem.general_likelihood()
        self._initial_penalties = _penalties_by_scale(likelihood, folds.weights)
        if self.threads > 1:
            self._set_likelihoods([likelihood.copy_for(self.fold_team) for _ in range(len(folds))])
        else:
            self._set_likelihoods([likelihood] * len(folds))

    def initial_penalties(self) -> Floats:
        return self._initial_penalties

    def _set_likelihoods(self, likelihoods: list[Likelihood]) -> None:
        self._likelihoods = likelihoods
        self._counts = [
            (likelihood.counts(self.folds.weights - held_out), likelihood.counts(held_out))
            for likelihood, held_out in zip(likelihoods, self.folds.held_out_weights, strict=True)
        ]

    def with_affinities(self, affinities: Sequence[Affinity]) -> Self:
        likelihoods = []
        likelihood = self._likelihoods[0]
        for affinity in affinities:
            # Each is made from the last, so that they share their compiled features.
            likelihood = likelihood.with_affinity(affinity, likelihood.team)
            likelihoods.append(likelihood)
        duplicate = copy.copy(self)
        duplicate._set_likelihoods(likelihoods)
        return duplicate

    def _make_fold(
        self, index: int, penalties: Floats, lookahead: int, start: FoldFits | None
    ) -> Fold:
        likelihood = self._likelihoods[index]
        training, held_out = self._counts[index]
        if start is None:
            theta = np.zeros(likelihood.features.size)
        elif lookahead > 0 and start.lookahead == 0:
            theta = warm_start(likelihood, lookahead, start.thetas[index], training, penalties)
        else:
            theta = start.thetas[index]
        max_products = FOLD_PRODUCTS * (lookahead + 1)
        return Fold(
            training=negative_log_likelihood(likelihood, training, lookahead, max_products),
            held_out=negative_log_likelihood(likelihood, held_out, lookahead),
            is_free=likelihood.is_free(training),
            tolerance=rough_tolerance(training.by_entry.sum()),
            theta=theta,
        )

    def fit(
        self,
        penalties: Floats,
        start: FoldFits | None,
        executor: Executor,
        on_progress: Callable[[], None],
        *,
        tune: bool,
        lookahead: int = 0,
        max_folds: int | None = None,
    ) -> FoldFits:
        likelihoods = self._likelihoods[:max_folds]
        make_fold = partial(self._make_fold, penalties=penalties, lookahead=lookahead, start=start)
        folds = executor.map(make_fold, range(len(likelihoods)))
        block_of = self._features.block_of_feature
        if tune:
            bounds = penalty_bounds(self._features.terms, self._initial_penalties)
            penalties = tune_penalties(folds, block_of, penalties, bounds, executor, on_progress)
        else:
            on_progress = executor.thread_safe(on_progress)
            refit = partial(Fold.refit, penalties=penalties[block_of], on_progress=on_progress)
            executor.map(refit, folds)
        losses = [
            likelihood.transition_losses(fold.theta, lookahead)
            for likelihood, fold in zip(likelihoods, folds, strict=True)
        ]
        return FoldFits(
            penalties=penalties,
            lookahead=lookahead,
            thetas=[fold.theta for fold in folds],
            losses=np.array(losses),
            converged=all(fold.converged for fold in folds),
        )


def _penalties_by_scale(likelihood: Likelihood, weights: Floats) -> Floats:
    features = likelihood.features
    counts = likelihood.counts(weights).by_entry
    squares = features.pull_back(likelihood.to_slots(counts), likelihood.team, squared=True)
    penalties = []
    for term, block_squares in split_by_term(squares, features.terms):
        mean_square = block_squares.sum() / counts.sum()
        penalties.append(1.0 if term.is_indicators or mean_square == 0 else mean_square)
    return np.array(penalties)
