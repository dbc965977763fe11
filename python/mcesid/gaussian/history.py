"""The rows that lead up to the present, from which any system's state follows."""

from dataclasses import dataclass

import numpy as np

from mcesid.base.arrays import Floats
from mcesid.base.errors import InputError
from mcesid.gaussian.design import Lags
from mcesid.gaussian.normal import thin_root
from mcesid.gaussian.signals import Signals
from mcesid.gaussian.system import System

_FILTERED_ROWS = 1000  # the last of a long history, which are all that its state depends on


@dataclass(frozen=True, eq=False)
class History:
    """A normal distribution: the mean, plus each deviation times a standard normal number.

    The rows are oldest first. An output that is not known is NaN.
    """

    mean: Floats  # [rows, channels]
    deviations: Floats  # [rank, rows, channels]

    @classmethod
    def known(cls, rows: Floats) -> "History":
        return cls(rows, np.zeros((0, *rows.shape)))

    @classmethod
    def of_starts(cls, signals: Signals, rows: int) -> "History":
        """Of the first rows of each run of complete ones."""
        lasts = signals.departures(rows)
        lasts = lasts[signals.complete_run[lasts] == rows]
        windows = signals.values[lasts[:, None] + np.arange(1 - rows, 1)]
        mean = windows.mean(axis=0)
        centred = (windows - mean).reshape(len(lasts), -1)
        root = thin_root(centred.T @ centred / len(lasts))
        return cls(mean, root.T.reshape(-1, *mean.shape))

    @classmethod
    def of_state(cls, lags: Lags, mean: Floats, covariance: Floats) -> "History":
        """From the distribution of the lag state. Older readings are taken to have been held."""
        states = np.vstack([mean, thin_root(covariance).T])
        rows = np.zeros((len(states), lags.memory, lags.outputs + lags.inputs))
        for entry, (channel, age) in enumerate(lags.state.terms):
            rows[:, : lags.memory - age, channel] = states[:, [entry]]
        return cls(rows[0], rows[1:])

    def last(self, rows: int) -> "History":
        """So many rows. Any that come before the first are copies of it."""
        kept = np.arange(len(self.mean) - rows, len(self.mean)).clip(min=0)
        return History(self.mean[kept], self.deviations[:, kept])

    def state_of(self, system: System, stage: int = 0) -> tuple[Floats, Floats]:
        """Its mean, and a root of its covariance whose first columns are for the deviations."""
        lags, realisation = system.lags, system.realisation
        rows = min(len(self.mean), lags.memory + _FILTERED_ROWS)
        recent = self.last(max(rows, lags.memory))
        rows = len(recent.mean)
        values = np.vstack([recent.mean, *(recent.mean + recent.deviations)])
        ends = np.arange(rows, len(values) + 1, rows)
        origin = lags.memory - 1 if system.noise_filter else recent._last_known_state(lags)
        bounds = np.column_stack([ends - rows + origin, ends])
        filtered = system.filtered(values, bounds, ends - 1, stage)

        if not np.isfinite(filtered.covariance).all():  # a drawn noise model may overflow
            root = np.zeros((realisation.states, len(self.deviations)))
            return np.full(realisation.states, np.nan), root
        mean = filtered.states[0]
        unseen = thin_root(filtered.covariance)
        root = np.zeros((realisation.states, len(self.deviations) + unseen.shape[1]))
        root[:, : len(self.deviations)] = (filtered.states[1:] - mean).T
        root[: len(unseen), len(self.deviations) :] = unseen
        return mean, root

    def _last_known_state(self, lags: Lags) -> int:
        """The last row that ends as many known observations as the lags need."""
        needed = max(lags.na, 1)
        is_known = ~np.isnan(self.mean[:, : lags.outputs]).any(axis=1)
        rows = np.flatnonzero(np.convolve(is_known, np.ones(needed))[: len(self.mean)] == needed)
        if not len(rows) or rows[-1] < lags.memory - 1:
            raise InputError(
                f"The model needs {needed} rows together with no empty reading near the end of "
                "initial. Give logs that end with such rows."
            )
        return int(rows[-1])
