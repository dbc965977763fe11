"""A Gaussian forecast, with bands."""

from typing import Any

import numpy as np

from mcesid import gaussian
from mcesid.plots.canvas import BLUE, MOST_PANELS, finished, panels, text

_NORMAL_95 = 1.96


def draw_gaussian(result: gaussian.Forecast) -> Any:
    names = result.outputs[:MOST_PANELS]
    figure, axes = panels(len(names), height=2.6, sharex=True)
    for index, (own, name) in enumerate(zip(axes.flat, names, strict=True)):
        mean, spread = (
            result.mean[:, index],
            _NORMAL_95 * np.sqrt(result.covariance[:, index, index].clip(min=0)),
        )
        own.plot(mean, color=BLUE, label="mean")
        own.fill_between(
            range(len(mean)),
            mean - spread,
            mean + spread,
            color=BLUE,
            alpha=0.2,
            lw=0,
            label="95% of runs",
        )
        own.set_ylabel(text(name))
    return finished(figure, axes)
