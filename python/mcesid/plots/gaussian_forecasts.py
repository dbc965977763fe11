"""A Gaussian forecast, with bands."""

from typing import Any

import numpy as np

from mcesid import gaussian
from mcesid.plots.canvas import BLUE, GREY, MOST_PANELS, ORANGE, finished, panels, text

_NORMAL_95 = 1.96


def draw_gaussian(result: gaussian.Forecast) -> Any:
    """The outputs, and below them the inputs."""
    outputs, inputs = result.outputs[:MOST_PANELS], result._inputs[:MOST_PANELS]
    figure, axes = panels(len(outputs) + len(inputs), height=2.2, sharex=True)
    groups = (
        (outputs, axes[:, 0], result.mean, result.covariance, BLUE, None),
        (
            inputs,
            axes[len(outputs) :, 0],
            result.action_mean,
            result.action_covariance,
            ORANGE,
            "post",
        ),
    )
    for names, panel, means, covariances, colour, step in groups:
        for index, (name, own) in enumerate(zip(names, panel, strict=False)):
            mean = means[:, index]
            spread = _NORMAL_95 * np.sqrt(covariances[:, index, index].clip(min=0))
            own.plot(mean, color=colour, label="mean", drawstyle=f"steps-{step}" if step else None)
            low, high = mean - spread, mean + spread
            if step and result._limits is not None:
                low, high = np.clip([low, high], *result._limits[:, index])
            shading = {"color": colour, "alpha": 0.2, "lw": 0, "label": "95% of runs"}
            own.fill_between(range(len(mean)), low, high, step=step, **shading)
            own.set_ylabel(text(name))
    if result._reference is not None and result._reference.any():
        for own, target in zip(axes[: len(outputs), 0], result._reference.T, strict=False):
            own.plot(target, "--", color=GREY, lw=1, label="reference", drawstyle="steps-post")
    return finished(figure, axes)
