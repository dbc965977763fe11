"""Damped Newton steps for a function that is infinite outside its domain."""

from collections.abc import Callable

import numpy as np

from mcesid.base.arrays import Floats
from mcesid.optimise.lbfgs import Objective
from mcesid.optimise.report import Solution

_SUFFICIENT_DECREASE = 1e-4
_VALUE_ROUNDING = 1e-13
_HALVINGS = 60
_LEAST_SINGULAR_SHARE = 1e-10
# A step cut this short has met curvature that the model lacks, so the next is damped.
_SHORT_STEP = 0.1
_DAMPING_FACTOR = 10.0


def inverse_root(root: Floats, damping: float = 0.0) -> Floats:
    """X with X X' a generalised inverse of root' root."""
    norms = np.linalg.norm(root, axis=0)
    norms[norms <= _LEAST_SINGULAR_SHARE**2 * norms.max()] = np.inf
    _, values, vectors = np.linalg.svd(root / norms, full_matrices=False)
    is_kept = values > _LEAST_SINGULAR_SHARE * values[0]
    return vectors[is_kept].T / np.hypot(values[is_kept], damping) / norms[:, None]


def newton(
    objective: Objective,
    hessian_root: Callable[[Floats], Floats],
    x: Floats,
    tolerance: float,
    max_iterations: int,
    on_progress: Callable[[], None],
    is_convex: bool,
) -> Solution:
    """Stops when the Newton decrement sqrt(g' H⁻¹ g) <= tolerance, where H = root' root."""
    value, gradient = objective(x)
    trace, damping = [], 0.0
    while True:
        on_progress()
        root = hessian_root(x)
        inverse = inverse_root(root)
        trace.append((value, float(np.linalg.norm(gradient @ inverse))))
        if trace[-1][1] <= tolerance or len(trace) > max_iterations:
            break
        inverse = inverse_root(root, damping) if damping else inverse
        move = -inverse @ (gradient @ inverse)
        rounding = _VALUE_ROUNDING * (1 + abs(value))
        for length in 0.5 ** np.arange(_HALVINGS):
            there, slope = objective(x + length * move)
            if there <= value + _SUFFICIENT_DECREASE * length * (gradient @ move) + rounding:
                break
        else:
            break
        x, value, gradient = x + length * move, there, slope
        if not is_convex and length < _SHORT_STEP:
            damping = max(damping * _DAMPING_FACTOR, _LEAST_SINGULAR_SHARE**0.5)
        elif length == 1:
            damping /= _DAMPING_FACTOR
    return Solution.judged(x, trace, "the Newton decrement", tolerance, max_iterations)
