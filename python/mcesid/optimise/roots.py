"""Roots of equations that are no function's gradient, from their values alone.

Each step is Levenberg-Marquardt within a Krylov space of finite-difference products. The space
grows until it nearly holds the Newton step, so few equations get the whole Jacobian and many
never form it.
"""

from collections.abc import Callable

import numpy as np
from scipy.optimize import brentq

from mcesid.base.arrays import Floats
from mcesid.optimise.report import Solution

Equations = Callable[[Floats], Floats]

_DIFFERENCE = 1e-7
# The share of the residual that a linearisation may leave, while progress is fast or slow.
_LOOSE_FORCING, _TIGHT_FORCING = 1e-2, 1e-6
# Past the tolerance it goes on by this factor, for as long as that is cheap.
_POLISH = 1e-3
_MOST_DIRECTIONS = 150
_SMALLEST_RADIUS = 1e-12
# It gives up when this many steps have not cut the residual by this share.
_STALL_STEPS, _STALL_SHARE = 15, 0.02


def _linearise(
    equations: Equations,
    x: Floats,
    residual: Floats,
    forcing: float,
    on_progress: Callable[[], None],
) -> tuple[Floats, Floats]:
    """Orthonormal directions, the first along the residual, and the Jacobian in their basis."""
    most = min(len(x), _MOST_DIRECTIONS)
    basis, jacobian = np.zeros((most + 1, len(x))), np.zeros((most + 1, most))
    basis[0] = residual / np.linalg.norm(residual)
    length = _DIFFERENCE * (1 + np.abs(x).max())
    unreached = np.ones(1)  # the left null vector: its first entry gives the least residual
    for size in range(1, most + 1):
        on_progress()
        product = (equations(x + length * basis[size - 1]) - residual) / length
        column = jacobian[: size + 1, size - 1]
        for _ in range(2):  # twice keeps the basis orthogonal to rounding
            along = basis[:size] @ product
            product -= along @ basis[:size]
            column[:size] += along
        column[size] = np.linalg.norm(product)
        if column[size] <= _DIFFERENCE * np.linalg.norm(column):
            break
        basis[size] = product / column[size]
        unreached = np.append(unreached, -(unreached @ column[:size]) / column[size])
        if np.linalg.norm(unreached) * forcing >= 1:
            break
    return basis[:size], jacobian[: size + 1, :size]


def _step_within(jacobian: Floats, size: float, radius: float) -> tuple[Floats, float]:
    """The least-squares step no longer than `radius`, and the residual's norm that it promises."""
    left, values, right = np.linalg.svd(jacobian, full_matrices=False)
    pull, damping = -size * left[0] * values, (_DIFFERENCE * values[0]) ** 2 + 1e-200

    def overshoot(log_damping: float) -> float:
        return float(np.linalg.norm(pull / (values**2 + np.exp(log_damping)))) - radius

    if overshoot(np.log(damping)) > 0:
        damping = np.exp(
            brentq(overshoot, np.log(damping), np.log(2 * np.linalg.norm(pull) / radius))
        )
    step = (pull / (values**2 + damping)) @ right
    return step, float(np.linalg.norm(jacobian @ step + size * np.eye(len(jacobian))[0]))


def find_root(
    equations: Equations,
    x: Floats,
    tolerance: float,
    max_iterations: int,
    on_progress: Callable[[], None],
) -> Solution:
    """Stops when every |equation| <= tolerance. Variables and equations should be of order 1."""
    residual = equations(x)
    size = float(np.linalg.norm(residual))
    radius, trace = max(size, 1.0), [(size, float(np.abs(residual).max()))]
    while trace[-1][1] > _POLISH * tolerance and len(trace) <= max_iterations:
        is_fast = len(trace) == 1 or size < trace[-2][0] / 2
        if trace[-1][1] <= tolerance and not is_fast:
            break
        if len(trace) > _STALL_STEPS and size > (1 - _STALL_SHARE) * trace[-_STALL_STEPS - 1][0]:
            break
        basis, jacobian = _linearise(
            equations, x, residual, _LOOSE_FORCING if is_fast else _TIGHT_FORCING, on_progress
        )
        while radius > _SMALLEST_RADIUS:
            step, promised = _step_within(jacobian, size, radius)
            trial = equations(x + step @ basis)
            gain, length = size - np.linalg.norm(trial), float(np.linalg.norm(step))
            if not gain > 0.25 * (size - promised):
                radius = 0.3 * length
            elif gain > 0.7 * (size - promised):
                radius = max(radius, 3 * length)
            if gain > 0:
                break
        else:
            break
        x, residual, size = x + step @ basis, trial, float(np.linalg.norm(trial))
        trace.append((size, float(np.abs(residual).max())))
    return Solution.judged(x, trace, "the scaled residual", tolerance, max_iterations)
