"""Forecasts with bands."""

from typing import Any

import numpy as np

from mcesid import gaussian
from mcesid.base.arrays import Floats
from mcesid.base.errors import InputError
from mcesid.decisions.forecast import Forecast
from mcesid.plots.canvas import (
    BLUE,
    MOST_PANELS,
    ORANGE,
    finished,
    label_ticks,
    name_of,
    panels,
    text,
    title_of,
)
from mcesid.plots.gaussian_forecasts import draw_gaussian
from mcesid.spaces.space import Space

_BANDS = {"90% of runs": (0.05, 0.95, 0.15), "50% of runs": (0.25, 0.75, 0.3)}


def forecast(result: Forecast | gaussian.Forecast) -> Any:
    """Where the system will be at each step. The bands are its own randomness."""
    if isinstance(result, gaussian.Forecast):
        return draw_gaussian(result)
    if not isinstance(result, Forecast):
        raise InputError(f"Expected the result of what_if, not {type(result).__name__}.")
    return (
        _ordered(result)
        if result._data.states.is_ordered and not result._data.terminal.any()
        else _likeliest(result)
    )


def _marginal(result: Forecast, axis: int) -> Floats:
    shape = result._data.states.shape
    return (
        np.moveaxis(result.occupancy.reshape(-1, *shape), axis + 1, 1)
        .reshape(len(result.occupancy), shape[axis], -1)
        .sum(axis=2)
    )


def _ordered(result: Forecast) -> Any:
    states = result._data.states
    figure, axes = panels(min(len(states.shape), MOST_PANELS), height=3.4, sharex=True)
    for axis, own in enumerate(axes.flat):
        chances, positions = _marginal(result, axis), np.arange(states.shape[axis])
        own.plot(chances @ positions, color=BLUE, label="mean")
        for name, (low, high, alpha) in _BANDS.items():
            bounds = [(chances.cumsum(axis=1) < share).sum(axis=1) for share in (low, high)]
            own.fill_between(
                range(len(chances)), *bounds, color=BLUE, alpha=alpha, lw=0, step="mid", label=name
            )
        if result._baseline is not None:
            own.plot(
                _marginal(result._baseline, axis) @ positions,
                color=ORANGE,
                ls="--",
                label="baseline's mean",
            )
        if states.grid is None:
            label_ticks(own.yaxis, states.axes[axis].text, len(positions))
        own.set_ylabel(
            title_of(states)
            if len(states.shape) == 1
            else text(
                states.names[axis] if len(states.names) == len(states.shape) else f"axis {axis}"
            )
        )
    return finished(figure, axes)


def _state_name(states: Space, index: int) -> str:
    return name_of(states, index) if states.is_plain else states.text(index)[1:-1]


def _likeliest(result: Forecast) -> Any:
    figure, axes = panels(1, height=3.8)
    for state in np.argsort(-result.occupancy[1:].sum(axis=0))[:MOST_PANELS]:
        (line,) = axes[0, 0].plot(
            result.occupancy[:, state], label=text(_state_name(result._data.states, state))
        )
        if result._baseline is not None:
            axes[0, 0].plot(
                result._baseline.occupancy[:, state], color=line.get_color(), ls="--", lw=1
            )
    axes[0, 0].set(
        ylabel="probability" + " (dashed: baseline)" * (result._baseline is not None),
        ylim=(0, None),
    )
    return finished(figure, axes)
