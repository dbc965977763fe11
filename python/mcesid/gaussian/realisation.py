"""A model's difference equation in state-space form, as the kernels take it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mcesid.base.arrays import Floats, Ints
from mcesid.base.kernels import core
from mcesid.gaussian.design import Lags
from mcesid.gaussian.normal import square_root


@dataclass(frozen=True)
class StateSpace:
    """x' = transition @ x + input_matrix @ a + offset + loading @ unit noise.

    The observation is the first entries of x plus direct @ a.
    """

    transition: Floats
    input_matrix: Floats
    offset: Floats
    loading: Floats
    direct: Floats


@dataclass(frozen=True)
class Realisation:
    """Its state is the past observations, any noise filter's state, and the past actions.

    The arrays have a leading axis of stages, or of systems that were drawn at random.
    """

    lags: Lags
    coefficients: Floats
    covariances: Floats
    filters: Floats  # [stages, 2, outputs, order], as in a `NoiseFilter`

    @property
    def _past_observations(self) -> int:
        return max(self.lags.na, 1) * self.lags.outputs

    @property
    def noisy_states(self) -> int:
        """How many entries the noise reaches. They come first."""
        return self._past_observations + self.lags.outputs * int(self.filters.shape[-1])

    @cached_property
    def lag_entries(self) -> Ints:
        """Where each entry of the lag state lies."""
        entries = np.arange(self.lags.state.regressors)
        entries[self._past_observations :] += self.noisy_states - self._past_observations
        return entries

    @property
    def states(self) -> int:
        return len(self.lag_entries) + self.noisy_states - self._past_observations

    @cached_property
    def direct(self) -> Floats:
        """[stages, outputs, inputs]: the feedthrough."""
        lags = self.lags
        if not lags.feedthrough:
            return np.zeros((len(self.coefficients), lags.outputs, lags.inputs))
        return self.coefficients[..., lags.output_regressors : lags.output_regressors + lags.inputs]

    @cached_property
    def _entries(self) -> tuple[Ints, Ints, Floats]:
        """The rows, columns and values of the matrix that cpp/linear/system.hpp describes."""
        lags, outputs = self.lags, self.lags.outputs
        column_of = dict(zip(lags.state.terms, self.lag_entries.tolist(), strict=True))
        column_of |= {(outputs + index, 0): self.states + index for index in range(lags.inputs)}
        constant = self.states + lags.inputs
        observed, noises = np.arange(outputs), constant + 1 + np.arange(outputs)
        noise_roots = square_root(self.covariances)
        lagged = [index for index, term in enumerate(lags.terms) if term in column_of]
        regressors = [*(column_of[lags.terms[index]] for index in lagged), constant]
        older = lags.state.terms[outputs:]
        newer = np.array([column_of[channel, age - 1] for channel, age in older], dtype=np.int64)
        blocks = [
            (observed[:, None], np.array(regressors), self.coefficients[..., [*lagged, -1]]),
            (observed[:, None], noises, noise_roots),
            (self.lag_entries[outputs:], newer, np.ones(1)),
        ]
        # The filter is in innovations form, so its first entries are the noise that is foreseen.
        filter_states = np.arange(self._past_observations, self.noisy_states).reshape(-1, outputs)
        for lag, entries in enumerate(filter_states):
            autoregression, moving_average = self.filters[..., lag].swapaxes(0, 1)
            loading = (autoregression + moving_average)[..., None] * noise_roots
            blocks += [
                (filter_states[lag - 1] if lag else observed, entries, np.ones(1)),
                (entries, filter_states[0], autoregression),
                (entries[:, None], noises, loading),
            ]
        return _nonzero_entries(blocks, len(self.coefficients))

    def kernel(self, stages: slice) -> core.LinearSystem:
        rows, columns, values = self._entries
        return core.LinearSystem(
            self.states, self.noisy_states, rows, columns, values[stages], self.direct[stages]
        )

    def state_space(self) -> StateSpace:
        """Of the first stage."""
        lags = self.lags
        rows, columns, values = self._entries
        matrix = np.zeros((self.states, self.states + lags.inputs + 1 + lags.outputs))
        matrix[rows, columns] = values[0]
        transition, inputs, offset, loading = np.hsplit(
            matrix, np.cumsum([self.states, lags.inputs, 1])
        )
        inputs += transition[:, : lags.outputs] @ self.direct[0]
        return StateSpace(transition, inputs, offset[:, 0], loading, self.direct[0])

    def states_at(self, values: Floats, rows: Ints, stage: int = 0) -> Floats:
        """[rows, states], as far as the logged values show them. The filter's entries are NaN."""
        outputs = self.lags.outputs
        channel, age = self.lags.state.regressor_channel, self.lags.state.regressor_age
        states = np.full((len(rows), self.states), np.nan)
        states[:, self.lag_entries] = values[rows[:, None] - age, channel]
        states[:, :outputs] -= values[rows, outputs:] @ self.direct[stage].T
        return states


def _nonzero_entries(
    blocks: list[tuple[Ints, Ints, Floats]], stages: int
) -> tuple[Ints, Ints, Floats]:
    """From blocks whose rows, columns and values broadcast together, after the axis of stages."""
    all_rows, all_columns, all_values = [], [], []
    for rows, columns, values in blocks:
        rows, columns = np.broadcast_arrays(rows, columns)
        values = np.broadcast_to(values, (stages, *rows.shape))
        is_used = values.any(axis=0)
        all_rows.append(rows[is_used])
        all_columns.append(columns[is_used])
        all_values.append(values[:, is_used])
    return np.concatenate(all_rows), np.concatenate(all_columns), np.hstack(all_values)
