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
        self._program = program
        self._team = team
        self.schedule = schedule
        self.grid = RayGrid.spanning(
            levels, len(program.experiments), schedule.reach(program.horizon)
        )
        self.temperature_floor = TEMPERATURE_FLOORS[-1]
        operator = sparse_operator(program.features.layout.support)
        corners, weights = self.grid.interpolate(schedule.factors)
        self._passes = core.RayPasses(operator, corners, weights, schedule.row_patterns)
        # The schedule brings in the initial probabilities.
        self._first_mass = np.zeros((len(program.spaces.states), self.grid.rays.shape[1]))
        self._first_mass[:, self.grid.initial_ray] = 1.0

    def stage(self, theta: Floats) -> tuple[Floats, Floats, Floats]:
        """Layers of potentials, each layer's weight on each ray, and each ray's temperature."""
        features = self._program.features
        layers = features.apply(theta, self._team)
        components = self._program.experiment_indices
        if features.base is not None:
            # log q is weighted by the target's probability, which is component 0.
            layers = np.vstack([layers, features.base])
            components = [*components, 0]
        temperatures = self.grid.rays[0].clip(min=self.temperature_floor)
        return layers, self.grid.rays[components], temperatures

    def _backward_forward(
        self, theta: Floats, readout: Floats, entropy: bool
    ) -> tuple[float, Floats, Floats]:
        """J, counts for each row of weights on the rays, and if asked each ray's entropy."""
        stage = self.stage(theta)
        horizon = self._program.horizon
        values = self._passes.backward(*stage, horizon, self._team)
        _, counts, entropies = self._passes.forward(
            *stage, values, self._first_mass, 0, horizon, readout, self._team, entropy=entropy
        )
        return float(np.vdot(values[0], self._first_mass)), counts, entropies

    def evaluate(self, theta: Floats, squared: bool = False) -> tuple[float, Floats]:
        """J and its gradient, or with `squared` E[Σ g²]."""
        readout = self.grid.rays[self._program.experiment_indices]
        value, counts, _ = self._backward_forward(theta, readout, entropy=False)
        return value, self._program.features.pull_back(counts, self._team, squared)

    def entropy(self, theta: Floats) -> float:
        """Under the target, given the rays that the model passes through."""
        target_weights = self.grid.rays[0]
        _, counts, entropies = self._backward_forward(theta, target_weights[None], entropy=True)
        entropy = entropies @ target_weights
        if self._program.features.base is not None:
            entropy += counts[0] @ self._program.features.base
        return float(entropy)
