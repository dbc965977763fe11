"""A fitted linear system in the readings' units, and its predictions of logged rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mcesid.base.arrays import AnyArray, Bools, Floats, Ints, segment_ids, starts_of
from mcesid.base.checks import require_memory
from mcesid.base.errors import InputError
from mcesid.base.kernels import core, make_team
from mcesid.base.pickling import Fields
from mcesid.gaussian.design import Lags
from mcesid.gaussian.normal import log_densities
from mcesid.gaussian.realisation import Realisation
from mcesid.gaussian.signals import Signals

POLE_ROUNDING = 1e-7


@dataclass(frozen=True)
class Coefficients:
    """A number for each of a model's coefficients.

    Attributes:
        A: [na, outputs, outputs].
        B: [nb, outputs, inputs and disturbances], after one more matrix for any feedthrough.
        offset: [outputs].
    """

    A: Floats
    B: Floats
    offset: Floats

    @classmethod
    def unpacked(cls, packed: Floats, lags: Lags) -> "Coefficients":
        """From [outputs, regressors + 1]."""
        on_outputs = packed[:, : lags.output_regressors]
        on_inputs = packed[:, lags.output_regressors : -1]
        return cls(
            A=on_outputs.reshape(lags.outputs, lags.na, lags.outputs).swapaxes(0, 1),
            B=on_inputs.reshape(lags.outputs, lags.input_matrices, lags.inputs).swapaxes(0, 1),
            offset=packed[:, -1],
        )


@dataclass(frozen=True, eq=False)
class NoiseFilter:
    """Colours each output's noise: w[t] = Σ d[k] w[t-1-k] + e[t] + Σ m[k] e[t-1-k], for white e.

    The readings then no longer give the whole state, and a Kalman filter estimates it.
    """

    polynomials: Floats  # [stages, 2, outputs, order]: d and then m
    prior_mean: Floats  # of the noisy states, before any reading
    prior_covariance: Floats


class FilteredRows(NamedTuple):
    predictions: Floats  # [rows, outputs], one step ahead
    log_densities: Floats  # of each row's known outputs
    states: Floats  # at the rows that were asked for
    covariance: Floats  # of the noisy states, at the last rows


def poles_of(autoregression: Floats) -> AnyArray:
    """The poles of an autoregression [outputs, na * outputs], or [na] of one. Largest first."""
    size = autoregression.shape[-1]
    companion = np.vstack([autoregression, np.eye(size)])[:size]
    poles = np.linalg.eigvals(companion)
    return poles[np.argsort(-np.abs(poles), kind="stable")]


def autoregression_of(poles: AnyArray) -> Floats:
    """Of a single output."""
    return np.asarray(-np.poly(poles)[1:].real, dtype=np.float64)


def stabilised(autoregression: Floats) -> Floats:
    """Of one output. Its unstable poles are mirrored, which keeps the spectrum's shape."""
    poles = poles_of(autoregression)
    return autoregression_of(poles / np.maximum(np.abs(poles), 1) ** 2)


def inverse_filtered(columns: Floats, autoregression: Floats) -> Floats:
    """Each column through the same 1 / A(q), from rest."""
    is_used = np.ones(len(columns), dtype=bool)
    weights = autoregression[None]
    return np.hstack(
        [core.inverse_filtered(weights, column[:, None], is_used) for column in columns.T]
    )


def is_unstable(poles: AnyArray) -> bool:
    """Whether any pole lies outside the unit circle by more than rounding."""
    return bool(np.abs(poles).max(initial=0) > 1 + POLE_ROUNDING)


