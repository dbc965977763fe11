"""The soft Bellman recursion of a linear-Gaussian model: values backward, and moments forward.

z = [regressors, o', 1], and u is z without o'. A potential is z'Θz and a value is u'Vu, so the
backward pass is a Riccati recursion. Since the last entry is 1, a matrix of second moments also
holds the means and the total mass.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mcesid.base.arrays import Floats, Ints


@dataclass(frozen=True)
class Stage:
    """A step's transition density: o' ~ N(coefficients @ u, covariance)."""

    coefficients: Floats
    covariance: Floats
    lift: Floats  # E[z | u] = lift @ u
    value: Floats  # V


@dataclass(frozen=True)
class LagDynamics:
    """How a step's z gives the next step's u, through the lags and the policy."""

    outputs: int
    advance: Floats  # E[next u | z] = advance @ z
    noise: Floats  # Cov[next u | z], which is the policy's noise

    @cached_property
    def targets(self) -> slice:
        """Where o' lies in z."""
        return slice(len(self.noise) - 1, -1)

    @cached_property
    def regressors(self) -> Ints:
        """Where u lies in z."""
        return np.delete(np.arange(self.advance.shape[1]), self.targets)

    def _expected_next_value(self, value: Floats) -> Floats:
        """E[next u' V next u | z] as a quadratic form in z, for any leading axes."""
        form = self.advance.T @ value @ self.advance
        form[..., -1, -1] += (value * self.noise).sum(axis=(-2, -1))
        return form

    def _stage(self, form: Floats) -> Stage | None:
        """The density of o' that is proportional to exp(z' form z), or None if there is none."""
        precision = -2 * form[self.targets, self.targets]
        try:
            inverse_root = np.linalg.inv(np.linalg.cholesky(precision))
        except np.linalg.LinAlgError:
            return None
        covariance = inverse_root.T @ inverse_root
        coefficients = 2 * covariance @ form[self.targets, self.regressors]
        lift = np.eye(len(form))[:, self.regressors]
        lift[self.targets] = coefficients

        value = lift.T @ form @ lift
        # Rounding's antisymmetric part would grow from step to step.
        value = (value + value.T) / 2
        log_normaliser = np.log(inverse_root.diagonal() * np.sqrt(2 * np.pi)).sum()
        value[-1, -1] += log_normaliser
        return Stage(coefficients, covariance, lift, value)

    def backward(self, potential: Floats, steps: int) -> list[Stage] | None:
        """The stages from first to last, or None if some precision is not positive definite."""
        stages: list[Stage] = []
        for _ in range(steps):
            form = potential + self._expected_next_value(stages[-1].value) if stages else potential
            stage = self._stage(form)
            if stage is None:
                return None
            stages.append(stage)
        return stages[::-1]

    def _joint(self, stage: Stage, moments: Floats) -> Floats:
        """E[zz'] from E[uu']."""
        mass = moments[-1, -1]
        joint = stage.lift @ moments @ stage.lift.T
        joint[self.targets, self.targets] += mass * stage.covariance
        return joint

    def next_moments(self, joint: Floats) -> Floats:
        """The next step's E[uu'], from this step's E[zz']."""
        mass = joint[-1, -1]
        return self.advance @ joint @ self.advance.T + mass * self.noise

    def forward(self, stages: Sequence[Stage], moments: Floats) -> list[Floats]:
        """Each step's E[zz'], from the first E[uu']. It is linear, so signed moments work."""
        joints: list[Floats] = []
        for stage in stages:
            if joints:
                moments = self.next_moments(joints[-1])
            joints.append(self._joint(stage, moments))
        return joints

    def tangents(self, stages: Sequence[Stage], directions: Floats) -> Iterator[Floats]:
        """From the last stage to the first, its form's derivative along each direction of Θ."""
        form_tangents = directions
        for stage in reversed(stages):
            yield form_tangents
            on_noise = form_tangents[:, self.targets, self.targets] * stage.covariance
            value_tangents = stage.lift.T @ form_tangents @ stage.lift
            value_tangents[:, -1, -1] += on_noise.sum(axis=(1, 2))
            form_tangents = directions + self._expected_next_value(value_tangents)

    def coefficient_changes(self, stage: Stage, form_tangents: Floats) -> Floats:
        """The derivative of the stage's coefficients along each tangent."""
        return 2 * stage.covariance @ form_tangents[:, self.targets] @ stage.lift

    def information_root(self, stage: Stage, form_tangents: Floats, moments_root: Floats) -> Floats:
        """J, where J'J is the stage's Fisher information, for E[uu'] = root root'.

        That is the covariance of the tangents' quadratic forms given u, averaged over u.
        """
        noise_root = np.linalg.cholesky(stage.covariance)
        of_mean = 2 * noise_root.T @ form_tangents[:, self.targets] @ (stage.lift @ moments_root)
        of_noise = (
            np.sqrt(2) * noise_root.T @ form_tangents[:, self.targets, self.targets] @ noise_root
        )
        return np.concatenate([of_mean, of_noise], axis=2).reshape(len(form_tangents), -1).T
