"""Folds of the logs, and fits to them that can be compared."""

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
from mcesid.tabular.fitting.likelihood import Likelihood, side_by_side
from mcesid.tabular.fitting.similarity import moves_between

_FOLDS = 4
# Further folds add little once this many transitions have been held out.
_ENOUGH_HELD_OUT = 4000
# In a fold's linear solve, for each step of the horizon. More would go to smooth trends across the
# states, which hardly change a prediction.
_PRODUCTS_A_STEP = 20
_PENALTY_RANGE = 1e-3, 1e6


@dataclass(frozen=True)
class Trial:
    """One model, fitted to each of the first few folds."""

    penalties: Floats  # one a block; an infinite one drops its block
    lookahead: int
    thetas: list[Floats]
    losses: Floats  # [folds, transitions], in nats
    converged: bool


class Validation:
    def __init__(
        self, likelihood: Likelihood, record: Transitions, weights: Floats, usual: Floats, seed: int
    ) -> None:
        """Each block's penalty is tuned within a range around its `usual` one."""
        is_fixed = [term.is_constant for term in likelihood.features.terms]
        low, high = (usual * np.where(is_fixed, 1.0, factor) for factor in _PENALTY_RANGE)
        self._bounds = low, high
        shares = held_out_shares(record, _FOLDS, seed)
        held_out = np.cumsum([share @ record.count for share in shares])
        shares = shares[: np.searchsorted(held_out, _ENOUGH_HELD_OUT) + 1]
        shares = [share for share in shares if (weights * share).any()]
        self._weights = np.array([weights * share for share in shares])
        self.threads = min(side_by_side(likelihood.features, likelihood.team), max(len(shares), 1))
        self._record, self._all_weights = record, weights
        self._fit_with(
            [likelihood.apart(make_team(1)) if self.threads > 1 else likelihood for _ in shares]
        )

    def _fit_with(self, likelihoods: list[Likelihood]) -> None:
        self._likelihoods = likelihoods
        self._counts = [
            (own.counts(self._all_weights - held), own.counts(held))
            for own, held in zip(likelihoods, self._weights, strict=True)
        ]

    def with_affinities(self, affinities: list[Affinity]) -> "Validation":
        """The same folds, each with an affinity that was learnt without its held-out part."""
        other, likelihoods, last = copy.copy(self), [], self._likelihoods[0]
        for affinity in affinities:
            likelihoods.append(last := last.with_affinity(affinity, last.team))
        other._fit_with(likelihoods)
        return other

    def moves(self, fold: int) -> tuple[Matrix, Matrix]:
        """Between states, whatever the action: those to train on, and those held out."""
        held = self._weights[fold]
        return moves_between(self._record, self._all_weights - held), moves_between(
            self._record, held
        )

    def new_moves(self) -> Floats:
        """The first fold's held-out weights, as shares, on moves between states that none of its
        training transitions joins."""
        record, held = self._record, self._weights[0]
        is_new = self.moves(0)[0][record.source, record.next] == 0
        shares: Floats = held * is_new / held.sum()
        return shares

    def __len__(self) -> int:
        return len(self._counts)

    def unfitted(self, penalties: Floats, theta: Floats) -> Trial:
        """For a trial to start from."""
        return Trial(penalties, 0, [theta] * len(self), np.zeros((0, 0)), False)

    def trial(
        self,
        penalties: Floats,
        lookahead: int,
        start: Trial | None,
        executor: Executor,
        on_progress: Callable[[], None],
        tunes: bool = False,
        folds: int | None = None,
    ) -> Trial:
        likelihoods = self._likelihoods[:folds]

        def begun(index: int) -> Fold:
            likelihood, (training, held_out) = likelihoods[index], self._counts[index]
            theta = np.zeros(likelihood.features.size) if start is None else start.thetas[index]
            if lookahead > 0 and start is not None and start.lookahead == 0:
                theta = likelihood.start_of(lookahead, theta, training, penalties)
            return Fold(
                likelihood.objective(training, lookahead, _PRODUCTS_A_STEP * (lookahead + 1)),
                likelihood.objective(held_out, lookahead),
                likelihood.is_free(training),
                training.rough_tolerance,
                theta,
            )

        fits = executor.map(begun, range(len(likelihoods)))
        block_of = likelihoods[0].features.block_of_feature
        if tunes:
            penalties = tune_penalties(
                fits, block_of, penalties, self._bounds, executor, on_progress
            )
        else:
            executor.map(
                partial(
                    Fold.refit,
                    penalties=penalties[block_of],
                    on_progress=executor.thread_safe(on_progress),
                ),
                fits,
            )
        losses = [
            likelihood.transition_losses(fit.theta, lookahead)
            for likelihood, fit in zip(likelihoods, fits, strict=True)
        ]
        return Trial(
            penalties,
            lookahead,
            [fit.theta for fit in fits],
            np.array(losses),
            all(fit.converged for fit in fits),
        )

    def bits(self, trial: Trial) -> float:
        weights = self._weights[: len(trial.losses)]
        return float(np.vdot(trial.losses, weights) / weights.sum()) / math.log(2)

    def gain(self, trial: Trial, rival: Trial) -> tuple[float, float]:
        """The bits that `trial` saves on a transition of the folds that both have, and the
        standard error of that."""
        folds = min(len(trial.losses), len(rival.losses))
        held = np.nonzero(self._weights[:folds])
        weights = self._weights[held] / self._weights[:folds].sum()
        gains = (rival.losses[held] - trial.losses[held]) / math.log(2)
        mean = float(np.vdot(weights, gains))
        counts = np.maximum(self._record.count[held[1]], 1)
        return mean, math.sqrt(np.sum((weights * (gains - mean)) ** 2 / counts))
