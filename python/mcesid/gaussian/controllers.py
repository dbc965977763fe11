"""Linear controllers with memory, in one state-space form."""

from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from mcesid.base.arrays import Floats, Ints, read_only
from mcesid.base.checks import as_floats, require_finite
from mcesid.base.errors import InputError
from mcesid.base.extras import require
from mcesid.gaussian.policy import LinearPolicy, as_square, in_gain_order, is_labelled, square_root
from mcesid.gaussian.signals import Channels


class DiscreteSystem(Protocol):
    """A python-control system, which is not imported unless one is given."""

    def isdtime(self) -> bool: ...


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
            require_finite(gain := as_floats(getattr(self, name), name), name)
            own = getattr(self, name)
            object.__setattr__(self, name, own.copy() if is_labelled(own) else read_only(gain))


@dataclass(frozen=True)
class Controller:
    """a = C c + D e + on_state x + an offset + noise, and c' = A c + B e, for the error e."""

    A: Floats
    B: Floats
    C: Floats
    D: Floats
    on_state: Floats
    noise_root: Floats
    integrated: Ints  # the input that each of the first entries of c is the integral term of

    @classmethod
    def idle(cls, inputs: int, outputs: int, states: int) -> "Controller":
        shapes = (
            (0, 0),
            (0, outputs),
            (inputs, 0),
            (inputs, outputs),
            (inputs, states),
            (inputs, inputs),
        )
        a, b, c, d, on_state, noise = map(np.zeros, shapes)
        return cls(a, b, c, d, on_state, noise, np.zeros(0, dtype=np.int64))

    def as_policy(self, policy: LinearPolicy) -> "Controller":
        (inputs, outputs), on_state = self.D.shape, self.on_state.copy()
        if policy.gain.shape not in (self.D.shape, on_state.shape):
            raise InputError(
                f"policy's gain has shape {policy.gain.shape}; it must be (inputs, outputs) = "
                f"{(inputs, outputs)}, or {on_state.shape} for the state of to_control."
            )
        on_state[:, : policy.gain.shape[1]] = policy.gain
        return replace(self, on_state=on_state, noise_root=square_root(policy.covariance))

    def as_pid(self, pid: PID, channels: Channels) -> "Controller":
        inputs, outputs = self.D.shape
        kp, ki, kd = (
            self._gain(as_floats(in_gain_order(getattr(pid, name), channels, name), name), name)
            for name in ("kp", "ki", "kd")
        )
        integrated = np.flatnonzero(ki.any(axis=1))
        return replace(
            self,
            A=np.diag(np.append(np.ones(len(integrated)), np.zeros(outputs))),
            B=np.vstack([ki[integrated], np.eye(outputs)]),
            C=np.hstack([np.eye(inputs)[:, integrated], -kd]),
            D=kp + ki + kd,
            integrated=integrated,
        )

    def _gain(self, gain: Floats, name: str) -> Floats:
        inputs, outputs = self.D.shape
        if inputs == outputs:
            return as_square(gain, inputs, name)
        if gain.shape != self.D.shape and (gain.ndim or gain):
            raise InputError(
                f"The model has {inputs} inputs and {outputs} outputs, so they do not pair off. "
                f"Give {name} as a matrix of shape {self.D.shape}."
            )
        return gain + np.zeros_like(self.D)

    def as_system(self, system: Any) -> "Controller":
        """From python-control."""
        if not system.isdtime():
            raise InputError(
                "The controller is in continuous time. Give controller.sample(period)."
            )
        if (system.noutputs, system.ninputs) != self.D.shape:
            raise InputError(
                f"The controller takes {system.ninputs} errors and gives {system.noutputs} inputs. "
                f"Give one that takes {self.D.shape[1]} and gives {self.D.shape[0]}."
            )
        try:
            form = require("control", "control").ss(system)
        except (TypeError, ValueError, NotImplementedError) as error:
            raise InputError(
                f"The controller has no state-space form ({error}). Give a proper "
                "control.StateSpace."
            ) from None
        a, b, c, d = (as_floats(getattr(form, name), name) for name in "ABCD")
        return replace(self, A=a, B=b, C=c, D=d)
