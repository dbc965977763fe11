"""A fitted linear system in the readings' units: its predictions and its state-space form."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.linalg.blas import dtbsv

from mcesid.base.arrays import Floats, Ints
from mcesid.base.errors import InputError
from mcesid.base.pickling import Fields
from mcesid.gaussian.design import Lags
from mcesid.gaussian.policy import log_densities
from mcesid.gaussian.signals import Signals

_BAND_ENTRIES = 1 << 18


@dataclass(frozen=True)
class Coefficients:
    A: Floats  # [na, outputs, outputs]
    B: Floats  # [nb, outputs, inputs]
    offset: Floats

    @classmethod
    def unpacked(cls, packed: Floats, lags: Lags) -> "Coefficients":
        n, first_action = lags.outputs, lags.na * lags.outputs
        return cls(
            packed[:, :first_action].reshape(n, lags.na, n).swapaxes(0, 1),
            packed[:, first_action:-1].reshape(n, lags.nb, lags.inputs).swapaxes(0, 1),
            packed[:, -1],
        )


@dataclass(frozen=True)
class StateSpace:
    """x' = transition @ x + drive @ a + offset, plus noise in the newest observation."""

    transition: Floats
    drive: Floats
    offset: Floats
    covariance: Floats


def state_layout(lags: Lags) -> tuple[Ints, Ints]:
    """The channel and age of each entry of x: observations, then past actions, newest first."""
    kept = Lags(lags.outputs, lags.inputs, max(lags.na, 1), max(lags.past_actions - 1, 0), 1)
    return kept.channel[: kept.regressors], kept.age[: kept.regressors]


@dataclass(frozen=True, eq=False)
class System(Fields):
    lags: Lags
    coefficients: Floats  # [horizon or 1, outputs, regressors + 1]
    covariances: Floats  # [horizon or 1, outputs, outputs]
    horizon: int | None = None

    def stage(self, step: int) -> int:
        return 0 if self.horizon is None else step

    def require_within_horizon(self, steps: int, what: str) -> None:
        if self.horizon is not None and steps > self.horizon:
            raise InputError(
                f"{what} takes {steps:,} steps, past this model's horizon of {self.horizon:,}. "
                "Solve the problem with a longer horizon, or use gaussian.fit for a stationary "
                "model."
            )

    def state_space(self, step: int = 0) -> StateSpace:
        lags, n = self.lags, self.lags.outputs
        entries = list(zip(*state_layout(lags), strict=True))
        places = {
            entry: place
            for place, entry in enumerate([*entries, *((n + i, 0) for i in range(lags.inputs))])
        }
        both = np.zeros((len(entries), len(places)))
        for row, (channel, age) in enumerate(entries[n:], n):
            both[row, places[channel, age - 1]] = 1.0
        regressors = zip(lags.channel[: lags.regressors], lags.age, strict=False)
        packed, offset = self.coefficients[self.stage(step)], np.zeros(len(entries))
        both[:n, [places[entry] for entry in regressors]], offset[:n] = (
            packed[:, :-1],
            packed[:, -1],
        )
        return StateSpace(
            both[:, : len(entries)],
            both[:, len(entries) :],
            offset,
            self.covariances[self.stage(step)],
        )

    def _stages(self, signals: Signals) -> Iterator[tuple[int, Ints]]:
        """Batches of the rows that can be predicted from, each with its stage."""
        self.require_within_horizon(int(signals.lengths.max()) - 1, "The longest episode")
        rows = signals.departures(self.lags.memory)
        if len(rows) == 0:
            raise InputError(
                f"The model looks back {self.lags.memory} samples, and no run in the logs is "
                "longer. Give longer ones."
            )
        for stage in range(len(self.coefficients)):
            own = rows if self.horizon is None else rows[signals.position[rows] == stage]
            yield from ((stage, batch) for batch in self.lags.batches(own))

    def errors(self, signals: Signals) -> Floats:
        """Each row's observation less its one-step prediction; NaN where there is none."""
        errors, values = (
            np.full(signals.observations.shape, np.nan),
            np.ascontiguousarray(signals.values),
        )
        for stage, rows in self._stages(signals):
            known, new = np.split(self.lags.gather(values, rows), [self.lags.regressors], axis=1)
            errors[rows + 1] = (
                new - known @ self.coefficients[stage, :, :-1].T - self.coefficients[stage, :, -1]
            )
        return errors

    def losses(self, signals: Signals) -> Floats:
        """-log T of the transition that leaves each row; NaN where there is none."""
        errors, losses = self.errors(signals), np.full(len(signals.values), np.nan)
        for stage, rows in self._stages(signals):
            losses[rows] = -log_densities(errors[rows + 1], self.covariances[stage])
        return losses

    def free_run(self, signals: Signals) -> Floats:
        """The response to the logged actions alone, from each run's first observations.

        Its gap to the observations obeys the autoregression, driven by the one-step errors. That
        recursion is a banded triangular system.
        """
        n, na = self.lags.outputs, self.lags.na
        errors = self.errors(signals)
        is_predicted = ~np.isnan(errors[:, 0])
        gaps = np.nan_to_num(errors)
        size = max(_BAND_ENTRIES // (n * n * (na + 1)), 1)
        stages = np.zeros_like(signals.position) if self.horizon is None else signals.position - 1
        for first in range(0, len(gaps), size):
            rows = slice(max(first - na, 0), first + size)
            is_live = is_predicted[rows] & (np.arange(len(gaps[rows])) >= first - rows.start)
            band = np.zeros((len(is_live), n, n * (na + 1)))
            for lag, source in np.ndindex(na, n):
                weights = self.coefficients[stages[rows], :, lag * n + source] * is_live[:, None]
                top = n * (lag + 1) - source
                band[: max(len(is_live) - lag - 1, 0), source, top : top + n] = -weights[lag + 1 :]
            solved = dtbsv(
                band.shape[2] - 1,
                band.reshape(-1, band.shape[2]).T,
                gaps[rows].ravel(),
                lower=1,
                diag=1,
            )
            gaps[rows] = solved.reshape(-1, n)
        return signals.observations - gaps
