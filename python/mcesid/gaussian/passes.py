"""The quadratic backward pass and the moment forward pass.

z = [regressors, o', 1], and u is z without o'. A potential is z'Θz and a value is u'Vu. Since the
last entry is 1, a matrix of second moments also holds the means and the total mass.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mcesid.base.arrays import Floats, Ints


@dataclass(frozen=True)
class Stage:
    """One step's T: o' ~ N(coefficients @ u, covariance)."""

    coefficients: Floats
    covariance: Floats
    lift: Floats  # E[z | u] = lift @ u
    value: Floats


@dataclass(frozen=True)
class Chain:
    """How one step's z gives the next step's u, through the lags and the policy."""

    outputs: int
    advance: Floats  # E[next u | z] = advance @ z
    noise: Floats  # the policy's covariance, within that of u

    @cached_property
    def new(self) -> slice:
        return slice(len(self.noise) - 1, -1)

    @cached_property
    def known(self) -> Ints:
        return np.delete(np.arange(self.advance.shape[1]), self.new)

    def _future(self, value: Floats) -> Floats:
        """W(o') as a form in z, for any leading axes."""
        form = self.advance.T @ value @ self.advance
        form[..., -1, -1] += (value * self.noise).sum(axis=(-2, -1))
        return form

    def backward(self, theta: Floats, steps: int) -> list[Stage] | None:
        """The stages from first to last, or None if some precision is not positive definite."""
        stages: list[Stage] = []
        for _ in range(steps):
            form = theta + self._future(stages[-1].value) if stages else theta
            try:
                inverse_root = np.linalg.inv(np.linalg.cholesky(-2 * form[self.new, self.new]))
            except np.linalg.LinAlgError:
                return None
            covariance = inverse_root.T @ inverse_root
            coefficients = 2 * covariance @ form[self.new, self.known]
            lift = np.eye(len(form))[:, self.known]
            lift[self.new] = coefficients
            value = lift.T @ form @ lift
            # Rounding's antisymmetric part would grow from step to step.
            value = (value + value.T) / 2
            value[-1, -1] += np.log(inverse_root.diagonal() * np.sqrt(2 * np.pi)).sum()
            stages.append(Stage(coefficients, covariance, lift, value))
        return stages[::-1]

    def joint(self, stage: Stage, moments: Floats) -> Floats:
        """E[zz'] from E[uu']."""
        joint = stage.lift @ moments @ stage.lift.T
        joint[self.new, self.new] += moments[-1, -1] * stage.covariance
        return joint

    def onward(self, joint: Floats) -> Floats:
        """The next step's E[uu']."""
        return self.advance @ joint @ self.advance.T + joint[-1, -1] * self.noise

    def forward(self, stages: Sequence[Stage], moments: Floats) -> list[Floats]:
        """Each step's E[zz'], from the first E[uu']. It is linear, so signed moments work."""
        joints: list[Floats] = []
        for stage in stages:
            joints.append(self.joint(stage, self.onward(joints[-1]) if joints else moments))
        return joints

    def tangents(self, stages: Sequence[Stage], directions: Floats) -> Iterator[Floats]:
        """From the last stage to the first, how its form changes along each direction of Θ."""
        forms = directions
        for stage in stages[::-1]:
            yield forms
            values = stage.lift.T @ forms @ stage.lift
            values[:, -1, -1] += (forms[:, self.new, self.new] * stage.covariance).sum(axis=(1, 2))
            forms = directions + self._future(values)

    def coefficient_changes(self, stage: Stage, forms: Floats) -> Floats:
        return 2 * stage.covariance @ forms[:, self.new] @ stage.lift

    def information_root(self, stage: Stage, forms: Floats, moments_root: Floats) -> Floats:
        """J, where J'J is the forms' covariance given u, averaged over E[uu'] = root root'."""
        root = np.linalg.cholesky(stage.covariance)
        of_mean = 2 * root.T @ forms[:, self.new] @ (stage.lift @ moments_root)
        of_noise = np.sqrt(2) * root.T @ forms[:, self.new, self.new] @ root
        return np.concatenate([of_mean, of_noise], axis=2).reshape(len(forms), -1).T
