"""The penalised optimum at given settings. Fits, refits and endings all find it here."""

from collections.abc import Callable

import numpy as np

from mcesid.base.arrays import Floats
from mcesid.optimise.newton import minimise
from mcesid.optimise.report import Solution
from mcesid.tabular.fitting.likelihood import Likelihood

# In standard errors. It is enough wherever only predictions are read, and not θ itself.
PREDICTION_TOLERANCE = 0.1
MAX_ITERATIONS = 3000


def solve(
    likelihood: Likelihood,
    weights: Floats,
    penalties: Floats,
    lookahead: int,
    theta: Floats | None,
    tolerance: float = PREDICTION_TOLERANCE,
    max_iterations: int = MAX_ITERATIONS,
    on_progress: Callable[[], None] = lambda: None,
) -> Solution:
    """`penalties` are by block, and `theta` is any start that suits the lookahead."""
    counts = likelihood.counts(weights)
    feature_penalties = likelihood.feature_penalties(penalties, counts)

    def minimise_at(lookahead: int, start: Floats, tolerance: float) -> Solution:
        objective = likelihood.objective(counts, lookahead)
        return minimise(objective, feature_penalties, start, tolerance, max_iterations, on_progress)

    if theta is None:
        theta = np.zeros(len(feature_penalties))
        if lookahead > 0:  # only lookahead 0 is convex, so its solution is the safe start
            myopic_theta = minimise_at(0, theta, counts.rough_tolerance).x
            theta = likelihood.warm_start(lookahead, myopic_theta, counts, penalties)
    return minimise_at(lookahead, theta, tolerance)
