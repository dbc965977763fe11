"""Cross-validation folds of the logs, and fits to them that can be compared."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from mcesid.base.arrays import Floats, Matrix
from mcesid.base.executor import Executor
from mcesid.base.kernels import make_team
from mcesid.logs.folds import held_out_shares
from mcesid.logs.transitions import Transitions
from mcesid.optimise.tuning import Fold, tune_penalties
from mcesid.tabular.features.affinity import Affinity
from mcesid.tabular.fitting.likelihood import Likelihood, concurrent_fits
from mcesid.tabular.fitting.similarity import moves_between

_FOLDS = 4
# Further folds add little once this many transitions have been held out.
_ENOUGH_HELD_OUT = 4000
# In a fold's linear solve, for each step of the horizon. More would go to smooth trends across the
# states, which hardly change a prediction.
_PRODUCTS_PER_STEP = 20
# How far tuning may take a penalty from where it started.
_MIN_PENALTY_FACTOR = 1e-3
_MAX_PENALTY_FACTOR = 1e6


@dataclass(frozen=True)
class FoldFits:
    """A model with given settings, fitted to each of the first few folds."""

    penalties: Floats  # by block; a block is dropped if its penalty is infinite
    lookahead: int
    thetas: list[Floats]
    losses: Floats  # [folds, transitions], in nats
    converged: bool


def _held_out_weights(moves: Transitions, weights: Floats, seed: int) -> Floats:
    """[folds, transitions], for as many folds as are needed. There may be none."""
    shares = held_out_shares(moves, _FOLDS, seed)
    held_out_so_far = np.cumsum([share @ moves.count for share in shares])
    needed = np.searchsorted(held_out_so_far, _ENOUGH_HELD_OUT) + 1
    by_fold = [weights * share for share in shares[:needed]]
    return np.array([held_out for held_out in by_fold if held_out.any()])


class Validation:
    """The folds. Its length is their number."""

    def __init__(
        self,
        likelihood: Likelihood,
        moves: Transitions,
        weights: Floats,
        initial_penalties: Floats,
        seed: int,
    ) -> None:
        self._moves = moves
        self._weights = weights
        self._held_out_weights = _held_out_weights(moves, weights, seed)
        is_fixed = [term.is_constant for term in likelihood.features.terms]
        self._penalty_bounds = (
            initial_penalties * np.where(is_fixed, 1.0, _MIN_PENALTY_FACTOR),
            initial_penalties * np.where(is_fixed, 1.0, _MAX_PENALTY_FACTOR),
        )
        self.threads = min(concurrent_fits(likelihood.features, likelihood.team), max(len(self), 1))
        if self.threads > 1:
            self._set_likelihoods([likelihood.copy_for(make_team(1)) for _ in range(len(self))])
        else:
            self._set_likelihoods([likelihood] * len(self))

    def __len__(self) -> int:
        return len(self._held_out_weights)

    def _set_likelihoods(self, likelihoods: list[Likelihood]) -> None:
        self._likelihoods = likelihoods
        self._counts = [
            (likelihood.counts(self._weights - held_out), likelihood.counts(held_out))
            for likelihood, held_out in zip(likelihoods, self._held_out_weights, strict=True)
        ]

    def with_affinities(self, affinities: list[Affinity]) -> "Validation":
        """The same folds, each with an affinity that was learnt without its held-out part."""
        likelihoods = []
        likelihood = self._likelihoods[0]
        for affinity in affinities:
            # Each is made from the last, so that they share their compiled features.
            likelihood = likelihood.with_affinity(affinity, likelihood.team)
            likelihoods.append(likelihood)
        duplicate = copy.copy(self)
        duplicate._set_likelihoods(likelihoods)
        return duplicate

    def training_moves(self, fold: int) -> Matrix:
        """[S, S]: between states, whatever the action."""
        return moves_between(self._moves, self._weights - self._held_out_weights[fold])

    def held_out_moves(self, fold: int) -> Matrix:
        return moves_between(self._moves, self._held_out_weights[fold])

    def unseen_move_shares(self) -> Floats:
        """Each transition's share of the first fold's held-out weight, or 0 if the fold's training
        part has a move between the same states."""
        held_out = self._held_out_weights[0]
        is_unseen = self.training_moves(0)[self._moves.source, self._moves.next] == 0
        shares: Floats = held_out * is_unseen / held_out.sum()
        return shares

    def starting_at(self, penalties: Floats, theta: Floats) -> FoldFits:
        """A guess at θ for lookahead 0, in the form that `fit` takes as its start."""
        return FoldFits(penalties, 0, [theta] * len(self), np.zeros((0, 0)), converged=False)

    def _make_fold(
        self, index: int, penalties: Floats, lookahead: int, start: FoldFits | None
    ) -> Fold:
        likelihood = self._likelihoods[index]
        training, held_out = self._counts[index]
        if start is None:
            theta = np.zeros(likelihood.features.size)
        elif lookahead > 0 and start.lookahead == 0:
            theta = likelihood.warm_start(lookahead, start.thetas[index], training, penalties)
        else:
            theta = start.thetas[index]
        max_products = _PRODUCTS_PER_STEP * (lookahead + 1)
        return Fold(
            training=likelihood.objective(training, lookahead, max_products),
            held_out=likelihood.objective(held_out, lookahead),
            is_free=likelihood.is_free(training),
            tolerance=training.rough_tolerance,
            theta=theta,
        )

    def fit(
        self,
        penalties: Floats,
        lookahead: int,
        start: FoldFits | None,
        executor: Executor,
        on_progress: Callable[[], None],
        *,
        tune: bool,
        max_folds: int | None = None,
    ) -> FoldFits:
        """Fits the folds at these penalties, or with `tune` at the best found from them."""
        likelihoods = self._likelihoods[:max_folds]
        make_fold = partial(self._make_fold, penalties=penalties, lookahead=lookahead, start=start)
        folds = executor.map(make_fold, range(len(likelihoods)))
        block_of = likelihoods[0].features.block_of_feature
        if tune:
            penalties = tune_penalties(
                folds, block_of, penalties, self._penalty_bounds, executor, on_progress
            )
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

    def bits(self, fits: FoldFits) -> float:
        """The held-out loss of a transition."""
        weights = self._held_out_weights[: len(fits.losses)]
        return float(np.vdot(fits.losses, weights) / weights.sum()) / math.log(2)

    def gain(self, fits: FoldFits, rival: FoldFits) -> tuple[float, float]:
        """The held-out bits that `fits` saves on a transition, and the standard error of that.

        They are compared in pairs, on the folds that both have.
        """
        shared_weights = self._held_out_weights[: min(len(fits.losses), len(rival.losses))]
        folds, moves = np.nonzero(shared_weights)
        shares = shared_weights[folds, moves] / shared_weights.sum()
        gains = (rival.losses[folds, moves] - fits.losses[folds, moves]) / math.log(2)
        mean_gain = float(np.vdot(shares, gains))
        repeats = np.maximum(self._moves.count[moves], 1)
        variance = np.sum((shares * (gains - mean_gain)) ** 2 / repeats)
        return mean_gain, math.sqrt(variance)
