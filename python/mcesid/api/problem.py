"""The public `MaxEntProblem`: the paper's Eq. 9."""

import math
import threading
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from mcesid.api.discrete import DiscreteModel, base_data
from mcesid.api.logs import Logs, record_to_fit
from mcesid.base.arrays import Floats
from mcesid.base.checks import as_floats, number_in, one_of, require_finite, whole_number
from mcesid.base.errors import InputError, warn
from mcesid.base.kernels import core, make_team
from mcesid.base.progress import blas_held_to, working
from mcesid.optimise.balls import Balls
from mcesid.optimise.report import Report
from mcesid.tabular.maxent.constraints import Constraint, as_ball, title_of
from mcesid.tabular.maxent.recursions import Recursion
from mcesid.tabular.maxent.solving import TOLERANCES, Solver, rollout_of
from mcesid.tabular.maxent.statement import ConstrainedProgram, from_logs, from_statistics
from mcesid.tabular.model_data import Guarantee, ModelData

_METHODS = {
    "on-policy": "maximum causal entropy, on policy",
    "markov": "maximum causal entropy, by the Markov recursion",
    "tree": "maximum causal entropy, exact on the tree of histories",
    "grid": "maximum causal entropy, exact on a grid of rays",
}
# A certificate says nothing unless it beats guessing by this many bits a step.
_USEFUL_GAIN = 0.02


