"""Logs as windows of one length, for the Gaussian program."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mcesid.base.arrays import Floats
from mcesid.base.checks import whole_number
from mcesid.base.errors import InputError, warn
from mcesid.gaussian.policy import (
    LinearPolicy,
    checked_policy,
    given_policies,
    regress_policy,
    reweight,
)
from mcesid.gaussian.signals import Channels, Signals
from mcesid.gaussian.structure import Basis
from mcesid.logs.episodes import Episodes
from mcesid.tabular.maxent.statistics import default_horizon

_REPLICATES = 1000
# More windows than this are resampled in groups, which gives the same variance.
_MOST_UNITS = 2000


@dataclass(frozen=True)
class Sample:
    channels: Channels
    z: Floats  # [windows, horizon, 2 * outputs + inputs + 1]
    weights: Floats  # [windows, horizon], with mean 1 at each step
    notes: tuple[str, ...]

    @classmethod
    def of(
        cls, record: Episodes, horizon: int | None, logging_policy: Any, target: Any
    ) -> "Sample":
        record.require_transitions()
        steps = default_horizon([record]) if horizon is None else whole_number(horizon, "horizon")
        if steps > record.lengths.max():
            raise InputError(
                f"No episode reaches a horizon of {steps:,}. Give at most {record.lengths.max():,}."
            )
        windows, notes = record.windows(steps), []
        windows = windows.take(windows.lengths == steps)
        if lost := len(record.segment) - len(windows.segment):
            notes.append(
                f"{lost:,} transitions do not fill a window of {steps:,} steps, and are left out."
            )
            warn(f"{notes[-1]} Choose a horizon that divides the episodes, or use gaussian.fit.")
        signals = Signals.of(windows)
        loggers = given_policies(windows, logging_policy, signals.channels)
        if target is not None:
            weights = reweight(
                replace(windows, episode=np.arange(len(windows.lengths))),
                signals,
                loggers,
                checked_policy(target, signals.channels, "target"),
            )
            signals = signals.reweighted(weights.weights)
            notes.append(
                f"Reweighted with power {weights.power:.2f}, for an effective sample size of "
                f"{weights.effective_sample_size:,.0f}."
            )
        rows = signals.departures()
        z = np.column_stack(
            [signals.values[rows], signals.observations[rows + 1], np.ones(len(rows))]
        )
        weight = signals.weight[rows].reshape(-1, steps)
        return cls(
            signals.channels,
            z.reshape(*weight.shape, -1),
            weight / weight.mean(axis=0),
            tuple(notes),
        )

    @property
    def episodes(self) -> int:
        return len(self.z)

    @property
    def horizon(self) -> int:
        return int(self.z.shape[1])

    def moments(self) -> Floats:
        return (
            np.tensordot(self.z * self.weights[..., None], self.z, ((0, 1), (0, 1))) / self.episodes
        )

    def first_observations(self) -> tuple[Floats, Floats]:
        first, weights = (
            self.z[:, 0, : len(self.channels.outputs)],
            self.weights[:, 0] / self.episodes,
        )
        mean = weights @ first
        return mean, (first - mean).T * weights @ (first - mean)

    def policy(self) -> LinearPolicy:
        rows, outputs = self.z.reshape(-1, self.z.shape[2]), len(self.channels.outputs)
        return regress_policy(
            rows[:, :outputs], rows[:, outputs : len(self.channels.names)], self.weights.ravel()
        )

    def radius(self, to_working: Floats, basis: Basis, confidence: float, seed: int) -> float:
        """The distance within which resampled moments fall with that confidence."""
        units, z = min(self.episodes, _MOST_UNITS), self.z @ to_working.T
        sums = np.array(
            [
                basis.coordinates(
                    np.tensordot(
                        z[unit::units] * self.weights[unit::units, :, None],
                        z[unit::units],
                        ((0, 1), (0, 1)),
                    )
                )
                for unit in range(units)
            ]
        )
        sizes = np.bincount(np.arange(self.episodes) % units)
        draws = np.random.default_rng(seed).multinomial(
            units, np.full(units, 1 / units), _REPLICATES
        )
        gaps = draws @ sums / (draws @ sizes)[:, None] - sums.sum(axis=0) / self.episodes
        return float(np.quantile(np.linalg.norm(gaps, axis=1), confidence))
