"""The correction of a value for the shrinkage in a learnt reward.

The regression pulls each thinly logged state's reward toward the mean. That evens out, unless a
policy seeks the states that pay well, and then the residuals of the steps that it favours share a
sign. The correction is the doubly robust one within classes of rows, with James-Stein shrinkage.
"""

from typing import NamedTuple

import numpy as np

from mcesid.base.arrays import AnyArray, Floats, ratio, totals
from mcesid.tabular.learnt_reward import LoggedRewards, PaidSteps, RewardPosterior


class RewardCorrection(NamedTuple):
    amount: float
    influences: Floats  # its derivative in what each logged step paid


def _importance_weights(steps: LoggedRewards, paid: PaidSteps, class_of_row: AnyArray) -> Floats:
    """The policy's steps for each logged one of its class. Endings are classed apart."""
    classes = int(class_of_row.max()) + 1
    class_of_step = class_of_row[steps.row] + classes * (steps.ending > 0)
    moves = totals(class_of_row, paid.moves, classes)
    endings = totals(class_of_row, paid.endings.sum(axis=1), classes)
    logged = totals(class_of_step, steps.count, 2 * classes)
    return ratio(np.append(moves, endings), logged)[class_of_step]


def _as_paid(steps: LoggedRewards, masses: Floats, like: PaidSteps) -> PaidSteps:
    """So much of each logged step."""
    is_ending = steps.ending > 0
    moves = totals(steps.row, masses * ~is_ending, len(like.moves))
    arrivals = totals(steps.next + 1, masses * ~is_ending, len(like.arrivals) + 1)[1:]
    outcomes = like.endings.shape[1]
    cells = steps.row[is_ending] * outcomes + steps.ending[is_ending] - 1
    endings = totals(cells, masses[is_ending], like.endings.size).reshape(like.endings.shape)
    return PaidSteps(moves, arrivals, endings)


def noise_variance(influences: Floats, residuals: LoggedRewards) -> float:
    """Of a sum with those influences, from the noise in what moves and endings paid."""
    is_ending = (residuals.ending > 0).astype(np.int64)
    squares = totals(is_ending, residuals.count * residuals.reward**2 + residuals.scatter, 2)
    mean_squares = ratio(squares, totals(is_ending, residuals.count, 2))
    return float(mean_squares @ totals(is_ending, residuals.count * influences**2, 2))


def reward_correction(
    posterior: RewardPosterior, paid: PaidSteps, class_of_row: AnyArray
) -> RewardCorrection:
    """It is 0 unless it exceeds its own standard error."""
    residuals = posterior.residuals
    weights = _importance_weights(residuals, paid, class_of_row)
    masses = weights * residuals.count
    amount = float(masses @ residuals.reward)
    # What the regression follows of a step's amount leaves no residual.
    influences = weights - posterior.variance(_as_paid(residuals, masses, paid))[1]
    variance = noise_variance(influences, residuals)
    shrinkage = 1 - variance / amount**2 if amount**2 > variance else 0.0
    return RewardCorrection(shrinkage * amount, shrinkage * influences)
