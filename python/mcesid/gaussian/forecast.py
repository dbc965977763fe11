"""What a linear model expects of a controller, and how sure it is."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from mcesid.base.arrays import Floats
from mcesid.base.checks import number_in, require_memory
from mcesid.base.errors import InputError, warn
from mcesid.gaussian.cautions import cautions
from mcesid.gaussian.loop import OVERFLOW, exact_moments, sampled_rows
from mcesid.gaussian.model_data import GaussianData
from mcesid.gaussian.policy import as_square, square_root
from mcesid.gaussian.rollout import Rollout
from mcesid.gaussian.signals import Channels
from mcesid.gaussian.uncertainty import Uncertainty, bounds
from mcesid.optimise.report import aligned, number
from mcesid.specs.channels import in_channel_order

_EPISODES = 4000  # under limits
_DRAWS, _LEAST_EPISODES, _STEPS_A_DRAW = 400, 16, 2000
Interval = tuple[float, float]


@dataclass(frozen=True, eq=False, repr=False)
class Forecast:
    """What a Gaussian model expects of a policy. `GaussianModel.what_if` makes one.

    Attributes:
        outputs: The outputs' names.
        mean: Of the observations, [horizon + 1, outputs].
        covariance: Of the observations under the system's noise, [horizon + 1, outputs, outputs].
        action_mean: [horizon, inputs].
        action_covariance: [horizon, inputs, inputs].
        value: The expected total cost.
        difference: The value minus the baseline's, if there is one.
        warnings: The reasons to doubt the forecast that `what_if` gave.
    """

    outputs: tuple[str, ...]
    mean: Floats
    covariance: Floats
    action_mean: Floats
    action_covariance: Floats
    value: float
    difference: float | None = None
    warnings: tuple[str, ...] = ()
    _errors: Callable[[], Floats] | None = field(default=None)

    @cached_property
    def _bounds(self) -> Floats | None:
        """Worked out on first use, so that a search over gains does not pay for it."""
        return None if self._errors is None else bounds(self._errors())

    @property
    def interval(self) -> Interval | None:
        """95% on the value, from doubt about the coefficients; None if the model holds none."""
        if self._bounds is None:
            return None
        low, high = (self.value + self._bounds[:, 0]).tolist()
        return low, high

    @property
    def difference_interval(self) -> Interval | None:
        """The same for the difference."""
        if self._bounds is None or self.difference is None:
            return None
        low, high = (self.difference + self._bounds[:, 1]).tolist()
        return low, high

    def __repr__(self) -> str:
        return f"<Forecast of {len(self.action_mean):,} steps: value {self.value:.6g}>"

    def _lines(self) -> list[tuple[str, str]]:
        lines = [("Steps", f"{len(self.action_mean):,}"), ("Value", number(self.value))]
        if self.difference is not None:
            lines.append(("Difference", number(self.difference)))
        for name, ends in (("Value", self.interval), ("Difference", self.difference_interval)):
            if ends is not None:
                lines.append((f"{name}, 95%", f"{number(ends[0])} to {number(ends[1])}"))
        lines += [("Warning", message) for message in self.warnings]
        spreads = np.sqrt(self.covariance[-1].diagonal().clip(min=0))
        return lines + [
            (f"Final {name}", f"{mean:.6g}, with standard deviation {spread:.3g}")
            for name, mean, spread in zip(self.outputs, self.mean[-1], spreads, strict=True)
        ]

    def summary(self) -> str:
        """The value, its interval, any warnings and the final outputs, as text."""
        return "\n".join(
            ["Forecast: the value is the expected total cost", *aligned(self._lines())]
        )


@dataclass(frozen=True)
class Cost:
    of_observation: Floats
    of_action: Floats
    discount: float

    @classmethod
    def of(cls, channels: Channels, observation: Any, action: Any, discount: float) -> "Cost":
        of_observation, of_action = (
            as_square(in_channel_order(given, names, title), len(names), title)
            for given, names, title in (
                (observation, channels.outputs, "observation_cost"),
                (action, channels.inputs, "action_cost"),
            )
        )
        return cls(of_observation, of_action, number_in(discount, "discount", 0, 1))

    def total(self, rollout: Rollout, moments: Iterable[tuple[Floats, Floats]]) -> Floats:
        """From each row's mean and covariance, for any leading axes."""
        n, total = len(self.of_observation), np.zeros(())
        for step, (mean, covariance) in enumerate(moments):
            gap = mean - np.append(rollout.reference[step], np.zeros(len(self.of_action)))
            squares = covariance + gap[..., None] * gap[..., None, :]
            if step > 0:
                total = total + self.discount ** (step - 1) * (
                    squares[..., :n, :n] * self.of_observation
                ).sum((-2, -1))
            if step < rollout.steps:
                total = total + self.discount**step * (squares[..., n:, n:] * self.of_action).sum(
                    (-2, -1)
                )
        return total


