"""What a linear model expects of a controller, and how sure it is."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from mcesid.base.arrays import Floats, Ints
from mcesid.base.checks import number_in, require_memory
from mcesid.base.errors import InputError, warn
from mcesid.base.progress import blas_held_to
from mcesid.base.wording import aligned, number
from mcesid.gaussian.cautions import cautions
from mcesid.gaussian.high_order import padded, state_places
from mcesid.gaussian.loop import OVERFLOW, exact_moments, sampled_rows
from mcesid.gaussian.model_data import GaussianData
from mcesid.gaussian.policy import as_square, square_root
from mcesid.gaussian.rollout import Rollout
from mcesid.gaussian.signals import Channels
from mcesid.gaussian.system import System
from mcesid.gaussian.uncertainty import Uncertainty, bounds, spanned
from mcesid.specs.channels import in_channel_order

_EPISODES = 4000  # under limits
_DRAWS, _LEAST_PAIRS, _STEPS_A_DRAW = 400, 4, 1000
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
    _margins: Callable[[], Floats] | None = None
    _caution: str | None = None  # about the intervals
    _inputs: tuple[str, ...] = ()
    _reference: Floats | None = None
    _limits: Floats | None = None

    @cached_property
    def _intervals(self) -> dict[str, Interval]:
        """Worked out on first use, so that a search over gains does not pay for it."""
        if self._margins is None:
            return {}
        centres = {"Value": self.value, "Difference": self.difference}
        return {
            name: (centre + float(low), centre + float(high))
            for (name, centre), (low, high) in zip(centres.items(), self._margins().T, strict=True)
            if centre is not None
        }

    def _interval(self, name: str) -> Interval | None:
        if self._caution and name in self._intervals:
            warn(self._caution)
        return self._intervals.get(name)

    @property
    def interval(self) -> Interval | None:
        """95% on the value, from doubt about the coefficients; None if the model holds none."""
        return self._interval("Value")

    @property
    def difference_interval(self) -> Interval | None:
        """The same for the difference; None if there is no baseline."""
        return self._interval("Difference")

    def __repr__(self) -> str:
        return f"<Forecast of {len(self.action_mean):,} steps: value {self.value:.6g}>"

    def _lines(self) -> list[tuple[str, str]]:
        lines = [("Steps", f"{len(self.action_mean):,}")]
        for name, centre in (("Value", self.value), ("Difference", self.difference)):
            if centre is not None:
                ends = self._intervals.get(name)
                doubt = ", 95% interval {} to {}".format(*map(number, ends)) if ends else ""
                lines.append((name, number(centre) + doubt))
        if self._caution and self._intervals:
            lines.append(("Note", self._caution))
        spreads = np.sqrt(self.covariance[-1].diagonal().clip(min=0))
        return lines + [
            (f"Final {name}", f"{mean:.6g}, with standard deviation {spread:.3g}")
            for name, mean, spread in zip(self.outputs, self.mean[-1], spreads, strict=True)
        ]

    def summary(self) -> str:
        """The value, its interval, any warnings and the final outputs, as text."""
        lines = self._lines() + [("Warning", message) for message in self.warnings]
        return "\n".join(["Forecast: the value is the expected total cost", *aligned(lines)])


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

    def of_rows(self, rollout: Rollout, steps: Ints, mean: Floats, covariance: Floats) -> Floats:
        """From the moments of the observation and the action, whose leading axis is `steps`'."""
        n, gap = len(self.of_observation), mean.copy()
        gap[:, :n] -= rollout.reference[steps]
        squares = covariance + gap[:, :, None] * gap[:, None, :]
        # The first observation is not the policy's doing, and the last action has no effect.
        observed = (steps > 0) * self.discount ** (steps - 1).clip(min=0)
        acted = (steps < rollout.steps) * self.discount**steps
        return observed * np.tensordot(
            squares[:, :n, :n], self.of_observation
        ) + acted * np.tensordot(squares[:, n:, n:], self.of_action)


