"""The DC gain and the step and frequency responses, with bands from drawn coefficients.

Throughout, `coefficients` is a stack of systems: [systems, outputs, regressors + 1].
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from numpy.typing import ArrayLike

from mcesid.base.arrays import AnyArray, Floats, read_only
from mcesid.base.checks import LONGEST_HORIZON, as_floats, require_memory, whole_number
from mcesid.base.errors import InputError, warn
from mcesid.gaussian.design import Lags
from mcesid.gaussian.model_data import GaussianData
from mcesid.gaussian.system import is_unstable
from mcesid.gaussian.uncertainty import band_union, percentile_band

_DRAWS = 1000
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
    _response: Callable[[Lags, Floats], Floats]  # the same quantity, for drawn coefficients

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
        for system, uncertainty in self._data.band_systems:
            _require_room(system.lags, _DRAWS, self.value.size)
            coefficients = system.coefficients + uncertainty.coefficient_errors(_DRAWS, rng)
            bands.append(percentile_band(self._response(system.lags, coefficients)))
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
    coefficients = _stationary_coefficients(data, points=1)
    gain = _transfer_matrices(*_polynomials(data.system.lags, coefficients, 0))[0].real
    is_stable = not is_unstable(data.system.poles)
    return Band(gain, data, partial(_settled_gains, is_stable))


def frequency_response(data: GaussianData, frequencies: ArrayLike) -> Band:
    radians = np.atleast_1d(as_floats(frequencies, "frequencies"))
    if radians.ndim != 1 or len(radians) == 0 or not (np.abs(radians) <= _NYQUIST).all():
        raise InputError(
            "frequencies must be a list of radians a sample, up to pi. Multiply radians a second "
            "by the sampling period."
        )
    coefficients = _stationary_coefficients(data, len(radians))
    response = _frequency_responses(radians, data.system.lags, coefficients)[0]
    return Band(response, data, partial(_magnitudes, radians))


def step_response(data: GaussianData, steps: int) -> Band:
    steps = whole_number(steps, "steps", 1, LONGEST_HORIZON)
    coefficients = _stationary_coefficients(data, steps)
    response = _step_responses(steps, data.system.lags, coefficients)[0].copy()
    return Band(response, data, partial(_step_responses, steps))


def _require_room(lags: Lags, systems: int, entries: int) -> None:
    size = 48 * systems * (entries + lags.output_regressors * lags.inputs + 1)
    require_memory(size, f"A response of {entries:,} numbers", "Ask for fewer points.")


def _stationary_coefficients(data: GaussianData, points: int) -> Floats:
    """The model's, if it is stationary and a response at this many points fits in memory."""
    system = data.system
    if system.horizon is not None:
        raise InputError("This model varies with time. Ask one step of it: at_step(0).")
    _require_room(system.lags, 1, points * system.lags.outputs * system.lags.inputs)
    return system.coefficients


def _polynomials(lags: Lags, coefficients: Floats, frequency: float) -> tuple[AnyArray, AnyArray]:
    """The denominator A(q) and the numerator B(q), at q = exp(i frequency)."""
    ages = lags.age[: lags.regressors, None]
    phases = np.exp(-1j * frequency * (ages + 1))
    channel_indicators = np.eye(lags.outputs + lags.inputs)[lags.regressor_channel]
    by_channel = np.tensordot(coefficients[..., :-1], phases * channel_indicators, 1)
    denominator = np.eye(lags.outputs) - by_channel[..., : lags.outputs]
    return denominator, by_channel[..., lags.outputs :]


def _transfer_matrices(denominator: AnyArray, numerator: AnyArray) -> AnyArray:
    """The denominator's inverse times the numerator, or NaN at a pole."""
    is_pole = np.linalg.slogdet(denominator).sign[:, None, None] == 0
    invertible = np.where(is_pole, np.eye(denominator.shape[1]), denominator)
    return np.where(is_pole, np.nan, np.linalg.solve(invertible, numerator))


def _settled_gains(is_stable: bool, lags: Lags, coefficients: Floats) -> Floats:
    """NaN for a system with a real pole past 1, and for all if the fitted model is unstable."""
    denominator, numerator = _polynomials(lags, coefficients, 0)
    gains = _transfer_matrices(denominator.real, numerator.real)
    settles = (np.linalg.slogdet(denominator.real).sign > 0) & is_stable
    return np.where(settles[:, None, None], gains, np.nan)


def _frequency_responses(frequencies: Floats, lags: Lags, coefficients: Floats) -> AnyArray:
    """[systems, frequencies, outputs, inputs]."""
    responses = [
        _transfer_matrices(*_polynomials(lags, coefficients, frequency))
        for frequency in frequencies
    ]
    return np.stack(responses, axis=1)


def _magnitudes(frequencies: Floats, lags: Lags, coefficients: Floats) -> Floats:
    return np.abs(_frequency_responses(frequencies, lags, coefficients))


def _step_responses(steps: int, lags: Lags, coefficients: Floats) -> Floats:
    """[systems, steps, outputs, inputs], from rest."""
    systems = len(coefficients)
    outputs = lags.outputs
    input_regressors = slice(lags.output_regressors, lags.regressors)
    on_outputs = coefficients[..., : lags.output_regressors]
    on_inputs = coefficients[..., input_regressors]
    input_indicators = np.eye(lags.inputs)[lags.channel[input_regressors] - outputs]

    # Newest first, so that each step's lagged outputs are a single slice.
    history = np.zeros((systems, (steps + lags.na) * outputs, lags.inputs))
    with np.errstate(over="ignore", invalid="ignore"):
        for step in range(steps):
            if step <= lags.past_actions:  # after which the step has reached every lag
                has_stepped = lags.age[input_regressors, None] < step
                forced = on_inputs @ (input_indicators * has_stepped)
            first_lag = (steps - step) * outputs
            lagged = history[:, first_lag : first_lag + lags.output_regressors]
            history[:, first_lag - outputs : first_lag] = forced + on_outputs @ lagged
    newest_first = history[:, : steps * outputs].reshape(systems, steps, outputs, lags.inputs)
    return newest_first[:, ::-1]
