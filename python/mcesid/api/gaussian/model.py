"""The public Gaussian model."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mcesid.api.logs import Logs, episodes_of
from mcesid.api.saved import SavedModel
from mcesid.base.arrays import AnyArray, Floats, read_only
from mcesid.base.checks import number_in, whole_number
from mcesid.base.errors import InputError, warn
from mcesid.base.extras import require
from mcesid.base.progress import blas_held_to
from mcesid.gaussian.diagnostics import Diagnostics, diagnose
from mcesid.gaussian.forecast import Cost, Forecast, forecast, simulate
from mcesid.gaussian.model_data import GaussianData, as_series
from mcesid.gaussian.policy import LinearPolicy, as_square, as_vector
from mcesid.gaussian.signals import Signals
from mcesid.gaussian.summary import poles, summarise
from mcesid.gaussian.system import Coefficients
from mcesid.optimise.report import Report
from mcesid.specs.channels import in_channel_order

_SIMULATION_STEPS = 50
_FORECAST_STEPS = 120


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
        """[na, outputs, outputs]."""
        return self._coefficients.A

    @property
    def B(self) -> Floats:
        """[nb, outputs, inputs]."""
        return self._coefficients.B

    @property
    def offset(self) -> Floats:
        return self._coefficients.offset

    @property
    def covariance(self) -> Floats:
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
        return list(self._data.channels.outputs)

    @property
    def inputs(self) -> list[str]:
        return list(self._data.channels.inputs)

    @property
    def lags(self) -> tuple[int, int]:
        return self._data.system.lags.na, self._data.system.lags.nb

    @property
    def delay(self) -> int:
        return self._data.system.lags.delay

    @property
    def poles(self) -> AnyArray:
        """The roots of the autoregression, largest first."""
        return poles(self._data)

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
        return self._data.report

    def summary(self) -> str:
        return summarise(self._data)

    def at_step(self, step: int) -> "GaussianModel":
        """The stationary model that repeats one step of this one."""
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

    def state(self, past_observations: Any, past_actions: Any = None) -> Floats:
        """The state of `to_control`, from observations up to now and the actions before now."""
        return self._data.state(past_observations, past_actions)

    def predict(self, past_observations: Any, past_actions: Any = None) -> Floats:
        """The mean of the next observation. Both series run oldest first, up to the present."""
        lags, form = self._data.system.lags, self._data.system.state_space()
        actions = (
            as_series(past_actions, self.inputs, "past_actions")
            if lags.past_actions
            else np.zeros((1, lags.inputs))
        )
        if len(actions) < lags.past_actions:
            raise InputError(
                f"The model needs the last {lags.past_actions} actions, not {len(actions)}. Give "
                "more, oldest first."
            )
        state = self.state(past_observations, actions[:-1])
        return (form.transition @ state + form.drive @ actions[-1] + form.offset)[: lags.outputs]

    def _signals(self, logs: Logs) -> Signals:
        return Signals.of(episodes_of(logs)).in_channels(self._data.channels)

    def log_loss(self, logs: Logs, *, threads: int | None = None) -> float:
        """The mean of -log2 of the density, over the transitions that have all their lags."""
        signals = self._signals(logs)
        with blas_held_to(threads or 1):
            losses = self._data.system.losses(signals)
        is_scored = ~np.isnan(losses)
        return float(np.average(losses[is_scored], weights=signals.weight[is_scored])) / math.log(2)

    def free_run(self, logs: Logs) -> Floats:
        """[rows of logs.to_frame(), outputs]: the response to the logged actions alone.

        Each run starts from as many of its own observations as the lags need.
        """
        return self._data.system.free_run(self._signals(logs))

    def residuals(self, logs: Logs) -> Floats:
        """The one-step errors, in the same rows. NaN where the lags are not yet known."""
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

    def diagnose(self, logs: Logs | None = None) -> pd.DataFrame:
        """Fit and residual tests for each output, by default on the training logs."""
        return self._diagnostics(logs).table(self._data.channels.outputs)

    def simulate(
        self,
        policy: Any = None,
        *,
        horizon: int | None = None,
        episodes: int = 100,
        initial: Any = None,
        seed: int = 0,
    ) -> Logs:
        """Sampled episodes. `policy` and `initial` are as in `what_if`."""
        rollout = self._data.rollout(policy, horizon, initial, _SIMULATION_STEPS)
        episodes, seed = whole_number(episodes, "episodes"), whole_number(seed, "seed", 0)
        return Logs(simulate(self._data, rollout, episodes, seed).as_episodes())

    def what_if(
        self,
        policy: Any = None,
        *,
        horizon: int | None = None,
        initial: Any = None,
        observation_cost: Any = 1.0,
        action_cost: Any = 0.0,
        reference: Any = 0.0,
        discount: float = 1.0,
        baseline: Any = None,
    ) -> Forecast:
        """Exact means and covariances under a LinearPolicy, inputs [steps, inputs] or "logged".

        Step t costs e'Qe + a[t]'R a[t], with e = o[t+1] - reference. `initial` is an observation
        at which the system rests, or (past_observations, past_actions); by default, the logs' own.
        """
        data, lags = self._data, self._data.system.lags
        cost = Cost(
            as_square(
                in_channel_order(observation_cost, self.outputs, "observation_cost"),
                lags.outputs,
                "observation_cost",
            ),
            as_square(
                in_channel_order(action_cost, self.inputs, "action_cost"),
                lags.inputs,
                "action_cost",
            ),
            as_vector(
                in_channel_order(reference, self.outputs, "reference"), lags.outputs, "reference"
            ),
            number_in(discount, "discount", 0, 1),
        )
        rollout = data.rollout(policy, horizon, initial, _FORECAST_STEPS)
        if data.standard_errors is not None and np.isinf(data.standard_errors).any():
            warn(
                "The forecast may rest on coefficients that the logs do not identify. "
                f"{data.report.notes[0]}"
            )
        result = forecast(data, rollout, cost)
        if baseline is None:
            return result
        other = forecast(data, data.rollout(baseline, len(rollout.offsets), initial, 0), cost)
        return replace(result, difference=result.value - other.value)

    def to_control(self, dt: float | bool = True) -> Any:
        """A discrete-time `control.StateSpace`. An offset becomes a last input, to be held at 1."""
        if self.horizon is not None:
            raise InputError(
                "This model varies with time. Export one step of it: at_step(0).to_control()."
            )
        if dt is not True and number_in(dt, "dt", 0) == 0:
            raise InputError(
                "dt=0 would mean continuous time. Give the sampling period, or True if it is "
                "unknown."
            )
        form, outputs = self._data.system.state_space(), len(self.outputs)
        has_offset = bool(form.offset.any()) or not self.inputs
        drive = np.column_stack([form.drive, form.offset]) if has_offset else form.drive
        # python-control reserves the full stop, and needs distinct names.
        names = [
            [name.replace(".", "_") for name in own]
            for own in (self.inputs + ["one"] * has_offset, self.outputs)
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
            np.zeros((outputs, drive.shape[1])),
            dt,
            **labels,
        )
