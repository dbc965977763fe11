"""Solving a program by its recursion, to dynamics and the figures that describe them."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from mcesid.base.arrays import Floats
from mcesid.base.errors import InfeasibleError
from mcesid.base.kernels import core
from mcesid.base.progress import ProgressCallback
from mcesid.optimise.balls import Balls, Metric
from mcesid.optimise.dual import DualSolver, UnboundedError
from mcesid.optimise.report import Solution
from mcesid.optimise.roots import find_root
from mcesid.tabular.dynamics.markov import MarkovDynamics
from mcesid.tabular.dynamics.protocol import Dynamics, Rollout
from mcesid.tabular.dynamics.rays import RayDynamics
from mcesid.tabular.dynamics.tree import TreeDynamics
from mcesid.tabular.maxent.markov import MarkovEquations
from mcesid.tabular.maxent.on_policy import OnPolicyDual
from mcesid.tabular.maxent.program import TEMPERATURE_FLOORS, EntropyProgram, Experiment
from mcesid.tabular.maxent.rays import RayDual
from mcesid.tabular.maxent.recursions import Dual, Recursion, has_cheap_tree

TOLERANCES = {"on-policy": 1e-8, "markov": 1e-6, "tree": 1e-7, "grid": 1e-5}
_WARM_UP_TOLERANCE = 1e-4  # at each temperature floor but the last
# For the duals that are solved only to prove the constraints infeasible.
_PROOF_TOLERANCE = 1e-7
_PROOF_ITERATIONS = 300


@dataclass(frozen=True)
class SolvedProgram:
    """Figures are nats an episode."""

    solution: Solution
    dynamics: Dynamics
    entropy: float
    certificate: float | None  # the dual's value, which bounds the loss
    guessing: float  # the objective at θ = 0
    details: dict[str, Any] = field(default_factory=dict)  # fields of the report


def rollout_of(program: EntropyProgram, experiment: Experiment) -> Rollout:
    return Rollout(
        program.spaces,
        experiment.policy,
        experiment.initial,
        program.survival[None],
        program.horizon,
    )


@dataclass(frozen=True)
class Solver:
    recursion: Recursion
    balls: Balls
    titles: list[str]  # of the constraints, for messages
    tolerance: float
    max_iterations: int
    team: "core.Team"
    on_progress: ProgressCallback

    def solve(self) -> SolvedProgram:
        objective = self.recursion.objective(self.team)
        if isinstance(objective, MarkovEquations):
            return self._solve_equations(objective)
        return self._solve_dual(objective)

    def _solve_dual(self, dual: Dual) -> SolvedProgram:
        program = self.recursion.program
        layout = program.features.layout
        guessing, squares = dual.evaluate(np.zeros_like(self.balls.centres), squared=True)
        solution = self._minimise(dual, self.balls.metric(squares))
        theta = solution.x
        value, expected = dual.evaluate(theta)
        certificate, _ = self.balls.dual(theta, value, expected)

        dynamics: Dynamics
        details: dict[str, Any] = {}
        if isinstance(dual, OnPolicyDual):
            potentials, values = dual.backward_pass(theta)
            dynamics = MarkovDynamics(layout, potentials, values[1:], program.horizon)
            entropy = value - float(np.vdot(theta, expected))
        elif isinstance(dual, RayDual):
            dynamics = RayDynamics(
                layout, program.horizon, dual.grid, dual.schedule, *dual.stage(theta)
            )
            entropy = dual.entropy(theta)
            details = {"temperature": dual.temperature_floor, "rays": len(dual.grid)}
        else:
            _, edge_log_probabilities = dual.backward_pass(theta)
            dynamics = TreeDynamics(
                layout, program.spaces.terminal, program.horizon, edge_log_probabilities
            )
            entropy = dual.entropy(theta)
            details = {"temperature": dual.temperature_floor}
        return SolvedProgram(solution, dynamics, entropy, certificate, guessing, details)

    def _minimise(self, dual: Dual, metric: Metric) -> Solution:
        """Off policy, by annealing: each temperature floor gives the next a warm start."""
        on_progress = partial(self.on_progress, "minimising the dual")
        solver = DualSolver(metric, self.recursion.program.least_entropy, on_progress)
        try:
            if not isinstance(dual, OnPolicyDual):
                warm_up_tolerance = max(self.tolerance, _WARM_UP_TOLERANCE)
                for floor in TEMPERATURE_FLOORS[:-1]:
                    dual.temperature_floor = floor
                    solver.solve(dual.evaluate, warm_up_tolerance, self.max_iterations)
                dual.temperature_floor = TEMPERATURE_FLOORS[-1]
            return solver.solve(dual.evaluate, self.tolerance, self.max_iterations)
        except UnboundedError as proof:
            raise self._infeasible(proof.closest) from None

    def _solve_equations(self, equations: MarkovEquations) -> SolvedProgram:
        program = self.recursion.program
        equations.cap_ratios(equations.caps[0])
        guessing, squares = equations.evaluate(np.zeros_like(self.balls.centres), squared=True)
        solution, cap = self._find_root(equations, self.balls.metric(squares))
        if not solution.converged:
            self._try_to_prove_infeasible()
        equations.cap_ratios(cap)
        potentials, values = equations.backward_pass(solution.x)
        dynamics = MarkovDynamics(program.features.layout, potentials, values[1:], program.horizon)
        entropy = self._markov_entropy(dynamics, values[0])
        return SolvedProgram(solution, dynamics, entropy, None, guessing, {"ratio_cap": cap})

    def _find_root(
        self, equations: MarkovEquations, metric: Metric
    ) -> tuple[Solution, float | None]:
        """θ and its cap, by continuation: the cap rises until a root that was found is lost."""
        on_progress = partial(self.on_progress, "meeting the constraints")

        def unscaled(scaled_theta: Floats) -> Floats:
            return metric.scale * scaled_theta.reshape(metric.scale.shape)

        def residual(scaled_theta: Floats) -> Floats:
            theta = unscaled(scaled_theta)
            _, expected = equations.evaluate(theta)
            return metric.residual(theta, self.balls.gaps(expected)).ravel()

        def solve_at(cap: float | None, start: Floats) -> Solution:
            equations.cap_ratios(cap)
            return find_root(residual, start, self.tolerance, self.max_iterations, on_progress)

        cap, *higher_caps = equations.caps
        solution = solve_at(cap, np.zeros(metric.scale.size))
        for higher_cap in higher_caps:
            attempt = solve_at(higher_cap, solution.x)
            if solution.converged and not attempt.converged:
                break
            solution = attempt
            cap = higher_cap
        return replace(solution, x=unscaled(solution.x)), cap

    def _markov_entropy(self, dynamics: MarkovDynamics, first_values: Floats) -> float:
        """p_0·W_0, less the expected total of the potentials apart from log q."""
        program = self.recursion.program
        _, initial = program.target.with_endings(program.survival)
        log_base = 0.0 if program.features.base is None else program.features.base
        entropy = float(initial @ first_values)
        flows = dynamics.flows(rollout_of(program, program.target), self.team, counts=True)
        for step, flow in enumerate(flows):
            assert flow.counts is not None
            entropy -= float(np.vdot(flow.counts, dynamics.potentials_at(step) - log_base))
        return entropy

    def _try_to_prove_infeasible(self) -> None:
        """Finding no root proves nothing, but a dual of the same constraints can."""
        program = self.recursion.program
        quick = replace(self, tolerance=_PROOF_TOLERANCE, max_iterations=_PROOF_ITERATIONS)
        for index, title in enumerate(self.titles):
            alone = Recursion(program.alone(index), "on-policy")
            replace(quick, recursion=alone, balls=self.balls.only(index), titles=[title]).solve()
        if len(self.titles) > 1 and has_cheap_tree(program):
            replace(quick, recursion=Recursion(program, "tree")).solve()

    def _infeasible(self, closest: Floats) -> InfeasibleError:
        """`closest` is the expectations that came nearest to the constraints."""
        excesses = self.balls.excesses(closest)
        worst = int(np.argmax(excesses))
        gaps = self.balls.gaps(closest)
        feature_excesses = np.abs(gaps - self.balls.project(gaps))
        feature = int(feature_excesses[worst].argmax())
        return InfeasibleError(
            f"No system meets the constraints: the dual fell below the least possible entropy. "
            f"The one missed most is {self.titles[worst]}, by {excesses[worst]:.3g} beyond its "
            f"slack; its feature {feature} has mean {self.balls.centres[worst, feature]:.6g}, "
            f"against {closest[worst, feature]:.6g} in the closest model found. Check the means, "
            "or raise epsilon: sampled means seldom hold exactly."
        )
