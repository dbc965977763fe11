"""A fitted linear system in the readings' units: its predictions and its state-space form."""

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
from mcesid.gaussian.policy import log_densities
from mcesid.gaussian.signals import Signals

_BAND_ENTRIES = 1 << 18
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
        n, first_action = lags.outputs, lags.na * lags.outputs
        return cls(
            packed[:, :first_action].reshape(n, lags.na, n).swapaxes(0, 1),
            packed[:, first_action:-1]
            .reshape(n, lags.nb + lags.feedthrough, lags.inputs)
            .swapaxes(0, 1),
            packed[:, -1],
        )


@dataclass(frozen=True)
class StateSpace:
    """x' = transition @ x + drive @ a + offset, plus noise in the first entries of x.

    The observation is those entries plus direct @ a.
    """

    transition: Floats
    drive: Floats
    offset: Floats
    direct: Floats


def state_layout(lags: Lags) -> tuple[Ints, Ints]:
    """The channel and age of each entry of x: observations, then past actions, newest first."""
    kept = Lags(lags.outputs, lags.inputs, max(lags.na, 1), max(lags.past_actions - 1, 0), 1)
    return kept.channel[: kept.regressors], kept.age[: kept.regressors]


@dataclass(frozen=True)
class Plant:
    """One step of a system, for columns of states. The arrays may have a leading axis of draws."""

    weights: Floats  # [outputs, state + inputs]: of the lags, which end with the present action
    direct: Floats  # [outputs, inputs]
    offset: Floats  # [outputs, 1]
    sources: Ints  # where among those lags each older entry of the next state lies

    @classmethod
    def of(cls, lags: Lags, coefficients: Floats) -> "Plant":
        n, entries = lags.outputs, list(zip(*state_layout(lags), strict=True))
        actions = [(n + index, age) for age in (0, -1) for index in range(lags.inputs)]
        places = {entry: place for place, entry in enumerate(entries + actions)}
        spread = np.zeros((*coefficients.shape[:-1], len(places)))
        spread[..., [places[term] for term in lags.terms]] = coefficients[..., :-1]
        weights, direct = np.split(spread, [len(entries) + lags.inputs], axis=-1)
        sources = np.array([places[c, age - 1] for c, age in entries[n:]], dtype=np.int64)
        return cls(weights, direct, coefficients[..., -1:], sources)

    def advance(self, state: Floats, actions: Floats) -> Floats:
        """The next state, without the offset and the noise."""
        lagged = np.concatenate([state, actions], axis=-2)
        lagged[..., : self.direct.shape[-2], :] += self.direct @ actions
        return np.concatenate([self.weights @ lagged, lagged[..., self.sources, :]], axis=-2)


