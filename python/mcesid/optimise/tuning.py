"""Each block's penalty, chosen by descending the cross-validated loss along its hypergradient.

At a fold's optimum, d(held-out loss)/d(log λ_b) = -Σ_{k in b} λ_k θ_k v_k, where v solves
(Hessian + λ) v = held-out gradient. So a single linear solve gives the slope for all blocks. The
descent follows only the signs of the slopes, with a step size for each block, as Rprop does.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from mcesid.base.arrays import Bools, Floats, Ints, ratio, totals
from mcesid.base.executor import Executor
from mcesid.optimise.newton import STEP_ACCURACY, minimise
from mcesid.optimise.quadratic_model import Objective, finite_part

_FOLD_ITERATIONS = 50
# Step sizes are in log λ.
_FIRST_STEP = 1.0
_LONGEST_STEP = 2.5
_STEP_GROWTH = 1.5
_STEP_SHRINKAGE = 0.7
_BACKTRACK_RANGE = 0.2, 0.6  # as shares of a step that passed the minimum
# Tuning stops when a round promises less than this share of the held-out loss, or when several in a
# row have gained less.
_WORTHWHILE_SHARE = 1e-4
_PATIENCE = 3
_MAX_ROUNDS = 16


@dataclass
class Fold:
    """A training loss, a held-out loss, and the latest fit to the first."""

    training: Objective
    held_out: Objective
    is_free: Bools  # the other variables stay at 0
    tolerance: float
    theta: Floats
    converged: bool = False

    def _effective(self, penalties: Floats) -> Floats:
        return np.where(self.is_free, penalties, np.inf)

    def refit(self, penalties: Floats, on_progress: Callable[[], None]) -> None:
        penalties = self._effective(penalties)
        solution = minimise(
            self.training, penalties, self.theta, self.tolerance, _FOLD_ITERATIONS, on_progress
        )
        self.theta = solution.x
        self.converged = solution.converged

    def refit_and_score(
        self, penalties: Floats, on_progress: Callable[[], None]
    ) -> tuple[float, Floats]:
        """The held-out loss, and its derivative in each variable's log λ."""
        self.refit(penalties, on_progress)
        penalties = self._effective(penalties)
        held_out = self.held_out(self.theta)
        adjoint = self.training(self.theta).solve(held_out.gradient, penalties, STEP_ACCURACY)
        return held_out.value, -finite_part(penalties) * self.theta * adjoint


@dataclass(frozen=True)
class _Round:
    penalties: Floats  # for each block
    loss: float
    slopes: Floats  # of the loss, in each block's log λ
    fits: list[tuple[Floats, bool]]  # each fold's θ, and whether it converged


def tune_penalties(
    folds: list[Fold],
    block_of: Ints,
    start: Floats,
    bounds: tuple[Floats, Floats],
    executor: Executor,
    on_progress: Callable[[], None],
) -> Floats:
    """The best penalty found for each block. Each fold is left with its θ for those.

    An infinite penalty stays so.
    """
    on_progress = executor.thread_safe(on_progress)

    def run_round(penalties: Floats) -> _Round:
        score = partial(
            Fold.refit_and_score, penalties=penalties[block_of], on_progress=on_progress
        )
        losses, slopes = zip(*executor.map(score, folds), strict=True)
        slope_by_block = totals(block_of, np.sum(slopes, axis=0), len(penalties))
        fits = [(fold.theta, fold.converged) for fold in folds]
        return _Round(penalties, sum(losses), slope_by_block, fits)

    best = run_round(start)
    step_sizes = np.full(len(start), _FIRST_STEP)
    idle_rounds = 0
    for _ in range(_MAX_ROUNDS):
        step = _bounded_step(best, step_sizes, bounds)
        worthwhile_gain = _WORTHWHILE_SHARE * best.loss
        if -best.slopes @ step < worthwhile_gain or idle_rounds == _PATIENCE:
            break
        trial = run_round(best.penalties * np.exp(step))
        idle_rounds = 0 if trial.loss < best.loss - worthwhile_gain else idle_rounds + 1
        if trial.loss < best.loss:
            step_sizes = _adapted(step_sizes, trial, best, _STEP_GROWTH)
            best = trial
        else:
            step_sizes = _adapted(step_sizes, best, trial, _STEP_SHRINKAGE)
        for fold, fit in zip(folds, best.fits, strict=True):
            fold.theta, fold.converged = fit
    return best.penalties


def _bounded_step(start: _Round, step_sizes: Floats, bounds: tuple[Floats, Floats]) -> Floats:
    """Downhill in log λ, within the bounds. It is 0 for an infinite penalty."""
    lowest, highest = bounds
    is_finite = start.penalties < np.inf
    room_below = np.log(lowest / np.where(is_finite, start.penalties, lowest))
    room_above = np.log(highest / np.where(is_finite, start.penalties, highest))
    return np.clip(-np.sign(start.slopes) * step_sizes, room_below, room_above)


def _adapted(step_sizes: Floats, better: _Round, worse: _Round, factor: float) -> Floats:
    """A step whose slope changed sign aims at where that was 0. The others change by `factor`."""
    has_passed_minimum = better.slopes * worse.slopes < 0
    secant_share = ratio(np.abs(better.slopes), np.abs(better.slopes - worse.slopes))
    factors = np.where(has_passed_minimum, secant_share.clip(*_BACKTRACK_RANGE), factor)
    return np.minimum(step_sizes * factors, _LONGEST_STEP)
