"""A fitted ARX system in the readings' units: its predictions and its state-space form."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg.blas import dtbsv

from mcesid.base.arrays import AnyArray, Bools, Floats, Ints
from mcesid.base.checks import require_memory
from mcesid.base.errors import InputError
from mcesid.base.pickling import Fields
from mcesid.gaussian.design import Lags
from mcesid.gaussian.normal import log_densities
from mcesid.gaussian.signals import Signals

_BAND_ENTRIES = 1 << 18  # of a banded matrix that are held at a time
_POLE_ROUNDING = 1e-7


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


@dataclass(frozen=True)
class StateSpace:
    """x' = transition @ x + input_matrix @ a + offset, plus noise in the first entries of x.

    The observation is those entries plus direct @ a.
    """

    transition: Floats
    input_matrix: Floats
    offset: Floats
    direct: Floats


def state_layout(lags: Lags) -> tuple[Ints, Ints]:
    """The channel and age of each entry of the state: observations, then past actions.

    Both are newest first. The present observation is held less any feedthrough.
    """
    state = Lags(
        lags.outputs, lags.inputs, na=max(lags.na, 1), nb=max(lags.past_actions - 1, 0), delay=1
    )
    return state.regressor_channel, state.age[: state.regressors]


def state_terms(lags: Lags) -> list[tuple[int, int]]:
    """`state_layout` as a list of pairs."""
    return list(zip(*state_layout(lags), strict=True))


@dataclass(frozen=True)
class Plant:
    """A step of a system, for columns of states. The arrays may have a leading axis of draws."""

    weights: Floats  # [outputs, state + inputs]: of the state and the present exogenous inputs
    direct: Floats  # [outputs, inputs]: the feedthrough
    offset: Floats  # [outputs, 1]
    shifted_from: Ints  # where in [state, inputs] each older entry of the next state comes from

    @classmethod
    def of(cls, lags: Lags, coefficients: Floats) -> "Plant":
        state = state_terms(lags)
        input_channels = range(lags.outputs, lags.outputs + lags.inputs)
        present_inputs = [(channel, 0) for channel in input_channels]
        next_inputs = [(channel, -1) for channel in input_channels]
        index_of = {term: index for index, term in enumerate(state + present_inputs + next_inputs)}

        # A delay leaves some of these terms without a coefficient.
        dense = np.zeros((*coefficients.shape[:-1], len(index_of)))
        dense[..., [index_of[term] for term in lags.terms]] = coefficients[..., :-1]
        weights, direct = np.split(dense, [len(state) + lags.inputs], axis=-1)
        shifted_from = [index_of[channel, age - 1] for channel, age in state[lags.outputs :]]
        return cls(weights, direct, coefficients[..., -1:], np.array(shifted_from, dtype=np.int64))

    def advance(self, state: Floats, exogenous: Floats) -> Floats:
        """The next state, without the offset and the noise."""
        outputs = self.direct.shape[-2]
        lagged = np.concatenate([state, exogenous], axis=-2)
        lagged[..., :outputs, :] += self.direct @ exogenous
        return np.concatenate([self.weights @ lagged, lagged[..., self.shifted_from, :]], axis=-2)


def free_run_errors(autoregression: Floats, residuals: Floats, is_predicted: Bools) -> Floats:
    """The observations less a free run: the one-step residuals filtered by 1 / A(q).

    `autoregression` is [rows or 1, outputs, na * outputs]. The error is zero in rows that are not
    predicted. The filter is solved as a banded triangular system, a block of rows at a time.
    """
    outputs = residuals.shape[1]
    na = autoregression.shape[2] // outputs
    errors = np.where(is_predicted[:, None], residuals, 0.0)
    block_size = max(_BAND_ENTRIES // (outputs * outputs * (na + 1)), 1)
    for first in range(0, len(errors), block_size):
        # The block starts with the last na rows that are already solved.
        rows = np.arange(max(first - na, 0), min(first + block_size, len(errors)))
        band = _filter_band(autoregression, is_predicted, rows, first)
        solved = dtbsv(len(band) - 1, band, errors[rows].ravel(), lower=1, diag=1)
        errors[rows] = solved.reshape(-1, outputs)
    return errors


def _filter_band(autoregression: Floats, is_predicted: Bools, rows: Ints, first: int) -> Floats:
    """A(q) over `rows` in BLAS's lower band storage. It leaves rows before `first` as they are."""
    outputs = autoregression.shape[1]
    na = autoregression.shape[2] // outputs
    bandwidth = outputs * (na + 1)

    later_rows = rows[:, None] + np.arange(1, na + 1)  # [row, lag]: where each is a regressor
    is_unknown = (later_rows >= first) & (later_rows <= rows[-1])
    is_unknown &= is_predicted.take(later_rows, mode="clip")
    if len(autoregression) > 1:
        stages = later_rows.clip(max=len(autoregression) - 1)
    else:
        stages = np.zeros((1, na), dtype=np.int64)

    band = np.zeros((len(rows), outputs, bandwidth))
    for output in range(outputs):
        lag_columns = outputs * np.arange(na) + output
        weights = autoregression[stages, :, lag_columns] * is_unknown[..., None]
        band[:, output, outputs - output : bandwidth - output] = -weights.reshape(len(rows), -1)
    return band.reshape(-1, bandwidth).T


def poles_of(autoregression: Floats) -> AnyArray:
    """The poles of an autoregression [outputs, na * outputs], largest first."""
    size = autoregression.shape[1]
    companion = np.vstack([autoregression, np.eye(size)])[:size]
    poles = np.linalg.eigvals(companion)
    return poles[np.argsort(-np.abs(poles), kind="stable")]


