"""Solving a program by its recursion, to dynamics and the figures that describe them."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from mcesid.base.arrays import Floats
from mcesid.base.errors import InfeasibleError
from mcesid.base.kernels import core
from mcesid.base.progress import ProgressCallback
from mcesid.optimise.balls import Balls
from mcesid.optimise.dual import DualSolver, UnboundedError
from mcesid.optimise.report import Solution
from mcesid.optimise.roots import find_root
from mcesid.tabular.dynamics.markov import MarkovDynamics
from mcesid.tabular.dynamics.protocol import Dynamics, Rollout
from mcesid.tabular.dynamics.rays import RayDynamics
from mcesid.tabular.dynamics.tree import TreeDynamics
from mcesid.tabular.maxent.markov import MarkovEquations
from mcesid.tabular.maxent.on_policy import OnPolicyDual
from mcesid.tabular.maxent.program import TEMPERATURE_FLOORS, Behaviour, EntropyProgram
from mcesid.tabular.maxent.rays import RayDual
from mcesid.tabular.maxent.recursions import Dual, Recursion, has_cheap_tree

TOLERANCES = {"on-policy": 1e-8, "markov": 1e-6, "tree": 1e-7, "grid": 1e-5}
_WARM_UP_TOLERANCE = 1e-4
_PROOF_TOLERANCE, _PROOF_ITERATIONS = 1e-7, 300


@dataclass(frozen=True)
class Outcome:
    """Figures are nats an episode."""

    solution: Solution
    dynamics: Dynamics
    entropy: float
    certificate: float | None
    guessing: float
    details: dict[str, Any] = field(default_factory=dict)  # fields of the report


def rollout_of(program: EntropyProgram, behaviour: Behaviour) -> Rollout:
    return Rollout(
        program.spaces, behaviour.policy, behaviour.initial, program.survival[None], program.horizon
    )


@dataclass(frozen=True)
class Solver:
    recursion: Recursion
    balls: Balls
    titles: list[str]
    tolerance: float
    max_iterations: int
    team: "core.Team"
    on_progress: ProgressCallback

    def solve(self) -> Outcome:
        objective = self.recursion.objective(self.team)
        if isinstance(objective, MarkovEquations):
            return self._solve_equations(objective)
        return self._solve_dual(objective)

    def _solve_dual(self, dual: Dual) -> Outcome:
        program = self.recursion.program
        guessing, squares = dual.evaluate(np.zeros_like(self.balls.centres), squared=True)
        solver = DualSolver(
            self.balls.metric(squares),
            program.least_entropy,
            partial(self.on_progress, "minimising the dual"),
        )
        try:
            if not isinstance(dual, OnPolicyDual):
                for dual.floor in TEMPERATURE_FLOORS[:-1]:
                    solver.solve(
                        dual.evaluate, max(self.tolerance, _WARM_UP_TOLERANCE), self.max_iterations
                    )
                dual.floor = TEMPERATURE_FLOORS[-1]
            solution = solver.solve(dual.evaluate, self.tolerance, self.max_iterations)
        except UnboundedError as proof:
            raise self._infeasible(proof.closest) from None
        theta, layout = solution.x, program.features.layout
        value, expected = dual.evaluate(theta)
        certificate, _ = self.balls.dual(theta, value, expected)
        dynamics: Dynamics
        if isinstance(dual, OnPolicyDual):
            potentials, w = dual.look_ahead(theta)
            dynamics = MarkovDynamics(layout, potentials, w[1:], program.horizon)
            return Outcome(
                solution, dynamics, value - float(np.vdot(theta, expected)), certificate, guessing
            )
        details: dict[str, Any] = {"temperature": dual.floor}
        if isinstance(dual, RayDual):
            dynamics = RayDynamics(
                layout, program.horizon, dual.grid, dual.schedule, *dual.stage(theta)
            )
            details["rays"] = len(dual.grid)
        else:
            dynamics = TreeDynamics(
                layout, program.spaces.terminal, program.horizon, dual.look_ahead(theta)[1]
            )
        return Outcome(solution, dynamics, dual.entropy(theta), certificate, guessing, details)

    def _solve_equations(self, equations: MarkovEquations) -> Outcome:
        program, balls, shape = self.recursion.program, self.balls, self.balls.centres.shape
        equations.cap_ratios(equations.caps[0])
        guessing, squares = equations.evaluate(np.zeros(shape), squared=True)
        metric = balls.metric(squares)

        def residual(x: Floats) -> Floats:
            theta = metric.scale * x.reshape(shape)
            return metric.residual(theta, balls.gaps(equations.evaluate(theta)[1])).ravel()

        attempts: list[tuple[Solution, float | None]] = []
        for cap in equations.caps:
            equations.cap_ratios(cap)
            start = attempts[-1][0].x if attempts else np.zeros(balls.centres.size)
            attempt = find_root(
                residual,
                start,
                self.tolerance,
                self.max_iterations,
                partial(self.on_progress, "meeting the constraints"),
            )
            if attempts and attempts[-1][0].converged and not attempt.converged:
                break
            attempts.append((attempt, cap))
        solution, cap = attempts[-1]
        if not solution.converged:
            self._try_to_prove_infeasible()
        equations.cap_ratios(cap)
        solution = replace(solution, x=metric.scale * solution.x.reshape(shape))
        potentials, w = equations.look_ahead(solution.x)
        dynamics = MarkovDynamics(program.features.layout, potentials, w[1:], program.horizon)
        entropy = float(program.target.with_endings(program.survival)[1] @ w[0])
        base = 0.0 if program.features.base is None else program.features.base
        for step, flow in enumerate(
            dynamics.flows(rollout_of(program, program.target), self.team, True)
        ):
            entropy -= float(np.vdot(np.asarray(flow.counts), dynamics.potentials_at(step) - base))
        return Outcome(solution, dynamics, entropy, None, guessing, {"ratio_cap": cap})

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
        excesses, gaps = self.balls.excesses(closest), self.balls.gaps(closest)
        worst = int(np.argmax(excesses))
        feature = int(np.abs(gaps - self.balls.project(gaps))[worst].argmax())
        return InfeasibleError(
            f"No system meets the constraints: the dual fell below the least possible entropy. "
            f"The one missed most is {self.titles[worst]}, by {excesses[worst]:.3g} beyond its "
            f"slack; its feature {feature} has mean {self.balls.centres[worst, feature]:.6g}, "
            f"against {closest[worst, feature]:.6g} in the closest model found. Check the means, "
            "or raise epsilon: sampled means seldom hold exactly."
        )
