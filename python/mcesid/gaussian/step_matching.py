"""Model reduction: a continuous plant with dead time that matches a sampled step response.

Time is in samples. A plant's parameters are b, its dead time, a0 and, at second order, a1.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mcesid.base.arrays import AnyArray, Floats
from mcesid.base.errors import InputError
from mcesid.gaussian.responses import settling_steps, step_responses
from mcesid.gaussian.system import System
from mcesid.gaussian.uncertainty import UncertainSystem

_DRAWS = 400
_MOST_STEPS = 20_000
_SETTLED_RUN = 4  # times the matched steps, after which the response is taken as the gain
_UNSETTLED_STEPS = 100  # past the dead time, that are matched if the response never settles
_MOST_GROWTH = 5.0  # the logarithm of an unstable response's, over the matched steps
_GAIN_WEIGHT = 100.0  # of an error in the gain, against the same error in every matched step
_CLOSE_MATCH = 0.01  # of the response's spread, within which a first order serves
_NUDGE = 1e-4
_INTEGRATING = 0.05  # a pole times the matched steps, below which it is the model's integrator
_TINY = 1e-9


def continuous_poles(parameters: Floats) -> AnyArray:
    """[..., order], slowest first."""
    a0 = parameters[..., 2:3]
    if parameters.shape[-1] == 3:
        return -a0 + 0j
    half = parameters[..., 3:] / 2
    fast = -half - np.sqrt(half**2 - a0 + 0j)
    return np.concatenate([a0 / fast, fast], axis=-1)


def continuous_response(parameters: Floats, steps: int) -> Floats:
    """To a unit step, of b exp(-dead time s) over s + a0 or s² + a1 s + a0."""
    times = (np.arange(steps) - parameters[1]).clip(min=0)
    poles = continuous_poles(parameters)
    poles[np.abs(poles) < _TINY**2] = _TINY**2
    if len(poles) == 2 and abs(poles[0] - poles[1]) < _NUDGE * abs(poles[0]):
        poles = poles.mean() * (1 + _NUDGE * np.array([-0.5, 0.5]))
    modes = np.expm1(poles[:, None] * times) / poles[:, None]
    shape = modes[0] if len(poles) == 1 else (modes[0] - modes[1]) / (poles[0] - poles[1])
    return np.asarray(parameters[0] * shape.real)


@dataclass(frozen=True)
class StepMatch:
    """Least squares on one pair's step response. A settled one keeps its gain."""

    system: System
    output: int
    source: int  # among the exogenous inputs
    steps: int  # that are matched
    is_settled: bool

    @classmethod
    def of(cls, system: System, output: int, source: int) -> "StepMatch":
        """Over the steps that the response takes to settle, or over a few if it never does."""
        shortest = 2 * system.lags.memory + 10
        response = step_responses(_MOST_STEPS, system, [source])[0, :, output, 0]
        if not response[: 2 * shortest].any():
            raise InputError("That input does not act on that output in this model. Name another.")
        settling = settling_steps(response) if np.isfinite(response).all() else _MOST_STEPS
        if _SETTLED_RUN * settling < _MOST_STEPS:
            return cls(system, output, source, max(settling, shortest), is_settled=True)
        growth = max(math.log(abs(system.poles[0])), _TINY)
        steps = system.lags.memory + min(_UNSETTLED_STEPS, math.ceil(_MOST_GROWTH / growth))
        return cls(system, output, source, steps, is_settled=False)

    @property
    def _run_steps(self) -> int:
        return _SETTLED_RUN * self.steps if self.is_settled else self.steps

    def _compared(self, responses: Floats) -> Floats:
        """[..., steps + 1]: the matched steps, and then the last value under the gain's weight."""
        weight = _GAIN_WEIGHT * math.sqrt(self.steps) if self.is_settled else 0.0
        return np.concatenate([responses[..., : self.steps], weight * responses[..., -1:]], axis=-1)

    def _targets_of(self, systems: System) -> Floats:
        """[stages, steps + 1]."""
        responses = step_responses(self._run_steps, systems, [self.source])
        return self._compared(responses[:, :, self.output, 0])

    @cached_property
    def targets(self) -> Floats:
        return np.asarray(self._targets_of(self.system)[0])

    def predictions(self, parameters: Floats) -> Floats:
        return self._compared(continuous_response(parameters, self._run_steps))

    def solve(self, starts: list[list[float]]) -> tuple[Floats, float]:
        """The best parameters, and the error as a share of the response's spread."""
        from scipy.optimize import least_squares

        targets = self.targets
        size = np.abs(targets[:-1]).max()
        solutions = []
        for start in starts:
            unit = self.predictions(np.array([1.0, *start]))
            if not np.isfinite(unit).all() or not unit.any():
                continue
            solutions.append(
                least_squares(
                    lambda parameters: self.predictions(parameters) - targets / size,
                    [unit @ targets / (unit @ unit) / size, *start],
                    x_scale="jac",
                    max_nfev=100,
                )
            )
        best = min(solutions, key=lambda solution: solution.cost)
        parameters = best.x * np.append(size, np.ones(len(best.x) - 1))
        slowest_rate = abs(continuous_poles(parameters)[0])
        if self.system.integrates and slowest_rate * self.steps < _INTEGRATING:
            parameters[2] = 0.0
        spread = np.linalg.norm(targets[:-1] - targets[:-1].mean()) / size
        return parameters, float(np.linalg.norm(best.fun[:-1]) / spread)

    def drawn(self, centre: UncertainSystem, start: Floats) -> Floats:
        """[draws, parameters], by the delta method."""
        matching = self if centre.system is self.system else replace(self, system=centre.system)
        parameters, _ = matching.solve([start[1:].tolist()])
        nudges = np.diag(_NUDGE * np.abs(parameters).clip(min=self.steps**-2.0))
        nudges[0, 0], nudges[1, 1] = _NUDGE * parameters[0], _NUDGE
        matched = self.predictions(parameters)
        jacobian = [self.predictions(parameters + nudge) - matched for nudge in nudges]
        scale = np.linalg.norm(jacobian, axis=1) + np.finfo(float).tiny
        systems = centre.drawn(_DRAWS, np.random.default_rng(0))
        errors = systems.coefficients - centre.system.coefficients
        nearby = replace(systems, coefficients=centre.system.coefficients + _NUDGE * errors)
        changes = (self._targets_of(nearby) - matching.targets) / _NUDGE
        steps = np.linalg.lstsq(np.transpose(jacobian) / scale, changes.T)[0].T / scale
        return np.asarray(parameters + steps @ nudges)


