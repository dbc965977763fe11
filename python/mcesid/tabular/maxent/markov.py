"""Eq. 11: potentials scaled by one step's policy ratios, and a forward pass for each constraint."""

from functools import partial

import numpy as np

from mcesid.base.arrays import Floats, ratio
from mcesid.base.kernels import core
from mcesid.tabular.dynamics.markov import RatioPotentials
from mcesid.tabular.maxent.program import EntropyProgram

_RATIO_CAPS = (1.0, 3.0, 10.0, 30.0, 100.0)


class MarkovEquations:
    def __init__(self, program: EntropyProgram, team: "core.Team") -> None:
        self._features = program.features
        self._horizon = program.horizon
        self._team = team
        self._output = core.RecycledOutput()
        self._passes = core.Passes(program.features.layout.operator, team)
        self._target, self._initial = program.target.with_endings(program.survival)
        self._logging_policies = []
        first_masses = []
        for experiment in program.constraint_experiments:
            policy, initial = experiment.with_endings(program.survival)
            self._logging_policies.append(policy)
            first_masses.append(initial[:, None] * policy[0])
        self._first_mass = np.stack(first_masses)
        self._uncapped_ratios = _policy_ratios(self._logging_policies, self._target)
        self._ratios = self._uncapped_ratios

    @property
    def caps(self) -> tuple[float | None, ...]:
        """The caps to raise the ratios through, as a continuation method. None is no cap."""
        largest = self._uncapped_ratios.max()
        if largest <= _RATIO_CAPS[-1]:
            return (None,)
        return _RATIO_CAPS if largest == np.inf else (*_RATIO_CAPS, None)

    def cap_ratios(self, cap: float | None) -> None:
        self._ratios = self._uncapped_ratios.clip(max=np.inf if cap is None else cap)

    def backward_pass(self, theta: Floats) -> tuple[Floats | RatioPotentials, Floats]:
        """The potentials, and the soft values W [horizon + 1, S] by the soft Bellman recursion."""
        features = self._features
        layers = features.apply(theta, self._team)
        potentials = RatioPotentials(
            layers, self._ratios, features.layout.support.starts, features.base
        )
        potentials_at = partial(potentials.at, output=self._output, team=self._team)
        if len(self._ratios) > 1:
            values, _ = self._passes.backward(potentials_at, self._target, self._horizon)
            return potentials, values
        stationary_potentials = potentials_at(0)
        values, _ = self._passes.backward(stationary_potentials, self._target, self._horizon)
        return stationary_potentials, values

    def evaluate(self, theta: Floats, squared: bool = False) -> tuple[float, Floats]:
        """p_0·W_0, which is no dual, and E[f] or E[Σ g²] under each logging policy."""
        _, values = self.backward_pass(theta)
        _, counts = self._passes.forward(
            self._first_mass, self._logging_policies, self._horizon, counts=True
        )
        expected = self._features.pull_back(counts, self._team, squared)
        return float(self._initial @ values[0]), expected


def _policy_ratios(policies: list[Floats], target: Floats) -> Floats:
    """[1 or steps, policies, rows]: each policy's probability over the target's, with 0 / 0 = 0."""
    target, *policies = np.broadcast_arrays(target, *policies)
    by_policy = [np.where(policy > 0, ratio(policy, target, np.inf), 0.0) for policy in policies]
    return np.stack(by_policy, axis=1).reshape(len(target), len(policies), -1)