class MaxEntProblem:
    """The most uncertain system, under a target policy, that meets what is known of it.

    docs/maxent.md describes every keyword, and which recursion to choose.
    """

    def __init__(
        self,
        features: Any,
        constraints: Sequence[Constraint],
        *,
        horizon: int,
        initial: Any = None,
        target: Any = None,
        support: Any = "full",
        terminal: Any = (),
        base: DiscreteModel | None = None,
        recursion: str = "markov",
        rays: int | None = None,
        state_space: Any = None,
        action_space: Any = None,
    ) -> None:
        _check_recursion(recursion, rays)
        spaces = state_space, action_space
        self._adopt(
            from_statistics(
                features,
                constraints,
                horizon,
                initial,
                target,
                support,
                terminal,
                base_data(base),
                spaces,
            ),
            recursion,
            rays,
        )

    @classmethod
    def from_logs(
        cls,
        logs: Logs,
        features: Any,
        *,
        logging_policy: Any = None,
        target: Any = None,
        horizon: int | None = None,
        confidence: float = 0.95,
        epsilon: float | None = None,
        initial: Any = None,
        support: Any = "full",
        terminal: Any = None,
        base: DiscreteModel | None = None,
        recursion: str = "markov",
        rays: int | None = None,
        seed: int = 0,
    ) -> "MaxEntProblem":
        """A constraint for each logging policy, with a bootstrap radius as slack unless `epsilon`.

        The horizon is by default the longest that half of each policy's episodes reach or end
        within. A longer episode is cut into windows of that length, and one cut off sooner counts
        for the steps that it has. `notes` says how many there were.
        """
        _check_recursion(recursion, rays)
        if number_in(confidence, "confidence", 0, 1) in (0, 1):
            raise InputError("confidence must lie strictly between 0 and 1.")
        problem = cls.__new__(cls)
        statement = from_logs(
            record_to_fit(logs, base is None),
            features,
            logging_policy,
            target,
            horizon,
            initial,
            support,
            terminal,
            base_data(base),
            confidence,
            epsilon,
            seed,
        )
        problem._adopt(statement, recursion, rays)
        return problem

    def _adopt(self, statement: ConstrainedProgram, recursion: str, rays: int | None) -> None:
        self._statement = statement
        self._recursion = Recursion.choose(statement.program, recursion, rays)
        self._titles = [title_of(own, index) for index, own in enumerate(statement.constraints)]
        pairs = zip(statement.constraints, self._titles, strict=True)
        self._balls = Balls([as_ball(own, self._recursion.size, title) for own, title in pairs])

    def __repr__(self) -> str:
        constraints, features = self._balls.centres.shape
        sizes = f"{constraints} x {features} means, {self.horizon:,} steps"
        return f"<MaxEntProblem: {sizes}, {self._recursion.kind}>"

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_of_thread"}

    @property
    def constraints(self) -> list[Constraint]:
        return list(self._statement.constraints)

    @property
    def horizon(self) -> int:
        return self._statement.program.horizon

    @property
    def notes(self) -> tuple[str, ...]:
        """How `from_logs` treated episodes of other lengths than the horizon."""
        return self._statement.notes

    @cached_property
    def _of_thread(self) -> threading.local:
        return threading.local()

    def _objective(self) -> Any:
        """It holds working arrays, so each thread has its own."""
        if not hasattr(self._of_thread, "objective"):
            self._of_thread.objective = self._recursion.objective(make_team())
        return self._of_thread.objective

    def dual(self, theta: Any) -> tuple[float, Floats]:
        """D(θ) in nats, and its gradient. Both θ and the gradient are [constraints, K].

        At any θ, D bounds the loss of θ's model on every system that meets the constraints.
        """
        if self._recursion.kind == "markov":
            raise InputError("Off policy, the Markov recursion has no dual. Use recursion='exact'.")
        theta, shape = np.atleast_2d(as_floats(theta, "theta")), self._balls.centres.shape
        if theta.shape != shape:
            raise InputError(f"theta has shape {theta.shape}; it must be {shape}.")
        require_finite(theta, "theta")
        theta = theta * self._balls.is_constrained
        with blas_held_to():
            return self._balls.dual(theta, *self._objective().evaluate(theta))

    def solve(
        self,
        *,
        max_iterations: int = 2000,
        tolerance: float | None = None,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> DiscreteModel:
        """The model. Raises InfeasibleError where it is proved that there is none."""
        began, team, recursion = time.perf_counter(), make_team(threads), self._recursion
        program, kind = recursion.program, recursion.kind
        tolerance = TOLERANCES[kind] if tolerance is None else number_in(tolerance, "tolerance", 0)
        limit = whole_number(max_iterations, "max_iterations")
        with working("solve", progress) as tick:
            outcome = Solver(
                recursion, self._balls, self._titles, tolerance, limit, team, tick
            ).solve()
            guarantee = Guarantee(
                features=program.features if recursion.table is None else recursion.table,
                entropy=outcome.entropy / math.log(2),
                certificate=None
                if outcome.certificate is None
                else outcome.certificate / math.log(2),
                guessing=outcome.guessing / math.log(2),
            )
            rollouts = [rollout_of(program, program.behaviours[place]) for place in program.places]
            expected = np.stack(
                [guarantee.expected(outcome.dynamics, own, team) for own in rollouts]
            )
            flows = outcome.dynamics.flows(rollout_of(program, program.target), team)
            steps = sum(flow.mass.sum() for flow in flows)

        solution, notes = outcome.solution, list(self.notes)
        if not solution.converged:
            warn(
                f"The solver did not converge: {solution.reason}. Raise epsilon or max_iterations, "
                "or try the other recursion."
            )
        elif (
            guarantee.certificate is not None
            and guarantee.guessing - guarantee.certificate < _USEFUL_GAIN * steps
        ):
            notes.append("The certificate is no better than guessing.")
            warn(
                f"The certificate, {guarantee.certificate:.4g} bits, is no better than guessing, "
                f"{guarantee.guessing:.4g}: the constraints say next to nothing of the target "
                "policy. Choose a target nearer the logs, add data, or use mcesid.fit."
            )
        report = Report(
            method=_METHODS[kind],
            converged=solution.converged,
            reason=solution.reason,
            iterations=len(solution.trace) - 1,
            seconds=time.perf_counter() - began,
            trace=solution.trace,
            operator="sparse" if kind in ("tree", "grid") else program.features.layout.name,
            kernels=core.level,
            threads=team.threads,
            blocks=tuple((term.name, term.size) for term in program.features.terms),
            residuals=self._balls.excesses(expected),
            notes=tuple(notes),
        )
        return DiscreteModel(
            ModelData(
                states=program.spaces.states,
                actions=program.spaces.actions,
                dynamics=outcome.dynamics,
                initial=program.target.initial,
                terminal=program.spaces.terminal,
                survival=program.survival[None],
                theta=solution.x,
                report=replace(report, **outcome.details),
                logged=self._statement.logged,
                guarantee=guarantee,
                outcomes=program.spaces.outcomes,
                endings=self._statement.endings,
                outcome_shares=self._statement.outcome_shares,
            )
        )


def _check_recursion(recursion: str, rays: int | None) -> None:
    one_of(recursion, "recursion", ("markov", "exact"))
    if recursion == "markov" and rays is not None:
        raise InputError("rays applies only to the exact recursion. Add recursion='exact'.")
