"""The regression of o' on its lags, reduced to a triangular factor a few rows at a time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg.lapack import dtpqrt

from mcesid.base.arrays import Floats, Ints, spans, starts_of, triangle_of
from mcesid.base.checks import require_memory
from mcesid.base.errors import InputError
from mcesid.base.pickling import Fields
from mcesid.gaussian.signals import Signals

_ENTRIES_AT_ONCE = 1 << 16
_QR_BLOCK = 16
# A spread below this share of the level is rounding.
_CONSTANT = 1e-13


@dataclass(frozen=True, eq=False)
class Lags(Fields):
    """z = [o_t, ..., o_{t-na+1}, a_{t-delay}, ..., a_{t-delay-nb+1}, o_{t+1}, 1].

    Here a holds the inputs and then the disturbances. With feedthrough, a_{t+1} leads its lags.
    """

    outputs: int
    inputs: int
    na: int
    nb: int
    delay: int | tuple[int, ...]  # one for each input only where they differ
    feedthrough: bool = False

    def with_delays(self, delays: Sequence[int]) -> "Lags":
        return replace(
            self, delay=tuple(delays) if len(set(delays)) > 1 else max(delays, default=0)
        )

    @property
    def delays(self) -> tuple[int, ...]:
        return self.delay if isinstance(self.delay, tuple) else (self.delay,) * self.inputs

    @property
    def past_actions(self) -> int:
        """How many a prediction needs, the present one included."""
        return max(self.delays) + self.nb if self.inputs and self.nb else 0

    @property
    def memory(self) -> int:
        return max(self.na, self.past_actions, 1)

    @property
    def regressors(self) -> int:
        return self.na * self.outputs + (self.nb + self.feedthrough) * self.inputs

    @cached_property
    def channel(self) -> Ints:
        """Of each entry of z but the last, counting outputs and then inputs."""
        outputs, inputs = np.arange(self.outputs), self.outputs + np.arange(self.inputs)
        return np.concatenate(
            [np.tile(outputs, self.na), np.tile(inputs, self.nb + self.feedthrough), outputs]
        )

    @cached_property
    def age(self) -> Ints:
        """The steps by which each entry of z but the last precedes t."""
        return np.concatenate(
            [
                np.arange(self.na).repeat(self.outputs),
                np.full(self.inputs * self.feedthrough, -1),
                (np.arange(self.nb)[:, None] + np.array(self.delays, dtype=np.int64)).ravel(),
                np.full(self.outputs, -1),
            ]
        )

    @cached_property
    def terms(self) -> list[tuple[int, int]]:
        """The channel and age of each regressor."""
        return list(zip(self.channel.tolist(), self.age.tolist(), strict=True))[: self.regressors]

    def rows(self, signals: Signals) -> Ints:
        """Those that a transition leaves, and for which all of z was logged."""
        rows = signals.departures(self.memory)
        return rows[~np.isin(rows + 1, signals.repeats)] if self.feedthrough else rows

    def gather(self, values: Floats, rows: Ints) -> Floats:
        """z without its 1, for the transitions that leave `rows`."""
        width = values.shape[1]
        return values.ravel().take((rows * width)[:, None] + (self.channel - self.age * width))

    def batches(self, rows: Ints) -> list[Ints]:
        size = max(_ENTRIES_AT_ONCE // len(self.channel), 2 * len(self.channel))
        return [rows[first : first + size] for first in range(0, len(rows), size)]


@dataclass(frozen=True)
class Units:
    """Each channel's working value is (reading - centre) / scale."""

    centre: Floats
    scale: Floats

    @classmethod
    def of(cls, signals: Signals, is_centred: bool) -> "Units":
        columns = [*signals.observations.T, *signals.drivers[signals.departures()].T]
        centre = np.array([column.mean() if is_centred else 0.0 for column in columns])
        scale = np.array(
            [
                np.sqrt(np.mean((column - level) ** 2))
                for column, level in zip(columns, centre, strict=True)
            ]
        )
        return cls.from_spreads(centre, scale)

    @classmethod
    def from_spreads(cls, centre: Floats, scale: Floats) -> "Units":
        level = np.where(centre == 0, 1.0, np.abs(centre))
        return cls(centre, np.where(scale > _CONSTANT * np.abs(centre), scale, level))

    def to_working(self, channels: Ints) -> Floats:
        """The matrix that takes [readings of `channels`, 1] to working units."""
        matrix = np.diag(np.append(1 / self.scale[channels], 1.0))
        matrix[:-1, -1] = -self.centre[channels] / self.scale[channels]
        return matrix

    def restore(self, lags: Lags, coefficients: Floats) -> Floats:
        """Coefficients [..., outputs, regressors + 1] in the readings' units."""
        restored = (
            self.scale[: lags.outputs, None]
            * coefficients
            @ self.to_working(lags.channel[: lags.regressors])
        )
        restored[..., -1] += self.centre[: lags.outputs]
        return restored

    def restore_covariance(self, covariance: Floats) -> Floats:
        scale = self.scale[: covariance.shape[-1]]
        return covariance * scale * scale[:, None]


