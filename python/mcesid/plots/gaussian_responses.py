"""A Gaussian model's step response, Bode plot and poles."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from mcesid.api.gaussian.model import GaussianModel
from mcesid.base.arrays import Floats
from mcesid.plots.canvas import BLUE, GREY, MOST_PANELS, ORANGE, panels, text

MOST_INPUTS = 4
_SETTLED = 0.01  # of the largest change
_FEWEST_STEPS, _MOST_STEPS = 10, 1000
_FREQUENCIES = 200


def _settling_steps(model: GaussianModel) -> int:
    """Until every response has come close to where it ends, and a little longer."""
    if np.abs(model.poles).max(initial=0) >= 1:
        return 10 * _FEWEST_STEPS
    values = model.step_response(_MOST_STEPS).value
    is_moving = np.abs(values - values[-1]) > _SETTLED * np.abs(values).max(axis=0)
    last = np.flatnonzero(is_moving.any(axis=(1, 2))).max(initial=0)
    return int(np.clip(1.3 * last, _FEWEST_STEPS, _MOST_STEPS))


def _pairs(model: GaussianModel, axes: Any) -> Iterator[tuple[Any, int, int]]:
    """Each panel with its output and its input, once the grid is titled."""
    for own, name in zip(axes[0], model.inputs + model.disturbances, strict=False):
        own.set_title(f"From {text(name)}", fontsize="medium")
    for (output, source), own in np.ndenumerate(axes):
        own.grid(alpha=0.2)
        yield own, output, source


def _shape(model: GaussianModel) -> tuple[int, int]:
    drivers = len(model.inputs) + len(model.disturbances)
    return min(len(model.outputs), MOST_PANELS), min(drivers, MOST_INPUTS)


def _draw_band(axes: Any, x: Floats, value: Floats, ends: Floats) -> None:
    """The view is the value's and the band's, unless the band dwarfs the value."""
    axes.plot(x, value, color=BLUE)
    low, high = axes.get_ylim()
    reach = low - (high - low), high + (high - low)
    axes.fill_between(x, *ends.clip(*reach), color=BLUE, alpha=0.2, lw=0)
    shown = axes.get_ylim()
    axes.set_ylim(max(shown[0], reach[0]), min(shown[1], reach[1]))


def step(model: GaussianModel) -> Any:
    band = model.step_response(_settling_steps(model))
    rows, columns = _shape(model)
    figure, axes = panels(rows, columns, 1.2 + 1.6 / rows, sharex=True)
    steps = np.arange(len(band.value), dtype=np.float64)
    for own, output, source in _pairs(model, axes):
        _draw_band(own, steps, band.value[:, output, source], band._ends[..., output, source])
        own.axhline(0, color=GREY, lw=0.5)
        axes[output, 0].set_ylabel(text(model.outputs[output]))
        axes[-1, source].set_xlabel("samples after a unit step")
    return figure


def bode(model: GaussianModel) -> Any:
    frequencies = np.geomspace(0.3 / _settling_steps(model), np.pi, _FREQUENCIES)
    band, (rows, columns) = model.frequency_response(frequencies), _shape(model)
    figure, axes = panels(2 * rows, columns, 0.9 + 1.1 / rows, sharex=True)
    with np.errstate(divide="ignore"):
        gains, ends = 20 * np.log10(np.abs(band.value)), 20 * np.log10(band._ends)
    phases = np.degrees(np.unwrap(np.angle(band.value), axis=0))
    for own, output, source in _pairs(model, axes[::2]):
        below = axes[2 * output + 1, source]
        _draw_band(own, frequencies, gains[:, output, source], ends[..., output, source])
        below.semilogx(frequencies, phases[:, output, source], color=ORANGE)
        below.grid(alpha=0.2)
        axes[2 * output, 0].set_ylabel(f"{text(model.outputs[output])}\ngain, dB")
        axes[2 * output + 1, 0].set_ylabel("phase, °")
        axes[-1, source].set_xlabel("radians a sample")
    figure.align_ylabels()
    return figure


def poles(model: GaussianModel) -> Any:
    figure, axes = panels(1, height=3.6)
    own, roots, circle = axes[0, 0], model.poles, np.exp(2j * np.pi * np.linspace(0, 1, 200))
    own.plot(circle.real, circle.imag, color=GREY, lw=1)
    own.scatter(roots.real, roots.imag, marker="x", c=np.where(np.abs(roots) < 1, BLUE, ORANGE))
    own.set(aspect="equal", xlabel="real part", ylabel="imaginary part")
    own.set_title(f"The largest pole has size {np.abs(roots).max():.6g}", fontsize="medium")
    return figure
