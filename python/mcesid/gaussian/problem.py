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
from mcesid.gaussian.likelihood import chain_of_policy
from mcesid.gaussian.model import GaussianModel
from mcesid.gaussian.model_data import GaussianData
from mcesid.gaussian.policy import (
    LinearPolicy,
    LoggingPolicy,
    as_covariance,
    as_vector,
    checked_policy,
)
from mcesid.gaussian.sample import Sample
from mcesid.gaussian.signals import Channels
from mcesid.gaussian.structure import Basis, as_mask
from mcesid.gaussian.system import System
from mcesid.logs.logs import Logs, moves_to_fit
from mcesid.optimise.report import Report

_ROUNDING = 1e-6  # of a moment, for each step, in working units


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
        self._mask = as_mask(structure, outputs, np.arange(size), size)
        self._moments = np.where(self._mask, moments, 0.0)
        require_finite(self._moments, "moments")
        self._mean = as_vector(np.ravel(initial_mean), outputs, "initial_mean")
        self._covariance = as_covariance(initial_covariance, outputs, "initial_covariance")
        self._lags = Lags(outputs, inputs, 1, 1, 0)
        self._units = _units(self._moments / self.horizon, self._mask, self._lags)
        working_moments = self._working(self._moments)
        if not np.allclose(working_moments, working_moments.T, atol=_ROUNDING * self.horizon):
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

        HighOrderArx episodes are cut into windows of the horizon. `notes` says what is left over.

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
        record = moves_to_fit(logs)
        sample = Sample.of(record, horizon, logging_policy, target)
        mean, covariance = sample.first_observations()
        problem = cls(
            sample.moments(),
            policy=sample.policy(),
            horizon=sample.horizon,
            initial_mean=mean,
            initial_covariance=covariance,
            structure=structure,
            epsilon=epsilon or 0.0,
        )
        problem._channels, problem.notes, problem._reading = (
            sample.channels,
            sample.notes,
            record.reading,
        )
        if sample.episodes <= (
            1 if epsilon is None else len(mean) * (epsilon == 0 and problem._mask.all())
        ):
            raise InputError(
                f"{sample.episodes} episodes of {sample.horizon:,} steps are too few for "
                f"{len(mean)} outputs. Give a shorter horizon, which cuts them into more, or an "
                "epsilon above 0, or use gaussian.fit."
            )
        if epsilon is None:
            to_working = problem._units.to_working(problem._lags.channel)
            problem.epsilon = sample.radius(
                to_working, Basis.of(problem._mask), confidence, whole_number(seed, "seed", 0)
            )
        return problem

    def __repr__(self) -> str:
        return (
            f"<gaussian.MaxEntProblem: {np.triu(self._mask).sum()} moments, {self.horizon:,} steps>"
        )

    def _working(self, moments: Floats) -> Floats:
        change = self._units.to_working(self._lags.channel)
        moments = moments.copy()
        moments[-1, -1] = moments[-1, -1] if self._mask[-1, -1] else self.horizon
        return change @ moments @ change.T

    def _dual(self) -> Dual:
        lags, basis = self._lags, Basis.of(self._mask)
        chain = chain_of_policy(lags, self._policy, self._units)
        # The start is like the arrival of a step before the first.
        change = self._units.to_working(lags.channel)[:, lags.regressors :]
        mean, spread = change @ np.append(self._mean, 1.0), change[:, :-1]
        first = chain.onward(np.outer(mean, mean) + spread @ self._covariance @ spread.T)
        return Dual(
            chain,
            basis,
            first,
            basis.coordinates(self._working(self._moments)),
            self.horizon,
            self.epsilon,
        )

    def _require_feasible(self, dual: Dual) -> None:
        gap, _ = dual.fixed_gap()
        if np.linalg.norm(gap) <= self.epsilon + _ROUNDING * self.horizon:
            return
        outputs = self._channels.outputs
        names = [*map(repr, self._channels.names), *(f"next {name!r}" for name in outputs), "1"]
        worst = int(np.abs(gap).argmax())
        raise InfeasibleError(
            "No system has these moments. The policy, the start and the horizon alone fix some, "
            f"and miss them by {np.linalg.norm(gap):.3g}, most of all "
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
        began, dual, units = time.perf_counter(), self._dual(), self._units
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
        covariances = np.array([stage.covariance for stage in stages])
        nats = np.linalg.slogdet(math.tau * math.e * covariances)[1].sum() / 2
        nats += self.horizon * np.log(units.scale[: self._lags.outputs]).sum()
        coefficients = units.restore(self._lags, np.array([stage.coefficients for stage in stages]))
        report = Report(
            method="maximum causal entropy, on policy",
            converged=solution.converged,
            reason=solution.reason,
            iterations=len(solution.trace) - 1,
            seconds=time.perf_counter() - began,
            trace=solution.trace,
            residuals=(max(float(np.linalg.norm(dual.gap(stages))) - self.epsilon, 0.0),),
            notes=self.notes,
        )
        system = System(
            self._lags, coefficients, units.restore_covariance(covariances), self.horizon
        )
        return GaussianModel(
            GaussianData(
                self._channels,
                system,
                self._mean,
                self._covariance,
                report,
                self._policy,
                entropy=float(nats) / math.log(2),
                reading=self._reading,
            )
        )


def _units(moments: Floats, mask: Bools, lags: Lags) -> Units:
    """From the moments of one step. Centring would change the mask unless all means are matched."""
    channels = lags.outputs + lags.inputs
    places = np.append(
        np.arange(channels, channels + lags.outputs), np.arange(lags.outputs, channels)
    )
    centre = moments[-1, places] * mask[-1, :-1][mask[:-1].any(axis=1)].all()
    return Units.from_spreads(centre, np.sqrt((moments.diagonal()[places] - centre**2).clip(min=0)))
