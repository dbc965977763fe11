"""Reasons to doubt a forecast."""

from collections.abc import Iterator

import numpy as np

from mcesid.base.arrays import Floats
from mcesid.gaussian.loop import Loop
from mcesid.gaussian.model_data import GaussianData
from mcesid.gaussian.rollout import Rollout
from mcesid.gaussian.system import grows

_RANGE_MARGIN = 0.25  # of the logged range, beyond either end


def cautions(
    data: GaussianData, rollout: Rollout, means: Floats, levels: Floats | None
) -> Iterator[str]:
    """`means` has each row's observation and action, and `levels` the range to hold them to."""
    system, n = data.system, data.system.lags.outputs
    if system.horizon is None and grows(poles := Loop(system.plant(), rollout.controller).poles()):
        yield (
            f"The loop is unstable, with a pole of size {np.abs(poles).max():.8g}. Change the "
            "controller, or check the model's own poles."
        )
    if rollout.start.is_drifting:
        yield (
            "No constant input holds the outputs at initial, so the system is not at rest there. "
            "Give a steady state, or (past_observations, past_actions)."
        )
    if levels is None:
        return
    values = np.hstack([means[:, :n], rollout.pushes])
    values[:, n : means.shape[1]] += means[:, n:]
    if system.lags.past_actions > 1 or system.lags.feedthrough:
        values = np.vstack([values, np.append(means[0, :n], rollout.start.drivers)])
    for name, own, (low, _, high) in zip(data.channels.names, values.T, levels.T, strict=True):
        excess = np.maximum(low - own, own - high)
        if excess.max() > _RANGE_MARGIN * (high - low):
            yield (
                f"The forecast takes {name!r} to {own[excess.argmax()]:.4g}, outside the logged "
                f"range of {low:.4g} to {high:.4g}. A linear model may not hold there: stay "
                "within the range, or log more widely."
            )
