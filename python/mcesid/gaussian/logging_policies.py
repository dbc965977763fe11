"""The linear policies that produced the logs, and importance weights toward a target policy."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mcesid.base.arrays import Floats
from mcesid.base.errors import InputError, listing
from mcesid.gaussian.normal import correlation_and_scale, log_densities
from mcesid.gaussian.policy import LinearPolicy, checked_policy
from mcesid.gaussian.signals import Channels, Signals
from mcesid.logs.episodes import Episodes
from mcesid.spaces.labels import Label
from mcesid.spaces.space import Axis
from mcesid.tabular.importance import Reweighting, temper

# Noise below this share of an action's spread is no noise.
_MIN_RELATIVE_NOISE = 1e-7

LoggingPolicy = LinearPolicy | Mapping[Label, LinearPolicy | None] | None


def given_policies(
    episodes: Episodes, logging_policy: Any, channels: Channels
) -> dict[int, LinearPolicy | None]:
    """The policy for each code in `logged_by`, or None where it is to be estimated."""
    codes = np.unique(episodes.logged_by).tolist()
    if isinstance(logging_policy, Mapping):
        names = Axis(episodes.logged_by_names)
        given = {names.find(name): policy for name, policy in logging_policy.items()}
        missing = [names.labels[code] for code in codes if code not in given]
        if missing:
            raise InputError(
                f"logging_policy names {listing(logging_policy)}, but the logs' logged_by has "
                f"{listing(missing)}. Give a policy, or None to estimate it, for each."
            )
    else:
        given = dict.fromkeys(codes, logging_policy)

    policies: dict[int, LinearPolicy | None] = dict.fromkeys(codes)
    for code in codes:
        if given[code] is not None:
            policies[code] = checked_policy(given[code], channels, "logging_policy")
    return policies


def regress_policy(
    observations: Floats, actions: Floats, weights: Floats | None = None
) -> LinearPolicy:
    """The most likely policy: the weighted least squares of the actions on the observations."""
    outputs = observations.shape[1]
    pairs = np.column_stack([observations, actions])
    mean = np.average(pairs, axis=0, weights=weights)
    pairs -= mean
    if weights is not None:
        pairs *= np.sqrt(weights / weights.mean())[:, None]
    covariance = pairs.T @ pairs / len(pairs)

    # The normal equations, with the observations standardised.
    correlation, scale = correlation_and_scale(covariance[:outputs, :outputs])
    cross_covariance = covariance[:outputs, outputs:] / scale[:, None]
    gain = np.linalg.lstsq(correlation, cross_covariance, rcond=1e-12)[0].T / scale

    offset = mean[outputs:] - gain @ mean[:outputs]
    residuals = pairs[:, outputs:] - pairs[:, :outputs] @ gain.T
    return LinearPolicy(gain, offset, residuals.T @ residuals / len(residuals))


def importance_weights(
    episodes: Episodes,
    signals: Signals,
    logging_policies: dict[int, LinearPolicy | None],
    target: LinearPolicy,
) -> Reweighting:
    """Tempered importance weights, from the logging policies to the target."""
    if not signals.channels.inputs:
        raise InputError(
            "These logs have no actions, so there is no policy to reweight. Omit target."
        )
    rows = signals.departures()
    if len(rows) != len(episodes.segment):
        raise InputError(
            "Reweighting needs the covariates at every step. Fill them in, or omit target."
        )
    observations = signals.observations[rows]
    actions = signals.actions[rows]
    log_ratios = _action_log_densities(target, observations, actions, "target")
    for code, given in logging_policies.items():
        is_logged_by = episodes.logged_by[episodes.segment] == code
        if is_logged_by.any():
            pairs = observations[is_logged_by], actions[is_logged_by]
            policy = given or regress_policy(*pairs)
            log_ratios[is_logged_by] -= _action_log_densities(policy, *pairs, "a logging policy")
    return temper(episodes, log_ratios)


def _action_log_densities(
    policy: LinearPolicy, observations: Floats, actions: Floats, description: str
) -> Floats:
    spread = actions.std(axis=0)
    scale = np.where(spread > 0, spread, 1.0)
    relative_covariance = policy.covariance / scale / scale[:, None]
    if np.linalg.eigvalsh(relative_covariance).min() < _MIN_RELATIVE_NOISE**2:
        raise InputError(
            f"Reweighting needs noise in every action, and {description} has none in some. Give it "
            "a covariance, or fit without target."
        )
    noise = actions - observations @ policy.gain.T - policy.offset
    return log_densities(noise, policy.covariance)