def usable_rows(signals: Signals, lags: Lags, intercept: bool) -> Ints:
    needed = lags.regressors + intercept + lags.outputs
    rows = lags.rows(signals)
    if len(rows) < needed:
        raise InputError(
            f"{lags.outputs:,} outputs and {lags.inputs:,} inputs at lags ({lags.na:,}, "
            f"{lags.nb:,}) and delay {lags.delay} need at least {needed:,} transitions with all "
            f"their lags, and the logs have {len(rows):,}. Give more logs or fewer lags. Rows "
            "must be time, and columns channels."
        )
    require_memory(32 * needed**2, f"A regression on {needed:,} columns", "Use fewer lags.")
    return rows


def factor(signals: Signals, lags: Lags, units: Units, rows: Ints) -> Floats:
    """R with R'R = Σ weight zz' over the transitions that leave `rows`, in working units."""
    size = len(lags.channel) + 1
    centre, scale = units.centre[lags.channel], units.scale[lags.channel]
    values, triangle = np.ascontiguousarray(signals.values), np.zeros((size, size), order="F")
    for batch in lags.batches(rows):
        block = np.ones((len(batch), size), order="F")
        np.subtract(lags.gather(values, batch), centre, out=block[:, :-1])
        block *= np.sqrt(signals.weight[batch])[:, None]
        triangle = dtpqrt(
            0, min(_QR_BLOCK, size), triangle, block, overwrite_a=True, overwrite_b=True
        )[0]
    return np.triu(triangle) / np.append(scale, 1.0)


def yule_walker_factor(signals: Signals, lags: Lags, intercept: bool) -> tuple[Floats, Units]:
    """The same for block Toeplitz moments, which are those of runs padded with their mean."""
    pairs = signals.departures() if lags.inputs else np.arange(len(signals.values))
    if (signals.weight[signals.departures()] != 1).any():
        raise InputError(
            "method='moments' takes neither a target nor counts. Use method='likelihood'."
        )
    lengths = signals.lengths - bool(lags.inputs)
    centre = signals.values[pairs].mean(axis=0) * intercept
    units = Units.from_spreads(
        centre, np.sqrt(np.mean((signals.values[pairs] - centre) ** 2, axis=0))
    )
    spaced = lengths + 2 * lags.memory
    values = np.tile(centre, (spaced.sum(), 1))
    values[spans(starts_of(spaced)[:-1] + lags.memory, lengths)] = signals.values[pairs]
    padded = Signals(signals.channels, values, spaced, np.ones(len(values)))
    triangle = factor(padded, lags, units, padded.departures(lags.memory))
    # The padding is not counted, and centred columns are uncorrelated with the constant.
    triangle[:, -1] = 0.0
    constant = np.sqrt(len(pairs)) * np.eye(len(triangle))[-1]
    return triangle_of(triangle, constant), units