def best_plant(matching: StepMatch, order: int | None) -> tuple[Floats, float]:
    """Of the given order, or else of the second only if that halves an error which matters."""
    poles = matching.system.poles
    sizes = np.abs(matching.targets[:-1])
    # The two-point method: a first-order lag reaches 28% and 63% two thirds of a constant apart.
    early, late = (int(np.argmax(sizes >= share * sizes.max())) for share in (0.28, 0.63))
    rate = 1 / max(1.5 * (late - early), 0.5)
    onset = max(int(np.argmax(sizes > 0)) - 1, 0)
    with np.errstate(over="ignore", invalid="ignore"):
        first, first_error = matching.solve(
            [[onset + 0.1, rate], [max(late - 1 / rate, 0.1), rate], [onset + 0.1, _TINY]]
        )
        if order == 1 or (order is None and first_error < _CLOSE_MATCH):
            return first, first_error
        lag = max(first[1] - onset, 0.5)
        starts = [[onset + 0.1, first[2] / lag, first[2] + 1 / lag]]
        starts += [[onset + 0.1, rate**2, 2 * damping * rate] for damping in (0.2, 0.7)]
        for pole in np.log(poles[poles.imag > 0][:2]):
            starts.append([onset + 0.1, abs(pole) ** 2, -2 * pole.real])
        second, second_error = matching.solve(starts)
    is_second = order == 2 or second_error < first_error / 2
    return (second, second_error) if is_second else (first, first_error)