def is_unstable(poles: AnyArray) -> bool:
    """Whether any pole lies outside the unit circle by more than rounding."""
    return bool(np.abs(poles).max(initial=0) > 1 + _POLE_ROUNDING)


@dataclass(frozen=True, eq=False)
class System(Fields):
    """An ARX model. It has a stage for each step of its horizon, or is stationary with none."""

    lags: Lags
    coefficients: Floats  # [horizon or 1, outputs, regressors + 1]
    covariances: Floats  # [horizon or 1, outputs, outputs]
    horizon: int | None = None

    def stage(self, step: int) -> int:
        return 0 if self.horizon is None else step

    def require_within_horizon(self, steps: int, subject: str) -> None:
        if self.horizon is not None and steps > self.horizon:
            raise InputError(
                f"{subject} takes {steps:,} steps, past this model's horizon of {self.horizon:,}. "
                "Solve the problem with a longer horizon, or use gaussian.fit for a stationary "
                "model."
            )

    @property
    def autoregression(self) -> Floats:
        """[horizon or 1, outputs, na * outputs]: the coefficients of past outputs."""
        return self.coefficients[..., : self.lags.output_regressors]

    @cached_property
    def poles(self) -> AnyArray:
        """A delay's poles at 0 are left out."""
        return poles_of(self.autoregression[0])

    def plant(self, step: int = 0) -> Plant:
        return Plant.of(self.lags, self.coefficients[self.stage(step)])

    def state_space(self) -> StateSpace:
        plant = self.plant()
        older_entries = len(plant.shifted_from)
        size = self.lags.outputs + older_entries
        # The step is linear, so its matrix is its response to the identity.
        unit_states, unit_inputs = np.split(np.eye(size + self.lags.inputs), [size])
        transition, input_matrix = np.hsplit(plant.advance(unit_states, unit_inputs), [size])
        offset = np.append(plant.offset, np.zeros(older_entries))
        return StateSpace(transition, input_matrix, offset, plant.direct)

    def states(self, signals: Signals, rows: Ints, lags: Lags) -> Floats:
        """The state at each row, laid out for `lags`, which are this system's or longer."""
        channel, age = state_layout(lags)
        states = signals.values[rows[:, None] - age, channel]
        states[:, : lags.outputs] -= signals.exogenous[rows] @ self.plant().direct.T
        return states

    def _batches(self, signals: Signals) -> Iterator[tuple[int, Ints]]:
        """Batches of the rows that can be predicted from, each with its stage."""
        self.require_within_horizon(int(signals.lengths.max()) - 1, "The longest episode")
        rows = self.lags.rows(signals)
        if len(rows) == 0:
            raise InputError(
                f"The model looks back {self.lags.memory} samples, and no segment of the logs is "
                "longer. Give longer ones."
            )
        for stage in range(len(self.coefficients)):
            stage_rows = rows if self.horizon is None else rows[signals.position[rows] == stage]
            for batch in self.lags.batches(stage_rows):
                yield stage, batch

    def residuals(self, signals: Signals) -> Floats:
        """Each observation less its one-step prediction, or NaN if it has none."""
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
        residuals = self.residuals(signals)
        losses = np.full(len(signals.values), np.nan)
        for stage, rows in self._batches(signals):
            losses[rows] = -log_densities(residuals[rows + 1], self.covariances[stage])
        return losses

    def _autoregression_by_row(self, signals: Signals) -> Floats:
        """[rows or 1, outputs, na * outputs]: that of the stage which predicts each row."""
        if self.horizon is None:
            return self.autoregression[[0]]
        return self.autoregression[signals.position - 1]

    def free_run(self, signals: Signals) -> Floats:
        """The response to the logged actions alone, from each segment's first observations."""
        # Imputed inputs are taken as logged, so that the response reaches each segment's end.
        residuals = self.residuals(replace(signals, imputed_rows=np.zeros(0, dtype=np.int64)))
        is_predicted = ~np.isnan(residuals[:, 0])
        autoregression = self._autoregression_by_row(signals)
        return signals.observations - free_run_errors(autoregression, residuals, is_predicted)

    def k_step_errors(self, signals: Signals, steps: int) -> Floats:
        """Each observation less its prediction from `steps` rows before, given the actions.

        It is NaN where there is no prediction, and infinite where the prediction overflows.
        """
        is_scored = signals.position >= self.lags.memory + steps - 1
        if self.lags.feedthrough:
            is_scored[signals.imputed_rows] = False
        if not is_scored.any():
            return np.full(signals.observations.shape, np.nan)
        residuals = self.residuals(signals)
        require_memory(
            32 * residuals.size * (self.lags.na + 1),
            f"Predicting {len(residuals):,} rows ahead",
            "Give fewer rows.",
        )
        residuals = np.nan_to_num(residuals)
        autoregression = self._autoregression_by_row(signals)
        # For each row, the errors in its lagged outputs. Each pass starts a row further back.
        lag_errors = np.zeros((len(residuals), self.lags.output_regressors))
        with np.errstate(over="ignore", invalid="ignore"):
            for _ in range(steps):
                errors = residuals + np.einsum("...ij,...j->...i", autoregression, lag_errors)
                lag_errors = np.hstack([errors, lag_errors])[:, : -self.lags.outputs]
                lag_errors = np.roll(lag_errors, 1, axis=0)
        errors[np.isnan(errors)] = np.inf
        errors[~is_scored] = np.nan
        return errors
