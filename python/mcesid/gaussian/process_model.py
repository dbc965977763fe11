"""A plant of first or second order with dead time, in continuous time, that follows a model."""

import math
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from mcesid.base.arrays import Floats
from mcesid.base.errors import InputError, listing, warn
from mcesid.base.extras import require
from mcesid.gaussian.model_data import GaussianData
from mcesid.gaussian.step_matching import (
    StepMatch,
    best_plant,
    continuous_poles,
    continuous_response,
)
from mcesid.gaussian.uncertainty import band_union, percentile_band
from mcesid.logs.segments import rate_unit, time_unit
from mcesid.reports.sections import Presentable, Section

if TYPE_CHECKING:
    import control  # type: ignore[import-untyped]

_WORST_MATCH = 0.3  # an error, as a share of the response's spread
_FIGURES = (
    "gain",
    "slope",
    "dead_time",
    "time_constant",
    "second_lag",
    "natural_frequency",
    "damping",
)


def _figures(parameters: Floats, period: float) -> Floats:
    """[..., figures]. The gain and the time constant are NaN for a plant that does not settle."""
    b, dead_time, a0 = np.moveaxis(parameters[..., :3], -1, 0)
    rates = -continuous_poles(parameters).real
    with np.errstate(divide="ignore", invalid="ignore"):
        settles = np.where(rates[..., 0] > 0, 1.0, np.nan)
        constants = period / rates
        slope, second, frequency, damping = b, np.nan * b, np.nan * b, np.nan * b
        if rates.shape[-1] == 2:
            slope = b / parameters[..., 3]
            second, frequency = constants[..., 1], np.sqrt(a0)
            damping = parameters[..., 3] / (2 * frequency)
        figures = (
            b / a0 * settles,
            slope / period,
            period * dead_time.clip(min=0),
            constants[..., 0] * settles,
        )
    return np.stack([*figures, second, frequency / period, damping], axis=-1)


