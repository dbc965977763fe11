"""Scoring candidate lags by simulation: fitted to the early rows, and run free over the late."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mcesid.base.arrays import Bools, Floats
from mcesid.base.kernels import core
from mcesid.gaussian.candidates import Candidates
from mcesid.gaussian.design import Lags
from mcesid.gaussian.least_squares import FILE_PRECISION, VARIANCE_FLOOR
from mcesid.gaussian.system import System, is_unstable, poles_of

# Among models that are all right, the best free run leads by a share of about this over its rows.
_LEAD_BY_CHANCE = 20


@dataclass(frozen=True)
class FreeRunScore:
    lags: Lags
    nrmse: float  # the normalised root mean square error, averaged over the outputs


@dataclass(frozen=True)
class FreeRunValidator:
    candidates: Candidates

    @property
    def has_enough_rows(self) -> bool:
        """Whether any score could beat another by more than luck."""
        return len(self.candidates.validation_rows) > _LEAD_BY_CHANCE

    @property
    def margin(self) -> float:
        """An NRMSE must be below this share of another to be better by more than luck."""
        return 1 - _LEAD_BY_CHANCE / len(self.candidates.validation_rows)

    @cached_property
    def _validation_data(self) -> tuple[Floats, Bools]:
        """The widest z of the validation rows in working units, and which rows are real.

        Rows of zeros lie between the segments, so that each free run starts afresh.
        """
        candidates = self.candidates
        rows = candidates.validation_rows
        channel = candidates.widest.channel
        transitions = candidates.widest.gather(candidates.signals.values, rows)

        spacing = np.minimum(np.diff(rows, prepend=rows[0]), candidates.max_order + 1)
        positions = np.cumsum(spacing)
        data = np.zeros((positions[-1] + 1, len(channel) + 1), order="F")
        data[positions, :-1] = candidates.units.standardised(transitions, channel)
        data[positions, -1] = 1.0
        return data, data[:, -1] == 1

    @cached_property
    def _observed(self) -> Floats:
        data, is_real = self._validation_data
        return data[is_real, self.candidates.widest.regressors : -1]

    @cached_property
    def _total_sum_of_squares(self) -> Floats:
        return len(self._observed) * self._observed.var(axis=0).clip(min=VARIANCE_FLOOR)

    def _nrmse(self, errors: Floats) -> float:
        nrmse = float(np.sqrt((errors**2).sum(axis=0) / self._total_sum_of_squares).mean())
        return max(nrmse, FILE_PRECISION) if math.isfinite(nrmse) else math.inf

    def _autoregression(self, lags: Lags, coefficients: Floats) -> Floats:
        first = 1 if self.candidates.intercept else 0
        return coefficients[first : first + lags.output_regressors].T

    def scores(self, lags: Lags, nb_values: Sequence[int]) -> Iterator[FreeRunScore]:
        """For each nb. None may exceed `lags.nb`."""
        candidates = self.candidates
        data, is_real = self._validation_data
        data = data[:, candidates.columns(lags)]
        fits = candidates.coefficients(candidates.estimation_root, lags, nb_values)
        for nb, coefficients in zip(nb_values, fits, strict=True):
            residuals = data[:, -lags.outputs :] - data[:, : len(coefficients)] @ coefficients
            autoregression = self._autoregression(lags, coefficients)
            with np.errstate(over="ignore", invalid="ignore"):
                nrmse = self._nrmse(core.inverse_filtered(autoregression, residuals, is_real))
            yield FreeRunScore(replace(lags, nb=nb), nrmse)

    def score(self, lags: Lags) -> FreeRunScore:
        return next(self.scores(lags, [lags.nb]))

    def nrmse_of(self, system: System) -> float:
        """Of any other model. As a candidate's, its run starts afresh after each break."""
        signals, rows = self.candidates.signals, self.candidates.validation_rows
        is_first = np.diff(rows, prepend=-2) > 1
        origins, ends = rows[is_first], rows[np.roll(is_first, -1)] + 2
        if (signals.position[origins] < system.lags.memory - 1).any():
            return math.inf
        errors = (signals.observations - system.responses(signals, origins, ends))[rows + 1]
        return self._nrmse(errors / self.candidates.units.scale[: errors.shape[1]])

    def nrmse_of_mean(self) -> float:
        """Of predicting the estimation rows' mean whatever the input."""
        root = self.candidates.estimation_root
        constant = root[:, -1]
        targets = root[:, self.candidates.widest.regressors : -1]
        mean = constant @ targets / (constant @ constant)
        return self._nrmse(self._observed - mean)

    def is_stable(self, lags: Lags) -> bool:
        """When fitted to all the rows, as the final model is."""
        coefficients = next(self.candidates.coefficients(self.candidates.root, lags, [lags.nb]))
        return not is_unstable(poles_of(self._autoregression(lags, coefficients)))

    def best(self, scores: Iterable[FreeRunScore]) -> FreeRunScore:
        """An unstable model must beat the best stable model by more than luck."""
        ranked = sorted(scores, key=lambda score: score.nrmse)
        for score in ranked:
            is_close = score.nrmse * self.margin <= ranked[0].nrmse
            if is_close and self.is_stable(score.lags):
                return score
        return ranked[0]
