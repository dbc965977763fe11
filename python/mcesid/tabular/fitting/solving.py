"""The penalised optimum at given settings. Fits, refits and endings all find it here."""

from collections.abc import Callable

import numpy as np

from mcesid.base.arrays import Floats
from mcesid.optimise.penalised import minimise
from mcesid.optimise.report import Solution
from mcesid.tabular.fitting.likelihood import Likelihood

# In standard errors. It is enough wherever only predictions are read, and not θ itself.
PREDICTION_TOLERANCE = 0.1
MOST_ITERATIONS = 3000


def solve(
    likelihood: Likelihood,
    weights: Floats,
    penalties: Floats,
    lookahead: int,
    theta: Floats | None,
    tolerance: float = PREDICTION_TOLERANCE,
    max_iterations: int = MOST_ITERATIONS,
    on_progress: Callable[[], None] = lambda: None,
) -> Solution:
    """`penalties` has one for each block, and `theta` is any start that suits the lookahead."""
    counts = likelihood.counts(weights)
    by_feature = likelihood.penalties(penalties, counts)

    def at(steps: int, start: Floats, within: float) -> Solution:
        objective = likelihood.objective(counts, steps)
        return minimise(objective, by_feature, start, within, max_iterations, on_progress)

    if theta is None:
        theta = np.zeros(len(by_feature))
        if lookahead > 0:  # only lookahead 0 is convex, so its solution is the safe start
            myopic = at(0, theta, counts.rough_tolerance).x
            theta = likelihood.start_of(lookahead, myopic, counts, penalties)
    return at(lookahead, theta, tolerance)
