"""Each block's penalty, chosen by descending the cross-validated loss along its hypergradient.

At a fold's optimum, d(held-out loss)/d(log λ_b) = -Σ_{k in b} λ_k θ_k v_k, where v solves
(Hessian + λ) v = held-out gradient. So a single linear solve gives the slope for all blocks. The
descent itself is in cpp/runtime/tuning.cpp.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from mcesid.base.arrays import Bools, Floats, Ints, totals
from mcesid.base.executor import Executor
from mcesid.base.kernels import core
from mcesid.optimise.newton import STEP_ACCURACY, minimise
from mcesid.optimise.quadratic_model import Objective, finite_part

FOLD_ITERATIONS = 50
# In a fold's linear solve, for each step of the horizon. More would go to smooth trends across the
# states, which hardly change a prediction.
FOLD_PRODUCTS = 20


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
            self.training, penalties, self.theta, self.tolerance, FOLD_ITERATIONS, on_progress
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
    least_loss = math.inf
    best_fits: list[tuple[Floats, bool]] = []

    def score(penalties: Floats) -> tuple[float, Floats]:
        nonlocal least_loss, best_fits
        refit = partial(
            Fold.refit_and_score, penalties=penalties[block_of], on_progress=on_progress
        )
        losses, slopes = zip(*executor.map(refit, folds), strict=True)
        if sum(losses) < least_loss or not best_fits:
            least_loss = sum(losses)
            best_fits = [(fold.theta, fold.converged) for fold in folds]
        for fold, fit in zip(folds, best_fits, strict=True):
            fold.theta, fold.converged = fit
        return sum(losses), totals(block_of, np.sum(slopes, axis=0), len(penalties))

    return core.tune_penalties(score, start, *bounds)
