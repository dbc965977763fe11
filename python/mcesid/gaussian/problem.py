"""The public Gaussian `MaxEntProblem`."""

import math
import time
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mcesid.base.arrays import Bools, Floats
from mcesid.base.checks import (
    LONGEST_HORIZON,
    as_floats,
    number_in,
    require_finite,
    require_memory,
    whole_number,
)
from mcesid.base.errors import InfeasibleError, InputError, warn
from mcesid.base.progress import working
from mcesid.gaussian.design import Lags, Units
from mcesid.gaussian.dual import Dual
from mcesid.gaussian.history import History
from mcesid.gaussian.likelihood import dynamics_under_policy
from mcesid.gaussian.logging_policies import LoggingPolicy
from mcesid.gaussian.model import GaussianModel
from mcesid.gaussian.model_data import GaussianData
from mcesid.gaussian.normal import as_covariance, as_vector
from mcesid.gaussian.passes import Stage
from mcesid.gaussian.policy import LinearPolicy, checked_policy
from mcesid.gaussian.signals import Channels
from mcesid.gaussian.structure import Basis, as_mask
from mcesid.gaussian.system import System
from mcesid.gaussian.windows import Windows
from mcesid.logs.logs import Logs, moves_to_fit
from mcesid.optimise.report import Report

_MOMENT_TOLERANCE = 1e-6  # for each step, in working units


