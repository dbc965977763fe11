"""The public Gaussian model."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mcesid.api.logs import Logs, episodes_of
from mcesid.api.saved import SavedModel
from mcesid.base.arrays import AnyArray, Floats, read_only
from mcesid.base.checks import LONGEST_HORIZON, number_in, whole_number
from mcesid.base.errors import InputError, warn
from mcesid.base.extras import require
from mcesid.base.progress import blas_held_to
from mcesid.gaussian import responses
from mcesid.gaussian.controllers import PID, DiscreteSystem
from mcesid.gaussian.diagnostics import Diagnostics, diagnose, fit_of
from mcesid.gaussian.forecast import Cost, Forecast, forecast
from mcesid.gaussian.loop import simulate
from mcesid.gaussian.model_data import GaussianData
from mcesid.gaussian.policy import LinearPolicy
from mcesid.gaussian.responses import Band
from mcesid.gaussian.rollout import rollout_of
from mcesid.gaussian.signals import Signals
from mcesid.gaussian.summary import summarise
from mcesid.gaussian.system import Coefficients, grows
from mcesid.optimise.report import Report

if TYPE_CHECKING:
    import control  # type: ignore[import-untyped]

_SIMULATION_STEPS = 50
_FORECAST_STEPS = 120

Values = ArrayLike | Mapping[str, ArrayLike] | pd.DataFrame  # by position, or by channel name
Initial = Values | tuple[Values, Values | None] | None
Policy = LinearPolicy | PID | Values | DiscreteSystem | None


class GaussianModel(SavedModel):
    """o[t+1] = Σ A[j] o[t-j] + Σ B[j] a[t-delay-j] + offset + noise. Immutable.

    A model solved from a `MaxEntProblem` varies with time: its matrices are those of step 0, and
    `at_step` gives the others.
    """

    __slots__ = ()
    _data: GaussianData

    def __init__(self, data: GaussianData) -> None:
        self._data = data

    def __repr__(self) -> str:
        sizes = f"{len(self.outputs)} outputs, {len(self.inputs)} inputs, lags {self.lags}"
        return f"<GaussianModel: {sizes}, {self.report.method}>"

    @property
    def _coefficients(self) -> Coefficients:
        system = self._data.system
        return Coefficients.unpacked(read_only(system.coefficients[0]), system.lags)

    @property
    def A(self) -> Floats:
        """The coefficients of past outputs, [na, outputs, outputs]."""
        return self._coefficients.A

    @property
    def B(self) -> Floats:
        """[nb, outputs, inputs and disturbances]. With feedthrough, its matrix comes first."""
        return self._coefficients.B

    @property
    def offset(self) -> Floats:
        """The constant term, [outputs]."""
        return self._coefficients.offset

    @property
    def covariance(self) -> Floats:
        """Of the noise, [outputs, outputs]."""
        return read_only(self._data.system.covariances[0])

    @property
    def standard_errors(self) -> Coefficients | None:
        """With fields A, B and offset; infinite where not identified. None for a program."""
        errors = self._data.standard_errors
        return (
            None
            if errors is None
            else Coefficients.unpacked(read_only(errors), self._data.system.lags)
        )

    @property
    def outputs(self) -> list[str]:
        """The observation's channels."""
        return list(self._data.channels.outputs)

    @property
    def inputs(self) -> list[str]:
        """The action's channels."""
        return list(self._data.channels.inputs)

    @property
    def lags(self) -> tuple[int, int]:
        """(na, nb): the past outputs and the past inputs used."""
        return self._data.system.lags.na, self._data.system.lags.nb

    @property
    def delay(self) -> int | tuple[int, ...]:
        """The steps before an input acts; one for each input and disturbance if they differ."""
        return self._data.system.lags.delay

    @property
    def feedthrough(self) -> bool:
        """Whether a row's input reaches the same row's output."""
        return self._data.system.lags.feedthrough

    @property
    def disturbances(self) -> list[str]:
        """The measured disturbances. They follow the inputs in B, responses and past actions."""
        return list(self._data.channels.disturbances)

    @property
    def parameter_covariance(self) -> Floats | None:
        """Of `np.column_stack([*A, *B, offset]).ravel()`; None for a program or a 0.1.0 file."""
        data = self._data
        if data.uncertainty is None or data.standard_errors is None:
            return None
        covariance, hidden = (
            data.uncertainty.covariance(),
            np.flatnonzero(np.isinf(data.standard_errors)),
        )
        covariance[hidden, hidden] = np.inf
        return covariance

    @property
    def dc_gain(self) -> Band:
        """The settled change in each output for a unit of each input: `value`, `lower`, `upper`."""
        if grows(self.poles):
            warn("The model is unstable, so it never settles at its gain. Use step_response.")
        return responses.dc_gain(self._data)

    def step_response(self, steps: int) -> Band:
        """After a unit step at row 0: `value`, `lower`, `upper` [steps, outputs, inputs].

        Args:
            steps: The number of rows.
        """
        return responses.step_response(self._data, steps)

    def frequency_response(self, frequencies: ArrayLike) -> Band:
        """A complex `value` [frequencies, outputs, inputs]; `lower` and `upper` bound its size.

        Args:
            frequencies: In radians a sample, up to pi.
        """
        return responses.frequency_response(self._data, frequencies)

    @property
    def poles(self) -> AnyArray:
        """The roots of the autoregression, largest first."""
        return read_only(self._data.system.poles)

    @property
    def horizon(self) -> int | None:
        """The steps that the model covers; None if it is stationary."""
        return self._data.system.horizon

    @property
    def entropy(self) -> float | None:
        """A program's causal entropy under its policy, in bits an episode."""
        return self._data.entropy

    @property
    def logging_policy(self) -> LinearPolicy:
        """As given, or else the regression of the logged actions on their observations."""
        return self._data.policy

    @property
    def report(self) -> Report:
        """How the fit went."""
        return self._data.report

    def summary(self) -> str:
        """The lags, poles, gains, fits and advice, as text."""
        return summarise(self._data)

    def at_step(self, step: int) -> "GaussianModel":
        """The stationary model that repeats one step of this one.

        Args:
            step: Counted from 0.
        """
        system = self._data.system
        system.require_within_horizon(whole_number(step, "step", 0) + 1, "That")
        own = [system.stage(step)]
        held = replace(
            system,
            coefficients=system.coefficients[own],
            covariances=system.covariances[own],
            horizon=None,
        )
        return GaussianModel(replace(self._data, system=held, entropy=None))

    def state(self, past_observations: Values, past_actions: Values | None = None) -> Floats:
        """The state of `to_control`.

        Args:
            past_observations: Oldest first, up to the present.
            past_actions: Those before the present. With feedthrough, one for each observation.
        """
        return self._data.state(past_observations, past_actions)

    def predict(self, past_observations: Values, past_actions: Values | None = None) -> Floats:
        """The mean of the next observation.

        Args:
            past_observations: Oldest first, up to the present.
            past_actions: The same. With feedthrough, one for each observation and then the next.
        """
        return self._data.predict(past_observations, past_actions)

    def _signals(self, logs: Logs) -> Signals:
        return Signals.of(episodes_of(logs)).in_channels(self._data.channels)

    def log_loss(self, logs: Logs, *, threads: int | None = None) -> float:
        """The mean of -log2 of the density, over the transitions that have all their lags.

        Args:
            logs: The logs to score.
            threads: For the linear algebra; 1 by default.
        """
        signals = self._signals(logs)
        with blas_held_to(threads or 1):
            losses = self._data.system.losses(signals)
        is_scored = ~np.isnan(losses)
        return float(np.average(losses[is_scored], weights=signals.weight[is_scored])) / math.log(2)

    def free_run(self, logs: Logs) -> Floats:
        """[rows of logs.to_frame(), outputs]: the response to the logged actions alone.

        Each run starts from as many of its own observations as the lags need. With feedthrough,
        a last row that has no action takes the one before.

        Args:
            logs: The logs whose inputs and disturbances drive the model.
        """
        return self._data.system.free_run(self._signals(logs))

    def residuals(self, logs: Logs) -> Floats:
        """The one-step errors, a row for each of `logs`. NaN where the lags are not known.

        Args:
            logs: The logs to predict.
        """
        return self._data.system.errors(self._signals(logs))

    def _diagnostics(self, logs: Logs | None) -> Diagnostics:
        found = (
            self._data.diagnostics
            if logs is None
            else diagnose(self._data.system, self._signals(logs))
        )
        if found is None:
            raise InputError("This model was not fitted to logs. Give some to diagnose it on.")
        return found

    def diagnose(self, logs: Logs | None = None, *, steps: int | None = None) -> pd.DataFrame:
        """Fits and residual tests, with a row for each output.

        A fit is 100 (1 - |error| / |o - mean|) percent. `one_step_fit` predicts each row from the
        measured rows before it, `free_run_fit` from the inputs alone, and `no_change_fit` repeats
        the row before. `whiteness_p` is Ljung and Box's test of the residuals at 20 lags.
        `input_correlation_p` tests them against the same row's inputs and 20 earlier ones.

        Args:
            logs: By default, the training logs.
            steps: Adds `k_step_fit`, of predictions this many steps ahead. It needs `logs`.
        """
        table = self._diagnostics(logs).table(self._data.channels.outputs)
        if steps is not None:
            if logs is None:
                raise InputError("A model does not keep its logs. Give logs along with steps.")
            signals, ahead = self._signals(logs), whole_number(steps, "steps", 1, LONGEST_HORIZON)
            misses = self._data.system.errors_ahead(signals, ahead)
            table.insert(1, "k_step_fit", fit_of(misses, signals.observations))
        return table

    def simulate(
        self,
        policy: Policy = None,
        *,
        horizon: int | None = None,
        episodes: int = 100,
        initial: Initial = None,
        seed: int = 0,
        reference: Values = 0.0,
        disturbance: Values | None = None,
        limits: tuple[Values, Values] | None = None,
    ) -> Logs:
        """Sampled episodes.

        Args:
            policy: As in `what_if`.
            horizon: The steps of each episode; by default a given series' length, or 50.
            episodes: How many to sample.
            initial: As in `what_if`.
            seed: For the noise.
            reference: As in `what_if`.
            disturbance: As in `what_if`.
            limits: As in `what_if`.
        """
        rollout = rollout_of(
            self._data, policy, horizon, _SIMULATION_STEPS, initial, reference, disturbance, limits
        )
        episodes, seed = whole_number(episodes, "episodes"), whole_number(seed, "seed", 0)
        return Logs(simulate(self._data, rollout, episodes, seed).as_episodes())

    def what_if(
        self,
        policy: Policy = None,
        *,
        horizon: int | None = None,
        initial: Initial = None,
        observation_cost: Values = 1.0,
        action_cost: Values = 0.0,
        reference: Values = 0.0,
        discount: float = 1.0,
        baseline: Policy = None,
        disturbance: Values | None = None,
        limits: tuple[Values, Values] | None = None,
        logs: Logs | None = None,
        seed: int = 0,
    ) -> Forecast:
        """Means, covariances and the expected cost: exact, or simulated if there are limits.

        Step t costs e'Qe + a[t]'R a[t], with e = o[t+1] - reference[t+1].

        Args:
            policy: Inputs [steps, inputs], "logged", a `LinearPolicy`, a `PID`, or a discrete
                python-control system driven by reference - o. The last two start with an empty
                memory, and add to the input that was in force before the start.
            horizon: The steps; by default the length of the shortest given series, or 120.
            initial: An observation at which the system rests, under the constant input that holds
                it there and the disturbances' first values. Or (past_observations, past_actions),
                as for `state`. By default runs start as the logged ones did.
            observation_cost: Q, as a matrix, its diagonal or one number.
            action_cost: R, likewise.
            reference: A constant, or a trajectory [steps, outputs] whose row t is for o[t].
            discount: The weight of each step's cost beside the one before.
            baseline: Another policy, run from the same start, for `difference`.
            disturbance: The measured disturbances, constant or [steps, disturbances]; by default
                their logged means. In a mapping, an input's name gives a load added to that input.
            limits: (low, high) for the actions, each one number or one for each input. The
                forecast is then the average of 4,000 simulated runs. Only a `PID` stops winding up.
            logs: Logs whose range the forecast is checked against; by default the training logs.
            seed: For the intervals, and for the simulation under limits.
        """
        data, setting = self._data, (initial, reference, disturbance, limits)
        cost = Cost.of(data.channels, observation_cost, action_cost, discount)
        rollouts = [rollout_of(data, policy, horizon, _FORECAST_STEPS, *setting)]
        if baseline is not None:
            rollouts.append(rollout_of(data, baseline, rollouts[0].steps, 0, *setting))
        levels = data.levels if logs is None else self._signals(logs).levels()
        return forecast(data, rollouts, cost, levels, whole_number(seed, "seed", 0))

    def to_control(self, dt: float | bool = True) -> "control.StateSpace":
        """The model for python-control, in discrete time.

        Its inputs are the model's, then any disturbances, and then one named "one" for any offset,
        which is to be held at 1. Its state is the recent observations and then the recent inputs,
        newest first.

        Args:
            dt: The sampling period, or True if it is unknown.
        """
        if self.horizon is not None:
            raise InputError(
                "This model varies with time. Export one step of it: at_step(0).to_control()."
            )
        dt = True if isinstance(dt, bool | np.bool_) and dt else number_in(dt, "dt", 0)
        if dt == 0:
            raise InputError(
                "dt=0 would mean continuous time. Give the sampling period, or True if it is "
                "unknown."
            )
        form, outputs = self._data.system.state_space(), len(self.outputs)
        has_offset = bool(form.offset.any()) or not form.drive.size
        drive = np.column_stack([form.drive, form.offset]) if has_offset else form.drive
        # python-control reserves the full stop, and needs distinct names.
        names = [
            [name.replace(".", "_") for name in own]
            for own in (self.inputs + self.disturbances + ["one"] * has_offset, self.outputs)
        ]
        labels = {
            role: own
            for role, own in zip(("inputs", "outputs"), names, strict=True)
            if len(set(own)) == len(own)
        }
        return require("control", "control").ss(
            form.transition,
            drive,
            np.eye(outputs, len(drive)),
            np.pad(form.direct, [(0, 0), (0, int(has_offset))]),
            dt,
            **labels,
        )