def _sample_moments(rows: Iterable[Floats]) -> Iterator[tuple[Floats, Floats]]:
    for row in rows:
        mean = row.mean(axis=-1)
        centred = row - mean[..., None]
        yield mean, centred @ centred.swapaxes(-1, -2) / row.shape[-1]


def _cost_errors(
    data: GaussianData, doubt: Uncertainty, rollouts: list[Rollout], cost: Cost, seed: int
) -> Floats:
    """[draws, 2]: how drawn systems change the value and the difference, on the same noise."""
    if not data.is_identified:
        return np.full((1, 2), np.nan)
    system, rng = data.system, np.random.default_rng(seed)
    episodes = max(_LEAST_EPISODES, _STEPS_A_DRAW // max(rollouts[0].steps, 1))
    require_memory(
        48 * _DRAWS * episodes * len(data.initial_mean), "An interval", "Use fewer lags."
    )
    packed, root = system.coefficients[:1], square_root(system.covariances[0])[None]
    drawn = (
        np.concatenate([packed, packed + doubt.coefficient_errors(_DRAWS, rng)]),
        np.concatenate([root, root @ doubt.noise_factors(system.lags.outputs, _DRAWS, rng)]),
    )
    with np.errstate(over="ignore", invalid="ignore"):
        totals = [
            cost.total(own, _sample_moments(sampled_rows(system, own, episodes, seed, drawn)))
            + np.zeros(_DRAWS + 1)
            for own in rollouts
        ]
        both = np.column_stack([totals[0], totals[0] - totals[-1]])
        return both[1:] - both[0]


def _forecast_of(
    data: GaussianData, rollout: Rollout, cost: Cost, levels: Floats | None, seed: int
) -> Forecast:
    system, n = data.system, data.system.lags.outputs
    with np.errstate(over="ignore", invalid="ignore"):
        moments = list(
            exact_moments(system, rollout)
            if rollout.limits is None
            else _sample_moments(sampled_rows(system, rollout, _EPISODES, seed))
        )
        value = float(cost.total(rollout, moments))
    if not math.isfinite(value):
        raise InputError(OVERFLOW)
    means, spreads = map(np.array, zip(*moments, strict=True))
    return Forecast(
        data.channels.outputs,
        means[:, :n],
        spreads[:, :n, :n],
        means[:-1, n:],
        spreads[:-1, n:, n:],
        value,
        warnings=tuple(cautions(data, rollout, means, levels)),
    )


def forecast(
    data: GaussianData, rollouts: list[Rollout], cost: Cost, levels: Floats | None, seed: int
) -> Forecast:
    """Of the first rollout. A second is its baseline."""
    result, *others = (_forecast_of(data, own, cost, levels, seed) for own in rollouts)
    messages = list(result.warnings)
    for other in others:
        result = replace(result, difference=result.value - other.value)
        messages += [f"Under the baseline: {own}" for own in other.warnings if own not in messages]
    if not data.is_identified:
        messages.insert(
            0,
            "The forecast may rest on coefficients that the logs do not identify. "
            f"{data.report.notes[0]}",
        )
    for message in messages:
        warn(message)
    doubt = data.uncertainty
    errors = None if doubt is None else partial(_cost_errors, data, doubt, rollouts, cost, seed)
    return replace(result, warnings=tuple(messages), _errors=errors)
