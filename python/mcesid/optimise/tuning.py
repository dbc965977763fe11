"""Each block's penalty, chosen by descending the cross-validated loss.

At a fold's optimum, d(held-out loss)/d(log λ_b) = -Σ_{k in b} λ_k θ_k v_k, where v solves
(Hessian + λ) v = held-out gradient. So one linear solve gives the slope for all blocks at once.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from mcesid.base.arrays import Floats, Ints
from mcesid.optimise.lbfgs import Objective
from mcesid.optimise.ridge import Loss, minimise

FOLD_TOLERANCE = 0.02
FOLD_ITERATIONS = 150
_SOLVE_TOLERANCE = 0.05
_SOLVE_ITERATIONS = 40
_MOST_ROUNDS, _MOST_CHEAP_ROUNDS = 10, 16
_FIRST_STEP, _LONGEST_STEP = 1.0, 2.5  # in log λ
_LEAST_FACTOR, _GREATEST_FACTOR = 1e-3, 1e6  # on the starting penalty
# Tuning stops when a step promises less than this, in nats in all and as a share of the loss.
_WORTHWHILE_GAIN = 0.05
_WORTHWHILE_SHARE = 1e-4
# With so few features a round is cheap, and small gains in rarely seen states are worth having.
CHEAP_FEATURES = 5000
# Nats a transition. With more automatic features, slower progress changes no prediction.
LEAST_GAIN = 1e-5


@dataclass
class Fold:
    training: Loss
    held_out: Objective
    theta: Floats
    response: Floats | None = None  # v, kept as the next solve's start

    def refit(self, penalties: Floats, tick: Callable[[], None]) -> None:
        self.theta = minimise(
            self.training, penalties, self.theta, FOLD_TOLERANCE, FOLD_ITERATIONS, tick
        ).x

    def slopes(self, penalties: Floats, gradient: Floats, tick: Callable[[], None]) -> Floats:
        """The held-out loss's derivative in each feature's log λ."""
        scale = self.training.scale(self.theta, penalties)
        _, here = self.training.evaluate(self.theta)

        def hessian_times(vector: Floats) -> Floats:
            tick()
            move, length = scale * vector, 1e-4 / max(np.abs(vector).max(), 1e-300)
            _, there = self.training.evaluate(self.theta + length * move)
            product: Floats = scale * ((there - here) / length + penalties * move)
            return product

        start = None if self.response is None else self.response / np.where(scale > 0, scale, 1.0)
        hessian = LinearOperator((len(scale), len(scale)), hessian_times, dtype=np.float64)
        with np.errstate(divide="ignore", invalid="ignore"):
            solved, _ = cg(
                hessian, scale * gradient, start, rtol=_SOLVE_TOLERANCE, maxiter=_SOLVE_ITERATIONS
            )
        self.response = scale * np.nan_to_num(solved)
        slopes: Floats = -penalties * self.theta * self.response
        return slopes


def tune_penalties(
    folds: list[Fold], block_of: Ints, start: Floats, tick: Callable[[], None]
) -> Floats:
    """The best penalties found, one a block. Each fold is left with its θ for them."""
    position, steps = np.zeros(len(start)), np.full(len(start), _FIRST_STEP)
    previous = np.zeros(len(start))
    best_loss, best, best_thetas = np.inf, start, [fold.theta for fold in folds]
    is_cheap = len(block_of) <= CHEAP_FEATURES
    for _ in range(_MOST_CHEAP_ROUNDS if is_cheap else _MOST_ROUNDS):
        by_block = start * np.exp(position)
        penalties, loss, slopes = by_block[block_of], 0.0, np.zeros(len(start))
        for fold in folds:
            fold.refit(penalties, tick)
            value, gradient = fold.held_out(fold.theta)
            loss += value
            slopes += np.bincount(block_of, fold.slopes(penalties, gradient, tick), len(start))
        if loss < best_loss:
            best_loss, best, best_thetas = loss, by_block, [fold.theta for fold in folds]
        # Steps follow the slopes' signs alone, which inexact solves leave right.
        agreement = slopes * previous
        steps = np.minimum(
            steps * np.where(agreement > 0, 1.3, np.where(agreement < 0, 0.4, 1.0)), _LONGEST_STEP
        )
        moved = np.clip(
            position - np.sign(slopes) * steps, np.log(_LEAST_FACTOR), np.log(_GREATEST_FACTOR)
        )
        gains = slopes * (position - moved)
        if gains.sum() < max(_WORTHWHILE_GAIN, 0 if is_cheap else _WORTHWHILE_SHARE * loss):
            break
        position, previous = moved, slopes
    for fold, theta in zip(folds, best_thetas, strict=True):
        fold.theta = theta
    return best
