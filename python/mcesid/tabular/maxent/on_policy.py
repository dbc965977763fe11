"""The dual where every constraint has the target's policy: J = p_0·W_0, on any operator."""

import numpy as np

from mcesid.base.arrays import Floats
from mcesid.base.kernels import core
from mcesid.tabular.maxent.program import EntropyProgram


class OnPolicyDual:
    def __init__(self, program: EntropyProgram, team: "core.Team") -> None:
        self._features, self._horizon, self._team = program.features, program.horizon, team
        self._policy, self._initial = program.target.with_endings(program.survival)
        self._first_mass = self._initial[:, None] * self._policy[:1]
        self._passes = core.Passes(program.features.layout.operator, team)

    def look_ahead(self, theta: Floats) -> tuple[Floats, Floats]:
        """The potentials, and W [horizon + 1, S]."""
        potentials = self._features.potentials(theta.sum(axis=0), self._team)
        return potentials, self._passes.backward(potentials, self._policy, self._horizon)[0]

    def evaluate(self, theta: Floats, squared: bool = False) -> tuple[float, Floats]:
        """J and E[f], or with `squared` E[Σ g²], for θ [constraints, K]."""
        _, w = self.look_ahead(theta)
        _, counts = self._passes.forward(
            self._first_mass, [self._policy], self._horizon, counts=True
        )
        expected = self._features.pull_back(counts[0], self._team, squared)
        return float(self._initial @ w[0]), np.tile(expected, (len(theta), 1))
