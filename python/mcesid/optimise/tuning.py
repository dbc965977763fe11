"""Each block's penalty, chosen by descending the cross-validated loss.

At a fold's optimum, d(held-out loss)/d(log λ_b) = -Σ_{k in b} λ_k θ_k v_k, where v solves
(Hessian + λ) v = held-out gradient. So one linear solve gives the slope for all blocks at once.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from mcesid.base.arrays import Bools, Floats, Ints, ratio, totals
from mcesid.base.executor import Executor
from mcesid.optimise.penalised import STEP_ACCURACY, minimise
from mcesid.optimise.quadratic_model import Objective, finite_part

_FOLD_ITERATIONS = 50
_FIRST_STEP, _LONGEST_STEP = 1.0, 2.5  # in log λ
# Tuning stops when a round promises less than this share of the held-out loss, or when several in a
# row have gained less.
_WORTHWHILE_SHARE, _PATIENCE, _MOST_ROUNDS = 1e-4, 3, 16


@dataclass
class Fold:
    training: Objective
    held_out: Objective
    is_free: Bools  # the other variables stay at 0
    tolerance: float
    theta: Floats
    converged: bool = False

    def refit(self, penalties: Floats, on_progress: Callable[[], None]) -> None:
        held = np.where(self.is_free, penalties, np.inf)
        solution = minimise(
            self.training, held, self.theta, self.tolerance, _FOLD_ITERATIONS, on_progress
        )
        self.theta, self.converged = solution.x, solution.converged

    def judge(self, penalties: Floats, on_progress: Callable[[], None]) -> tuple[float, Floats]:
        """After a refit: the held-out loss, and its derivative in each variable's log λ."""
        self.refit(penalties, on_progress)
        held, score = np.where(self.is_free, penalties, np.inf), self.held_out(self.theta)
        response = self.training(self.theta).solve(score.gradient, held, STEP_ACCURACY)
        return score.value, -finite_part(held) * self.theta * response


@dataclass(frozen=True)
class _Round:
    penalties: Floats
    loss: float
    slopes: Floats
    fits: list[tuple[Floats, bool]]  # each fold's θ, and whether it converged


def tune_penalties(
    folds: list[Fold],
    block_of: Ints,
    start: Floats,
    bounds: tuple[Floats, Floats],
    executor: Executor,
    on_progress: Callable[[], None],
) -> Floats:
    """The best penalties found, one a block. Each fold is left with its θ for them.

    An infinite penalty stays so.
    """
    steps, is_tuned = np.full(len(start), _FIRST_STEP), start < np.inf

    def judged(penalties: Floats) -> _Round:
        judge = partial(
            Fold.judge, penalties=penalties[block_of], on_progress=executor.thread_safe(on_progress)
        )
        losses, slopes = zip(*executor.map(judge, folds), strict=True)
        fits = [(fold.theta, fold.converged) for fold in folds]
        return _Round(
            penalties, sum(losses), totals(block_of, np.sum(slopes, axis=0), len(start)), fits
        )

    best, idle = judged(start), 0
    for _ in range(_MOST_ROUNDS):
        low, high = (np.log(own / np.where(is_tuned, best.penalties, own)) for own in bounds)
        move = np.clip(-np.sign(best.slopes) * steps, low, high)
        worthwhile = _WORTHWHILE_SHARE * best.loss
        if -best.slopes @ move < worthwhile or idle == _PATIENCE:
            break
        tried = judged(best.penalties * np.exp(move))
        idle = 0 if tried.loss < best.loss - worthwhile else idle + 1
        is_past = tried.slopes * best.slopes < 0
        best, other = sorted((best, tried), key=lambda own: own.loss)
        # A step grows while its slope keeps its sign, and else aims at where that was 0.
        back = ratio(np.abs(best.slopes), np.abs(best.slopes - other.slopes)).clip(0.2, 0.6)
        steps *= np.where(is_past, back, 1.5 if best is tried else 0.7)
        steps = np.minimum(steps, _LONGEST_STEP)
        for fold, fit in zip(folds, best.fits, strict=True):
            fold.theta, fold.converged = fit
    return best.penalties