@dataclass(frozen=True, eq=False)
class System(Fields):
    """A linear model, with a stage for each step of its horizon.

    With no horizon it is stationary, and any further stages are other systems, drawn at random.
    """

    lags: Lags
    coefficients: Floats  # [stages, outputs, regressors + 1]
    covariances: Floats  # [stages, outputs, outputs], of the white noise
    horizon: int | None = None
    noise_filter: NoiseFilter | None = None

    @property
    def stages(self) -> int:
        return len(self.coefficients)

    def stage(self, step: int) -> int:
        return 0 if self.horizon is None else step

    def require_within_horizon(self, steps: int, subject: str) -> None:
        if self.horizon is not None and steps > self.horizon:
            raise InputError(
                f"{subject} takes {steps:,} steps, past this model's horizon of {self.horizon:,}. "
                "Solve the problem with a longer horizon, or use gaussian.fit for a stationary "
                "model."
            )

    @cached_property
    def poles(self) -> AnyArray:
        """A delay's poles at 0 are left out."""
        return poles_of(self.coefficients[0, :, : self.lags.output_regressors])

    @property
    def integrates(self) -> bool:
        return bool((np.abs(self.poles - 1) <= POLE_ROUNDING).any())

    @cached_property
    def realisation(self) -> Realisation:
        filters = np.zeros((len(self.coefficients), 2, self.lags.outputs, 0))
        if self.noise_filter is not None:
            filters = self.noise_filter.polynomials
        return Realisation(self.lags, self.coefficients, self.covariances, filters)

    def filtered(
        self, values: Floats, bounds: Ints, kept_rows: Ints, stage: int = 0
    ) -> FilteredRows:
        """The Kalman filter over [stretches, 2] of rows, whose first rows end the known lags."""
        realisation, noise_filter = self.realisation, self.noise_filter
        noisy = realisation.noisy_states
        prior = np.zeros(noisy), np.zeros((noisy, noisy))
        if noise_filter is not None:
            prior = noise_filter.prior_mean, noise_filter.prior_covariance
        states = realisation.states_at(values, bounds[:, 0], stage)
        kernel = realisation.kernel(np.s_[stage : stage + 1])
        return FilteredRows(*kernel.filter(values, bounds, states, *prior, kept_rows, make_team(1)))

    def origins(self, signals: Signals) -> Ints:
        """The rows at which the state can be told."""
        self.require_within_horizon(int(signals.lengths.max()) - 1, "The longest episode")
        memory = self.lags.memory
        if self.noise_filter is None:
            is_origin = signals.complete_run >= memory
        else:
            is_origin = signals.position >= memory - 1
            # The filter needs na readings of each output since the segment began.
            readings = np.cumsum(~np.isnan(signals.observations), axis=0)
            earlier_readings = np.vstack([np.zeros_like(readings[:1]), readings])
            before_segment = earlier_readings[starts_of(signals.lengths)[:-1]]
            readings -= before_segment.repeat(signals.lengths, axis=0)
            is_origin &= readings.min(axis=1) >= self.lags.na
        origins = np.flatnonzero(is_origin[:-1] & (signals.position[1:] > 0))
        if len(origins) == 0:
            raise self._too_short()
        return origins

    def _too_short(self) -> InputError:
        return InputError(
            f"The model looks back {self.lags.memory} samples, and no segment of the logs is "
            "longer. Give longer ones."
        )

    def filtered_logs(self, signals: Signals, kept_rows: Ints) -> FilteredRows:
        starts = starts_of(signals.lengths)
        bounds = np.column_stack([starts[:-1] + self.lags.memory - 1, starts[1:]])
        return self.filtered(signals.values, bounds[bounds[:, 0] < bounds[:, 1]], kept_rows)

    def _states(self, signals: Signals, origins: Ints) -> Floats:
        require_memory(
            24 * len(origins) * self.realisation.states,
            f"Predicting from {len(origins):,} rows",
            "Give fewer rows.",
        )
        if self.noise_filter is None:
            return self.realisation.states_at(signals.values, origins)
        return self.filtered_logs(signals, origins).states

    def _is_scored(self, signals: Signals, origins: Ints, steps: int) -> Bools:
        """Which rows have a prediction from so many rows before."""
        is_scored = np.zeros(len(signals.values), dtype=bool)
        is_scored[origins + steps] = True
        return is_scored & ~signals.is_imputed if self.lags.feedthrough else is_scored

    def _batches(self, signals: Signals) -> Iterator[tuple[int, Ints]]:
        """Batches of the rows whose lags are all known, each with its stage."""
        self.require_within_horizon(int(signals.lengths.max()) - 1, "The longest episode")
        rows = self.lags.rows(signals)
        if len(rows) == 0:
            raise self._too_short()
        for stage in range(self.stages):
            stage_rows = rows if self.horizon is None else rows[signals.position[rows] == stage]
            for batch in self.lags.batches(stage_rows):
                yield stage, batch

    def residuals(self, signals: Signals) -> Floats:
        """Each observation less its one-step prediction, or NaN if it has none."""
        if self.noise_filter is not None:
            origins = self.origins(signals)
            residuals = signals.observations - self.filtered_logs(signals, origins[:0]).predictions
            return np.where(self._is_scored(signals, origins, 1)[:, None], residuals, np.nan)
        residuals = np.full(signals.observations.shape, np.nan)
        values = np.ascontiguousarray(signals.values)
        for stage, rows in self._batches(signals):
            regressors, targets = np.hsplit(self.lags.gather(values, rows), [self.lags.regressors])
            weights = self.coefficients[stage, :, :-1]
            offset = self.coefficients[stage, :, -1]
            residuals[rows + 1] = targets - regressors @ weights.T - offset
        return residuals

    def losses(self, signals: Signals) -> Floats:
        """-log of the density of the transition that leaves each row; NaN where there is none."""
        if self.noise_filter is not None:
            origins = self.origins(signals)
            is_scored = self._is_scored(signals, origins, 1)
            is_scored &= ~np.isnan(signals.observations).all(axis=1)
            densities = self.filtered_logs(signals, origins[:0]).log_densities
            return np.roll(np.where(is_scored, -densities, np.nan), -1)
        residuals = self.residuals(signals)
        losses = np.full(len(signals.values), np.nan)
        for stage, rows in self._batches(signals):
            losses[rows] = -log_densities(residuals[rows + 1], self.covariances[stage])
        return losses

    def responses(self, signals: Signals, origins: Ints, ends: Ints) -> Floats:
        """To the inputs alone, after each origin. A later run overwrites an earlier one."""
        stages = np.zeros_like(origins) if self.horizon is None else signals.position[origins]
        return self.realisation.kernel(np.s_[:]).free_responses(
            signals.values,
            np.column_stack([origins, ends]),
            self._states(signals, origins),
            stages,
            make_team(1),
        )

    def free_run(self, signals: Signals) -> Floats:
        """The response to the logged actions alone. It is NaN until a segment's state is known."""
        origins = self.origins(signals)
        segments, firsts = np.unique(segment_ids(signals.lengths)[origins], return_index=True)
        return self.responses(signals, origins[firsts], starts_of(signals.lengths)[segments + 1])

    def k_step_errors(self, signals: Signals, steps: int) -> Floats:
        """Each observation less its prediction from `steps` rows before, given the actions.

        It is NaN where there is no prediction, and infinite where the prediction overflows.
        """
        errors = np.full(signals.observations.shape, np.nan)
        if signals.complete_run.max() < self.lags.memory and self.noise_filter is None:
            return errors
        if signals.lengths.max() < self.lags.memory + steps:
            return errors
        origins = self.origins(signals)[::-1]  # so that the longest prediction of a row stands
        origins = origins[signals.position.take(origins + steps, mode="wrap") >= steps]
        origins = origins[origins + steps < len(errors)]
        is_scored = self._is_scored(signals, origins, steps)
        predictions = self.responses(signals, origins, origins + steps + 1)[is_scored]
        predictions[np.isnan(predictions)] = np.inf
        errors[is_scored] = signals.observations[is_scored] - predictions
        return errors