class ProcessModel(Presentable):
    """A plant of first or second order with dead time. `GaussianModel.process_model` makes one.

    Times are in the units of the model's `period`, or in samples if it has none.

    Attributes:
        output: The name of the output.
        input: The name of the input or disturbance.
        match: How well it follows the model's own step response, in percent.
    """

    def __init__(self, data: GaussianData, output: str, input: str, order: int | None) -> None:
        self.output, self.input = output, input
        self._data = data
        place = data.channels.outputs.index(output), data.channels.exogenous.index(input)
        self._matching = StepMatch.of(data.system, *place)
        self._parameters, error = best_plant(self._matching, order)
        self.match = 100 * (1 - error)
        if not error <= _WORST_MATCH:
            raise InputError(
                f"No plant of {'first' if order == 1 else 'first or second'} order with dead time "
                f"follows the response of {output!r} to {input!r}: the best has a fit of "
                f"{self.match:.0f}%. Use the model's step_response or to_control."
            )
        self._period = data.step_length
        self._values = dict(
            zip(_FIGURES, _figures(self._parameters, self._period).tolist(), strict=True)
        )

    def __repr__(self) -> str:
        return f"<ProcessModel: gain {self.gain:.4g}, dead time {self.dead_time:.4g}>"

    @property
    def gain(self) -> float:
        """The settled change in the output for a unit of the input. An integrator's is infinite."""
        b, _, a0 = self._parameters[:3].tolist()
        return b / a0 if a0 else math.copysign(math.inf, b)

    @property
    def slope(self) -> float:
        """The gain over the sum of the time constants. An integrator ramps at this rate."""
        return float(self._values["slope"])

    @property
    def dead_time(self) -> float:
        """The time before the output starts to answer."""
        return float(self._values["dead_time"])

    @property
    def time_constants(self) -> tuple[float, ...]:
        """The longest first. An oscillating plant has that of its decay twice.

        An integrator's is infinite, and an unstable plant's is negative.
        """
        rates = (-continuous_poles(self._parameters).real).tolist()
        return tuple(self._period / rate if rate else math.inf for rate in rates)

    def _if_defined(self, name: str) -> float | None:
        return float(self._values[name]) if math.isfinite(self._values["damping"]) else None

    @property
    def natural_frequency(self) -> float | None:
        """In radians for each unit of time. None unless there are two finite time constants."""
        return self._if_defined("natural_frequency")

    @property
    def damping(self) -> float | None:
        """The damping ratio, which is below 1 if the plant oscillates. None likewise."""
        return self._if_defined("damping")

    def _ends(self) -> Floats:
        """[2, figures]."""
        data = self._data
        if not data.band_systems:
            return np.full((2, len(_FIGURES)), np.nan)
        if not data.is_identified:
            return percentile_band(np.full((1, len(_FIGURES)), np.nan))
        draws = (self._matching.drawn(centre, self._parameters) for centre in data.band_systems)
        ends = band_union([percentile_band(_figures(drawn, self._period)) for drawn in draws])
        if data.system.lags.nb == 1:  # a single coefficient rounds the dead time to whole samples
            ends[:, _FIGURES.index("dead_time")] += self._period * np.array([-0.5, 0.5])
        ends[0, 2:] = ends[0, 2:].clip(min=0 if self.time_constants[0] > 0 else -np.inf)
        return ends

    @cached_property
    def _table(self) -> pd.DataFrame:
        values = self._values | {"gain": self.gain, "time_constant": self.time_constants[0]}
        lower, upper = self._ends()
        table = pd.DataFrame(
            {"value": values, "lower": lower, "upper": upper}, index=list(_FIGURES)
        )
        unused = [] if self.damping is not None else ["natural_frequency", "damping"]
        return table.drop(unused).dropna(subset="value").rename_axis("figure")

    @property
    def intervals(self) -> pd.DataFrame:
        """Each figure's `value`, with the `lower` and `upper` ends of a 95% interval."""
        if self._data.band_warning:
            warn(self._data.band_warning)
        return self._table.copy()

    def to_control(self) -> "control.TransferFunction":
        """For python-control, sampled at the model's period so that the dead time is exact."""
        denominator = np.poly(np.exp(continuous_poles(self._parameters))).real
        size = max(math.ceil(self._parameters[1]), 0) + len(denominator)
        impulse = np.diff(continuous_response(self._parameters, size), prepend=0)
        numerator = np.convolve(impulse, denominator)[:size]
        dt = True if self._data.period is None else self._period
        return require("control", "control").tf(
            numerator, np.pad(denominator, (0, size - len(denominator))), dt
        )

    def _sections(self) -> list[Section]:
        period = self._data.period
        units = dict.fromkeys(("dead_time", "time_constant", "second_lag"), f" {time_unit(period)}")
        units |= {
            "slope": f" {rate_unit(period)}",
            "natural_frequency": f" rad {rate_unit(period)}",
        }
        facts = []
        for name, value, lower, upper in self._table.itertuples():
            figure = f"{value:.4g}{units.get(name, '')} (95% interval {lower:.4g} to {upper:.4g})"
            facts.append((name.removeprefix("natural_").replace("_", " ").capitalize(), figure))
        facts.append(("Match", f"{self.match:.1f}% of the model's step response"))
        fields = {name: getattr(self, name) for name in ("output", "input", "match")}
        fields["figures"] = self._table.reset_index()
        warnings = [self._data.band_warning] if self._data.band_warning else []
        title = f"Process model: {self.input} to {self.output}"
        return [Section(title, facts, warnings, fields=lambda: fields)]


def chosen_channel(name: Any, names: tuple[str, ...], keyword: str) -> str:
    if name is None and len(names) == 1:
        return names[0]
    if not isinstance(name, str) or name not in names:
        raise InputError(
            f"A process model has one output and one input. Give {keyword}= (--process) as one "
            f"of {listing(names)}."
        )
    return name
