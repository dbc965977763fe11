"""The dual of the Gaussian maximum causal entropy program, in working units."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from mcesid.base.arrays import Floats, triangle_of
from mcesid.gaussian.normal import square_root
from mcesid.gaussian.passes import Chain, Stage
from mcesid.gaussian.structure import Basis
from mcesid.optimise.newton import newton
from mcesid.optimise.report import Solution

_FIXED_SINGULAR_SHARE = 1e-7
_DECREMENT = 1e-6


@dataclass(frozen=True)
class Dual:
    chain: Chain
    basis: Basis
    first: Floats  # E[uu'] at step 0
    moments: Floats  # in the basis
    horizon: int
    epsilon: float

    def stages(self, theta: Floats) -> list[Stage] | None:
        return self.chain.backward(self.basis.matrix(theta), self.horizon)

    def gap(self, stages: list[Stage]) -> Floats:
        """The model's moments less those asked for."""
        return (
            self.basis.coordinates(np.sum(self.chain.forward(stages, self.first), axis=0))
            - self.moments
        )

    def evaluate(self, theta: Floats) -> tuple[float, Floats]:
        if (stages := self.stages(theta)) is None:
            return math.inf, theta
        length = np.linalg.norm(theta)
        value = np.vdot(stages[0].value, self.first) - theta @ self.moments + self.epsilon * length
        return float(value), self.gap(stages) + self.epsilon * theta / length

    def hessian_root(self, theta: Floats) -> Floats:
        """Of J alone."""
        chain, stages = self.chain, self.stages(theta) or []
        joints, root = chain.forward(stages, self.first), np.zeros((0, len(theta)))
        tangents = chain.tangents(stages, self.basis.directions())
        for stage, joint, forms in zip(stages[::-1], joints[::-1], tangents, strict=True):
            known = square_root(joint[np.ix_(chain.known, chain.known)])
            root = triangle_of(root, chain.information_root(stage, forms, known))
        return root

    def fixed_gap(self) -> tuple[Floats, Floats]:
        """The part of the gap that the policy and the start fix, and a basis for the rest."""
        theta = self.basis.white_noise(self.chain.outputs)
        _, values, vectors = np.linalg.svd(self.hessian_root(theta))
        free, fixed = np.split(vectors, [(values > _FIXED_SINGULAR_SHARE * values[0]).sum()])
        return fixed.T @ (fixed @ self.gap(self.stages(theta) or [])), free.T

    def solve(self, max_iterations: int, on_progress: Callable[[], None]) -> Solution:
        start = self.basis.white_noise(self.chain.outputs)
        # With no slack the dual is flat in the fixed directions, so stay out of them.
        free = np.eye(len(start)) if self.epsilon else self.fixed_gap()[1]

        def objective(x: Floats) -> tuple[float, Floats]:
            value, gradient = self.evaluate(start + free @ x)
            return value, gradient @ free

        def root(x: Floats) -> Floats:
            theta = start + free @ x
            length = np.linalg.norm(theta)
            across = np.eye(len(theta)) - np.outer(theta, theta) / length**2
            return (
                np.vstack([self.hessian_root(theta), math.sqrt(self.epsilon / length) * across])
                @ free
            )

        solution = newton(
            objective,
            root,
            np.zeros(free.shape[1]),
            _DECREMENT,
            max_iterations,
            on_progress,
            is_convex=True,
        )
        return replace(solution, x=start + free @ solution.x)
