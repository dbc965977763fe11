"""The DC gain and the step and frequency responses, with bands from drawn coefficients.

Each function of a `System` answers for all of its stages, along a leading axis.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from numpy.typing import ArrayLike

from mcesid.base.arrays import AnyArray, Floats, read_only
from mcesid.base.checks import LONGEST_HORIZON, as_floats, require_memory, whole_number
from mcesid.base.errors import InputError, warn
from mcesid.base.kernels import make_team
from mcesid.gaussian.design import Lags
from mcesid.gaussian.model_data import GaussianData
from mcesid.gaussian.system import System, is_unstable
from mcesid.gaussian.uncertainty import band_union, percentile_band

_DRAWS = 1000
_BATCH_MATRICES = 4000
_BESIDE_POLE = 1e-9
_SETTLED = 0.01  # of the largest change
_NYQUIST = np.pi * (1 + 1e-9)  # with room for rounding


@dataclass(frozen=True, eq=False, repr=False)
class Band:
    """An estimate with a 95% band. Its last axes are [outputs, inputs and then disturbances].

    The ends are infinite where the logs set no bound, and NaN if the model holds no covariance.

    Attributes:
        value: The model's estimate.
    """

    value: AnyArray
    _data: GaussianData
    _response: Callable[[System], Floats]  # the same quantity, for drawn coefficients

    @cached_property
    def _ends(self) -> Floats:
        """The lower and the upper end, stacked."""
        if self._data.uncertainty is None:
            return np.full((2, *self.value.shape), np.nan)
        if self._data.is_identified:
            ends = self._sampled_ends()
        else:
            ends = np.array([np.full(self.value.shape, end) for end in (-np.inf, np.inf)])
        return ends.clip(min=0) if np.iscomplexobj(self.value) else ends

    def _sampled_ends(self) -> Floats:
        rng = np.random.default_rng(0)
        bands = []
        for centre in self._data.band_systems:
            _require_room(centre.system.lags, _DRAWS, self.value.size)
            bands.append(percentile_band(self._response(centre.drawn(_DRAWS, rng))))
        return band_union(bands)

    def _end(self, index: int) -> Floats:
        if self._data.band_warning:
            warn(self._data.band_warning)
        return read_only(self._ends[index])

    @property
    def lower(self) -> Floats:
        """The band's lower end, on the magnitude if the value is complex."""
        return self._end(0)

    @property
    def upper(self) -> Floats:
        """The band's upper end, on the magnitude if the value is complex."""
        return self._end(1)

    def __repr__(self) -> str:
        return f"Band(value={self.value!r},\n     lower={self.lower!r},\n     upper={self.upper!r})"


def dc_gain(data: GaussianData) -> Band:
    system = _stationary_system(data, points=1)
    gain = frequency_responses(np.zeros(1), system)[0, 0].real
    if system.integrates:
        # Just beside a pole at 1, an integrator's response halves when the distance doubles.
        near, farther = frequency_responses(-1j * _BESIDE_POLE * np.array([1, 2]), system)[0].real
        gain = np.where(np.abs(near) > 1.5 * np.abs(farther), np.copysign(np.inf, near), near)
    return Band(gain, data, partial(settled_gains, not is_unstable(system.poles)))


def frequency_response(data: GaussianData, frequencies: ArrayLike) -> Band:
    radians = np.atleast_1d(as_floats(frequencies, "frequencies"))
    if radians.ndim != 1 or len(radians) == 0 or not (np.abs(radians) <= _NYQUIST).all():
        raise InputError(
            "frequencies must be a list of radians a sample, up to pi. Multiply radians a second "
            "by the sampling period."
        )
    response = frequency_responses(radians, _stationary_system(data, len(radians)))[0]
    return Band(response, data, partial(_magnitudes, radians))


def step_response(data: GaussianData, steps: int) -> Band:
    steps = whole_number(steps, "steps", 1, LONGEST_HORIZON)
    response = step_responses(steps, _stationary_system(data, steps))[0]
    return Band(response, data, partial(step_responses, steps))


def _require_room(lags: Lags, systems: int, entries: int) -> None:
    size = 48 * systems * (entries + lags.output_regressors * lags.inputs + 1)
    require_memory(size, f"A response of {entries:,} numbers", "Ask for fewer points.")


