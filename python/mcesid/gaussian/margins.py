"""How near a loop is to instability, and how it answers a step in its reference."""

import math
from dataclasses import dataclass

import numpy as np

from mcesid.base.arrays import AnyArray, Floats
from mcesid.gaussian.loop import loop_moments, loop_poles
from mcesid.gaussian.loop_setup import LoopSetup
from mcesid.gaussian.responses import frequency_responses
from mcesid.gaussian.system import is_unstable

# In radians a sample. The even part follows the phase of a long dead time.
_FREQUENCIES = np.union1d(np.geomspace(1e-7, np.pi, 2000), np.linspace(0, np.pi, 2001)[1:])
_NEARLY_REAL = 1e-3  # the imaginary part over the real, of a loop with no integrator at frequency 0
_SETTLING_BAND = 0.02  # of the step
_AT_REST = 1e-3  # of the step, over the later half of a run
_RUN_LENGTHS = [4**power for power in range(4, 10)]


@dataclass(frozen=True)
class Margins:
    """With several inputs they are the least of any one loop, while the others stay closed."""

    phase: float  # in degrees
    gain: float  # a factor
    is_stable: bool

    @classmethod
    def of(cls, setup: LoopSetup) -> "Margins | None":
        """None if nothing is fed back."""
        loop_gain = _loop_gain(setup)
        if not loop_gain.any():
            return None
        sensitivity = np.linalg.inv(np.eye(loop_gain.shape[-1]) + loop_gain)
        phases, gains = [math.inf], [math.inf]
        for loop in (1 / sensitivity.diagonal(0, 1, 2) - 1).T:
            at_unit_gain = _where_zero(loop, np.abs(loop) - 1)
            phases += (np.angle(at_unit_gain, deg=True) % 360 - 180).tolist()
            # The response is real at the Nyquist frequency too, and at 0.
            on_real_axis = np.append(_where_zero(loop, loop.imag), loop[-1]).real
            if abs(loop[0].imag) < _NEARLY_REAL * abs(loop[0].real):
                on_real_axis = np.append(on_real_axis, loop[0].real)
            gains += (-1 / on_real_axis[on_real_axis < 0]).tolist()
        phase = abs(min(phases, key=abs))
        is_stable = not is_unstable(loop_poles(setup))
        gain = min(gains, key=lambda factor: abs(math.log(factor)))
        return cls(phase if is_stable else -phase, gain, is_stable)


def _loop_gain(setup: LoopSetup) -> AnyArray:
    """[frequencies, inputs, inputs]: of the loop when it is broken at the plant's inputs."""
    controller, system = setup.controller, setup.system
    inputs, outputs = controller.D.shape
    plant = frequency_responses(_FREQUENCIES, system)[0, ..., :inputs]
    z = np.exp(1j * _FREQUENCIES)[:, None, None]
    from_row = controller.from_row[:, : outputs + inputs].copy()
    from_row[:, :outputs] -= controller.B
    dynamic = controller.C @ np.linalg.solve(z * np.eye(len(controller.A)) - controller.A, from_row)
    on_outputs = dynamic[..., :outputs] + controller.on_row[:, :outputs] - controller.D
    answer = on_outputs @ plant

    if controller.state_gain.any():
        channel, age = system.lags.state.regressor_channel, system.lags.state.regressor_age
        unit_inputs = np.broadcast_to(
            np.eye(system.lags.inputs, inputs), (len(z), system.lags.inputs, inputs)
        )
        state = np.hstack([plant, unit_inputs])[:, channel] / z ** age[:, None]
        state[:, :outputs] -= system.realisation.direct[0, :, :inputs]
        answer = answer + controller.state_gain @ state
    return -np.linalg.solve(np.eye(inputs) - dynamic[..., outputs:], answer)


def _where_zero(values: AnyArray, series: Floats) -> AnyArray:
    """The values, interpolated to each place where the series changes sign."""
    before = np.flatnonzero(np.signbit(series[:-1]) != np.signbit(series[1:]))
    share = series[before] / (series[before] - series[before + 1])
    return np.asarray(values[before] + share * (values[before + 1] - values[before]))


@dataclass(frozen=True)
class StepFigures:
    """Of the run with no noise, for the worst of the outputs that the step moves."""

    overshoot: float  # in percent of the step
    settling_steps: float

    @classmethod
    def of(cls, setup: LoopSetup) -> "StepFigures | None":
        """For the reference's largest step, with every signal held from then on.

        None if no output moves by more than its noise, or if the inputs are a varying sequence.
        """
        system = setup.system
        outputs = system.lags.outputs
        if system.horizon is not None or np.ptp(setup.feedforward, axis=0).any():
            return None
        noise = np.sqrt(system.covariances[0].diagonal())
        levels = loop_moments(setup.held_from(0, 0))[0][:, :outputs]
        if system.lags.feedthrough:  # the first row has already answered the controller
            levels = setup.start.history.mean[-1:, :outputs]
        jumps = np.abs(np.diff(setup.reference, axis=0, prepend=levels)) / noise
        step_row = 0
        if setup.controller.adds_to_input:
            step_row = int(np.nan_to_num(jumps).max(axis=1).argmax())

        for length in _RUN_LENGTHS:
            run = loop_moments(setup.held_from(step_row, step_row + length))[0][:, :outputs]
            before = run[step_row - 1] if step_row else levels[0]
            step = run[-1] - before
            if not np.isfinite(step).all():
                break
            is_moved = np.abs(step) > noise
            late_change = np.ptp(run[-length // 2 :], axis=0)
            is_steady = late_change <= _AT_REST * np.maximum(abs(step), noise)
            if not is_steady.all():
                continue
            if not is_moved.any():
                return None
            errors = (run[step_row:] - run[-1])[:, is_moved] / step[is_moved]
            unsettled = np.flatnonzero((np.abs(errors) > _SETTLING_BAND).any(axis=1))
            return cls(100 * float(errors.max()), float(unsettled.max(initial=-1) + 1))
        return cls(math.inf, math.inf)