class MaxEntProblem:
    """The most uncertain linear system whose E[Σ zz'] is `moments`, with z = [o, a, o', 1].

    Here o is a step's observation, a its input, and o' the next observation. The sum runs over the
    horizon.

    Args:
        moments: The symmetric matrix E[Σ zz']. Only the entries in `structure` are read.
        policy: The controller under which the moments hold. Omit it if there are no inputs.
        horizon: The number of steps in an episode.
        initial_mean: Of the first observation, [outputs].
        initial_covariance: Of the first observation: a matrix, its diagonal or one number.
        structure: A symmetric mask of the moments to match; by default all of them.
        epsilon: How far the matched moments may miss, as a Frobenius norm with each channel scaled
            to unit size.

    Attributes:
        horizon: As given.
        epsilon: As given, or as `from_logs` chose it.
        notes: What `from_logs` left out or reweighted.
    """

    def __init__(
        self,
        moments: ArrayLike,
        *,
        policy: LinearPolicy | None = None,
        horizon: int,
        initial_mean: ArrayLike,
        initial_covariance: ArrayLike,
        structure: ArrayLike | None = None,
        epsilon: float = 0.0,
    ) -> None:
        self.horizon = whole_number(horizon, "horizon", 1, LONGEST_HORIZON)
        self.epsilon = number_in(epsilon, "epsilon", 0)
        outputs = as_floats(initial_mean, "initial_mean").size
        moments = as_floats(moments, "moments")
        inputs = len(policy.gain) if isinstance(policy, LinearPolicy) else 0
        self._channels = Channels.numbered(outputs, inputs)
        self._policy = checked_policy(policy, self._channels, "policy")
        size = 2 * outputs + inputs + 1
        if outputs == 0 or moments.shape != (size, size):
            raise InputError(
                f"moments has shape {moments.shape}; for {outputs} outputs and the policy's "
                f"{inputs} inputs it must be {(size, size)}."
            )
        require_memory(
            64 * self.horizon * size**2,
            f"A horizon of {self.horizon:,}",
            "Use a shorter one, or gaussian.fit.",
        )
        self._lags = Lags(outputs, inputs, na=1, nb=1, delay=0)
        self._mask = as_mask(structure, self._lags)
        self._moments = np.where(self._mask, moments, 0.0)
        require_finite(self._moments, "moments")
        self._initial_mean = as_vector(np.ravel(initial_mean), outputs, "initial_mean")
        self._initial_covariance = as_covariance(initial_covariance, outputs, "initial_covariance")
        self._units = _units(self._moments / self.horizon, self._mask, self._lags)
        working_moments = self._working_moments()
        tolerance = _MOMENT_TOLERANCE * self.horizon
        if not np.allclose(working_moments, working_moments.T, atol=tolerance):
            raise InputError("moments must be symmetric. Give the expectation of the sum of zz'.")
        self.notes: tuple[str, ...] = ()
        self._reading: dict[str, Any] | None = None

    @classmethod
    def from_logs(
        cls,
        logs: Logs,
        *,
        structure: ArrayLike | None = None,
        logging_policy: LoggingPolicy = None,
        target: LinearPolicy | None = None,
        horizon: int | None = None,
        confidence: float = 0.95,
        epsilon: float | None = None,
        seed: int = 0,
    ) -> "MaxEntProblem":
        """The logs' moments, under the policy fitted to them, with a bootstrap radius as slack.

        Longer episodes are cut into windows of the horizon. `notes` says what is left over.

        Args:
            logs: Real-valued logs with no covariates.
            structure: A symmetric mask of the moments to match; by default all of them.
            logging_policy: The controller that ran, or one for each name. Only `target` uses it.
            target: A controller to reweight the logs toward.
            horizon: The steps in a window; by default it follows the episodes' lengths.
            confidence: The share of resampled moments that the slack must cover.
            epsilon: The slack itself, in place of the bootstrap's.
            seed: For the bootstrap.
        """
        if number_in(confidence, "confidence", 0, 1) in (0, 1):
            raise InputError("confidence must lie strictly between 0 and 1.")
        episodes = moves_to_fit(logs)
        windows = Windows.of(episodes, horizon, logging_policy, target)
        initial_mean, initial_covariance = windows.initial_distribution()
        problem = cls(
            windows.moments(),
            policy=windows.policy(),
            horizon=windows.horizon,
            initial_mean=initial_mean,
            initial_covariance=initial_covariance,
            structure=structure,
            epsilon=epsilon or 0.0,
        )
        problem._channels = windows.channels
        problem._reading = episodes.reading
        problem.notes = windows.notes
        _require_enough_windows(windows, epsilon, problem._mask)
        if epsilon is None:
            problem.epsilon = windows.bootstrap_radius(
                problem._to_working(),
                Basis.of(problem._mask),
                confidence,
                whole_number(seed, "seed", 0),
            )
        return problem

    def __repr__(self) -> str:
        matched = np.triu(self._mask).sum()
        return f"<gaussian.MaxEntProblem: {matched} moments, {self.horizon:,} steps>"

    def _to_working(self) -> Floats:
        """The matrix that takes z to working units."""
        return self._units.to_working(self._lags.channel)

    def _working_moments(self) -> Floats:
        moments = self._moments.copy()
        if not self._mask[-1, -1]:
            moments[-1, -1] = self.horizon  # the sum of 1 times 1, which centring needs
        to_working = self._to_working()
        return to_working @ moments @ to_working.T

    def _dual(self) -> Dual:
        basis = Basis.of(self._mask)
        dynamics = dynamics_under_policy(self._lags, self._policy, self._units)
        # The first observation is treated as the o' of a step before the first.
        from_arrival = self._to_working()[:, self._lags.regressors :]  # z from [o', 1]
        from_observation = from_arrival[:, :-1]
        mean = from_arrival @ np.append(self._initial_mean, 1.0)
        covariance = from_observation @ self._initial_covariance @ from_observation.T
        initial_moments = dynamics.next_moments(np.outer(mean, mean) + covariance)
        target_moments = basis.coordinates(self._working_moments())
        return Dual(dynamics, basis, initial_moments, target_moments, self.horizon, self.epsilon)

    def _require_feasible(self, dual: Dual) -> None:
        gap, _ = dual.fixed_gap()
        distance = np.linalg.norm(gap)
        if distance <= self.epsilon + _MOMENT_TOLERANCE * self.horizon:
            return
        present_names = [repr(name) for name in self._channels.names]
        next_names = [f"next {name!r}" for name in self._channels.outputs]
        names = [*present_names, *next_names, "1"]
        worst = int(np.abs(gap).argmax())
        raise InfeasibleError(
            "No system has these moments. The policy, the start and the horizon alone fix some, "
            f"and miss them by {distance:.3g}, most of all "
            f"{names[dual.basis.rows[worst]]} times {names[dual.basis.columns[worst]]}. Raise "
            "epsilon above that, or use the policy fitted to the sample, as from_logs does."
        )

    def solve(
        self, *, max_iterations: int = 200, threads: int | None = None, progress: bool | None = None
    ) -> GaussianModel:
        """The model, whose matrices vary with the step.

        Args:
            max_iterations: The limit on Newton steps.
            threads: For the linear algebra; 1 by default.
            progress: Whether to show progress; by default, on a terminal.

        Raises:
            InfeasibleError: If it is proved that no system has these moments.
        """
        began = time.perf_counter()
        dual = self._dual()
        with working("solve", progress, threads or 1) as on_progress:
            self._require_feasible(dual)
            solution = dual.solve(
                whole_number(max_iterations, "max_iterations"), partial(on_progress, "solving")
            )
        stages = dual.stages(solution.x) or []
        if not solution.converged:
            warn(
                f"The solver did not converge: {solution.reason}. No system may have these "
                "moments: raise epsilon or max_iterations."
            )
        violation = max(float(np.linalg.norm(dual.gap(stages))) - self.epsilon, 0.0)
        report = Report(
            method="maximum causal entropy, on policy",
            converged=solution.converged,
            reason=solution.reason,
            iterations=len(solution.trace) - 1,
            seconds=time.perf_counter() - began,
            trace=solution.trace,
            residuals=(violation,),
            notes=self.notes,
        )
        data = GaussianData(
            channels=self._channels,
            system=self._system(stages),
            start=History.of_state(self._lags, self._initial_mean, self._initial_covariance),
            report=report,
            policy=self._policy,
            entropy=self._entropy_bits(stages),
            reading=self._reading,
        )
        return GaussianModel(data)

    def _system(self, stages: list[Stage]) -> System:
        """In the readings' units."""
        coefficients = np.array([stage.coefficients for stage in stages])
        covariances = np.array([stage.covariance for stage in stages])
        return System(
            self._lags,
            self._units.restore(self._lags, coefficients),
            self._units.restore_covariance(covariances),
            self.horizon,
        )

    def _entropy_bits(self, stages: list[Stage]) -> float:
        """The causal entropy of an episode, in the readings' units."""
        covariances = np.array([stage.covariance for stage in stages])
        working_nats = np.linalg.slogdet(math.tau * math.e * covariances).logabsdet.sum() / 2
        log_jacobian = self.horizon * np.log(self._units.scale[: self._lags.outputs]).sum()
        return float(working_nats + log_jacobian) / math.log(2)


