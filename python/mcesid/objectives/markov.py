"""Eq. 11: potentials scaled by one step's policy ratios, and a forward pass for each logger."""

from dataclasses import dataclass

import numpy as np

from mcesid.arrays import Floats, Ints, ratio
from mcesid.data.policies import at_step
from mcesid.kernels import core
from mcesid.objectives.program import Program
from mcesid.storage import Fields, saved

_RATIO_CAPS = (1.0, 3.0, 10.0, 30.0, 100.0)


@saved("ratio potentials")
@dataclass(frozen=True, eq=False)
class RatioPotentials(Fields):
    """A step's Σ_i ratio_i θ_i·g + log q."""

    layers: Floats  # [constraints, entries]: each θ_i·g
    ratios: Floats  # [1 or steps, constraints, rows]
    row_lengths: Ints
    base: Floats | None

    def __call__(self, step: int) -> Floats:
        potentials = np.zeros(self.layers.shape[1]) if self.base is None else self.base.copy()
        for layer, by_row in zip(self.layers, at_step(self.ratios, step), strict=True):
            potentials += np.repeat(by_row, self.row_lengths) * layer
        return potentials


class MarkovEquations:
    def __init__(self, program: Program, team: "core.Team") -> None:
        self._features, self._horizon = program.features, program.horizon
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
        features = self._features
        layers = np.stack([features.apply(own) for own in theta])
        by_step = RatioPotentials(
            layers, self._ratios, features.layout.support.lengths, features.base
        )
        potentials = by_step if len(self._ratios) > 1 else by_step(0)
        return potentials, self._passes.backward(potentials, self._target, self._horizon)[0]

    def evaluate(self, theta: Floats, squared: bool = False) -> tuple[float, Floats]:
        """p_0·W_0, which is no dual, and E[f] or E[Σ g²] under each logger."""
        _, w = self.look_ahead(theta)
        _, counts = self._passes.forward(
            self._first_mass, self._policies, self._horizon, counts=True
        )
        expected = np.stack([self._features.pull_back(own, squared) for own in counts])
        return float(self._initial @ w[0]), expected
