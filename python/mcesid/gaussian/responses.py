"""The gain and the step and frequency responses, with bands from drawn coefficients."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mcesid.base.arrays import AnyArray, Floats
from mcesid.base.checks import as_floats, require_memory, whole_number
from mcesid.base.errors import InputError
from mcesid.gaussian.design import Lags
from mcesid.gaussian.model_data import GaussianData
from mcesid.gaussian.system import grows
from mcesid.gaussian.uncertainty import bounds

_DRAWS = 1000


@dataclass(frozen=True, eq=False)
class Band:
    """An estimate whose last axes are [outputs, inputs and then disturbances].

    Attributes:
        value: The model's own.
        lower: The lower end of a 95% band, on the magnitude if the value is complex. It is
            infinite where the logs set no bound, and NaN if the model holds no covariance.
        upper: The upper end.
    """

    value: AnyArray
    lower: Floats
    upper: Floats


def _systems(data: GaussianData) -> Floats:
    """The model's coefficients, and then draws of them."""
    if data.system.horizon is not None:
        raise InputError("This model varies with time. Ask one step of it: at_step(0).")
    packed = data.system.coefficients
    if data.uncertainty is None:
        return packed
    errors = data.uncertainty.coefficient_errors(_DRAWS, np.random.default_rng(0))
    return np.concatenate([packed, packed + errors])


def _band(data: GaussianData, value: AnyArray, draws: Floats) -> Band:
    if not len(draws):
        return Band(value, *np.full((2, *value.shape), np.nan))
    if not data.is_identified:
        draws = np.full((1, *value.shape), np.nan)
    return Band(value, *bounds(draws))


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


def dc_gain(data: GaussianData) -> Band:
    denominator, numerator = (own.real for own in _polynomials(data.system.lags, _systems(data), 0))
    gains = _transfer(denominator, numerator)
    # A system with a real pole past 1 never settles, and nor does an unstable model.
    never_settles = (np.linalg.slogdet(denominator)[0] <= 0) | grows(data.system.poles)
    return _band(data, gains[0], np.where(never_settles[:, None, None], np.nan, gains)[1:])


def _require_room(lags: Lags, points: int) -> None:
    size = 48 * (_DRAWS + 1) * (points + lags.na) * lags.outputs * max(lags.inputs, 1)
    require_memory(size, f"A response at {points:,} points", "Ask for fewer.")


def frequency_response(data: GaussianData, frequencies: Any) -> Band:
    given, lags = np.atleast_1d(as_floats(frequencies, "frequencies")), data.system.lags
    if given.ndim != 1 or not len(given) or not (np.abs(given) <= np.pi * (1 + 1e-9)).all():
        raise InputError(
            "frequencies must be a list of radians a sample, up to pi. Multiply radians a second "
            "by the sampling period."
        )
    _require_room(lags, len(given))
    systems = _systems(data)
    values = np.stack([_transfer(*_polynomials(lags, systems, own)) for own in given], axis=1)
    band = _band(data, values[0].copy(), np.abs(values[1:]))
    return Band(band.value, band.lower.clip(min=0), band.upper)


def step_response(data: GaussianData, steps: int) -> Band:
    lags, n = data.system.lags, data.system.lags.outputs
    _require_room(lags, whole_number(steps, "steps"))
    systems, driven = _systems(data), slice(lags.na * n, lags.regressors)
    inputs = np.eye(lags.inputs)[lags.channel[driven] - n]
    # Newest first, so that each step's lags are one slice.
    past = np.zeros((len(systems), (steps + lags.na) * n, lags.inputs))
    with np.errstate(over="ignore", invalid="ignore"):
        for step in range(steps):
            end = (steps - step) * n
            forced = systems[..., driven] @ (inputs * (lags.age[driven, None] < step))
            past[:, end - n : end] = (
                forced + systems[..., : lags.na * n] @ past[:, end : end + lags.na * n]
            )
    values = past[:, : steps * n].reshape(len(systems), steps, n, lags.inputs)[:, ::-1]
    return _band(data, values[0].copy(), values[1:])