def _stationary_system(data: GaussianData, points: int) -> System:
    """The model's, if it is stationary and a response at this many points fits in memory."""
    system = data.system
    if system.horizon is not None:
        raise InputError("This model varies with time. Ask one step of it: at_step(0).")
    _require_room(system.lags, 1, points * system.lags.outputs * system.lags.inputs)
    return system


def _polynomials(system: System, frequencies: AnyArray) -> tuple[AnyArray, AnyArray]:
    """The denominator A(q) and the numerator B(q) at q = exp(i frequency), after two axes."""
    lags = system.lags
    phases = np.exp(-1j * np.outer(frequencies, lags.regressor_age + 1))
    channel_indicators = np.eye(lags.outputs + lags.inputs)[lags.regressor_channel]
    by_channel = system.coefficients[:, None, :, :-1] @ (phases[..., None] * channel_indicators)
    denominator = np.eye(lags.outputs) - by_channel[..., : lags.outputs]
    return denominator, by_channel[..., lags.outputs :]


def _transfer_matrices(denominator: AnyArray, numerator: AnyArray) -> AnyArray:
    """The denominator's inverse times the numerator, or NaN at a pole."""
    is_pole = np.linalg.slogdet(denominator).sign[..., None, None] == 0
    invertible = np.where(is_pole, np.eye(denominator.shape[-1]), denominator)
    return np.where(is_pole, np.nan, np.linalg.solve(invertible, numerator))


def settled_gains(is_stable: bool, system: System) -> Floats:
    """NaN for an output with a real pole past 1, and for all if the fitted model is unstable."""
    denominator, numerator = (part[:, 0].real for part in _polynomials(system, np.zeros(1)))
    settles = (np.linalg.slogdet(denominator).sign > 0)[:, None]
    if not (denominator * (1 - np.eye(system.lags.outputs))).any():  # no output drives another
        settles = denominator.diagonal(0, 1, 2) > 0
    return np.where(
        settles[..., None] & is_stable, _transfer_matrices(denominator, numerator), np.nan
    )


def frequency_responses(frequencies: AnyArray, system: System) -> AnyArray:
    """[stages, frequencies, outputs, inputs]."""
    batches = np.array_split(frequencies, 1 + len(frequencies) * system.stages // _BATCH_MATRICES)
    responses = [_transfer_matrices(*_polynomials(system, batch)) for batch in batches]
    return np.concatenate(responses, axis=1)


def _magnitudes(frequencies: Floats, system: System) -> Floats:
    return np.abs(frequency_responses(frequencies, system))


def step_responses(steps: int, system: System, sources: list[int] | None = None) -> Floats:
    """[stages, steps, outputs, inputs], from rest. `sources` picks some of the inputs."""
    lags, team = system.lags, make_team(1)
    coefficients = system.coefficients.copy()
    coefficients[..., -1] = 0.0
    realisation = System(lags, coefficients, system.covariances).realisation
    # A run for each input, which begins with a row at rest.
    stepped = np.eye(lags.inputs)[slice(None) if sources is None else sources]
    values = np.zeros((len(stepped), steps + 1, lags.outputs + lags.inputs))
    values[:, 1:, lags.outputs :] = stepped[:, None]
    firsts = np.arange(len(stepped)) * (steps + 1)
    runs = (
        values.reshape(-1, values.shape[-1]),
        np.column_stack([firsts, firsts + steps + 1]),
        np.zeros((len(stepped), realisation.states)),
        np.zeros_like(firsts),
    )
    responses = np.array(
        [
            realisation.kernel(np.s_[stage : stage + 1]).free_responses(*runs, team)
            for stage in range(system.stages)
        ]
    ).reshape(system.stages, len(stepped), steps + 1, lags.outputs)
    return np.ascontiguousarray(np.moveaxis(responses[:, :, 1:], 1, -1))


def settling_steps(responses: Floats) -> int:
    """Until each of [steps, ...] has come close to where it ends."""
    is_moving = np.abs(responses - responses[-1]) > _SETTLED * np.abs(responses).max(axis=0)
    return int(np.flatnonzero(is_moving.reshape(len(responses), -1).any(axis=1)).max(initial=0))
