"""Linear controllers with memory, in one state-space form."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mcesid.base.arrays import Floats, Ints, read_only
from mcesid.base.checks import as_floats, require_finite
from mcesid.base.errors import InputError
from mcesid.base.extras import require
from mcesid.gaussian.history import History
from mcesid.gaussian.logged_controller import LoggedController
from mcesid.gaussian.normal import as_square, square_root
from mcesid.gaussian.policy import LinearPolicy, in_gain_order, is_labelled
from mcesid.gaussian.signals import Channels
from mcesid.logs.segments import SamplingPeriod


@dataclass(frozen=True, eq=False)
class PID:
    """A controller of the error e = reference - observation, in discrete time.

    It adds kp e[t] + ki (e[0] + ... + e[t]) + kd (e[t] - e[t-1]) to the input that was in force
    before the start, with e[-1] = 0. Under `limits` the sum stops while it would push further into
    a limit. Each gain is one number, one for each input and the output in the same position, or a
    matrix [inputs, outputs].

    Attributes:
        kp: The proportional gain.
        ki: The integral gain for each sample: a continuous one times the sampling period.
        kd: The derivative gain for each sample: a continuous one over the sampling period.
    """

    kp: ArrayLike
    ki: ArrayLike = 0.0
    kd: ArrayLike = 0.0

    def __post_init__(self) -> None:
        for name in ("kp", "ki", "kd"):
            given = getattr(self, name)
            gain = as_floats(given, name)
            require_finite(gain, name)
            # Labels are kept until there is a model to match them with.
            object.__setattr__(self, name, given.copy() if is_labelled(given) else read_only(gain))

    def __repr__(self) -> str:
        gains = (f"{name}={np.asarray(gain).tolist()}" for name, gain in vars(self).items())
        return f"PID({', '.join(gains)})"


@dataclass(frozen=True)
class Controller:
    """a = C c + D e + on_row z + state_gain x + an offset + noise, and c' = A c + B e + from_row z.

    Here e is the error, z the row of every channel, c the controller's memory and x the plant's
    lag state.
    """

    A: Floats
    B: Floats
    C: Floats
    D: Floats
    on_row: Floats
    from_row: Floats
    state_gain: Floats
    noise_root: Floats
    integrated_inputs: Ints  # those whose integral terms are the first entries of c
    adds_to_input: bool = False  # that was in force before the start
    remembers_rows: bool = False  # whether c is the recent rows, newest first; else it starts at 0

    @classmethod
    def open_loop(cls, channels: Channels, states: int) -> "Controller":
        """No feedback, so the action is the offset. The `with_` methods close the loop."""
        inputs, outputs, width = len(channels.inputs), len(channels.outputs), len(channels.names)
        return cls(
            A=np.zeros((0, 0)),
            B=np.zeros((0, outputs)),
            C=np.zeros((inputs, 0)),
            D=np.zeros((inputs, outputs)),
            on_row=np.zeros((inputs, width)),
            from_row=np.zeros((0, width)),
            state_gain=np.zeros((inputs, states)),
            noise_root=np.zeros((inputs, inputs)),
            integrated_inputs=np.zeros(0, dtype=np.int64),
        )

    def first_memory(self, history: History) -> tuple[Floats, Floats]:
        """Its mean, and a root of its covariance with a column for each of the deviations."""
        size = len(self.A)
        if not self.remembers_rows:
            return np.zeros(size), np.zeros((size, 0))
        held = pd.DataFrame(history.mean).ffill().bfill().to_numpy()
        recent = replace(history, mean=held).last(size // held.shape[1] + 1)
        deviations = recent.deviations[:, -2::-1].reshape(len(recent.deviations), size)
        return recent.mean[-2::-1].ravel()[:size], deviations.T

    def _of_error(self, A: Floats, B: Floats, C: Floats, D: Floats) -> "Controller":
        from_row = np.zeros((len(A), self.on_row.shape[1]))
        return replace(self, A=A, B=B, C=C, D=D, from_row=from_row, adds_to_input=True)

    def with_logged(self, logged: LoggedController) -> "Controller":
        rows, inputs, width = logged.weights.shape
        size = (rows - 1) * width
        return replace(
            self,
            A=np.eye(size, k=-width),
            B=np.zeros((size, self.B.shape[1])),
            C=logged.weights[1:].swapaxes(0, 1).reshape(inputs, size),
            on_row=logged.weights[0],
            from_row=np.eye(size, width),
            noise_root=square_root(logged.covariance),
            remembers_rows=size > 0,
        )

    def with_policy(self, policy: LinearPolicy) -> "Controller":
        if policy.gain.shape not in (self.D.shape, self.state_gain.shape):
            raise InputError(
                f"policy's gain has shape {policy.gain.shape}; it must be (inputs, outputs) = "
                f"{self.D.shape}, or {self.state_gain.shape} for the state of to_control."
            )
        state_gain = self.state_gain.copy()
        state_gain[:, : policy.gain.shape[1]] = policy.gain
        return replace(self, state_gain=state_gain, noise_root=square_root(policy.covariance))

    def with_pid(self, pid: PID, channels: Channels) -> "Controller":
        """Its state is the integral terms and then the previous error."""
        inputs, outputs = self.D.shape
        kp = _pid_matrix(pid.kp, channels, "kp")
        ki = _pid_matrix(pid.ki, channels, "ki")
        kd = _pid_matrix(pid.kd, channels, "kd")
        integrated_inputs = np.flatnonzero(ki.any(axis=1))
        controller = self._of_error(
            A=np.diag(np.append(np.ones(len(integrated_inputs)), np.zeros(outputs))),
            B=np.vstack([ki[integrated_inputs], np.eye(outputs)]),
            C=np.hstack([np.eye(inputs)[:, integrated_inputs], -kd]),
            D=kp + ki + kd,
        )
        return replace(controller, integrated_inputs=integrated_inputs)

    def with_control_system(self, system: Any, period: SamplingPeriod | None) -> "Controller":
        """From python-control."""
        inputs, outputs = self.D.shape
        if not system.isdtime():
            raise InputError(
                "The controller is in continuous time. Give controller.sample(period)."
            )
        is_timed = system.dt is not None and system.dt is not True
        if period is not None and is_timed and not period.is_close_to(system.dt):
            raise InputError(
                f"The controller's sampling period is {system.dt:g}, and the model's is {period}. "
                f"Sample the controller at {period.length:g}, or give it dt=True if its steps are "
                "the logs' own."
            )
        if (system.noutputs, system.ninputs) != (inputs, outputs):
            raise InputError(
                f"The controller takes {system.ninputs} errors and gives {system.noutputs} inputs. "
                f"Give one that takes {outputs} and gives {inputs}."
            )
        try:
            state_space = require("control", "control").ss(system)
        except (TypeError, ValueError, NotImplementedError) as error:
            raise InputError(
                f"The controller has no state-space form ({error}). Give a proper "
                "control.StateSpace."
            ) from None
        return self._of_error(*(as_floats(getattr(state_space, name), name) for name in "ABCD"))


def _pid_matrix(given: ArrayLike, channels: Channels, name: str) -> Floats:
    """A PID gain as [inputs, outputs]."""
    gain = as_floats(in_gain_order(given, channels, name), name)
    inputs = len(channels.inputs)
    outputs = len(channels.outputs)
    if inputs == outputs:
        return as_square(gain, inputs, name)
    if gain.ndim == 0 and gain == 0:
        return np.zeros((inputs, outputs))
    if gain.shape != (inputs, outputs):
        raise InputError(
            f"The model has {inputs} inputs and {outputs} outputs, so they do not pair off. "
            f"Give {name} as a matrix of shape {(inputs, outputs)}."
        )
    return gain
