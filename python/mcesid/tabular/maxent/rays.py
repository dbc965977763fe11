"""Eq. 10 on a grid of rays: a convex dual for any horizon, whose bound is always valid."""

import numpy as np

from mcesid.base.arrays import Floats
from mcesid.base.kernels import core
from mcesid.tabular.dynamics.ray_grid import RayGrid, RaySchedule
from mcesid.tabular.features.layouts import sparse_operator
from mcesid.tabular.maxent.program import TEMPERATURE_FLOORS, EntropyProgram


class RayDual:
    def __init__(
        self, program: EntropyProgram, schedule: RaySchedule, levels: int, team: "core.Team"
    ) -> None:
        self._program, self._team, self.schedule = program, team, schedule
        self.grid = RayGrid.spanning(
            levels, len(program.behaviours), schedule.reach(program.horizon)
        )
        self.floor = TEMPERATURE_FLOORS[-1]
        operator = sparse_operator(program.features.layout.support)
        self._passes = core.RayPasses(
            operator, *self.grid.interpolate(schedule.factors), schedule.row_patterns
        )
        self._first_mass = np.zeros((len(program.survival), self.grid.rays.shape[1]))
        self._first_mass[:, len(self.grid) - 1] = 1.0

    def stage(self, theta: Floats) -> tuple[Floats, Floats, Floats]:
        """Layers of potentials, each layer's weight on each ray, and each ray's temperature."""
        features, places = self._program.features, self._program.places
        layers = features.apply(theta, self._team)
        if features.base is not None:
            layers, places = np.vstack([layers, features.base]), [*places, 0]
        return layers, self.grid.rays[places], self.grid.rays[0].clip(min=self.floor)

    def _run(self, theta: Floats, readout: Floats, entropy: bool) -> tuple[float, Floats, Floats]:
        stage, horizon = self.stage(theta), self._program.horizon
        values = self._passes.backward(*stage, horizon, self._team)
        _, counts, entropies = self._passes.forward(
            *stage, values, self._first_mass, 0, horizon, readout, self._team, entropy=entropy
        )
        return float(np.vdot(values[0], self._first_mass)), counts, entropies

    def evaluate(self, theta: Floats, squared: bool = False) -> tuple[float, Floats]:
        """J and its gradient, or with `squared` E[Σ g²]."""
        value, counts, _ = self._run(theta, self.grid.rays[self._program.places], False)
        return value, self._program.features.pull_back(counts, self._team, squared)

    def entropy(self, theta: Floats) -> float:
        """Under the target, given the rays that the model passes through."""
        _, counts, entropies = self._run(theta, self.grid.rays[:1], True)
        base = self._program.features.base
        return float(entropies @ self.grid.rays[0] + (0.0 if base is None else counts[0] @ base))
