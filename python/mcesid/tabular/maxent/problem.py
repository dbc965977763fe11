"""The public `MaxEntProblem`: the paper's Eq. 9."""

import math
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mcesid.base.arrays import Floats
from mcesid.base.checks import as_floats, number_in, one_of, require_finite, whole_number
from mcesid.base.errors import InputError, warn
from mcesid.base.kernels import core, make_team
from mcesid.base.progress import blas_held_to, working
from mcesid.logs.logs import Logs, SpaceLike, transitions_to_fit
from mcesid.optimise.balls import Balls
from mcesid.optimise.report import Report
from mcesid.spaces.labels import Label
from mcesid.specs.policies import PolicyLike
from mcesid.specs.starts import StartLike
from mcesid.specs.terminal import TerminalLike
from mcesid.tabular.argument_types import FeaturesLike, SupportLike
from mcesid.tabular.dynamics.histories import SequenceStatistic
from mcesid.tabular.maxent.constraints import Constraint, as_ball, title_of
from mcesid.tabular.maxent.recursions import Recursion
from mcesid.tabular.maxent.solving import TOLERANCES, Solver, rollout_of
from mcesid.tabular.maxent.statement import ConstrainedProgram, from_logs, from_statistics
from mcesid.tabular.model import DiscreteModel, base_data
from mcesid.tabular.model_data import DiscreteData, Guarantee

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

    This is the paper's program. To predict from logs, use `mcesid.fit` instead.

    Args:
        features: What the constraints are about. Each is added up over an episode's transitions,
            unless they are a `SequenceStatistic`.
        constraints: The mean of those totals under each policy that the system has been run with.
        horizon: The number of steps in an episode.
        target: The policy under which the model will be judged. With one constraint it is by
            default that constraint's policy.
        initial: Where the target's episodes begin. By default any state that is not terminal is
            as likely.
        support: The transitions that are possible.
        terminal: The states that end an episode.
        base: A model to stay close to. The entropy is then relative to it.
        recursion: Under a target that differs from a constraint's policy, "markov" gives a
            matrix for each step, and "exact" gives the optimum with its certificate.
        rays: For the exact recursion, the size of the grid on which the policies' ratios are
            held. By default the whole tree of histories is used where it is small.
        state_space: The states' labels, or their number if no array shows it.
        action_space: The same for the actions.
    """

    def __init__(
        self,
        features: FeaturesLike | SequenceStatistic,
        constraints: Sequence[Constraint],
        *,
        horizon: int,
        initial: StartLike | None = None,
        target: PolicyLike | None = None,
        support: SupportLike = "full",
        terminal: TerminalLike = (),
        base: DiscreteModel | None = None,
        recursion: str = "markov",
        rays: int | None = None,
        state_space: SpaceLike | None = None,
        action_space: SpaceLike | None = None,
    ) -> None:
        _check_recursion(recursion, rays)
        statement = from_statistics(
            features,
            constraints,
            horizon=horizon,
            initial=initial,
            target=target,
            support=support,
            terminal=terminal,
            base=base_data(base),
            state_space=state_space,
            action_space=action_space,
        )
        self._set_up(statement, recursion, rays)

    @classmethod
    def from_logs(
        cls,
        logs: Logs,
        features: FeaturesLike | SequenceStatistic,
        *,
        logging_policy: PolicyLike | Mapping[Label, PolicyLike] | None = None,
        target: PolicyLike | None = None,
        horizon: int | None = None,
        confidence: float = 0.95,
        epsilon: float | None = None,
        initial: StartLike | None = None,
        support: SupportLike = "full",
        terminal: TerminalLike | None = None,
        base: DiscreteModel | None = None,
        recursion: str = "markov",
        rays: int | None = None,
        seed: int = 0,
    ) -> "MaxEntProblem":
        """The problem whose constraints are the means that the logs show under each policy.

        Args:
            logs: Whole episodes. Their `logged_by` column, if any, names the policy of each.
            features: What the constraints are about, as for the class.
            logging_policy: The policy that made the logs, or `{name: policy}` for several. By
                default it is estimated.
            target: The policy under which the model will be judged. It is needed where there are
                several logging policies, and "logged" is then their average.
            horizon: By default, the longest that half of each policy's episodes reach or end
                within. A longer episode is cut into windows of this length, and one that was cut
                off sooner counts for the steps that it has.
            confidence: The probability that the true means lie within each constraint's slack,
                which is found by resampling the episodes.
            epsilon: A slack to use instead.
            initial: Where the target's episodes begin. By default they begin as logged.
            support: The transitions that are possible.
            terminal: The states that end an episode.
            base: A model to stay close to. The entropy is then relative to it.
            recursion: Under a target that differs from a constraint's policy, "markov" gives a
                matrix for each step, and "exact" gives the optimum with its certificate.
            rays: For the exact recursion, the size of the grid on which the policies' ratios are
                held. By default the whole tree of histories is used where it is small.
            seed: For the resampling.
        """
        _check_recursion(recursion, rays)
        if number_in(confidence, "confidence", 0, 1) in (0, 1):
            raise InputError("confidence must lie strictly between 0 and 1.")
        statement = from_logs(
            transitions_to_fit(logs, base is None),
            features,
            logging_policy=logging_policy,
            target=target,
            horizon=horizon,
            initial=initial,
            support=support,
            terminal=terminal,
            base=base_data(base),
            confidence=confidence,
            epsilon=epsilon,
            seed=seed,
        )
        problem = cls.__new__(cls)
        problem._set_up(statement, recursion, rays)
        return problem

    def _set_up(self, statement: ConstrainedProgram, recursion: str, rays: int | None) -> None:
        self._statement = statement
        self._recursion = Recursion.choose(statement.program, recursion, rays)
        self._titles = []
        balls = []
        for index, constraint in enumerate(statement.constraints):
            title = title_of(constraint, index)
            self._titles.append(title)
            balls.append(as_ball(constraint, self._recursion.feature_count, title))
        self._balls = Balls(balls)

    def __repr__(self) -> str:
        constraints, features = self._balls.centres.shape
        sizes = f"{constraints} x {features} means, {self.horizon:,} steps"
        return f"<MaxEntProblem: {sizes}, {self._recursion.kind}>"

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_thread_local"}

    @property
    def constraints(self) -> list[Constraint]:
        """Those that were given, or that `from_logs` made."""
        return list(self._statement.constraints)

    @property
    def horizon(self) -> int:
        """The number of steps in an episode."""
        return self._statement.program.horizon

    @property
    def notes(self) -> tuple[str, ...]:
        """How `from_logs` treated episodes of other lengths than the horizon."""
        return self._statement.notes

    @cached_property
    def _thread_local(self) -> threading.local:
        return threading.local()

    def _objective(self) -> Any:
        """It holds working arrays, so threads cannot share it."""
        if not hasattr(self._thread_local, "objective"):
            self._thread_local.objective = self._recursion.objective(make_team())
        return self._thread_local.objective

    def dual(self, theta: ArrayLike) -> tuple[float, Floats]:
        """The dual function D(θ), in nats, and its gradient.

        At any θ, D bounds the loss of θ's model on every system that meets the constraints.

        Args:
            theta: A multiplier for each constraint and feature. The gradient has the same shape.
        """
        if self._recursion.kind == "markov":
            raise InputError("Off policy, the Markov recursion has no dual. Use recursion='exact'.")
        theta = np.atleast_2d(as_floats(theta, "theta"))
        shape = self._balls.centres.shape
        if theta.shape != shape:
            raise InputError(f"theta has shape {theta.shape}; it must be {shape}.")
        require_finite(theta, "theta")
        theta = theta * self._balls.is_constrained
        with blas_held_to():
            value, expected = self._objective().evaluate(theta)
            return self._balls.dual(theta, value, expected)

    def solve(
        self,
        *,
        max_iterations: int = 2000,
        tolerance: float | None = None,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> DiscreteModel:
        """The model with the most causal entropy. It warns if the solver does not converge.

        Args:
            max_iterations: The most steps that the solver may take.
            tolerance: How nearly the constraints must be met. The default suits the recursion.
            threads: How many to use; by default, one for each processor.
            progress: Whether to show a progress line; by default, on a terminal.

        Raises:
            InfeasibleError: It is proved that no system meets the constraints.
        """
        start_time = time.perf_counter()
        team = make_team(threads)
        recursion = self._recursion
        program = recursion.program
        kind = recursion.kind
        tolerance = TOLERANCES[kind] if tolerance is None else number_in(tolerance, "tolerance", 0)
        max_iterations = whole_number(max_iterations, "max_iterations")
        with working("solve", progress) as on_progress:
            solved = Solver(
                recursion, self._balls, self._titles, tolerance, max_iterations, team, on_progress
            ).solve()
            certificate = solved.certificate
            guarantee = Guarantee(
                features=program.features if recursion.table is None else recursion.table,
                entropy=solved.entropy / math.log(2),
                certificate=None if certificate is None else certificate / math.log(2),
                guessing=solved.guessing / math.log(2),
            )
            rollouts = [
                rollout_of(program, experiment) for experiment in program.constraint_experiments
            ]
            expected = np.stack(
                [guarantee.expected(solved.dynamics, rollout, team) for rollout in rollouts]
            )
            flows = solved.dynamics.flows(rollout_of(program, program.target), team)
            expected_steps = sum(flow.mass.sum() for flow in flows)

        solution = solved.solution
        notes = list(self.notes)
        if not solution.converged:
            warn(
                f"The solver did not converge: {solution.reason}. Raise epsilon or max_iterations, "
                "or try the other recursion."
            )
        elif _is_no_better_than_guessing(guarantee, expected_steps):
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
            seconds=time.perf_counter() - start_time,
            trace=solution.trace,
            operator="sparse" if kind in ("tree", "grid") else program.features.layout.name,
            kernels=core.level,
            threads=team.threads,
            blocks=tuple((term.name, term.size) for term in program.features.terms),
            residuals=self._balls.excesses(expected),
            notes=tuple(notes),
        )
        return DiscreteModel(
            DiscreteData(
                states=program.spaces.states,
                actions=program.spaces.actions,
                dynamics=solved.dynamics,
                initial=program.target.initial,
                terminal=program.spaces.terminal,
                theta=solution.x,
                report=replace(report, **solved.details),
                logged=self._statement.logged,
                guarantee=guarantee,
                outcomes=program.spaces.outcomes,
                endings=self._statement.endings,
            )
        )


def _is_no_better_than_guessing(guarantee: Guarantee, expected_steps: float) -> bool:
    if guarantee.certificate is None:
        return False
    return guarantee.guessing - guarantee.certificate < _USEFUL_GAIN * expected_steps


def _check_recursion(recursion: str, rays: int | None) -> None:
    one_of(recursion, "recursion", ("markov", "exact"))
    if recursion == "markov" and rays is not None:
        raise InputError("rays applies only to the exact recursion. Add recursion='exact'.")