def run_free(autoregression: Floats, errors: Floats, is_live: Bools) -> Floats:
    """The gaps between observations and a free run, from the one-step errors.

    A gap obeys the autoregression [rows or 1, outputs, na * outputs], driven by the errors, and is
    zero in rows that are not live. That recursion is a banded triangular system.
    """
    n, na = errors.shape[1], autoregression.shape[2] // errors.shape[1]
    gaps = np.where(is_live[:, None], errors, 0.0)
    size = max(_BAND_ENTRIES // (n * n * (na + 1)), 1)
    for first in range(0, len(gaps), size):
        rows = np.arange(max(first - na, 0), min(first + size, len(gaps)))
        # [row, lag]: the later row that each one feeds, and whether that is solved for here.
        fed = rows[:, None] + np.arange(1, na + 1)
        is_fed = (fed >= first) & (fed <= rows[-1]) & is_live.take(fed, mode="clip")
        band = np.zeros((len(rows), n, n * (na + 1)))
        stages = fed.clip(max=len(autoregression) - 1)[: None if len(autoregression) > 1 else 1]
        for source in range(n):
            weights = autoregression[stages, :, n * np.arange(na) + source] * is_fed[..., None]
            band[:, source, n - source : n * (na + 1) - source] = -weights.reshape(len(rows), -1)
        columns = band.reshape(-1, band.shape[2]).T
        solved = dtbsv(len(columns) - 1, columns, gaps[rows].ravel(), lower=1, diag=1)
        gaps[rows] = solved.reshape(-1, n)
    return gaps


def poles_of(autoregression: Floats) -> AnyArray:
    """The roots of [outputs, na * outputs], largest first."""
    size = autoregression.shape[1]
    roots = np.linalg.eigvals(np.vstack([autoregression, np.eye(size)])[:size])
    return roots[np.argsort(-np.abs(roots), kind="stable")]


def grows(poles: AnyArray) -> bool:
    """Whether any lies outside the unit circle by more than rounding."""
    return bool(np.abs(poles).max(initial=0) > 1 + _POLE_ROUNDING)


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

    @property
    def autoregression(self) -> Floats:
        return self.coefficients[..., : self.lags.na * self.lags.outputs]

    @cached_property
    def poles(self) -> AnyArray:
        """A delay's poles at 0 are left out."""
        return poles_of(self.autoregression[0])

    def plant(self, step: int = 0) -> Plant:
        return Plant.of(self.lags, self.coefficients[self.stage(step)])

    def state_space(self) -> StateSpace:
        plant = self.plant()
        size = self.lags.outputs + len(plant.sources)
        both = plant.advance(*np.split(np.eye(size + self.lags.inputs), [size]))
        offset = np.append(plant.offset, np.zeros(len(plant.sources)))
        return StateSpace(both[:, :size], both[:, size:], offset, plant.direct)

    def states(self, signals: Signals, rows: Ints, lags: Lags) -> Floats:
        """At each of the rows, laid out for these lags or for longer ones."""
        channel, age = state_layout(lags)
        states = signals.values[rows[:, None] - age, channel]
        states[:, : lags.outputs] -= signals.drivers[rows] @ self.plant().direct.T
        return states

    def _stages(self, signals: Signals) -> Iterator[tuple[int, Ints]]:
        """Batches of the rows that can be predicted from, each with its stage."""
        self.require_within_horizon(int(signals.lengths.max()) - 1, "The longest episode")
        rows = self.lags.rows(signals)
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

    def _row_autoregression(self, signals: Signals) -> Floats:
        return self.autoregression[[0] if self.horizon is None else signals.position - 1]

    def free_run(self, signals: Signals) -> Floats:
        """The response to the logged actions alone, from each run's first observations."""
        errors = self.errors(replace(signals, repeats=signals.repeats[:0]))
        is_live = ~np.isnan(errors[:, 0])
        return signals.observations - run_free(self._row_autoregression(signals), errors, is_live)

    def errors_ahead(self, signals: Signals, steps: int) -> Floats:
        """Each observation less its prediction from `steps` rows before, given the actions."""
        n, is_scored = self.lags.outputs, signals.position >= self.lags.memory + steps - 1
        if self.lags.feedthrough:
            is_scored[signals.repeats] = False
        if not is_scored.any():
            return np.full(signals.observations.shape, np.nan)
        errors = self.errors(signals)
        require_memory(
            32 * errors.size * (self.lags.na + 1),
            f"Predicting {len(errors):,} rows ahead",
            "Give fewer rows.",
        )
        weights, errors = self._row_autoregression(signals), np.nan_to_num(errors)
        # For each row, the gaps in its lags of a run that began a growing number of rows before.
        gaps = np.zeros((len(errors), weights.shape[2]))
        with np.errstate(over="ignore", invalid="ignore"):
            for _ in range(steps):
                newest = errors + np.einsum("...ij,...j->...i", weights, gaps)
                gaps = np.roll(np.hstack([newest, gaps])[:, :-n], 1, axis=0)
        return np.where(is_scored[:, None], np.where(np.isnan(newest), np.inf, newest), np.nan)
