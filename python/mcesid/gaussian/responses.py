"""The gain and the step and frequency responses, with bands from drawn coefficients."""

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
from mcesid.gaussian.system import grows
from mcesid.gaussian.uncertainty import bounds, spanned

_DRAWS = 1000


@dataclass(frozen=True, eq=False, repr=False)
class Band:
    """An estimate with a 95% band. Its last axes are [outputs, inputs and then disturbances].

    The ends are infinite where the logs set no bound, and NaN if the model holds no covariance.

    Attributes:
        value: The model's own.
    """

    value: AnyArray
    _data: GaussianData
    _of_draws: Callable[[Lags, Floats], Floats]  # the same quantity, for drawn coefficients

    @cached_property
    def _ends(self) -> Floats:
        data = self._data
        if data.uncertainty is None:
            return np.full((2, *self.value.shape), np.nan)
        if not data.is_identified:
            ends = bounds(np.full((1, *self.value.shape), np.nan))
        else:
            rng, each = np.random.default_rng(0), []
            for system, doubt in data.doubts:
                _require_room(system.lags, _DRAWS, self.value.size)
                drawn = system.coefficients + doubt.coefficient_errors(_DRAWS, rng)
                each.append(bounds(self._of_draws(system.lags, drawn)))
            ends = spanned(each)
        return ends.clip(min=0) if np.iscomplexobj(self.value) else ends

    def _end(self, index: int) -> Floats:
        if self._data.band_caution:
            warn(self._data.band_caution)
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


def _require_room(lags: Lags, systems: int, entries: int) -> None:
    size = 48 * systems * (entries + lags.na * lags.outputs * lags.inputs + 1)
    require_memory(size, f"A response of {entries:,} numbers", "Ask for fewer points.")


def _own_coefficients(data: GaussianData, points: int) -> Floats:
    system = data.system
    if system.horizon is not None:
        raise InputError("This model varies with time. Ask one step of it: at_step(0).")
    _require_room(system.lags, 1, points * system.lags.outputs * system.lags.inputs)
    return system.coefficients


def _polynomials(lags: Lags, systems: Floats, frequency: float) -> tuple[AnyArray, AnyArray]:
    """The transfer matrix is the inverse of the first, times the second."""
    own = slice(lags.regressors)
    phases = np.exp(-1j * frequency * (lags.age[own, None] + 1))
    sums = np.tensordot(
        systems[..., :-1], phases * np.eye(lags.outputs + lags.inputs)[lags.channel[own]], 1
    )
    return np.eye(lags.outputs) - sums[..., : lags.outputs], sums[..., lags.outputs :]


def _transfer(denominator: AnyArray, numerator: AnyArray) -> AnyArray:
    """NaN at a pole."""
    is_pole = np.linalg.slogdet(denominator)[0][:, None, None] == 0
    safe = np.where(is_pole, np.eye(denominator.shape[1]), denominator)
    return np.where(is_pole, np.nan, np.linalg.solve(safe, numerator))


def _settled_gains(is_stable: bool, lags: Lags, systems: Floats) -> Floats:
    """NaN for a system that never settles: one with a real pole past 1, or any if unstable."""
    denominator, numerator = (own.real for own in _polynomials(lags, systems, 0))
    settles = (np.linalg.slogdet(denominator)[0] > 0) & is_stable
    return np.where(settles[:, None, None], _transfer(denominator, numerator), np.nan)


def dc_gain(data: GaussianData) -> Band:
    lags, is_stable = data.system.lags, not grows(data.system.poles)
    value = _transfer(*_polynomials(lags, _own_coefficients(data, 1), 0))[0].real
    return Band(value, data, partial(_settled_gains, is_stable))


def _transfers(lags: Lags, frequencies: Floats, systems: Floats) -> AnyArray:
    return np.stack([_transfer(*_polynomials(lags, systems, own)) for own in frequencies], axis=1)


def _magnitudes(frequencies: Floats, lags: Lags, systems: Floats) -> Floats:
    return np.abs(_transfers(lags, frequencies, systems))


def frequency_response(data: GaussianData, frequencies: ArrayLike) -> Band:
    given, lags = np.atleast_1d(as_floats(frequencies, "frequencies")), data.system.lags
    if given.ndim != 1 or not len(given) or not (np.abs(given) <= np.pi * (1 + 1e-9)).all():
        raise InputError(
            "frequencies must be a list of radians a sample, up to pi. Multiply radians a second "
            "by the sampling period."
        )
    value = _transfers(lags, given, _own_coefficients(data, len(given)))[0]
    return Band(value, data, partial(_magnitudes, given))


def _steps(steps: int, lags: Lags, systems: Floats) -> Floats:
    n = lags.outputs
    driven = slice(lags.na * n, lags.regressors)
    inputs = np.eye(lags.inputs)[lags.channel[driven] - n]
    # Newest first, so that each step's lags are one slice.
    past = np.zeros((len(systems), (steps + lags.na) * n, lags.inputs))
    with np.errstate(over="ignore", invalid="ignore"):
        for step in range(steps):
            if step <= lags.past_actions:
                forced = systems[..., driven] @ (inputs * (lags.age[driven, None] < step))
            end = (steps - step) * n
            own = systems[..., : lags.na * n] @ past[:, end : end + lags.na * n]
            past[:, end - n : end] = forced + own
    return past[:, : steps * n].reshape(len(systems), steps, n, lags.inputs)[:, ::-1]


def step_response(data: GaussianData, steps: int) -> Band:
    respond = partial(_steps, whole_number(steps, "steps", 1, LONGEST_HORIZON))
    return Band(respond(data.system.lags, _own_coefficients(data, steps))[0].copy(), data, respond)
