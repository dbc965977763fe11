"""Roots of equations that are no function's gradient, from their values alone.

This is a Jacobian-free Newton-Krylov method with a trust region. Each step is Levenberg-Marquardt
within a Krylov space of finite-difference products. The space grows until it nearly holds the
Newton step, so few equations get the whole Jacobian and many never form it.
"""

from collections.abc import Callable

import numpy as np
import scipy

from mcesid.base.arrays import Floats
from mcesid.optimise.report import Solution

Equations = Callable[[Floats], Floats]
Trace = list[tuple[float, float]]  # each iterate's residual, in the 2-norm and the maximum norm

_DIFFERENCE_STEP = 1e-7  # relative, and so also the relative error of the Jacobian
# Forcing terms: the share of the residual that a linearisation may leave.
_FORCING_WHILE_FAST = 1e-2
_FORCING_WHILE_SLOW = 1e-6
# Past the tolerance it goes on by this factor, for as long as progress is fast.
_POLISH = 1e-3
_MAX_KRYLOV_DIMENSION = 150
# It gives up when this many steps have not cut the residual by this share.
_STALL_STEPS = 15
_STALL_SHARE = 0.02
# The trust region shrinks or grows by how much of its predicted reduction a step achieves.
_POOR_AGREEMENT = 0.25
_GOOD_AGREEMENT = 0.7
_RADIUS_SHRINKAGE = 0.3
_RADIUS_GROWTH = 3.0
_MIN_RADIUS = 1e-12


def find_root(
    equations: Equations,
    x: Floats,
    tolerance: float,
    max_iterations: int,
    on_progress: Callable[[], None],
) -> Solution:
    """Stops when every |equation| <= tolerance. Variables and equations should be of order 1."""
    residual = equations(x)
    trace = [_norms(residual)]
    radius = max(float(np.linalg.norm(residual)), 1.0)
    while len(trace) <= max_iterations and _is_worth_a_step(trace, tolerance):
        forcing = _FORCING_WHILE_FAST if _is_fast(trace) else _FORCING_WHILE_SLOW
        basis, jacobian = _arnoldi(equations, x, residual, forcing, on_progress)
        accepted = _trust_region_step(equations, x, residual, basis, jacobian, radius)
        if accepted is None:
            break
        x, residual, radius = accepted
        trace.append(_norms(residual))
    return Solution.judged(x, trace, "the scaled residual", tolerance, max_iterations)


def _norms(residual: Floats) -> tuple[float, float]:
    return float(np.linalg.norm(residual)), float(np.abs(residual).max())


def _is_fast(trace: Trace) -> bool:
    """Whether the last step, if there was any, halved the residual."""
    return len(trace) == 1 or trace[-1][0] < trace[-2][0] / 2


def _is_worth_a_step(trace: Trace, tolerance: float) -> bool:
    norm, largest = trace[-1]
    if len(trace) > _STALL_STEPS:
        earlier_norm, _ = trace[-_STALL_STEPS - 1]
        if norm > (1 - _STALL_SHARE) * earlier_norm:
            return False
    return largest > (_POLISH * tolerance if _is_fast(trace) else tolerance)


def _arnoldi(
    equations: Equations,
    x: Floats,
    residual: Floats,
    forcing: float,
    on_progress: Callable[[], None],
) -> tuple[Floats, Floats]:
    """Orthonormal directions, the first along the residual, and the Jacobian in their basis."""
    max_dimension = min(len(x), _MAX_KRYLOV_DIMENSION)
    basis = np.zeros((max_dimension + 1, len(x)))
    basis[0] = residual / np.linalg.norm(residual)
    jacobian = np.zeros((max_dimension + 1, max_dimension))
    spacing = _DIFFERENCE_STEP * (1 + np.abs(x).max())
    # 1 / its norm is the share of the residual that no step within the basis can remove.
    left_null_vector = np.ones(1)
    for dimension in range(1, max_dimension + 1):
        on_progress()
        product = (equations(x + spacing * basis[dimension - 1]) - residual) / spacing
        column = jacobian[: dimension + 1, dimension - 1]
        for _ in range(2):  # Gram-Schmidt twice keeps the basis orthogonal to rounding
            components = basis[:dimension] @ product
            product -= components @ basis[:dimension]
            column[:dimension] += components
        column[dimension] = np.linalg.norm(product)
        if column[dimension] <= _DIFFERENCE_STEP * np.linalg.norm(column):
            break
        basis[dimension] = product / column[dimension]
        next_entry = -(left_null_vector @ column[:dimension]) / column[dimension]
        left_null_vector = np.append(left_null_vector, next_entry)
        if np.linalg.norm(left_null_vector) * forcing >= 1:
            break
    return basis[:dimension], jacobian[: dimension + 1, :dimension]


def _trust_region_step(
    equations: Equations,
    x: Floats,
    residual: Floats,
    basis: Floats,
    jacobian: Floats,
    radius: float,
) -> tuple[Floats, Floats, float] | None:
    """The next x, its residual and the next radius, or None if no step lowers the residual."""
    norm = float(np.linalg.norm(residual))
    while radius > _MIN_RADIUS:
        step, predicted_norm = _levenberg_marquardt_step(jacobian, norm, radius)
        trial_x = x + step @ basis
        trial_residual = equations(trial_x)
        reduction = norm - np.linalg.norm(trial_residual)
        predicted_reduction = norm - predicted_norm
        step_length = float(np.linalg.norm(step))
        if not reduction > _POOR_AGREEMENT * predicted_reduction:
            radius = _RADIUS_SHRINKAGE * step_length
        elif reduction > _GOOD_AGREEMENT * predicted_reduction:
            radius = max(radius, _RADIUS_GROWTH * step_length)
        if reduction > 0:
            return trial_x, trial_residual, radius
    return None


def _levenberg_marquardt_step(
    jacobian: Floats, residual_norm: float, radius: float
) -> tuple[Floats, float]:
    """The least-squares step no longer than `radius`, and the residual's norm that it predicts."""
    left_vectors, singular_values, right_vectors = np.linalg.svd(jacobian, full_matrices=False)
    steepest_descent = -residual_norm * left_vectors[0] * singular_values

    def damped_step(damping: float) -> Floats:
        """In the basis of the right singular vectors."""
        return steepest_descent / (singular_values**2 + damping)

    def overshoot(log_damping: float) -> float:
        return float(np.linalg.norm(damped_step(np.exp(log_damping)))) - radius

    # Smaller singular values are noise. The constant keeps the log finite for a Jacobian of 0.
    damping = (_DIFFERENCE_STEP * singular_values[0]) ** 2 + 1e-200
    if overshoot(np.log(damping)) > 0:
        ample_damping = 2 * np.linalg.norm(steepest_descent) / radius
        damping = np.exp(scipy.optimize.brentq(overshoot, np.log(damping), np.log(ample_damping)))
    step = damped_step(damping) @ right_vectors
    predicted_residual = jacobian @ step
    predicted_residual[0] += residual_norm
    return step, float(np.linalg.norm(predicted_residual))
