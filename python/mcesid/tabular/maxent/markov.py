"""Eq. 11: potentials scaled by one step's policy ratios, and a forward pass for each logger."""

from functools import partial

import numpy as np

from mcesid.base.arrays import Floats, ratio
from mcesid.base.kernels import core
from mcesid.tabular.dynamics.markov import RatioPotentials
from mcesid.tabular.maxent.program import EntropyProgram

_RATIO_CAPS = (1.0, 3.0, 10.0, 30.0, 100.0)


class MarkovEquations:
    def __init__(self, program: EntropyProgram, team: "core.Team") -> None:
        self._features, self._horizon, self._team = program.features, program.horizon, team
        self._spare = core.RecycledOutput()
        self._passes = core.Passes(program.features.layout.operator, team)
        self._target, self._initial = program.target.with_endings(program.survival)
        loggers = [
            program.behaviours[place].with_endings(program.survival) for place in program.places
        ]
        self._policies = [policy for policy, _ in loggers]
        self._first_mass = np.stack([initial[:, None] * policy[0] for policy, initial in loggers])
        target, *policies = np.broadcast_arrays(self._target, *self._policies)
        ratios = np.stack(
            [np.where(p > 0, ratio(p, target, np.inf), 0.0) for p in policies], axis=1
        )
        self._whole_ratios = self._ratios = ratios.reshape(*ratios.shape[:2], -1)

    @property
    def caps(self) -> tuple[float | None, ...]:
        """The caps to raise the ratios through. None leaves them whole."""
        largest = self._whole_ratios.max()
        if largest <= _RATIO_CAPS[-1]:
            return (None,)
        return _RATIO_CAPS if largest == np.inf else (*_RATIO_CAPS, None)

    def cap_ratios(self, cap: float | None) -> None:
        self._ratios = self._whole_ratios.clip(max=np.inf if cap is None else cap)

    def look_ahead(self, theta: Floats) -> tuple[Floats | RatioPotentials, Floats]:
        """The potentials, and W [horizon + 1, S]."""
        features, team = self._features, self._team
        by_step = RatioPotentials(
            features.apply(theta, team), self._ratios, features.layout.support.starts, features.base
        )
        if len(self._ratios) > 1:
            return by_step, self._passes.backward(
                partial(by_step.at, output=self._spare, team=team), self._target, self._horizon
            )[0]
        potentials = by_step.at(0, self._spare, team)
        return potentials, self._passes.backward(potentials, self._target, self._horizon)[0]

    def evaluate(self, theta: Floats, squared: bool = False) -> tuple[float, Floats]:
        """p_0·W_0, which is no dual, and E[f] or E[Σ g²] under each logger."""
        _, w = self.look_ahead(theta)
        _, counts = self._passes.forward(
            self._first_mass, self._policies, self._horizon, counts=True
        )
        expected = self._features.pull_back(counts, self._team, squared)
        return float(self._initial @ w[0]), expected
