"""A stationary model as a state-space system of python-control."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from mcesid.base.checks import number_in
from mcesid.base.errors import InputError
from mcesid.base.extras import require
from mcesid.gaussian.model_data import GaussianData

if TYPE_CHECKING:
    import control  # type: ignore[import-untyped]


def control_system(data: GaussianData, dt: float | bool | None) -> "control.StateSpace":
    """As `GaussianModel.to_control` explains."""
    if data.system.horizon is not None:
        raise InputError(
            "This model varies with time. Export one step of it: at_step(0).to_control()."
        )
    dt = _timebase(data, dt)
    state_space = replace(data.system, noise_filter=None).realisation.state_space()
    input_matrix, direct = state_space.input_matrix, state_space.direct
    inputs, outputs = list(data.channels.exogenous), data.channels.outputs
    if state_space.offset.any() or not input_matrix.size:
        input_matrix = np.column_stack([input_matrix, state_space.offset])
        direct = np.pad(direct, [(0, 0), (0, 1)])
        inputs.append("one")
    labels = {}
    for role, names in (("inputs", inputs), ("outputs", outputs)):
        # python-control reserves the full stop, and needs distinct names.
        allowed = [name.replace(".", "_") for name in names]
        if len(set(allowed)) == len(allowed):
            labels[role] = allowed
    output_matrix = np.eye(len(outputs), len(input_matrix))
    matrices = state_space.transition, input_matrix, output_matrix, direct
    return require("control", "control").ss(*matrices, dt, **labels)


def _timebase(data: GaussianData, dt: float | bool | None) -> float | bool:
    """The sampling period, or True if it is unstated."""
    if dt is None:
        return True if data.period is None else float(data.period.length)
    if isinstance(dt, bool | np.bool_) and dt:
        return True
    period = number_in(dt, "dt", 0)
    if period == 0:
        raise InputError(
            "dt=0 would mean continuous time. Give the sampling period, or True if it is unknown."
        )
    return period
