"""The dual where every constraint has the target's policy: J = p_0·W_0, on any operator."""

import numpy as np

from mcesid.base.arrays import Floats
from mcesid.base.kernels import core
from mcesid.tabular.maxent.program import EntropyProgram


class OnPolicyDual:
    def __init__(self, program: EntropyProgram, team: "core.Team") -> None:
        self._features = program.features
        self._horizon = program.horizon
        self._team = team
        self._policy, self._initial = program.target.with_endings(program.survival)
        self._first_mass = self._initial[:, None] * self._policy[:1]
        self._passes = core.Passes(program.features.layout.operator, team)

    def backward_pass(self, theta: Floats) -> tuple[Floats, Floats]:
        """The potentials, and the soft values W [horizon + 1, S] by the soft Bellman recursion."""
        potentials = self._features.potentials(theta.sum(axis=0), self._team)
        values, _ = self._passes.backward(potentials, self._policy, self._horizon)
        return potentials, values

    def evaluate(self, theta: Floats, squared: bool = False) -> tuple[float, Floats]:
        """J and E[f], or with `squared` E[Σ g²], for θ [constraints, K]."""
        _, values = self.backward_pass(theta)
        _, counts = self._passes.forward(
            self._first_mass, [self._policy], self._horizon, counts=True
        )
        expected = self._features.pull_back(counts[0], self._team, squared)
        return float(self._initial @ values[0]), np.tile(expected, (len(theta), 1))