def _require_enough_windows(windows: Windows, epsilon: float | None, mask: Bools) -> None:
    outputs = len(windows.channels.outputs)
    if epsilon is None:
        needed = 2  # for the bootstrap
    elif epsilon == 0 and mask.all():
        needed = outputs + 1  # for the first observations to have a full covariance
    else:
        needed = 1
    if windows.count < needed:
        raise InputError(
            f"{windows.count} episodes of {windows.horizon:,} steps are too few for "
            f"{outputs} outputs. Give a shorter horizon, which cuts them into more, or an "
            "epsilon above 0, or use gaussian.fit."
        )


def _units(moments: Floats, mask: Bools, lags: Lags) -> Units:
    """From the mean of zz' over the steps. An output's units are those of its o'."""
    next_outputs = np.arange(lags.regressors, lags.regressors + lags.outputs)
    inputs = np.arange(lags.outputs, lags.regressors)
    entries = np.append(next_outputs, inputs)
    # Centring would change the mask, unless it matches the mean of every entry that it uses.
    is_used = mask[:-1].any(axis=1)
    are_means_matched = mask[-1, :-1][is_used].all()
    centre = moments[-1, entries] if are_means_matched else np.zeros(len(entries))
    variance = (moments.diagonal()[entries] - centre**2).clip(min=0)
    return Units.from_spreads(centre, np.sqrt(variance))
