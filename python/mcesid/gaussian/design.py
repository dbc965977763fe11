"""The ARX regression of the next observation o' on its lags, in square-root form.

A transition is the vector z = [regressors, o', 1]. Least squares needs only the second moments
Σ zz', and those are kept as a triangular root R with R'R = Σ zz', which is better conditioned.
"""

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

# A regression is tried unasked only if it has this many rows for each column.
MIN_ROWS_PER_COLUMN = 4
_BATCH_ENTRIES = 1 << 16
_QR_BLOCK_SIZE = 16
# A spread below this share of the level is rounding.
_CONSTANT_TOLERANCE = 1e-13


@dataclass(frozen=True, eq=False)
class Lags(Fields):
    """An ARX structure: z = [o_t, ..., o_{t-na+1}, a_{t-delay}, ..., a_{t-delay-nb+1}, o_{t+1}, 1].

    Here a holds the exogenous inputs: the actions and then the disturbances. `inputs` counts both.
    With feedthrough, a_{t+1} comes before the lags of a.
    """

    outputs: int
    inputs: int
    na: int
    nb: int
    delay: int | tuple[int, ...]  # a tuple only if the inputs' delays differ
    feedthrough: bool = False

    def with_delays(self, delays: Sequence[int]) -> "Lags":
        if len(set(delays)) > 1:
            return replace(self, delay=tuple(delays))
        return replace(self, delay=max(delays, default=0))

    @property
    def delays(self) -> tuple[int, ...]:
        """Of each input."""
        return self.delay if isinstance(self.delay, tuple) else (self.delay,) * self.inputs

    @property
    def past_actions(self) -> int:
        """How many actions a prediction needs, counting the present action."""
        return max(self.delays) + self.nb if self.inputs and self.nb else 0

    @property
    def memory(self) -> int:
        """How many rows a prediction needs, counting the present row."""
        return max(self.na, self.past_actions, 1)

    @property
    def input_matrices(self) -> int:
        """How many matrices B has: nb, and another for any feedthrough."""
        return self.nb + 1 if self.feedthrough else self.nb

    @property
    def output_regressors(self) -> int:
        """How many of the regressors are past outputs. They come first."""
        return self.na * self.outputs

    @property
    def regressors(self) -> int:
        return self.output_regressors + self.input_matrices * self.inputs

    @cached_property
    def channel(self) -> Ints:
        """The channel of each entry of z but the 1, counting outputs and then inputs."""
        outputs = np.arange(self.outputs)
        inputs = self.outputs + np.arange(self.inputs)
        return np.concatenate(
            [np.tile(outputs, self.na), np.tile(inputs, self.input_matrices), outputs]
        )

    @cached_property
    def age(self) -> Ints:
        """The steps by which each entry of z but the 1 precedes t."""
        past_outputs = np.arange(self.na).repeat(self.outputs)
        next_inputs = np.full(self.inputs if self.feedthrough else 0, -1)
        past_inputs = np.arange(self.nb)[:, None] + np.array(self.delays, dtype=np.int64)
        next_outputs = np.full(self.outputs, -1)
        return np.concatenate([past_outputs, next_inputs, past_inputs.ravel(), next_outputs])

    @property
    def regressor_channel(self) -> Ints:
        return self.channel[: self.regressors]

    @property
    def regressor_age(self) -> Ints:
        return self.age[: self.regressors]

    @cached_property
    def terms(self) -> list[tuple[int, int]]:
        """The channel and age of each regressor."""
        return list(zip(self.regressor_channel.tolist(), self.regressor_age.tolist(), strict=True))

    @cached_property
    def state(self) -> "Lags":
        """Its regressors are the lag state: observations and then past actions, newest first.

        The present observation is held less any feedthrough.
        """
        past_actions = max(self.past_actions - 1, 0)
        return Lags(self.outputs, self.inputs, na=max(self.na, 1), nb=past_actions, delay=1)

    def covering(self, other: "Lags") -> "Lags":
        """The shortest lags that have every term of both."""
        delays = np.minimum(self.delays, other.delays).astype(np.int64)
        ends = np.maximum(np.add(self.delays, self.nb), np.add(other.delays, other.nb))
        return replace(
            self,
            na=max(self.na, other.na),
            nb=int((ends - delays).max(initial=max(self.nb, other.nb))),
            feedthrough=self.feedthrough or other.feedthrough,
        ).with_delays(delays.tolist())

    def padded(self, coefficients: Floats, longer: "Lags") -> Floats:
        """[..., regressors + 1], laid out for lags that cover these."""
        columns = [longer.terms.index(term) for term in self.terms]
        padded = np.zeros((*coefficients.shape[:-1], longer.regressors + 1))
        padded[..., [*columns, -1]] = coefficients
        return padded

    def rows(self, signals: Signals) -> Ints:
        """The rows that a transition leaves, and for which all of z was logged."""
        rows = signals.departures(self.memory)
        if self.feedthrough:
            return rows[~signals.is_imputed[rows + 1]]
        return rows

    def gather(self, values: Floats, rows: Ints) -> Floats:
        """z without its 1, for the transitions that leave `rows`."""
        width = values.shape[1]
        offsets = self.channel - self.age * width
        return values.ravel().take((rows * width)[:, None] + offsets)

    def batches(self, rows: Ints) -> list[Ints]:
        columns = len(self.channel)
        size = max(_BATCH_ENTRIES // columns, 2 * columns)
        return [rows[first : first + size] for first in range(0, len(rows), size)]


@dataclass(frozen=True)
class Units:
    """A standardisation. Each channel's value in working units is (reading - centre) / scale."""

    centre: Floats
    scale: Floats

    @classmethod
    def of(cls, signals: Signals, is_centred: bool) -> "Units":
        centres = []
        spreads = []
        for column in signals.readings():
            centre = column.mean() if is_centred else 0.0
            centres.append(centre)
            spreads.append(np.sqrt(np.mean((column - centre) ** 2)))
        return cls.from_spreads(np.array(centres), np.array(spreads))

    @classmethod
    def from_spreads(cls, centre: Floats, spread: Floats) -> "Units":
        """A constant channel has no spread, so it is scaled by its level."""
        level = np.where(centre == 0, 1.0, np.abs(centre))
        is_varying = spread > _CONSTANT_TOLERANCE * np.abs(centre)
        return cls(centre, np.where(is_varying, spread, level))

    def standardised(self, readings: Floats, channels: Ints | slice = slice(None)) -> Floats:
        """Readings [..., channels] in working units."""
        return (readings - self.centre[channels]) / self.scale[channels]

    def to_working(self, channels: Ints) -> Floats:
        """The matrix that takes [readings of `channels`, 1] to working units."""
        matrix = np.diag(np.append(1 / self.scale[channels], 1.0))
        matrix[:-1, -1] = -self.centre[channels] / self.scale[channels]
        return matrix

    def restore(self, lags: Lags, coefficients: Floats) -> Floats:
        """Coefficients [..., outputs, regressors + 1] in the readings' units."""
        output_scale = self.scale[: lags.outputs, None]
        restored = output_scale * coefficients @ self.to_working(lags.regressor_channel)
        restored[..., -1] += self.centre[: lags.outputs]
        return restored

    def restore_covariance(self, covariance: Floats) -> Floats:
        """A covariance [..., outputs, outputs] in the readings' units."""
        scale = self.scale[: covariance.shape[-1]]
        return covariance * scale * scale[:, None]


def checked_rows(signals: Signals, lags: Lags, intercept: bool) -> Ints:
    """`lags.rows`, if there are enough of them for a regression that fits in memory."""
    columns = lags.regressors + int(intercept) + lags.outputs
    rows = lags.rows(signals)
    if len(rows) < columns:
        remedy = "Give more logs or fewer lags. Rows must be time, and columns channels."
        if not signals.is_mostly_complete:
            remedy = (
                "Most rows lack a reading. Only the automatic lags allow for that, given an input "
                "and a few dozen readings of each output, and no mask, penalty or weights."
            )
        raise InputError(
            f"{lags.outputs:,} outputs and {lags.inputs:,} inputs at lags ({lags.na:,}, "
            f"{lags.nb:,}) and delay {lags.delay} need at least {columns:,} transitions with all "
            f"their lags, and the logs have {len(rows):,}. {remedy}"
        )
    require_memory(32 * columns**2, f"A regression on {columns:,} columns", "Use fewer lags.")
    return rows


def moment_root(signals: Signals, lags: Lags, units: Units, rows: Ints) -> Floats:
    """R with R'R = Σ weight zz' over the transitions that leave `rows`, in working units.

    It is a QR factorisation updated batch by batch, so the design matrix is never held whole.
    """
    size = len(lags.channel) + 1
    centre = units.centre[lags.channel]
    values = np.ascontiguousarray(signals.values)
    root = np.zeros((size, size), order="F")
    for batch in lags.batches(rows):
        block = np.ones((len(batch), size), order="F")
        np.subtract(lags.gather(values, batch), centre, out=block[:, :-1])
        block *= np.sqrt(signals.weight[batch])[:, None]
        root = dtpqrt(
            0, min(_QR_BLOCK_SIZE, size), root, block, overwrite_a=True, overwrite_b=True
        )[0]
    return np.triu(root) / np.append(units.scale[lags.channel], 1.0)


def normalised(root: Floats) -> Floats:
    """A root of E[zz'], from a root of Σ zz'. The constant's column gives the total weight."""
    return root / np.linalg.norm(root[:, -1])


def yule_walker_root(signals: Signals, lags: Lags, is_centred: bool) -> tuple[Floats, Units]:
    """`moment_root` for the Yule-Walker equations, and its units.

    Their block Toeplitz moments are those of segments padded at both ends with the mean.
    """
    if (signals.weight[signals.departures()] != 1).any():
        raise InputError(
            "method='moments' takes neither a target nor counts. Use method='likelihood'."
        )
    rows = signals.departures() if lags.inputs else np.flatnonzero(signals.has_outputs)
    lengths = np.diff(np.flatnonzero(signals.complete_run[rows] == 1), append=len(rows))
    channels = signals.values.shape[1]
    centre = signals.values[rows].mean(axis=0) if is_centred else np.zeros(channels)
    spread = np.sqrt(np.mean((signals.values[rows] - centre) ** 2, axis=0))
    units = Units.from_spreads(centre, spread)

    padded_lengths = lengths + 2 * lags.memory
    first_rows = starts_of(padded_lengths)[:-1] + lags.memory
    values = np.tile(centre, (padded_lengths.sum(), 1))
    values[spans(first_rows, lengths)] = signals.values[rows]
    padded = Signals.whole(signals.channels, values, padded_lengths)
    root = moment_root(padded, lags, units, padded.departures(lags.memory))

    # The padding is not counted, and centred columns are uncorrelated with the constant.
    root[:, -1] = 0.0
    constant_row = np.zeros(len(root))
    constant_row[-1] = np.sqrt(len(rows))
    return triangle_of(root, constant_row), units
