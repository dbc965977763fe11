"""The dual of the Gaussian maximum causal entropy program, in working units.

It is D(θ) = J(θ) - θ·moments + ε‖θ‖, where J is the expected value at step 0.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from mcesid.base.arrays import Floats, triangle_of
from mcesid.gaussian.normal import square_root
from mcesid.gaussian.passes import LagDynamics, Stage
from mcesid.gaussian.structure import Basis
from mcesid.optimise.direct import DirectNewton, SquareRootModel
from mcesid.optimise.report import Solution

# Along a singular vector with less than this share of the largest value, θ moves no moment.
_RANK_TOLERANCE = 1e-7
_TOLERANCE = 1e-6  # on the Newton decrement


@dataclass(frozen=True)
class Dual:
    dynamics: LagDynamics
    basis: Basis
    initial_moments: Floats  # E[uu'] at step 0
    moments: Floats  # those asked for, in the basis
    horizon: int
    epsilon: float

    def stages(self, theta: Floats) -> list[Stage] | None:
        """None outside the domain, where some precision is not positive definite."""
        return self.dynamics.backward(self.basis.matrix(theta), self.horizon)

    def _valid_stages(self, theta: Floats) -> list[Stage]:
        stages = self.stages(theta)
        assert stages is not None
        return stages

    def gap(self, stages: list[Stage]) -> Floats:
        """The model's moments less those asked for."""
        by_step = self.dynamics.forward(stages, self.initial_moments)
        return self.basis.coordinates(np.sum(by_step, axis=0)) - self.moments

    def evaluate(self, theta: Floats) -> tuple[float, Floats]:
        """D and its gradient. Outside the domain it is infinite, and has none."""
        stages = self.stages(theta)
        if stages is None:
            return math.inf, np.full_like(theta, np.nan)
        norm = np.linalg.norm(theta)
        initial_value = np.vdot(stages[0].value, self.initial_moments)
        value = initial_value - theta @ self.moments + self.epsilon * norm
        return float(value), self.gap(stages) + self.epsilon * theta / norm

    def hessian_root(self, theta: Floats) -> Floats:
        """R, where R'R is the Hessian of J."""
        dynamics = self.dynamics
        stages = self._valid_stages(theta)
        joints = dynamics.forward(stages, self.initial_moments)
        tangents = dynamics.tangents(stages, self.basis.directions())
        root = np.zeros((0, len(theta)))
        for stage, joint, stage_tangents in zip(stages[::-1], joints[::-1], tangents, strict=True):
            known_root = square_root(joint[np.ix_(dynamics.regressors, dynamics.regressors)])
            root = triangle_of(root, dynamics.information_root(stage, stage_tangents, known_root))
        return root

    def _dual_hessian_root(self, theta: Floats) -> Floats:
        """R, where R'R is the Hessian of D. The norm curves only at right angles to θ."""
        norm = np.linalg.norm(theta)
        projection = np.eye(len(theta)) - np.outer(theta, theta) / norm**2
        norm_root = math.sqrt(self.epsilon / norm) * projection
        return np.vstack([self.hessian_root(theta), norm_root])

    def fixed_gap(self) -> tuple[Floats, Floats]:
        """The part of the gap that the policy and the start fix, and a basis for the rest."""
        theta = self.basis.white_noise(self.dynamics.outputs)
        _, singular_values, directions = np.linalg.svd(self.hessian_root(theta))
        rank = np.count_nonzero(singular_values > _RANK_TOLERANCE * singular_values[0])
        free, fixed = np.split(directions, [rank])
        gap = self.gap(self._valid_stages(theta))
        return fixed.T @ (fixed @ gap), free.T

    def solve(self, max_iterations: int, on_progress: Callable[[], None]) -> Solution:
        """By Newton's method, in coordinates along the free directions from white noise."""
        start = self.basis.white_noise(self.dynamics.outputs)
        if self.epsilon > 0:
            free = np.eye(len(start))
        else:
            # With no slack the dual is flat in the fixed directions, so stay out of them.
            _, free = self.fixed_gap()

        def objective(coordinates: Floats) -> SquareRootModel:
            theta = start + free @ coordinates
            value, gradient = self.evaluate(theta)
            return SquareRootModel(
                value, gradient @ free, lambda: self._dual_hessian_root(theta) @ free
            )

        origin = np.zeros(free.shape[1])
        no_penalties = np.zeros_like(origin)
        solver = DirectNewton(objective, origin, is_convex=True)
        solution = solver.solve(no_penalties, _TOLERANCE, max_iterations, on_progress)
        return replace(solution, x=start + free @ solution.x)
