"""Forecasts with bands."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from mcesid import factored, gaussian
from mcesid.base.arrays import Floats
from mcesid.base.errors import InputError
from mcesid.decisions.forecast import Forecast
from mcesid.plots.canvas import (
    MOST_PANELS,
    draw_bands,
    draw_likeliest,
    finished,
    label_ticks,
    name_of,
    panels,
    text,
    title_of,
)
from mcesid.plots.columns import draw_forecast
from mcesid.plots.gaussian_forecasts import draw_gaussian
from mcesid.spaces.space import Space

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def forecast(result: Forecast | factored.Forecast | gaussian.Forecast) -> "Figure":
    """Where the system will be at each step. The bands are its own randomness.

    Args:
        result: What `what_if` gave, for a model of any family.
    """
    if isinstance(result, factored.Forecast):
        return draw_forecast(result)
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
        positions, baseline = np.arange(states.shape[axis]), result._baseline
        other = None if baseline is None else _marginal(baseline, axis)
        draw_bands(own, _marginal(result, axis), other, positions)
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
    baseline = None if result._baseline is None else result._baseline.occupancy
    draw_likeliest(
        axes[0, 0], result.occupancy, baseline, partial(_state_name, result._data.states)
    )
    return finished(figure, axes)
