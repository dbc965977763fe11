"""The public Gaussian model."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mcesid.base.arrays import AnyArray, Floats, read_only, segment_ids
from mcesid.base.checks import LONGEST_HORIZON, whole_number
from mcesid.base.errors import InputError, holding_warnings, warn
from mcesid.base.progress import ProgressCallback, blas_held_to
from mcesid.evaluation.diagnosis import Diagnosis
from mcesid.evaluation.model import ChannelValues, Model
from mcesid.formats.common import Document
from mcesid.gaussian import responses
from mcesid.gaussian.charts import GaussianCharts
from mcesid.gaussian.diagnostics import Diagnostics, diagnose, percent_fit
from mcesid.gaussian.estimates import GaussianEstimates
from mcesid.gaussian.export import control_system
from mcesid.gaussian.forecast import GaussianForecast
from mcesid.gaussian.loop import simulate
from mcesid.gaussian.model_data import GaussianData
from mcesid.gaussian.policy import LinearPolicy
from mcesid.gaussian.process_model import ProcessModel, chosen_channel
from mcesid.gaussian.responses import Band
from mcesid.gaussian.signals import Signals
from mcesid.gaussian.spikes import spike_table
from mcesid.gaussian.statements import loop_setups
from mcesid.gaussian.storage import read_gaussian, write_gaussian
from mcesid.gaussian.summary import (
    facts_of,
    frequency_table,
    gain_table,
    residual_diagnosis,
    step_table,
    tables_of,
)
from mcesid.gaussian.system import Coefficients, is_unstable
from mcesid.logs.episodes import Episodes
from mcesid.logs.logs import Logs, episodes_of
from mcesid.reports.sections import Section
from mcesid.specs.question import Question
from mcesid.specs.tables import LOGGED

if TYPE_CHECKING:
    import control  # type: ignore[import-untyped]


class GaussianModel(Model[GaussianData, GaussianForecast]):
    """A linear model: o[t+1] = Σ A[j] o[t-j] + Σ B[j] a[t-delay-j] + offset + noise.

    The noise is white, as in an ARX model, unless there is a `noise_filter`.

    A model solved from a `MaxEntProblem` varies with time: its matrices are those of step 0, and
    `at_step` gives the others.
    """

    family = "gaussian"
    _scores_empty_cells = True
    _forecast_type = GaussianForecast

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
        """Of the noise before any filter, and so of one-step errors: [outputs, outputs]."""
        return read_only(self._data.system.covariances[0])

    @property
    def noise_filter(self) -> tuple[Floats, Floats] | None:
        """Its numerator and denominator, each [outputs, powers of 1/z]. None for white noise."""
        noise_filter = self._data.system.noise_filter
        if noise_filter is None:
            return None
        autoregression, moving_average = noise_filter.polynomials[0]
        return np.insert(moving_average, 0, 1.0, axis=1), np.insert(-autoregression, 0, 1.0, axis=1)

    @property
    def period(self) -> float | None:
        """The sampling period: in seconds for times, else in the steps' units. None if unknown."""
        return None if self._data.period is None else self._data.period.length

    @property
    def spikes(self) -> pd.DataFrame:
        """The `row`, `channel` and `reading` of each cell that the fit took as empty.

        The rows are those of `logs.to_frame()`, counted from 0.
        """
        return spike_table([], [], []) if self._data.spikes is None else self._data.spikes.copy()

    @property
    def standard_errors(self) -> Coefficients | None:
        """With fields A, B and offset; infinite where not identified. None for a program."""
        errors = self._data.standard_errors
        if errors is None:
            return None
        return Coefficients.unpacked(read_only(errors), self._data.system.lags)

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
        covariance = data.uncertainty.covariance()
        unidentified = np.flatnonzero(np.isinf(data.standard_errors))
        covariance[unidentified, unidentified] = np.inf
        return covariance

    @property
    def dc_gain(self) -> Band:
        """The settled change in each output for a unit of each input: `value`, `lower`, `upper`."""
        if is_unstable(self.poles):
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

    def process_model(
        self, output: str | None = None, input: str | None = None, order: int | None = None
    ) -> ProcessModel:
        """The gain, time constants and dead time that tuning rules take, with intervals.

        Args:
            output: Its name, if there are several.
            input: The name of an input or a disturbance, if there are several.
            order: 1 or 2. By default it is 2 only where that follows the model far better.
        """
        channels = self._data.channels
        if not channels.exogenous or self.horizon is not None:
            raise InputError("Only a stationary model with inputs has a process model. Fit one.")
        if input is None and len(channels.inputs) == 1:
            input = channels.inputs[0]
        return ProcessModel(
            self._data,
            chosen_channel(output, channels.outputs, "output"),
            chosen_channel(input, channels.exogenous, "input"),
            None if order is None else whole_number(order, "order", 1, 2),
        )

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
        """As given, or else the regression of the logged actions on their own rows' outputs."""
        return self._data.policy

    def at_step(self, step: int) -> "GaussianModel":
        """The stationary model that repeats one step of this one.

        Args:
            step: Counted from 0.
        """
        system = self._data.system
        system.require_within_horizon(whole_number(step, "step", 0) + 1, "That")
        stages = [system.stage(step)]
        held = replace(
            system,
            coefficients=system.coefficients[stages],
            covariances=system.covariances[stages],
            horizon=None,
        )
        return GaussianModel(replace(self._data, system=held, entropy=None))

    def state(
        self, past_observations: ChannelValues, past_actions: ChannelValues | None = None
    ) -> Floats:
        """The state of `to_control`.

        Args:
            past_observations: Oldest first, up to the present.
            past_actions: Those before the present. If there is one for each observation, the last
                is the present one, which counts only with feedthrough.
        """
        actions = self._data.earlier_actions(past_observations, past_actions)
        rows = self._data.history(past_observations, actions).mean
        realisation = self._data.system.realisation
        return realisation.states_at(rows, np.array([len(rows) - 1]))[0, realisation.lag_entries]

    def predict(
        self, past_observations: ChannelValues, past_actions: ChannelValues | None = None
    ) -> Floats:
        """The mean of the next observation.

        Args:
            past_observations: Oldest first, up to the present.
            past_actions: The same. With feedthrough, one for each observation and then the next.
        """
        return self._data.predict(past_observations, past_actions)

    def free_run(self, logs: Logs) -> Floats:
        """[rows of logs.to_frame(), outputs]: the response to the logged actions alone.

        Each run starts from as many of its own observations as the lags need. With feedthrough,
        a last row that has no action takes the one before.

        Args:
            logs: The logs whose inputs and disturbances drive the model.
        """
        signals = self._signals(logs)
        responses = self._data.system.free_run(signals)
        is_run = pd.Series(~np.isnan(responses[:, 0]))
        has_begun = is_run.groupby(segment_ids(signals.lengths)).cummax().to_numpy()
        return np.where(has_begun[:, None], responses, signals.observations)[signals.logged_rows]

    def residuals(self, logs: Logs) -> Floats:
        """The one-step errors, a row for each of `logs`. NaN where the lags are not known.

        Args:
            logs: The logs to predict.
        """
        signals = self._signals(logs)
        return self._data.system.residuals(signals)[signals.logged_rows]

    def to_control(self, dt: float | bool | None = None) -> "control.StateSpace":
        """The model for python-control, in discrete time.

        Its inputs are the model's, then any disturbances, and then one named "one" for any offset,
        which is to be held at 1. Its state is the recent observations and then the recent inputs,
        newest first.

        Args:
            dt: The sampling period, or True to leave it unstated. By default it is the `period`.
        """
        return control_system(self._data, dt)

    # The hooks of the base class.

    def _signals(self, logs: Logs) -> Signals:
        return self._data.signals_of(episodes_of(logs))

    def _signals_if_any(self, logs: Logs | None) -> Signals | None:
        logs = self._logs_or_remembered(logs)
        return None if logs is None else self._signals(logs)

    def _other_signals(self, logs: Logs | None) -> Signals | None:
        """None for the training logs, whose range and diagnostics the fit has kept."""
        return None if logs is None or logs is self._logs else self._signals(logs)

    def _diagnostics(self, logs: Logs | None) -> Diagnostics:
        signals = self._other_signals(logs)
        if signals is not None:
            return diagnose(self._data.system, signals)
        if self._data.diagnostics is None:
            raise InputError("This model was not fitted to logs. Give some to diagnose it on.")
        return self._data.diagnostics

    def _log_probabilities(self, logs: Logs, threads: int | None) -> tuple[Floats, Floats]:
        signals = self._signals(logs)
        with blas_held_to(threads or 1):
            losses = self._data.system.losses(signals)
        is_scored = ~np.isnan(losses)
        return -losses[is_scored], signals.weight[is_scored] / signals.weight[is_scored].sum()

    def _rollout(
        self, question: Question, episodes: int, on_progress: ProgressCallback
    ) -> Episodes:
        (rollout,) = loop_setups(self._data, question)
        signals = simulate(self._data, rollout, episodes, question.seed % 2**64)
        return replace(signals.as_episodes(), period=self._data.period)

    def _evaluate(
        self, question: Question, logs: Logs | None, on_progress: ProgressCallback
    ) -> GaussianEstimates:
        signals = self._other_signals(logs)
        levels = self._data.levels if signals is None else signals.levels()
        return GaussianEstimates(self._data, question, levels)

    def _diagnose(self, logs: Logs | None, steps: int | None, threads: int | None) -> Diagnosis:
        table = self._diagnostics(logs).table(self._data.channels.outputs)
        if steps is not None:
            if logs is None:
                raise InputError(
                    "A model's file does not hold its logs. Give logs along with steps."
                )
            signals = self._signals(logs)
            ahead = whole_number(steps, "steps", 1, LONGEST_HORIZON)
            errors = self._data.system.k_step_errors(signals, ahead)
            table.insert(1, "k_step_fit", percent_fit(errors, signals.observations))
        return residual_diagnosis(table)

    def _response_table(self, steps: int | None, frequencies: Any) -> pd.DataFrame:
        if not self._data.channels.exogenous:
            return super()._response_table(steps, frequencies)
        if frequencies is not None:
            return frequency_table(self._data, self.frequency_response(frequencies), frequencies)
        if steps is not None:
            return step_table(self._data, self.step_response(steps))
        return gain_table(self._data, self.dc_gain)

    def _process_sections(self, names: Sequence[str], order: int | None) -> list[Section]:
        outputs = [name for name in names if name in self.outputs]
        sources = [name for name in names if name not in self.outputs]
        if max(len(outputs), len(sources)) > 1:
            raise InputError("A process model has one output and one input. Name one of each.")
        output, source = (chosen[0] if chosen else None for chosen in (outputs, sources))
        return self.process_model(output, source, order)._sections()

    def _fields(self) -> dict[str, Any]:
        structure = "period", "lags", "delay", "feedthrough", "spikes"
        parameters = "A", "B", "offset", "covariance", "noise_filter"
        fields = {name: getattr(self, name) for name in (*structure, *parameters)}
        if self._data.diagnostics is not None:
            fields["fit"] = self.diagnose().table.reset_index()
        return fields

    def _description(self) -> Section:
        return Section(
            facts=facts_of(self._data), blocks=tables_of(self._data), fields=self._fields
        )

    def _charts(self) -> GaussianCharts:
        return GaussianCharts(self._data, self._signals_if_any, self._diagnostics)

    @property
    def _has_choice(self) -> bool:
        return bool(self.inputs)

    def _document(self) -> tuple[Document, list[str]]:
        return write_gaussian(self._data), ["start"]

    @classmethod
    def _from_document(cls, document: Document) -> Self:
        return cls(read_gaussian(document))

    @holding_warnings()
    def _exercise(self) -> None:
        horizon = self._data.system.lags.memory
        self.log_loss(self.simulate(LOGGED, horizon=horizon, episodes=1, progress=False))
