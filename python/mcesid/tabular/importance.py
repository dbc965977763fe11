"""Tempered importance weights, which make logs stand in for a target policy's."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from mcesid.base.arrays import Floats, ratio, totals
from mcesid.base.errors import InputError, warn
from mcesid.logs.segments import Segments
from mcesid.logs.transitions import Transitions
from mcesid.spaces.space import Spaces
from mcesid.tabular.logging_policies import action_probabilities
from mcesid.tabular.policy_tables import PolicyTable

_KEPT_SHARE = 0.5  # of the number of transitions, as the effective sample size
_BISECTIONS = 20


@dataclass(frozen=True)
class Reweighting:
    weights: Floats  # for each transition
    power: float
    effective_sample_size: float


def reweight(
    transitions: Transitions,
    logging_policies: dict[int, PolicyTable],
    target: PolicyTable,
    spaces: Spaces,
) -> Reweighting:
    under_target = action_probabilities(transitions, target, spaces, "target")
    under_logging = np.empty_like(under_target)
    for code, policy in logging_policies.items():
        is_logged_by = transitions.logged_by == code
        under_logging[is_logged_by[transitions.segment]] = action_probabilities(
            transitions.take(is_logged_by), policy, spaces, "policy"
        )
    with np.errstate(divide="ignore"):
        return temper(transitions, np.log(under_target / under_logging))


def temper(segments: Segments, step_log_ratios: Floats) -> Reweighting:
    """The largest power of the likelihood ratios that keeps half the effective sample size."""
    if len(np.unique(segments.episode[segments.lengths > 0])) < 2:
        raise InputError(
            "A single record cannot be reweighted to a target policy: the weights are scaled "
            "across episodes. Give several episodes, or fit without target."
        )
    log_ratios = _cumulative_log_ratios(segments, step_log_ratios)

    def with_power(power: float) -> Reweighting:
        weights = _normalised_weights(segments, log_ratios, power)
        kish_size = ratio((segments.count @ weights) ** 2, segments.count @ weights**2)
        return Reweighting(weights, power, float(kish_size))

    sample_size = float(segments.count.sum())
    least_size = _KEPT_SHARE * sample_size
    best = with_power(1.0)
    if best.effective_sample_size >= least_size:
        return best
    best = Reweighting(np.ones_like(log_ratios), 0.0, sample_size)
    excessive_power = 1.0
    for _ in range(_BISECTIONS):
        trial = with_power((best.power + excessive_power) / 2)
        if trial.effective_sample_size >= least_size:
            best = trial
        else:
            excessive_power = trial.power
    if best.power == 0:
        warn(
            "The target rules out so many logged actions that no reweighting keeps half the "
            "effective sample size. The weights have power 0: the logs count as they are."
        )
    return best


def _cumulative_log_ratios(segments: Segments, step_log_ratios: Floats) -> Floats:
    """The sum over each segment so far. It stays -inf after an action that the target rules out."""
    # pandas' compensated sum would turn an infinity into NaN, so those are counted apart.
    is_ruled_out = np.isinf(step_log_ratios)
    steps = pd.DataFrame(
        {"log_ratio": np.where(is_ruled_out, 0.0, step_log_ratios), "ruled_out": is_ruled_out}
    )
    cumulative = steps.groupby(segments.segment).cumsum()
    return np.where(cumulative["ruled_out"] > 0, -np.inf, cumulative["log_ratio"])


def _normalised_weights(segments: Segments, log_ratios: Floats, power: float) -> Floats:
    """Self-normalised per-decision importance weights: their mean at each step is 1.

    That mean is over all the segments, and one that has finished keeps its last weight.
    """
    position = segments.position
    log_weights = power * log_ratios + np.log(segments.count)
    log_finished = _log_finished_weights(segments, log_weights)
    # Each step's weights are divided by their largest, so that exp cannot overflow.
    peak = log_finished.copy()
    np.maximum.at(peak, position, log_weights)
    peak[np.isinf(peak)] = 0.0
    weights = np.exp(log_weights - peak[position])
    step_totals = totals(position, weights, len(peak)) + np.exp(log_finished - peak)
    return ratio(weights * segments.weight.sum() / segments.count, step_totals[position])


def _log_finished_weights(segments: Segments, log_weights: Floats) -> Floats:
    """For each step, the log of the total last weight of the segments that finished before it."""
    has_steps = segments.lengths > 0
    last_log_weights = np.log(segments.weight)
    last_log_weights[has_steps] = log_weights[segments.starts[1:][has_steps] - 1]
    by_length = np.full(segments.lengths.max() + 1, -np.inf)
    np.logaddexp.at(by_length, segments.lengths, last_log_weights)
    return np.logaddexp.accumulate(by_length)[:-1]
