"""Logs as windows of equal length, for the Gaussian program."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mcesid.base.arrays import Floats
from mcesid.base.checks import whole_number
from mcesid.base.errors import InputError
from mcesid.gaussian.logging_policies import given_policies, importance_weights, regress_policy
from mcesid.gaussian.policy import LinearPolicy, checked_policy
from mcesid.gaussian.signals import Channels, Signals
from mcesid.gaussian.structure import Basis
from mcesid.logs.episodes import Episodes
from mcesid.tabular.maxent.statistics import default_horizon

_BOOTSTRAP_REPLICATES = 1000
# More windows than this are resampled in groups, which gives the same variance.
_MAX_BOOTSTRAP_GROUPS = 2000


@dataclass(frozen=True)
class Windows:
    channels: Channels
    transitions: Floats  # [windows, horizon, 2 * outputs + inputs + 1]: z = [o, a, o', 1]
    weights: Floats  # [windows, horizon], with mean 1 at each step
    notes: tuple[str, ...]

    @classmethod
    def of(
        cls, episodes: Episodes, horizon: int | None, logging_policy: Any, target: Any
    ) -> "Windows":
        episodes.require_transitions()
        steps = default_horizon([episodes]) if horizon is None else whole_number(horizon, "horizon")
        windows, notes = _whole_windows(episodes, steps)
        signals = Signals.of(windows)
        logging_policies = given_policies(windows, logging_policy, signals.channels)
        if target is not None:
            target = checked_policy(target, signals.channels, "target")
            as_episodes = replace(windows, episode=np.arange(len(windows.lengths)))
            reweighting = importance_weights(as_episodes, signals, logging_policies, target)
            signals = signals.reweighted(reweighting.weights)
            notes.append(
                f"Reweighted with power {reweighting.power:.2f}, for an effective sample size of "
                f"{reweighting.effective_sample_size:,.0f}."
            )
        rows = signals.departures()
        transitions = np.column_stack(
            [signals.values[rows], signals.observations[rows + 1], np.ones(len(rows))]
        )
        weights = signals.weight[rows].reshape(-1, steps)
        return cls(
            signals.channels,
            transitions.reshape(*weights.shape, -1),
            weights / weights.mean(axis=0),
            tuple(notes),
        )

    @property
    def count(self) -> int:
        return len(self.transitions)

    @property
    def horizon(self) -> int:
        return int(self.transitions.shape[1])

    def moments(self) -> Floats:
        """E[Σ zz'], with the sum over a window."""
        return _weighted_products(self.transitions, self.weights) / self.count

    def initial_distribution(self) -> tuple[Floats, Floats]:
        """The mean and covariance of a window's first observation."""
        observations = self.transitions[:, 0, : len(self.channels.outputs)]
        weights = self.weights[:, 0] / self.count
        mean = weights @ observations
        centred = observations - mean
        return mean, centred.T * weights @ centred

    def policy(self) -> LinearPolicy:
        """The regression of the actions on the observations."""
        rows = self.transitions.reshape(-1, self.transitions.shape[2])
        outputs = len(self.channels.outputs)
        actions = rows[:, outputs : len(self.channels.names)]
        return regress_policy(rows[:, :outputs], actions, self.weights.ravel())

    def bootstrap_radius(
        self, to_working: Floats, basis: Basis, confidence: float, seed: int
    ) -> float:
        """The distance within which resampled moments fall with that confidence."""
        transitions = self.transitions @ to_working.T
        groups = min(self.count, _MAX_BOOTSTRAP_GROUPS)
        group_sizes = np.bincount(np.arange(self.count) % groups)
        group_sums = np.empty((groups, len(basis.rows)))
        for group in range(groups):
            products = _weighted_products(transitions[group::groups], self.weights[group::groups])
            group_sums[group] = basis.coordinates(products)

        rng = np.random.default_rng(seed)
        counts = rng.multinomial(groups, np.full(groups, 1 / groups), _BOOTSTRAP_REPLICATES)
        resampled = counts @ group_sums / (counts @ group_sizes)[:, None]
        distances = np.linalg.norm(resampled - group_sums.sum(axis=0) / self.count, axis=1)
        return float(np.quantile(distances, confidence))


def _whole_windows(episodes: Episodes, steps: int) -> tuple[Episodes, list[str]]:
    """The windows that have exactly this many steps, and a note if any transitions are left out."""
    longest = episodes.lengths.max()
    if steps > longest:
        raise InputError(f"No episode reaches a horizon of {steps:,}. Give at most {longest:,}.")
    windows = episodes.windows(steps)
    windows = windows.take(windows.lengths == steps)
    left_out = len(episodes.segment) - len(windows.segment)
    if not left_out:
        return windows, []
    note = f"{left_out:,} transitions do not fill a window of {steps:,} steps, and are left out."
    return windows, [note]


def _weighted_products(transitions: Floats, weights: Floats) -> Floats:
    """Σ weight zz', over the windows and their steps."""
    return np.tensordot(transitions * weights[..., None], transitions, ((0, 1), (0, 1)))
