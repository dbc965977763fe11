"""Running a linear model under a controller or an input sequence: exactly, or by sampling."""

from dataclasses import dataclass

import numpy as np

from mcesid.base.arrays import Floats
from mcesid.base.checks import require_memory
from mcesid.base.errors import InputError
from mcesid.gaussian.model_data import GaussianData, Rollout
from mcesid.gaussian.policy import square_root
from mcesid.gaussian.signals import Signals
from mcesid.optimise.report import aligned, number

_OVERFLOW = (
    "The run overflows, since the loop is unstable. Shorten the horizon, or change the gain."
)


@dataclass(frozen=True, eq=False, repr=False)
class Forecast:
    """What a Gaussian model expects of a policy. `GaussianModel.what_if` makes one."""

    outputs: tuple[str, ...]
    mean: Floats  # [horizon + 1, outputs]
    covariance: Floats  # [horizon + 1, outputs, outputs]
    action_mean: Floats  # [horizon, inputs]
    action_covariance: Floats
    value: float  # the expected total cost
    difference: float | None = None  # the value minus the baseline's

    def __repr__(self) -> str:
        return f"<Forecast of {len(self.action_mean):,} steps: value {self.value:.6g}>"

    def _lines(self) -> list[tuple[str, str]]:
        lines = [("Steps", f"{len(self.action_mean):,}"), ("Value", number(self.value))]
        if self.difference is not None:
            lines.append(("Difference", number(self.difference)))
        spreads = np.sqrt(self.covariance[-1].diagonal().clip(min=0))
        return lines + [
            (f"Final {name}", f"{mean:.6g}, with standard deviation {spread:.3g}")
            for name, mean, spread in zip(self.outputs, self.mean[-1], spreads, strict=True)
        ]

    def summary(self) -> str:
        return "\n".join(
            ["Forecast: the value is the expected total cost", *aligned(self._lines())]
        )


@dataclass(frozen=True)
class Cost:
    of_observation: Floats
    of_action: Floats
    reference: Floats
    discount: float


def _expected_squares(weights: Floats, means: Floats, covariances: Floats) -> Floats:
    return np.einsum("ti,ij,tj->t", means, weights, means) + np.einsum(
        "ij,tij->t", weights, covariances
    )


def forecast(data: GaussianData, rollout: Rollout, cost: Cost) -> Forecast:
    system, policy, n = data.system, rollout.policy, data.system.lags.outputs
    mean, covariance, steps = rollout.mean, rollout.covariance, len(rollout.offsets)
    means, covariances = np.empty((steps + 1, n)), np.empty((steps + 1, n, n))
    means[0], covariances[0] = mean[:n], covariance[:n, :n]
    with np.errstate(over="ignore", invalid="ignore"):
        for step, offset in enumerate(rollout.offsets):
            if step == 0 or system.horizon is not None:
                form = system.state_space(step)
                closed, noise = (
                    form.transition.copy(),
                    form.drive @ policy.covariance @ form.drive.T,
                )
                closed[:, :n] += form.drive @ policy.gain
                noise[:n, :n] += form.covariance
            mean = closed @ mean + form.drive @ offset + form.offset
            covariance = closed @ covariance @ closed.T + noise
            means[step + 1], covariances[step + 1] = mean[:n], covariance[:n, :n]
        actions = means[:-1] @ policy.gain.T + rollout.offsets
        spreads = policy.gain @ covariances[:-1] @ policy.gain.T + policy.covariance
        costs = _expected_squares(cost.of_observation, means[1:] - cost.reference, covariances[1:])
        costs += _expected_squares(cost.of_action, actions, spreads)
    if not np.isfinite(costs).all():
        raise InputError(_OVERFLOW)
    return Forecast(
        data.channels.outputs,
        means,
        covariances,
        actions,
        spreads,
        float(costs @ cost.discount ** np.arange(steps)),
    )


def simulate(data: GaussianData, rollout: Rollout, episodes: int, seed: int) -> Signals:
    system, policy, n = data.system, rollout.policy, data.system.lags.outputs
    steps, width = len(rollout.offsets), len(data.channels.names)
    require_memory(
        8 * episodes * ((steps + 1) * (width + 8) + 3 * len(rollout.mean)),
        f"Simulating {episodes:,} episodes of {steps:,} steps",
        "Simulate fewer at a time, or use what_if, which does not sample.",
    )
    rng = np.random.default_rng(seed)

    def noise(root: Floats) -> Floats:
        return rng.standard_normal((episodes, len(root))) @ root.T

    values, action_root = np.zeros((episodes, steps + 1, width)), square_root(policy.covariance)
    state = rollout.mean + noise(square_root(rollout.covariance))
    values[:, 0, :n] = state[:, :n]
    with np.errstate(over="ignore", invalid="ignore"):
        for step, offset in enumerate(rollout.offsets):
            if step == 0 or system.horizon is not None:
                form = system.state_space(step)
                root = square_root(form.covariance)
            actions = state[:, :n] @ policy.gain.T + offset + noise(action_root)
            state = state @ form.transition.T + actions @ form.drive.T + form.offset
            state[:, :n] += noise(root)
            values[:, step, n:], values[:, step + 1, :n] = actions, state[:, :n]
    if not np.isfinite(values).all():
        raise InputError(_OVERFLOW)
    return Signals(
        data.channels,
        values.reshape(-1, width),
        np.full(episodes, steps + 1),
        np.ones(episodes * (steps + 1)),
    )