def _sample_moments(rows: Iterable[Floats]) -> Iterator[tuple[Floats, Floats]]:
    for row in rows:
        mean = row.mean(axis=-1)
        centred = row - mean[..., None]
        yield mean, centred @ centred.swapaxes(-1, -2) / row.shape[-1]


def _cost_errors(
    system: System,
    centre: System,
    doubt: Uncertainty,
    rollouts: list[Rollout],
    cost: Cost,
    seed: int,
) -> Floats:
    """[draws, 2]: how systems drawn around `centre` change the value and the difference.

    All run on the same noise as `system` does, so a few episodes measure the change.
    """
    rng, lags = np.random.default_rng(seed), centre.lags
    episodes = 2 * max(_LEAST_PAIRS, _STEPS_A_DRAW // max(rollouts[0].steps, 1) // 2)
    size = len(rollouts[0].start.mean) + max(len(own.controller.A) for own in rollouts)
    require_memory(48 * _DRAWS * episodes * size, "An interval", "Use fewer lags.")
    coefficients = centre.coefficients + doubt.coefficient_errors(_DRAWS, rng)
    own_root, root = (square_root(own.covariances[0])[None] for own in (system, centre))
    drawn = (
        np.concatenate([padded(system, lags), coefficients]),
        np.concatenate([own_root, root @ doubt.noise_factors(lags.outputs, _DRAWS, rng)]),
    )
    with np.errstate(over="ignore", invalid="ignore"):
        totals = np.zeros((len(rollouts), _DRAWS + 1))
        for total, own in zip(totals, rollouts, strict=True):
            rows = sampled_rows(centre, own, episodes, seed, True, drawn)
            for step, moments in enumerate(_sample_moments(rows)):
                total += cost.of_rows(own, np.array([step]), *moments)
        both = np.column_stack([totals[0], totals[0] - totals[-1]])
        return both[1:] - both[0]


def _cost_margins(data: GaussianData, rollouts: list[Rollout], cost: Cost, seed: int) -> Floats:
    """[2, 2]: what the lower and the upper end add to the value and to the difference."""
    if not data.is_identified:
        return bounds(np.full((1, 2), np.nan))
    system, longer = data.system, data.high_order
    with blas_held_to(1):
        errors = [_cost_errors(system, *data.doubts[0], rollouts, cost, seed)]
        if longer is not None:
            places = state_places(system.lags, longer.system.lags)
            rollouts = [own.for_high_order(longer.history, places) for own in rollouts]
            errors.append(_cost_errors(system, *data.doubts[1], rollouts, cost, seed))
    return spanned(list(map(bounds, errors)))


def _forecast_of(
    data: GaussianData, rollout: Rollout, cost: Cost, levels: Floats | None, seed: int
) -> Forecast:
    system, n = data.system, data.system.lags.outputs
    with np.errstate(over="ignore", invalid="ignore"):
        moments = list(
            exact_moments(system, rollout)
            if rollout.limits is None
            else _sample_moments(sampled_rows(system, rollout, _EPISODES, seed, is_paired=True))
        )
        means, spreads = map(np.array, zip(*moments, strict=True))
        value = float(cost.of_rows(rollout, np.arange(len(means)), means, spreads).sum())
    if not math.isfinite(value):
        raise InputError(OVERFLOW)
    return Forecast(
        data.channels.outputs,
        means[:, :n],
        spreads[:, :n, :n],
        means[:-1, n:],
        spreads[:-1, n:, n:],
        value,
        warnings=tuple(cautions(data, rollout, means, levels)),
        _caution=data.band_caution,
        _inputs=data.channels.inputs,
        _reference=rollout.reference,
        _limits=rollout.limits,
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
            + "".join(data.report.notes[:1]),
        )
    for message in messages:
        warn(message)
    margins = partial(_cost_margins, data, rollouts, cost, seed) if data.doubts else None
    return replace(result, warnings=tuple(messages), _margins=margins)
